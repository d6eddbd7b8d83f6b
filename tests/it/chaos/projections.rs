//! Asks for the recorded jobs as they were at recent positions, and reads their typed views at the end. Each answer
//! must be what folding the log up to that position gives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use annals::Batch;
use fastrand::Rng;
use reqwest::Method;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::cluster::{Registration, SOURCE};
use super::context::{Call, Context};
use super::history::{Finding, Violation, events_of};
use crate::support::*;

pub const NAME: &str = "states";
const QUESTION_PAUSE: Duration = Duration::from_millis(300);

/// One version of a job, and the position of its event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub job: String,
    pub version: u64,
    pub position: u64,
}

/// The jobs at a position, in order.
pub type State = (u64, Vec<Row>);

#[derive(Clone)]
pub struct Record {
    pub states: Vec<State>,
    /// The views `jobs` and `job_versions` at the end, in order.
    pub jobs: Vec<Row>,
    pub job_versions: Vec<Row>,
    /// How many events the projections have set aside. A fault is no reason to.
    pub set_aside: u64,
}

pub fn start(context: Arc<Context>, random: Rng) -> JoinHandle<Vec<State>> {
    tokio::spawn(run(context, random))
}

async fn run(context: Arc<Context>, mut random: Rng) -> Vec<State> {
    let mut states = Vec::new();
    while !context.stop.is_cancelled() {
        let at = context.get("status").await["Head"].as_u64().unwrap().saturating_sub(random.u64(..50)).max(1);
        let path = format!("state?topic=Job&at={at}");
        // Retention may pass the position meanwhile.
        let question = Call { refusals: &[410], ..Call::new(&context.token, Method::GET, &path) };
        if let Some(Ok(state)) = context.ask(&question, &mut random).await {
            states.push((at, sorted(state["Objects"].as_array().unwrap().iter().map(Row::of_object))));
            context.advance(NAME);
        }
        tokio::time::sleep(QUESTION_PAUSE).await;
    }
    states
}

fn sorted(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

impl Row {
    fn of_object(found: &Value) -> Self {
        let job = found["Version"]["Key"].as_str().unwrap().to_owned();
        Self { job, version: found["Object"]["Version"].as_u64().unwrap(), position: position(&found["Version"]) }
    }

    fn of_line(line: &str) -> Self {
        let [job, version, position] = Vec::from_iter(line.split('|'))[..] else { panic!("{line} is no row") };
        Self { job: job.to_owned(), version: version.parse().unwrap(), position: position.parse().unwrap() }
    }
}

impl Record {
    /// The projections must have come past the cluster's last frame.
    pub async fn complete(states: Vec<State>, context: &Context, database: &TestDatabase) -> Self {
        let read = async |sql| sorted(database.query(sql).await.lines().map(Row::of_line));
        let status = context.get("status").await;
        Self {
            states,
            jobs: read("SELECT id, version, position FROM annals.jobs").await,
            job_versions: read("SELECT job_id, version, position FROM annals.job_versions").await,
            set_aside: status["SetAside"].as_object().unwrap().values().filter_map(Value::as_u64).sum(),
        }
    }

    pub fn violations(&self, log: &[Batch]) -> Vec<Finding> {
        let versions =
            Vec::from_iter(events_of(log, "Job").filter(|(batch, _)| batch.source == SOURCE).map(|(batch, event)| {
                let Registration { job, version, .. } = Registration::of(event);
                Row { job, version, position: batch.position }
            }));
        let jobs_at = |position: u64| {
            let mut latest = BTreeMap::new();
            for row in versions.iter().take_while(|row| row.position <= position) {
                latest.insert(&row.job, row);
            }
            Vec::from_iter(latest.into_values().cloned())
        };
        let states = self.states.iter().filter(|(at, jobs)| *jobs != jobs_at(*at));
        let mut findings =
            Vec::from_iter(states.map(|(at, jobs)| (Violation::StateDiffers, format!("at {at}: {jobs:?}"))));
        for (view, rows, expected) in
            [("jobs", &self.jobs, jobs_at(u64::MAX)), ("job_versions", &self.job_versions, sorted(versions.clone()))]
        {
            let text = format!("{view} has {} rows, and the log gives {}", rows.len(), expected.len());
            findings.extend((*rows != expected).then_some((Violation::ViewDiffers, text)));
        }
        findings.extend((self.set_aside > 0).then(|| (Violation::SetAside, format!("{} events", self.set_aside))));
        findings
    }
}
