use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind, Locks, Once, Shared};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::place::{HOUR, Place, SECOND, kind, token};

async fn share<T: Serialize + DeserializeOwned>(locks: &Locks, value: T) -> Result<Shared<T>, Error> {
    locks.lock("x").remember(HOUR).wait_forever().share(|_| async { Ok(value) }).await
}

pub async fn every_caller_gets_the_one_value_until_it_is_forgotten(place: Place) {
    let clients = [&place.a, &place.b, &place.c].into_iter().cycle().take(60).enumerate();
    let results = join_all(clients.map(|(caller, locks)| share(locks, format!("$caller.{caller}\0")))).await;
    let results: Vec<_> = results.into_iter().map(Result::unwrap).collect();
    assert_eq!(results.iter().filter(|result| matches!(result, Shared::Ran(_))).count(), 1);
    assert!(results.iter().all(|result| result.clone().value() == results[0].clone().value()));
    assert_eq!(kind(share(&place.a, 7).await), Some(ErrorKind::Incompatible));

    let forced = place.a.lock("x").remember(HOUR).force().share(|_| async { Ok::<_, Error>(0) });
    assert_eq!(forced.await.unwrap(), Shared::Ran(0));
    assert_eq!(share(&place.b, String::new()).await.unwrap().value(), results[0].clone().value());

    assert!(place.c.forget("x").await.unwrap());
    assert!(!place.c.forget("x").await.unwrap());
    assert_eq!(share(&place.a, 0.1 + 0.2).await.unwrap(), Shared::Ran(0.1 + 0.2));
    assert_eq!(share(&place.b, 0.0).await.unwrap(), Shared::Done(0.1 + 0.2));
}

pub async fn nobody_gets_the_value_of_another_run(place: Place) {
    let brief = place.a.lock("x").remember(SECOND / 100).share(|_| async { Ok::<_, Error>(1) });
    assert_eq!(brief.await.unwrap(), Shared::Ran(1));
    place
        .until("x", |lock| lock.last.as_ref().is_some_and(|last| lock.now > last.finished_at + SECOND))
        .await;
    assert!(matches!(place.b.lock("x").remember(HOUR).once(token).await, Ok(Once::Ran(_))));
    assert_eq!(share(&place.c, 2).await.unwrap(), Shared::Ran(2));
    assert_eq!(share(&place.a, 3).await.unwrap(), Shared::Done(2));
}

pub async fn a_value_that_cannot_be_stored_marks_nothing(place: Place) {
    let largest = "x".repeat((1 << 20) - 2);
    assert_eq!(kind(share(&place.a, format!("{largest}x")).await), Some(ErrorKind::InvalidArgument));
    assert_eq!(kind(share(&place.a, f64::NAN).await), Some(ErrorKind::InvalidArgument));
    assert!(matches!(share(&place.a, largest.clone()).await, Ok(Shared::Ran(_))));
    assert!(share(&place.b, String::new()).await.unwrap() == Shared::Done(largest));
}
