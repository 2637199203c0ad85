//! What the command says about its arguments.

#![allow(clippy::unwrap_used, reason = "a test may fail this way")]

use std::fmt::Write;
use std::process::Command;
use std::sync::LazyLock;

use mongo_locked_rig::Topology;

static SERVER: LazyLock<String> = LazyLock::new(|| Topology::Standalone.fresh_uri());

/// Arguments are separated by `|`. Returns the exit code, and stdout followed by stderr.
fn cli(uri: &str, args: &str) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_mongo-locked"))
        .args(args.split('|').filter(|_| !args.is_empty()))
        .envs([("MONGO_LOCKED_URI", uri), ("NO_COLOR", "1"), ("COLUMNS", "100")])
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_help_is_as_listed() {
    let mut listing = String::new();
    for command in [
        "",
        "run|",
        "schedule|",
        "crontab|",
        "elect|",
        "acquire|",
        "extend|",
        "release|",
        "watch|",
        "jobs|",
        "pause|",
        "unpause|",
        "trigger|",
        "retire|",
        "metrics|",
        "history|",
        "list|",
        "status|",
        "revoke|",
        "doctor|",
        "completions|",
    ] {
        let (code, help) = cli("memory://secret", &format!("{command}--help"));
        assert_eq!(code, 0);
        writeln!(listing, "$ mongo-locked {}--help\n{help}", command.replace('|', " ")).unwrap();
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/help.txt");
    if std::env::var_os("UPDATE_LISTINGS").is_some() {
        std::fs::write(path, &listing).unwrap();
    }
    let listed = std::fs::read_to_string(path).unwrap();
    assert!(listing == listed, "if this is intended, run again with UPDATE_LISTINGS=1:\n{listing}");
}

#[test]
fn a_mistake_exits_64_and_says_what_is_valid() {
    for (args, expected) in [
        ("", "Commands:"),
        ("lst", "'list'"),
        ("run|job|--tll|5|--|true", "'--ttl'"),
        ("run|job|true", "-- <COMMAND>..."),
        ("run|job|--", "<COMMAND>..."),
        ("run||--|true", "name must be 1 to 512 bytes"),
        ("run|job|--ttl|0|--|true", "ttl must be at least 100ms"),
        ("run|job|--ttl|31d|--|true", "ttl must be at most 30 days, not 31 days\n"),
        ("run|job|--ttl|2592090|--|true", "ttl must be at most 30 days, not 30 days 1m 30s\n"),
        ("schedule|job|@daily|--catch-up|never|--|true", "or forever"),
        ("pause|job|--until|2030-01-31 12:00", "a time with its zone"),
        ("run|job|--keep|--|true", "--resume"),
        ("run|job|--resume|--|true", "MONGO_LOCKED_HANDLE"),
        ("run|job|--wait|never|--|true", "or forever"),
        ("run|job|--limit|201|--|true", "1..=200"),
        ("run|job|--limit|2|--shared|--|true", "cannot be used with"),
        ("run|job|--every|1h|--remember|1h|--|true", "cannot be used with"),
        ("run|job|--busy-exit|256|--|true", "0..=255"),
        ("revoke|job", "--token <TOKEN>"),
        ("revoke|job|--token|1|--note|", "note must be 1 to 512 bytes"),
        ("list|--database|a.b", "database must be"),
        ("list|--uri|http://example", "mongodb://"),
        ("doctor|--uri|memory://", "no server to examine"),
    ] {
        let (code, said) = cli(&SERVER, args);
        assert!(code == 64 && said.contains(expected), "{args}: {code} {said}");
    }
}

#[test]
fn durations_are_read_as_people_type_them() {
    // The refusal of a short TTL shows how it was read.
    for (text, read) in [("0", "0s"), ("50ms", "50ms"), (" 50 MS ", "50ms"), ("0.05s", "50ms")] {
        let (_, said) = cli(&SERVER, &format!("run|job|--ttl|{text}|--|true"));
        assert!(said.ends_with(&format!("not {read}\n")), "{text}: {said}");
    }
    // A bare number is seconds, so 30 days is the last that passes.
    assert_eq!(cli(&SERVER, "run|job|--ttl|2592001|--|no-such-program").0, 64);
    for text in
        ["2592000", " 90 ", "1.5s", "5 min", "5m", "5 Minutes", "1h30m", "1H 30M", "2 days", "1hr", "1w"]
    {
        // Each has a job of its own, since a run with --every uses up an attempt.
        let args = format!(
            "run|({text})|--ttl|{text}|--wait|{text}|--every|{text}|--max-hold|{text}|--|no-such-program"
        );
        assert_eq!(cli(&SERVER, &args).0, 127, "{text}");
    }
    for text in
        ["", "-5", "-5s", "1.5", "1,5s", "1:30", "1h30", "5 bananas", "forever", "99999999999999999999"]
    {
        let (code, said) = cli(&SERVER, &format!("run|job|--ttl|{text}|--|true"));
        assert!(code == 64 && said.contains("500ms, 1.5s, 5 min, 1h30m"), "{text}: {said}");
    }
}

#[test]
fn the_longest_durations_overflow_nothing() {
    let args = format!("run|patient|--wait|{0}|--max-hold|{0}|--|no-such-program", u64::MAX);
    assert_eq!(cli(&SERVER, &args).0, 127);
}

#[test]
fn a_misplaced_uri_keeps_its_password() {
    let uri = "mongodb://ann:hunter2@127.0.0.1/app";
    for args in ["URI", "doctor|URI", "run|job|--ttl=URI|--|true", "status|job|URI", "run|misplaced|--|URI"] {
        let (code, said) = cli(&SERVER, &args.replace("URI", uri));
        assert!(code != 0 && said.contains("127.0.0.1") && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_refused_argument_is_shown_as_text() {
    for args in ["TEXT", "list|--TEXT", "status|job|TEXT", "run|job|--limit|TEXT|--|true"] {
        let (code, said) = cli(&SERVER, &args.replace("TEXT", "3\x1b[2J\r\u{202e}"));
        assert!(code == 64 && said.contains(r"3\u{1b}[2J\r\u{202e}") && !said.contains('\r'), "{said:?}");
    }
}

#[test]
fn an_oversize_argument_is_refused_in_few_words() {
    // Linux passes no argument of more than 128 KiB, and Windows no command line of more than 32.
    let long = "ab ".repeat(10_000);
    for (args, expected) in [
        ("LONG", 64),
        ("list|LONG", 64),
        ("list|--LONG", 64),
        ("list|--json=LONG", 64),
        ("list|--timeout|LONG", 64),
        ("list|--database|LONG", 64),
        ("list|--uri|mongodb://127.0.0.1/?LONG=1", 64),
        ("status|LONG", 64),
        ("status|job|LONG", 64),
        ("status|job|mongodb://ann:hunter2DIGITS@127.0.0.1", 64),
        ("completions|LONG", 64),
        ("revoke|job|--token|LONG", 64),
        ("run|job|--ttl|DIGITSM|--|true", 64),
        ("run|LONG\r|--|true", 64),
        ("run|job|--holder|LONG|--|true", 64),
        ("run|oversize|--|/LONG", 126),
    ] {
        let (code, said) = cli(&SERVER, &args.replace("LONG", &long).replace("DIGITS", &"1".repeat(30_000)));
        assert!(
            code == expected && said.len() < 1000 && !said.contains("hunter2"),
            "{args}: {code} {said:.300}"
        );
    }
}

#[test]
fn without_a_uri_it_exits_78() {
    for args in ["run|job|--|true", "list", "status|job", "revoke|job|--token|1", "doctor"] {
        let (code, said) = cli("", args);
        assert!(code == 78 && said.contains("MONGO_LOCKED_URI"), "{args}: {said}");
    }
}

#[test]
fn completions_cover_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let (code, script) = cli("", &format!("completions|{shell}"));
        assert!(code == 0 && script.contains("busy-exit"), "{shell}");
    }
}
