//! This build writes the fields that the fixtures have, with the same types. So a new field cannot go without a sample.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join_all, select};
use futures_util::{FutureExt, TryStreamExt};
use mongo_locked::internal::{Call, begin, engine_of};
use mongo_locked::{Error, Locks, Pause, Revoke};
use mongo_locked_rig::{Topology, root};
use mongo_locked_spec::{Method, Spec};
use mongodb::Collection;
use mongodb::bson::{Bson, Document, doc};

use super::{Stored, samples};

const HOUR: Duration = Duration::from_hours(1);

/// The clients that a lock's document has places for.
const PLACES: usize = 12;

#[tokio::test]
async fn what_is_written_has_the_shape_of_the_samples() {
    let stored = Stored::on(Topology::ReplicaSet).await;
    let locks = stored.connect().await;
    let mut written = Shapes::default();

    revoke(&stored, &locks, &mut written).await;
    cancel(&stored, &locks, &mut written).await;
    travel(&stored, &locks, &mut written).await;
    run_jobs(&stored, &locks, &mut written).await;
    steer(&stored, &locks, &mut written).await;
    share_out(&stored, &locks, &mut written).await;
    crowd(&stored, &locks, &mut written).await;
    nest(&stored, &locks, &mut written).await;
    fence(&stored, &locks, &mut written).await;

    let mut sampled = Shapes::default();
    for fixture in root().join("tests/fixtures").read_dir().unwrap() {
        for sample in samples(fixture.unwrap().file_name().to_str().unwrap()) {
            sampled.add(&sample);
        }
    }
    // A refused join leaves this for only a moment.
    written.add(&doc! { "_id": "x", "tickets": true });
    // Version 0.1 kept these in a collection of the application's. Nothing reads or writes them.
    sampled.0.retain(|field| !field.starts_with("{lock}."));
    let differences: Vec<_> = written.0.symmetric_difference(&sampled.0).collect();
    assert!(differences.is_empty(), "only written, or only in the samples: {differences:#?}");
}

async fn revoke(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    assert!(locks.acquire_lock("revoked", HOUR, "job").await.unwrap());
    let token = locks.inspect("revoked").await.unwrap().holders[0].token;
    for revoke in [Revoke::token(token).note("hung"), Revoke::token(token).now()] {
        assert!(locks.revoke("revoked", revoke).await.unwrap());
        written.add_all(&stored.documents).await;
    }
}

async fn cancel(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    let (started, has_started) = tokio::sync::oneshot::channel();
    let body = locks.lock("cancelled").run(|_| {
        started.send(()).unwrap();
        std::future::pending::<Result<(), Error>>()
    });
    drop(select(Box::pin(body), has_started).await);
    assert!(locks.lock("cancelled").try_acquire().await.unwrap().is_none());
    written.add_all(&stored.documents).await;
    let _next = locks.lock("cancelled").acquire().await.unwrap();
    written.add_all(&stored.documents).await;
}

async fn travel(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    let lease = locks.lock("parcel").limit(3).weight(2).acquire().await.unwrap();
    let handle = lease.detach(HOUR).await.unwrap();
    written.add_all(&stored.documents).await;
    let _resumed = locks.resume(handle).acquire().await.unwrap();
    written.add_all(&stored.documents).await;
}

async fn run_jobs(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    let fail = |_| async { Err::<(), _>(anyhow::anyhow!("no data")) };
    locks.lock("report").force().cron("@daily").once(fail).await.unwrap_err();
    _ = locks.lock("report").cron("@daily").once(|_| async { Ok::<_, Error>(()) }).await.unwrap();
    _ = locks.lock("rates").remember(HOUR).share(|_| async { Ok::<_, Error>(1) }).await.unwrap();

    let forgets = locks.lock("invalidated").remember(HOUR).once(|_| async {
        locks.forget("invalidated").await?;
        written.add_all(&stored.documents).await;
        Ok::<_, Error>(())
    });
    _ = forgets.await.unwrap();

    let begin = async || {
        let hourly = Spec { every: Some(HOUR), ..Spec::default() };
        let call = Call::new(engine_of(locks), Method::Once, vec!["deployed".into()], hourly).unwrap();
        begin(call).await.unwrap().entered("deployed").unwrap()
    };
    begin().await.exited(Some(3), Some("no paper".into())).interrupted().finish(false).await.unwrap();
    drop(begin().await);
    locks.lock("deployed").acquire().await.unwrap().release().await.unwrap();
    written.add_all(&stored.documents).await;
}

