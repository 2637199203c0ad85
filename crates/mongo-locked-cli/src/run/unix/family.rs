//! Finding a command's descendants, whatever process group or session they have moved to.

use std::collections::{HashMap, HashSet};
use std::sync::Once;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, WaitId, WaitIdOptions, getpid, getrlimit, setrlimit, waitid};
use sysinfo::{ProcessRefreshKind, RefreshKind, System};

pub struct Family {
    /// The members last seen, who stay members when their parent dies.
    members: HashSet<Pid>,
    /// Whether orphans become our children.
    adopts: bool,
}

struct Process {
    pid: Pid,
    /// macOS does not tell the parent of another user's process.
    parent: Option<Pid>,
}

impl Family {
    /// Call this before the command starts.
    pub fn expecting() -> Self {
        Self { members: HashSet::new(), adopts: adopt_orphans() }
    }

    pub fn add(&mut self, pid: Pid) {
        self.members.insert(pid);
    }

    /// Where orphans go to `init`, they can be found only if they were seen before their parent died.
    pub fn note_descendants(&mut self) {
        if !self.adopts {
            self.living(|_| true);
        }
    }

    /// Parents come before their children, so that a shell is signalled before it can start its next step. Where orphans
    /// become our children, `is_member` says which of those belong to the command.
    pub fn living(&mut self, is_member: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let (us, mut living, mut children) = (getpid(), Vec::new(), HashMap::<_, Vec<Pid>>::new());
        for Process { pid, parent } in processes() {
            let is_root = if self.adopts {
                parent == Some(us) && is_member(pid)
            } else {
                self.members.contains(&pid) && parent.is_none_or(|parent| !self.members.contains(&parent))
            };
            if is_root { &mut living } else { children.entry(parent).or_default() }.push(pid);
        }
        let mut visited = 0;
        while let Some(member) = living.get(visited) {
            living.extend(children.remove(&Some(*member)).unwrap_or_default());
            visited += 1;
        }
        self.members = living.iter().copied().collect();
        living
    }
}

#[cfg(target_os = "linux")]
fn adopt_orphans() -> bool {
    rustix::process::set_child_subreaper(Some(getpid())).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn adopt_orphans() -> bool {
    false
}

pub fn children() -> HashSet<Pid> {
    // Usually there are none, which can be learnt without a look at every process.
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if matches!(waitid(WaitId::All, peek), Err(Errno::CHILD)) {
        return HashSet::new();
    }
    let ours = processes().into_iter().filter(|process| process.parent == Some(getpid()));
    ours.map(|process| process.pid).collect()
}

/// Zombies count: a process whose first thread has ended looks like one, and real ones are soon reaped.
fn processes() -> Vec<Process> {
    static SET_UP: Once = Once::new();

    SET_UP.call_once(spare_open_files);
    // Linux would list threads as children too, and a signal to one of ours would end this process.
    let only_parents = ProcessRefreshKind::nothing().without_tasks();
    let system = System::new_with_specifics(RefreshKind::nothing().with_processes(only_parents));
    let convert = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32().try_into().ok()?);
    let read = |process: &sysinfo::Process| {
        Some(Process { pid: convert(process.pid())?, parent: process.parent().and_then(convert) })
    };
    system.processes().values().filter_map(read).collect()
}

/// On Linux `sysinfo` keeps a file open for each process, and on first use raises the limit on open files to make room.
/// The command must inherit the limit that we were given, so this turns the first off and undoes the second.
fn spare_open_files() {
    let given = getrlimit(Resource::Nofile);
    if sysinfo::set_open_files_limit(0) {
        setrlimit(Resource::Nofile, given).unwrap_or_default();
    }
}
