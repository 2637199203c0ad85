//! Which options go together, and with which method.

use std::time::Duration;

use crate::cron::Timetable;
use crate::invalid::{Invalid, Result};
use crate::method::Method;
use crate::option::Reentry;
use crate::rate::Rate;
use crate::spec::Spec;

impl Spec {
    /// Refuses every mistake in the options, and needs no client. To check a schedule is to read it, so this gives its
    /// timetable if it has one.
    pub fn validate(&self, method: Method) -> Result<Option<Timetable>> {
        self.check_values()?;
        self.check_combination(method)?;
        let (zone, host_zone) = (self.time_zone.as_deref(), self.host_zone.as_deref());
        let timetable = self.cron.as_deref().map(|cron| Timetable::on_host(cron, zone, host_zone));
        Ok(timetable.transpose().map_err(Invalid::new)?.or(self.every.map(Timetable::every)))
    }

    /// Checks which options are given together, and that the `weight` fits.
    pub fn check_combination(&self, method: Method) -> Result<()> {
        if let Some((_, option, message)) = self.conflicts(method).find(|(applies, ..)| *applies) {
            return Err(Invalid::of(option, message));
        }
        let weight = self.weight.unwrap_or(1);
        let (bound, most) = match self.rate.as_deref().filter(|_| method == Method::Throttle) {
            Some(rate) => {
                let Rate { count, .. } = Rate::parse(rate).map_err(Invalid::new)?;
                ("what the rate allows in one period", count + self.burst.unwrap_or(1) - 1)
            }
            None => ("the limit", self.limit.unwrap_or(1)),
        };
        if (1..=most).contains(&weight) {
            return Ok(());
        }
        let lacks_limit = weight > most && most == 1 && method != Method::Throttle;
        let hint = if lacks_limit { "; give a limit to make the lock a semaphore" } else { "" };
        Err(Invalid::of(
            "weight",
            format!("weight must be from 1 to {bound}, which is {most}, not {weight}{hint}"),
        ))
    }

    /// As [`check_combination`](Self::check_combination), for the macro. An option that is not known holds the
    /// [stand-in](crate::Rule::stand_in) of its rule.
    pub fn check_with_stand_ins(mut self, method: Method, is_known: impl Fn(&str) -> bool) -> Result<()> {
        if is_known("weight") {
            return self.check_combination(method);
        }
        // This weight fits every limit. Without a limit no other would fit, so the expression must be a mistake.
        self.weight = Some(1);
        self.check_combination(method)?;
        self.limit.map(drop).ok_or_else(|| Invalid::of("weight", "weight needs limit"))
    }

    /// Each row has whether it applies, the option to point at, and the message.
    #[rustfmt::skip]
    fn conflicts(&self, method: Method) -> impl Iterator<Item = (bool, &'static str, &'static str)> {
        let [once, schedule, elect, spread, throttle, fixed] =
            [Method::Once, Method::Schedule, Method::Elect, Method::Spread, Method::Throttle, Method::AcquireLock].map(|other| method == other);
        let (rate, is_plain) = (self.rate.is_some(), !(method.is_job() || method.resumes() || elect || spread || fixed));
        let (job, ticks, enters) = (method.is_job(), self.has_ticks(), self.reentrant == Reentry::Enter);
        let (cron, every, remember) = (self.cron.is_some(), self.every.is_some(), self.remember.is_some());
        let (limit, weight, attempts) = (self.limit.is_some(), self.weight.is_some(), self.attempts.is_some());
        let mode = self.shared || limit || weight || enters;
        let max_hold = self.max_hold.is_some_and(|max_hold| max_hold != Duration::MAX);
        let is_of_lock = self.ttl.is_some() || self.holder.is_some() || self.shared || limit || enters || max_hold;
        [
            (throttle && !rate, "rate", "throttle needs rate"),
            (throttle && is_of_lock, "rate", "throttle takes no lock, and so no options but rate, burst, weight and wait"),
            (!rate && self.burst.is_some(), "burst", "burst needs rate"),
            (rate && !is_plain, "rate", "rate is not for a job, a leader, or a fixed or resumed lease; call throttle for each piece of their work"),
            (spread && (mode || self.wait.is_some()), "wait", "each partition has one owner, so spread takes no wait, shared, limit, weight or reentrant"),
            (method.resumes() && mode, "shared", "a resumed lease is shared as it was, so it takes no shared, limit, weight or reentrant"),
            (every && remember, "remember", "every and remember cannot be used together"),
            (cron && (every || remember), "cron", "cron cannot be used with every or remember"),
            (!once && remember, "remember", "remember is only for once"),
            (!job && cron, "cron", "cron is only for once and schedule"),
            (!job && every, "every", "every is only for once and schedule"),
            (once && !self.runs_once(), "every", "once needs every or remember, or cron"),
            (schedule && !ticks, "cron", "schedule needs cron or every"),
            (!once && self.force, "force", "force is only for once"),
            (!cron && self.time_zone.is_some(), "time_zone", "time zone needs cron"),
            (!ticks && attempts, "attempts", "attempts needs cron or every"),
            (self.share && attempts, "attempts", "a shared value is computed until there is one, so share takes no attempts"),
            (!schedule && self.retry_delay.is_some(), "retry_delay", "retry delay is only for schedule"),
            (!schedule && self.catch_up.is_some(), "catch_up", "catch up is only for schedule"),
            (self.history && !method.has_body(), "history", "history is only for a call with a body"),
            (self.shared && limit, "limit", "shared and limit cannot be used together"),
            (job && self.shared, "shared", "once runs alone, so it takes neither shared nor limit"),
            (job && self.limit > Some(1), "limit", "once runs alone, so it takes neither shared nor limit"),
            (self.shared && weight, "weight", "shared and weight cannot be used together"),
            (job && enters, "reentrant", "once cannot be reentrant"),
            (elect && self.wait.is_some(), "wait", "elect waits for as long as it takes, so it takes no wait"),
            (elect && self.shared, "shared", "elect cannot be shared; give a limit for several leaders"),
            (elect && enters, "reentrant", "elect cannot be reentrant"),
            (fixed && (mode || max_hold), "shared", "a fixed lease takes no options but ttl and wait"),
        ].into_iter()
    }
}
