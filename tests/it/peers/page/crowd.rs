//! A cluster of 2,000 lanes: 200 Deployments, each with a ReplicaSet and 8 Pods. The benchmark of the page uses it too.

use serde_json::{Value, json};

const DEPLOYMENTS: usize = 200;
const PODS: usize = 8;
const STEPS: usize = 10;

/// The bodies of the appends, one for every 5 minutes. In each, all Deployments lose a Pod or regain it, and the Pods
/// of one in four crash or recover. Every third changes all Deployments.
pub fn requests() -> Vec<String> {
    (0..STEPS).map(|step| (0..DEPLOYMENTS).map(|number| frame(step, number)).collect()).collect()
}

fn frame(step: usize, number: usize) -> String {
    let (name, set) = (format!("app-{number}"), format!("app-{number}-5d8f7c9b6"));
    let event = |kind: &str, key: &str, owner: Option<(&str, &str)>, spec: &Value, status: &Value| {
        let owner =
            owner.map(|(kind, name)| json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}));
        let metadata = json!({"name": key, "namespace": "store", "uid": key, "ownerReferences": Vec::from_iter(owner),
            "labels": {"pod-template-hash": "5d8f7c9b6"}});
        let version = if kind == "Pod" { "v1" } else { "apps/v1" };
        let object = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
        let change = if step == 0 { "Added" } else { "Modified" };
        json!({"Topic": kind, "Type": change, "Key": key, "Namespace": "store", "Payload": object})
    };
    let spec = json!({"replicas": PODS, "minReadySeconds": step / 3});
    let status = json!({"replicas": PODS, "readyReplicas": PODS - step % 2});
    let mut events = vec![
        event("Deployment", &name, None, &spec, &status),
        event("ReplicaSet", &set, Some(("Deployment", name.as_str())), &json!({"replicas": PODS}), &status),
    ];
    if step == 0 || number.is_multiple_of(4) {
        let is_well = step.is_multiple_of(2);
        let state = if is_well { json!({"running": {}}) } else { json!({"waiting": {"reason": "CrashLoopBackOff"}}) };
        let ready = if is_well { "True" } else { "False" };
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}],
            "containerStatuses": [{"name": "app", "restartCount": step, "state": state}]});
        let owner = Some(("ReplicaSet", set.as_str()));
        events.extend((0..PODS).map(|pod| event("Pod", &format!("{set}-{pod}"), owner, &json!({}), &status)));
    }
    let time = format!("2025-03-04T09:{:02}:{:02}Z", step * 5 + number / 60, number % 60);
    format!("{}\n", json!({"Time": time, "Events": events}))
}
