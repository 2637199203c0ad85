//! Each call that JavaScript can make, as a future on the core.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use mongo_locked::__private::spawn;
use mongo_locked::{Builder, Error, Holder, LockRequest, Locks, Revoke, Schedule};
use serde::Deserialize;

use crate::answer::{Answer, Ending, Work, bare, connected, finish, for_body, resumed, run_or_skip, stepped};
use crate::driver::NodeDriver;
use crate::events;
use crate::failure::{Failure, Result};
use crate::id::Id;
use crate::mailbox::Mailbox;
use crate::options::{self, CloseOptions, ConnectOptions, LockOptions, Optionally, ProcessId, Span};
use crate::resource::{Resource, Undo};
use crate::resources::Resources;
use crate::runner::Runner;

const PAGE: usize = 500;

/// The ids before the arguments name a client, a list, a watch, a runner or a grant.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    /// The flag says whether JavaScript has a link for it. Without a URI, that leads to the application's client.
    Connect(Option<String>, ConnectOptions, bool),
    Locate(Option<String>, ConnectOptions, bool),
    Ping(Id),
    Close(Id, CloseOptions),

    AcquireLock((Id, String, Span, ProcessId), LockOptions, Vec<Id>),
    ExtendLock(Id, String, Span, ProcessId),
    ReleaseLock(Id, String, ProcessId),
    GetLockStatus(Id, String),

    // The last argument lists the grants of the bodies that the caller is inside.
    Acquire(Id, String, LockOptions, Vec<Id>),
    TryAcquire(Id, String, LockOptions, Vec<Id>),
    Begin(Id, Vec<String>, LockOptions, Vec<Id>),
    BeginOnce(Id, String, LockOptions, Vec<Id>),
    Resume(Id, String, LockOptions, Vec<Id>),
    BeginResumed(Id, String, LockOptions, Vec<Id>),
    AwaitLoss(Id, usize),
    AwaitOverrun(Id),
    Detach(Id, usize, Option<Span>),
    Release(Id, usize),
    Finish(Id, Ending),

    Schedule(Id, String, LockOptions),
    Elect(Id, String, LockOptions),
    Step(Id, bool),
    Stop(Id),
    History(Id, String),
    Forget(Id, String, Option<i64>),

    Inspect(Id, String),
    List(Id, String),
    NextPage(Id),
    Watch(Id, String),
    NextState(Id),
    Revoke(Id, String, i64, bool, Option<String>),
}

