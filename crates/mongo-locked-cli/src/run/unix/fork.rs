//! A copy of this process that runs one function.
//!
//! To start our program anew would need no `unsafe`. But under Node that is a second start of Node, from files
//! that the command itself may have replaced, as `npm ci` does.
//!
//! The copy has only the thread that made it, and any lock that another thread held stays locked for ever. So the function
//! must keep away from tokio, the engine and the standard streams. It may allocate, since the C library makes its
//! allocator safe across a fork, and it may read the environment, which nothing here writes.

#![expect(unsafe_code, reason = "no safe call forks, masks signals or closes a descriptor by its number")]

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;
use std::{fs, io, mem};

use libc::{SIGCHLD, c_int, sigset_t};
use rustix::process::{Pid, Resource, Rlimit, getpid, getrlimit, setrlimit};

use super::signals::FORWARDED;

/// The process that was copied, for a signal's handler to read.
static ORIGINAL: AtomicI32 = AtomicI32::new(0);

/// The limit on open files that this process was given, once it has raised that.
static GIVEN_OPEN_FILES: OnceLock<Rlimit> = OnceLock::new();

/// Each command that runs takes about ten descriptors, and the usual limit is 1,024. The commands still inherit that one.
pub fn allow_many_commands() {
    let given = GIVEN_OPEN_FILES.get_or_init(|| getrlimit(Resource::Nofile));
    setrlimit(Resource::Nofile, Rlimit { current: given.maximum, ..*given }).unwrap_or_default();
}

/// What only the copy may do. Signals are blocked there, except for those that end a [`sleep`](Self::sleep).
pub struct Forked {
    /// The mask from before the fork, which a command should inherit.
    given_mask: sigset_t,
}

/// Runs `function` in a new process, which exits when that returns.
pub fn fork(function: impl FnOnce(&Forked)) -> io::Result<Pid> {
    ORIGINAL.store(getpid().as_raw_nonzero().get(), Ordering::Relaxed);
    // Blocked before the fork, or the copy could run one of our handlers.
    let given_mask = set_mask(&all_signals());
    // SAFETY: the copy keeps to what the module's comment allows, and never returns into its caller.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let outcome = catch_unwind(AssertUnwindSafe(|| function(&Forked { given_mask })));
        // SAFETY: unlike `exit`, this runs nothing that belongs to the original.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }
    let forked = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    set_mask(&given_mask);
    forked
}

#[expect(clippy::unused_self, reason = "having a `Forked` shows that this is the copy")]
impl Forked {
    /// Starts the copy's one child, and from then on listens for signals. On Linux the child is killed if the copy dies.
    pub fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        let (parent, mask) = (getpid(), self.given_mask);
        let open_files = GIVEN_OPEN_FILES.get().copied();
        let prepare = move || {
            set_mask(&mask);
            open_files.map_or(Ok(()), |limit| setrlimit(Resource::Nofile, limit))?;
            die_with(parent)
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
        let child = command.spawn()?;
        // Only now, since the command must inherit a signal that is ignored.
        let handler: extern "C" fn(c_int) = on_signal;
        for number in FORWARDED.into_iter().chain([SIGCHLD]) {
            // SAFETY: the handler makes only system calls.
            unsafe { libc::signal(number, handler as libc::sighandler_t) };
        }
        Ok(Pid::from_child(&child))
    }

    /// Ends early when `input` can be read or a child ends, even one that has ended since the last sleep. Meanwhile, a
    /// signal that the original forwards is passed to it, so that a command's `kill $PPID` reaches `mongo-locked`.
    pub fn sleep(&self, input: BorrowedFd, at_most: Duration) {
        let mut mask = all_signals();
        let timeout = libc::timespec {
            tv_sec: at_most.as_secs().try_into().unwrap_or_default(),
            tv_nsec: i32::try_from(at_most.subsec_nanos()).unwrap_or_default().into(),
        };
        for number in FORWARDED.into_iter().chain([SIGCHLD]) {
            // SAFETY: the set is valid.
            unsafe { libc::sigdelset(&raw mut mask, number) };
        }
        poll_with_mask(input.as_raw_fd(), &timeout, &mask);
    }

