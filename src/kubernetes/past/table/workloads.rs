//! The columns of Pods, of what makes them, and of the nodes that they run on.

use super::{Row, or, text, words};
use crate::json::Json;
use crate::kubernetes::columns::{self, NONE};

const UNKNOWN: &str = "<unknown>";

pub(super) fn columns_of(kind: &str) -> Option<fn(&mut Row<'_>)> {
    Some(match kind {
        "Pod" => pod,
        "Deployment" | "ReplicaSet" => |row| {
            stateful_set(row);
            add_selector(row, "spec");
        },
        "ReplicationController" => |row| {
            stateful_set(row);
            row.add_wide("Selector", words::labels(row.json.at("spec.selector")));
        },
        "StatefulSet" => stateful_set,
        "DaemonSet" => daemon_set,
        "Job" => job,
        "CronJob" => cron_job,
        "HorizontalPodAutoscaler" => autoscaler,
        "PodDisruptionBudget" => disruption_budget,
        "ControllerRevision" => controller_revision,
        "Node" => node,
        _ => return None,
    })
}

fn pod(row: &mut Row<'_>) {
    row.add_common();
    let restart = columns::last_restart(&row.typed).map(|time| row.age_of(Some(time)));
    if let Some((age, restarts)) = restart.zip(row.last_text().filter(|count| *count != "0")) {
        *restarts += &format!(" ({age} ago)");
    }
    row.add_age();
    row.add_wide("IP", row.text_or_none("status.podIP"));
    row.add_wide("Node", row.text_or_none("spec.nodeName"));
    row.add_wide("Nominated Node", row.text_or_none("status.nominatedNodeName"));
    let gates = row.texts("spec.readinessGates", "conditionType");
    let open = row.typed.status.conditions.iter().filter(|it| it.status == "True").map(|it| &it.r#type);
    let open = std::collections::HashSet::<_>::from_iter(open);
    let passed = gates.iter().filter(|gate| open.contains(gate)).count();
    row.add_wide(
        "Readiness Gates",
        if gates.is_empty() { NONE.to_owned() } else { format!("{passed}/{}", gates.len()) },
    );
}

fn stateful_set(row: &mut Row<'_>) {
    row.add_common();
    row.add_age();
    add_containers(row, "spec");
}

fn daemon_set(row: &mut Row<'_>) {
    row.add_common();
    row.add("Node Selector", words::labels(row.json.at("spec.template.spec.nodeSelector")));
    row.add_age();
    add_containers(row, "spec");
    add_selector(row, "spec");
}

fn job(row: &mut Row<'_>) {
    row.add_common();
    let end = row.time("status.completionTime").unwrap_or(row.now);
    row.add("Duration", row.time("status.startTime").map(|start| words::duration(end - start)).unwrap_or_default());
    row.add_age();
    add_containers(row, "spec");
    add_selector(row, "spec");
}

fn cron_job(row: &mut Row<'_>) {
    row.add_common();
    let last = row.time("status.lastScheduleTime");
    row.add("Last Schedule", if last.is_some() { row.age_of(last) } else { NONE.to_owned() });
    row.add_age();
    add_containers(row, "spec.jobTemplate.spec");
    add_selector(row, "spec.jobTemplate.spec");
}

/// `spec` is the path of what has the template.
fn add_containers(row: &mut Row<'_>, spec: &str) {
    let containers = format!("{spec}.template.spec.containers");
    row.add_wide("Containers", row.texts(&containers, "name").join(","));
    row.add_wide("Images", row.texts(&containers, "image").join(","));
}

fn add_selector(row: &mut Row<'_>, spec: &str) {
    row.add_wide("Selector", or(words::selector(row.json.at(&format!("{spec}.selector"))), NONE));
}

fn autoscaler(row: &mut Row<'_>) {
    row.add("Reference", format!("{}/{}", row.text("spec.scaleTargetRef.kind"), row.text("spec.scaleTargetRef.name")));
    let readings = row.list("status.currentMetrics").chain(std::iter::repeat(Json::NULL));
    let targets = row.list("spec.metrics").zip(readings).map(|(metric, reading)| target(metric, reading));
    row.add("Targets", or(words::some_of(targets.collect(), 2, ", "), NONE));
    row.add("MinPods", or(row.text("spec.minReplicas"), "<unset>"));
    row.add("MaxPods", row.count("spec.maxReplicas"));
    row.add("Replicas", row.count("status.currentReplicas"));
    row.add_age();
}

/// What an autoscaler has read of one metric, and what it aims at.
fn target(metric: Json<'_>, reading: Json<'_>) -> String {
    let r#type = text(metric, "type");
    let (first, rest) = r#type.split_at_checked(1).unwrap_or_default();
    let source = first.to_lowercase() + rest;
    let aim = |measure: &str| text(metric, &format!("{source}.target.{measure}"));
    let measure = ["averageValue", "averageUtilization"].into_iter().find(|it| !aim(it).is_empty()).unwrap_or("value");
    let unit = if measure == "averageUtilization" { "%" } else { "" };
    let current = Some(text(reading, &format!("{source}.current.{measure}"))).filter(|value| !value.is_empty());
    let pair = format!("{}/{}{unit}", current.map_or(UNKNOWN.to_owned(), |value| value + unit), aim(measure));
    match r#type.as_str() {
        "Resource" | "ContainerResource" => format!("{}: {pair}", text(metric, &format!("{source}.name"))),
        "Object" | "External" if measure == "averageValue" => format!("{pair} (avg)"),
        _ => pair,
    }
}

fn disruption_budget(row: &mut Row<'_>) {
    row.add("Min Available", or(row.text("spec.minAvailable"), "N/A"));
    row.add("Max Unavailable", or(row.text("spec.maxUnavailable"), "N/A"));
    row.add("Allowed Disruptions", row.count("status.disruptionsAllowed"));
    row.add_age();
}

fn controller_revision(row: &mut Row<'_>) {
    let controller = row.typed.owner().filter(|owner| owner.controller).map(|owner| {
        let kind = crate::api::state::qualified(&owner.kind, crate::kubernetes::group(&owner.api_version));
        format!("{}/{}", kind.to_lowercase(), owner.name)
    });
    row.add("Controller", or(controller.unwrap_or_default(), NONE));
    row.add("Revision", row.count("revision"));
    row.add_age();
}

fn node(row: &mut Row<'_>) {
    row.add_common();
    let version = row.columns.pop();
    row.add_age();
    row.columns.extend(version);
    for (name, r#type) in [("Internal-IP", "InternalIP"), ("External-IP", "ExternalIP")] {
        let address = row.list("status.addresses").find(|address| text(*address, "type") == r#type);
        row.add_wide(name, or(address.map(|it| text(it, "address")).unwrap_or_default(), NONE));
    }
    for (name, field) in
        [("OS-Image", "osImage"), ("Kernel-Version", "kernelVersion"), ("Container-Runtime", "containerRuntimeVersion")]
    {
        row.add_wide(name, or(row.text(&format!("status.nodeInfo.{field}")), UNKNOWN));
    }
}
