//! The secret by which agents know each other.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use transom_proto::Ticket;
use transom_proto::private::digest;

/// Far more than a key and the white space around it.
const MAX_FILE: u64 = 4096;

/// A 256-bit key that all the agents of a cluster, or of one job, share.
#[derive(Clone)]
pub struct Key(pub(crate) [u8; 32]);

/// Why a key file could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The file could not be read or made.
    #[error("cannot {action} the key file {}: {reason}", path.display())]
    Io {
        /// What was attempted.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The kernel's reason.
        reason: io::Error,
    },
    /// Users other than its owner have access.
    #[error(
        "the key file {} has mode {mode:04o}, so others can read or change it; run `chmod 600` on it",
        path.display()
    )]
    Exposed {
        /// The file.
        path: PathBuf,
        /// Its permission bits.
        mode: u32,
    },
    /// The file holds something else.
    #[error(
        "the key file {} does not hold 64 hexadecimal digits as plain text; \
         make one with `transom keygen`",
        .0.display()
    )]
    Malformed(PathBuf),
}

impl Key {
    /// The key of a job's private agents.
    pub fn from_secret(secret: &str) -> Self {
        Self(digest("transom key", &[secret.as_bytes()]))
    }

    /// Writes a new random key to a new file that only its owner can read.
    pub fn generate(path: &Path) -> Result<(), KeyError> {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| writeln!(file, "{}", Ticket::random_secret()))
            .map_err(|reason| KeyError::Io { action: "create", path: path.into(), reason })
    }

    /// Reads a file that [`Key::generate`] wrote.
    pub fn load(path: &Path) -> Result<Self, KeyError> {
        let failed = |reason| KeyError::Io { action: "read", path: path.into(), reason };
        let file = File::open(path).map_err(failed)?;
        let mut bytes = Vec::new();
        (&file).take(MAX_FILE).read_to_end(&mut bytes).map_err(failed)?;
        let mode = file.metadata().map_err(failed)?.permissions().mode() & 0o7777;
        if mode & 0o077 != 0 {
            return Err(KeyError::Exposed { path: path.into(), mode });
        }
        let mut key = [0; 32];
        let text = String::from_utf8_lossy(&bytes);
        hex::decode_to_slice(text.trim_start_matches('\u{feff}').trim(), &mut key)
            .map_err(|_| KeyError::Malformed(path.into()))?;
        Ok(Self(key))
    }
}