impl Call {
    /// Nothing reaches the core before the future is polled. A release that started here would overtake the
    /// calls made before it.
    #[expect(clippy::too_many_lines, reason = "it is one short arm for each call")]
    pub fn prepare(self, id: Id, resources: &mut Resources, mailbox: &Arc<Mailbox>) -> Result<Work> {
        Ok(match self {
            Self::Connect(uri, options, has_link) => {
                let builder = builder(uri, options, has_link, id, mailbox)?;
                let builder = builder.observer(events::observer(mailbox, id));
                async move { connected(builder.connect().await?) }.boxed()
            }
            Self::Locate(uri, options, has_link) => {
                let builder = builder(uri, options, has_link, id, mailbox)?;
                async move { Answer::new(builder.place().await?) }.boxed()
            }
            Self::Ping(client) => {
                let locks = resources.client(client)?;
                async move { Answer::new(locks.ping().await?) }.boxed()
            }
            Self::Close(client, options) => {
                let (locks, close) = (resources.client(client)?, options.read()?);
                async move { locks.close_with(close).map(Answer::new).await }.boxed()
            }

            Self::AcquireLock((client, name, ttl, holder), options, outer) => {
                let locks = resources.client(client)?;
                let request =
                    request(locks.lock(&name).ttl(ttl.read("expireAt")?), options, &outer, resources)?;
                // A number is the time that is left until a date.
                acquire_lock(locks, name, request, holder.into(), matches!(ttl, Span::Milliseconds(_)))
            }
            Self::ExtendLock(client, name, ttl, holder) => {
                let (locks, ttl) = (resources.client(client)?, ttl.read("expireAt")?);
                async move { Answer::new(locks.extend_lock(&name, ttl, holder).await.map_err(of_fixed)?) }
                    .boxed()
            }
            Self::ReleaseLock(client, name, holder) => {
                let locks = resources.client(client)?;
                async move { Answer::new(locks.release_lock(&name, holder).await.map_err(of_fixed)?) }.boxed()
            }
            Self::GetLockStatus(client, name) => {
                let locks = resources.client(client)?;
                async move { Answer::new(locks.get_lock_status(&name).await?.to_string()) }.boxed()
            }

            // These may wait in great numbers, and an async block would keep a second copy of each request.
            Self::Acquire(client, name, options, outer) => {
                let request = request(resources.client(client)?.lock(name), options, &outer, resources)?;
                request.acquire().map(|lease| bare(lease?)).boxed()
            }
            Self::TryAcquire(client, name, options, outer) => {
                let request = request(resources.client(client)?.lock(name), options, &outer, resources)?;
                request.try_acquire().map(|lease| lease?.map_or_else(|| Answer::new(()), bare)).boxed()
            }
            Self::Begin(client, names, options, outer) => {
                let request = request(resources.client(client)?.lock_all(names), options, &outer, resources)?;
                request.begin().map(|turn| for_body(turn?)).boxed()
            }
            Self::BeginOnce(client, name, options, outer) => {
                let request = request(resources.client(client)?.lock(name), options, &outer, resources)?;
                request.begin_once().map(|begun| run_or_skip(begun?)).boxed()
            }
            Self::Resume(client, handle, options, outer) => {
                let request = request(resources.client(client)?.resume(handle), options, &outer, resources)?;
                request.acquire().map(|lease| resumed(lease?, None)).boxed()
            }
            Self::BeginResumed(client, handle, options, outer) => {
                let request = request(resources.client(client)?.resume(handle), options, &outer, resources)?;
                request.begin().map(|turn| turn.map(|turn| resumed(turn.lease(), Some(turn)))?).boxed()
            }
            Self::AwaitLoss(grant, index) => {
                let lease = resources.lease(grant, index)?.view();
                // Asked for here and not in the future, so that it counts even if the body ends on its next line.
                lease.lost().map(move |reason| Answer::new(Failure::ending(&lease, reason))).boxed()
            }
            Self::AwaitOverrun(grant) => {
                resources.lease(grant, 0)?.overrun().map(|error| Answer::new(Failure::from(error))).boxed()
            }
            Self::Detach(grant, index, ttl) => {
                let (lease, ttl) = (resources.lease(grant, index)?.view(), options::read(ttl, "ttl")?);
                async move { Answer::new(lease.detach(ttl).await?) }.boxed()
            }
            Self::Release(grant, index) => {
                let lease = resources.lease(grant, index)?.view();
                async move { Answer::new(lease.release().await.err().map(Failure::from)) }.boxed()
            }
            Self::Finish(grant, ending) => finish(resources.take_grant(grant)?, ending).boxed(),

            Self::Schedule(client, name, options) => {
                let schedule = Schedule::new(options.apply(resources.client(client)?.lock(name))?)?;
                keep(Resource::Runner(Runner::Schedule(schedule)))
            }
            Self::Elect(client, name, options) => {
                let election = options.apply(resources.client(client)?.lock(name))?.elect()?;
                keep(Resource::Runner(Runner::Election(election)))
            }
            Self::Step(runner, has_failed) => {
                resources.runner(runner)?.step(has_failed).map(|step| stepped(step?)).boxed()
            }
            Self::Stop(runner) => resources.runner(runner)?.stop().map(Answer::new).boxed(),
            Self::History(client, name) => {
                let locks = resources.client(client)?;
                async move { Answer::new(locks.history(&name).await?) }.boxed()
            }
            Self::Forget(client, name, token) => {
                let locks = resources.client(client)?;
                async move {
                    Answer::new(match token {
                        Some(token) => locks.forget_token(&name, token).await?,
                        None => locks.forget(&name).await?,
                    })
                }
                .boxed()
            }

            Self::Inspect(client, name) => {
                let locks = resources.client(client)?;
                async move { Answer::new(locks.inspect(&name).await?) }.boxed()
            }
            Self::List(client, prefix) => keep(Resource::Pages(Arc::new(
                resources.client(client)?.list(&prefix).ready_chunks(PAGE).into(),
            ))),
            Self::Watch(client, name) => {
                keep(Resource::States(Arc::new(resources.client(client)?.watch(&name).into())))
            }
            Self::NextState(watch) => {
                let states = resources.states(watch)?;
                async move { Answer::new(states.lock().await.next().await.transpose()?) }.boxed()
            }
            Self::NextPage(list) => {
                let pages = resources.pages(list)?;
                async move {
                    let page = pages.lock().await.next().await.unwrap_or_default();
                    Answer::new(page.into_iter().map(|item| item.map_err(Failure::from)).collect::<Vec<_>>())
                }
                .boxed()
            }
            Self::Revoke(client, name, token, now, note) => {
                let locks = resources.client(client)?;
                let revoke = Revoke::token(token).when(now, Revoke::now).with(note, Revoke::note);
                async move { Answer::new(locks.revoke(&name, revoke).await?) }.boxed()
            }
        })
    }
}

fn builder(
    uri: Option<String>,
    options: ConnectOptions,
    has_link: bool,
    id: Id,
    mailbox: &Arc<Mailbox>,
) -> Result<Builder> {
    // First, since JavaScript keeps the link until this is dropped.
    let driver = has_link.then(|| Arc::new(NodeDriver { link: id, mailbox: mailbox.clone() }));
    Ok(options.builder()?.with(uri, Builder::uri).with(driver, |builder, driver| builder.host_driver(driver)))
}

fn acquire_lock(
    locks: Locks,
    name: String,
    request: LockRequest,
    holder: Holder,
    has_end_date: bool,
) -> Work {
    async move {
        if !request.acquire_fixed(holder.clone(), has_end_date).await.map_err(of_fixed)? {
            return Answer::new(false);
        }
        let undo = Undo::new(|| drop(spawn(async move { drop(locks.release_lock(&name, holder).await) })));
        Answer::keeping(true, Resource::Fixed(undo))
    }
    .boxed()
}

fn of_fixed(error: Error) -> Failure {
    Failure::from(error).renaming("ttl", "the time until expireAt").renaming("holder", "processId")
}

/// The request, with its options and inside the bodies of the `outer` grants.
fn request<Names>(
    request: LockRequest<Names>,
    options: LockOptions,
    outer: &[Id],
    resources: &Resources,
) -> Result<LockRequest<Names>> {
    options.apply(outer.iter().flat_map(|grant| resources.leases(*grant)).fold(request, LockRequest::inside))
}

fn keep(resource: Resource) -> Work {
    std::future::ready(Answer::keeping((), resource)).boxed()
}
