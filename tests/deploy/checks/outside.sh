# shellcheck shell=bash
# What someone without the checkout does: cargo install, a new crate, and the crates as published.
source tests/deploy/common.sh

# git would refuse a repository that belongs to another user.
git -c safe.directory='*' clone --quiet --bare "$repo" transom.git
source=file://$PWD/transom.git
# With one unoptimised profile, the three steps share what they build.
export CARGO_TARGET_DIR=$tools/outside CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0
PATH=$PWD/bin:${PATH//$built/}
cargo install --debug --git "$source" --root . transom-cli

cargo new --quiet app
cargo add --quiet --manifest-path app/Cargo.toml --git "$source" transom
awk '/^```/ && inside { exit } inside; /^```rust/ { inside = 1 }' "$repo/README.md" >app/src/main.rs
cargo install --debug --path app --root .

git clone --quiet transom.git checkout
(cd checkout && cargo package --workspace)

unshare --net bash -ec 'ip link set lo up; transom demo; transom run -n 4 app'
