//! Keeps the recorders that run in step with a list that can change, as when the configuration is reloaded.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};

use super::run::record;
use super::{Recorder, RecorderContext};
use crate::api::status::SourceState;
use crate::backoff::Backoff;
use crate::error::Result;
use crate::event::time;
use crate::log::recorded::Report;

/// No two have the same name. A recorder counts as unchanged for as long as the list holds the same `Arc`.
pub type Recorders = Vec<Arc<dyn Recorder>>;

/// Runs the recorders that are wanted until the context says to stop. If one panics, it stops the context, and
/// fails once the others have ended.
pub async fn record_all(mut wanted: watch::Receiver<Recorders>, context: RecorderContext) -> Result<(), JoinError> {
    let mut running = HashMap::new();
    let mut tasks = JoinSet::new();
    let mut outcome = Ok(());
    while !context.stop.is_cancelled() {
        let recorders = wanted.borrow_and_update().clone();
        for recorder in &recorders {
            // A recorder that replaces another starts once that one has stored what it had read.
            running.entry(recorder.name().to_owned()).or_insert_with(|| {
                let own = RecorderContext { stop: context.stop.child_token(), ..context.clone() };
                let stop = own.stop.clone();
                tasks.spawn(run(recorder.clone(), own, context.clone()));
                (recorder.clone(), stop)
            });
        }
        for (recorder, stop) in running.values() {
            if !recorders.iter().any(|other| Arc::ptr_eq(other, recorder)) {
                stop.cancel();
            }
        }
        tokio::select! {
            () = context.stop.cancelled() => {}
            Ok(()) = wanted.changed() => {}
            Some(ended) = tasks.join_next() => match ended {
                Ok(name) => _ = running.remove(&name),
                Err(error) => {
                    outcome = Err(error);
                    context.stop.cancel();
                }
            },
        }
    }
    while let Some(ended) = tasks.join_next().await {
        outcome = outcome.and(ended.map(drop));
    }
    outcome
}

/// Runs one recorder until its `own` context says to stop, and returns its name.
async fn run(recorder: Arc<dyn Recorder>, own: RecorderContext, all: RecorderContext) -> String {
    let RecorderContext { log, term, stop, .. } = &all;
    let name = recorder.name();
    // What is being recorded must not be hidden.
    let reinstate = async {
        if insist(|| log.reinstate(name, "")).await {
            tracing::warn!(source = name, "this source was retired, and is reinstated because it is recorded");
        }
    };
    tokio::join!(record(&*recorder, &own), own.stop.run_until_cancelled(reinstate));

    // Its last report would count for as long as the term lasts.
    let report = Report { state: SourceState::Stopped, behind_since: Some(time::now()), ..Report::default() };
    stop.run_until_cancelled(insist(|| log.report(*term, name, &report))).await;
    name.to_owned()
}

async fn insist<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut backoff = Backoff::endless();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => tracing::debug!(%error, "cannot store the state of a source yet"),
        }
        backoff.pause().await;
    }
}
