use mongo_locked::{ErrorKind, LockInfo, LockStream, Revoke};
use tokio::sync::mpsc::unbounded_channel;

use super::place::{HOUR, Place, SECOND, SHORT_TTL, kind};

pub async fn one_candidate_leads_and_hands_over_when_it_stops(place: Place) {
    assert_eq!(kind(place.a.lock("x").shared().elect()), Some(ErrorKind::InvalidArgument));
    let (log, mut events) = unbounded_channel();
    let stand = |locks: &mongo_locked::Locks, label: &'static str| {
        let (election, log) = (locks.lock("x").elect().unwrap(), log.clone());
        let candidate = election.clone();
        let lead = move |lease: mongo_locked::Lease| {
            let log = log.clone();
            async move {
                log.send((label, "leads", lease.is_held()))?;
                lease.lost().await;
                log.send((label, "ends", lease.is_held()))
            }
        };
        (election, tokio::spawn(async move { candidate.run(lead).await }))
    };
    let (a, _) = stand(&place.a, "a");
    assert_eq!(events.recv().await, Some(("a", "leads", true)));
    let [(b, running), (c, _)] = [stand(&place.b, "b"), stand(&place.c, "c")];
    place.until("x", |lock| lock.waiters.len() == 2).await;
    assert!(a.is_leader() && !b.is_leader());

    c.stop().await;
    a.stop().await;
    assert_eq!(
        [events.recv().await, events.recv().await],
        [Some(("a", "ends", true)), Some(("b", "leads", true))]
    );
    assert!(!a.is_leader() && b.is_leader());

    place.b.close_with(mongo_locked::Close::new().grace(HOUR)).await;
    running.await.unwrap();
    assert_eq!(events.recv().await, Some(("b", "ends", true)));
    assert!(place.is_free("x").await);
}

pub async fn a_leader_stands_again_after_an_error_or_a_loss(place: Place) {
    let (log, mut errors) = unbounded_channel();
    let election = place.a.lock("x").ttl(SHORT_TTL).elect().unwrap();
    let election = &election.on_error(move |error| log.send(error.to_string()).unwrap());
    let (place, mut terms) = (&place, 0);
    let lead = |lease: mongo_locked::Lease| {
        terms += 1;
        async move {
            match terms {
                1 => return Err(anyhow::anyhow!("no luck")),
                2 => {
                    place.b.revoke("x", Revoke::token(lease.token())).await?;
                    lease.lost().await;
                }
                3 => {}
                _ => election.stop().await,
            }
            Ok(())
        }
    };
    election.run(lead).await;
    assert_eq!((terms, errors.recv().await.unwrap()), (4, "no luck".to_owned()));
    assert!(errors.recv().await.unwrap().contains("revoked") && errors.is_empty());
}

async fn next(watch: &mut LockStream) -> Vec<(String, bool)> {
    let LockInfo { holders, .. } = watch.next().await.unwrap().unwrap();
    holders.into_iter().map(|lease| (lease.holder, lease.detached)).collect()
}

pub async fn a_watcher_sees_each_holder_and_no_dead_one(place: Place) {
    let (mut watch, mut slow) = (place.c.watch("x"), place.c.watch("x"));
    assert_eq!((next(&mut watch).await, next(&mut slow).await), (vec![], vec![]));
    let lease = place.a.lock("x").ttl(HOUR).acquire().await.unwrap();
    assert_eq!(next(&mut watch).await, [("a".to_owned(), false)]);

    let waiter = place.queue("x", place.b.lock("x").ttl(HOUR)).await;
    lease.release().await.unwrap();
    let lease = waiter.await.unwrap();
    assert_eq!(next(&mut watch).await, [("b".to_owned(), false)]);
    let handle = lease.detach(HOUR).await.unwrap();
    assert_eq!(next(&mut watch).await, [("b".to_owned(), true)]);
    let lease = place.a.resume(handle).ttl(HOUR).acquire().await.unwrap();
    assert_eq!(next(&mut watch).await, [("a".to_owned(), false)]);
    assert_eq!(next(&mut slow).await, [("a".to_owned(), false)]);

    // Nothing is written when it expires.
    lease.detach(SECOND).await.unwrap();
    while !next(&mut watch).await.is_empty() {}
    assert!(place.c.inspect("x").await.unwrap().holders[0].expired);

    place.c.close().await;
    assert!(watch.next().await.is_none());
}
