//! Do the servers' clocks agree? After a failover, one judges the leases that another stamped.

use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked_core::bson::doc;

use super::arrays::{documents, texts};
use super::finding::{Check, Finding};
use crate::runtime::clock;
use crate::transport::mongo::rust_driver::DriverOptions;
use crate::transport::mongo::{Mongo, MongoSettings, Route};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::time::{Moment, millis};
use mongo_locked_core::rules::timeline::{margin, waiting_term};
use mongo_locked_core::wire::Topology;
use mongo_locked_spec::limits::DEFAULT_TTL;

const CHECK: Check = Check("clocks");
const FIX: &str = "synchronise the servers' clocks with NTP";
const SAMPLES: usize = 5;

/// A server's clock minus our monotonic one, in milliseconds. A round trip leaves it uncertain.
#[derive(Debug, Clone)]
struct Offset {
    host: String,
    least: i64,
    most: i64,
}

pub(super) async fn check(mongo: &Mongo, settings: &MongoSettings) -> Vec<Finding> {
    let listed = |role| texts(&mongo.hello, role).map(str::to_owned).collect::<Vec<_>>();
    // A router, or a member that cannot become the primary, never judges a lease.
    let (judges, bystanders) = match mongo.locks.topology() {
        Topology::Standalone | Topology::ReplicaSet => (listed("hosts"), listed("passives")),
        Topology::Sharded => match shard_members(mongo).await {
            Ok(members) => (members, seeds(settings)),
            Err(error) => return vec![CHECK.unknown(&error, "listShards")],
        },
    };
    let hosts = [&judges[..], &bystanders[..]].concat();
    if hosts.len() < 2 {
        return vec![CHECK.ok("one server, so one clock")];
    }
    let (mut offsets, mut findings) = (Vec::new(), Vec::new());
    let measured = join_all(hosts.iter().map(|host| measure(settings, host, SAMPLES))).await;
    for (host, offset) in hosts.iter().zip(measured) {
        match offset {
            Ok(offset) => offsets.push(offset),
            Err(error) => findings.push(CHECK.warn(
                format_args!("{host} was not checked: {error}"),
                "bring it back, or run doctor from a host that reaches it",
            )),
        }
    }
    let of_judges: Vec<_> = offsets.iter().filter(|offset| judges.contains(&offset.host)).cloned().collect();
    failure(&of_judges).or_else(|| advice(&offsets)).into_iter().chain(findings).collect()
}

/// The failure that `check` would find on a replica set, at the price of one short visit to each member. One
/// that is down must not hold up a connect, and a direct connection is to reach no other.
pub(super) async fn check_briefly(mongo: &Mongo, settings: &MongoSettings) -> Option<Finding> {
    const PATIENCE: Duration = Duration::from_secs(1);

    let members: Vec<&str> = texts(&mongo.hello, "hosts").collect();
    if members.len() < 2 || options_of(settings).ok()?.0.direct_connection == Some(true) {
        return None;
    }
    let visits = members.iter().map(|host| tokio::time::timeout(PATIENCE, measure(settings, host, 1)));
    failure(&join_all(visits).await.into_iter().flatten().flatten().collect::<Vec<_>>())
}

/// The hosts that the client was given.
pub(super) fn seeds(settings: &MongoSettings) -> Vec<String> {
    options_of(settings).map(DriverOptions::hosts).unwrap_or_default()
}

fn options_of(settings: &MongoSettings) -> Result<&DriverOptions> {
    match &settings.route {
        Route::Rust(options) => Ok(options),
        Route::Host(_) => Err(Error::invalid("the application's client cannot be sent to one member")),
    }
}

async fn shard_members(mongo: &Mongo) -> Result<Vec<String>> {
    let reply = mongo.run_in("admin", doc! { "listShards": 1 }).await?;
    // Each reads "set/host,host".
    let shards =
        documents(&reply, "shards").filter_map(|shard| shard.get_str("host").ok()?.rsplit('/').next());
    Ok(shards.flat_map(|hosts| hosts.split(',').map(str::to_owned)).collect())
}

