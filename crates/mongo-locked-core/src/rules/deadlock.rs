//! Which waits can never end.
//!
//! A holder's lease lists the [waits](WaitRecord) that keep its owner from letting go. A wait is *stuck* if it would not be
//! granted even once every holder without a stuck wait had left. A *knot* is a set of stuck waits that all wait for each
//! other, and for no other stuck wait. Its youngest is the one that fails.
//!
//! The records are read one after another, and a listed wait may have ended or its process died. So a knot is at first only
//! a suspicion. Each client that finds its own wait in one raises that wait's `beat`, with one write after another. A beat
//! that has risen twice since it was read was sent after that read, and shows that its caller was still waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::record::{LeaseRecord, LockRecord, Name, WaitRecord, client_of, token_time};
use super::time::{Moment, ServerTime};

/// A call that gives up within this time is in no deadlock, since it ends about as soon as it could be told.
pub const BRIEF_WAIT: Duration = Duration::from_secs(2);

/// A wait in a knot is taken to have ended if its beat has stood still for the first of these, and is suspected again
/// after the second.
const SILENCE: Duration = Duration::from_secs(3);
const RETRIAL: Duration = Duration::from_secs(10);

type WaitId = Arc<str>;

/// Some locks by their stored names, each with the server's time at which it was read.
#[derive(Debug, Default)]
pub struct Graph(pub BTreeMap<Name, (LockRecord, ServerTime)>);

/// What one client remembers from one reading of the graph to the next.
#[derive(Debug, Default)]
pub struct Suspicions {
    /// The beats of each knot's waits when it was first seen.
    knots: BTreeMap<BTreeSet<WaitId>, Vec<u32>>,
    /// The beat of each suspect, and since when it has had that.
    beats: BTreeMap<WaitId, (u32, Moment)>,
}

/// What a client is to do about its own waits.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub to_beat: Vec<WaitId>,
    /// Each with a text that says who waits for whom.
    pub to_fail: Vec<(WaitId, String)>,
}

impl Suspicions {
    pub fn judge(&mut self, graph: &Graph, client: &str, now: Moment) -> Verdict {
        let mut waits = graph.waits();
        self.beats.retain(|id, (beat, since)| {
            waits.get(id).is_some_and(|wait| wait.beat == *beat) && now < *since + RETRIAL
        });
        let is_silent = |since: Moment| now >= since + SILENCE;
        waits.retain(|id, _| !self.beats.get(id).is_some_and(|(_, since)| is_silent(*since)));

        let knots = graph.knots(&waits, client);
        self.knots.retain(|knot, _| knots.contains(knot));
        self.beats.retain(|id, (_, since)| is_silent(*since) || knots.iter().any(|knot| knot.contains(id)));
        let mut verdict = Verdict::default();
        for knot in knots {
            let members: Vec<&WaitRecord> = knot.iter().filter_map(|id| waits.get(id).copied()).collect();
            for wait in &members {
                self.beats.entry(wait.id.clone()).or_insert((wait.beat, now));
            }
            let first =
                self.knots.entry(knot).or_insert_with(|| members.iter().map(|wait| wait.beat).collect());
            let is_proven =
                members.iter().zip(first).all(|(wait, first)| wait.beat.saturating_sub(*first) >= 2);
            let is_ours = |wait: &&&WaitRecord| client_of(&wait.id) == client;
            let youngest = members.iter().max_by_key(|wait| (wait.since, &wait.id)).filter(is_ours);
            match youngest.filter(|_| is_proven) {
                Some(victim) => verdict.to_fail.push((victim.id.clone(), graph.describe(&members))),
                None => verdict.to_beat.extend(members.iter().filter(is_ours).map(|wait| wait.id.clone())),
            }
        }
        verdict
    }
}

impl Graph {
    /// The locks that the holders of these wait for, and that have yet to be read.
    pub fn unread(&self) -> BTreeSet<Name> {
        self.waits()
            .values()
            .map(|wait| &wait.lock)
            .filter(|lock| !self.0.contains_key(*lock))
            .cloned()
            .collect()
    }

