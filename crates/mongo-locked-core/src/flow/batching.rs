//! Group commit. A class of requests sends at once while it has room, and what piles up meanwhile shares a request.

use std::collections::VecDeque;

use crate::call::CallId;
use crate::request::Form;
use crate::rules::record::Name;
use crate::rules::side::SideKind;

/// The most requests in flight, besides one probe. Each needs a socket.
pub(super) const WINDOW: usize = 44;

pub(super) const JOIN_BATCH: usize = 256;
pub(super) const GENERAL_BATCH: usize = 64;

/// The server runs a request on one core. Once this many joins or leaves have piled up, a second request gains more from
/// another core than it loses by making the batches smaller.
const PARALLEL_BATCH: usize = 64;

/// What takes a place in a request.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BatchItem {
    Lock(Name),
    Query(CallId),
}

/// Only items of one class share a request. Classes do not queue behind each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    pub kind: Kind,
    /// The write has a holder's renewal that is due, whatever else it carries.
    pub is_urgent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Write(Form),
    Read,
    Inspect,
    GetSide(SideKind),
    ChangeSide(SideKind),
    Scan,
    Ticket,
}

impl Class {
    /// Whether the allowance applies. These forms cost the server a statement for each lock.
    pub(super) fn is_rationed(self) -> bool {
        !self.is_urgent && matches!(self.kind, Kind::Write(Form::Join(_) | Form::General | Form::Release))
    }
}

impl From<Kind> for Class {
    fn from(kind: Kind) -> Self {
        Self { kind, is_urgent: false }
    }
}

/// A request that a class has room to send.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Opening {
    pub class: Class,
    /// How many items it may take.
    pub size: usize,
}

impl Opening {
    pub(super) fn is_lone(self) -> bool {
        self.size == 1
    }
}

/// The items of one class that wait to be sent, and the requests that are awaited.
#[derive(Debug, Clone, Default)]
pub(super) struct Traffic {
    pub queue: VecDeque<BatchItem>,
    /// The requests that were limited to one item. A batch that happened to get only one is not among them.
    lone: usize,
    batches: usize,
    /// The items in all the awaited requests.
    pub items: usize,
    /// The size of the largest recent batch, fading with each later one.
    recent_batch: usize,
}

/// How many requests of each sort a class may await, and how many items fit into a batch.
struct Limits {
    lone: usize,
    batches: usize,
    batch_size: usize,
}

impl Traffic {
    pub fn awaited(&self) -> usize {
        self.lone + self.batches
    }

    /// The request that the class can send now, if any, given that it may have `most_items` in flight.
    pub fn opening(&self, class: Class, most_items: usize) -> Option<Opening> {
        let Limits { lone, batches, batch_size } = self.limits(class);
        let room = most_items.saturating_sub(self.items);
        // A lone write is one round trip and a batch is two, so a few writes go singly if they all have room.
        let wanting = if batches == 0 { 1 } else { self.queue.len() };
        let size = match () {
            () if self.queue.is_empty() || room == 0 => return None,
            () if self.lone + wanting <= lone => 1,
            // A size of one would make it a lone request.
            () if self.batches < batches => batch_size.min(room.max(2)),
            () => return None,
        };
        Some(Opening { class, size })
    }

    pub fn enter(&mut self, opening: Opening, items: usize) {
        *self.count(opening) += 1;
        self.items += items;
        self.recent_batch = items.max(self.recent_batch * 7 / 8);
    }

    pub fn exit(&mut self, opening: Opening, items: usize) {
        *self.count(opening) -= 1;
        self.items -= items;
    }

    fn count(&mut self, opening: Opening) -> &mut usize {
        if opening.is_lone() { &mut self.lone } else { &mut self.batches }
    }

    fn limits(&self, Class { kind, is_urgent }: Class) -> Limits {
        let limits = |lone, batches, batch_size| Limits { lone, batches, batch_size };
        match kind {
            // While batches are of middling size, a second request would only make both smaller, so there is one at a time.
            Kind::Write(form @ (Form::Join(_) | Form::Leave)) => {
                let batch_size = if form == Form::Leave { 1000 } else { JOIN_BATCH };
                let is_crowd = (5..256).contains(&self.recent_batch) && self.queue.len() < PARALLEL_BATCH;
                limits(0, if is_crowd { 1 } else { 4 }, batch_size)
            }
            // Large batches keep a core of the server busy, and more of them would only slow each other down.
            Kind::Write(Form::Renewal) => limits(0, if self.recent_batch > 256 { 3 } else { 8 }, 1000),
            Kind::Write(Form::General | Form::Release) => limits(8, 4, GENERAL_BATCH),
            // On a sharded cluster that can have no batches, nearly every write is one of these.
            Kind::Write(Form::Single) => limits(if is_urgent { WINDOW } else { 16 }, 0, 1),
            Kind::Read | Kind::Write(Form::Confirmation) => limits(0, 2, 1000),
            Kind::Inspect => limits(0, 4, 256),
            Kind::GetSide(side) => limits(0, 4, side.batch_sizes().get),
            Kind::ChangeSide(side) if side.batch_sizes().change == 1 => limits(16, 0, 1),
            Kind::ChangeSide(side) => limits(0, 4, side.batch_sizes().change),
            Kind::Scan | Kind::Ticket => limits(4, 0, 1),
        }
    }
}
