//! Programs that the safe API must not let compile.
//!
//! Each has a twin that differs by one phrase and does compile, and the compiler must give the
//! stated reason, so that none fails by accident.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use escargot::CargoBuild;
use escargot::format::Message;

/// The flags by which the compiler finds the library and its dependencies, where cargo says they are.
static LIBRARY: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut flags = Vec::new();
    for message in CargoBuild::new().package("transom").exec().unwrap() {
        let message = message.unwrap();
        let Message::CompilerArtifact(artifact) = message.decode().unwrap() else { continue };
        for file in &artifact.filenames {
            flags.push(format!("-Ldependency={}", file.parent().unwrap().display()));
            if artifact.target.name == "transom" {
                flags.push(format!("--extern=transom={}", file.display()));
            }
        }
    }
    flags
});

/// The compiler's errors for a function body that has a `job`, a `window` of `u8` and a rank `r`.
fn errors(body: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args("- --edition=2024 --crate-type=lib --emit=metadata -Awarnings --out-dir".split(' '))
        .arg(scratch.path())
        .args(&*LIBRARY)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let head = "use transom::*; pub fn f(job: &Job, window: Window<u8>, r: Rank) -> Result<()>";
    write!(rustc.stdin.take().unwrap(), "{head} {{\n{body}\nOk(()) }}").unwrap();
    String::from_utf8(rustc.wait_with_output().unwrap().stderr).unwrap()
}

/// `name: program, legal phrase => illegal phrase, reason;` with `@` for the phrase.
macro_rules! refused {
    ($($name:ident: $program:literal, $legal:literal => $illegal:literal, $reason:literal;)*) => {
        $(#[test]
        fn $name() {
            assert_eq!(errors(&$program.replace('@', $legal)), "");
            let errors = errors(&$program.replace('@', $illegal));
            assert!(errors.contains($reason), "{errors}");
        })*
    };
}

