//! A rate: the time of its next free slot, and what a booking does to that. This is the generic cell rate algorithm (GCRA).
//!
//! Callers start a little after their slots, some later than others. So slots are spaced as if the period were longer by the
//! [lateness](Pace::lateness) that is allowed.

use std::time::Duration;

use mongo_locked_spec::Rate;

use super::record::LINGER;
use super::time::ServerTime;

/// Microseconds, or a time in those since 1970 by a [rate's clock](RateRecord::now).
pub type Micros = i64;

/// No slot is booked beyond this, and no slot or burst counts for more than ten years. So every time that is stored is exact as
/// a JavaScript number.
pub(crate) const LAST_SLOT: Micros = 8_000_000_000_000_000;
pub(crate) const LONGEST_COST: Micros = 3660 * 86_400_000_000;

/// Into how many entries the starts of one window are merged.
pub(crate) const ENTRIES: i64 = 32;

/// How long after its time, and how many, gaps are kept. A refund that comes later must not meet a record that was purged
/// and begun again.
pub(crate) const GAP_LIFE: Micros = 30_000_000;
pub(crate) const MOST_GAPS: usize = 100;

/// What a caller asks of a rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pace {
    pub rate: Rate,
    pub burst: u32,
    pub weight: u32,
    /// How much later than others it may start. Its party's padding must have room for that.
    pub patience: Duration,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RateRecord {
    pub written_at: ServerTime,
    /// How far the server's clock has been seen to step forward.
    pub offset: Micros,
    /// The next free slot, for a caller without a burst.
    pub next: Micros,
    /// The [`spacing`](Pace::spacing) of the last slot.
    pub spacing: Micros,
    /// The end of a back-off.
    pub closed_until: Micros,
    /// The weight of all slots so far. It never falls, so it numbers them.
    pub total: i64,
    /// The slots of the latest window. Even spacing cannot keep a heavy caller from overfilling that, but this can.
    pub log: Vec<LogEntry>,
    pub gaps: Vec<Gap>,
    /// What each party of the last change has got.
    pub booked: Vec<Booked>,
}

/// Some slots that follow each other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LogEntry {
    /// The last of them.
    pub at: Micros,
    /// The `total` before the first of them.
    pub before: i64,
}

/// Slots that follow each other, and that nobody will use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    /// The record's `total` and `next` before them.
    pub before: i64,
    pub next: Micros,
    /// The first of them.
    pub at: Micros,
    pub slots: i64,
    pub weight: i64,
}

/// A change that is applied twice may waste slots, but never lets a caller go early.
#[derive(Debug, Clone)]
pub enum RateChange {
    /// Books slots for one party after another, none of them sooner than `lead` from now.
    Book {
        parties: Vec<Party>,
        lead: Duration,
    },
    BackOff(Duration),
    /// Notes these gaps. Those behind which there is nothing but gaps become free again.
    Refund(Vec<Gap>),
    /// Reads the clock, and raises the `offset` to at least this. It need not be durable.
    Probe(Micros),
}

/// Callers that ask for the same.
#[derive(Debug, Clone, Copy)]
pub struct Party {
    pub pace: Pace,
    pub callers: u32,
    /// Those whose slots would be further than this beyond the lead get none.
    pub wait: Duration,
    /// Time to keep free after its slots, since it may start that much later than it thinks.
    pub padding: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Booked {
    /// None of its slots is earlier.
    pub from: Micros,
    /// The record's `next` as the party found it, or `from` if that is later.
    pub next: Micros,
    pub slots: i64,
}

/// One caller's part of a booking.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub pace: Pace,
    pub at: Micros,
    /// The record's `next` and `total` before it.
    next: Micros,
    total: i64,
}

impl Pace {
    /// A party has one check of its weight, and one padding.
    pub fn may_share_a_party(self) -> bool {
        self.weight == 1 && self.patience.is_zero()
    }

    /// How much later than its slot a caller may start. Up to the time between two slots that costs nothing, since a span
    /// may have one start more than the rate. A fast rate needs more than that, and gives up a fortieth for it.
    pub fn lateness(self) -> Duration {
        let Rate { count, period } = self.rate;
        (period / 40).clamp(Duration::from_millis(25), Duration::from_millis(250)).max(period / count)
    }

    /// Slots that are this far apart cannot start within one period.
    pub fn window(self) -> Micros {
        micros(self.rate.period + self.lateness())
    }

    /// The most weight that a window may have.
    pub fn capacity(self) -> i64 {
        i64::from(self.rate.count) + i64::from(self.burst)
    }

    /// How far a slot moves the next one.
    pub fn cost(self) -> Micros {
        let (time, slots) = self.time_for(self.weight);
        clamped(time.div_ceil(slots)).min(LONGEST_COST)
    }

    /// The cost of a weight of 1.
    pub fn spacing(self) -> Micros {
        Self { weight: 1, ..self }.cost()
    }

    /// How far a burst may run ahead of the even pace.
    pub fn credit(self) -> Micros {
        let (time, slots) = self.time_for(self.burst - 1);
        clamped(time / slots).min(LONGEST_COST)
    }

