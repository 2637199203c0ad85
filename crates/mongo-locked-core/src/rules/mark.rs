//! The mark that a job of `once` has succeeded: how long it stands, and for whom.

use std::time::Duration;

use super::record::MarkRecord;
use super::time::ServerTime;
use mongo_locked_spec::limits::MARK;

/// The most by which a call may come before its tick.
const LONGEST_LEAD: Duration = Duration::from_secs(5);

/// How long a success is remembered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// This long after the job's start.
    For(Duration),
    /// Until the next tick, or for ever.
    Until(ServerTime),
}

/// Which marks tell a caller that its job is done, so that it wants no lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Yield {
    /// Any that is remembered when the caller arrives, or that is made while it waits.
    Any,
    /// The same, but for the one with this token, which lacks the value that the caller needs.
    Except(i64),
    /// That of a run for this tick or a later one.
    Tick(Tick),
}

/// An instant of a schedule, with its neighbours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tick {
    pub previous: ServerTime,
    pub at: ServerTime,
    pub next: ServerTime,
    pub after_next: ServerTime,
}

impl Memory {
    /// A duration beyond the longest that can be asked for is for ever.
    pub fn lasting(duration: Duration) -> Self {
        if duration > *MARK.end() { Self::Until(ServerTime::NEVER) } else { Self::For(duration) }
    }

    pub fn end(self, started_at: ServerTime) -> ServerTime {
        match self {
            Self::For(duration) => started_at + duration,
            Self::Until(end) => end,
        }
    }
}

impl Yield {
    pub fn is_met_by(self, mark: &MarkRecord, arrived: ServerTime) -> bool {
        match self {
            Self::Except(token) if token == mark.token => false,
            _ if mark.is_forgotten && arrived >= mark.until => false,
            Self::Any | Self::Except(_) => arrived < mark.until.max(mark.finished_at),
            Self::Tick(tick) => tick.is_marked_by(mark, arrived),
        }
    }
}

impl Tick {
    /// From when a call belongs to this tick. A scheduler's clock may be a little ahead of the server's.
    pub fn opens_at(self) -> ServerTime {
        self.at.earlier_by(((self.at - self.previous) / 10).min(LONGEST_LEAD))
    }

    /// The time until the next tick.
    pub fn gap(self) -> Duration {
        self.next - self.at
    }

    /// Both ends of the mark are checked. That of a late run for an earlier tick ends before this tick, and that of a run
    /// under an earlier, slower schedule starts before this tick opens.
    ///
    /// Version 0.1 marked a job with `every` for half of its period, wherever that began. Such a mark stands until its end.
    fn is_marked_by(self, mark: &MarkRecord, arrived: ServerTime) -> bool {
        let is_half_period = mark.until == mark.started_at + self.gap() / 2 && arrived < mark.until;
        mark.until > self.at && (mark.started_at >= self.opens_at() || is_half_period)
    }
}
