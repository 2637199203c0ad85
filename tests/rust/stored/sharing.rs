//! Stored rates, and the plans of spreads.

use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked::Error;
use mongodb::bson::doc;

use super::{Stored, assert_incompatible};

#[tokio::test]
async fn a_stored_rate_holds_and_one_that_is_not_ours_is_left_alone() {
    let stored = Stored::with("sharing.json").await;
    let locks = stored.connect().await;
    let throttle = |name| locks.lock(name).rate("1/min").wait(Duration::from_secs(30)).throttle();
    throttle("idle").await.unwrap();
    for name in ["idle", "booked", "backed-off"] {
        assert!(throttle(name).await.unwrap_err().retry_after().is_some());
    }

    let newer = doc! { "_id": { "rate": "newer" }, "v": 2 };
    stored.documents.insert_one(&newer).await.unwrap();
    assert_incompatible(throttle("newer").await, "its rate has format 2");
    assert_eq!(stored.documents.find_one(doc! { "v": 2 }).await.unwrap(), Some(newer));
}

#[tokio::test]
async fn a_spread_goes_on_from_a_stored_plan_and_list() {
    let stored = Stored::with("sharing.json").await;
    let spread = stored.connect().await.lock("outbox").spread(["eu", "us"]).unwrap();
    spread.run(|_, _| spread.stop().map(Ok::<_, Error>)).await;
    let plan = stored.documents.find_one(doc! { "_id": { "value": "outbox/" } }).await.unwrap().unwrap();
    assert!(
        plan.get_i64("token").unwrap() == 5 && plan.get_str("json").unwrap().ends_with("\"owns\":[[0,2]]}]")
    );
    assert_eq!(stored.documents.count_documents(doc! { "_id.value": { "$exists": true } }).await.unwrap(), 2);
}
