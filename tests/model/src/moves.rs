//! What may happen next in a state. The checker tries every one of these moves.

use mongo_locked_core::request::Request;

use crate::caller::{Role, Stage};
use crate::setup::Setup;
use crate::time::Skew;
use crate::world::{Content, Link, Packet, Timing, World};

/// A client, and the place of a packet among that client's.
pub type PacketId = (usize, usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    /// A second passes.
    Tick,
    /// This caller makes its call.
    Call(usize),
    LetGo(usize),
    /// A packet arrives. If it is a request, so does its reply. Anything else wakes a paused client, which then handles
    /// it before its timers.
    Deliver(PacketId),
    /// A late write is applied with the time at which it was sent.
    DeliverStalled(PacketId),
    /// A primary that has been deposed answers a read.
    ReadStale(PacketId),
    /// This client's pause or outage ends.
    Recover(usize),
    /// The journal's stall ends well.
    Flush,
    /// The journal's stall ends in a crash, with only the first `kept` writes on disk. The next primary has this skew.
    RollBack {
        kept: usize,
        skew: Skew,
    },
    Fault(Fault),
}

/// A run has only so many of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The packet becomes late, and so may be lost.
    Delay(PacketId),
    /// The request is served, and its reply becomes late.
    DelayReply(PacketId),
    /// The client sees its connection break, and the request becomes late.
    Reset(PacketId),
    /// The write is served, and a late copy of it stays in the network.
    Repeat(PacketId),
    /// The journal stalls, from this write on.
    Stall(PacketId),
    /// The server restarts, or another primary takes over, with this skew.
    Crash {
        skew: Skew,
    },
    Pause(usize),
    CutOff(usize),
    /// This caller stops waiting for its answer.
    Cancel(usize),
}

/// Without a fault, every packet arrives before anything else happens, and the first client's go first. Other orders
/// come about through delays, so the number of faults also bounds how far a run strays from that order.
pub fn possible(setup: &Setup, world: &World) -> Vec<Move> {
    if world.now >= setup.horizon {
        return Vec::from_iter(in_calm(setup, world));
    }
    let (mut moves, mut faults) = match next_packet(world) {
        Some((id, packet)) => (deliveries(world, id, packet), faults_of_packet(world, id, packet)),
        None => (at_rest(setup, world), faults_at_rest(setup, world)),
    };
    let may_cancel = |caller: &usize| {
        let is_calling = world.stages[*caller] == Stage::Calling && is_running(setup, world, *caller);
        is_calling && setup.callers[*caller].role != Role::Revoke
    };
    faults.extend((0..setup.callers.len()).filter(may_cancel).map(Fault::Cancel));
    if world.faults_left > 0 {
        moves.extend(faults.into_iter().map(Move::Fault));
    }
    moves
}

/// The callers in running processes that have no answer yet.
pub fn has_waiting_caller(setup: &Setup, world: &World) -> bool {
    let waits = |stage| matches!(stage, Stage::Calling | Stage::LettingGo { .. });
    (0..setup.callers.len()).any(|caller| is_running(setup, world, caller) && waits(world.stages[caller]))
}

/// After the horizon there is one way on, until every caller has its answer. Nothing more goes wrong, but what is late
/// is lost, and whoever is paused has crashed.
fn in_calm(setup: &Setup, world: &World) -> Option<Move> {
    let cut_off = world.processes.iter().position(|process| process.link == Link::CutOff);
    let mut of_callers = (0..setup.callers.len()).filter_map(|caller| of_caller(setup, world, caller));
    let next = (next_packet(world).map(|(id, _)| Move::Deliver(id)))
        .or(world.server.is_stalled.then_some(Move::Flush))
        .or(cut_off.map(Move::Recover))
        .or_else(|| of_callers.find(|next| matches!(next, Move::LetGo(_))));
    has_waiting_caller(setup, world).then(|| next.unwrap_or(Move::Tick))
}

