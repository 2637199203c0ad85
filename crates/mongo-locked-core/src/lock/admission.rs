//! Whether a lock's waiting callers may join its record, and the [`Ticket`] that they hold while they may not.

use super::local_queue::places_for;
use super::state::Lock;
use super::ticket::Ticket;
use crate::claim::{Caller, Dispatch, Image, State};
use crate::context::Context;
use crate::error::ErrorKind;
use crate::request::{Failure, Request, Seq, TicketReply, TicketRequest};
use crate::rules::time::Moment;

impl Lock {
    /// When the lock's ticket wants a request to be sent.
    pub fn ticket_request_at(&self) -> Option<Moment> {
        self.ticket.as_ref()?.request_at()
    }

    pub fn take_ticket_request(&mut self, seq: Seq, context: &Context) -> Request {
        self.ticket_request = Some(seq);
        let request = self.ticket.as_mut().map(|ticket| ticket.take_request(context));
        Request::Ticket(self.name.clone(), request.unwrap_or(TicketRequest::Look))
    }

    pub fn on_ticket_reply(
        &mut self,
        dispatch: Dispatch,
        reply: Result<TicketReply, Failure>,
        jitter: f64,
        context: &mut Context,
    ) {
        let is_awaited = self.ticket_request.take_if(|seq| *seq == dispatch.seq).is_some();
        match &reply {
            // A mark in the record may be all that the callers wait for.
            Ok(TicketReply::Record(record)) => self.on_read(dispatch, (**record).clone(), context),
            Err(Failure { error, .. }) if error.kind() == ErrorKind::Unauthorized => {
                self.step_queued_too(context, |state, cx| state.on_error(error, cx));
            }
            _ => {}
        }
        let Some(ticket) = self.ticket.as_mut().filter(|_| is_awaited) else { return };
        match reply {
            Ok(reply) => ticket.on_reply(dispatch, reply, jitter, context),
            Err(failure) => ticket.on_failure(!failure.error.is_transient(), jitter, context),
        }
    }

    /// Whether a write should carry the join of this waiting caller. If the lock has seen no record, only the write can
    /// tell whether there is room.
    pub(super) fn may_join(&self, caller: &Caller) -> bool {
        match (&self.ticket, &self.view) {
            _ if caller.has_turn => true,
            (Some(ticket), _) if !ticket.is_ending() => ticket.is_called(),
            _ if self.was_kept_out => false,
            (_, Some(view)) => view.is_open && view.record.has_room_for(caller.terms.limit),
            (_, None) => true,
        }
    }

    pub(super) fn is_called(&self) -> bool {
        self.ticket.as_ref().is_some_and(|ticket| ticket.is_called())
    }

    /// Call this before the claims see the write.
    pub(super) fn show_write_to_ticket(&mut self, image: Image, context: &Context) {
        let has_entered = self.states().any(|state| state.has_entered(image.record));
        match &mut self.ticket {
            Some(ticket) if has_entered && ticket.is_called() => ticket.end(true, context),
            Some(ticket) => ticket.on_written(image.dispatch, image.record, context),
            None => {}
        }
    }

    /// Draws a ticket when the next caller is kept out of the record, and returns it when no caller is.
    pub(super) fn adjust_ticket(&mut self, context: &Context) {
        let taken = self.callers_in_record();
        let next = self.queue.waiting().next().map(|(_, caller)| caller);
        let next = next.filter(|caller| taken < places_for(caller.terms.limit));
        let kept_out = next.filter(|caller| !self.may_join(caller)).map(|caller| caller.terms.limit);
        let is_needed = next.is_some() || self.states().any(State::is_entering);
        if let Some(ticket) = self.ticket.as_mut().filter(|_| !is_needed) {
            ticket.end(false, context);
        }
        if self.ticket.take_if(|ticket| ticket.is_done(context.now)).is_some() {
            self.ticket_request = None;
        }
        if let (None, Some(limit)) = (&self.ticket, kept_out) {
            self.ticket = Some(Box::new(Ticket::new(limit, context.now)));
        }
        self.was_kept_out &= is_needed && self.ticket.as_ref().is_none_or(|ticket| ticket.is_ending());
    }
}
