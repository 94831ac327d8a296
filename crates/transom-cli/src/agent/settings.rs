//! The agent's settings: one TOML file, overridden by the environment and then by flags.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de};
use tracing::level_filters::LevelFilter;
use transom_agent::{Config, HostDevices, Key, Quotas};

const MAX_FILE: u64 = 1 << 20;

/// Each is a flag, a variable and a key of the file.
#[derive(clap::Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Where ranks connect: a path, or @NAME [default: /run/transom/agent.sock]
    #[arg(long, env = "TRANSOM_SOCKET", value_name = "PATH")]
    socket: Option<String>,
    /// Where other agents connect [default: 0.0.0.0:7477 with a key, else loopback]
    #[arg(long, env = "TRANSOM_LISTEN", value_name = "ADDRESS")]
    listen: Option<Text<Endpoint>>,
    /// This node's IP address for other nodes [default: the one that they connect by]
    #[arg(long, env = "TRANSOM_ADDRESS", value_name = "IP")]
    address: Option<IpAddr>,
    /// Serve /metrics, /healthz and /readyz at this HOST:PORT
    #[arg(long, env = "TRANSOM_METRICS", value_name = "ADDRESS")]
    metrics: Option<Text<Endpoint>>,
    /// The cluster key, from `transom keygen`
    #[arg(long, env = "TRANSOM_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The RDMA devices to use [default: all]
    #[arg(long, env = "TRANSOM_DEVICES", value_name = "NAME,...", value_delimiter = ',')]
    devices: Option<Vec<String>>,
    /// How long a job's first rank waits for its last [default: 600]
    #[arg(long, env = "TRANSOM_JOIN_TIMEOUT", value_name = "SECONDS")]
    join_timeout: Option<Text<Seconds>>,
    /// How long a node may be silent before it counts as lost [default: 4]
    #[arg(long, env = "TRANSOM_NODE_TIMEOUT", value_name = "SECONDS")]
    node_timeout: Option<Text<Seconds>>,
    /// The bytes that each user may pin [default: 90% of memory]
    #[arg(long, env = "TRANSOM_MAX_PINNED_BYTES", value_name = "N")]
    max_pinned_bytes: Option<u64>,
    /// The segments that each user may share [default: 65536]
    #[arg(long, env = "TRANSOM_MAX_SEGMENTS", value_name = "N")]
    max_segments: Option<u64>,
    /// The connections that each user may hold [default: 4096]
    #[arg(long, env = "TRANSOM_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<u64>,
    /// The jobs that each user may run [default: 256]
    #[arg(long, env = "TRANSOM_MAX_JOBS", value_name = "N")]
    max_jobs: Option<u64>,
    /// off, error, warn, info, debug or trace [default: info]
    #[arg(long, env = "TRANSOM_LOG", value_name = "LEVEL")]
    pub log: Option<Text<LevelFilter>>,
    /// text or json [default: text]
    #[arg(long, env = "TRANSOM_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<Text<LogFormat>>,
}

impl Settings {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || -> anyhow::Result<Self> {
            let mut text = String::new();
            File::open(path)?.take(MAX_FILE + 1).read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= MAX_FILE, "it is over {MAX_FILE} bytes long");
            Ok(toml::from_str(&text)?)
        };
        read().with_context(|| format!("cannot use the configuration {}", path.display()))
    }

    /// These settings, with those of `file` where these say nothing.
    pub fn over(self, file: Self) -> Self {
        macro_rules! merge {
            ($($field:ident)*) => { Self { $($field: self.$field.or(file.$field)),* } };
        }
        merge!(
            socket listen address metrics key_file devices join_timeout node_timeout
            max_pinned_bytes max_segments max_connections max_jobs log log_format
        )
    }

    /// A system agent's configuration.
    pub fn system(&self, device_index: Option<usize>) -> anyhow::Result<Config> {
        let common = self.common(device_index);
        let quotas = Quotas {
            pinned_bytes: self.max_pinned_bytes.unwrap_or(common.quotas.pinned_bytes),
            segments: self.max_segments.unwrap_or(common.quotas.segments),
            connections: self.max_connections.unwrap_or(common.quotas.connections),
            jobs: self.max_jobs.unwrap_or(common.quotas.jobs),
        };
        Ok(Config {
            socket: self.socket.clone().unwrap_or(common.socket),
            metrics: self.metrics.map(|Text(Endpoint(address))| address),
            key: self.key_file.as_deref().map(Key::load).transpose()?,
            quotas,
            ..common
        })
    }

    /// The configuration of a private agent, which has no use for the other settings.
    pub fn private(&self, device_index: Option<usize>, secret: &str) -> Config {
        let (socket, key) = ("private".into(), Some(Key::from_secret(secret)));
        Config { socket, key, quotas: Quotas::UNLIMITED, ..self.common(device_index) }
    }

    fn common(&self, index: Option<usize>) -> Config {
        let default = Config::default();
        let names = self.devices.iter().flatten().map(|name| name.trim().to_owned());
        let names = names.filter(|name| !name.is_empty()).collect();
        let seconds = |set: Option<Text<Seconds>>| set.map(|Text(Seconds(time))| time);
        Config {
            listen: self.listen.map(|Text(Endpoint(address))| address),
            address: self.address,
            devices: Arc::new(HostDevices { names, index }),
            join_timeout: seconds(self.join_timeout).unwrap_or(default.join_timeout),
            node_timeout: seconds(self.node_timeout).unwrap_or(default.node_timeout),
            ..default
        }
    }
}

/// A value that is parsed in one way from flags, variables and the file.
#[derive(Clone, Copy)]
pub struct Text<T>(pub T);

impl<T: FromStr<Err: Display>> FromStr for Text<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|error: T::Err| error.to_string())
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(from)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            _ => return Err(de::Error::custom("expected a string or a number")),
        };
        text.parse().map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy)]
struct Endpoint(SocketAddr);

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |why: String| format!("{why}; give HOST:PORT, such as 127.0.0.1:9477");
        let found = text.to_socket_addrs().map_err(|error| wrong(error.to_string()))?;
        found.min().map(Self).ok_or_else(|| wrong("the host has no address".into()))
    }
}

#[derive(Clone, Copy)]
struct Seconds(Duration);

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text.parse().ok().filter(|seconds| (0.1..=1e6).contains(seconds));
        let seconds = seconds.ok_or("expected a number of seconds, from 0.1 to 1000000")?;
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        ValueEnum::from_str(text, true).map_err(|_| "expected text or json")
    }
}
