use futures_util::FutureExt;
use futures_util::future::{join_all, pending};
use mongo_locked::{
    Error, ErrorKind, Lease, LockRequest, Locks, LossReason, Once, Recorded, Revoke, RunOutcome, Shared,
};
use tokio::sync::{mpsc, oneshot};

use super::place::{AGES, HOUR, Place, SECOND, kind, token};

fn rarely(locks: &Locks) -> LockRequest<String, Recorded> {
    locks.lock("x").cron("@every 3650 days")
}

async fn outcomes(place: &Place) -> Vec<RunOutcome> {
    place.c.history("x").await.unwrap().iter().map(|run| run.outcome).collect()
}

pub async fn a_tick_is_done_after_one_success(place: Place) {
    let message = format!("$error {}", "é".repeat(1000));
    let failed = rarely(&place.a).once(|_| async { Err::<(), _>(anyhow::anyhow!(message.clone())) });
    assert!(failed.await.is_err());
    let place = &place;
    let second = rarely(&place.b).once(|lease| async move {
        assert_eq!(rarely(&place.a).once(token).await?, Once::Busy);
        assert_eq!(outcomes(place).await, [RunOutcome::Running, RunOutcome::Failed]);
        Ok::<_, Error>((lease.tick(), lease.attempt(), lease.token()))
    });
    let Once::Ran((tick, attempt, ran)) = second.await.unwrap() else { panic!("skipped") };
    assert_eq!(rarely(&place.a).once(token).await.unwrap(), Once::Done);
    assert_eq!(place.a.lock("x").every(AGES).once(token).await.unwrap(), Once::Done);
    assert_eq!(place.a.lock("x").remember(HOUR).once(token).await.unwrap(), Once::Done);

    let history = place.c.history("x").await.unwrap();
    let [second, first] = &history[..] else { panic!("{history:?}") };
    assert_eq!((second.tick, second.attempt, second.token, &*second.holder), (tick, attempt, ran, "b"));
    assert_eq!((attempt, second.outcome, &second.error), (2, RunOutcome::Succeeded, &None));
    assert_eq!((first.tick, first.attempt, first.error.as_deref()), (tick, 1, Some(&message[..1023])));
    let until = place.c.inspect("x").await.unwrap().last.unwrap().until;
    assert_eq!(until, tick.unwrap() + AGES);

    assert!(place.c.revoke("x", Revoke::token(ran)).await.unwrap());
    assert!(matches!(rarely(&place.a).once(token).await, Ok(Once::Ran(_))));
}

pub async fn a_crowd_gets_a_tick_s_attempts_and_no_more(place: Place) {
    let fail = |_| async { Err::<(), _>(anyhow::anyhow!("no")) };
    let clients = [&place.a, &place.b, &place.c].into_iter().cycle().take(12);
    let results = join_all(clients.map(|locks| rarely(locks).attempts(2).wait_forever().once(fail))).await;
    assert_eq!(results.iter().filter(|result| matches!(result, Ok(Once::Failed))).count(), 10);
    assert_eq!(outcomes(&place).await, [RunOutcome::Failed; 2]);

    assert!(place.c.forget("x").await.unwrap());
    assert!(!place.c.forget("x").await.unwrap());
    assert!(matches!(rarely(&place.a).attempts(2).once(token).await, Ok(Once::Ran(_))));
}

pub async fn force_runs_whatever_is_marked_and_leaves_the_mark(place: Place) {
    assert!(matches!(rarely(&place.a).force().once(token).await, Ok(Once::Ran(_))));
    let Ok(Once::Ran(marked)) = rarely(&place.a).attempts(1).once(token).await else { panic!("skipped") };
    assert!(matches!(rarely(&place.b).force().once(token).await, Ok(Once::Ran(_))));
    assert!(matches!(place.b.lock("x").remember(HOUR).force().once(token).await, Ok(Once::Ran(_))));
    assert_eq!(place.c.inspect("x").await.unwrap().last.unwrap().token, marked);
    assert_eq!(outcomes(&place).await, [RunOutcome::Succeeded; 3]);
}

pub async fn a_shared_job_several_names_and_a_leader_can_keep_a_history(place: Place) {
    let fail = |message| std::future::ready(Err::<(), _>(anyhow::Error::msg(message)));
    let shared = || place.a.lock("x").remember(HOUR).history();
    shared().share(|_| fail("of the shared job")).await.unwrap_err();
    assert_eq!(shared().share_blocking(|_| Ok::<_, Error>(1)).unwrap(), Shared::Ran(1));
    assert_eq!(shared().share_blocking(|_| Ok::<_, Error>(2)).unwrap(), Shared::Done(1));

    let both = || place.a.lock_all(["x", "y"]).history();
    both().run(|_| fail("of both")).await.unwrap_err();
    assert_eq!(both().run_blocking(|leases| Ok::<_, Error>(leases.len())).unwrap(), 2);
    assert_eq!(place.c.history("y").await.unwrap().len(), 2);

    let election = place.a.lock("x").history().elect().unwrap();
    let lead = |_| {
        drop(election.stop());
        fail("of the leader")
    };
    election.run(lead).await;

    let runs = place.c.history("x").await.unwrap();
    let errors: Vec<_> = runs.iter().map(|run| run.error.as_deref()).collect();
    assert_eq!(errors, [Some("of the leader"), None, Some("of both"), None, Some("of the shared job")]);
}

