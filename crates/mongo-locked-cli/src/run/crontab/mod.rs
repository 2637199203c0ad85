//! `crontab`: a schedule for each line of a file, all on one client.

mod file;
mod line;
mod naming;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use mongo_locked::internal::{self, Call, Engine, Runner, Settings};
use mongo_locked_spec::{Method, Spec};

use self::file::Job;
use super::closing::close_after;
use super::os::{self, Signals};
use super::runner::Service;
use super::termination::Leftovers;
use super::work::{CronSetting, Task};
use crate::args::Crontab;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::table::{Cell, Table};
use crate::show::{self, count, say};

/// Cron catches nothing up. This is only enough to ride out a restart or a failover.
const CATCH_UP: Duration = Duration::from_mins(5);

struct Schedules<'a> {
    args: &'a Crontab,
    engine: &'a Engine,
    service: &'a Service,
    signals: Signals,
    /// Those of the file as it was last read.
    current: HashMap<String, (Job, Runner)>,
    /// With those that have been stopped and still have a command running.
    serving: FuturesUnordered<LocalBoxFuture<'a, Outcome>>,
}

pub async fn crontab(place: &Place, args: Crontab) -> Outcome {
    if args.check {
        return check(&file::read(&args.file)?);
    }
    let signals = Signals::catch_for_crontab(args.grace.grace)?;
    let (jobs, service) = (file::read(&args.file)?, Service::new(args.holding.verbose));
    let engine = Engine::new(Settings { max_jobs: args.max_jobs, ..place.contender_settings()? })?;
    os::allow_many_commands();
    let (current, serving) = Default::default();
    let schedules = Schedules { args: &args, engine: &engine, service: &service, signals, current, serving };
    close_after(&engine, schedules.serve(jobs)).await
}

impl Schedules<'_> {
    async fn serve(mut self, jobs: Vec<Job>) -> Outcome {
        self.adopt(jobs)?;
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.serving.next() => drop(ended?),
                is_reload = self.signals.reload_or_stop() => if is_reload { self.reload() } else { break },
            }
        }
        while self.serving.next().await.transpose()?.is_some() {}
        Ok(exit::OK)
    }

    fn reload(&mut self) {
        if let Err(exit) = file::read(&self.args.file).and_then(|jobs| self.adopt(jobs)) {
            exit.report();
            say("the crontab was not reloaded, so its jobs go on as before");
        }
    }

    /// A job that is the same as before is left alone. Any other finishes the run that it has under way.
    fn adopt(&mut self, jobs: Vec<Job>) -> Outcome<()> {
        let mut earlier = std::mem::take(&mut self.current);
        for job in jobs {
            let runner = match earlier.remove(&job.name) {
                Some((old, runner)) if old == job => runner,
                changed => {
                    changed.inspect(|(_, runner)| runner.stop());
                    self.start(&job)?
                }
            };
            self.current.insert(job.name.clone(), (job, runner));
        }
        for (name, (_, runner)) in earlier {
            runner.stop();
            let retire = show::shell_word(&name);
            say(format_args!(
                "a job has left the crontab. Once it has left every host, run: mongo-locked retire {retire}"
            ));
        }
        say(format_args!("{} from {}", count(self.current.len() as u64, "job"), self.args.file.display()));
        Ok(())
    }

    fn start(&mut self, job: &Job) -> Outcome<Runner> {
        let Crontab { catch_up, max_jobs, keep_output, holding, .. } = self.args;
        let spec = Spec {
            cron: Some(job.timetable.cron().to_owned()),
            time_zone: Some(job.timetable.zone().to_owned()),
            attempts: Some(1),
            // A job that waits for its turn must not lose its tick by that.
            catch_up: catch_up.or(max_jobs.is_none().then_some(CATCH_UP)),
            ..holding.spec()
        };
        let runner =
            internal::schedule(Call::new(self.engine, Method::Schedule, vec![job.name.clone()], spec)?)?;
        let (job, service, signals, own_runner) =
            (job.clone(), self.service, self.signals.clone(), runner.clone());
        let serve = async move {
            let command = [job.shell(), "-c", &job.script].map(OsString::from);
            let home = job.variables.get("HOME").map(OsString::from).or_else(|| std::env::var_os("HOME"));
            let cron = CronSetting {
                label: &job.name,
                variables: &job.variables,
                home: home.as_deref().map(Path::new),
                input: &job.input,
            };
            let task = Task {
                command: &command,
                leftovers: Leftovers::Stay,
                keeps_output: *keep_output,
                cron: Some(cron),
            };
            service.schedule(&own_runner, &task, signals).await
        };
        self.serving.push(serve.boxed_local());
        Ok(runner)
    }
}

/// Shows what the file means, by this host's clock.
fn check(jobs: &[Job]) -> Outcome {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis()
        .try_into()
        .unwrap_or_default();
    let mut table = Table::new(show::stdout(), ["CRON", "ZONE", "NEXT TICK", "NAME"]);
    for Job { name, timetable, .. } in jobs {
        let next = timetable
            .next(now)
            .map(|tick| show::instant(UNIX_EPOCH + Duration::from_millis(tick.unsigned_abs())));
        table.push([
            Cell::plain(timetable.cron()),
            Cell::plain(timetable.zone()),
            Cell::optional(next),
            Cell::plain(name),
        ])?;
    }
    table.flush()?;
    say(format_args!("{}, and no bad line", count(jobs.len() as u64, "job")));
    Ok(exit::OK)
}
