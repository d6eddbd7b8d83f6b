//! Turns a recorded job back into what `nomad job run -json` takes.

use serde_json::{Value, json};

use super::family::Nomad;
use crate::event::names::topics;
use crate::history::recover::{Objection, Recoverer};
use crate::json::Json;

/// What the servers set in a job.
const SERVER_SET: [&str; 10] = [
    "Status",
    "StatusDescription",
    "Stable",
    "Version",
    "VersionTag",
    "SubmitTime",
    "CreateIndex",
    "ModifyIndex",
    "JobModifyIndex",
    "NomadTokenID",
];
/// What they set in a group's scaling policy.
const SERVER_SET_IN_SCALING: [&str; 4] = ["ID", "Target", "CreateIndex", "ModifyIndex"];

impl Recoverer for Nomad {
    fn topics_sql(&self) -> &'static str {
        "SELECT 'Job' FROM annals.projected_jobs WHERE source = $1 AND namespace = $2 LIMIT 1"
    }

    fn recovers(&self, topic: &str) -> bool {
        topic == topics::JOB
    }

    fn objection(&self, job: Json<'_>) -> Option<Objection> {
        let text = |field| job.get(field).and_then(Json::as_str).unwrap_or_default();
        match (&*text("ParentID"), &*text("Status")) {
            ("", "dead") => Some(Objection::Finished),
            ("", _) => None,
            _ => Some(Objection::Automatic),
        }
    }

    /// A job is often stopped before it is purged or collected, and is then wanted back running.
    fn manifest(&self, mut job: Value, is_deleted: bool) -> Value {
        if let Value::Object(fields) = &mut job {
            fields.retain(|name, _| !SERVER_SET.contains(&name.as_str()));
            fields.extend(is_deleted.then(|| ("Stop".to_owned(), false.into())));
        }
        for group in job.get_mut("TaskGroups").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(Value::Object(policy)) = group.get_mut("Scaling") {
                policy.retain(|name, _| !SERVER_SET_IN_SCALING.contains(&name.as_str()));
            }
        }
        json!({"Job": job})
    }

    /// Those of a template, and of an artifact.
    fn essential_fields(&self) -> &'static [&'static str] {
        &["EmbeddedTmpl", "GetterSource"]
    }
}
