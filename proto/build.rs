//! Compiles the message definitions, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=transom");
    let files = protox::compile(
        ["local", "peer", "status"].map(|name| format!("transom/v1/{name}.proto")),
        ["."],
    )?;
    Ok(prost_build::compile_fds(files)?)
}
