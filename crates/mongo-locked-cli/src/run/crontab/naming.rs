//! The name of a job that has none but its command.
//!
//! A name is stored, shown and sent to Prometheus, so it stops before anything that may be a secret. A digest then tells apart
//! the commands that start alike. Hosts must agree on these names, so the way that they are made must never change.

use sha2::{Digest, Sha256};

const MAX_BYTES: usize = 200;
/// A run of letters and digits that is this long is more likely a key than a word.
const KEY_LENGTH: usize = 20;
const TELLING_WORDS: [&str; 9] = ["pass", "pwd", "secret", "token", "key", "auth", "cred", "user", "cookie"];
/// Those with which the usual clients take a password, or a header that has one.
const TELLING_FLAGS: [&str; 5] = ["-p", "-P", "-u", "-a", "-H"];

pub(super) fn name_of(command: &str) -> String {
    let words: Vec<&str> = command.split_whitespace().collect();
    let is_assignment = |word: &&str| word.contains('=') && !word.contains(['"', '\'', '\\', '(', '`']);
    let mut shown = Vec::new();
    for word in words.iter().copied().skip_while(is_assignment) {
        if word.contains("://") || may_tell(word) {
            shown.extend(host_of(word));
            break;
        }
        shown.push(word);
    }
    let (whole, shown) = (words.join(" "), shown.join(" "));
    if shown == whole && whole.len() <= MAX_BYTES {
        return whole;
    }
    let digest = Sha256::digest(&whole).iter().take(4).fold(0, |digest, byte| digest << 8 | u32::from(*byte));
    let start = shown[..shown.floor_char_boundary(MAX_BYTES)].trim_end();
    format!("{} #{digest:08x}", if start.is_empty() { "job" } else { start })
}

fn may_tell(word: &str) -> bool {
    let (lower, is_setting) = (word.to_lowercase(), word.starts_with('-') || word.contains(['=', ':']));
    let is_key = |run: &str| run.len() >= KEY_LENGTH && run.contains(|c: char| c.is_ascii_digit());
    (is_setting && TELLING_WORDS.iter().any(|telling| lower.contains(telling)))
        || word.split_once('=').is_some_and(|(_, value)| value.starts_with(['"', '\'']))
        || TELLING_FLAGS.iter().any(|flag| word.starts_with(flag))
        || word.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').any(is_key)
}

/// A URL's path may be its secret, as that of a webhook is.
fn host_of(word: &str) -> Option<&str> {
    let (_, rest) = word.split_once("://")?;
    rest.split(['/', '?', '#', '"', '\'']).next().filter(|host| !host.is_empty() && !rest.contains('@'))
}

#[cfg(test)]
mod tests {
    use super::name_of;

    #[test]
    fn a_name_stops_before_a_secret() {
        for (command, start) in [
            ("PGPASSWORD=hunter2 pg_dump app", "pg_dump app"),
            ("A='hunter2 hunter2' backup", "job"),
            ("cd /srv && API_KEY=hunter2 ./sync", "cd /srv &&"),
            ("mysqldump -phunter2 app", "mysqldump"),
            ("curl -s -u admin:hunter2 localhost", "curl -s"),
            ("restic backup --password hunter2", "restic backup"),
            ("curl -s https://hooks.example/hunter2", "curl -s hooks.example"),
            ("mongodump --uri=mongodb://ann:hun/ter2@db/app", "mongodump"),
            ("notify hunter2hunter2hunter2", "notify"),
        ] {
            assert_eq!(name_of(command).split_once(" #").map(|(start, _)| start), Some(start), "{command}");
        }
        assert_eq!(name_of("./report.sh\t --all > /dev/null 2>&1"), "./report.sh --all > /dev/null 2>&1");
        assert_eq!(name_of(&"é".repeat(300)).len(), 210);
    }
}
