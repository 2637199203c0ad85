//! Group commit. A lane sends at once while it has room, and what piles up meanwhile shares a command.
//! Each kind of traffic has its own lane, so renewals never queue behind acquires.

use std::collections::VecDeque;

use crate::rules::record::Name;
use crate::store::Sharing;

/// Batches larger than this mean a crowd of callers.
const CROWD: usize = 4;

/// Batches larger than this keep one of the server's cores busy for tens of milliseconds.
const HEAVY: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// Renewals of which one is a holder's and due.
    Renew,
    /// A holder's due renewal together with joins or leaves.
    Urgent,
    Leave,
    Join,
    /// Renewals of waiters.
    Wait,
    Other,
    Poll,
}

impl Lane {
    pub const ALL: [Self; 7] =
        [Self::Renew, Self::Urgent, Self::Leave, Self::Join, Self::Wait, Self::Other, Self::Poll];

    /// How many commands may be in flight, given the size of the lane's recent batches.
    fn width(self, sharing: Sharing, batch_size: usize) -> usize {
        match self {
            // Room in place of batches. All lanes together still fit in the connection pool.
            Self::Renew if sharing == Sharing::LeavesOnly => 48,
            Self::Join | Self::Wait if sharing == Sharing::LeavesOnly => 16,
            // A second one would only make both batches smaller.
            Self::Leave | Self::Join if batch_size > CROWD => 1,
            // More would slow each other down until all were overdue, and sent again.
            Self::Renew if batch_size > HEAVY => 3,
            Self::Poll => 2,
            Self::Leave | Self::Join | Self::Wait => 4,
            Self::Renew | Self::Urgent | Self::Other => 16,
        }
    }

    fn batch_size(self, sharing: Sharing) -> usize {
        match self {
            // A batch that the store sends write by write would be overdue before it was through.
            Self::Join | Self::Renew | Self::Wait if sharing == Sharing::LeavesOnly => 1,
            Self::Urgent | Self::Other => 1,
            Self::Leave | Self::Join => 256,
            Self::Renew | Self::Wait | Self::Poll => 1000,
        }
    }
}

pub(super) struct Lanes {
    sharing: Sharing,
    traffic: [Traffic; Lane::ALL.len()],
}

#[derive(Default)]
struct Traffic {
    queue: VecDeque<Name>,
    in_flight: usize,
    /// The size of the largest recent batch, fading with each later one.
    recent_batch: usize,
}

impl Lanes {
    pub fn new(sharing: Sharing) -> Self {
        Self { sharing, traffic: Default::default() }
    }

    /// How many locks may share a command.
    pub fn batch_size(&self, lane: Lane) -> usize {
        lane.batch_size(self.sharing)
    }

    pub fn queue(&mut self, lane: Lane) -> &mut VecDeque<Name> {
        &mut self.traffic[lane as usize].queue
    }

    pub fn is_ready(&self, lane: Lane) -> bool {
        let traffic = &self.traffic[lane as usize];
        traffic.in_flight < lane.width(self.sharing, traffic.recent_batch) && !traffic.queue.is_empty()
    }

    pub fn enter(&mut self, lane: Lane, batch_size: usize) {
        let traffic = &mut self.traffic[lane as usize];
        traffic.in_flight += 1;
        traffic.recent_batch = batch_size.max(traffic.recent_batch * 7 / 8);
    }

    pub fn exit(&mut self, lane: Lane) {
        self.traffic[lane as usize].in_flight -= 1;
    }
}
