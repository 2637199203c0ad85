//! The commands that show and steer jobs.

mod screen;
mod states;
mod steer;

use std::io::{self, Write};

use mongo_locked::internal::job_reports;

use self::screen::Screen;
pub use self::states::Census;
use self::states::is_wrong;
pub use self::steer::{pause, retire, trigger, unpause};
use crate::args::Format;
use crate::exit::{self, Exit, Outcome};
use crate::inspect::each;
use crate::place::Place;
use crate::show;

pub async fn jobs(place: &Place, prefix: &str, checks: bool, format: Format) -> Outcome {
    let engine = place.visitor()?;
    engine.connect().await?;
    let (mut out, mut census, mut screen) = (show::stdout(), Census::default(), Screen::default());
    let listed = each(job_reports(&engine, prefix), |job| {
        census.add(job.info.state);
        if format.json {
            // A check has to see every job, even if the reader has left, as `head` does.
            let is_unread = |error: &io::Error| checks && error.kind() == io::ErrorKind::BrokenPipe;
            return show::json_line(&mut out, &job.info)
                .or_else(|error| if is_unread(&error) { Ok(()) } else { Err(error) });
        }
        screen.add(job);
        Ok(())
    });
    let listed = listed.await;
    let written = listed.and_then(|code| screen.write(&mut out).and_then(|()| out.flush()).map(|()| code));
    let has_failed = checks && census.counts().any(|(state, count)| is_wrong(state) && count > 0);
    let code = written.unwrap_or_else(|error| Exit::from(error).report());
    // On stderr, so that stdout has only the jobs.
    show::say(census.summary(engine.place()));
    Ok(if code == exit::OK && has_failed { exit::NO_SUCCESS } else { code })
}
