//! The two pipes between this process and its watchdog.
//!
//! A message is a line of JSON, which is short enough for a pipe to take it whole or not at all. Only this process can
//! write orders, so their pipe ends when it dies.

use std::io::{self, BufRead, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use mongo_locked::internal::Lease;
use rustix::io::ioctl_fionbio;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe::Receiver;
use tokio::task::JoinSet;

use crate::run::termination::POLL;

/// The longest that a renewal goes untold.
const MAX_RELAY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// The command may run until this [`uptime`].
    Extend { deadline: Duration },
    /// Only the command's parent can be sure that its id has not gone to another process.
    Forward { signal: i32 },
    /// The descendants are not meant to stay, even if the command exits.
    EndLeftovers,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Report {
    Started { pid: i32 },
    NotStarted { errno: i32 },
    Exited { code: u8 },
    Killed { signal: i32 },
    Overdue,
}

/// Our ends of the pipes. For as long as this lives, the watchdog hears of the lease's renewals.
pub struct Leash {
    orders: Arc<PipeWriter>,
    reports: Lines<BufReader<Receiver>>,
    _relay: JoinSet<()>,
}

/// The watchdog's ends.
pub struct Collar {
    orders: io::BufReader<PipeReader>,
    reports: PipeWriter,
    /// The fork copies our end of the orders too, which would keep that pipe from ever ending.
    stray: RawFd,
}

/// The process that gave the orders has died.
pub struct Orphaned;

pub fn pair(lease: Lease) -> io::Result<(Leash, Collar)> {
    let ((orders_out, orders_in), (reports_out, reports_in)) = (io::pipe()?, io::pipe()?);
    ioctl_fionbio(&orders_out, true)?;
    ioctl_fionbio(&orders_in, true)?;
    let collar =
        Collar { orders: io::BufReader::new(orders_out), reports: reports_in, stray: orders_in.as_raw_fd() };
    let (orders, mut relay) = (Arc::new(orders_in), JoinSet::new());
    relay.spawn(relay_renewals(lease, orders.clone()));
    let reports = BufReader::new(Receiver::from_owned_fd(reports_out.into())?).lines();
    Ok((Leash { orders, reports, _relay: relay }, collar))
}

impl Leash {
    pub fn order(&self, order: Order) {
        send(&self.orders, order);
    }

    /// Gives `None` once the watchdog is gone. Dropping the future loses nothing.
    pub async fn next_report(&mut self) -> Option<Report> {
        serde_json::from_str(&self.reports.next_line().await.ok()??).ok()
    }
}

impl Collar {
    pub fn report(&self, report: Report) {
        send(&self.reports, report);
    }

    /// Does not wait for one.
    pub fn next_order(&mut self) -> Result<Option<Order>, Orphaned> {
        let mut line = String::new();
        match self.orders.read_line(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            _ => serde_json::from_str(&line).map(Some).map_err(|_| Orphaned),
        }
    }

    pub fn orders(&self) -> BorrowedFd<'_> {
        self.orders.get_ref().as_fd()
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.orders().as_raw_fd(), self.reports.as_raw_fd()]
    }

    pub fn stray(&self) -> RawFd {
        self.stray
    }
}

/// The clock that leases go by, which all processes share and which counts a suspend.
pub fn uptime() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The [`uptime`] by which the command must be gone unless the lease is renewed.
pub fn deadline(lease: &Lease) -> Duration {
    // The clock is read first, so that a pause between the two readings cannot make the deadline too late.
    uptime().saturating_add(lease.time_to_stop())
}

/// Looks more often as the deadline nears, so that even a renewal at the last moment gets there in time.
async fn relay_renewals(lease: Lease, orders: Arc<PipeWriter>) {
    while lease.is_held() {
        send(&orders, Order::Extend { deadline: deadline(&lease) });
        tokio::time::sleep((lease.time_to_stop() / 16).clamp(POLL / 2, MAX_RELAY_DELAY)).await;
    }
    // A revoked lease may have been renewed since the last look, and its command has that time to stop.
    send(&orders, Order::Extend { deadline: deadline(&lease) });
}

/// A reader that is gone or stuck shows in other ways, so a failure is of no interest.
fn send(mut pipe: &PipeWriter, message: impl Serialize) {
    if let Ok(json) = serde_json::to_string(&message) {
        drop(pipe.write_all(format!("{json}\n").as_bytes()));
    }
}
