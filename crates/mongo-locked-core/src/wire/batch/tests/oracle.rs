//! Whether what a request reported is true of the documents that the fake server has stored.

use std::ops::RangeInclusive;

use super::store::{Store, record_of};
use crate::bson::Document;
use crate::request::{Form, JoinStats, NameMix, Outcome, Write, Written};
use crate::rules::record::LockRecord;
use crate::wire::document;

/// A request under test, with its answer.
#[derive(Debug)]
pub struct Exchange {
    pub form: Form,
    pub writes: Vec<Write>,
    pub outcomes: Vec<Outcome>,
    pub joins: JoinStats,
    /// The cluster times from its first command to its answer.
    pub times: RangeInclusive<usize>,
    /// Meanwhile, the client has repeated one of its writes.
    pub was_repeated: bool,
}

/// The one time that a write has changed its document.
struct Landing {
    /// The first cluster time that shows it.
    time: usize,
    is_new: bool,
    before: LockRecord,
    after: LockRecord,
}

type Verdict = Result<(), &'static str>;

fn ensure(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Exchange {
    /// Call this only when every delayed command has arrived.
    pub fn check(&self, write: &Write, outcome: &Outcome, store: &Store) -> Verdict {
        // This is the one report that may be wrong, and `Client::handle_reply` disregards it.
        let is_repeated_batch = self.form == Form::Leave && self.writes.len() > 1 && self.was_repeated;
        if is_repeated_batch && outcome.effect().is_none() {
            return Ok(());
        }
        let (change, landing) = (&write.change, landing(write, store)?);
        match (outcome, landing) {
            (Outcome::Written(written), landing) => self.check_written(write, written, landing, store),
            (Outcome::Applied(written), landing) => {
                ensure(self.form.may_roll_back(), "a write that must be durable is not")?;
                self.check_written(write, written, landing, store)
            }
            (Outcome::Checked { is_gone }, landing) => {
                let record = record_of(store.as_of(&write.name, *self.times.end()));
                let is_there = record.lease(&change.leaves[0].id).is_some();
                ensure(
                    landing.is_none() && !(*is_gone && is_there),
                    "a lease that is there is confirmed as gone",
                )
            }
            (Outcome::Unclear, _) => Ok(()),
            (Outcome::Failed(failure), landing) => {
                ensure(failure.may_land || landing.is_none(), "a write that landed has certainly failed")
            }
            (Outcome::KeptOut, landing) => {
                ensure(landing.is_none() && change.only_asks_for_places(), "tickets did not keep it out")
            }
            (Outcome::Missed, None) => ensure(self.form != Form::Single, "a single write has missed"),
            // An upsert that looked for a lease has made a document without any.
            (Outcome::Missed, Some(Landing { is_new, after, .. })) => {
                ensure(is_new && after.leases.is_empty(), "a write that landed has missed")
            }
        }
    }

    fn check_written(
        &self,
        write: &Write,
        written: &Written,
        landing: Option<Landing>,
        store: &Store,
    ) -> Verdict {
        let change = &write.change;
        let since = landing.as_ref().map_or(*self.times.start(), |landing| landing.time);
        let mut versions = (since..=*self.times.end()).map(|time| store.as_of(&write.name, time));
        let has_left = |Landing { before, .. }: &Landing| {
            change.leaves.iter().all(|leave| before.lease(&leave.id).is_some_and(|it| it.revoked.is_none()))
        };
        match written {
            Written::Exact(record) => ensure(
                landing.is_some_and(|landing| landing.after == *record),
                "the write did not leave that record",
            ),
            Written::Vacated => ensure(landing.as_ref().is_some_and(has_left), "no good lease has left"),
            Written::Missing => ensure(
                !change.creates() && versions.any(|found| found.is_none()),
                "the record was not missing",
            ),
            Written::ReadBack(record) => {
                let is_read = |found: &Document| document::parse(found).is_ok_and(|found| found == *record);
                ensure(versions.clone().flatten().any(is_read), "the record is not from after the write")?;
                let is_as_reported = match (self.form, landing) {
                    (Form::Leave, Some(landing)) => has_left(&landing),
                    (_, Some(Landing { before, .. })) => {
                        change.expected_leases().all(|id| before.lease(id).is_some())
                    }
                    // The client's own repeat has done the same in its place.
                    (Form::Leave, None) => self.was_repeated && record.left.contains(&change.leaves[0].id),
                    (Form::Join(_), None) => {
                        record.lease(&change.joins[0].id).is_some_and(|it| it.seq > change.seq)
                    }
                    // Where there is no record, such a change is applied by doing nothing.
                    (_, None) => {
                        let has_no_record =
                            |found: Option<&Document>| found.is_none_or(|it| document::parse(it).is_err());
                        !change.creates()
                            && change.expected_leases().next().is_none()
                            && versions.any(has_no_record)
                    }
                };
                ensure(is_as_reported, "a write that did not land, or did not meet its leases, is read back")
            }
        }
    }

    /// To call every outcome unclear would be true too. So without faults and rivals, each has to be known.
    pub fn check_when_calm(&self, store: &Store) -> Verdict {
        let (mut new_names, mut old_names) = (0, 0);
        let at_start = |write: &Write| store.as_of(&write.name, *self.times.start());
        let has_damage = self.writes.iter().filter_map(at_start).any(|found| document::parse(found).is_err());
        for (write, outcome) in self.writes.iter().zip(&self.outcomes) {
            let (before, change) = (at_start(write), &write.change);
            let half_fits =
                before.is_none() && !change.joins.is_empty() && change.expected_leases().next().is_some();
            let is_known = !matches!(outcome, Outcome::Unclear | Outcome::Failed(_));
            ensure(is_known || has_damage || half_fits, "an outcome is unknown for no reason")?;
            new_names += usize::from(before.is_none());
            old_names += usize::from(landing(write, store)?.is_some_and(|landing| !landing.is_new));
        }
        match self.form {
            // Its miss does not say why.
            Form::Join(NameMix::Old) if self.writes.len() == 1 => {
                ensure(self.joins.old_names == old_names, "the names are miscounted")
            }
            // A single join also lands on a busy lock.
            Form::Join(NameMix::Mixed) if self.writes.len() == 1 => ensure(
                self.joins.new_names == new_names && self.joins.old_names <= old_names,
                "the names are miscounted",
            ),
            Form::Join(_) => ensure(
                self.joins == JoinStats { new_names, old_names, could_not_insert: false },
                "the names are miscounted",
            ),
            _ => Ok(()),
        }
    }
}

/// Also checks the landing against the rules, which shows that the fake server has understood the command.
fn landing(Write { name, change }: &Write, store: &Store) -> Result<Option<Landing>, &'static str> {
    let mut versions =
        store.log.iter().enumerate().filter(|(_, it)| it.name == *name && it.author == Some(change.seq));
    let Some((index, version)) = versions.next() else { return Ok(None) };
    ensure(versions.next().is_none(), "one request has applied a write twice")?;
    let found = store.as_of(name, index);
    let (before, after) = (record_of(found), record_of(version.document.as_ref()));
    let mut expected = before.clone();
    change.apply(&mut expected, after.written_at);
    ensure(expected.leases == after.leases, "the command did not do what the rules say")?;
    Ok(Some(Landing { time: index + 1, is_new: found.is_none(), before, after }))
}
