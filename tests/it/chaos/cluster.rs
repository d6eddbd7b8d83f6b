//! A Nomad that registers jobs all the time, and whose buffer never drops a frame. So the log must have each
//! frame once and in order, and no reason for a gap, however the leaders come and go.

use std::sync::Arc;
use std::time::Duration;

use annals::{Batch, Event};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::context::Context;
use super::history::{Finding, Violation};
use crate::support::*;

pub const NAME: &str = "recorded index";
pub const SOURCE: &str = "prod";
const JOBS: usize = 20;
const FRAME_PAUSE: Duration = Duration::from_millis(100);

/// The one event of a frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub index: u64,
    pub job: String,
    pub version: u64,
}

impl Registration {
    pub fn of(event: &Event) -> Self {
        let version = event.payload.parse::<Value>().unwrap()["Job"]["Version"].as_u64().unwrap();
        Self { index: event.index, job: event.key.clone(), version }
    }

    fn payload(&self) -> Value {
        json!({"ID": self.job, "Namespace": "default", "Version": self.version, "ModifyIndex": self.index})
    }
}

#[derive(Clone)]
pub struct Record {
    pub sent: Vec<Registration>,
}

/// The task ends once the workloads are stopped and the log has the last frame.
pub fn start(nomad: ScriptedNomad, context: Arc<Context>, random: Rng) -> AbortOnDropHandle<Record> {
    AbortOnDropHandle::new(tokio::spawn(run(nomad, context, random)))
}

async fn run(mut nomad: ScriptedNomad, context: Arc<Context>, mut random: Rng) -> Record {
    let mut sent = Vec::<Registration>::new();
    let mut subscriptions = Vec::new();
    let mut ticks = tokio::time::interval(FRAME_PAUSE);
    let mut has_ended = false;
    while !has_ended || context.progress(NAME) < sent.last().unwrap().index {
        tokio::select! {
            subscription = nomad.any_subscription() => {
                for frame in sent.iter().filter(|frame| frame.index >= subscription.index) {
                    subscription.job_with(frame.index, &frame.job, frame.payload());
                }
                subscriptions.push(subscription);
            }
            _ = ticks.tick(), if !has_ended => {
                // The last index has one frame, so a log that has reached it has all.
                has_ended = context.stop.is_cancelled();
                let count = if !has_ended && random.u8(..10) == 0 { 2 } else { 1 };
                let index = sent.last().map_or(10, |last| last.index + random.u64(1..4));
                let first_job = random.usize(..JOBS);
                for number in first_job..first_job + count {
                    let frame = Registration { index, job: format!("job-{}", number % JOBS), version: sent.len() as u64 };
                    for subscription in &subscriptions {
                        subscription.job_with(index, &frame.job, frame.payload());
                    }
                    sent.push(frame);
                }
            }
            () = tokio::time::sleep(FRAME_PAUSE), if has_ended => {}
        }
    }
    Record { sent }
}

impl Record {
    pub fn violations(&self, log: &[Batch]) -> Vec<Finding> {
        let (notices, frames): (Vec<_>, Vec<_>) =
            log.iter().filter(|batch| batch.source == SOURCE).partition(|batch| batch.system);
        let recorded = Vec::from_iter(frames.iter().flat_map(|batch| &batch.events).map(Registration::of));
        let difference = (0..recorded.len().max(self.sent.len()))
            .map(|number| (self.sent.get(number), recorded.get(number)))
            .find(|(sent, recorded)| sent != recorded)
            .map(|(sent, got)| (Violation::RecordingDiffers, format!("expected {sent:?}, got {got:?}")));
        let gaps = notices.iter().map(|it| (Violation::NeedlessGap, format!("{:?} at {}", it.events[0], it.position)));
        gaps.chain(difference).collect()
    }
}
