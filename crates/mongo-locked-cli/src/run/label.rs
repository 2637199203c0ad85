//! A job's name before each line of its output, where many jobs share one stream.

use std::sync::{Arc, LazyLock, Mutex};

use crate::show::{printable, printable_line};

/// A line that goes on for longer is broken, so that it cannot fill the memory.
const MAX_LINE_BYTES: usize = 64 * 1024;

pub struct Label {
    prefix: String,
    /// On a terminal, no output may move the cursor and so pass for another job's.
    escapes: bool,
    /// The start of a line that has not yet ended.
    pending: Vec<u8>,
    /// Whoever writes has this, since a pipe may split a long write and let another's in between.
    pub turn: Arc<Mutex<()>>,
}

impl Label {
    pub fn new(name: &str, escapes: bool) -> Self {
        static TURN: LazyLock<Arc<Mutex<()>>> = LazyLock::new(Arc::default);

        Self { prefix: format!("[{}] ", printable(name)), escapes, pending: Vec::new(), turn: TURN.clone() }
    }

    /// The lines that `chunk` completes.
    pub fn lines(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.pending.extend(part);
            if part.ends_with(b"\n") || self.pending.len() >= MAX_LINE_BYTES {
                lines.extend(self.rest());
            }
        }
        lines
    }

    /// What there is of the last line, as a whole one.
    pub fn rest(&mut self) -> Vec<u8> {
        let pending = std::mem::take(&mut self.pending);
        let (prefix, line) = (self.prefix.as_bytes(), pending.strip_suffix(b"\n").unwrap_or(&pending));
        match () {
            () if pending.is_empty() => pending,
            () if self.escapes => {
                [prefix, printable_line(String::from_utf8_lossy(line).trim_end()).as_bytes(), b"\n"].concat()
            }
            () => [prefix, line, b"\n"].concat(),
        }
    }
}
