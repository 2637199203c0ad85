//! Calls inside bodies. A deadlock must fail exactly one of its calls, and a wait that can end must never fail.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::{sleep, timeout};

use super::{SECOND, World, tell};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{Error, ErrorKind, LockRequest, Locks, outside};

/// By then every outer lock of a story has been granted.
const SETTLED: Duration = Duration::from_millis(500);

/// Far longer than it takes to report a deadlock.
const LONG: Duration = Duration::from_secs(40);

type Call = BoxFuture<'static, Result<(), Error>>;

fn connect<const N: usize>(world: &World) -> [Locks; N] {
    std::array::from_fn(|_| world.connect_over(Duration::ZERO, SECOND * 10).0)
}

async fn hold(request: LockRequest, length: Duration) -> Result<(), Error> {
    request.run(|_| sleep(length).map(Ok)).await
}

/// Takes `outer`, and asks for `inner` when the others have theirs.
fn nest(outer: LockRequest, inner: LockRequest) -> Call {
    nest_after(SETTLED, outer, inner)
}

fn nest_after(delay: Duration, outer: LockRequest, inner: LockRequest) -> Call {
    let body = async move |_| {
        sleep(delay).await;
        hold(inner, Duration::ZERO).await
    };
    Box::pin(outer.run(body))
}

/// The errors of these calls, which must all end.
async fn errors(calls: impl IntoIterator<Item = impl Future<Output = Result<(), Error>>>) -> Vec<Error> {
    let outcomes = timeout(LONG * 10, join_all(calls)).await.expect("a call hung");
    outcomes.into_iter().filter_map(Result::err).collect()
}

async fn one_deadlock(calls: impl IntoIterator<Item = impl Future<Output = Result<(), Error>>>) -> String {
    let errors = errors(calls).await;
    assert!(matches!(&errors[..], [error] if error.kind() == ErrorKind::Deadlock), "{errors:?}");
    errors[0].to_string()
}

async fn no_deadlock(calls: impl IntoIterator<Item = impl Future<Output = Result<(), Error>>>) {
    let errors = errors(calls).await;
    assert!(errors.is_empty(), "{errors:?}");
}

fn link(number: usize) -> String {
    format!("link{number}")
}

