//! Compiles the message definitions, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=transom");
    let files = protox::compile(["transom/v1/local.proto", "transom/v1/peer.proto"], ["."])?;
    Ok(prost_build::compile_fds(files)?)
}
