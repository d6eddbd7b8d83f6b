//! Joins allocations to the version of their job, which Nomad takes out of their events.
//!
//! An allocation runs the version for which it was placed, or last updated in place. Its deployment names that version.
//! Without one, it is the version that its evaluation saw.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::json;

use super::versions::{Version, Versions};
use super::{Reader, number, read, stubs};
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::limits::PAGE_OBJECTS;
use crate::event::names::topics::{DEPLOYMENT, EVALUATION, JOB};
use crate::history::as_of::check_size;
use crate::json::Json;
use crate::json::payload::Payload;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Allocation {
    namespace: String,
    #[serde(rename = "JobID")]
    job_id: String,
    #[serde(rename = "EvalID")]
    evaluation_id: String,
    #[serde(rename = "DeploymentID")]
    deployment_id: String,
    pub task_group: String,
    desired_status: String,
    pub client_status: String,
    pub create_index: u64,
    /// When a scheduler last changed it.
    alloc_modify_index: u64,
}

/// Whether it has ended, or has been told to.
pub fn is_over(allocation: Json<'_>) -> bool {
    let Allocation { desired_status, client_status, .. } = read(allocation);
    matches!(&*desired_status, "stop" | "evict") || matches!(&*client_status, "complete" | "failed" | "lost")
}

impl Reader<'_> {
    /// Gives each stub its `JobVersion` and `JobType`.
    pub(super) async fn with_job_versions(&mut self, stubs: Vec<Payload>) -> Result<Vec<Payload>> {
        self.join(stubs, |stub, version| {
            let r#type = version.and_then(|it| it.job.json().get("Type")?.as_str());
            stubs::with(stub, &json!({"JobVersion": version.map(|it| it.numbers.version), "JobType": r#type}))
        })
        .await
    }

    /// Gives each allocation its `Job`, without which Nomad's commands crash.
    pub(super) async fn with_jobs(&mut self, allocations: Vec<Payload>) -> Result<Vec<Payload>> {
        self.join(allocations, |allocation, version| {
            let job = &version.ok_or_else(|| {
                let id = excerpt(&read::<Allocation>(allocation.json()).job_id);
                Error::new(ErrorKind::NotFound, format!("the job {id} of an allocation is not recorded"))
            })?;
            stubs::with(allocation, &HashMap::from([("Job", &job.job)]))
        })
        .await
    }

    async fn join(
        &mut self,
        mut objects: Vec<Payload>,
        joined: impl Fn(&Payload, Option<&Version>) -> Result<Payload>,
    ) -> Result<Vec<Payload>> {
        let allocations = Vec::from_iter(objects.iter().map(|object| read::<Allocation>(object.json())));
        let deployments = self.indexes(DEPLOYMENT, "JobSpecModifyIndex", &allocations, |it| &it.deployment_id).await?;
        let evaluations = self.indexes(EVALUATION, "SnapshotIndex", &allocations, |it| &it.evaluation_id).await?;
        // One job's versions are held at a time.
        let mut by_job = Vec::from_iter(allocations.iter().zip(&mut objects));
        by_job.sort_by_key(|(it, _)| (&it.namespace, &it.job_id));
        let (mut versions, mut bytes) = (None::<Versions>, 0);
        for (allocation, object) in by_job {
            let job = self.name(JOB, &allocation.namespace, &allocation.job_id);
            versions.take_if(|versions| *versions.name() != job);
            let versions = versions.get_or_insert_with(|| Versions::of(self.as_of, job));
            // An evaluation gets its index only as it ends, just after its plan.
            let index = deployments.get(&allocation.deployment_id).or(evaluations.get(&allocation.evaluation_id));
            let guess = if is_over(object.json()) { allocation.create_index } else { allocation.alloc_modify_index };
            let index = index.copied().unwrap_or(guess);
            let version = versions.at_index(index).await?;
            if version.is_none_or(|version| version.numbers.job_modify_index > index) {
                let message = format!(
                    "an allocation of {} may run a version that is not recorded, and is shown with the oldest that is",
                    excerpt(&allocation.job_id)
                );
                self.warnings.push(Warning::new(WarningCode::BeforeRecording, message));
            }
            *object = joined(object, version)?;
            bytes += object.as_str().len();
            check_size(bytes)?;
        }
        Ok(objects)
    }

    /// One index of each object that the allocations refer to, by its id, unless that index is 0.
    async fn indexes(
        &self,
        topic: &str,
        field: &str,
        allocations: &[Allocation],
        id: fn(&Allocation) -> &String,
    ) -> Result<HashMap<String, u64>> {
        let wanted =
            BTreeSet::from_iter(allocations.iter().map(|it| (&it.namespace, id(it))).filter(|it| !it.1.is_empty()));
        let names = Vec::from_iter(wanted.into_iter().map(|(namespace, id)| self.name(topic, namespace, id)));
        let mut indexes = HashMap::new();
        for some in names.chunks(PAGE_OBJECTS) {
            let found = self.as_of.objects(some.to_vec()).await?.into_iter();
            indexes
                .extend(found.map(|it| (it.version.name.key, number(it.object.json(), field))).filter(|it| it.1 > 0));
        }
        Ok(indexes)
    }
}
