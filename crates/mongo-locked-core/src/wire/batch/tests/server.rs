//! A [`Server`] that carries out real commands on a [`Store`], with faults, and with rivals that write in between.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;

use super::store::{DAMAGED_FIELD, Effect, Store, is_set, record_of};
use super::{TERM, join, leave};
use crate::bson::{Bson, Document, doc};
use crate::error::Error;
use crate::request::{Failure, Seq, Write};
use crate::rules::change::{Change, Revoke};
use crate::rules::time::{Moment, ServerTime};
use crate::wire::{Server, Topology, document, failure};

const START: ServerTime = ServerTime(1_800_000_000_000);

const UNAUTHORIZED: i32 = 13;
const VALIDATION_FAILED: i32 = 121;
const DUPLICATE_KEY: i32 = 11000;
const STEPPED_DOWN: i32 = 11602;

pub struct FakeServer(pub RefCell<Cluster>);

pub struct Cluster {
    pub store: Store,
    pub random: Rng,
    topology: Topology,
    /// How far the clock of a second shard is ahead, which has none of these locks.
    skew: Duration,
    /// In a hundred chances, how often something fails, and how often a rival writes.
    fault_rate: u8,
    rival_rate: u8,
    /// The request under test.
    writes: Vec<Write>,
    /// The cluster time at which it began, which a new primary's majority read may still show.
    began: usize,
    /// During that request, the client has given it up for lost and repeated one of its writes.
    pub has_repeated: bool,
    /// The commands that the client has given up on, and that have yet to arrive.
    delayed: Vec<(Seq, Document)>,
    leases_made: u32,
}

impl Server for FakeServer {
    async fn run(&self, _: &str, command: Document) -> Result<Document, Failure> {
        self.0.borrow_mut().run(command)
    }

    async fn query(&self, _: &str, command: Document) -> Result<Vec<Document>, Failure> {
        self.0.borrow_mut().find(&command)
    }

    fn now(&self) -> Moment {
        Moment::ORIGIN + (self.0.borrow().store.now - START)
    }
}

/// The network and the commands.
impl Cluster {
    pub fn new(seed: u64) -> Self {
        use Topology::{ReplicaSet, Sharded, Standalone};

        let mut random = Rng::with_seed(seed);
        Self {
            store: Store { now: START, log: Vec::new() },
            topology: random.choice([Standalone, ReplicaSet, ReplicaSet, ReplicaSet, Sharded]).unwrap(),
            skew: Duration::from_secs(random.choice([0, 0, 0, 100]).unwrap()),
            fault_rate: random.choice([0, 0, 3, 10]).unwrap(),
            rival_rate: random.choice([0, 15, 40, 60]).unwrap(),
            random,
            writes: Vec::new(),
            began: 0,
            has_repeated: false,
            delayed: Vec::new(),
            leases_made: 0,
        }
    }

    /// Whether nothing fails, nobody writes during a request, and every form can be batched.
    pub fn is_calm(&self) -> bool {
        self.fault_rate == 0 && self.rival_rate == 0 && self.topology != Topology::Sharded
    }

    pub fn begin(&mut self, writes: &[Write]) {
        (self.writes, self.began, self.has_repeated) = (writes.to_vec(), self.store.log.len(), false);
    }

    pub fn hello(&self) -> Document {
        let mut reply = match self.topology {
            Topology::Standalone => doc! {},
            Topology::ReplicaSet => doc! { "setName": "set" },
            Topology::Sharded => doc! { "msg": "isdbgrid" },
        };
        reply.insert("localTime", document::date(self.store.now));
        reply
    }

    pub fn deliver_delayed(&mut self) {
        for (seq, command) in std::mem::take(&mut self.delayed) {
            drop(self.execute(&command, seq));
        }
    }

    fn fails(&mut self) -> bool {
        self.random.u8(..100) < self.fault_rate
    }

