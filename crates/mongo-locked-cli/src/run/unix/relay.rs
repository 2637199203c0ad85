//! Passing a command's output on, without waiting for the descendants that have inherited its pipe.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

use super::fork::fork;
use crate::run::tee::Tee;

/// What `ps` shows for the process that passes on the output of a command's leftovers.
const NAME: &str = "lock-output";

/// Our stdout, and our stderr unless that is the same file. Two pipes into one file would mix up the order of the lines.
pub fn output_streams() -> io::Result<(File, Option<File>)> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let identity = |file: &File| file.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
    let is_apart = identity(&stdout)? != identity(&stderr)?;
    Ok((stdout, is_apart.then_some(stderr)))
}

/// Copies all that is written to `source` until `ended` closes.
#[expect(clippy::needless_pass_by_value, reason = "the command must see its pipe close if a write fails")]
pub fn relay(source: PipeReader, mut tee: Tee, ended: PipeReader) -> io::Result<()> {
    loop {
        let mut pipes = [&source, &ended].map(|pipe| PollFd::new(pipe, PollFlags::IN));
        retry_on_intr(|| poll(&mut pipes, None))?;
        // Counted after the poll, so if the command has ended, these bytes include its last.
        let waiting = ioctl_fionread(&source)?;
        io::copy(&mut (&source).take(waiting), &mut tee)?;
        if is_finished(&source)? {
            return tee.flush();
        }
        if !pipes[1].revents().is_empty() {
            tee.flush()?;
            leave_behind(&source, tee.alone());
            return Ok(());
        }
    }
}

/// Whether the pipe is empty and has no writer.
fn is_finished(pipe: &PipeReader) -> io::Result<bool> {
    let mut polled = [PollFd::new(pipe, PollFlags::IN)];
    retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())))?;
    Ok(polled[0].revents().contains(PollFlags::HUP) && ioctl_fionread(pipe)? == 0)
}

/// What the command has left running would die of SIGPIPE once we exit, so a process of its own reads on for as long
/// as the pipe has a writer.
fn leave_behind(mut source: &PipeReader, mut tee: Tee) {
    // The command has done its work, which a failure to fork does not undo.
    drop(fork(|process| {
        process.close_all_but(&[source.as_raw_fd(), tee.stream.as_raw_fd()]);
        process.rename(NAME);
        drop(io::copy(&mut source, &mut tee).and_then(|_| tee.flush()));
    }));
}