/// The moves when no prompt packet is under way.
fn at_rest(setup: &Setup, world: &World) -> Vec<Move> {
    let mut moves = Vec::from_iter(has_begun(world).then_some(Move::Tick));
    let late = packets(world).filter(|(_, packet)| packet.timing == Timing::Late);
    moves.extend(late.flat_map(|(id, packet)| deliveries(world, id, packet)));
    if setup.moments.contains(&world.now) {
        moves.extend((0..setup.callers.len()).filter_map(|caller| of_caller(setup, world, caller)));
    }
    let troubled = world.processes.iter().enumerate().filter(|(_, process)| process.link != Link::Sound);
    moves.extend(troubled.map(|(client, _)| Move::Recover(client)));
    if world.server.is_stalled {
        moves.push(Move::Flush);
        for kept in 0..=world.server.unflushed.len() {
            moves.extend(world.server.next_skews(setup.spread()).map(|skew| Move::RollBack { kept, skew }));
        }
    }
    moves
}

fn deliveries(world: &World, id: PacketId, packet: &Packet) -> Vec<Move> {
    let Content::Request(request) = &packet.content else {
        return vec![Move::Deliver(id)];
    };
    let variant = match &**request {
        (Request::Write(..), began) if *began != world.server.clock(world.now) => {
            Some(Move::DeliverStalled(id))
        }
        (Request::Read(_) | Request::Look(_), _) if world.server.deposed.is_some() => {
            Some(Move::ReadStale(id))
        }
        _ => None,
    };
    [Move::Deliver(id)].into_iter().chain(variant).collect()
}

fn of_caller(setup: &Setup, world: &World, caller: usize) -> Option<Move> {
    let role = setup.callers[caller].role;
    let may_call = match role {
        Role::Revoke => world.past.token > 0,
        _ if role.resumes() => world.past.handle.is_some(),
        _ => true,
    };
    match world.stages[caller] {
        _ if !is_running(setup, world, caller) => None,
        Stage::Idle if may_call => Some(Move::Call(caller)),
        Stage::Holding { .. } | Stage::Lost => Some(Move::LetGo(caller)),
        _ => None,
    }
}

fn faults_of_packet(world: &World, id: PacketId, packet: &Packet) -> Vec<Fault> {
    let mut faults = vec![Fault::Delay(id)];
    faults.extend(matches!(packet.content, Content::Request(_)).then_some(Fault::DelayReply(id)));
    if packet.content.is_write() {
        faults.extend([Fault::Reset(id), Fault::Repeat(id)]);
        faults.extend((!world.server.is_stalled).then_some(Fault::Stall(id)));
    }
    faults
}

fn faults_at_rest(setup: &Setup, world: &World) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (client, process) in world.processes.iter().enumerate() {
        if process.link == Link::Sound && process.client.as_ref().is_some_and(|it| !it.is_quiet()) {
            faults.extend([Fault::Pause(client), Fault::CutOff(client)]);
        }
    }
    if !world.server.is_stalled && has_begun(world) {
        faults.extend(world.server.next_skews(setup.spread()).map(|skew| Fault::Crash { skew }));
    }
    faults
}

/// Time stands still until the first call, since a run that begins later is the same run.
fn has_begun(world: &World) -> bool {
    world.stages.iter().any(|stage| *stage != Stage::Idle)
}

fn next_packet(world: &World) -> Option<(PacketId, &Packet)> {
    packets(world).find(|(_, packet)| packet.timing == Timing::Prompt)
}

fn is_running(setup: &Setup, world: &World, caller: usize) -> bool {
    world.processes[setup.callers[caller].client].link != Link::Paused
}

fn packets(world: &World) -> impl Iterator<Item = (PacketId, &Packet)> {
    world.processes.iter().enumerate().flat_map(|(client, process)| {
        process.packets.iter().enumerate().map(move |(index, packet)| ((client, index), packet))
    })
}
