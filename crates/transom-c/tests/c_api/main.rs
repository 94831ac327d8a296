//! Installs the libraries, builds C and Fortran programs on them, and runs those as jobs.

mod header;
mod prefix;

use prefix::{CRATE, LAYOUTS, Prefix, run};

/// Builds one source file with the flags from pkg-config, and returns what it says in each layout.
fn passes(source: &str, check: &str) -> [String; 2] {
    let prefix = Prefix::install();
    let program = prefix.compile(source);
    LAYOUTS.map(|layout| prefix.job(layout, check, &program))
}

#[test]
fn the_c_example_counts_right() {
    passes("examples/histogram.c", "races");
}

#[test]
fn the_fortran_indexed_exchange_has_no_race_and_names_a_bad_index() {
    for output in passes("examples/indexed_exchange.f90", "races") {
        assert!(
            output.contains("window \"Q\": 48 bytes at byte offset 9600048 (block 1"),
            "{output}"
        );
    }
}

#[test]
fn fortran_sections_move_and_attach_in_place() {
    for output in passes("examples/array_sections.f90", "") {
        assert!(output.contains("cannot create a window on a section"), "{output}");
    }
}

#[test]
fn every_c_call_does_its_work_and_refuses_bad_arguments() {
    passes("tests/c_api/calls.c", "");
}

#[test]
fn every_fortran_call_does_its_work_and_refuses_bad_arguments() {
    passes("tests/c_api/calls.f90", "");
}

#[test]
fn a_fortran_call_without_stat_stops_the_program_with_its_message() {
    let prefix = Prefix::install();
    let program = prefix.compile("tests/c_api/calls.f90");
    let output = prefix.command(&program).arg("fail").output().unwrap();
    let said = (output.status.code(), String::from_utf8_lossy(&output.stderr));
    assert_eq!(said, (Some(1), "transom: the window is null\n".into()));
}

#[test]
fn the_fortran_compiler_refuses_to_attach_or_fill_a_temporary() {
    let prefix = Prefix::install();
    let source = prefix.path("temporary.f90");
    for (call, reason) in [
        ("transom_attach(w, a + 1)", "Non-variable expression"),
        ("transom_attach(w, a([1, 3]))", "vector subscripts"),
        ("transom_get(w, a([1, 3]), 0, 0_transom_address)", "vector subscripts"),
    ] {
        let text = format!("use transom\ntype(transom_window) w\ninteger a(4)\ncall {call}\nend\n");
        std::fs::write(&source, text).unwrap();
        let output = prefix.compiler(&source).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && complaint.contains(reason), "{call}: {complaint}");
    }
}

#[test]
fn cmake_finds_the_shared_static_and_fortran_libraries() {
    let prefix = Prefix::install();
    let build = prefix.path("build");
    let mut configure = prefix.command("cmake");
    configure.env("CMAKE_PREFIX_PATH", prefix.path("")).arg("-B").arg(&build);
    run(configure.arg("-S").arg(format!("{CRATE}/examples")));
    run(prefix.command("cmake").arg("--build").arg(&build));
    for (program, shared) in
        [("histogram", true), ("histogram_static", false), ("array_sections", true)]
    {
        let libraries = run(prefix.command("ldd").arg(build.join(program)));
        assert_eq!(libraries.contains("libtransom.so.0"), shared, "{program}: {libraries}");
        for layout in LAYOUTS {
            prefix.job(layout, "", &build.join(program));
        }
    }
}

#[test]
fn a_panic_becomes_a_status_and_a_message_on_its_own_thread_only() {
    use transom_c::status::transom_status::TRANSOM_ERR_INTERNAL;
    use transom_c::status::{call, transom_error_message};

    // SAFETY: the message is a C string, and it is copied before the thread's next failure.
    let message = || unsafe { std::ffi::CStr::from_ptr(transom_error_message()) }.to_owned();
    assert_eq!(
        call(|| panic!("{} is\0odd", 7 * std::hint::black_box(1))),
        TRANSOM_ERR_INTERNAL as i32
    );
    assert_eq!(message(), c"a bug in transom: 7 is odd");
    assert_eq!(std::thread::spawn(message).join().unwrap(), c"");
}
