//! Batches, applied to a fixed and to a dynamic window, change nothing outside it.

#![no_main]

use std::sync::{Arc, LazyLock};

use transom_core::wire::{self, Header};
use transom_core::{Rank, Regions};
use transom_fuzz::{Guarded, Input};
use transom_shm::{Applied, Board, Control, Exposure, Memory, Segment};

const MEMBERS: usize = 4;

static BOARD: LazyLock<Board> = LazyLock::new(|| Board::create(2, &[Rank(1)]).unwrap().0);
static CONTROL: LazyLock<Arc<Segment>> =
    LazyLock::new(|| Arc::new(Segment::create("fuzz", Control::size(MEMBERS)).unwrap().0));
/// Low and fixed, so that the input can name the addresses of a dynamic window.
const ATTACHED: usize = 1 << 20;
const SIZE: usize = 4096;

static LOW_PAGE: LazyLock<usize> = LazyLock::new(|| {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE);
    // SAFETY: the flags forbid replacing a mapping.
    let page = unsafe { mmap_anonymous(ATTACHED as *mut _, SIZE, access, flags) };
    page.unwrap().expose_provenance()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let dynamic = input.byte() % 2 == 1;
    let open = if dynamic { vec![0..24, 24..100, 128..1000] } else { vec![1500..2500] };
    let mut guarded = Guarded::new(SIZE, open.clone());
    let base = if dynamic { *LOW_PAGE as *mut u8 } else { guarded.as_ptr() };
    // SAFETY: both have `SIZE` bytes.
    unsafe { base.copy_from(guarded.as_ptr(), SIZE) };
    let memory = if dynamic {
        let address = |offset| (ATTACHED + offset) as u64;
        let mut regions = Regions::default();
        for range in open {
            regions.attach(&[address(range.start)..address(range.end)]).unwrap();
        }
        Memory::Attached(regions)
    } else {
        Memory::Range { base: base.wrapping_add(open[0].start), len: open[0].len() }
    };
    CONTROL.write(0, &vec![0; CONTROL.size()]).unwrap();
    // SAFETY: the open ranges lie in memory that outlives the exposure.
    let mut exposure = unsafe { Exposure::new(Control::at(&CONTROL, 0, MEMBERS).unwrap(), memory) };

    while !input.is_empty() {
        let batch = input.batch(Rank(0), Rank(1));
        let mut records = &batch[..];
        let Ok(header) = wire::take::<Header>(&mut records) else { break };
        let Ok(room) = header.reply_room() else { break };
        match exposure.apply(&BOARD, header, records, &mut vec![0; room]) {
            Ok(Applied::Reply(len)) => assert!(len <= room),
            Ok(Applied::Busy(_)) => panic!("an earlier batch kept the accumulate lock"),
            Err(_) => break,
        }
    }
    // SAFETY: as above.
    unsafe { base.copy_to(guarded.as_ptr(), SIZE) };
    guarded.check();
});