    /// The holders that will stay for as long as they wait.
    fn holders<'a>(&'a self, lock: &str) -> impl Iterator<Item = &'a LeaseRecord> + use<'a> {
        let read = self.0.get(lock).into_iter();
        read.flat_map(|(record, now)| record.holders().iter().filter(|lease| is_live(lease, *now)))
    }

    /// A wait is listed once for each lease that it keeps, and the copy with the highest beat is the latest.
    fn waits(&self) -> BTreeMap<WaitId, &WaitRecord> {
        let mut all: Vec<_> =
            self.0.keys().flat_map(|lock| self.holders(lock)).flat_map(|lease| &lease.waits).collect();
        all.sort_by_key(|wait| wait.beat);
        all.into_iter().map(|wait| (wait.id.clone(), wait)).collect()
    }

    /// The knots among these waits that have one of the client's in them.
    fn knots(&self, waits: &BTreeMap<WaitId, &WaitRecord>, client: &str) -> BTreeSet<BTreeSet<WaitId>> {
        let mut stuck = waits.clone();
        while let Some(free) = stuck.values().find(|wait| self.can_end(wait, &stuck)).copied() {
            stuck.remove(&free.id);
        }
        let awaited_by = |wait: &WaitRecord| {
            let (mut found, mut locks) = (BTreeSet::new(), vec![wait.lock.clone()]);
            while let Some(lock) = locks.pop() {
                let waits = self.holders(&lock).flat_map(|lease| &lease.waits);
                let new = waits.filter(|wait| stuck.contains_key(&wait.id) && found.insert(wait.id.clone()));
                locks.extend(new.map(|wait| wait.lock.clone()));
            }
            found
        };
        let knot_of = |wait: &WaitRecord| {
            let awaited = awaited_by(wait);
            let leads_back = |id| stuck.get(id).is_some_and(|other| awaited_by(other).contains(&wait.id));
            (awaited.contains(&wait.id) && awaited.iter().all(leads_back)).then_some(awaited)
        };
        stuck.values().filter(|wait| client_of(&wait.id) == client).filter_map(|wait| knot_of(wait)).collect()
    }

    /// Plays the lock's queue forward, with every lease leaving that can. In doubt the wait can end.
    fn can_end(&self, wait: &WaitRecord, stuck: &BTreeMap<WaitId, &WaitRecord>) -> bool {
        let Some((record, now)) = self.0.get(&wait.lock) else { return true };
        // The wait's own lease is no further ahead than this one. Without any, it has yet to join.
        let may_be_own = |lease: &LeaseRecord| {
            let is_alike = (lease.limit, lease.weight) == (wait.limit, wait.weight);
            is_alike && lease.locked_at.is_none() && client_of(&lease.id) == client_of(&wait.id)
        };
        let mut staying = LockRecord::default();
        for lease in
            record.leases.iter().filter(|lease| is_live(lease, *now)).take_while(|it| !may_be_own(it))
        {
            let is_kept = lease.waits.iter().any(|wait| stuck.contains_key(&wait.id));
            let is_patient = *now - token_time(lease.token) > BRIEF_WAIT;
            if is_kept || (is_patient && !staying.would_grant(lease.limit, lease.weight)) {
                staying.leases.push(lease.clone());
            }
        }
        staying.would_grant(wait.limit, wait.weight)
    }

    fn describe(&self, knot: &[&WaitRecord]) -> String {
        const MOST_LISTED: usize = 12;

        let mut links = BTreeSet::new();
        for lock in knot.iter().map(|wait| &wait.lock) {
            for lease in self.holders(lock) {
                let waits = lease.waits.iter().filter(|wait| knot.iter().any(|other| other.id == wait.id));
                links.extend(waits.map(|wait| (lock, &wait.lock, &lease.holder)));
            }
        }
        let (mut steps, mut next) = (Vec::new(), None);
        while steps.len() < MOST_LISTED
            && let Some(&link) = links.iter().find(|(held, ..)| Some(*held) == next).or(links.first())
        {
            let (held, awaited, holder) = link;
            steps.push(format!("{holder:?} holds {held:?} and waits for {awaited:?}"));
            links.remove(&link);
            next = Some(awaited);
        }
        steps.extend((!links.is_empty()).then(|| format!("and {} more", links.len())));
        steps.join("; ")
    }
}

/// A lease that has expired or been revoked goes, whatever its owner waits for.
fn is_live(lease: &LeaseRecord, now: ServerTime) -> bool {
    lease.expires_at > now && lease.revoked.is_none()
}
