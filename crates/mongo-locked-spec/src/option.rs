//! One option, for a face that knows it only by its name: which values it takes, and a value of any option.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::invalid::{Invalid, Result};
use crate::rate::Rate;
use crate::{duration, limits};

/// The values that an option takes.
#[derive(Debug, Clone)]
pub enum Rule {
    Flag,
    Count(RangeInclusive<u32>),
    Duration(RangeInclusive<Duration>),
    /// As `Duration`, or `Duration::MAX` for no limit.
    DurationOrForever(RangeInclusive<Duration>),
    Text,
    /// Text that is stored with a lease, and so has to be short.
    Label,
    /// Text that is a [`Rate`].
    Rate,
    Reentry,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Flag(bool),
    Count(u32),
    Duration(Duration),
    Text(String),
    Reentry(Reentry),
}

/// What a call does inside a body that holds the same lock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reentry {
    /// It fails, since it would wait for itself.
    #[default]
    Refuse,
    /// It enters under that body's lease.
    Enter,
    /// It queues like any other caller.
    Wait,
}

impl Rule {
    /// A value that takes the place of one which the macro cannot know. A count is the highest, so that a stand-in for
    /// `limit` has room for every `weight`.
    pub fn stand_in(&self) -> Value {
        match self {
            Self::Flag => Value::Flag(true),
            Self::Count(range) => Value::Count(*range.end()),
            Self::Duration(range) | Self::DurationOrForever(range) => Value::Duration(*range.start()),
            Self::Text | Self::Label => Value::Text("unknown".to_owned()),
            Self::Rate => Value::Text("1/s".to_owned()),
            Self::Reentry => Value::Reentry(Reentry::Enter),
        }
    }

    pub fn check(&self, option: &'static str, value: &Value) -> Result<()> {
        let words = || option.replace('_', " ");
        let checked = match (self, value) {
            (Self::Count(range), Value::Count(count)) if !range.contains(count) => {
                Err(format!("{} must be {} to {}, not {count}", words(), range.start(), range.end()))
            }
            (Self::DurationOrForever(_), Value::Duration(Duration::MAX)) => Ok(()),
            (Self::Duration(range) | Self::DurationOrForever(range), Value::Duration(time))
                if !range.contains(time) =>
            {
                duration::check(&words(), *time, range.clone())
            }
            (Self::Label, Value::Text(text)) => {
                limits::check_text(option, text).map_err(|error| error.message)
            }
            (Self::Rate, Value::Text(text)) => Rate::parse(text).map(drop),
            _ => Ok(()),
        };
        checked.map_err(|message| Invalid::of(option, message))
    }
}

/// The type of a field of the [`Spec`](crate::Spec).
pub(crate) trait Field: Sized {
    fn to_value(&self) -> Option<Value>;

    /// Gives `None` for a value of another type.
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! fields {
    ($($field:ty: $variant:ident),*) => {$(
        impl Field for $field {
            fn to_value(&self) -> Option<Value> {
                Option::from(self.clone()).map(Value::$variant)
            }

            fn from_value(value: Value) -> Option<Self> {
                if let Value::$variant(value) = value { Some(value.into()) } else { None }
            }
        }
    )*};
}

fields!(bool: Flag, Option<u32>: Count, Option<Duration>: Duration, Option<String>: Text, Reentry: Reentry);