    /// As a fraction.
    fn time_for(self, weight: u32) -> (u128, u128) {
        (u128::from(self.window().unsigned_abs()) * u128::from(weight), u128::from(self.rate.count) + 1)
    }
}

impl Booked {
    /// The slot of the party's caller with this index. At the index `slots`, it is the first that was refused.
    pub fn slot(self, pace: Pace, index: i64) -> Micros {
        self.from.max(self.next + index * pace.cost() - pace.credit())
    }
}

impl RateRecord {
    /// The time of the last write by the rate's own clock, which is the server's without its steps forward.
    pub fn now(&self) -> Micros {
        self.written_at.0.saturating_mul(1000) - self.offset
    }

    /// The slots that the last change has booked, for the parties with these paces.
    pub fn slots(&self, paces: &[Pace]) -> Vec<Slot> {
        let parties = || paces.iter().zip(&self.booked);
        let weight: i64 = parties().map(|(pace, booked)| booked.slots * i64::from(pace.weight)).sum();
        let (mut slots, mut total) = (Vec::new(), self.total - weight);
        for (&pace, booked) in parties() {
            for index in 0..booked.slots {
                slots.push(Slot {
                    pace,
                    at: booked.slot(pace, index),
                    next: booked.next + index * pace.cost(),
                    total,
                });
                total += i64::from(pace.weight);
            }
        }
        slots
    }

    fn refund(&mut self, new: &[Gap]) {
        let oldest = self.now() - GAP_LIFE;
        self.gaps.extend(new);
        self.gaps.retain(|gap| gap.at > oldest);
        self.gaps.sort_unstable();
        self.gaps.dedup();
        self.gaps.truncate(MOST_GAPS);
        let weight_from = |first: &Gap| {
            self.gaps.iter().filter(|gap| gap.before >= first.before).map(|gap| gap.weight).sum::<i64>()
        };
        let tail: Vec<Gap> =
            self.gaps.iter().filter(|gap| gap.before + weight_from(gap) == self.total).copied().collect();
        let Some(first) = tail.first() else { return };
        let at = tail.iter().map(|gap| gap.at).fold(first.at, Ord::min);
        self.next = tail.iter().map(|gap| gap.next).fold(self.next, Ord::min);
        self.log.retain(|entry| entry.before < first.before);
        self.log.iter_mut().for_each(|entry| entry.at = entry.at.min(at));
        // Further slots have pushed entries out of the log that matter again, so the window has to count as full.
        let is_one_slot = tail.iter().map(|gap| gap.slots).sum::<i64>() == 1;
        self.log.push(LogEntry { at, before: if is_one_slot { self.total } else { 0 } });
    }

    /// The next free slot for this pace. A caller with a faster rate does not wait out the last slot of a slower one.
    fn next_for(&self, pace: Pace) -> Micros {
        let last = self.log.last().filter(|_| pace.spacing() < self.spacing);
        let anew = |last: &LogEntry| {
            last.at
                + pace.credit()
                + (self.total - last.before).saturating_mul(pace.spacing()).min(LONGEST_COST)
        };
        last.map(anew).into_iter().fold(self.next, Ord::min)
    }

    fn book(&mut self, Party { pace, callers, wait, padding }: Party, earliest: Micros) {
        let mut from = earliest.max(self.closed_until);
        for entry in &self.log {
            let would_overfill = self.total - entry.before + i64::from(pace.weight) > pace.capacity();
            from = from.max(entry.at + if pace.weight > 1 && would_overfill { pace.window() } else { 0 });
        }
        let (next, latest) = (self.next_for(pace).max(from), LAST_SLOT.min(earliest + micros(wait)));
        let room = (latest + pace.credit() - next).div_euclid(pace.cost()) + 1;
        let booked =
            Booked { from, next, slots: if from > latest { 0 } else { room.clamp(0, callers.into()) } };
        self.booked.push(booked);
        if booked.slots > 0 {
            self.note(booked.slot(pace, booked.slots - 1) + micros(padding), pace.window());
            self.next = next + booked.slots * pace.cost() + micros(padding);
            self.spacing = pace.spacing();
            self.total += booked.slots * i64::from(pace.weight);
        }
    }

    fn note(&mut self, at: Micros, window: Micros) {
        let merged_from = at - at % (window / ENTRIES);
        let merged = self.log.iter().filter(|entry| entry.at >= merged_from);
        let before = merged.map(|entry| entry.before).fold(self.total, Ord::min);
        self.log.retain(|entry| at - window < entry.at && entry.at < merged_from);
        self.log.push(LogEntry { at, before });
    }
}

impl Slot {
    /// Until when it keeps others waiting.
    pub fn end(self) -> Micros {
        self.next + self.pace.cost()
    }
}

impl RateChange {
    pub fn refund(unused: impl IntoIterator<Item = Slot>) -> Self {
        let mut gaps = Vec::<Gap>::new();
        for Slot { pace, at, next, total } in unused {
            let weight = i64::from(pace.weight);
            match gaps.last_mut().filter(|gap| gap.before + gap.weight == total) {
                Some(gap) => (gap.slots, gap.weight) = (gap.slots + 1, gap.weight + weight),
                None => gaps.push(Gap { before: total, next, at, slots: 1, weight }),
            }
        }
        Self::Refund(gaps)
    }

