//! The pipelines must do exactly what the pure rules do.

mod changes;
mod rates;
mod side;
mod tickets;
mod writes;

use std::time::Duration;

use mongo_locked_rig::Topology as Server;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::runtime::Runtime;

use mongo_locked_core::bson::{DateTime, doc};
use mongo_locked_core::request::{Form, JoinStats, NameMix, TicketReply, TicketRequest, Write};
use mongo_locked_core::rules::change::{Change, Join, Keeper, Leave, Renew, Revoke, Swap};
use mongo_locked_core::rules::mark::{Memory, Tick};
use mongo_locked_core::rules::record::{LeaseId, LockRecord, Name, SHARED};
use mongo_locked_core::rules::ticket::{Front, FrontEdit, KeepAlive};
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_core::wire::document;

use super::*;

fn connect() -> (Runtime, Mongo) {
    let runtime = Runtime::new().unwrap();
    let store = runtime.block_on(async {
        let options = rust_driver::DriverOptions::parse(&Server::Standalone.fresh_uri()).await.unwrap();
        let (database, collection) = (options.0.default_database.clone().unwrap(), "locks".to_owned());
        let timeout = Duration::from_mins(1);
        let (create_indexes, only_looks, route) = (false, false, Route::Rust(Box::new(options)));
        let settings = MongoSettings {
            releases: mongo_locked_core::wire::Commit::Applied,
            route,
            database,
            collection,
            timeout,
            create_indexes,
            only_looks,
            tls_implied_by: None,
        };
        Mongo::connect(settings).await
    });
    (runtime, store.unwrap())
}

fn runner(cases: u32) -> TestRunner {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let rng_seed = RngSeed::Fixed(seed);
    TestRunner::new(Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    })
}

fn new_name() -> Name {
    format!("${}", crate::random::random_id()).into()
}

async fn write(store: &Mongo, form: Form, names: &[Name], change: &Change) -> Vec<Outcome> {
    let writes = names.iter().map(|name| Write { name: name.clone(), change: change.clone() }).collect();
    match store.locks.execute(&Request::Write(form, writes)).await {
        Ok(Response::Written(outcomes, _)) => outcomes,
        other => panic!("{other:?}"),
    }
}

async fn stored(store: &Mongo, name: &Name) -> Option<LockRecord> {
    let found = store.query(doc! { "find": "locks", "filter": { "_id": &**name } }).await.unwrap();
    found.first().map(|found| document::parse(found).unwrap())
}

async fn serve(store: &Mongo, name: &Name, request: &TicketRequest) -> TicketReply {
    match store.locks.execute(&Request::Ticket(name.clone(), request.clone())).await {
        Ok(Response::Ticket(reply)) => reply,
        other => panic!("{other:?}"),
    }
}
