//! Events as sentences.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{FAILURES, import, killed_twice, with_imported};
use crate::support::*;
use crate::truth::input;

/// The subject and text of each event, as the web UI gets them.
async fn sentences(server: &Server, query: &str) -> Vec<String> {
    let page = server.get(&format!("/v1/timeline?limit=10000&{query}")).await.ok();
    let words = page["Batches"].as_array().unwrap().iter().flat_map(events).map(|event| &event["Words"]);
    words.map(|it| format!("{}: {}", it["Subject"].as_str().unwrap(), it["Text"].as_str().unwrap())).collect()
}

/// The texts of the events with this topic and key.
async fn story(server: &Server, topic: &str) -> Vec<String> {
    let all = sentences(server, &format!("topic={topic}")).await;
    all.iter().map(|it| it.split_once(": ").unwrap().1.to_owned()).collect()
}

#[tokio::test]
async fn replay_the_page_and_sinks_have_the_same_words() {
    let ((server, _database), mut receiver) = (Server::fresh().await, Receiver::start().await);
    let template = json!({"lines": "{{ range .Events }}{{ .Summary }}\n{{ end }}"});
    server.apply(&receiver.sink("s", json!({"query": "source=demo", "template": template}))).await.ok();
    server.run(&["import", "--source=demo", FAILURES, KUBERNETES_CAPTURE]).await.ok();
    let expected = sentences(&server, "source=demo").await;
    let replayed = server.run(&["replay", "--source=demo"]).await.ok();
    assert_eq!(replayed.lines().count(), expected.len());
    for (line, sentence) in replayed.lines().zip(&expected) {
        assert!(line.ends_with(sentence), "{line}\n{sentence}");
    }
    let mut delivered = Vec::new();
    while delivered.len() < expected.len() {
        delivered.extend(receiver.next().await.json()["lines"].as_str().unwrap().lines().map(str::to_owned));
    }
    assert_eq!(delivered, expected);
}

#[tokio::test]
async fn a_line_has_the_position_that_at_takes() {
    let (server, _database) = with_imported(&[CAPTURE]).await;
    let replayed = server.run(&["replay", "--topic=Job:api", "--type=JobRegistered"]).await.ok();
    assert!(replayed.lines().count() > 2, "{replayed}");
    for line in replayed.lines() {
        let position = line.split_whitespace().nth(2).filter(|it| it.starts_with('@')).unwrap();
        let job = server.run(&["get", "Job", "api", "--at", position]).await.ok();
        let version = &serde_json::from_str::<Value>(&job).unwrap()["Version"];
        assert!(line.ends_with(&format!("prod/api: version {version} registered")), "{line}");
    }
}

#[tokio::test]
async fn the_words_keep_the_cause() {
    let (server, _database) = with_imported(&[FAILURES]).await;
    assert_eq!(
        story(&server, "Allocation:missing").await[1],
        "task app failed: failed to launch command with executor: binary \"/no/such/binary\" could not be found, \
         not restarting: Policy allows no restarts, allocation failed"
    );
    assert_eq!(
        story(&server, "Allocation:pair").await,
        [
            "allocation placed on node-30917",
            "task app started",
            "task app exited 137 on signal 9, restarting",
            "task app started",
            "task app exited 137 on signal 9, not restarting: Exceeded allowed attempts 1 in interval 10m0s and mode is \
             \"fail\", allocation failed",
        ]
    );
    let template = story(&server, "Allocation:template").await;
    assert!(template[1].starts_with("task app failed: Template failed: "), "{template:?}");
    assert!(template[2].starts_with("allocation is failed on node-30917 (task app is down: Template"), "{template:?}");
    for (job, cause) in [
        ("big", "cannot place main: memory exhausted on 1 node"),
        ("windows", "cannot place main: constraint ${attr.kernel.name} = windows excludes 1 node"),
    ] {
        assert_contains(story(&server, &format!("Evaluation:{job}")).await.last().unwrap(), cause);
    }

    import(&server, &[killed_twice()]).await;
    assert_eq!(
        sentences(&server, "topic=Pod").await,
        ["hungry: Pod added, Running, 1/1 ready, 2 restarts, container app last ended with OOMKilled, exit code 137"]
    );
}

