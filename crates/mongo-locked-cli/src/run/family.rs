//! Finding a command's descendants, whatever process group or session they have moved to.

use std::collections::{HashMap, HashSet};

use rustix::process::{Pid, getpid};

pub struct Family {
    /// The members last seen, who stay members when their parent dies.
    members: HashSet<Pid>,
    /// Set where orphans become our children. These children are not the command's: we inherited them across
    /// an `exec`, like the `tee` of a shell's `> >(tee log)`.
    strangers: Option<HashSet<Pid>>,
}

struct Process {
    pid: Pid,
    parent: Pid,
}

impl Family {
    /// Call this before the command starts.
    pub fn expecting() -> Self {
        let ours = || processes().into_iter().filter(|process| process.parent == getpid());
        let strangers = adopt_orphans().then(|| ours().map(|process| process.pid).collect());
        Self { members: HashSet::new(), strangers }
    }

    pub fn add(&mut self, pid: Pid) {
        self.members.insert(pid);
    }

    /// Where orphans go to `init`, they can be found only if they were seen before their parent died.
    pub fn note_descendants(&mut self) {
        if self.strangers.is_none() {
            self.living();
        }
    }

    /// Parents come before their children, so that a shell is signalled before it can start its next step.
    pub fn living(&mut self) -> Vec<Pid> {
        let (us, mut living, mut children) = (getpid(), Vec::new(), HashMap::<Pid, Vec<Pid>>::new());
        for Process { pid, parent } in processes() {
            let is_root = match &self.strangers {
                Some(strangers) => parent == us && !strangers.contains(&pid),
                None => self.members.contains(&pid) && !self.members.contains(&parent),
            };
            if is_root { &mut living } else { children.entry(parent).or_default() }.push(pid);
        }
        let mut visited = 0;
        while let Some(member) = living.get(visited) {
            living.extend(children.remove(member).unwrap_or_default());
            visited += 1;
        }
        self.members = living.iter().copied().collect();
        living
    }
}

impl Process {
    fn parse(pid: &str, parent: &str) -> Option<Self> {
        let parse = |id: &str| Pid::from_raw(id.parse().ok().filter(|id| *id > 0)?);
        Some(Self { pid: parse(pid)?, parent: parse(parent)? })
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

/// Zombies count: a process whose first thread has ended looks like one, and real ones are soon reaped.
fn processes() -> Vec<Process> {
    if cfg!(target_os = "linux") { from_proc() } else { from_ps() }.unwrap_or_default()
}

fn from_proc() -> Option<Vec<Process>> {
    let read = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().into_string().ok().filter(|name| name.parse::<u32>().is_ok())?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // "pid (name) state parent ...", where the name may hold any bytes.
        Process::parse(&pid, String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?)
    };
    Some(std::fs::read_dir("/proc").ok()?.flatten().filter_map(read).collect())
}

fn from_ps() -> Option<Vec<Process>> {
    let ps = std::process::Command::new("/bin/ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output().ok()?;
    let parse = |line: &str| {
        let (pid, parent) = line.trim().split_once(' ')?;
        Process::parse(pid, parent.trim())
    };
    Some(String::from_utf8_lossy(&ps.stdout).lines().filter_map(parse).collect())
}
