//! One call for a lock, as every face hands it to the engine and the recipes.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::call::{LeaseKind, Terms};
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::record::{Name, SHARED};
use mongo_locked_core::rules::time::Moment;
use mongo_locked_spec::cron::Timetable;
use mongo_locked_spec::{Method, Reentry, Spec, limits};
use serde::{Deserialize, Serialize};

use super::client::Engine;
use super::closing::UnderWay;
use super::lease::Lease;
use super::scope;

/// A call whose names and options are valid. It is small, since very many may wait.
pub struct Call {
    pub(crate) engine: Engine,
    pub(crate) method: Method,
    pub(crate) spec: Box<Spec>,
    pub(crate) timetable: Option<Box<Timetable>>,
    pub(super) names: Box<[Name]>,
    /// The leases of the JavaScript bodies that the caller is inside, innermost last. Rust bodies are in [`scope`].
    enclosing: Box<[Lease]>,
    pub(super) parents: Box<[Parent]>,
    /// Its `wait` counts from here, through all its steps.
    began: Moment,
}

/// A lease of another process, whose body this whole process is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parent {
    pub(super) store: String,
    /// Its stored name.
    pub(super) lock: String,
    pub(super) token: i64,
}

impl Parent {
    /// Its token, if it is a lease on this client's lock of that name.
    #[must_use]
    pub fn token_on(&self, engine: &Engine, name: &str) -> Option<i64> {
        (self.store == engine.store() && self.lock == engine.stored_name(name)).then_some(self.token)
    }
}

impl From<&Lease> for Parent {
    fn from(lease: &Lease) -> Self {
        Self { store: lease.engine().store().to_owned(), lock: lease.stored_name(), token: lease.token() }
    }
}

impl Call {
    /// A method that resumes has a handle in place of a name.
    pub fn new(engine: &Engine, method: Method, names: Vec<String>, spec: Spec) -> Result<Self> {
        let timetable = spec.validate(method)?.map(Box::new);
        limits::check_count(names.len())?;
        if spec.rate.is_some() && names.len() > 1 {
            return Err(Error::invalid("rate needs one name, not a list"));
        }
        let checked =
            |name: String| if method.resumes() { Ok(name.into()) } else { engine.checked_name(&name) };
        let names = names.into_iter().map(checked).collect::<Result<_>>()?;
        let (spec, enclosing, parents) = (Box::new(spec), Box::default(), Box::default());
        Ok(Self {
            engine: engine.clone(),
            method,
            spec,
            timetable,
            names,
            enclosing,
            parents,
            began: engine.now(),
        })
    }

    /// Says that the caller is inside the bodies of these leases, innermost last, where that cannot be seen from Rust.
    #[must_use]
    pub fn inside(self, leases: Vec<Lease>) -> Self {
        Self { enclosing: leases.into(), ..self }
    }

    /// The same for the leases of other processes. Those cannot be entered again, but can be in a deadlock.
    #[must_use]
    pub fn under(self, parents: Vec<Parent>) -> Self {
        Self { parents: parents.into(), ..self }
    }

    /// The first name.
    pub(crate) fn name(&self) -> &Name {
        &self.names[0]
    }

    pub(crate) fn rename(&mut self, name: Name) {
        self.names = [name].into();
    }

    /// Makes this a new call, for a runner's next body. That is no part of the body which may have started the runner.
    pub(crate) fn restart(&mut self) {
        (self.began, self.enclosing, self.spec.reentrant) =
            (self.engine.now(), Box::default(), Reentry::Wait);
    }

    pub(crate) fn holder(&self) -> Arc<str> {
        self.spec.holder.as_deref().map_or_else(|| self.engine.holder().clone(), Into::into)
    }

    pub(crate) fn wait(&self) -> Duration {
        self.engine.0.defaults.for_call(self.method, &self.spec).wait
    }

    /// When its `wait` runs out.
    pub(crate) fn wait_ends(&self) -> Moment {
        self.began + self.wait()
    }

    /// `None` for a call that tries once.
    pub(crate) fn wait_left(&self) -> Option<Duration> {
        self.terms().wait_left()
    }

    /// Lets the call begin, unless the client is closing and the call is no part of one of its running bodies.
    pub(crate) fn admit(&self) -> Result<UnderWay> {
        let is_running = |lease: &Lease| lease.blocks(&self.engine, lease.name());
        self.engine.admit(self.name(), || self.enclosing(is_running).is_some())
    }

    /// The innermost such lease of the bodies that the caller is inside, in JavaScript or in Rust.
    pub(crate) fn enclosing(&self, wanted: impl Fn(&Lease) -> bool) -> Option<Lease> {
        self.enclosing.iter().rfind(|lease| wanted(lease)).cloned().or_else(|| scope::enclosing(wanted))
    }

    pub(super) fn all_enclosing(&self) -> Vec<Lease> {
        [&self.enclosing[..], &scope::all_enclosing()].concat()
    }

    /// What the core is asked for, as of now.
    pub(super) fn terms(&self) -> Terms {
        let (spec, times) = (&self.spec, self.engine.0.defaults.for_call(self.method, &self.spec));
        Terms {
            ttl: times.ttl,
            wait: times.wait,
            waited: self.engine.now() - self.began,
            max_hold: times.max_hold,
            defers_max_hold: self.names.len() > 1 || spec.rate.is_some(),
            limit: if spec.shared { SHARED } else { spec.limit.unwrap_or(1) },
            weight: spec.weight.unwrap_or(1),
            holder: self.holder(),
            yields_to: None,
            kind: if self.method.has_body() { LeaseKind::Body } else { LeaseKind::Bare },
            origin: None,
        }
    }
}
