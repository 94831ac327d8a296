//! Subgroups, collectives and the global array.

use transom::{Datatype, ErrorKind, Op, Rank, shaped};

use crate::failures::pass_round;
use crate::harness::{Memory, everywhere, scaled};

#[test]
pub fn a_split_orders_ranks_by_key_and_its_windows_use_its_own_numbers() {
    everywhere(4, |job| {
        let me = job.rank().0;
        let half = job.split((me % 2).into(), -i64::from(me))?;
        assert_eq!(half.gather_values(me)?, [me % 2 + 2, me % 2]);
        assert_eq!(half.job_rank(half.rank())?, job.rank());
        let other = half.neighbour(1);
        [Memory::Allocated, Memory::Heap, Memory::Dynamic].into_iter().try_for_each(|memory| {
            memory.window::<u32>(&half, 3, &mut |w| {
                w.fence(|e| e.put(other, w.at(other, 0), &me))?;
                w.exchange(&[other], &[other], |e| e.put(other, w.at(other, 1), &me))?;
                w.lock_all(|e| e.put(other, w.at(other, 2), &me))?;
                assert_eq!(w.settled()?, [me ^ 2; 3]);
                Ok(())
            })
        })
    });
}

#[test]
fn a_subgroup_needs_no_call_from_the_ranks_outside_it() {
    everywhere(4, |job| {
        let members = [Rank(3), Rank(0), Rank(2)];
        if members.contains(&job.rank()) {
            for _ in 0..20 {
                let group = job.subgroup(&members, 0)?;
                assert_eq!(group.gather_values(job.rank())?, members);
                pass_round(&group)?;
            }
        } else {
            refused!(job.subgroup(&members, 0), ErrorKind::Invalid(_));
        }
        Ok(())
    });
}

#[test]
fn the_ranks_of_a_node_load_and_store_each_others_parts_and_no_others() {
    everywhere(4, |job| {
        let (node, here) = (job.split_by_node()?, job.node_of(job.rank())?);
        let near: Vec<_> = job.ranks().filter(|&rank| job.node_of(rank).unwrap() == here).collect();
        assert_eq!(node.gather_values(job.rank())?, near);
        let window = job.allocate_contiguous::<u16>(job.rank().index() + 1)?;
        let mut end = window.shared(near[0])?.unwrap().as_ptr();
        for rank in job.ranks() {
            assert_eq!(window.shared(rank)?.is_some(), near.contains(&rank));
            if let Some(part) = window.shared(rank)? {
                assert_eq!((part.as_ptr(), part.len()), (end, rank.index() + 1));
                end = end.wrapping_add(part.len());
            }
        }
        window.shared(node.job_rank(node.neighbour(1))?)?.unwrap().store(0, 13)?;
        window.sync();
        node.barrier()?;
        window.sync();
        assert_eq!(window.local().load(0)?, 13);
        Ok(())
    });
}

#[test]
pub fn collectives_agree_when_some_ranks_buffers_are_strided() {
    everywhere(4, |job| {
        // Three ranks do not make a whole tree.
        let groups = [job.duplicate()?, job.split((job.rank() == Rank(1)).into(), 0)?];
        let stride = 1 + job.rank().index() % 2;
        let spaced = Datatype::of::<u32>().resized(0, 4 * stride as isize)?;
        let spread = |values: &mut dyn Iterator<Item = u32>| -> Vec<u32> {
            values.flat_map(|value| [value, u32::MAX].into_iter().take(stride)).collect()
        };
        for (group, len) in groups.iter().flat_map(|g| [0, 3, scaled(100_000)].map(|len| (g, len)))
        {
            let of = |rank: Rank| (0..len as u32).map(move |index| index * 10 + rank.0);
            let ours = spread(&mut of(group.rank()));
            for root in group.ranks() {
                let mut buffer = ours.clone();
                group.broadcast(root, shaped(&mut buffer, &spaced).times(len))?;
                assert!(buffer == spread(&mut of(root)));
            }
            let (size, mut all) = (group.size(), ours.repeat(group.size()));
            let share = shaped(&ours, &spaced).times(len);
            group.all_gather(share, shaped(&mut all, &spaced).times(len * size))?;
            assert!(all == spread(&mut group.ranks().flat_map(of)));
            let (size, mut sums) = (size as u32, ours.clone());
            group.all_reduce(Op::Sum, shaped(&mut sums, &spaced).times(len))?;
            assert!(sums == spread(&mut of(Rank(0)).map(|n| n * size + size * (size - 1) / 2)));
        }
        Ok(())
    });
}

#[test]
fn threads_with_a_duplicate_each_make_collectives_at_once() {
    everywhere(4, |job| {
        let groups = [job.duplicate()?, job.duplicate()?, job.duplicate()?];
        std::thread::scope(|scope| {
            for group in &groups {
                scope.spawn(|| (0..10).for_each(|_| pass_round(group).unwrap()));
            }
        });
        Ok(())
    });
}

#[test]
fn a_global_array_is_reached_by_index_across_uneven_owners() {
    everywhere(4, |job| {
        let array = job.global_array::<i32>([3, 5, 0, 8][job.rank().index()])?;
        assert_eq!((array.len(), array.range_of(Rank(2))?), (16, 8..8));
        let (start, mut got) = (job.rank().index() * 4, [0; 4]);
        let values = |start: usize| [0, 1, 2, 3].map(|step| (start + step) as i32);
        array.put(12 - start, &values(12 - start))?;
        array.sync()?;
        array.get(start, &mut got)?;
        assert_eq!(got, values(start));
        array.sync()?;
        array.accumulate(0, Op::Sum, &[100; 16])?;
        refused!(array.put(13, &[0; 4]), ErrorKind::Invalid(why) if why.contains("at index 13"));
        array.sync()?;
        let owned = array.range_of(job.rank())?;
        assert!(array.local().to_vec().into_iter().eq(owned.map(|index| index as i32 + 400)));
        array.free()
    });
}
