//! `transom completions` and `transom man`

use std::fs;

use crate::process::*;

#[test]
fn bash_completes_a_subcommand_and_its_flag() {
    let script = r#"
        source <("$TRANSOM_BIN" completions bash)
        offer() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _transom transom "${!#}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        offer transom age
        offer transom agent --key"#;
    let outcome = Outcome::of(isolated("bash").args(["-c", script]));
    assert_eq!(outcome.out, "agent\n--key-file\n", "{outcome:#?}");
}

#[test]
fn a_subcommands_page_has_its_flags_and_variables() {
    let folder = tempfile::tempdir().unwrap();
    Outcome::of(transom("man pages").current_dir(&folder)).assert(0, "");
    let page = |name: &str| fs::read_to_string(folder.path().join("pages").join(name)).unwrap();
    assert!(page("transom.1").contains(r"transom\-agent(1)"));
    let agent = page("transom-agent.1");
    assert!(agent.contains(r"\-\-key\-file") && agent.contains("TRANSOM_KEY_FILE"), "{agent}");
}
