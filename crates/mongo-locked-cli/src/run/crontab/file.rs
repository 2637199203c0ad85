//! Reading a crontab, and refusing it whole if any line is bad.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use mongo_locked::Error;
use mongo_locked_spec::cron::{Timetable, check_zone};
use mongo_locked_spec::limits;

use super::line::{Line, split_input};
use super::naming::name_of;
use crate::exit::{self, Exit, Outcome};
use crate::name;
use crate::run::program;
use crate::show::{say, shortened};

const MAX_BYTES: u64 = 1 << 20;
/// A file that is no crontab has a fault on every line.
const MAX_FAULTS: usize = 20;

type Variables = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Job {
    pub name: String,
    pub timetable: Timetable,
    pub script: String,
    pub input: String,
    /// Those that are set above its line. Jobs with none between them share one copy.
    pub variables: Rc<Variables>,
}

#[derive(Default)]
struct Reader {
    jobs: Vec<Job>,
    variables: Rc<Variables>,
    /// For the next job.
    name: Option<String>,
    /// The line of each name.
    lines: HashMap<String, usize>,
    /// The text of /etc/passwd, where there is one.
    users: String,
}

impl Job {
    pub fn shell(&self) -> &str {
        given(&self.variables, "SHELL").unwrap_or("/bin/sh")
    }
}

/// Says what is wrong with each bad line, and then fails.
pub(super) fn read(path: &Path) -> Outcome<Vec<Job>> {
    let (file, mut bytes) = (shortened(&path.to_string_lossy()), Vec::new());
    File::open(path)
        .and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Exit::new(exit::NO_SUCH_THING, format_args!("cannot read {file}: {error}")))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Exit::new(
            exit::USAGE,
            format_args!("{file} is over 1 MB, which is the most that a crontab may be"),
        ));
    }
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    let mut reader =
        Reader { users: fs::read_to_string("/etc/passwd").unwrap_or_default(), ..Reader::default() };
    // Files that have been joined have a byte order mark at the start of each.
    let lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}')));
    let faults = lines.filter_map(|(number, line)| Some((number, reader.add(number, line).err()?)));
    if faults
        .take(MAX_FAULTS)
        .inspect(|(number, cause)| say(format_args!("{file}:{number}: {cause}")))
        .count()
        > 0
    {
        return Err(Exit::quietly(exit::USAGE));
    }
    if reader.jobs.iter().any(|job| given(&job.variables, "MAILTO").is_some()) {
        say(format_args!(
            "warning: {file} sets MAILTO, but no mail is sent: each job's output is printed here"
        ));
    }
    Ok(reader.jobs)
}

impl Reader {
    fn add(&mut self, number: usize, line: &str) -> Result<(), String> {
        match Line::read(line).inspect_err(|_| self.name = None)? {
            Line::Blank => {}
            Line::DisabledJob => self.name = None,
            Line::Name(name) => {
                limits::check_text("the name", name).map_err(|invalid| Error::from(invalid).to_string())?;
                name::check(name).map_err(|exit| exit.to_string())?;
                self.name = Some(name.to_owned());
            }
            Line::Variable(name, value) => {
                match name {
                    _ if value.is_empty() => {}
                    "CRON_TZ" => check_zone(value)?,
                    "SHELL" => program::check(OsStr::new(value)).map_err(|exit| exit.to_string())?,
                    _ => {}
                }
                Rc::make_mut(&mut self.variables).insert(name.to_owned(), value.to_owned());
            }
            Line::Job { cron, command } => self.add_job(number, &cron, command)?,
        }
        Ok(())
    }

    fn add_job(&mut self, number: usize, cron: &str, command: &str) -> Result<(), String> {
        let name = self.name.take().unwrap_or_else(|| name_of(command));
        let timetable =
            Timetable::on_host(cron, given(&self.variables, "CRON_TZ"), None).map_err(|cause| {
                cause.replace(
                    "as an option or after CRON_TZ= at the start of the expression",
                    "as CRON_TZ= on a line above",
                )
            })?;
        if let Some(user) = user_column(command, &self.users, &self.variables) {
            return Err(format!(
                "{user:?} is a user, and no program on the PATH. If this is the column of users that /etc/crontab has, remove it: \
                every job runs as the user of this process"
            ));
        }
        if let Some(first) = self.lines.insert(name.clone(), number) {
            return Err(format!(
                "the job on line {first} is also called {:?}. Give each its own name, with a line `# name: NAME` above it",
                shortened(&name)
            ));
        }
        let (script, input) = split_input(command);
        self.jobs.push(Job { name, timetable, script, input, variables: self.variables.clone() });
        Ok(())
    }
}

/// A variable that is empty counts as not set.
fn given<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

/// The first word of a command, if that is the sixth field of a system's crontab.
fn user_column<'a>(command: &'a str, users: &str, variables: &Variables) -> Option<&'a str> {
    let (first, _) = command.split_once(char::is_whitespace)?;
    users.lines().find(|user| user.split(':').next() == Some(first))?;
    let path = given(variables, "PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    which::which_in(first, path, ".").is_err().then_some(first)
}
