//! Nomad's routes, on the capture and on events that say only what a case needs.

use serde_json::{Value, json};

use super::at;
use crate::support::*;

/// A frame with one of Nomad's objects in the namespace `default`.
pub fn frame(index: u64, topic: &str, id: &str, more: Value) -> String {
    let mut object = json!({"ID": id, "Namespace": "default", "CreateIndex": index, "ModifyIndex": index});
    json_patch::merge(&mut object, &more);
    let event = json!({"Topic": topic, "Type": "PlanResult", "Key": id, "Namespace": object["Namespace"], "Payload": {topic: object}});
    format!("{}\n", json!({"Index": index, "Time": at(&format!("01:{index:02}")), "Source": "east", "Events": [event]}))
}

fn job(index: u64, version: u64) -> String {
    let fields = json!({"Version": version, "CreateIndex": 10, "JobModifyIndex": index, "Type": "batch", "TaskGroups": [{"Name": "g", "Count": version}]});
    frame(index, "Job", "web", fields)
}

fn allocation(index: u64, id: &str, evaluation: &str, status: &str) -> String {
    frame(
        index,
        "Allocation",
        id,
        json!({"JobID": "web", "TaskGroup": "g", "EvalID": evaluation, "ClientStatus": status}),
    )
}

#[tokio::test]
async fn the_capture_answers_at_each_moment() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let get = async |path: &str, region: &str| server.get(&format!("/v1/{path}&namespace=prod&region={region}")).await;
    let history = get("job/api/versions?diffs=true", "demo").await;
    assert!(history.header("x-nomad-index").unwrap().parse::<u64>().unwrap() > 1);
    let history = history.ok();
    let numbers = Vec::from_iter(history["Versions"].as_array().unwrap().iter().map(|it| &it["Version"]));
    assert_eq!(
        (numbers, history["Diffs"].as_array().unwrap().len()),
        ([4, 3, 2, 1, 0].map(Value::from).iter().collect(), 4)
    );

    // Each allocation of a deployment has that deployment's version.
    let deployments = get("job/api/deployments?", "demo").await.ok();
    for deployment in deployments.as_array().unwrap() {
        let allocations =
            get(&format!("deployment/allocations/{}?", deployment["ID"].as_str().unwrap()), "demo").await.ok();
        assert!(allocations.as_array().unwrap().iter().all(|it| it["JobVersion"] == deployment["JobVersion"]));
    }
    assert_eq!(get("job/api?", "demo@2026-12-25T05:27:50Z").await.ok()["Version"], 1);

    get("jobs?", "demo@2026-01-01").await.refused(404, "the recording of demo begins at");
    get("job/none?", "demo").await.refused(404, "job not found");
    get("jobs?", "demo@dawn").await.refused(400, "the region's moment: must be a time");
    get("jobs?", "dmo").await.refused(404, "there is no source");
    server.put("/v1/job/api").await.refused(405, "Invalid method");
    // The stream's region is still only a source.
    server.get("/v1/event/stream?region=demo@2h").await.refused(400, "region");
}

#[tokio::test]
async fn an_allocation_has_the_version_that_its_evaluation_saw_or_says_that_this_is_not_known() {
    let (server, _database) = Server::fresh().await;
    let evaluation = |index, id: &str, seen: u64| {
        frame(index, "Evaluation", id, json!({"JobID": "web", "SnapshotIndex": seen, "QueuedAllocations": {"g": seen}}))
    };
    let frames = [
        job(20, 1),
        job(22, 2),
        // The plan was made before the second version came.
        allocation(23, "raced", "e1", "complete"),
        evaluation(24, "e1", 21),
        allocation(25, "old", "e0", "running"),
        evaluation(26, "e0", 11),
        allocation(27, "current", "e2", "failed"),
        evaluation(28, "e2", 2),
    ];
    server.append(frames[..7].concat()).await;
    let version = async |id: &str| {
        let answer = server.get(&format!("/v1/allocation/{id}?region=east")).await;
        let is_doubted =
            answer.header("annals-warnings").is_some_and(|it| it.contains("a version that is not recorded"));
        (answer.ok()["Job"]["Version"].as_u64().unwrap(), is_doubted)
    };
    assert_eq!([version("raced").await, version("old").await], [(1, false), (1, true)]);
    assert_contains(
        server.get("/v1/job/web/versions?region=east").await.header("annals-warnings").unwrap(),
        "not recorded",
    );

    // What Nomad has collected still counts in the summary.
    let vanished = json!({"Topic": "Reconcile", "Type": "AllocationVanished", "Key": "raced", "Namespace": "default"});
    server
        .append(format!("{}{}", frames[7], json!({"Time": at("02:00"), "Source": "east", "Events": [vanished]})))
        .await;
    let counts = json!({"Queued": 2, "Complete": 1, "Failed": 1, "Running": 1, "Starting": 0, "Lost": 0, "Unknown": 0});
    for (clock, listed) in [("01:59", 3), ("02:00", 2)] {
        let get = async |path| server.get(&format!("/v1/job/web/{path}?region=east@{}", at(clock))).await.ok();
        assert_eq!(
            (&get("summary").await["Summary"]["g"], get("allocations").await.as_array().unwrap().len()),
            (&counts, listed)
        );
    }
}
