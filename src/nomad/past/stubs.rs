//! The short forms that Nomad's lists have of their objects.

use serde::Serialize;
use serde_json::json;

use crate::error::Result;
use crate::json::payload::Payload;
use crate::json::{Json, Kind, encoded};

const OF_JOB: &str = "ID ParentID Name Namespace Datacenters NodePool Multiregion Type Priority Stop Status \
                      StatusDescription CreateIndex ModifyIndex JobModifyIndex SubmitTime Meta";
const OF_NODE: &str = "ID Datacenter Name NodePool NodeClass SchedulingEligibility Status StatusDescription Drivers \
                       HostVolumes LastDrain CreateIndex ModifyIndex";
/// `DeploymentID` and `AllocModifyIndex` are not in Nomad's own. They lead to the job's version.
const OF_ALLOCATION: &str = "ID EvalID Name Namespace NodeID NodeName JobID TaskGroup DesiredStatus DesiredDescription \
                             ClientStatus ClientDescription DesiredTransition TaskStates DeploymentStatus FollowupEvalID \
                             NextAllocation RescheduleTracker PreemptedAllocations PreemptedByAllocation CreateIndex \
                             ModifyIndex CreateTime ModifyTime DeploymentID AllocModifyIndex";

/// Its summary has no counts, which would take all allocations of all listed jobs.
pub fn job(job: Json<'_>) -> Result<Payload> {
    let [id, namespace] = ["ID", "Namespace"].map(|field| job.get(field).map(Payload::from));
    let summary = json!({"JobID": id, "Namespace": namespace});
    let [periodic, parameterized] = ["Periodic", "ParameterizedJob"].map(|field| is_set(job, field));
    // A job that was dispatched keeps the settings of its parent.
    let is_dispatched = job.get("Dispatched").is_some_and(|flag| flag.text() == "true");
    let more =
        json!({"Periodic": periodic, "ParameterizedJob": parameterized && !is_dispatched, "JobSummary": summary});
    with(&part(job, OF_JOB)?, &more)
}

pub fn node(node: Json<'_>) -> Result<Payload> {
    let address = node.get("HTTPAddr").and_then(Json::as_str).unwrap_or_default();
    let host = address.rsplit_once(':').map_or(&*address, |(host, _)| host).trim_matches(['[', ']']);
    let version = node.get("Attributes").and_then(|all| all.get("nomad.version")?.as_str());
    with(&part(node, OF_NODE)?, &json!({"Address": host, "Version": version, "Drain": is_set(node, "DrainStrategy")}))
}

pub fn allocation(allocation: Json<'_>) -> Result<Payload> {
    part(allocation, OF_ALLOCATION)
}

fn is_set(object: Json<'_>, field: &str) -> bool {
    object.get(field).is_some_and(|value| value.kind() != Kind::Null)
}

/// The object with only these fields, which have white space between them.
fn part(object: Json<'_>, fields: &str) -> Result<Payload> {
    let kept = object.members().filter(|(name, _)| fields.split_whitespace().any(|field| field == name));
    Payload::from_stored(encoded::object_text(kept.map(|(name, value)| (name, value.text()))))
}

/// The object with the fields of `more` too, which take the place of its own.
pub fn with(object: &Payload, more: &impl Serialize) -> Result<Payload> {
    let more = Payload::new(more)?;
    let names = Vec::from_iter(more.json().members().map(|(name, _)| name));
    let members = object.json().members().filter(|(name, _)| !names.contains(name)).chain(more.json().members());
    Payload::from_stored(encoded::object_text(members.map(|(name, value)| (name, value.text()))))
}
