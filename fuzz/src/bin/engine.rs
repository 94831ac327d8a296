//! Two ranks write what they like into their rings, on two real engines. The engines come to
//! rest, and a third rank, which has done nothing, is still served.

#![no_main]

use std::sync::Arc;

use bytemuck::bytes_of;
use transom_agent::engine::{Command, Node, Report, Route};
use transom_core::wire::{BindGroup, BindWindow, Place, Tag, TransferCommand, Unbind};
use transom_core::{Keys, NodeId, Rank, SegmentId};
use transom_fabric::sim::{Network, Profile};
use transom_fuzz::Input;
use transom_shm::{Board, Consumer, Producer, Segment};

const NODES: [NodeId; 3] = [NodeId(0), NodeId(1), NodeId(1)];
const BYSTANDER: Rank = Rank(2);
const SEGMENT: SegmentId = SegmentId(1);

/// A node, and the ends that its first rank has of its four rings.
struct Host {
    engine: Node,
    board: Board,
    keys: Keys,
    requests: (Producer, Consumer),
    inbox: (Consumer, Producer),
}

impl Host {
    fn new(network: &Network, node: NodeId, ranks: &[Rank]) -> Self {
        let (board, _) = Board::create(NODES.len() as u32, ranks).unwrap();
        let mut routes = vec![vec![Route { ours: 0, theirs: 0 }]; 2];
        routes[node.index()].clear();
        let fabrics = vec![network.fabric(node, Profile::default())];
        let engine = Node::new(node, NODES.into(), board.clone(), fabrics, routes).unwrap();
        let segment = Arc::new(Segment::create("fuzz", 8192).unwrap().0);
        let keys = engine.segments().add(SEGMENT, &segment).unwrap();
        let (requests, inbox) = (board.call(0, board.agent()), board.answer(board.agent(), 0));
        Self { engine, board, keys, requests, inbox }
    }
}

fn settle(network: &Network, hosts: &mut [Host; 2]) {
    for _ in 0..100_000 {
        let mut worked = false;
        for at in 0..2 {
            worked |= hosts[at].engine.step(network.now());
            for report in hosts[at].engine.reports().collect::<Vec<_>>() {
                worked = true;
                match report {
                    Report::Signal { to, bytes } => {
                        hosts[to.index()].engine.command(Command::Signal(NodeId(at as u32), bytes));
                    }
                    Report::BadClient { rank, cause } => assert_ne!(rank, BYSTANDER, "{cause}"),
                    _ => {}
                }
            }
        }
        if !worked && !network.advance() {
            return;
        }
    }
    panic!("the engines never rest");
}

fn request(input: &mut Input<'_>, rank: Rank, remote: Keys) -> Vec<u8> {
    let (tag, target) = (Tag::parse(input.byte() % 13).unwrap(), Rank(1 - rank.0));
    let [a, b, c, d] = [(); 4].map(|()| input.word());
    let place = |offset| Place { segment: SEGMENT, offset };
    let message = match tag {
        Tag::Batch | Tag::Reply => {
            let (from, to) = if tag == Tag::Batch { (rank, target) } else { (target, rank) };
            let mut batch = input.batch(from, to);
            batch.iter_mut().take(1).for_each(|first| *first = tag as u8);
            batch
        }
        Tag::Write | Tag::Read => {
            let (tag, stream, remote) = (tag as u32, a as u32, remote.map(|key| key.offset(b)));
            bytes_of(&TransferCommand { tag, stream, target, local: place(c), len: d, remote })
                .into()
        }
        Tag::BindWindow => bytes_of(&BindWindow {
            tag: tag as u32,
            window: a as u32,
            members: input.word() as u32,
            mapped: (input.byte() % 4).into(),
            control: place(b),
            memory: place(c),
            len: d,
        })
        .into(),
        Tag::BindGroup => {
            let bind = BindGroup { tag: tag as u32, meeting: place(a), group: b, nodes: c };
            [bytes_of(&bind), bytes_of(&[d as u32, input.word() as u32])].concat()
        }
        _ => [bytes_of(&[tag as u64, a, b]), &input.words(d as usize % 8)].concat(),
    };
    input.spoil(message)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, network) = (Input(bytes), Network::new(1));
    let mut hosts = [
        Host::new(&network, NODES[0], &[Rank(0)]),
        Host::new(&network, NODES[1], &[Rank(1), BYSTANDER]),
    ];
    while !input.is_empty() {
        let choice = input.byte();
        let at = usize::from(choice % 2);
        let remote = hosts[1 - at].keys;
        let Host { requests: (requests, replies), inbox: (inbox, answers), .. } = &mut hosts[at];
        match choice / 2 % 16 {
            0 => settle(&network, &mut hosts),
            1 => {
                for ring in [replies, inbox] {
                    while let Ok(Some(_)) = ring.peek() {
                        ring.pop();
                    }
                }
            }
            2 => {
                let ring = if input.byte() % 2 == 0 { requests } else { answers };
                let entry = input.words(8);
                let Some(room) = ring.reserve(entry.len()) else { continue };
                // SAFETY: the word before a message's room is the ring's, and holds its length.
                unsafe { room.as_mut_ptr().sub(8).copy_from(entry.as_ptr(), entry.len()) };
            }
            3 => _ = answers.push(&request(&mut input, Rank(at as u32), remote)),
            _ => _ = requests.push(&request(&mut input, Rank(at as u32), remote)),
        }
    }
    settle(&network, &mut hosts);

    let (mut requests, mut replies) = hosts[1].board.call(1, hosts[1].board.agent());
    assert!(requests.push(bytes_of(&Unbind { tag: Tag::UnbindWindow as u64, id: 1 })));
    settle(&network, &mut hosts);
    assert!(replies.peek().unwrap().is_some(), "the bystander got no answer");
});
