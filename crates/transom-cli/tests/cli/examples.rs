//! The client crate's examples, each of which checks its own result.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::process::{BINARY, Outcome, transom};

fn profile() -> &'static Path {
    Path::new(BINARY).parent().unwrap()
}

/// Cargo builds another package's examples only for a test of the whole workspace, which
/// `tests/run` announces by setting `TRANSOM_BIN`. The guest is too slow to build them.
static BUILD: LazyLock<()> = LazyLock::new(|| {
    if std::env::var_os("TRANSOM_BIN").is_none() {
        let name = profile().file_name().unwrap().to_str().unwrap().replace("debug", "dev");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args("build --quiet --package transom --all-features --examples".split(' '));
        assert!(cargo.args(["--profile", &name]).status().unwrap().success());
    }
});

/// Runs an example on 4 ranks, and checks that it prints `words` and then its verdict.
#[track_caller]
fn passes(example: &str, options: &str, check: &str, words: &str) {
    let mut command = transom(&format!("run -n 4 {options}"));
    command.arg(profile().join("examples").join(example));
    let outcome = Outcome::of(command.env("TRANSOM_CHECK", check));
    let said = outcome.out.split_once(words).is_some_and(|(_, rest)| rest.contains("ok: "));
    assert!(outcome.code == Some(0) && said, "{options} {check}: {outcome:#?}");
}

/// Each example, with what it says on one node and on two.
macro_rules! examples {
    ($($name:ident: $words:expr,)*) => {
        $(#[test]
        fn $name() {
            LazyLock::force(&BUILD);
            for (options, words) in ["", "--nodes 2 --fabric tcp"].into_iter().zip($words) {
                passes(stringify!($name), options, "", words);
                passes(stringify!($name), options, "races", words);
            }
        })*

        mod rdma {
            $(#[test]
            #[ignore = "needs RDMA devices: run tests/lab/run"]
            fn $name() {
                super::passes(stringify!($name), "--nodes 2 --fabric verbs", "", $words[1]);
            })*
        }
    };
}

examples! {
    indexed_exchange: ["(block 1 of the datatype) are outside the 9600000 bytes"; 2],
    redistribute: ["rank 2 owns [] and read [8, 9, 10, 11]"; 2],
    halo_3d: ["416 pieces of halo were read in place, and 0", "in place, and 288 by a get"],
    load_store: [""; 2],
    array_sections: ["cannot create a window on a section"; 2],
}
