//! The servers move all but the last seconds of the log to an archive. So the log that the other checks read comes
//! from there, and this one compares retention's own events with the files and the floor.

use std::collections::BTreeSet;
use std::path::Path;

use annals::{Batch, Client, Query};
use futures_util::TryStreamExt;
use serde_json::Value;

use super::context::Context;
use super::history::{Finding, Violation, events_of};
use crate::support::*;

pub const NAME: &str = "floor";
pub const FLAGS: [&str; 3] = ["--retain=3s", "--archive-profile=disk", "--retain-objects=200"];
pub const PROFILE: &str =
    "{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: disk}, location: {type: file}}";

#[derive(Clone)]
pub struct Record {
    /// What follows the last event of the clients.
    pub later: Vec<Batch>,
    pub floor: u64,
    /// The path of every file in the Profile's folder.
    pub files: BTreeSet<String>,
}

impl Record {
    /// Waits until retention rests, which it does once Postgres holds only its own events.
    pub async fn complete(last: u64, context: &Context, database: &TestDatabase, root: &Path) -> Self {
        let others = "SELECT count(*) FROM annals.events WHERE topic <> 'Retention'";
        loop {
            context.until("retention rests", async || database.query(others).await == "0").await;
            let status = context.get("status").await;
            let files = files_in(root).into_iter().map(|path| path.strip_prefix(root).unwrap().display().to_string());
            let record = Self { later: Vec::new(), floor: status["Floor"].as_u64().unwrap(), files: files.collect() };
            let client = Client::new(&context.addresses[0]).unwrap().with_token(&context.token).unwrap();
            let later: Vec<_> = client.replay(Query::new().after(last)).try_collect().await.unwrap();
            // A change of the leader is an event too, and sets retention going again.
            if later.last().map(|it| it.position) == status["Head"].as_u64() && database.query(others).await == "0" {
                return Self { later, ..record };
            }
        }
    }

    pub fn violations(&self, log: &[Batch]) -> Vec<Finding> {
        let batch_at = |position: u64| log.iter().chain(&self.later).nth(position.checked_sub(1)? as usize);
        let is_in_log =
            |cursor: &Value| batch_at(position(cursor)).is_some_and(|it| cursor["Hash"] == it.hash.to_string());
        let mut findings = Vec::new();
        let mut listed = BTreeSet::new();
        let mut archived = 0;
        let mut floor = 0;
        for (batch, event) in events_of(log, "Retention").chain(events_of(&self.later, "Retention")) {
            let notice: Value = event.payload.parse().unwrap();
            let violation = if event.kind == "Archived" {
                let path = notice["Path"].as_str().unwrap();
                listed.extend([path.to_owned(), path.replace(".parquet", ".json")]);
                let follows = notice["First"] == archived + 1 && is_in_log(&notice["Last"]);
                archived = position(&notice["Last"]);
                (!follows).then_some(Violation::ArchiveBroken)
            } else {
                let rises = position(&notice["Floor"]) > floor && is_in_log(&notice["Floor"]);
                floor = position(&notice["Floor"]);
                let is_kept = floor <= archived && notice["Oldest"] == 1;
                (!is_kept).then_some(Violation::PrunedUnarchived).or((!rises).then_some(Violation::FloorApartFromEvent))
            };
            findings.extend(violation.map(|violation| (violation, format!("at {}: {notice}", batch.position))));
        }
        if floor != self.floor {
            findings.push((Violation::FloorApartFromEvent, format!("it is {}, and the log says {floor}", self.floor)));
        }
        findings.extend(listed.difference(&self.files).map(|path| (Violation::FileMissing, path.clone())));
        findings.extend(self.files.difference(&listed).map(|path| (Violation::FileLeftOver, path.clone())));
        findings
    }
}
