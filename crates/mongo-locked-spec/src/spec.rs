//! The options of a call. This is the only list of them: every face fills in a [`Spec`].

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::invalid::Result;
use crate::limits::{MARK, MAX_HOLD, MAX_LIMIT, PERIOD, TTL};
use crate::option::{Field, Reentry, Rule, Value};
use crate::rate::MAX_COUNT;

const ANY_TIME: RangeInclusive<Duration> = Duration::ZERO..=Duration::MAX;
const DEFAULT_ATTEMPTS: u32 = 3;

/// Declares each field with its [`Rule`], and makes the fields reachable by name.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $field:ty = $rule:expr,)*) => {
        /// The options of one call, each as the manual describes it. An option that was not given is empty.
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub struct Spec {
            $($(#[$doc])* pub $name: $field,)*
        }

        impl Spec {
            /// The rule of the option with this name, if there is one.
            pub fn rule(option: &str) -> Option<Rule> {
                match option {
                    $(stringify!($name) => Some($rule),)*
                    _ => None,
                }
            }

            /// Gives `None` if no option has this name and takes such a value.
            #[must_use]
            pub fn set(&mut self, option: &str, value: Value) -> Option<()> {
                match option {
                    $(stringify!($name) => Field::from_value(value).map(|value| self.$name = value),)*
                    _ => None,
                }
            }

            /// Checks each value by itself.
            pub fn check_values(&self) -> Result<()> {
                $(self.$name.to_value().map(|value| $rule.check(stringify!($name), &value)).transpose()?;)*
                Ok(())
            }
        }
    };
}

options! {
    ttl: Option<Duration> = Rule::Duration(TTL),
    wait: Option<Duration> = Rule::DurationOrForever(ANY_TIME),
    max_hold: Option<Duration> = Rule::DurationOrForever(MAX_HOLD),
    shared: bool = Rule::Flag,
    limit: Option<u32> = Rule::Count(1..=MAX_LIMIT),
    /// Its real bound is the `limit`, or for a throttle the `rate`.
    weight: Option<u32> = Rule::Count(0..=u32::MAX),
    rate: Option<String> = Rule::Rate,
    burst: Option<u32> = Rule::Count(1..=MAX_COUNT),
    reentrant: Reentry = Rule::Reentry,
    holder: Option<String> = Rule::Label,
    every: Option<Duration> = Rule::Duration(PERIOD),
    remember: Option<Duration> = Rule::DurationOrForever(MARK),
    cron: Option<String> = Rule::Text,
    time_zone: Option<String> = Rule::Text,
    /// The zone of a runtime that has its own, as an IANA name or as minutes east of UTC. No user sets this.
    host_zone: Option<String> = Rule::Text,
    attempts: Option<u32> = Rule::Count(1..=1000),
    retry_delay: Option<Duration> = Rule::Duration(ANY_TIME),
    catch_up: Option<Duration> = Rule::DurationOrForever(ANY_TIME),
    force: bool = Rule::Flag,
    history: bool = Rule::Flag,
    share: bool = Rule::Flag,
}

impl Spec {
    /// Whether these are the options of a job, and not of a plain run.
    pub fn runs_once(&self) -> bool {
        self.has_ticks() || self.remember.is_some()
    }

    pub fn has_ticks(&self) -> bool {
        self.every.is_some() || self.cron.is_some()
    }

    pub fn attempts(&self) -> u32 {
        self.attempts.unwrap_or(DEFAULT_ATTEMPTS)
    }
}
