//! What the members of a spread have in common: the lock that they all hold, their lists, and the plan.
//!
//! The lists and the plan are stored as shared values. Whoever finds the plan out of date writes the next. Of those who do
//! so at once one wins, so all follow the same plans.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::call::Query;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::mark::Memory;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::side::{SideChange, SideDocument, SideKind, ValueRecord};
use mongo_locked_core::rules::time::Moment;

use super::partitions::List;
use super::plan::{Lists, Member, Plan};
use crate::engine::Engine;

/// Each member writes its list and the plan again once a day.
const KEEP: Duration = Duration::from_hours(7 * 24);
const REFRESH_INTERVAL: Duration = Duration::from_hours(24);

/// Starts the holder of a member's lease, which goes on with the id of its list.
const LABEL: &str = "partitions:";

pub(super) struct Board {
    engine: Engine,
    /// Of the members' lock.
    name: Name,
    pub list: List,
    /// The last plan that was read, and its revision.
    plan: Option<ValueRecord>,
    refresh_at: Moment,
}

impl Board {
    pub fn new(engine: Engine, name: Name, list: List) -> Self {
        Self { engine, name, list, plan: None, refresh_at: Moment::ORIGIN }
    }

    pub fn label(&self) -> String {
        format!("{LABEL}{}", self.list.id)
    }

    /// Stores this process's list, which must come before it joins, and keeps that and the plan from being purged.
    pub async fn refresh(&mut self) -> Result<()> {
        if self.engine.now() >= self.refresh_at {
            let list = ValueRecord { token: 0, json: Some(self.list.json.clone()) };
            self.store(&self.name_of_list(&self.list.id), list, false).await?;
            if let Some(plan) = self.plan.clone() {
                self.store(&self.name, plan, false).await?;
            }
            self.refresh_at = self.engine.now() + REFRESH_INTERVAL;
        }
        Ok(())
    }

    /// Gives the plan for the present members. It takes one read, unless those have changed.
    pub async fn plan(&mut self) -> Result<Plan> {
        let mut has_lost = false;
        loop {
            let Snapshot { now, record, side, .. } = self.read(&self.name).await?;
            let record = record?;
            let live =
                record.holders().iter().filter(|lease| lease.expires_at > now && lease.revoked.is_none());
            let members: Vec<Member> = live
                .filter_map(|lease| {
                    Some(Member { token: lease.token, list: lease.holder.strip_prefix(LABEL)? })
                })
                .collect();
            self.plan = side.and_then(SideDocument::into_value);
            let plan: Plan = parse(self.plan.as_ref()).unwrap_or_default();
            if plan.is_for(&members) {
                return Ok(plan);
            } else if has_lost && self.plan.is_none() {
                return Err(Error::incompatible("its value is damaged, or not ours").about(&self.name));
            }
            let plan = plan.next(&members, &self.lists_of(&members).await?);
            let token = self.plan.as_ref().map_or(0, |plan| plan.token + 1);
            let next = ValueRecord { token, json: serde_json::to_string(&plan).ok().map(Into::into) };
            if self.store(&self.name, next, true).await? {
                return Ok(plan);
            }
            has_lost = true;
        }
    }

    async fn lists_of(&self, members: &[Member<'_>]) -> Result<Lists> {
        let mut lists = Lists::from([(self.list.id.clone(), self.list.names.clone())]);
        for Member { list: id, .. } in members {
            if !lists.contains_key(*id) {
                let stored = self.read(&self.name_of_list(id)).await?.side.and_then(SideDocument::into_value);
                lists.insert(
                    (*id).to_owned(),
                    parse::<Vec<_>>(stored.as_ref()).map_or_else(Arc::default, Arc::from),
                );
            }
        }
        Ok(lists)
    }

    fn name_of_list(&self, id: &str) -> Name {
        format!("{}/{id}", self.name).into()
    }

    async fn read(&self, name: &Name) -> Result<Snapshot> {
        self.engine.read(Query::GetSide(SideKind::Value, name.clone()), None).await
    }

    async fn store(&self, name: &Name, value: ValueRecord, is_contested: bool) -> Result<bool> {
        self.engine
            .change_side(name, SideChange::Value { value, keep: Memory::For(KEEP), is_contested })
            .await
    }
}

fn parse<T: serde::de::DeserializeOwned>(value: Option<&ValueRecord>) -> Option<T> {
    serde_json::from_str(value?.json.as_ref()?).ok()
}
