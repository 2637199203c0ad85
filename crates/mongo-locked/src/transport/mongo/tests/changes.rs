//! Random changes to a lock.

use mongo_locked_core::rules::change::{Cancel, Waits};
use mongo_locked_core::rules::record::WaitRecord;
use mongo_locked_core::rules::run::{Remarks, RunOutcome, RunRecord};
use proptest::strategy::ValueTree;

use super::*;

/// Few ids, so that repeats and late copies are common, and one that looks like a field path.
pub fn id() -> impl Strategy<Value = LeaseId> {
    select(&["a", "b", "c", "d", "$e"][..]).prop_map(LeaseId::from)
}

fn term() -> impl Strategy<Value = Duration> {
    select(&[1, 4000, 30_000, 3_600_000][..]).prop_map(Duration::from_millis)
}

pub fn join() -> impl Strategy<Value = Join> {
    let mode = select(&[(1, 1), (1, 1), (2, 1), (2, 1), (3, 1), (3, 2), (3, 3), (200, 150), (SHARED, 1)][..]);
    let kind = (mode, weighted(0.2, Just("$owner")), prop::bool::weighted(0.2));
    let parts = (id(), kind, term(), weighted(0.8, term()), any::<bool>());
    parts.prop_map(|(id, ((limit, weight), owner, once), term, waiting_term, has_turn)| {
        let (holder, host, owner) = (format!("$holder.{id}").into(), "$host".into(), owner.map(Into::into));
        Join { id, limit, weight, holder, host, pid: u32::MAX, owner, term, waiting_term, once, has_turn }
    })
}

fn memory() -> impl Strategy<Value = Memory> {
    prop_oneof![
        term().prop_map(Memory::For),
        select(&[1, 4_000_000_000_000][..]).prop_map(|end| Memory::Until(ServerTime(end)))
    ]
}

fn leave() -> impl Strategy<Value = Leave> {
    (id(), any::<bool>(), weighted(0.5, 0..8_i64), weighted(0.3, memory()), any::<bool>()).prop_map(
        |(id, started, told_of, remember, expects_lease)| Leave {
            id,
            started,
            told_of,
            remember,
            expects_lease,
        },
    )
}

pub fn renewals() -> impl Strategy<Value = Vec<Renew>> {
    proptest::collection::btree_map(id(), (term(), any::<bool>()), 0..3).prop_map(|by_id| {
        by_id.into_iter().map(|(id, (term, holding))| Renew { id, term, holding }).collect()
    })
}

fn swap() -> impl Strategy<Value = Swap> {
    let keepers = [
        Keeper::Handle { owner: "$handle".into() },
        Keeper::Process { holder: "$heir".into(), host: "$other".into(), pid: 2 },
    ];
    (id(), 0..8_i64, id(), term(), select(keepers.to_vec()))
        .prop_map(|(from, token, to, term, keeper)| Swap { from, token, to, term, keeper })
}

fn waits() -> impl Strategy<Value = Waits> {
    (0..8_i64, select(&["one", "$other"][..]), 0..3_u32).prop_map(|(token, client, count)| {
        let wait = |beat| {
            let (id, lock) = (format!("{client}-{beat}").into(), "$lock".into());
            WaitRecord { id, lock, limit: 3, weight: 2, since: ServerTime(7), beat }
        };
        Waits { token, client: client.into(), waits: (0..count).map(wait).collect() }
    })
}

/// Some have not ended, and there are more tokens than a history keeps.
pub fn run() -> impl Strategy<Value = RunRecord> {
    use RunOutcome::{Failed, Interrupted, Lost, Succeeded};

    let ending = (select(&[Succeeded, Failed, Failed, Failed, Interrupted, Lost][..]), 0..3_i64);
    (0..40_i64, weighted(0.8, ending)).prop_map(|(token, ending)| {
        let start = RunRecord::new("$holder".into(), token, ServerTime(4_000_000_000_000));
        let remarks =
            Remarks { error: Some("$error".into()), exit_code: Some(3), output: Some("$output".into()) };
        ending.into_iter().fold(start, |run, (outcome, length)| {
            let end = ServerTime(run.started_at.0 + length);
            let (tick, is_forced) = ((token % 5 > 0).then_some(run.started_at), token % 7 == 0);
            RunRecord {
                tick,
                is_forced,
                is_refunded: outcome == Interrupted && token % 2 == 0,
                ..run.ended(outcome, &remarks, end)
            }
        })
    })
}

