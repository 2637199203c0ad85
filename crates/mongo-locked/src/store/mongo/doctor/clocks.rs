//! Do the servers' clocks agree? After a failover, one judges the leases that another stamped.

use std::time::Duration;

use futures_util::future::join_all;
use mongodb::bson::{Document, doc};
use mongodb::options::ServerAddress;

use super::{Check, Finding, MongoStore, Settings, Topology, connect_with, documents, members};
use crate::clock;
use crate::error::{ErrorKind, Result};
use crate::rules::limits::DEFAULT_TTL;
use crate::rules::time::{Moment, millis};
use crate::rules::timeline::{margin, waiting_term};

const CHECK: Check = Check("clocks");
const SAMPLES: usize = 5;

/// A server's clock minus our monotonic one, in milliseconds. A round trip leaves it uncertain.
#[derive(Debug)]
struct Offset {
    host: String,
    least: i64,
    most: i64,
}

pub(super) async fn check(store: &MongoStore, settings: &Settings, hello: &Document) -> Vec<Finding> {
    let hosts = match store.topology {
        Topology::Standalone => Vec::new(),
        Topology::ReplicaSet => members(hello).map(str::to_owned).collect(),
        Topology::Sharded => match cluster_hosts(settings).await {
            Ok(hosts) => hosts,
            Err(error) => return vec![CHECK.unknown(&error, "listShards")],
        },
    };
    if hosts.len() < 2 {
        return vec![CHECK.ok("one server, so one clock")];
    }
    let (mut offsets, mut findings) = (Vec::new(), Vec::new());
    for (host, offset) in hosts.iter().zip(join_all(hosts.iter().map(|host| measure(settings, host))).await) {
        match offset {
            Ok(offset) => offsets.push(offset),
            Err(error) => findings.push(CHECK.warn(
                format_args!("{host} was not checked: {error}"),
                "bring it back, or run doctor from a host that reaches it",
            )),
        }
    }
    judge(&offsets).into_iter().chain(findings).collect()
}

/// The routers, by whose clocks `status` reads, and the members of every shard.
async fn cluster_hosts(settings: &Settings) -> Result<Vec<String>> {
    let admin = connect_with(settings, |settings| settings.database = "admin".into()).await?;
    let reply = admin.connection.run(doc! { "listShards": 1 }).await?;
    // Each reads "set/host,host".
    let shards =
        documents(&reply, "shards").filter_map(|shard| shard.get_str("host").ok()?.rsplit('/').next());
    let routers = settings.options.hosts.iter().map(ToString::to_string);
    Ok(routers.chain(shards.flat_map(|hosts| hosts.split(',').map(str::to_owned))).collect())
}

async fn measure(settings: &Settings, host: &str) -> Result<Offset> {
    let address = ServerAddress::parse(host).map_err(|error| super::super::failure::of_driver(&error))?;
    let server = connect_with(settings, |Settings { options, .. }| {
        options.hosts = vec![address];
        options.direct_connection = Some(true);
        options.load_balanced = None;
        options.srv_max_hosts = None;
        // `hello` needs none, and a shard does not know the cluster's users.
        options.credential = None;
    })
    .await?;
    let now = || millis(clock::now() - Moment::ORIGIN);
    let mut offset = Offset { host: host.to_owned(), least: i64::MIN, most: i64::MAX };
    for _ in 0..SAMPLES {
        let (sent, time, received) = (now(), server.now().await?.0, now());
        // Both clocks are cut to whole milliseconds.
        offset.least = offset.least.max(time.saturating_sub(received + 1));
        offset.most = offset.most.min(time.saturating_sub(sent - 1));
    }
    Ok(offset)
}

/// Only skew that the round trips cannot explain counts against the servers.
fn judge(offsets: &[Offset]) -> Option<Finding> {
    let ahead = offsets.get(1).and(offsets.iter().max_by_key(|offset| offset.least))?;
    let behind = offsets.iter().min_by_key(|offset| offset.most)?;
    let gap = |high: i64, low| Duration::from_millis(high.saturating_sub(low).try_into().unwrap_or_default());
    let skew = gap(ahead.least, behind.most);
    let detail = format!("{} is {skew:.1?} ahead of {}", ahead.host, behind.host);
    let fix = "synchronise the servers' clocks with NTP";
    let (widest, after_waiting) = (margin(Duration::MAX), margin(waiting_term(DEFAULT_TTL)));
    Some(if skew > widest {
        let detail =
            format!("{detail}, beyond the widest margin of {widest:?}; a failover can give two holders");
        CHECK.fail(ErrorKind::Incompatible, detail, fix)
    } else if skew > after_waiting {
        let detail =
            format!("{detail}, beyond the {after_waiting:?} margin of a lease that has just left the queue");
        CHECK.warn(detail, fix)
    } else {
        let (highest, lowest) =
            (offsets.iter().map(|o| o.most).max()?, offsets.iter().map(|o| o.least).min()?);
        let (count, bound) = (offsets.len(), gap(highest, lowest));
        CHECK.ok(format_args!("{count} servers agree within {bound:?}; the margin is a fifth of the TTL"))
    })
}

#[cfg(test)]
mod tests {
    use super::super::Verdict;
    use super::*;

    fn verdict(spans: &[(i64, i64)]) -> Option<Verdict> {
        let offset = |&(least, most)| Offset { host: String::new(), least, most };
        judge(&spans.iter().map(offset).collect::<Vec<_>>()).map(|finding| finding.verdict)
    }

    #[test]
    fn skew_is_judged_against_the_margins() {
        assert_eq!(verdict(&[(0, 2), (1002, 1004)]), Some(Verdict::Ok));
        assert_eq!(verdict(&[(0, 2), (1003, 1005)]), Some(Verdict::Warn));
        assert_eq!(
            verdict(&[(0, 2), (-3000, -2998), (2100, 2102)]),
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
