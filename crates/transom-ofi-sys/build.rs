//! Generates bindings from the installed headers, and compiles their inline functions.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "bindings")]
    bindings::generate();
}

#[cfg(feature = "bindings")]
mod bindings {
    use std::path::PathBuf;

    use bindgen::callbacks::{IntKind, ParseCallbacks};

    /// All inline: each calls through a table in the object that it is given.
    const FUNCTIONS: &str = "fi_(close|control|domain|endpoint|ep_bind|enable|getname|trywait\
        |av_(open|insert)|cq_(open|read|readerr)|mr_(reg|bind|enable|desc|key)\
        |sendmsg|recvmsg|writemsg|readmsg)";

    /// Flags are 64 bits wide, whatever their value.
    #[derive(Debug)]
    struct WideFlags;

    impl ParseCallbacks for WideFlags {
        fn int_macro(&self, _name: &str, _value: i64) -> Option<IntKind> {
            Some(IntKind::U64)
        }
    }

    pub fn generate() {
        let library = pkg_config::Config::new()
            .atleast_version("1.17")
            .cargo_metadata(false)
            .env_metadata(true)
            .probe("libfabric")
            .unwrap_or_else(|error| panic!("install libfabric-dev 1.17 or later: {error}"));
        let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
        let header = std::path::absolute("src/libfabric.h").expect("the package has a directory");
        bindgen::builder()
            .header(header.to_string_lossy())
            .clang_args(library.include_paths.iter().map(|path| format!("-I{}", path.display())))
            .allowlist_function(FUNCTIONS)
            .allowlist_type("fi_(context2|cq_msg_entry)")
            .allowlist_item("FI_.*")
            .wrap_static_fns(true)
            .wrap_static_fns_path(out.join("inline"))
            .parse_callbacks(Box::new(WideFlags))
            .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
            .prepend_enum_name(false)
            .derive_default(true)
            .generate_comments(false)
            .layout_tests(false)
            .generate()
            .expect("libfabric's headers parse")
            .write_to_file(out.join("bindings.rs"))
            .expect("cargo's output directory is writable");
        cc::Build::new()
            .file(out.join("inline.c"))
            .includes(library.include_paths)
            .compile("inline");
    }
}
