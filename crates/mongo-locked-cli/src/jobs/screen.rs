//! The table of `jobs`, which fits 80 columns.

use std::io::{self, Write};
use std::time::SystemTime;

use anstyle::Style;
use mongo_locked::internal::JobReport;
use mongo_locked::{JobInfo, JobState, PauseInfo, Run, RunOutcome};
use unicode_width::UnicodeWidthStr;

use super::states::{STATES, is_wrong};
use crate::history::end_of;
use crate::show::{BAD, BOLD, DIM, DOUBTFUL, GOOD, PLAIN, between, fitting, printable};

const WIDTH: usize = 80;
const RUNS_SHOWN: usize = 10;
/// What the columns after the name take, with their gaps.
const FIXED_WIDTH: usize = 2 + 7 + 2 + RUNS_SHOWN + 2 + 12 + 2 + 12;
const INDENT: &str = "    ";
/// Of each remark. `history` has the rest.
const MAX_LINES: usize = 2;

/// Since the order is by state, it keeps every job until the end, but only as much of it as is shown.
#[derive(Default)]
pub(super) struct Screen(Vec<Row>);

struct Row {
    state: JobState,
    name: String,
    outcomes: Vec<RunOutcome>,
    last_success: String,
    next_tick: String,
    remarks: Vec<String>,
}

impl Screen {
    pub fn add(&mut self, job: &JobReport) {
        let JobReport { info, now, outcomes, .. } = job;
        let success = info.last_success.as_ref().map(|run| format!("{} ago", between(end_of(run), *now)));
        self.0.push(Row {
            state: info.state,
            name: printable(&info.name),
            outcomes: outcomes[outcomes.len().saturating_sub(RUNS_SHOWN)..].to_vec(),
            last_success: success.unwrap_or_else(|| "never".to_owned()),
            next_tick: info
                .next_tick
                .map_or_else(|| "-".to_owned(), |tick| format!("in {}", between(*now, tick))),
            remarks: remarks(job).flat_map(|remark| wrapped(&remark)).collect(),
        });
    }

    pub fn write(mut self, out: &mut impl Write) -> io::Result<()> {
        let Some(longest) = self.0.iter().map(|row| row.name.width()).max() else { return Ok(()) };
        let width = longest.clamp("NAME".len(), WIDTH - FIXED_WIDTH);
        writeln!(
            out,
            "{BOLD}{:width$}  STATE    {:RUNS_SHOWN$}  LAST SUCCESS  NEXT{BOLD:#}",
            "NAME", "RUNS"
        )?;
        self.0.sort_by_key(|row| STATES.iter().position(|state| *state == row.state));
        self.0.iter().try_for_each(|row| row.write(out, width))
    }
}

impl Row {
    fn write(&self, out: &mut impl Write, width: usize) -> io::Result<()> {
        let Self { state, name, outcomes, last_success, next_tick, remarks } = self;
        // A name is never cut, since it has to be pasted into the next command.
        match width.checked_sub(name.width()) {
            Some(padding) => write!(out, "{name}{:padding$}", "")?,
            None => write!(out, "{name}\n{:width$}", "")?,
        }
        let style = match state {
            _ if is_wrong(*state) => BAD,
            JobState::Paused => DOUBTFUL,
            JobState::Ok => GOOD,
            _ => PLAIN,
        };
        write!(out, "  {style}{:7}{style:#}  ", state.code())?;
        outcomes
            .iter()
            .map(|outcome| symbol(*outcome))
            .try_for_each(|(c, style)| write!(out, "{style}{c}{style:#}"))?;
        let padding = RUNS_SHOWN - outcomes.len();
        writeln!(out, "{:padding$}  {last_success:12}  {next_tick}", "")?;
        remarks.iter().try_for_each(|line| writeln!(out, "{INDENT}{DIM}{line}{DIM:#}"))
    }
}

fn symbol(outcome: RunOutcome) -> (char, Style) {
    match outcome {
        RunOutcome::Succeeded => ('.', GOOD),
        RunOutcome::Running => ('>', PLAIN),
        RunOutcome::Interrupted => ('-', DOUBTFUL),
        _ => ('X', BAD),
    }
}

fn remarks(job: &JobReport) -> impl Iterator<Item = String> {
    let JobReport { info: JobInfo { state, paused, last_success, last_failure, .. }, now, .. } = job;
    let is_latest =
        |failure: &&Run| last_success.as_ref().is_none_or(|success| success.token < failure.token);
    let pause = paused.as_ref().map(|pause| pause_remark(pause, *now));
    let lateness = (*state == JobState::Overdue).then(|| lateness_remark(job)).flatten();
    pause
        .into_iter()
        .chain(lateness)
        .chain(last_failure.as_ref().filter(is_latest).map(|run| failure_remark(run, *now)))
}

fn pause_remark(PauseInfo { by, note, until, .. }: &PauseInfo, now: SystemTime) -> String {
    let end = until.map(|until| format!(" for another {}", between(now, until))).unwrap_or_default();
    format!("paused by {by}{end}{}", note.as_ref().map(|note| format!(": {note}")).unwrap_or_default())
}

fn lateness_remark(JobReport { info, now, unserved_tick, .. }: &JobReport) -> Option<String> {
    Some(match info.last_run.as_ref().filter(|run| run.outcome == RunOutcome::Running) {
        Some(run) => format!(
            "{} has been running it for {}, past its next tick",
            run.holder,
            between(run.started_at, *now)
        ),
        None => format!("no process has started the tick of {} ago", between((*unserved_tick)?, *now)),
    })
}

fn failure_remark(run: &Run, now: SystemTime) -> String {
    let error = run.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    let last_words =
        run.output.as_deref().and_then(|output| output.lines().rfind(|line| !line.trim().is_empty()));
    let last_words = last_words.map(|line| format!(": {}", line.trim())).unwrap_or_default();
    format!("{} {} ago on {}{error}{last_words}", run.outcome.code(), between(end_of(run), now), run.holder)
}

/// Breaks at a space where there is one.
fn wrapped(remark: &str) -> Vec<String> {
    const ROOM: usize = WIDTH - INDENT.len();
    const ELLIPSIS: &str = "...";

    let text = printable(&remark.split_whitespace().collect::<Vec<_>>().join(" "));
    let (mut lines, mut rest) = (Vec::new(), text.as_str());
    while rest.width() > ROOM {
        if lines.len() + 1 == MAX_LINES {
            lines.push([fitting(rest, ROOM - ELLIPSIS.len()), ELLIPSIS].concat());
            return lines;
        }
        let line = fitting(rest, ROOM);
        let line = line.rsplit_once(' ').map_or(line, |(words, _)| words);
        lines.push(line.to_owned());
        rest = rest[line.len()..].trim_start();
    }
    lines.push(rest.to_owned());
    lines
}
