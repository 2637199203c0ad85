//! Throwaway MongoDB servers for the Rust tests, run by `serve.mjs`.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a test without its server can only fail"
)]

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};

/// Where a test keeps its locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topology {
    /// The in-process store.
    Memory,
    /// One `mongod`.
    Standalone,
    /// A replica set of one member.
    ReplicaSet,
    /// Two shards behind a `mongos`, with `locks` sharded and its chunks moving.
    Sharded,
}

impl Topology {
    /// The URI of a new database, on a server that this process's tests share. Test commands are on.
    ///
    /// # Panics
    ///
    /// If the server does not start. The reason is on stderr.
    #[must_use]
    pub fn fresh_uri(self) -> String {
        static STANDALONE: LazyLock<Deployment> = LazyLock::new(|| Deployment::start("standalone"));
        static REPLICA_SET: LazyLock<Deployment> = LazyLock::new(|| Deployment::start("replica-set"));
        static SHARDED: LazyLock<Deployment> = LazyLock::new(|| Deployment::start("sharded"));
        static DATABASES: AtomicU64 = AtomicU64::new(0);

        let database = format!("test_{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        match self {
            Self::Memory => format!("memory://{database}"),
            Self::Standalone => STANDALONE.uri(&database),
            Self::ReplicaSet => REPLICA_SET.uri(&database),
            Self::Sharded => {
                SHARDED.shard_locks(&database);
                SHARDED.uri(&database)
            }
        }
    }
}

/// The top of the checkout.
///
/// # Panics
///
/// If this crate has been moved out of `tests/rig`.
#[must_use]
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// Never dropped: `serve.mjs` stops its servers when this process's exit closes its stdin.
struct Deployment {
    uri: String,
    script: Mutex<Child>,
}

impl Deployment {
    fn start(topology: &str) -> Self {
        let mut script = Command::new("node")
            .arg(root().join("tests/rig/serve.mjs"))
            .args([topology, "--test-commands"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the tests need Node.js 20 or later on PATH");
        let uri = read_answer(&mut script)["uri"].as_str().expect("serve.mjs gives a URI first").to_owned();
        Self { uri, script: Mutex::new(script) }
    }

    fn uri(&self, database: &str) -> String {
        self.uri.replacen("/?", &format!("/{database}?"), 1)
    }

    fn shard_locks(&self, database: &str) {
        let mut script = self.script.lock().unwrap();
        writeln!(script.stdin.as_mut().unwrap(), "{database}").expect("serve.mjs is running");
        read_answer(&mut script);
    }
}

fn read_answer(script: &mut Child) -> serde_json::Value {
    let mut line = String::new();
    // The script says one line for each question, so dropping the buffer loses nothing.
    BufReader::new(script.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap_or_else(|_| panic!("serve.mjs failed; its stderr says why"))
}