    /// For a descriptor that belongs to the original, whose owner is never dropped here.
    pub fn close(&self, descriptor: RawFd) {
        // SAFETY: none of the original's code runs in the copy, so nothing will use the descriptor.
        unsafe { libc::close(descriptor) };
    }

    pub fn close_all_but(&self, kept: &[RawFd]) {
        let listing = fs::read_dir(if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" });
        let numbers = listing.into_iter().flatten().flatten();
        let listed = numbers.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        // The standard streams are named in case there is no listing.
        let open: BTreeSet<RawFd> = listed.chain(0..=2).collect();
        open.into_iter().filter(|open| !kept.contains(open)).for_each(|open| self.close(open));
    }

    /// Changes what `ps` shows, where the system allows that.
    pub fn rename(&self, name: &str) {
        if cfg!(target_os = "linux") {
            drop(fs::write("/proc/self/comm", name));
            overwrite_arguments(name);
        }
    }
}

/// Linux reads a process's command line from that process's own memory, between two addresses in its status.
fn overwrite_arguments(name: &str) -> Option<()> {
    /// Where `arg_start` is among the fields that follow the name.
    const ARG_START: usize = 45;

    let status = fs::read_to_string("/proc/self/stat").ok()?;
    let mut fields = status.rsplit_once(") ")?.1.split(' ').skip(ARG_START);
    let mut address = || fields.next()?.parse::<u64>().ok();
    let (start, end) = (address()?, address()?);
    let mut line = vec![0; end.checked_sub(start)?.try_into().ok()?];
    line.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
    fs::File::options().write(true).open("/proc/self/mem").ok()?.write_all_at(&line, start).ok()
}

#[cfg(target_os = "linux")]
fn poll_with_mask(input: RawFd, timeout: &libc::timespec, mask: &sigset_t) {
    let mut wanted = libc::pollfd { fd: input, events: libc::POLLIN, revents: 0 };
    // SAFETY: each pointer is to one valid value.
    unsafe { libc::ppoll(&raw mut wanted, 1, timeout, mask) };
}

/// macOS has no `ppoll`. A descriptor that is too high for `pselect` is left to the timeout.
#[cfg(not(target_os = "linux"))]
fn poll_with_mask(input: RawFd, timeout: &libc::timespec, mask: &sigset_t) {
    let fits = usize::try_from(input).is_ok_and(|input| input < libc::FD_SETSIZE);
    // SAFETY: all zeroes is an empty set, the descriptor fits into it, and each pointer is valid or may be null.
    unsafe {
        let mut wanted: libc::fd_set = mem::zeroed();
        if fits {
            libc::FD_SET(input, &raw mut wanted);
        }
        let (count, none) = (if fits { input + 1 } else { 0 }, std::ptr::null_mut());
        libc::pselect(count, &raw mut wanted, none, none, timeout, mask);
    }
}

extern "C" fn on_signal(number: c_int) {
    let original = ORIGINAL.load(Ordering::Relaxed);
    // SAFETY: a handler may make both calls. While the original is our parent, its id is nobody else's.
    unsafe {
        if number != SIGCHLD && libc::getppid() == original {
            libc::kill(original, number);
        }
    }
}

fn all_signals() -> sigset_t {
    // SAFETY: all zeroes is a valid set, and the call only fills it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&raw mut set);
        set
    }
}

/// Gives the mask that this thread had.
fn set_mask(mask: &sigset_t) -> sigset_t {
    let mut previous = *mask;
    // SAFETY: both pointers are to valid sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &raw mut previous) };
    previous
}

#[cfg(target_os = "linux")]
fn die_with(parent: Pid) -> io::Result<()> {
    use rustix::process::{Signal, getppid, set_parent_process_death_signal};

    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have died before the request.
    if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
}

#[cfg(not(target_os = "linux"))]
#[expect(clippy::unnecessary_wraps, reason = "it is the same call as on Linux")]
fn die_with(_: Pid) -> io::Result<()> {
    Ok(())
}
