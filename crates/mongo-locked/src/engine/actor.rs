//! The task that drives one core client: it carries calls in, requests out, and replies and answers back.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, OptionFuture, abortable};
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use mongo_locked_core::call::{Answer, CallId, Event, Release, Report, Shutdown, Traced};
use mongo_locked_core::error::{Error, LossReason};
use mongo_locked_core::request::{self, Notice, Seq};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::{Action, Client, Config};
use tokio::sync::{Notify, mpsc, oneshot};

use super::command::{Command, Delivery, Reply};
use super::hold::Hold;
use super::telemetry::{self, Observer, Pending};
use crate::runtime::Runtime;
use crate::runtime::exit::{self, ExitGuard};
use crate::transport::Transport;

/// The machine's timers stand still during suspend, so the loop looks at the real clock at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How many commands to take in before turning to renewals again.
const COMMANDS_PER_TURN: usize = 1024;

pub(super) struct Actor {
    client: Client,
    transport: Arc<dyn Transport>,
    runtime: Runtime,
    id: String,
    timeout: Duration,
    observer: Option<Observer>,
    /// The calls that wait for an answer, with the lock's name if that may be a grant.
    callers: HashMap<CallId, (Reply, Option<Name>)>,
    holds: HashMap<CallId, Arc<Hold>>,
    watchers: HashMap<Name, Vec<Arc<Notify>>>,
    requests: FuturesUnordered<Abortable<BoxFuture<'static, (Seq, request::Reply)>>>,
    cancellers: HashMap<Seq, AbortHandle>,
    notices: Option<BoxStream<'static, Notice>>,
    closers: Vec<oneshot::Sender<()>>,
    /// The transport has been used since it was last closed.
    is_connected: bool,
}

impl Actor {
    pub fn new(
        transport: Arc<dyn Transport>,
        config: Config,
        runtime: Runtime,
        observer: Option<Observer>,
    ) -> Self {
        Self {
            id: config.id.clone(),
            timeout: config.timeout,
            client: Client::new(config),
            runtime,
            transport,
            observer,
            callers: HashMap::new(),
            holds: HashMap::new(),
            watchers: HashMap::new(),
            requests: FuturesUnordered::new(),
            cancellers: HashMap::new(),
            notices: None,
            closers: Vec::new(),
            is_connected: true,
        }
    }

