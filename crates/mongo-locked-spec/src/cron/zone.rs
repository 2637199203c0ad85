//! Time zones by name, whether that is an option or comes before the expression.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

/// Far more than any zone's name needs, and little enough to quote in a message.
const MAX_BYTES: usize = 100;

/// More changes of the clocks than any zone has had.
const MAX_CHANGES: usize = 500;

pub(crate) fn find(name: &str) -> Result<TimeZone, String> {
    // Never the system's files: an image may have none, and two hosts' may differ.
    static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

    if name.len() > MAX_BYTES {
        return Err(format!("time zone must be at most {MAX_BYTES} bytes long, not {}", name.len()));
    }
    let zone = ZONES.get(name.trim()).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| {
        format!("time zone {name:?} is unknown; give an IANA name, such as Europe/Paris or UTC")
    })
}

/// Gives `cron` without any `CRON_TZ=Zone` before it, and the zone that this or the option names.
pub(crate) fn split<'a>(cron: &'a str, option: Option<&str>) -> Result<(&'a str, Option<TimeZone>), String> {
    let given = option.map(find).transpose()?;
    let (word, rest) = cron.trim_start().split_once(char::is_whitespace).unwrap_or((cron.trim_start(), ""));
    let is_prefix = |key: &str| ["CRON_TZ", "TZ"].iter().any(|known| key.eq_ignore_ascii_case(known));
    let Some((key, name)) = word.split_once('=').filter(|(key, _)| is_prefix(key)) else {
        return Ok((cron, given));
    };
    let name = name.trim_matches(['"', '\'']);
    let zone = find(name).map_err(|complaint| format!("cron starts with {key}=, whose {complaint}"))?;
    match option.zip(given) {
        Some((option, given)) if !is_same(&zone, &given) => Err(format!(
            "time zone {option:?} disagrees with {key}={name} in the cron expression; remove one"
        )),
        _ => Ok((rest, Some(zone))),
    }
}

/// A zone can have several names, such as `UTC` and `Etc/UTC`.
fn is_same(one: &TimeZone, other: &TimeZone) -> bool {
    let offsets = |zone: &TimeZone| {
        let changes = zone.following(Timestamp::MIN).map(|change| (change.timestamp(), change.offset()));
        (zone.to_offset(Timestamp::MIN), changes.take(MAX_CHANGES).collect::<Vec<_>>())
    };
    one == other || offsets(one) == offsets(other)
}
