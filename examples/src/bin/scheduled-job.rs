//! Start several of these: all fire on every tick, and one runs the job.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mongo_locked::{Locks, Once};

const PERIOD: Duration = Duration::from_secs(5);

fn main() -> anyhow::Result<()> {
    let locks = Locks::builder().connect_blocking()?;

    // Any scheduler will do in place of this loop.
    for tick in UNIX_EPOCH.elapsed()?.as_secs() / PERIOD.as_secs() + 1.. {
        let due = UNIX_EPOCH + Duration::from_secs(tick * PERIOD.as_secs());
        sleep(due.duration_since(SystemTime::now()).unwrap_or_default());
        let job = locks.lock("report").every(PERIOD).once_blocking(|_| {
            println!("tick {tick}: sent the report");
            anyhow::Ok(())
        })?;
        if job != Once::Ran(()) {
            println!("tick {tick}: skipped");
        }
    }
    Ok(())
}
