//! `--keep-output` and `crontab`: the command writes to pipes, and we pass everything on and keep the end of it.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter};
use std::process::Command;

use tokio::sync::mpsc;

use super::label::Label;
use super::os;
use super::tee::{Tail, Tee};

pub struct Output {
    /// The relays learn that the command has ended when this closes.
    running: PipeWriter,
    /// Each relay sends its result, and the channel ends with the last of them.
    results: mpsc::UnboundedReceiver<io::Result<()>>,
}

impl Output {
    /// Redirects the command's stdout and stderr.
    pub fn capture(command: &mut Command, tail: &Tail, label: Option<&str>) -> io::Result<Self> {
        let ((ended, running), (sender, results)) = (io::pipe()?, mpsc::unbounded_channel());
        // Each stream has a thread, since a write blocks for as long as its reader likes.
        let relay_to = |stream: File| -> io::Result<PipeWriter> {
            let label = label.map(|name| Label::new(name, stream.is_terminal()));
            let ((source, input), tee) = (io::pipe()?, Tee { stream, tail: tail.clone(), label });
            let (ended, sender) = (ended.try_clone()?, sender.clone());
            let relay = move || sender.send(os::relay(source, tee, ended));
            std::thread::Builder::new().name("output".to_owned()).spawn(relay)?;
            Ok(input)
        };
        let (stdout, stderr) = os::output_streams()?;
        let stdout = relay_to(stdout)?;
        command.stderr(stderr.map_or_else(|| stdout.try_clone(), relay_to)?).stdout(stdout);
        Ok(Self { running, results })
    }

    /// Call this once the command has ended. It waits until all that the command wrote has been passed on.
    pub async fn flush(mut self) -> io::Result<()> {
        drop(self.running);
        let mut flushed = Ok(());
        while let Some(result) = self.results.recv().await {
            // A reader that has left has what it wanted, and the command has seen its own pipe close.
            if !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
                flushed = flushed.and(result);
            }
        }
        flushed
    }
}