    fn run(&mut self, command: Document) -> Result<Document, Failure> {
        if command.contains_key("hello") {
            let reply = self.hello();
            // A slow answer makes too vague a sample of the clock for an insert.
            self.store.now.0 += if self.fault_rate > 0 && self.random.bool() { 200 } else { 1 };
            return Ok(reply);
        }
        self.pass_time();
        let (seq, before) = (self.writes[0].change.seq, self.store.log.len());
        if self.fails() {
            return Err(self.refusal_or_loss());
        }
        if self.fails() {
            self.delayed.push((seq, command));
            return Err(connection_reset());
        }
        let mut reply = self.execute(&command, seq)?;
        if self.fails() {
            return Err(connection_reset());
        }
        // The reply keeps its counts, though the write may be rolled back.
        if self.fails() && is_set(command.get_document("writeConcern").unwrap(), "j") {
            reply.insert(
                "writeConcernError",
                doc! { "code": 64, "errmsg": "waiting for replication timed out" },
            );
            if self.random.bool() {
                self.store.log.truncate(before);
            }
        }
        if self.topology != Topology::Standalone {
            reply.insert("operationTime", integer(self.store.log.len()));
        }
        Ok(reply)
    }

    fn find(&mut self, command: &Document) -> Result<Vec<Document>, Failure> {
        self.pass_time();
        if self.fails() {
            return Err(self.refusal_or_loss());
        }
        if command.contains_key("aggregate") {
            self.store.now.0 += 1;
            let times = [self.store.now + self.skew, self.store.now];
            return Ok(times.map(|time| doc! { "localTime": document::date(time) }).into());
        }
        let oldest = match command.get_document("readConcern") {
            Ok(concern) if self.topology != Topology::Standalone => {
                concern.get_i64("afterClusterTime").map_or(self.began, |time| time.try_into().unwrap())
            }
            _ => self.store.log.len(),
        };
        let time = if self.fails() { oldest } else { self.store.log.len() };
        let names = names_in(command.get_document("filter").unwrap());
        Ok(names.into_iter().filter_map(|name| self.store.as_of(name, time).cloned()).collect())
    }

    fn refusal_or_loss(&mut self) -> Failure {
        if self.random.bool() {
            failure::of_server(UNAUTHORIZED, "not authorized")
        } else {
            connection_reset()
        }
    }

    fn execute(&mut self, command: &Document, seq: Seq) -> Result<Document, Failure> {
        // `$$NOW` stands still for the whole command. It is a new time, so that every general write changes its document.
        self.store.now.0 += 1;
        let now = self.store.now;
        if command.contains_key("findAndModify") {
            return self.find_and_modify(command, now, seq);
        }
        let is_insert = command.contains_key("insert");
        let statements = command.get_array(if is_insert { "documents" } else { "updates" }).unwrap();
        let (mut matched, mut modified, mut upserted, mut errors) = (0, 0, Vec::new(), Vec::new());
        for (index, statement) in (0..).zip(statements.iter().filter_map(Bson::as_document)) {
            let mut error = None;
            for name in names_in(if is_insert { statement } else { statement.get_document("q").unwrap() }) {
                error = self.write_error();
                if error.is_some() {
                    break;
                }
                let effect = match self.store.get(name) {
                    _ if !is_insert => self.store.update(name, statement, now, Some(seq)),
                    Some(_) => Effect::DuplicateKey,
                    None => {
                        self.store.put(name, Some(statement.clone()), Some(seq));
                        Effect::Modified
                    }
                };
                match effect {
                    Effect::DuplicateKey => error = Some(DUPLICATE_KEY),
                    Effect::Upserted => upserted.push(doc! { "index": index, "_id": name }),
                    Effect::Modified => modified += 1,
                    Effect::Unchanged if is_general(statement) => {
                        self.store.put(name, self.store.get(name).cloned(), Some(seq));
                    }
                    Effect::Unmatched | Effect::Unchanged => {}
                }
                matched += i32::from(!matches!(effect, Effect::DuplicateKey | Effect::Unmatched));
                if effect != Effect::Unmatched && !is_set(statement, "multi") {
                    break;
                }
            }
            errors.extend(error.map(|code| doc! { "index": index, "code": code, "errmsg": "failed" }));
            // After a step-down, even an unordered command skips its other statements without listing them.
            if error == Some(STEPPED_DOWN) || (error.is_some() && command.get_bool("ordered").unwrap_or(true))
            {
                break;
            }
        }
        Ok(doc! { "n": matched, "nModified": modified, "upserted": upserted, "writeErrors": errors })
    }

