//! The schedules that one client runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::record::Name;
use mongo_locked_spec::cron::Timetable;

use crate::sync::Locking;

/// Each name with its timetable, and how many schedules have it.
#[derive(Default)]
pub(super) struct Roster(Mutex<HashMap<Name, (Timetable, usize)>>);

/// Takes its schedule off the roster when it is dropped.
pub(super) struct Entry(Arc<Roster>, Name);

impl Roster {
    pub fn enter(self: &Arc<Self>, name: &Name, timetable: &Timetable) -> Result<Entry> {
        let mut entries = self.0.locked();
        let (known, count) = entries.entry(name.clone()).or_insert_with(|| (timetable.clone(), 0));
        if known != timetable {
            const CLASH: &str = "this client has a schedule of that name with other ticks, and each would skip some \
                of the other's. Give each its own name, or stop the first";
            return Err(Error::invalid(CLASH).about(name));
        }
        *count += 1;
        Ok(Entry(self.clone(), name.clone()))
    }

    pub fn names(&self) -> usize {
        self.0.locked().len()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Self(roster, name) = self;
        let mut entries = roster.0.locked();
        match entries.get_mut(name) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(entries.remove(name)),
        }
    }
}