    /// Starts with the `commands` that came while the client was connecting.
    pub async fn run(mut self, mut commands: Vec<Command>, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let (mut replies, mut has_handles) = (Vec::new(), true);
        let exiting = self.transport.works_during_exit().then(|| ExitGuard::new().exiting());
        let mut exiting = pin!(OptionFuture::from(exiting.map(FutureExt::fuse)));
        let (mut is_exiting, mut exit_guard) = (false, None);
        while has_handles || self.is_connected {
            let (timer, mut notice) = (self.client.next_timer(), None);
            let sleep = timer.map(|at| self.runtime.nap(at - self.runtime.clock.now(), LONGEST_SLEEP));
            tokio::select! {
                biased;
                () = std::future::ready(()), if !commands.is_empty() => {}
                // Once nothing else is left to wait for, the loop must end and not wait for the process to exit.
                Some(guard) = &mut exiting, if has_handles || timer.is_some() => {
                    (is_exiting, exit_guard) = (true, Some(guard));
                }
                Some(reply) = self.requests.next() => replies.extend(reply),
                Some(next) = OptionFuture::from(self.notices.as_mut().map(StreamExt::next)) => {
                    notice = Some(next.unwrap_or(Notice::Stopped));
                }
                received = inbox.recv_many(&mut commands, COMMANDS_PER_TURN), if has_handles => has_handles = received > 0,
                Some(()) = OptionFuture::from(sleep) => {}
                else => break,
            }
            // Take in whatever else is ready, so that it can share the next requests.
            replies.extend(std::iter::from_fn(|| self.requests.next().now_or_never().flatten()).flatten());
            commands.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(COMMANDS_PER_TURN));

            self.client.set_time(self.runtime.clock.now());
            self.client.set_timeout(if self.transport.is_known_to_be_down() {
                Duration::ZERO
            } else {
                self.timeout
            });
            self.client.report_transitions(telemetry::wants_transitions());
            // Commands first: a holder that let go in time has not lost its lease, however late this thread is.
            commands.drain(..).for_each(|command| self.obey(command));
            if is_exiting {
                self.withdraw_waiters();
                self.client.confirm_releases();
            }
            if !has_handles && !self.client.is_closing() {
                self.client.close(Shutdown::Orderly { releases: false });
            }
            for (seq, reply) in replies.drain(..) {
                self.cancellers.remove(&seq);
                self.client.handle_reply(seq, reply);
            }
            if let Some(notice) = notice {
                self.notices.take_if(|_| matches!(notice, Notice::Stopped));
                self.client.handle_notice(notice);
            }
            self.flush();
            self.finish_closing();
            exit_guard.take_if(|_| inbox.is_empty() && !self.client.is_letting_go());
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Connect(reply) => drop(reply.send(Box::new((Ok(Delivery::Nothing), Pending::NONE)))),
            Command::Acquire(call, name, terms, credential, reply) => {
                match credential {
                    Some(credential) => self.client.resume(call, &name, *credential, terms),
                    None => self.client.acquire(call, &name, terms),
                }
                self.callers.insert(call, (reply, Some(name)));
            }
            Command::Detach(claim, name, detach, reply) => {
                self.holds.remove(&claim);
                self.callers.insert(detach.call, (reply, None));
                self.client.detach(claim, &name, &detach);
            }
            Command::Release(claim, name, release, reply) => {
                self.callers.remove(&claim);
                self.holds.remove(&claim);
                self.callers
                    .extend(release.awaited.zip(reply).map(|((call, _), reply)| (call, (reply, None))));
                self.client.release(claim, &name, release);
            }
            Command::Abandon(claim, name) => {
                self.holds.remove(&claim).map(|hold| hold.end(LossReason::Released));
                self.client.abandon(claim, &name);
            }
            Command::EndHoldAt(claim, name, end) => self.client.end_hold_at(claim, &name, end),
            Command::Operate(call, name, operation, reply) => {
                self.callers.insert(call, (reply, None));
                self.client.operate(call, &name, operation);
            }
            Command::Query(call, query, wait_left, reply) => {
                self.callers.insert(call, (reply, None));
                self.client.query(call, query, wait_left);
            }
            Command::Watch(name, bell) => {
                if !self.watchers.contains_key(&name) {
                    self.client.watch(&name, true);
                }
                self.watchers.entry(name).or_default().push(bell);
            }
            Command::Unwatch(name, bell) => {
                let bells = self.watchers.entry(name.clone()).or_default();
                bells.retain(|other| !Arc::ptr_eq(other, &bell));
                if bells.is_empty() {
                    self.watchers.remove(&name);
                    self.client.watch(&name, false);
                }
            }
            Command::Evict(name) => {
                for (claim, _) in self.holds.iter().filter(|(_, hold)| hold.name == name) {
                    self.client.lose(*claim, &name, LossReason::Revoked);
                }
            }
            Command::Close(shutdown, reply) => {
                self.client.close(shutdown);
                if shutdown == Shutdown::Abrupt {
                    // The holders have to know of their loss before the caller goes on.
                    self.tell_events();
                    reply.send(()).unwrap_or_default();
                } else {
                    self.closers.push(reply);
                }
            }
            Command::Warn(message, origin) => {
                self.tell(Event::Report(Traced { report: Report::Warning { message }, origin }));
            }
        }
    }

    /// A body that started now would be cut off, and its lock left to expire. The callers hear of this only if the
    /// process lingers, since they would otherwise fill its last moments with errors.
    fn withdraw_waiters(&mut self) {
        for (claim, (reply, name)) in self.callers.extract_if(|_, (_, name)| name.is_some()) {
            let name = name.unwrap_or_default();
            self.client.release(claim, &name, Release { is_unaccepted: true, ..Release::default() });
            let error = Error::closed().noting("the process is exiting").about(&name);
            let refuse = move |()| drop(reply.send(Box::new((Err(error), Pending::NONE))));
            self.runtime.spawn(self.runtime.sleep(exit::LONGEST_WAIT * 2).map(refuse));
        }
    }

    /// Carries out all that the client has to say.
    fn flush(&mut self) {
        loop {
            self.tell_events();
            match self.client.poll_action() {
                Some(action) => self.act(action),
                // `poll_action` fires the timers that are due, and those may give events but no action.
                None if self.tell_events() => {}
                None => return,
            }
        }
    }

    /// Returns whether there were any.
    fn tell_events(&mut self) -> bool {
        let mut had_any = false;
        while let Some(event) = self.client.poll_event() {
            self.tell(event);
            had_any = true;
        }
        had_any
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send(seq, request) => {
                let reply = self.transport.clone().send(request).map(move |reply| (seq, reply));
                let (reply, canceller) = abortable(reply.boxed());
                self.requests.push(reply);
                self.cancellers.insert(seq, canceller);
                self.is_connected = true;
            }
            Action::Cancel(seq) => self.cancellers.remove(&seq).iter().for_each(AbortHandle::abort),
            Action::Listen(watched) => self.notices = Some(self.transport.clone().listen(&self.id, watched)),
            Action::StopListening => self.notices = None,
        }
    }

    fn tell(&mut self, event: Event) {
        match event {
            Event::Answer { call, answer, report } => {
                let report = Pending::new(report, self.observer.as_ref());
                let Some((reply, name)) = self.callers.remove(&call) else { return };
                let delivery = answer.map(|answer| match (answer, name) {
                    (Answer::Granted(grant), Some(name)) => Delivery::Lease(
                        self.holds
                            .entry(call)
                            .or_insert(Arc::new(Hold::new(call, name, grant, self.runtime.clock.clone())))
                            .clone(),
                    ),
                    (answer, _) => Delivery::Answer(answer),
                });
                // A caller that has stopped listening has dropped its guard too, and a release is on its way.
                drop(reply.send(Box::new((delivery, report))));
            }
            Event::Renewed(claim, deadline) => {
                let Some(hold) = self.holds.get(&claim) else { return };
                if let Some(reason) =
                    hold.extend(deadline.term).filter(|ending| *ending != LossReason::Released)
                {
                    self.client.lose(claim, &hold.name, reason);
                }
            }
            Event::Lost(claim, reason) => drop(self.holds.remove(&claim).map(|hold| hold.end(reason))),
            Event::Closing(claim) => {
                if let Some(hold) = self.holds.get(&claim) {
                    hold.signal_closing();
                }
            }
            Event::Changed(name) => {
                self.watchers.get(&name).into_iter().flatten().for_each(|bell| bell.notify_one());
            }
            Event::Report(report) => drop(Pending::new(Some(report), self.observer.as_ref())),
        }
    }

    fn warn_of_unconfirmed_releases(&mut self) {
        let names = self.client.unconfirmed_releases();
        let Some(first) = names.first() else { return };
        let others = if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
        let message = format!(
            "closing could not confirm the release of {first:?}{others}. If MongoDB has crashed or failed over, \
             such a lock may be held again until its lease expires"
        );
        self.obey(Command::Warn(message, None));
    }

    /// A release that outlasts the close connects again, and its connection is closed in turn.
    fn finish_closing(&mut self) {
        let is_due = !self.closers.is_empty() || (self.is_connected && self.client.is_quiet());
        if is_due && self.client.has_closed() {
            if !self.closers.is_empty() {
                self.warn_of_unconfirmed_releases();
            }
            let (closed, closers) = (self.transport.clone().close(), std::mem::take(&mut self.closers));
            self.is_connected = !self.client.is_quiet();
            self.runtime.spawn(async move {
                closed.await;
                for closer in closers {
                    closer.send(()).unwrap_or_default();
                }
            });
        }
    }
}

/// If the actor ever ends by a panic, its holders must not go on waiting for news.
impl Drop for Actor {
    fn drop(&mut self) {
        for hold in self.holds.values() {
            hold.end(LossReason::Closed);
        }
    }
}