    fn find_and_modify(
        &mut self,
        command: &Document,
        now: ServerTime,
        seq: Seq,
    ) -> Result<Document, Failure> {
        if let Some(code) = self.write_error() {
            return Err(failure::of_server(code, "failed"));
        }
        let (filter, update) = (command.get_document("query").unwrap(), command.get("update").unwrap());
        let statement = doc! { "q": filter, "u": update, "upsert": is_set(command, "upsert") };
        // Reading a shard's clock applies no part of the change.
        let (name, author) = (names_in(filter)[0], update.as_array().map(|_| seq));
        // Of two upserts that race for a new document, one fails.
        if is_set(command, "upsert")
            && self.store.get(name).is_none()
            && self.random.u8(..100) < self.rival_rate
        {
            self.store.write(name, &Change { bars: vec!["rival".into()], ..Change::default() });
            return Err(failure::of_server(DUPLICATE_KEY, "duplicate key"));
        }
        let result = match self.store.update(name, &statement, now, author) {
            Effect::DuplicateKey => return Err(failure::of_server(DUPLICATE_KEY, "duplicate key")),
            Effect::Unmatched => return Ok(doc! { "value": null }),
            Effect::Upserted => doc! { "upserted": name },
            Effect::Modified => doc! {},
            // Behind a mongos the time comes from an earlier command, so a write may land and change nothing.
            Effect::Unchanged => {
                self.store.put(name, self.store.get(name).cloned(), author);
                doc! {}
            }
        };
        Ok(doc! { "value": self.store.get(name).cloned(), "lastErrorObject": result })
    }

    fn write_error(&mut self) -> Option<i32> {
        self.fails().then(|| if self.random.bool() { VALIDATION_FAILED } else { STEPPED_DOWN })
    }
}

/// What others do.
impl Cluster {
    pub fn new_lease_id(&mut self, client: &str) -> String {
        self.leases_made += 1;
        format!("{client}-{}", self.leases_made)
    }

    /// What happens before each command.
    fn pass_time(&mut self) {
        if self.random.u8(..4) == 0 {
            self.deliver_delayed();
        }
        for Write { name, change } in self.writes.clone() {
            while self.random.u8(..100) < self.rival_rate {
                if self.random.u8(..8) == 0 {
                    self.has_repeated = true;
                    self.store.write(&name, &super::repeat(&change, change.seq + 1));
                } else {
                    self.disturb(&name, &change);
                }
            }
        }
    }

    /// One thing that another client or an operator does to a lock, for which the client under test has this change.
    pub fn disturb(&mut self, name: &str, pending: &Change) {
        let lease = self.random.choice(record_of(self.store.get(name)).leases);
        let mut change = Change::default();
        match (self.random.u8(..20), lease) {
            (0 | 1, _) => return self.store.put(name, None, None),
            (2, _) => return self.store.set(name, DAMAGED_FIELD, 5),
            (3, _) => return self.store.set(name, "tickets", true),
            (4, _) => return self.store.set(name, "leases", Bson::Array(Vec::new())),
            // Every lease expires, and this lock's are swept out.
            (5, _) => self.store.now = self.store.now + TERM + Duration::from_secs(1),
            (6, _) => change.bars.extend(pending.joins.iter().map(|join| join.id.clone())),
            (7..=9, Some(lease)) => {
                let now = self.random.bool();
                change.revoke = Some(Revoke { token: lease.token, now, by: "operator".into(), note: None });
            }
            // A client that takes out another's lease also bars it.
            (10..=13, Some(lease)) => {
                change.leaves.push(leave(&lease.id));
                change.bars.push(lease.id);
            }
            _ => change.joins.push(join(&self.new_lease_id("rival"))),
        }
        self.store.write(name, &change);
    }
}

/// Behind a mongos such a write has its time from an earlier command, and so may land and change nothing.
fn is_general(statement: &Document) -> bool {
    statement.get_array("u").is_ok_and(|stages| stages.len() > 1)
}

fn names_in(filter: &Document) -> Vec<&str> {
    match filter.get("_id").unwrap() {
        Bson::Document(any) => any.get_array("$in").unwrap().iter().filter_map(Bson::as_str).collect(),
        name => vec![name.as_str().unwrap()],
    }
}

fn connection_reset() -> Failure {
    Failure::doubtful(Error::unavailable("connection reset"))
}

fn integer(count: usize) -> i64 {
    count.try_into().unwrap()
}