#[tokio::test]
async fn each_exit_of_the_capture_is_told_once_and_names_its_allocation() {
    let (server, _database) = with_imported(&[CAPTURE]).await;
    let frames = server.replay("source=s0&namespace=*&topic=Allocation").await;
    let sentences = sentences(&server, "topic=Allocation").await;
    // For each allocation, the times of its exits, and the rows that tell of one.
    let mut exits = BTreeMap::<&str, (std::collections::BTreeSet<i64>, usize)>::new();
    for (event, sentence) in frames.iter().flat_map(events).zip(&sentences) {
        let allocation = &event["Payload"]["Allocation"];
        let id = event["Key"].as_str().unwrap();
        assert!(sentence.starts_with(&format!("{} ({}): ", allocation["Name"].as_str().unwrap(), &id[..8])));
        let tasks = allocation["TaskStates"].as_object().into_iter().flat_map(|tasks| tasks.values());
        let ends = tasks.flat_map(events).filter(|it| it["Type"] == "Terminated");
        let (times, told) = exits.entry(id).or_default();
        times.extend(ends.map(|it| it["Time"].as_i64().unwrap()));
        *told += usize::from([" exited ", " stopped "].iter().any(|word| sentence.contains(word)));
    }
    assert_eq!(exits.values().map(|(times, _)| times.len()).sum::<usize>(), 70);
    for (id, (times, told)) in exits {
        assert_eq!(told, times.len(), "{id}");
    }
}

#[tokio::test]
async fn later_updates_do_not_repeat_an_exit() {
    const SECOND: i64 = 1_000_000_000;
    let (server, _database) = Server::fresh().await;
    let exit = json!({"Type": "Terminated", "Time": SECOND, "ExitCode": 137, "Details": {"oom_killed": "true"}});
    let app = json!({"State": "dead", "Failed": true, "Events": [exit]});
    let killed = json!({"State": "dead", "Events": [{"Type": "Killed", "Time": 5 * SECOND}]});
    for (kind, seconds, rest) in [
        ("AllocationUpdated", 1, json!({})),
        ("AllocationUpdated", 5, json!({"TaskStates": {"proxy": killed}})),
        ("AllocationUpdated", 9, json!({})),
        ("AllocationUpdateDesiredStatus", 9, json!({})),
        ("PlanResult", 10, json!({"DesiredStatus": "stop", "DesiredDescription": "it failed"})),
    ] {
        let mut allocation =
            json!({"ClientStatus": "failed", "ModifyTime": seconds * SECOND, "TaskStates": {"app": app}});
        json_patch::merge(&mut allocation, &rest);
        let event = json!({"Topic": "Allocation", "Type": kind, "Key": "a", "Payload": {"Allocation": allocation}});
        server.append(event.to_string()).await;
    }
    assert_eq!(
        story(&server, "Allocation").await,
        [
            "task app exited 137, out of memory (OOM killed), allocation failed",
            "task proxy stopped, allocation failed (task app is down: exit code 137, out of memory (OOM killed))",
            "allocation is failed (task app is down: exit code 137, out of memory (OOM killed))",
            "allocation may be rescheduled",
            "allocation is to stop: it failed",
        ]
    );
}

#[tokio::test]
async fn deletions_read_as_deletions() {
    let files = ["1.8-job-purged", "hostvolume-deleted", "service-ends-with-allocation", "variable"];
    let files = files.map(|name| input(&format!("nomad-{name}.ndjson")));
    let (server, _database) = with_imported(&[&files[0], &files[1], &files[2], &files[3], CAPTURE]).await;
    let mut deletions = sentences(&server, "").await;
    deletions.retain(|it| it.contains(" deleted") && !it.contains("service deleted, was at 127.0.0.1"));
    assert_eq!(
        deletions[..5],
        [
            "web: job deleted, purged",
            "old: job deleted, purged by garbage collection",
            "scratch (00000001): host volume deleted",
            "shop-http: service deleted, was at 192.0.2.7:8080, allocation 00000001",
            "app/leader: variable deleted",
        ]
    );
    for noun in ["auth method", "binding rule", "policy", "role", "token", "node pool", "job"] {
        assert!(deletions[5..].iter().any(|it| it.contains(&format!(": {noun} deleted"))), "{noun}: {deletions:?}");
    }
}

#[tokio::test]
async fn the_notices_of_a_kinds_recording_have_words() {
    let (server, _database) = Server::fresh().await;
    for kind in ["RecordingStarted", "RecordingComplete", "RecordingResumed", "RecordingEnded"] {
        let payload = json!({"Since": "2026-12-25T03:00:00Z"});
        let event = json!({"Topic": "Recording", "Type": kind, "Key": "ConfigMap", "Payload": payload});
        server.post("/v1/events?source=prod", event.to_string()).await.ok();
    }
    assert_eq!(
        sentences(&server, "").await,
        [
            "ConfigMap: this kind is recorded from here on",
            "ConfigMap: the recorded objects of this kind are now the cluster's",
            "ConfigMap: recording resumed, and the next changes may date back to 2026-12-25T03:00:00Z",
            "ConfigMap: this kind is no longer recorded, so later changes to its objects are not known",
        ]
    );
}
