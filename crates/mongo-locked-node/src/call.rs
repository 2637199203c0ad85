//! Each call that JavaScript can make, as a future on the core.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use mongo_locked::__private::Turn;
use mongo_locked::{Error, Lease, LockRequest, Locks, LossReason, Revoke};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::mailbox::Mailbox;
use crate::options::{ConnectOptions, LockOptions, Optionally, ProcessId, Span};
use crate::resources::{Grant, Id, Resource, Resources, ending};

const PAGE: usize = 500;

/// The ids before the arguments name a client, a list or a grant.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    Connect(String, ConnectOptions),
    Close(Id),

    AcquireLock(Id, String, Span, ProcessId),
    ExtendLock(Id, String, Span, ProcessId),
    ReleaseLock(Id, String, ProcessId),
    GetLockStatus(Id, String),

    // The last argument lists the grants of the bodies that the caller is inside.
    Acquire(Id, String, LockOptions, Vec<Id>),
    TryAcquire(Id, String, LockOptions, Vec<Id>),
    Begin(Id, Vec<String>, LockOptions, Vec<Id>),
    BeginOnce(Id, String, LockOptions, Vec<Id>),
    Watch(Id, usize),
    Release(Id, usize),
    Finish(Id, bool),

    Inspect(Id, String),
    List(Id, String),
    NextPage(Id),
    Revoke(Id, String, i64, bool, Option<String>),
}

pub struct Answer {
    pub value: Value,
    pub resource: Option<Resource>,
}

pub type Work = BoxFuture<'static, Result<Answer>>;

impl Call {
    /// Nothing reaches the core before the future is polled. A release that started here would overtake the
    /// calls made before it.
    pub fn prepare(self, resources: &mut Resources, mailbox: &Arc<Mailbox>) -> Result<Work> {
        Ok(match self {
            Self::Connect(uri, options) => {
                let builder = options.builder()?.uri(uri).observer(mailbox.observer());
                async move { connected(builder.connect().await?) }.boxed()
            }
            Self::Close(client) => {
                let locks = resources.client(client)?;
                async move { locks.close().map(Answer::new).await }.boxed()
            }

            Self::AcquireLock(client, name, ttl, holder) => {
                let (locks, ttl) = (resources.client(client)?, ttl.read("expireAt")?);
                async move { fixed(locks.acquire_lock(&name, ttl, holder).await) }.boxed()
            }
            Self::ExtendLock(client, name, ttl, holder) => {
                let (locks, ttl) = (resources.client(client)?, ttl.read("expireAt")?);
                async move { fixed(locks.extend_lock(&name, ttl, holder).await) }.boxed()
            }
            Self::ReleaseLock(client, name, holder) => {
                let locks = resources.client(client)?;
                async move { fixed(locks.release_lock(&name, holder).await) }.boxed()
            }
            Self::GetLockStatus(client, name) => {
                let locks = resources.client(client)?;
                async move { Answer::new(locks.get_lock_status(&name).await?.to_string()) }.boxed()
            }

            // These may wait in great numbers, and an async block would keep a second copy of each request.
            Self::Acquire(client, name, options, outer) => {
                let request =
                    options.apply(inside(resources.client(client)?.lock(name), &outer, resources))?;
                request.acquire().map(|lease| bare(lease?)).boxed()
            }
            Self::TryAcquire(client, name, options, outer) => {
                let request =
                    options.apply(inside(resources.client(client)?.lock(name), &outer, resources))?;
                request.try_acquire().map(|lease| lease?.map_or_else(|| Answer::new(()), bare)).boxed()
            }
            Self::Begin(client, names, options, outer) => {
                let request = inside(resources.client(client)?.lock_all(names), &outer, resources);
                let request = options.apply(request)?;
                request.begin().map(|turn| for_body(turn?)).boxed()
            }
            Self::BeginOnce(client, name, options, outer) => {
                let request = inside(resources.client(client)?.lock(name), &outer, resources);
                let request = options.apply_to_once(request)?;
                request.begin_once().map(|turn| turn?.map_or_else(|| Answer::new(()), for_body)).boxed()
            }
            Self::Watch(grant, index) => {
                let lease = resources.lease(grant, index)?.view();
                async move { Answer::new(Failure::ending(lease.name(), lease.lost().await)) }.boxed()
            }
            Self::Release(grant, index) => {
                let lease = resources.lease(grant, index)?.view();
                async move { Answer::new(lease.release().await.err().map(Failure::from)) }.boxed()
            }
            Self::Finish(grant, succeeded) => finish(resources.take_grant(grant)?, succeeded).boxed(),

            Self::Inspect(client, name) => {
                let locks = resources.client(client)?;
                async move { Answer::new(locks.inspect(&name).await?) }.boxed()
            }
            Self::List(client, prefix) => {
                let pages = Arc::new(resources.client(client)?.list(&prefix).ready_chunks(PAGE).into());
                async move { Ok(Answer::keeping(Resource::Pages(pages))) }.boxed()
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

impl Answer {
    fn new(value: impl Serialize) -> Result<Self> {
        Ok(Self { value: serde_json::to_value(value).map_err(Failure::bug)?, resource: None })
    }

    fn keeping(resource: Resource) -> Self {
        Self { value: Value::Null, resource: Some(resource) }
    }
}

fn connected(locks: Locks) -> Result<Answer> {
    Ok(Answer { value: Answer::new(locks.place())?.value, resource: Some(Resource::Client(locks)) })
}

fn fixed(outcome: std::result::Result<bool, Error>) -> Result<Answer> {
    Answer::new(outcome.map_err(|error| {
        Failure::from(error).renaming("ttl", "the time until expireAt").renaming("holder", "processId")
    })?)
}

fn inside<Names>(request: LockRequest<Names>, outer: &[Id], resources: &Resources) -> LockRequest<Names> {
    outer.iter().flat_map(|grant| resources.leases(*grant)).fold(request, LockRequest::inside)
}

fn bare(lease: Lease) -> Result<Answer> {
    granted(Grant { leases: vec![lease], turn: None })
}

fn for_body(turn: Turn) -> Result<Answer> {
    granted(Grant { leases: turn.leases(), turn: Some(turn) })
}

fn granted(grant: Grant) -> Result<Answer> {
    let leases: Vec<_> = grant.leases.iter().map(|l| (l.name(), l.token(), l.previous())).collect();
    Ok(Answer { value: Answer::new(leases)?.value, resource: Some(Resource::Grant(Box::new(grant))) })
}

/// Answers with the call's failure, if any, and then each lease's loss, which JavaScript cannot ask for later.
async fn finish(Grant { leases, turn }: Grant, succeeded: bool) -> Result<Answer> {
    let verdict = match (turn, leases.first()) {
        (Some(turn), _) => turn.finish(succeeded).await,
        (None, Some(lease)) => lease.view().release().await,
        (None, None) => Ok(()),
    };
    let released = |lease: &Lease| lease.lost().now_or_never() == Some(LossReason::Released);
    let losses: Vec<_> =
        leases.iter().map(|lease| if released(lease) { None } else { ending(lease) }).collect();
    Ok(Answer { value: json!([verdict.err().map(Failure::from), losses]), resource: None })
}