    /// Also gives the earliest time at which the record may be purged.
    pub fn apply(&self, mut record: RateRecord, now: ServerTime) -> (RateRecord, ServerTime) {
        record.written_at = now;
        match self {
            Self::Book { parties, lead } => {
                let earliest = record.now() + micros(*lead);
                record.booked.clear();
                for party in parties {
                    record.book(*party, earliest);
                }
            }
            Self::BackOff(time) => {
                record.closed_until = record.closed_until.max(record.now() + micros(*time));
            }
            Self::Refund(gaps) => record.refund(gaps),
            Self::Probe(offset) => record.offset = record.offset.max(*offset),
        }
        let last = record.next.max(record.closed_until).max(record.now()) + record.offset;
        (record, ServerTime((last + self.linger()) / 1000))
    }

    /// How long the record matters after its last slot.
    pub(crate) fn linger(&self) -> Micros {
        let parties = if let Self::Book { parties, .. } = self { &parties[..] } else { &[] };
        parties.iter().map(|party| party.pace.window()).max().unwrap_or(0) + micros(LINGER)
    }
}

pub fn micros(duration: Duration) -> Micros {
    clamped(duration.as_micros())
}

/// Small enough for a sum of several.
fn clamped(micros: u128) -> Micros {
    Micros::try_from(micros).map_or(LAST_SLOT, |micros| micros.min(LAST_SLOT))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: ServerTime = ServerTime(1_800_000_000_000);

    fn pace(rate: &str, burst: u32, weight: u32) -> Pace {
        Pace { rate: Rate::parse(rate).unwrap(), burst, weight, patience: Duration::ZERO }
    }

    /// Gives the slots, in microseconds from the start.
    fn book(record: &mut RateRecord, party: Party, now: ServerTime) -> Vec<Micros> {
        let change = RateChange::Book { parties: vec![party], lead: Duration::ZERO };
        *record = change.apply(record.clone(), now).0;
        let booked = record.booked[0];
        (0..booked.slots).map(|index| booked.slot(party.pace, index) - START.0 * 1000).collect()
    }

    #[test]
    fn a_burst_goes_at_once_and_those_beyond_their_wait_use_up_nothing() {
        let (mut record, pace) = (RateRecord::default(), pace("10/s", 3, 1));
        let party = |callers, wait| Party {
            pace,
            callers,
            wait: Duration::from_millis(wait),
            padding: Duration::ZERO,
        };
        assert_eq!(book(&mut record, party(9, 200), START), [0, 0, 0, 100_000, 200_000]);
        assert_eq!(book(&mut record, party(1, 299), START), [0_i64; 0]);
        assert_eq!(book(&mut record, party(1, 300), START), [300_000]);
    }

    #[test]
    fn no_window_is_overfilled_and_a_saturated_rate_is_used_whatever_the_weights() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, burst) = (random.u32(20..500), random.u32(1..10));
            let heaviest = *random.choice(&[1, 2, count / 10, count + burst - 1]).unwrap();
            let is_saturated = random.bool();
            let (mut record, mut now, mut slots) = (RateRecord::default(), START, Vec::new());
            let (mut unused, mut refunds) = (Vec::new(), Vec::new());
            for _ in 0..400 {
                let pace = pace(&format!("{count}/s"), burst, random.u32(1..=heaviest));
                let callers = if pace.weight == 1 { random.u32(1..4) } else { 1 };
                let booked = book(
                    &mut record,
                    Party { pace, callers, wait: Duration::MAX, padding: Duration::ZERO },
                    now,
                );
                slots.extend(booked.into_iter().map(|at| (at, i64::from(pace.weight))));
                unused.extend(record.slots(&[pace]));
                for _ in 0..random.usize(..3) * usize::from(!is_saturated && random.u8(0..4) == 0) {
                    let index = unused.len().saturating_sub(random.usize(1..4));
                    let end = unused.len().min(index + random.usize(1..3));
                    refunds.push(RateChange::refund(unused.drain(index..end)));
                    slots.drain(index..end);
                }
                // Any refund may come again.
                record =
                    refunds.iter().rev().take(8).fold(record, |record, refund| refund.apply(record, now).0);
                now =
                    now + Duration::from_millis(if is_saturated { 0 } else { random.u64(0..12).pow(3) / 4 });
            }
            let pace = pace(&format!("{count}/s"), burst, 1);
            assert!(slots.is_sorted_by_key(|(at, _)| *at), "seed {seed}");
            for (index, (first, _)) in slots.iter().enumerate() {
                let within = slots[index..].iter().take_while(|(at, _)| at - first < pace.window());
                assert!(within.map(|(_, weight)| weight).sum::<i64>() <= pace.capacity(), "seed {seed}");
            }
            let allowed = slots[slots.len() - 1].0 * i64::from(count) / 1_000_000;
            assert!(!is_saturated || heaviest > count || record.total * 100 >= allowed * 85, "seed {seed}");
            assert!(!is_saturated || record.log.len() <= 34);
        }
    }
}
