//! Tickets in a map: what each [`TicketRequest`] does. The memory store runs this, and MongoDB's commands are tested against it.

use std::collections::BTreeMap;

use crate::request::{TicketReply, TicketRequest};
use crate::rules::record::{LockRecord, Name};
use crate::rules::ticket::{Selection, TicketRecord, purge_time};
use crate::rules::time::ServerTime;

#[derive(Default)]
pub struct TicketStore {
    tickets: BTreeMap<(Name, i64), TicketRecord>,
    /// The number of tickets at which to look for those past their time.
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
            TicketRequest::Edit(edit) => TicketReply::Counter(record.and_then(|record| {
                edit.apply(&mut record.tickets);
                record.tickets
            })),
            &TicketRequest::Renew { number, ref host, pid, .. } => {
                let ticket = TicketRecord { number, renewed_at: now, host: host.clone(), pid };
                self.tickets.insert((name.clone(), number), ticket);
                if self.tickets.len() >= self.purge_at_len {
                    self.tickets.retain(|_, ticket| purge_time(ticket.renewed_at) > now);
                    self.purge_at_len = self.tickets.len() * 2;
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
}
