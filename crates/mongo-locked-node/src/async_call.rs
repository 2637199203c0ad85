//! The calls that JavaScript awaits, each as a future on the engine.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use mongo_locked::internal::{self, Call, Engine, Lease, fixed, operate, spawn, steer};
use mongo_locked::{Error, Holder, Revoke};
use mongo_locked_spec::Method;
use serde::Deserialize;

use crate::cursor;
use crate::error::{ErrorFields, Result};
use crate::id::Id;
use crate::mailbox::Mailbox;
use crate::options::{CallOptions, CloseOptions, GivenDuration, GivenSettings, PauseOptions, ProcessId};
use crate::product::{Product, Resource, Undo, Work, plain};
use crate::resources::Resources;
use crate::section::{self, BodyEnd};

/// As `AsyncCalls` in protocol.ts, which names the arguments.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AsyncCall {
    Connect(Id),
    Locate(GivenSettings),
    Ping(Id),
    Drain(Id),
    Close(Id, CloseOptions),

    Take(Id, #[serde(with = "TakeMethod")] Method, Vec<String>, CallOptions, Vec<Id>),
    AwaitLoss(Id, usize),
    AwaitOverrun(Id),
    Detach(Id, usize, Option<GivenDuration>),
    Release(Id, usize),
    Finish(Id, BodyEnd),

    AcquireLock((Id, String, GivenDuration, ProcessId), CallOptions, Vec<Id>),
    ExtendLock(Id, String, GivenDuration, ProcessId),
    ReleaseLock(Id, String, ProcessId),
    GetLockStatus(Id, String),

    Throttle(Id, String, CallOptions, Vec<Id>),
    AwaitTurn(Id),
    BackOff(Id, String, GivenDuration),

    Next(Id),
    History(Id, String),
    Forget(Id, String, Option<i64>),
    Pause(Id, String, PauseOptions),
    Unpause(Id, String),
    Trigger(Id, String),
    Retire(Id, String),
    Inspect(Id, String),
    Revoke(Id, String, i64, bool, Option<String>),
}

#[derive(Deserialize)]
#[serde(remote = "Method", rename_all = "camelCase")]
enum TakeMethod {
    Acquire,
    TryAcquire,
    Resume,
    Run,
    RunResumed,
    Once,
}