#[test]
fn a_cycle_fails_one_call_within_three_seconds() {
    for (size, clients) in [(2, 1), (2, 2), (3, 3), (8, 3), (12, 12)] {
        tell(5, async |world| {
            let (all, start) = (connect::<12>(world), clock::now());
            let calls = (0..size).map(|number| {
                let locks = &all[number % clients];
                let call = nest(locks.lock(link(number)), locks.lock(link((number + 1) % size)));
                async move {
                    let outcome = call.await;
                    let took = clock::now() - (start + SETTLED);
                    assert!(outcome.is_ok() || took < SECOND * 3, "{size} calls took {took:?}");
                    outcome
                }
            });
            let message = one_deadlock(calls).await;
            assert!(message.contains(r#""client0000" holds "link0" and waits for "link1""#), "{message}");
        });
    }
}

#[test]
fn the_call_that_closes_a_cycle_is_the_one_to_fail() {
    tell(5, async |world| {
        let ([a, b], start) = (connect(world), clock::now());
        let calls = [nest(a.lock("x"), a.lock("y")), nest_after(LONG, b.lock("y"), b.lock("x"))];
        let look = async {
            sleep(LONG / 2).await;
            assert_eq!(b.inspect("x").await.unwrap().holders[0].waiting_for, ["y"]);
        };
        let (message, ()) = tokio::join!(one_deadlock(calls), look);
        assert!(message.starts_with(r#"lock "x""#), "{message}");
        assert!(clock::now() - start < LONG + SECOND * 3);
    });
}

#[test]
fn a_call_that_only_waits_for_a_cycle_is_spared() {
    tell(5, async |world| {
        let [a, b, c] = connect(world);
        let calls = [
            nest(a.lock("x"), a.lock("y")),
            nest(b.lock("y"), b.lock("x")),
            nest_after(SETTLED + SECOND / 4, c.lock("z"), c.lock("x")),
        ];
        assert!(!one_deadlock(calls).await.contains(r#""z""#));
    });
}

#[test]
fn a_body_that_waits_for_itself_through_another_client_fails() {
    tell(5, async |world| {
        let [a, b] = connect(world);
        one_deadlock([nest(a.lock("x"), b.lock("x"))]).await;
        one_deadlock([nest(a.lock("x").shared(), b.lock("x"))]).await;
    });
}

#[test]
fn a_reader_behind_a_writer_that_waits_for_the_cycle_fails() {
    tell(5, async |world| {
        let [a, b, writer] = connect(world);
        let calls = [nest_after(SECOND, a.lock("x").shared(), b.lock("x").shared())];
        let write = async {
            sleep(SETTLED).await;
            hold(writer.lock("x"), Duration::ZERO).await.unwrap();
        };
        tokio::join!(one_deadlock(calls), write);
    });
}

#[test]
fn a_call_for_several_locks_keeps_those_that_it_has() {
    tell(5, async |world| {
        let [a, b] = connect(world);
        let several = async {
            sleep(SETTLED / 2).await;
            a.lock_all(["x", "y"]).run(async |_| Ok(())).await
        };
        let (one, other) = tokio::join!(several, nest(b.lock("y"), b.lock("x")));
        one_deadlock([one, other].map(std::future::ready)).await;
    });
}

#[test]
fn calls_that_share_their_leases_and_wait_for_each_other_s_turns_fail() {
    tell(2, async |world| {
        let [a] = connect(world);
        let again = |name| a.lock(name).reentrant();
        let both =
            async |_| Ok(one_deadlock([nest(again("x"), again("y")), nest(again("y"), again("x"))]).await);
        a.lock("x").run(async |_| a.lock("y").run::<_, Error, _>(both).await).await.unwrap();
    });
}

#[test]
fn a_semaphore_is_in_a_deadlock_only_once_all_of_its_holders_are() {
    tell(5, async |world| {
        let ([a, b, c], start) = (connect(world), clock::now());
        let pool = |locks: &Locks| locks.lock("pool").limit(2);
        let cycle = || [nest(pool(&a), a.lock("x")), nest(b.lock("x"), pool(&b))];
        let (free, ()) = tokio::join!(hold(pool(&c), LONG), no_deadlock(cycle()));
        assert!(free.is_ok() && clock::now() - start > LONG);

        let errors = errors(cycle().into_iter().chain([nest(pool(&c), c.lock("x"))])).await;
        assert_eq!(errors.iter().map(Error::kind).collect::<Vec<_>>(), [ErrorKind::Deadlock]);
    });
}

#[test]
fn a_long_chain_is_no_deadlock() {
    tell(2, async |world| {
        let all = connect::<30>(world);
        let chain =
            all.iter().enumerate().map(|(n, locks)| nest(locks.lock(link(n)), locks.lock(link(n + 1))));
        let (end, ()) = tokio::join!(hold(all[0].lock(link(all.len())), LONG), no_deadlock(chain));
        end.unwrap();
    });
}

/// The first call gives up at about the time when the second comes, and its lease lists it for a while longer.
#[test]
fn a_cycle_that_dissolves_while_it_is_read_is_no_deadlock() {
    tell(60, async |world| {
        let ((a, link), (b, _)) = (world.connect(), world.connect());
        let (gives_up_at, dice) = (SECOND * 5, &world.server.dice);
        let first = a.lock("x").run(async |_| {
            timeout(gives_up_at, async { (sleep(SETTLED).await, hold(a.lock("y"), LONG).await) })
                .await
                .unwrap_err();
            link.go_silent(dice.millis(8000));
            sleep(SECOND * 15).await;
            Ok::<_, Error>(())
        });
        let comes_at = gives_up_at.saturating_sub(SECOND) + dice.millis(1500);
        let (first, ()) = tokio::join!(first, no_deadlock([nest_after(comes_at, b.lock("y"), b.lock("x"))]));
        first.unwrap();
    });
}

#[test]
fn the_wait_of_a_dead_process_makes_no_deadlock() {
    tell(10, async |world| {
        let ((a, link), (b, _)) = (world.connect(), world.connect());
        tokio::spawn(nest(a.lock("x").ttl(LONG), a.lock("y")));
        let dies = async {
            sleep(SECOND * 4).await;
            link.go_silent(LONG * 100);
        };
        tokio::join!(dies, no_deadlock([nest_after(SECOND * 4, b.lock("y"), b.lock("x"))]));
    });
}

#[test]
fn a_call_that_soon_gives_up_makes_no_deadlock() {
    tell(5, async |world| {
        let [a, b] = connect(world);
        let errors =
            errors([nest(a.lock("x"), a.lock("y").wait(SECOND * 2)), nest(b.lock("y"), b.lock("x"))]).await;
        assert_eq!(errors.iter().map(Error::kind).collect::<Vec<_>>(), [ErrorKind::Busy]);
    });
}

#[test]
fn work_that_a_body_only_drives_is_not_inside_it() {
    tell(2, async |world| {
        let [a, b] = connect(world);
        let body = async |_| {
            let strangers = [hold(b.lock("x").reentrant_wait(), SECOND), hold(b.lock("x"), SECOND)];
            let [first, second] = strangers;
            timeout(LONG, async {
                tokio::select! { _ = first => {}, _ = outside(second) => {} }
            })
            .await
            .unwrap_err();
            Ok::<_, Error>(())
        };
        a.lock("x").run(body).await.unwrap();
    });
}

#[test]
fn a_nested_call_that_is_granted_within_a_second_costs_nothing_more() {
    tell(5, async |world| {
        let [a, b] = connect(world);
        let listed = async {
            for _ in 0..100 {
                sleep(SECOND / 50).await;
                assert!(world.server.record("x").leases.iter().all(|lease| lease.waits.is_empty()));
            }
        };
        let calls = no_deadlock([nest(a.lock("x"), a.lock("y"))]);
        tokio::join!(calls, hold(b.lock("y"), SETTLED + SECOND * 3 / 4), listed).1.unwrap();
    });
}

/// Clients that take their locks in one order wait long, under every kind of fault, and are never in a deadlock.
#[test]
fn calls_in_one_order_are_never_reported() {
    tell(30, async |world| {
        let (all, dice) = (connect::<5>(world), &world.server.dice);
        *world.server.fault_rate.locked() = dice.pick(&[0, 3, 10]);
        let keep_asking = async |locks: &Locks| {
            for _ in 0..6 {
                let outer = dice.pick(&[0, 1, 2]);
                let inner = locks.lock(link(outer + dice.pick(&[1, 2]))).wait(SECOND * dice.pick(&[3, 600]));
                let outcome =
                    locks.lock(link(outer)).run(async |_| hold(inner, dice.millis(4000)).await).await;
                assert_ne!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Deadlock));
            }
        };
        join_all(all.iter().map(keep_asking)).await;
    });
}

#[test]
fn calls_in_any_order_all_end() {
    tell(30, async |world| {
        let (all, dice) = (connect::<5>(world), &world.server.dice);
        *world.server.fault_rate.locked() = dice.pick(&[0, 0, 3]);
        let keep_asking = async |locks: &Locks| {
            for _ in 0..6 {
                let outer = dice.pick(&[0, 1, 2, 3]);
                let inner = (outer + dice.pick(&[1, 2, 3])) % 4;
                drop(nest_after(dice.millis(500), locks.lock(link(outer)), locks.lock(link(inner))).await);
            }
            Ok(())
        };
        no_deadlock(all.iter().map(keep_asking)).await;
    });
}
