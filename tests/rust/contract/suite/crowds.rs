use futures_util::StreamExt;
use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind, Once};

use super::place::{Place, SECOND, kind, token};

/// The clients that a lock's document has places for.
const PLACES: usize = 12;

pub async fn a_crowd_queues_behind_the_document_and_is_served(place: Place) {
    let holder = place.a.lock("$x").acquire().await.unwrap();
    let mut turns = Vec::new();
    for (ahead, locks) in place.crowd(PLACES + 6).await.into_iter().enumerate() {
        turns.push(tokio::spawn(async move { locks.lock("$x").run(token).await.unwrap() }));
        place.until("$x", |lock| lock.waiters.len() + lock.queued > ahead).await;
    }
    place.until("$x", |lock| (lock.waiters.len(), lock.queued) == (PLACES, 6)).await;
    assert_eq!(kind(place.b.lock("$x").wait(SECOND / 2).acquire().await), Some(ErrorKind::Busy));
    place.until("$x", |lock| lock.queued == 6).await;
    let listed: Vec<_> = place.c.list("").collect().await;
    assert_eq!(listed.into_iter().map(|lock| lock.unwrap().name).collect::<Vec<_>>(), ["$x"]);

    holder.release().await.unwrap();
    let tokens: Vec<i64> = join_all(turns).await.into_iter().map(Result::unwrap).collect();
    let (inside, behind) = tokens.split_at(PLACES);
    assert!(inside.is_sorted() && behind.iter().all(|token| Some(token) > inside.last()), "{tokens:?}");
    place.until("$x", |lock| lock.queued == 0).await;
    assert!(place.is_free("$x").await);
}

pub async fn a_crowd_runs_a_job_once(place: Place) {
    let job = |locks: &mongo_locked::Locks| {
        locks.lock("x").remember(SECOND * 600).wait_forever().once(|_| async {
            place.until("x", |lock| lock.queued == 5).await;
            Ok::<_, Error>(())
        })
    };
    let crowd = place.crowd(1 + PLACES + 5).await;
    let outcomes: Vec<_> = join_all(crowd.iter().map(job)).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Once::Done).count(), PLACES + 5);
}