refused! {
    a_window_cannot_hold_vecs:
        "job.allocate::<@>(1)?;", "[u8; 3]" => "Vec<u8>", "`Vec<u8>: Pod` is not satisfied";
    a_window_cannot_hold_bools:
        "job.fence_window::<@>(1)?;", "u8" => "bool", "`bool: Pod` is not satisfied";
    a_window_cannot_hold_references:
        "job.dynamic_window::<@u8>()?;", "" => "&'static ", "`&'static u8: Pod` is not satisfied";
    an_epoch_cannot_be_cast_to_bools:
        "window.fence(|e| Ok(_ = e.cast::<@>()))?;", "u32" => "bool", "`bool: Pod` is not satisfied";

    a_slice_cannot_be_kept_across_an_epoch:
        "let mut w = job.fence_window::<u8>(1)?; let kept = w.as_slice()?@;
         w.epoch(|_| Ok(()))?; let x = kept[0];",
        ".to_vec()" => "", "[E0502]: cannot borrow `w` as mutable";
    a_slice_cannot_be_taken_inside_an_epoch:
        "let mut w = job.fence_window::<u8>(2)?; w.epoch(|e| e.put(r, 1, @))?;",
        "e.local(..1)" => "&w.as_slice()?[..1]", "[E0502]: cannot borrow `w` as mutable";
    a_general_window_lends_no_slice:
        "let cells: &[u8] = &window.local()@;", ".to_vec()" => "", "[E0308]: mismatched types";
    a_view_cannot_outlive_its_window:
        "let view = window.local(); @; view.load(0)?;",
        "window.sync()" => "window.free()?", "[E0505]: cannot move out of `window`";

    a_gets_buffer_cannot_be_read_before_it_is_complete:
        "let mut x = 0; window.fence(|e| { let request = e.get(r, 0, &mut x)?; Ok(@) })?;",
        "*request.wait()?" => "x", "[E0503]: cannot use `x` because it was mutably borrowed";
    forgetting_a_request_does_not_give_its_buffer_back:
        "let mut x = 0; window.fence(|e| { std::mem::forget(e.get(r, 0, &mut x)?); Ok(@) })?; x = 1;",
        "()" => "x = 2", "[E0506]: cannot assign to `x` because it is borrowed";
    a_gets_buffer_cannot_be_shorter_lived_than_the_epoch:
        "window.fence(|e| { let mut x = 0; e.@(r, 0, &mut x)?; Ok(()) })?;",
        "read" => "get", "[E0597]: `x` does not live long enough";
    a_get_accumulates_buffer_cannot_be_shorter_lived_than_the_epoch:
        "let mut x = 0; window.fence(|e| { @; e.get_accumulate(r, 0, Op::Sum, &1, &mut x)?; Ok(()) })?;",
        "" => "let mut x = 0", "[E0597]: `x` does not live long enough";
    two_gets_cannot_share_a_buffer:
        "let (mut x, mut y) = (0, 0);
         window.fence(|e| { e.get(r, 0, &mut x)?; e.get(r, 1, &mut @)?; Ok(()) })?;",
        "y" => "x", "[E0499]: cannot borrow `x` as mutable more than once";
    a_get_cannot_fill_a_shared_reference:
        "let mut x = 0; window.fence(|e| e.read(r, 0, &@ x))?;",
        "mut" => "", ": Destination<u8>` is not satisfied";

    an_epoch_cannot_be_returned:
        "window.fence(|e| Ok(@))?;", "()" => "e", "lifetime may not live long enough";
    an_epoch_cannot_be_stored_outside:
        "let mut kept = None; window.lock_all(|e| Ok(kept = Some(@)))?;",
        "()" => "e", "[E0521]: borrowed data escapes outside of closure";
    an_epoch_cannot_go_to_a_thread_that_may_outlive_it:
        "window.lock_all(|e| std::thread::scope(|s| Ok(_ = @spawn(move || e.flush(r)))))?;",
        "s." => "std::thread::", "[E0521]: borrowed data escapes outside of closure";
    a_request_cannot_be_returned:
        "window.lock_all(|e| e.put_request(r, 0, &1)@)?;",
        "?.wait()" => "", "lifetime may not live long enough";
    an_exposure_cannot_be_returned:
        "window.expose(&[r], |exposure| @)?;",
        "exposure.test()" => "Ok(exposure)", "lifetime may not live long enough";

    a_fence_epoch_has_no_flush:
        "window.@(|e| e.flush(r))?;", "lock_all" => "fence", "no method named `flush` found";
    an_access_epoch_has_no_flush:
        "window.@, |e| e.flush_all())?;",
        "lock(r, LockMode::Shared" => "access(&[r]", "no method named `flush_all` found";
    a_lock_epoch_has_no_fence:
        "window.@(|e| e.fence())?;", "fence" => "lock_all", "no method named `fence` found";
    a_fence_window_has_no_locks:
        "job.@::<u8>(1)?.lock_all(|_| Ok(()))?;",
        "allocate" => "fence_window", "no method named `lock_all` found";
    only_numbers_can_be_accumulated:
        "job.allocate::<[u8; 3]>(1)?.fence(|e| e@.fetch_and_op(r, 0, Op::Sum, Default::default()))?;",
        ".cast::<u8>()" => "", "`[u8; 3]: transom::Element`";

    memory_that_a_window_owns_is_out_of_reach:
        "let memory = vec![0u8]; let w = job.create(memory@)?; let x = memory[0];",
        ".clone()" => "", "[E0382]: borrow of moved value: `memory`";
    memory_that_is_lent_to_a_window_is_out_of_reach:
        "let mut memory = [0u8; 4]; job.create_in::<u8, _>(&mut memory, |w| Ok(@))?;",
        "w.local().load(0)?" => "memory[0]", "[E0502]: cannot borrow `memory";
    a_window_cannot_outlive_memory_that_is_lent_to_it:
        "job.create_in(&mut 0u8, |w| Ok(w.local()@))?;",
        ".to_vec()" => "", "lifetime may not live long enough";
    attached_memory_is_out_of_reach:
        "let mut x = 0u8; job.dynamic_window()?.attach_in(&mut x, |_| Ok(@))?;",
        "()" => "x", "[E0502]: cannot borrow `x` as immutable";
    a_raw_operation_needs_unsafe:
        "let from = raw::Local::bytes(&0, 1);
         let to = raw::Remote { rank: r, displacement: 0, layout: from.layout };
         @ { window.raw().put(from, to) }?;",
        "let _ = unsafe" => "let _ =", "[E0133]: call to unsafe function";
}
