//! A cron expression without a time zone, on a host whose own zone is not UTC.

use std::process::Command;

use mongo_locked::{Error, ErrorKind, Locks, Once, mongo_locked};

const ZONE: &str = "Asia/Tokyo";

#[mongo_locked("bare", cron = "0 8 * * *", locks = locks)]
fn without_a_zone(locks: &Locks) -> Result<(), Error> {
    Ok(())
}

#[mongo_locked("prefixed", cron = "CRON_TZ=Asia/Tokyo 0 8 * * *", locks = locks)]
fn with_a_prefix(locks: &Locks) -> Result<(), Error> {
    Ok(())
}

#[tokio::test]
async fn an_expression_needs_a_zone_if_the_hosts_would_give_other_ticks_than_utc() {
    // A process cannot safely change its own environment, so the test starts itself again.
    if std::env::var("TZ").as_deref() != Ok(ZONE) {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap()]).env("TZ", ZONE);
        let output = again.output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{report}");
        return;
    }
    let locks = Locks::connect("memory://").await.unwrap();
    let job = |cron| locks.lock(cron).cron(cron);
    let body = |_| async { Ok::<_, Error>(()) };

    let refusals = [
        job("0 8 * * *").once(body).await.err(),
        job("0 8 * * *").schedule().err(),
        without_a_zone(&locks).err(),
    ];
    for error in refusals.map(Option::unwrap) {
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!([ZONE, "UTC"].iter().all(|zone| error.to_string().contains(zone)), "{error}");
    }

    for request in [job("0 8 * * *").time_zone("UTC"), job("*/5 * * * *"), job("@every 24h")] {
        assert_eq!(request.once(body).await.unwrap(), Once::Ran(()));
    }
    with_a_prefix(&locks).unwrap();
}
