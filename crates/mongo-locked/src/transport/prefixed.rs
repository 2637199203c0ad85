//! A client's prefix. It is put on names as they leave and taken off as they return, so nothing above knows of it.

use std::ops::Bound;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use futures_util::stream::{BoxStream, StreamExt};
use mongo_locked_core::request::{Notice, Reply, Request, Response};
use mongo_locked_core::rules::record::Name;
use tokio::sync::watch;

use super::Transport;

pub(crate) struct Prefixed {
    prefix: Arc<str>,
    inner: Arc<dyn Transport>,
}

impl Prefixed {
    pub fn around(inner: Arc<dyn Transport>, prefix: &Arc<str>) -> Arc<dyn Transport> {
        if prefix.is_empty() { inner } else { Arc::new(Self { prefix: prefix.clone(), inner }) }
    }

    fn put_on<'a>(&self, names: impl IntoIterator<Item = &'a mut Name>) {
        for name in names {
            *name = [&*self.prefix, name].concat().into();
        }
    }

    fn take_off<'a>(&self, names: impl IntoIterator<Item = &'a mut Name>) {
        for name in names {
            if let Some(rest) = name.strip_prefix(&*self.prefix) {
                *name = rest.into();
            }
        }
    }

    fn outgoing(&self, mut request: Request) -> Request {
        let prefixed = |name: &String| [&*self.prefix, name].concat();
        match &mut request {
            Request::Write(_, writes) => self.put_on(writes.iter_mut().map(|write| &mut write.name)),
            Request::Read(names)
            | Request::Look(names)
            | Request::Inspect(names)
            | Request::GetSide(_, names) => {
                self.put_on(names);
            }
            Request::ChangeSide(changes) => self.put_on(changes.iter_mut().map(|(name, _)| name)),
            Request::Ticket(name, _) => self.put_on([name]),
            Request::Scan((start, end), _) | Request::ScanSide(_, (start, end), _) => {
                *start = match start.as_ref().map(prefixed) {
                    Bound::Unbounded => Bound::Excluded(self.prefix.to_string()),
                    // The prefix alone is none of this client's names.
                    Bound::Included(name) if *name == *self.prefix => Bound::Excluded(name),
                    start => start,
                };
                *end = match end.as_ref().map(prefixed) {
                    Bound::Unbounded => end_of_prefix(&self.prefix),
                    end => end,
                };
            }
            Request::Probe(_) => {}
        }
        request
    }

    fn incoming(&self, mut response: Response) -> Response {
        match &mut response {
            Response::Read(records) => self.take_off(records.iter_mut().map(|(name, _)| name)),
            Response::Snapshots(snapshots) => {
                self.take_off(snapshots.iter_mut().map(|snapshot| &mut snapshot.name));
            }
            Response::Written(..) | Response::SideChanged(_) | Response::Probed | Response::Ticket(_) => {}
        }
        response
    }
}

impl Transport for Prefixed {
    fn send(self: Arc<Self>, request: Request) -> BoxFuture<'static, Reply> {
        self.inner
            .clone()
            .send(self.outgoing(request))
            .map_ok(move |response| self.incoming(response))
            .boxed()
    }

    fn listen(self: Arc<Self>, client: &str, mut watched: Vec<Name>) -> BoxStream<'static, Notice> {
        self.put_on(&mut watched);
        let notices = self.inner.clone().listen(client, watched).map(move |mut notice| {
            if let Notice::Wake(name, _) = &mut notice {
                self.take_off([name]);
            }
            notice
        });
        notices.boxed()
    }

    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        self.inner.clone().close()
    }

    fn works_during_exit(&self) -> bool {
        self.inner.works_during_exit()
    }

    fn notifications(&self) -> Option<watch::Receiver<()>> {
        self.inner.notifications()
    }

    fn is_known_to_be_down(&self) -> bool {
        self.inner.is_known_to_be_down()
    }
}

/// The first string after all those that start with `prefix`. UTF-8 sorts as its code points do.
pub(crate) fn end_of_prefix(prefix: &str) -> Bound<String> {
    let mut end = prefix.to_owned();
    while let Some(last) = end.pop() {
        if let Some(next) = (last..=char::MAX).nth(1) {
            end.push(next);
            return Bound::Excluded(end);
        }
    }
    Bound::Unbounded
}
