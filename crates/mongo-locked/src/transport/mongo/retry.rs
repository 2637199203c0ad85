//! The repeats of a connect. Those of every later request are for the core to decide.

use std::time::Duration;

use mongo_locked_core::Backoff;
use mongo_locked_core::error::{Error, Result};

use crate::runtime::{self, clock};

/// Tries to connect until that succeeds, fails for good or runs out of time.
pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let give_up_at = clock::now() + timeout;
    // An attempt on a dead socket must leave time for another.
    let longest = (timeout * 3 / 5).max(Duration::from_secs(1));
    let (backoff, mut cause) = (Backoff::for_requests(Duration::from_millis(50)), Error::unanswered());
    let mut random = fastrand::Rng::with_seed(crate::random::random_bits());
    for failures in 0.. {
        match runtime::timeout(longest.min(give_up_at - clock::now()), attempt()).await {
            Some(Err(error)) if error.is_transient() && !error.is_lasting() => cause = error,
            Some(result) => return result,
            None => {}
        }
        let delay = backoff.delay(failures, random.f64());
        if clock::now() + delay >= give_up_at {
            break;
        }
        runtime::sleep(delay).await;
    }
    Err(cause)
}
