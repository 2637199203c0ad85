//! Tickets in a map: what each [`TicketRequest`] does. The memory store runs this, and MongoDB's commands are tested against it.

use std::collections::BTreeMap;

use crate::request::{TicketReply, TicketRequest};
use crate::rules::record::{LockRecord, Name, TOKENS_PER_MILLI};
use crate::rules::ticket::{COUNTER_LINGER, Selection, TicketRecord, purge_time};
use crate::rules::time::ServerTime;

#[derive(Default)]
pub struct TicketStore {
    tickets: BTreeMap<(Name, i64), TicketRecord>,
    /// The last number drawn for each lock, and when.
    counters: BTreeMap<Name, (i64, ServerTime)>,
    /// The number of entries at which to look for those past their time.
    purge_at_len: usize,
}

impl TicketStore {
    /// `record` is the lock's, if it has one.
    pub fn serve(
        &mut self,
        name: &Name,
        request: &TicketRequest,
        record: Option<&mut LockRecord>,
        now: ServerTime,
    ) -> TicketReply {
        match request {
            TicketRequest::Look => TicketReply::Record(Box::new(record.cloned().unwrap_or_default())),
            TicketRequest::Edit(edit) => TicketReply::Front(record.and_then(|record| {
                edit.apply(&mut record.tickets);
                record.tickets
            })),
            TicketRequest::Draw => {
                let next = self.counters.get(name).map(|(last, _)| last + 1);
                let number = next.unwrap_or(now.0.saturating_mul(TOKENS_PER_MILLI));
                self.counters.insert(name.clone(), (number, now));
                TicketReply::Drawn(number, now)
            }
            &TicketRequest::Renew { number, ref host, pid, .. } => {
                let ticket = TicketRecord { number, renewed_at: now, host: host.clone(), pid };
                self.tickets.insert((name.clone(), number), ticket);
                if self.tickets.len() + self.counters.len() >= self.purge_at_len {
                    self.purge(now);
                }
                TicketReply::Renewed(now)
            }
            TicketRequest::Return(number) => {
                self.tickets.remove(&(name.clone(), *number));
                TicketReply::Returned
            }
            TicketRequest::List(selection) => TicketReply::Tickets(self.select(name, selection)),
        }
    }

    pub fn select(&self, name: &Name, selection: &Selection) -> Vec<TicketRecord> {
        let from_start = self.tickets.range((name.clone(), *selection.numbers.start())..);
        let in_range =
            from_start.take_while(|((lock, number), _)| lock == name && selection.numbers.contains(number));
        let selected = in_range.map(|(_, ticket)| ticket).filter(|ticket| selection.includes(ticket));
        selected.take(selection.limit as usize).cloned().collect()
    }

    fn purge(&mut self, now: ServerTime) {
        self.tickets.retain(|_, ticket| purge_time(ticket.renewed_at) > now);
        self.counters.retain(|_, (_, drawn_at)| *drawn_at + COUNTER_LINGER > now);
        self.purge_at_len = (self.tickets.len() + self.counters.len()) * 2;
    }
}