pub async fn the_history_tells_a_loss_from_a_cancellation_and_a_death(place: Place) {
    let place = &place;
    let revoked =
        place.a.lock("x").history().run(|lease| place.c.revoke("x", Revoke::token(lease.token()).now()));
    assert_eq!(revoked.await.unwrap_err().reason(), Some(LossReason::Revoked));

    let (started, has_started) = oneshot::channel();
    let cancelled = place.a.lock("x").history().run(|_| async {
        started.send(()).unwrap();
        pending::<Result<(), Error>>().await
    });
    tokio::select! {
        _ = cancelled => panic!("it ended"),
        _ = has_started => {}
    }
    let dying = place.a.lock("x").ttl(SECOND * 2).history().run(|lease| async move {
        assert!(mongo_locked::internal::lease_of(&lease).abandon());
        pending::<Result<(), Error>>().await
    });
    let settled = async {
        while outcomes(place).await != [RunOutcome::Died, RunOutcome::Interrupted, RunOutcome::Lost] {
            tokio::time::sleep(SECOND / 20).await;
        }
    };
    tokio::select! {
        result = dying => panic!("{result:?}"),
        () = settled => {}
    }
}

pub async fn a_schedule_runs_each_tick_in_one_client_until_it_stops(place: Place) {
    let (ran, mut ticks) = mpsc::unbounded_channel();
    let schedules = [&place.a, &place.b].map(|locks| locks.lock("x").every(SECOND / 5).schedule().unwrap());
    let running = join_all(
        schedules
            .iter()
            .map(|schedule| schedule.run(|lease| std::future::ready(ran.send(lease.tick().unwrap())))),
    );
    let watching = async {
        let mut seen = Vec::new();
        while seen.len() < 5 {
            seen.extend(ticks.recv().await);
        }
        assert!(seen.is_sorted_by(|earlier, later| earlier < later), "{seen:?}");
        schedules[0].stop().await;
        place.b.close().await;
    };
    tokio::join!(running, watching);
    assert!(schedules[0].run(|_| async { Err("it ran") }).now_or_never().is_some());
    assert_eq!(kind(place.b.history("x").await), Some(ErrorKind::Closed));
    assert!(place.is_free("x").await);
}

pub async fn a_job_that_stops_at_its_signal_is_interrupted_and_not_counted(place: Place) {
    let stop_early = async |locks: Locks, lease: Lease| {
        drop(locks.close());
        lease.lost().await;
        Ok::<_, Error>(lease.attempt())
    };
    for locks in place.crowd(3).await {
        let run = rarely(&locks).attempts(2).once(|lease| stop_early(locks.clone(), lease));
        assert_eq!(run.await.unwrap(), Once::Ran(1));
    }
    let locks = place.crowd(1).await.remove(0);
    let nested = rarely(&locks).once(|_| locks.lock("part").run(|lease| stop_early(locks.clone(), lease)));
    _ = nested.await.unwrap();
    assert_eq!(outcomes(&place).await, [RunOutcome::Interrupted; 4]);

    let only = place.a.lock("y").every(AGES).attempts(1).once(|lease| stop_early(place.a.clone(), lease));
    assert_eq!(kind(only.await), Some(ErrorKind::Failed));
    assert_eq!(place.c.lock("y").every(AGES).attempts(1).once(token).await.unwrap(), Once::Failed);

    // A body that never asks for its signal has done its work.
    let deaf = rarely(&place.b).once(|lease| async {
        drop(place.b.close());
        place.c.ping().await.and(token(lease).await)
    });
    assert!(matches!(deaf.await, Ok(Once::Ran(_))));
    assert_eq!(rarely(&place.c).once(token).await.unwrap(), Once::Done);
}

pub async fn a_history_keeps_a_panic_s_message_and_no_secret(place: Place) {
    let leak = "GET http://svc:hunter2@host/?token=abc failed";
    rarely(&place.a).once(|_| async { Err::<(), _>(anyhow::anyhow!(leak)) }).await.unwrap_err();
    let job = rarely(&place.a).once::<(), Error, _>(|_| async { panic!("out of {}", "paper") });
    assert!(tokio::spawn(job).await.unwrap_err().is_panic());
    place.until("x", |lock| lock.holders.is_empty()).await;

    let runs = place.c.history("x").await.unwrap();
    assert_eq!(
        (runs[0].outcome, runs[0].error.as_deref()),
        (RunOutcome::Failed, Some("it panicked: out of paper"))
    );
    let masked = runs[1].error.as_deref().unwrap();
    assert!(
        masked.contains("@host/?token=") && !masked.contains("hunter2") && !masked.contains("abc"),
        "{masked}"
    );
}

pub async fn runs_that_share_a_semaphore_are_all_recorded(place: Place) {
    let clients = [&place.a, &place.b, &place.c].into_iter().cycle().take(30);
    let tokens = join_all(clients.map(|locks| locks.lock("x").limit(30).history().run(token))).await;
    let mut tokens: Vec<_> = tokens.into_iter().map(Result::unwrap).collect();
    tokens.sort_unstable();
    join_all([&place.a, &place.b].map(Locks::close)).await;
    let runs = place.c.history("x").await.unwrap();
    assert_eq!(runs.iter().rev().map(|run| run.token).collect::<Vec<_>>(), tokens[10..]);
    assert!(runs.iter().all(|run| run.outcome == RunOutcome::Succeeded), "{runs:?}");
}
