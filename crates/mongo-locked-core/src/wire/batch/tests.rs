//! Random requests of every form, against a fake server that loses, delays and partly applies their commands. Whatever
//! is reported for a write must be true of the stored documents.
//!
//! `SEED=17` replays one run, and `SEEDS=100000` makes more. `tests/faults/counting.long.mjs` plants mistakes in the
//! counting, and expects this test to find each.

mod expression;
mod oracle;
mod server;
mod store;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use self::oracle::Exchange;
use self::server::{Cluster, FakeServer};
use crate::request::{Form, JoinStats, NameMix, Outcome, Seq, Write, Written};
use crate::rules::change::{Change, Join, Leave, Renew};
use crate::rules::record::Name;
use crate::wire::Collection;

const SEEDS: u64 = 1000;
const REQUESTS_PER_SEED: Seq = 6;
const TERM: Duration = Duration::from_secs(30);

/// Leaves and joins of old names come more often, since their outcomes take the most inference.
const FORMS: [Form; 13] = [
    Form::Release,
    Form::Confirmation,
    Form::Leave,
    Form::Leave,
    Form::Leave,
    Form::Join(NameMix::Old),
    Form::Join(NameMix::Old),
    Form::Join(NameMix::New),
    Form::Join(NameMix::Mixed),
    Form::Renewal,
    Form::General,
    Form::General,
    Form::Single,
];

#[test]
fn every_outcome_is_true_of_the_stored_documents() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    if let Some(seed) = setting("SEED") {
        run(seed);
        return;
    }
    let exchanges = (0..setting("SEEDS").unwrap_or(SEEDS)).flat_map(run);
    let mut seen = BTreeSet::new();
    for Exchange { form, outcomes, .. } in exchanges {
        seen.extend(outcomes.iter().map(|outcome| (form, kind_of(outcome))));
    }
    // The runs prove nothing about an outcome that they never reach.
    for (form, kinds) in [
        (Form::Leave, "vacated read missing missed unclear refused doubtful"),
        (Form::Join(NameMix::New), "exact read missed refused doubtful"),
        (Form::Join(NameMix::Old), "exact read missed unclear refused doubtful"),
        (Form::Join(NameMix::Mixed), "exact read missed kept-out unclear refused doubtful"),
        (Form::Release, "exact read missing missed refused doubtful"),
        (Form::Confirmation, "gone back refused doubtful"),
        (Form::Renewal, "exact read missing unclear refused doubtful"),
        (Form::General, "exact read missing missed unclear refused doubtful"),
        (Form::Single, "exact missing refused doubtful"),
    ] {
        for kind in kinds.split(' ') {
            assert!(seen.contains(&(form, kind)), "no write of the form {form:?} was {kind}");
        }
    }
}

#[test]
fn a_lone_join_gets_over_losing_the_race_for_a_new_document() {
    for seed in 0..SEEDS {
        let server = FakeServer(RefCell::new(Cluster::new(seed)));
        let locks = Collection::new(server, "app".into(), "locks".into(), Duration::from_secs(10));
        at_once(locks.hello()).unwrap();
        let writes = [Write {
            name: "new".into(),
            change: Change { joins: vec![join("own-1")], ..Change::default() },
        }];
        locks.server.0.borrow_mut().begin(&writes);
        let failure = at_once(locks.write(Form::Join(NameMix::Old), &writes)).err();
        assert!(!failure.as_ref().is_some_and(crate::wire::failure::is_duplicate_key), "SEED={seed}");
    }
}

fn run(seed: u64) -> Vec<Exchange> {
    let server = FakeServer(RefCell::new(Cluster::new(seed)));
    let locks = Collection::new(server, "app".into(), "locks".into(), Duration::from_secs(10));
    at_once(locks.hello()).unwrap();
    let mut exchanges: Vec<Exchange> = Vec::new();
    // The odd numbers are for the repeats that the server makes in the client's name.
    for seq in (1..=REQUESTS_PER_SEED).map(|n| n * 2) {
        let (form, writes) = next_request(&mut locks.server.0.borrow_mut(), seq, exchanges.last());
        locks.server.0.borrow_mut().begin(&writes);
        let start = locks.server.0.borrow().store.log.len();
        let (outcomes, joins) = at_once(locks.write(form, &writes))
            .unwrap_or_else(|failure| (vec![Outcome::Failed(failure); writes.len()], JoinStats::default()));
        let cluster = locks.server.0.borrow();
        let (times, was_repeated) = (start..=cluster.store.log.len(), cluster.has_repeated);
        exchanges.push(Exchange { form, writes, outcomes, joins, times, was_repeated });
    }

    let mut cluster = locks.server.0.into_inner();
    cluster.deliver_delayed();
    for exchange in &exchanges {
        assert_eq!(exchange.outcomes.len(), exchange.writes.len());
        let each = exchange.writes.iter().zip(&exchange.outcomes);
        let each =
            each.map(|(write, outcome)| (&*write.name, exchange.check(write, outcome, &cluster.store)));
        let whole = cluster.is_calm().then(|| ("the request", exchange.check_when_calm(&cluster.store)));
        if let Some((name, lie)) = each.chain(whole).find_map(|(name, verdict)| Some((name, verdict.err()?)))
        {
            for (index, version) in cluster.store.log.iter().enumerate() {
                let document = version.document.as_ref().map(ToString::to_string);
                println!(
                    "{} by {:?}: {}",
                    index + 1,
                    version.author,
                    document.unwrap_or(format!("no {}", version.name))
                );
            }
            panic!("SEED={seed}, {name}: {lie}\n{exchange:?}");
        }
    }
    exchanges
}