/// The tokens in it are small numbers, which `aim` turns into real ones.
pub fn change() -> impl Strategy<Value = Change> {
    let revoke = (0..8_i64, any::<bool>(), weighted(0.5, Just("$note")))
        .prop_map(|(token, now, note)| Revoke { token, now, by: "$by".into(), note: note.map(Into::into) });
    let bar = weighted(0.1, id()).prop_map(Vec::from_iter);
    let cancel = weighted(0.15, (id(), term()).prop_map(|(id, margin)| Cancel { id, margin }));
    (
        0..50_i64,
        (weighted(0.15, revoke), weighted(0.15, 0..8_i64), weighted(0.2, run()).prop_map(Vec::from_iter)),
        cancel.prop_map(Vec::from_iter),
        vec(leave(), 0..2),
        bar,
        vec(swap(), 0..3),
        renewals(),
        (vec(join(), 0..3), weighted(0.4, term()), vec(waits(), 0..2), any::<bool>()),
    )
        .prop_map(
            |(
                seq,
                (revoke, forget, unrecorded),
                cancels,
                leaves,
                bars,
                swaps,
                renewals,
                (joins, turn, waits, is_familiar),
            )| Change {
                seq,
                revoke,
                forget,
                unrecorded,
                cancels,
                leaves,
                bars,
                swaps,
                renewals,
                joins,
                waits,
                turn,
                most_slots: None,
                is_familiar,
            },
        )
}

pub fn routine_change() -> impl Strategy<Value = Change> {
    change().prop_map(|change| {
        let plain = |leave| Leave { told_of: None, remember: None, ..leave };
        let leaves = change.leaves.into_iter().map(plain).collect();
        let (cancels, unrecorded) = (Vec::new(), Vec::new());
        Change { revoke: None, forget: None, cancels, unrecorded, leaves, is_familiar: true, ..change }
    })
}

pub fn aim(mut change: Change, model: &LockRecord) -> Change {
    let leases = model.leases.iter().map(|lease| lease.token);
    let others =
        model.previous.iter().map(|previous| previous.token).chain(model.last.iter().map(|m| m.token));
    let tokens: Vec<i64> = others.chain(leases).chain([0]).collect();
    let aimed = change.revoke.iter_mut().map(|revoke| &mut revoke.token).chain(&mut change.forget);
    let aimed = aimed.chain(change.waits.iter_mut().map(|waits| &mut waits.token));
    for token in aimed.chain(change.leaves.iter_mut().filter_map(|leave| leave.told_of.as_mut())) {
        *token = tokens[usize::try_from(*token).unwrap() % tokens.len()];
    }
    // Most swaps get the token of their lease. None makes an id that is in use, which no client would.
    for swap in change.swaps.iter_mut().filter(|swap| swap.token > 0) {
        swap.token = model.lease(&swap.from).map_or(0, |lease| lease.token);
    }
    let mut ids: std::collections::BTreeSet<_> = model.leases.iter().map(|lease| lease.id.clone()).collect();
    change.swaps.retain(|swap| ids.insert(swap.to.clone()));
    change
}

/// The same join on every call.
pub fn some_join() -> Join {
    join().new_tree(&mut runner(1)).unwrap().current()
}

/// A change that the shortcuts for a join can carry.
pub fn first_join(join: Join) -> Change {
    Change { joins: vec![Join { once: false, weight: 1, ..join }], ..Change::default() }
}