async fn steer(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    locks.pause("report", Pause::new().note("why")).await.unwrap();
    locks.trigger("report").await.unwrap();
    let schedule = locks.lock("report").cron("@daily").schedule().unwrap();
    schedule.run(|_| schedule.stop().map(Ok::<_, Error>)).await;
    written.add_all(&stored.documents).await;
}

async fn share_out(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    locks.lock("api").rate("100/min").throttle().await.unwrap();
    while stored.documents.find_one(doc! { "gaps.0": { "$exists": true } }).await.unwrap().is_none() {
        drop(tokio::time::timeout(Duration::from_millis(50), locks.lock("api").rate("1/h").throttle()).await);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    locks.back_off("api", HOUR).await.unwrap();
    let spread = locks.lock("outbox").spread(1).unwrap();
    spread.run(|_, _| spread.stop().map(Ok::<_, Error>)).await;
    written.add_all(&stored.documents).await;
    // Only a probe writes this, and that depends on how quick the server is.
    written.add(&doc! { "_id": { "rate": "api" }, "offset": 0_i64 });
}

async fn crowd(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    let holder = locks.lock("crowded").acquire().await.unwrap();
    let clients = join_all((0..=PLACES).map(|_| stored.connect())).await;
    let turns = clients.iter().map(|locks| locks.lock("crowded").run(|_| async { Ok::<_, Error>(()) }));
    let look_and_release = async {
        while stored.document("crowded").await.get_document("tickets").is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        written.add_all(&stored.documents).await;
        holder.release().await.unwrap();
    };
    let served = async { tokio::join!(join_all(turns), look_and_release).0 };
    assert!(tokio::time::timeout(Duration::from_mins(2), served).await.unwrap().iter().all(Result::is_ok));
    written.add_all(&stored.documents).await;
}

async fn nest(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    let inner = stored.connect().await.lock("inner").acquire().await.unwrap();
    let nested = locks.lock("outer").run(|_| locks.lock("inner").run(|_| async { Ok::<_, Error>(()) }));
    let look_and_release = async {
        while locks.inspect("outer").await.unwrap().holders.iter().all(|holder| holder.waiting_for.is_empty())
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        written.add_all(&stored.documents).await;
        inner.release().await.unwrap();
    };
    tokio::join!(nested, look_and_release).0.unwrap();
}

async fn fence(stored: &Stored, locks: &Locks, written: &mut Shapes) {
    let (lease, data) = (locks.lock("fenced").acquire().await.unwrap(), stored.database.collection("data"));
    lease.fenced(&data).upsert().find_one(doc! { "_id": 1 }).await.unwrap();
    let mut session = data.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    lease.fenced(&data).session(&mut session).find_one(doc! { "_id": 1 }).await.unwrap();
    session.commit_transaction().await.unwrap();
    written.add_all(&data).await;
}

/// A line for each field, such as `{history}.progress.tick: DateTime`. It starts with the form of the document's `_id`.
#[derive(Default)]
struct Shapes(BTreeSet<String>);

impl Shapes {
    async fn add_all(&mut self, collection: &Collection<Document>) {
        let documents: Vec<_> = collection.find(doc! {}).await.unwrap().try_collect().await.unwrap();
        for document in &documents {
            self.add(document);
        }
    }

    fn add(&mut self, document: &Document) {
        let kind = match document.get("_id").unwrap() {
            Bson::Document(id) => format!("{{{}}}", id.keys().cloned().collect::<Vec<_>>().join(", ")),
            id => format!("{:?}", id.element_type()),
        };
        self.add_value(&kind, &document.into());
    }

    fn add_value(&mut self, path: &str, value: &Bson) {
        match value {
            Bson::Array(items) => items.iter().for_each(|item| self.add_value(&format!("{path}[]"), item)),
            Bson::Document(fields) => {
                // The keys of these are tokens, names of locks and numbers of parties.
                let is_map = matches!(path.rsplit('.').next(), Some("runs" | "_fence" | "booked"));
                for (key, value) in fields {
                    self.add_value(
                        &format!("{path}.{}", if is_map && key != "nonce" { "*" } else { key }),
                        value,
                    );
                }
            }
            _ => drop(self.0.insert(format!("{path}: {:?}", value.element_type()))),
        }
    }
}
