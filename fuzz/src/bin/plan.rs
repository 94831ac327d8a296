//! A plan that decodes survives encoding, and the kernels touch its runs and nothing else.

#![no_main]

use transom_core::{Layout, Op, Plan, Scalar};
use transom_fuzz::{Guarded, Input};
use transom_shm::kernel::{self, Side};

/// The widest layout that gets memory, and the most bytes moved.
const SPAN: usize = 1 << 16;
const MOVED: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let (count, skip, len) = (input.word() as usize, input.word() as usize, input.word() as usize);
    let reduction = Op::from_u8(input.byte()).zip(Scalar::from_u8(input.byte()));
    let mut encoded = Vec::new();
    while !input.is_empty() {
        encoded.extend(input.words(1));
    }
    let Ok(plan) = Plan::decode(&encoded) else { return };
    encoded.clear();
    plan.encode(&mut encoded);
    let again = Plan::decode(&encoded).expect("a plan's own bytes decode");
    assert_eq!((again.size(), again.extent()), (plan.size(), plan.extent()));

    let Ok(layout) = Layout::repeat(&plan, count) else { return };
    let span = layout.span();
    if span.end.abs_diff(span.start) > SPAN || skip >= layout.size() {
        return;
    }
    let len = (len % MOVED).min(layout.size() - skip);
    let (mut runs, mut left) = (Vec::new(), len);
    for (offset, run) in layout.runs(skip) {
        assert!(span.start <= offset && offset + run as isize <= span.end, "a run leaves the span");
        let (start, run) = (offset.abs_diff(span.start), run.min(left));
        runs.push(start..start + run);
        left -= run;
        if left == 0 {
            break;
        }
    }
    let (mut memory, mut packed) = (Guarded::new(span.len(), runs), vec![1u8; len]);
    let shaped =
        Side { base: memory.as_ptr().wrapping_offset(span.start.wrapping_neg()), layout, skip };
    let flat = Side::packed(packed.as_mut_ptr(), len);
    // SAFETY: `memory` covers the layout's span, and `packed` has `len` bytes.
    unsafe { kernel::pack(flat.base, shaped, len) };
    assert!(packed.iter().all(|&byte| byte == 0), "a guard byte was read");
    // SAFETY: as above.
    unsafe {
        kernel::copy(shaped, flat, len);
        kernel::copy(shaped, shaped, len);
        if let Some((op, scalar)) = reduction {
            kernel::reduce(op, scalar, shaped, flat, len);
        }
    }
    memory.check();
});
