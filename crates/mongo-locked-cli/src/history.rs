//! `history`, and what `status` says of a job's runs.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use mongo_locked::{LockInfo, Run, RunOutcome, internal};

use crate::args::Format;
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show::table::{Cell, Table};
use crate::show::{
    self, BAD, BOLD, DOUBTFUL, GOOD, PLAIN, between, instant, printable_line, span, timestamp,
};

const COLUMNS: [&str; 7] = ["TICK", "ATTEMPT", "OUTCOME", "HOLDER", "STARTED", "DURATION", "ERROR"];

pub async fn history(place: &Place, name: &str, format: Format) -> Outcome {
    let engine = place.visitor()?;
    let runs = internal::history(&engine, name).await?;
    let mut out = show::stdout();
    if format.json {
        runs.iter().try_for_each(|run| show::json_line(&mut out, run))?;
    } else {
        let mut table = Table::new(&mut out, COLUMNS);
        runs.iter().try_for_each(|run| table.push(cells(run)))?;
        table.flush()?;
        runs.iter().try_for_each(|run| write_output(&mut out, run))?;
    }
    out.flush()?;
    // On stderr, so that stdout has only the runs.
    show::say(format_args!("{} in {}", show::count(runs.len() as u64, "run"), engine.place()));
    Ok(exit::OK)
}

fn cells(run: &Run) -> [Cell; COLUMNS.len()] {
    let style = match run.outcome {
        RunOutcome::Succeeded => GOOD,
        RunOutcome::Failed | RunOutcome::Died => BAD,
        RunOutcome::Lost | RunOutcome::Interrupted => DOUBTFUL,
        _ => PLAIN,
    };
    [
        Cell::optional(run.tick.map(instant)),
        Cell::plain(&run.attempt.to_string()),
        Cell::styled(run.outcome.code(), style),
        Cell::plain(&run.holder),
        Cell::plain(&timestamp(run.started_at).to_string()),
        Cell::optional(run.finished_at.map(|end| between(run.started_at, end))),
        Cell::optional(run.error.clone()),
    ]
}

/// Indented, so that no line of it can pass for one of ours.
fn write_output(out: &mut impl Write, run: &Run) -> io::Result<()> {
    let Some(output) = &run.output else { return Ok(()) };
    writeln!(out, "\n{BOLD}Output of the run that started at {}:{BOLD:#}", instant(run.started_at))?;
    output.lines().try_for_each(|line| writeln!(out, "  {}", printable_line(line)))
}

/// The last run, and the last success if that is another.
pub fn summary(runs: &[Run], now: SystemTime) -> Option<Vec<String>> {
    let mut lines = vec![last_run(runs, now)?];
    let success = last_success(runs).filter(|success| Some(*success) != runs.first());
    lines.extend(success.map(|run| format!("Last success: {}", sentence(run, now))));
    Some(lines)
}

pub fn last_run(runs: &[Run], now: SystemTime) -> Option<String> {
    runs.first().map(|run| format!("Last run: {}", sentence(run, now)))
}

fn sentence(run: &Run, now: SystemTime) -> String {
    let (outcome, started) = (run.outcome.code(), between(run.started_at, now));
    let when = match run.finished_at {
        Some(end) => format!("{outcome} {} ago after {}", between(end, now), between(run.started_at, end)),
        None => format!("{outcome}, started {started} ago"),
    };
    let tick = run.tick.map(|tick| format!(", attempt {} at the tick {}", run.attempt, instant(tick)));
    let error = run.error.as_ref().map(|error| format!(": {error}"));
    format!("{when}, by {}{}{}", run.holder, tick.unwrap_or_default(), error.unwrap_or_default())
}

/// A run that never said when it ended counts by its start.
pub fn end_of(run: &Run) -> SystemTime {
    run.finished_at.unwrap_or(run.started_at)
}

/// How a run has ended, as the rest of a sentence about it.
pub fn result(run: &Run) -> String {
    let time = run.finished_at.map(|end| format!(" after {}", between(run.started_at, end)));
    let error = run.error.as_ref().map(|error| format!(": {error}"));
    format!(
        "on {} ended as {}{}{}",
        run.holder,
        run.outcome.code(),
        time.unwrap_or_default(),
        error.unwrap_or_default()
    )
}

/// For alerts. A job without a history has its mark to go by, for as long as that is kept.
pub fn check_success(lock: &LockInfo, runs: &[Run], within: Duration) -> Outcome {
    let marked = lock.last.as_ref().map(|mark| mark.finished_at);
    let complaint = match last_success(runs).and_then(|run| run.finished_at).max(marked) {
        Some(at) if lock.now.duration_since(at).unwrap_or_default() <= within => return Ok(exit::OK),
        Some(at) => format!(
            "its last success was {} ago, which is not within {}",
            between(at, lock.now),
            span(within)
        ),
        None if runs.is_empty() => {
            "no success is on record, and there is no history. A job keeps one with cron, \
            every, history: true or run --history; without that, a success is soon forgotten"
                .to_owned()
        }
        None => "no success is on record".to_owned(),
    };
    Err(Exit::new(exit::NO_SUCCESS, format_args!("lock {:?}: {complaint}", lock.name)))
}

fn last_success(runs: &[Run]) -> Option<&Run> {
    runs.iter().find(|run| run.outcome == RunOutcome::Succeeded)
}
