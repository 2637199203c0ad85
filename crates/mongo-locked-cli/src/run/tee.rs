//! One of our standard streams, and the end of what has been written to it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::label::Label;
use super::termination::POLL;

/// Far more than a history stores, since the library can mask a secret only if it sees where that begins.
const TAIL_BYTES: usize = 64 * 1024;

/// Its clones are the same tail.
#[derive(Clone, Default)]
pub struct Tail(Arc<Mutex<VecDeque<u8>>>);

pub struct Tee {
    pub stream: File,
    pub tail: Tail,
    pub label: Option<Label>,
}

impl Tail {
    pub fn text(&self) -> Option<String> {
        let mut bytes = self.bytes();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes.make_contiguous()).into_owned())
    }

    fn push(&self, chunk: &[u8]) {
        let mut bytes = self.bytes();
        bytes.extend(chunk);
        let excess = bytes.len().saturating_sub(TAIL_BYTES);
        bytes.drain(..excess);
    }

    fn bytes(&self) -> MutexGuard<'_, VecDeque<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tee {
    /// For a copy of this process, where a lock that another thread had would stay taken.
    #[cfg(unix)]
    pub fn alone(self) -> Self {
        let label = self.label.map(|mut label| {
            label.turn = Arc::default();
            label
        });
        Self { stream: self.stream, tail: Tail::default(), label }
    }

    fn send(&mut self, mut rest: &[u8]) -> io::Result<()> {
        let _turn = self.label.as_ref().filter(|_| !rest.is_empty()).map(|label| label.turn.lock());
        while !rest.is_empty() {
            match self.stream.write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => rest = &rest[written..],
                // Any process that shares the stream can make it non-blocking, as Node does with a pipe.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(POLL),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Write for Tee {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        // The tail comes first, so that it has the order in which a reader of both streams saw them.
        self.tail.push(chunk);
        let lines = self.label.as_mut().map(|label| label.lines(chunk));
        self.send(lines.as_deref().unwrap_or(chunk)).map(|()| chunk.len())
    }

    /// Ends a line that has a label and no newline.
    fn flush(&mut self) -> io::Result<()> {
        let rest = self.label.as_mut().map(Label::rest);
        self.send(&rest.unwrap_or_default())
    }
}