async fn measure(settings: &MongoSettings, host: &str, samples: usize) -> Result<Offset> {
    let route = Route::Rust(Box::new(options_of(settings)?.direct_to(host)?));
    let server = Box::pin(Mongo::connect(MongoSettings { route, ..settings.clone() })).await?;
    let now = || millis(clock::now() - Moment::ORIGIN);
    let mut offset = Offset { host: host.to_owned(), least: i64::MIN, most: i64::MAX };
    for _ in 0..samples {
        let (sent, time, received) =
            (now(), server.connection().bounded(server.locks.server_time()).await?.0, now());
        // Both clocks are cut to whole milliseconds.
        offset.least = offset.least.max(time.saturating_sub(received + 1));
        offset.most = offset.most.min(time.saturating_sub(sent - 1));
    }
    Ok(offset)
}

fn failure(offsets: &[Offset]) -> Option<Finding> {
    let detail = excess(offsets)?;
    Some(CHECK.fail(
        ErrorKind::Incompatible,
        format_args!("{detail}, so a failover can give two holders"),
        FIX,
    ))
}

/// Describes a skew that a lease with the default TTL is not safe from. Its margin is narrowest as it leaves the queue.
fn excess(offsets: &[Offset]) -> Option<String> {
    let narrowest = margin(waiting_term(DEFAULT_TTL));
    let (_, detail) = skew(offsets).filter(|(skew, _)| *skew > narrowest)?;
    Some(format!("{detail}, beyond the margin of {narrowest:?}"))
}

/// For all the servers, some of which never judge a lease.
fn advice(offsets: &[Offset]) -> Option<Finding> {
    if let Some(detail) = excess(offsets) {
        return Some(CHECK.warn(detail, FIX));
    }
    offsets.get(1)?;
    let (highest, lowest) = (offsets.iter().map(|o| o.most).max()?, offsets.iter().map(|o| o.least).min()?);
    let (count, bound) = (offsets.len(), gap(highest, lowest));
    Some(CHECK.ok(format_args!("{count} servers agree within {bound:?}; the margin is a fifth of the TTL")))
}

/// The skew that the round trips cannot explain, and between which servers it is.
fn skew(offsets: &[Offset]) -> Option<(Duration, String)> {
    let ahead = offsets.get(1).and(offsets.iter().max_by_key(|offset| offset.least))?;
    let behind = offsets.iter().min_by_key(|offset| offset.most)?;
    let skew = gap(ahead.least, behind.most);
    Some((skew, format!("{} is {skew:.1?} ahead of {}", ahead.host, behind.host)))
}

fn gap(high: i64, low: i64) -> Duration {
    Duration::from_millis(high.saturating_sub(low).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::super::Verdict;
    use super::*;

    fn verdict(spans: &[(i64, i64)]) -> Option<Verdict> {
        let offset = |&(least, most)| Offset { host: String::new(), least, most };
        let offsets: Vec<_> = spans.iter().map(offset).collect();
        failure(&offsets).or_else(|| advice(&offsets)).map(|finding| finding.verdict)
    }

    #[test]
    fn skew_is_judged_against_the_margins() {
        assert_eq!(verdict(&[(0, 2), (1002, 1004)]), Some(Verdict::Ok));
        assert_eq!(verdict(&[(0, 2), (1003, 1005)]), Some(Verdict::Fail(ErrorKind::Incompatible)));
        assert_eq!(
            verdict(&[(0, 2), (-600, -598), (600, 602)]),
            Some(Verdict::Fail(ErrorKind::Incompatible))
        );
    }

    #[test]
    fn a_slow_round_trip_is_not_skew() {
        assert_eq!(verdict(&[(0, 2), (-1, 9000)]), Some(Verdict::Ok));
    }

    #[test]
    fn one_clock_proves_nothing() {
        assert_eq!(verdict(&[(0, 2)]), None);
    }
}
