//! What a client knows of a rate's clock.
//!
//! It goes by the quickest exchange that it has had with the server, and takes the server's time to be from the middle of that.
//! So callers on short and long links start at their slots alike. No client can tell whether its link is as slow in both
//! directions, so it assumes that only of a usual length.

use std::time::Duration;

use mongo_locked_core::rules::rate::{Micros, RateRecord, micros};
use mongo_locked_core::rules::record::LINGER;
use mongo_locked_core::rules::time::Moment;

/// Two clocks may drift apart by one part in this many.
const DRIFT: u32 = 5000;

const USUAL_ROUND_TRIP: Duration = Duration::from_millis(100);

/// The most that the servers' clocks may differ. A longer step is taken for the truth.
const LONGEST_STEP: Duration = Duration::from_secs(5);

/// There are only so many probes in each period. A link that is slow for all of them is taken to be that long.
const PROBES: u32 = 3;
const PROBE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct RateClock {
    best: Option<Sample>,
    /// How much of a round trip is down to the length of the link.
    link: Duration,
    /// Present if the clock may have stepped: the offset that would undo a step forward.
    wanted_offset: Option<Micros>,
    /// When the first of the recent probes was sent, and how many there have been.
    probes: Option<(Moment, u32)>,
}

#[derive(Clone, Copy)]
struct Sample {
    time: Micros,
    middle: Moment,
    round_trip: Duration,
}

impl RateClock {
    /// Takes in the reply to a write. A clock that is off by less than `slack` has not stepped.
    pub fn observe(&mut self, record: &RateRecord, sent: Moment, received: Moment, slack: Duration) {
        let round_trip = received - sent;
        let new = Sample { time: record.now(), middle: sent + round_trip / 2, round_trip };
        self.wanted_offset = None;
        // The record of an older sample may have been purged, with its offset.
        let Some(best) = self.best.filter(|best| received - best.middle < LINGER) else {
            return self.best = Some(new);
        };
        let expected = best.moment_of(new.time);
        let is_sharp = best.round_trip.saturating_sub(self.link) / 2 <= slack;
        let noise =
            if is_sharp { round_trip.abs_diff(best.round_trip) } else { round_trip + best.round_trip } / 2;
        // The least that the clock has stepped either way.
        let (ahead, behind) = (expected - (new.middle + noise), new.middle - (expected + noise));
        let slack = slack + (received - best.middle) / DRIFT;
        if ahead > slack && ahead <= LONGEST_STEP {
            // By the stepped clock, later slots would fall among those that callers are already waiting for.
            self.wanted_offset = Some(record.offset + micros(ahead));
        } else if ahead.max(behind) > slack || round_trip <= best.width(received) {
            self.best = Some(new);
        } else if new.middle + noise > expected + slack * 2 {
            // So slow a reply may hide a step back, by which other clients already go.
            self.wanted_offset = Some(0);
        }
    }

    /// The offset for a probe, if the clock has stepped or may be off by more than `slack`.
    pub fn take_probe(&mut self, now: Moment, slack: Duration) -> Option<Micros> {
        let (since, count) = self.probes.filter(|(since, _)| now - *since < PROBE_PERIOD).unwrap_or((now, 0));
        let best = self.best?;
        self.link = if count == PROBES { best.round_trip } else { self.link.min(best.round_trip) };
        let is_vague = best.width(now).saturating_sub(self.link) / 2 > slack;
        let offset = self.wanted_offset.or(is_vague.then_some(0)).filter(|_| count < PROBES)?;
        self.probes = Some((since, count + 1));
        Some(offset)
    }

    pub fn moment_of(&self, time: Micros) -> Moment {
        self.best.map_or(Moment::NEVER, |best| best.moment_of(time))
    }

    /// The span around any [`moment_of`](Self::moment_of) in which that time may really come.
    pub fn doubt(&self) -> Duration {
        self.round_trip().saturating_sub(USUAL_ROUND_TRIP)
    }

    pub fn round_trip(&self) -> Duration {
        self.best.map_or(Duration::ZERO, |best| best.round_trip)
    }
}

impl Sample {
    fn moment_of(self, time: Micros) -> Moment {
        let distance = Duration::from_micros(time.abs_diff(self.time));
        if time > self.time { self.middle + distance } else { self.middle.earlier_by(distance) }
    }

    /// The span within which it knows the time by `now`.
    fn width(self, now: Moment) -> Duration {
        self.round_trip + (now - self.middle) / DRIFT * 2
    }
}