/// As a client would, this repeats the writes whose outcome is unknown. Otherwise it makes new ones, for locks that are
/// mostly as their form supposes.
fn next_request(cluster: &mut Cluster, seq: Seq, last: Option<&Exchange>) -> (Form, Vec<Write>) {
    let answers = last.into_iter().flat_map(|last| last.writes.iter().zip(&last.outcomes));
    let repeats: Vec<Write> = answers
        .filter(|(_, outcome)| kind_of(outcome) == "doubtful")
        .map(|(write, _)| Write { name: write.name.clone(), change: repeat(&write.change, seq) })
        .collect();
    if !repeats.is_empty() && cluster.random.bool() {
        return (Form::General, repeats);
    }
    let form = cluster.random.choice(FORMS).unwrap();
    let size = if form == Form::Single { 1 } else { cluster.random.usize(1..=4) };
    let write = |n| {
        let name = Name::from(format!("lock{n}"));
        let change = Change { seq, ..prepare(cluster, &name, form) };
        while cluster.random.u8(..3) == 0 {
            cluster.disturb(&name, &change);
        }
        Write { name, change }
    };
    (form, (0..size).map(write).collect())
}

/// Puts a lock into the state that the form supposes, and gives a change of that form.
fn prepare(cluster: &mut Cluster, name: &str, form: Form) -> Change {
    let (id, mut change) = (cluster.new_lease_id("own"), Change::default());
    cluster.store.put(name, None, None);
    if let Form::Join(names) = form {
        if names == NameMix::Old || (names == NameMix::Mixed && cluster.random.bool()) {
            cluster.store.write(name, &Change { bars: vec!["old".into()], ..Change::default() });
        }
        if cluster.random.u8(..8) == 0 {
            cluster.store.set(name, "tickets", true);
        }
        change.joins.push(Join { has_turn: cluster.random.bool(), ..join(&id) });
        return change;
    }
    cluster.store.write(name, &Change { joins: vec![join(&id)], ..Change::default() });
    match form {
        Form::Confirmation => {
            change.leaves.push(leave(&id));
            if cluster.random.u8(..4) > 0 {
                cluster.store.write(name, &change);
            }
        }
        Form::Leave | Form::Release => change.leaves.push(Leave { expects_lease: true, ..leave(&id) }),
        Form::Renewal => change.renewals.push(renewal(&id)),
        _ => {
            if cluster.random.bool() {
                change.leaves.push(Leave { expects_lease: cluster.random.bool(), ..leave(&id) });
            } else {
                change.renewals.push(renewal(&id));
            }
            if cluster.random.bool() {
                change.joins.push(join(&cluster.new_lease_id("own")));
            }
        }
    }
    change
}

/// What a client sends when it does not know whether a change has landed.
fn repeat(change: &Change, seq: Seq) -> Change {
    let mut repeat = Change { seq, ..change.clone() };
    repeat.leaves.iter_mut().for_each(|leave| leave.expects_lease = false);
    change.joins.iter().for_each(|join| repeat.renew(renewal(&join.id)));
    repeat
}

fn join(id: &str) -> Join {
    Join {
        id: id.into(),
        limit: 1,
        weight: 1,
        holder: "holder".into(),
        host: "host".into(),
        pid: 1,
        owner: None,
        term: TERM,
        waiting_term: Some(TERM),
        once: false,
        has_turn: true,
    }
}

fn leave(id: &str) -> Leave {
    Leave { id: id.into(), started: true, ..Leave::default() }
}

fn renewal(id: &str) -> Renew {
    Renew { id: id.into(), term: TERM, holding: false }
}

fn kind_of(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Written(written) | Outcome::Applied(written) => match written {
            Written::Exact(_) => "exact",
            Written::ReadBack(_) => "read",
            Written::Vacated => "vacated",
            Written::Missing => "missing",
        },
        Outcome::Checked { is_gone: true } => "gone",
        Outcome::Checked { is_gone: false } => "back",
        Outcome::Missed => "missed",
        Outcome::KeptOut => "kept-out",
        Outcome::Unclear => "unclear",
        Outcome::Failed(failure) if failure.may_land => "doubtful",
        Outcome::Failed(_) => "refused",
    }
}

/// The fake server never makes a future wait.
fn at_once<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(value) = pin!(future).poll(&mut task::Context::from_waker(Waker::noop())) else {
        panic!("the future waits");
    };
    value
}