impl AsyncCall {
    /// Nothing reaches the engine before the future is polled. A release that started here would overtake the
    /// calls made before it.
    pub fn prepare(self, id: Id, resources: &mut Resources, mailbox: &Arc<Mailbox>) -> Result<Work> {
        Ok(match self {
            Self::Connect(client) => on(resources.client(client)?, async |engine| engine.connect().await),
            Self::Locate(settings) => plain(settings.read(id, mailbox)?.place()),
            Self::Ping(client) => on(resources.client(client)?, async |engine| operate::ping(&engine).await),
            Self::Drain(client) => {
                let engine = resources.client(client)?;
                async move { internal::drain(&engine).map(Product::new).await }.boxed()
            }
            Self::Close(client, options) => {
                let (engine, close) = (resources.client(client)?, options.read()?);
                async move { engine.close(close).map(Product::new).await }.boxed()
            }

            Self::Take(client, method, names, options, enclosing) => {
                let call = Call::new(&resources.client(client)?, method, names, options.read()?)?;
                // These may wait in great numbers, and an async block would keep a second copy of each call.
                let begun = internal::begin(call.inside(resources.leases_of_all(&enclosing)));
                begun.map(move |begun| section::taken(begun, method)).boxed()
            }
            Self::AwaitLoss(section, index) => {
                let lease = resources.lease(section, index)?.clone();
                // Asked for here and not in the future, so that it counts even if the body ends on its next line.
                lease.lost().map(move |reason| Product::new(ErrorFields::stopping(&lease, reason))).boxed()
            }
            Self::AwaitOverrun(section) => {
                let overrun = internal::overrun(resources.lease(section, 0)?);
                overrun.map(|error| Product::new(ErrorFields::from(error))).boxed()
            }
            Self::Detach(section, index, ttl) => {
                let (lease, ttl) =
                    (resources.lease(section, index)?.clone(), ttl.map(|ttl| ttl.read("ttl")).transpose()?);
                plain(async move { lease.detach(ttl).await })
            }
            Self::Release(section, index) => {
                let lease = resources.lease(section, index)?.clone();
                async move { Product::new(lease.release().await.err().map(ErrorFields::from)) }.boxed()
            }
            Self::Finish(section, end) => section::finish(resources.take_section(section)?, end).boxed(),

            Self::AcquireLock((client, name, ttl, holder), options, enclosing) => {
                let (engine, mut spec) = (resources.client(client)?, options.read()?);
                spec.ttl = Some(ttl.read("expireAt")?);
                let call =
                    Call::new(&engine, Method::AcquireLock, vec![name.clone()], spec).map_err(of_fixed)?;
                // A number is the time that is left until a date.
                let has_end_date = matches!(ttl, GivenDuration::Milliseconds(_));
                let call = call.inside(resources.leases_of_all(&enclosing));
                acquire_lock(engine, name, call, holder.into(), has_end_date).boxed()
            }
            Self::ExtendLock(client, name, ttl, holder) => {
                let (engine, ttl) = (resources.client(client)?, ttl.read("expireAt")?);
                plain(
                    async move { fixed::extend(&engine, &name, ttl, holder.into()).map_err(of_fixed).await },
                )
            }
            Self::ReleaseLock(client, name, holder) => {
                let engine = resources.client(client)?;
                plain(async move { fixed::release(&engine, &name, holder.into()).map_err(of_fixed).await })
            }
            Self::GetLockStatus(client, name) => on(resources.client(client)?, async move |engine| {
                Ok(fixed::status(&engine, &name).await?.to_string())
            }),

            Self::Throttle(client, name, options, enclosing) => {
                throttle(&resources.client(client)?, name, options, resources.leases_of_all(&enclosing))?
            }
            Self::AwaitTurn(late) => await_turn(resources.take(late)).boxed(),
            Self::BackOff(client, name, duration) => {
                let duration = duration.read("duration")?;
                on(resources.client(client)?, async move |engine| {
                    internal::back_off(&engine, &name, duration).await
                })
            }

            Self::Next(id) => cursor::next(resources.cursor(id)?.clone()).boxed(),
            Self::History(client, name) => {
                on(resources.client(client)?, async move |engine| internal::history(&engine, &name).await)
            }
            Self::Forget(client, name, token) => on(resources.client(client)?, async move |engine| {
                internal::forget(&engine, &name, token).await
            }),
            Self::Pause(client, name, options) => {
                let pause = options.read()?;
                on(resources.client(client)?, async move |engine| {
                    Ok(steer::pause(&engine, &name, pause).await?.is_some())
                })
            }
            Self::Unpause(client, name) => {
                on(resources.client(client)?, async move |engine| steer::unpause(&engine, &name).await)
            }
            Self::Trigger(client, name) => {
                on(resources.client(client)?, async move |engine| steer::trigger(&engine, &name).await)
            }
            Self::Retire(client, name) => {
                on(resources.client(client)?, async move |engine| steer::retire(&engine, &name).await)
            }
            Self::Inspect(client, name) => {
                on(resources.client(client)?, async move |engine| operate::inspect(&engine, &name).await)
            }
            Self::Revoke(client, name, token, now, note) => {
                revoke(resources.client(client)?, name, token, now, note)
            }
        })
    }
}

/// The work of a call that only needs its client, and produces only JSON.
fn on<T: serde::Serialize, F>(engine: Engine, work: impl FnOnce(Engine) -> F) -> Work
where
    F: Future<Output = mongo_locked::Result<T>> + Send + 'static,
{
    plain(work(engine))
}

fn revoke(engine: Engine, name: String, token: i64, now: bool, note: Option<String>) -> Work {
    let revoke = if now { Revoke::token(token).now() } else { Revoke::token(token) };
    let revoke = note.into_iter().fold(revoke, Revoke::note);
    plain(async move { operate::revoke(&engine, &name, revoke).await })
}

fn throttle(engine: &Engine, name: String, options: CallOptions, enclosing: Vec<Lease>) -> Result<Work> {
    let call = Call::new(engine, Method::Throttle, vec![name], options.read()?)?.inside(enclosing);
    Ok(internal::throttle(call).map(|turn| Product::keeping((), Resource::Turn(turn?.into()))).boxed())
}

/// Gives the resource back once its caller has another slot.
async fn await_turn(mut late: Option<Resource>) -> Result<Product> {
    match &mut late {
        Some(Resource::Section(open)) => open.section.await_turn().await?,
        Some(Resource::Turn(turn)) => turn.wait().await?,
        _ => return Err(ErrorFields::bug("no such turn")),
    }
    Ok(Product { resource: late, ..Product::new(())? })
}

async fn acquire_lock(
    engine: Engine,
    name: String,
    call: Call,
    holder: Holder,
    has_end_date: bool,
) -> Result<Product> {
    if !fixed::acquire(call, holder.clone(), has_end_date).await.map_err(of_fixed)? {
        return Product::new(false);
    }
    let undo = Undo::new(|| drop(spawn(async move { drop(fixed::release(&engine, &name, holder).await) })));
    Product::keeping(true, Resource::Fixed(undo))
}

fn of_fixed(error: Error) -> ErrorFields {
    ErrorFields::from(error).renaming("ttl", "the time until expireAt").renaming("holder", "processId")
}
