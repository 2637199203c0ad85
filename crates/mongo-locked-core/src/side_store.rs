//! Side documents in a map. The memory store runs this, and MongoDB's commands are tested against it.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use crate::request::NameRange;
use crate::rules::record::Name;
use crate::rules::side::{SideChange, SideDocument, SideKind};
use crate::rules::time::ServerTime;

#[derive(Default)]
pub struct SideStore {
    /// Each with the time at which the clean-up index would delete it.
    documents: BTreeMap<(SideKind, Name), (SideDocument, ServerTime)>,
    /// The number of documents at which to look for those past their time.
    purge_at_len: usize,
}

impl SideStore {
    pub fn get(&self, kind: SideKind, name: &Name, now: ServerTime) -> Option<SideDocument> {
        let (document, purge_at) = self.documents.get(&(kind, name.clone()))?;
        (*purge_at > now).then(|| document.clone())
    }

    /// The documents of one kind in a range of names, in order.
    pub fn scan(
        &self,
        kind: SideKind,
        names: &NameRange,
        now: ServerTime,
    ) -> impl Iterator<Item = (Name, SideDocument)> {
        let first = match &names.0 {
            Bound::Included(name) | Bound::Excluded(name) => name.as_str(),
            Bound::Unbounded => "",
        };
        let names = (names.0.as_ref().map(String::as_str), names.1.as_ref().map(String::as_str));
        self.documents
            .range((kind, first.into())..)
            .take_while(move |((other, _), _)| *other == kind)
            .filter(move |((_, name), (_, purge_at))| {
                RangeBounds::<str>::contains(&names, &**name) && *purge_at > now
            })
            .map(|((_, name), (document, _))| (name.clone(), document.clone()))
    }

    /// Returns whether the change has landed.
    pub fn change(&mut self, name: &Name, change: &SideChange, now: ServerTime) -> bool {
        if self.documents.len() >= self.purge_at_len {
            self.documents.retain(|_, (_, purge_at)| *purge_at > now);
            self.purge_at_len = self.documents.len() * 2;
        }
        let key = (change.kind(), name.clone());
        let Some((document, mut purge_at)) = change.apply(self.get(key.0, name, now), now) else {
            return false;
        };
        if key.0 == SideKind::Rate {
            purge_at = self.documents.get(&key).map_or(purge_at, |(_, earlier)| purge_at.max(*earlier));
        }
        self.documents.insert(key, (document, purge_at));
        true
    }
}
