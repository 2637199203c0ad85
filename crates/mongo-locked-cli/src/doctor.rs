//! `doctor`: prints the core's check-up.

use std::io::{self, Write};

use mongo_locked::internal::{Checkup, Finding, Verdict};

use crate::args::Format;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::{self, BAD, BOLD, DOUBTFUL, GOOD, printable};

pub async fn doctor(place: &Place, format: Format) -> Outcome {
    let checkup = place.visitor_settings()?.doctor().await?;
    let mut out = show::stdout();
    let written = if format.json { show::json_line(&mut out, &checkup) } else { write(&mut out, &checkup) };
    let written = written.and_then(|()| out.flush());
    // A failed check outranks a closed pipe, which counts as success.
    for finding in &checkup.findings {
        if let Verdict::Fail(kind) = finding.verdict {
            return Ok(exit::code_of(kind));
        }
    }
    written?;
    Ok(exit::OK)
}

fn write(
    out: &mut impl Write,
    Checkup { hosts, database, collection, findings }: &Checkup,
) -> io::Result<()> {
    let place = printable(&format!("{database}.{collection} on {}", hosts.join(",")));
    writeln!(out, "{BOLD}{place}{BOLD:#}\n")?;
    for Finding { check, verdict, detail, fix, .. } in findings {
        let (style, word) = match verdict {
            Verdict::Ok => (GOOD, "ok"),
            Verdict::Warn => (DOUBTFUL, "warn"),
            Verdict::Fail(_) => (BAD, "fail"),
        };
        writeln!(out, "{style}{word:4}{style:#}  {check:10}  {}", printable(detail))?;
        if let Some(fix) = fix {
            writeln!(out, "{:18}{BOLD}fix:{BOLD:#} {}", "", printable(fix))?;
        }
    }
    Ok(())
}
