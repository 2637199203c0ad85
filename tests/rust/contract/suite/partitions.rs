use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mongo_locked::{ErrorKind, Locks, Partitions, Spread};
use tokio::sync::mpsc::unbounded_channel;

use super::place::{Place, kind};

async fn until_owned(spreads: &[&Spread], each: usize) {
    while spreads.iter().any(|spread| spread.owned().len() != each) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn partitions_are_shared_evenly_and_handed_over(place: Place) {
    let (running, has_overlapped) = (Arc::new(Mutex::new(BTreeSet::new())), Arc::new(AtomicBool::new(false)));
    let start = |locks: &Locks| {
        let (spread, running, has_overlapped) =
            (locks.lock("x").spread(6).unwrap(), running.clone(), has_overlapped.clone());
        let task = tokio::spawn(spread.run(move |lease, partition| {
            has_overlapped.fetch_or(!running.lock().unwrap().insert(partition.clone()), Ordering::Relaxed);
            let running = running.clone();
            async move {
                lease.lost().await;
                tokio::time::sleep(Duration::from_millis(50)).await;
                running.lock().unwrap().remove(&partition);
                Ok::<_, anyhow::Error>(())
            }
        }));
        (spread, task)
    };
    let (a, _) = start(&place.a);
    until_owned(&[&a], 6).await;
    assert_eq!(a.owned(), ["0", "1", "2", "3", "4", "5"]);
    assert!(!place.is_free("x/5").await && place.is_free("x").await);

    let (b, running_b) = start(&place.b);
    until_owned(&[&a, &b], 3).await;
    let (c, _) = start(&place.c);
    until_owned(&[&a, &b, &c], 2).await;
    let kept = c.owned();
    place.b.drain().await;
    running_b.await.unwrap();
    until_owned(&[&a, &c], 3).await;
    assert!(b.owned().is_empty() && c.owned().starts_with(&kept));

    tokio::join!(a.stop(), c.stop());
    assert!(running.lock().unwrap().is_empty() && !has_overlapped.load(Ordering::Relaxed));
    place.until("x/", |lock| lock.holders.is_empty()).await;
}

pub async fn a_failed_body_is_reported_and_runs_again(place: Place) {
    let (log, mut errors) = unbounded_channel();
    let spread = place.a.lock("x").spread(["eu", "us"]).unwrap();
    let spread = spread.on_error(move |error| log.send(format!("{}: {error}", error.name)).unwrap());
    let (runner, has_failed) = (spread.clone(), AtomicBool::new(false));
    let thread = tokio::task::spawn_blocking(move || {
        runner.run_blocking(|lease, partition| {
            match &*partition {
                "us" if !has_failed.swap(true, Ordering::Relaxed) => anyhow::bail!("no luck"),
                "us" => runner.stop_blocking(),
                _ => {}
            }
            lease.lost_blocking();
            Ok(())
        });
    });
    thread.await.unwrap();
    assert_eq!((errors.recv().await.unwrap().as_str(), errors.len()), ("x/us: no luck", 0));
    assert!(place.is_free("x/eu").await && place.is_free("x/us").await);
}

pub async fn bad_partitions_are_refused(place: Place) {
    let bad: [Partitions; 6] = [
        0.into(),
        4097.into(),
        ["a", ""].into(),
        ["a", "a"].into(),
        Vec::<String>::new().into(),
        ["a".repeat(511)].into(),
    ];
    for partitions in bad {
        assert_eq!(kind(place.a.lock("x").spread(partitions)), Some(ErrorKind::InvalidArgument));
    }
    assert_eq!(kind(place.a.lock("x").limit(2).spread(2)), Some(ErrorKind::InvalidArgument));
    assert!(place.is_free("x/").await);
}
