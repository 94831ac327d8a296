//! The header and the module say what the Rust code does.

use std::fs;

use transom::raw::Assert;
use transom::{Op, Scalar};

use crate::prefix::CRATE;

fn read(file: &str) -> String {
    fs::read_to_string(format!("{CRATE}/{file}")).unwrap()
}

/// The enumerators of each enum in the header, without spaces.
fn enums() -> Vec<(String, Vec<String>)> {
    let parse = |text: &str| {
        let (name, body) = text.split_once("\n}").unwrap().0.split_once(" {").unwrap();
        let enumerators = body.lines().filter(|line| line.starts_with("  TRANSOM_"));
        (name.into(), enumerators.map(|line| line.replace([' ', ','], "")).collect())
    };
    read("include/transom.h").split("typedef enum ").skip(1).map(parse).collect()
}

#[test]
fn the_header_is_what_cbindgen_generates() {
    let config = cbindgen::Config::from_file(format!("{CRATE}/cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let fresh = format!("{}/transom.h", env!("CARGO_TARGET_TMPDIR"));
    builder.with_src(format!("{CRATE}/src/lib.rs")).generate().unwrap().write_to_file(&fresh);
    let current = fs::read_to_string(&fresh).unwrap() == read("include/transom.h");
    assert!(current, "the header is out of date: cp {fresh} {CRATE}/include/");
}

#[test]
fn each_constant_has_the_number_of_what_it_names() {
    let plain = |name: &str| name.to_lowercase().replace("transom", "").replace('_', "");
    let names = |of: &str| -> Vec<_> {
        let (_, names) = enums().into_iter().find(|(name, _)| name == of).unwrap();
        names.iter().map(|name| plain(name)).collect()
    };
    assert_eq!(
        names("transom_op"),
        Vec::from_iter(Op::ALL.iter().map(|op| plain(&format!("{op:?}"))))
    );

    let flags = Assert::all().iter_names().map(|(name, flag)| format!("{name}={}", flag.bits()));
    assert_eq!(names("transom_assertion"), Vec::from_iter(flags.map(|flag| plain(&flag))));

    let in_c = |scalar: &Scalar| {
        let name = plain(&format!("{scalar:?}"));
        let name = name.replace("f32", "float").replace("real", "float").replace("f64", "double");
        match name.split_at(1) {
            ("i", bits) => format!("int{bits}"),
            ("u", bits) => format!("uint{bits}"),
            _ => name.strip_prefix("complex").map_or(name.clone(), |of| format!("{of}complex")),
        }
    };
    assert_eq!(names("transom_scalar"), Vec::from_iter(Scalar::ALL.iter().map(in_c)));
}

#[test]
fn the_module_has_the_constants_of_the_header() {
    let module = read("fortran/transom.f90");
    for (name, enumerators) in enums() {
        let (_, rest) = module.split_once(&format!("! {name}\n")).expect(&name);
        let lines = rest.split_once("end enum").unwrap().0.lines();
        let lists = lines.filter_map(|line| Some(line.split_once("::")?.1.replace(' ', "")));
        assert_eq!(lists.collect::<Vec<_>>().join(","), enumerators.join(","));
    }
}
