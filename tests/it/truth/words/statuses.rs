//! The status of Kubernetes's objects. `peers::kubectl` compares many more with the real program.

use serde_json::json;

use super::{import, object, with_imported};
use crate::truth::input;

#[tokio::test]
async fn kubernetess_own_words_stand_beside_the_status() {
    let (server, database) = with_imported(&[&input("kubernetes-status.json")]).await;
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let ending = json!({"metadata": {"deletionTimestamp": "2026-12-25T03:00:00Z"}, "status": {"phase": "Terminating"}});
    let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."});
    let objects = [
        object("v1", "Pod", "new", &json!({"spec": {"containers": [{}]}, "status": {"phase": "Pending"}})),
        object("v1", "Pod", "evicted", &json!({"status": evicted})),
        object("v1", "Node", "cordoned", &json!({"spec": {"unschedulable": true}, "status": ready})),
        object("batch/v1", "CronJob", "paused", &json!({"spec": {"schedule": "@daily", "suspend": true}})),
        object("v1", "Namespace", "ending", &ending),
    ];
    import(&server, &objects).await;
    database.until_projected().await;
    for (kind, name, status, column, word, message) in [
        ("Pod", "sidecar-crashing", "error", "Status", "Init:CrashLoopBackOff", "container proxy: CrashLoopBackOff"),
        (
            "Pod",
            "first-init-crashing",
            "error",
            "Status",
            "Init:CrashLoopBackOff",
            "container migrate: CrashLoopBackOff",
        ),
        (
            "Pod",
            "second-init-crashing",
            "error",
            "Status",
            "Init:CrashLoopBackOff",
            "container migrate: CrashLoopBackOff",
        ),
        ("Pod", "succeeded", "terminated", "Status", "Completed", ""),
        ("Deployment", "over-quota", "waiting", "Ready", "0/3", "0 of 3 ready, FailedCreate"),
        ("Pod", "new", "unknown", "Status", "Pending", ""),
        ("Pod", "evicted", "error", "Status", "Evicted", "Evicted: The node was low on memory."),
        ("Node", "cordoned", "active", "Status", "Ready,SchedulingDisabled", ""),
        ("CronJob", "paused", "active", "Suspend", "True", ""),
        ("Namespace", "ending", "terminated", "Status", "Terminating", ""),
    ] {
        let described = server.get(&format!("/v1/describe?topic={kind}&key={name}")).await.ok()["Status"].take();
        assert_eq!(
            [&described["Status"], &described["Kubectl"][column], &described["Message"]],
            [status, word, message]
        );

        let text = server.run(&["describe", kind, name]).await.ok();
        assert!(text.contains(&format!("{} {word}", column.to_uppercase())), "{text}");

        let list = server.run(&["get", kind]).await.ok();
        let row = list.lines().find(|line| line.contains(&format!(" {name} "))).unwrap();
        let cell = &row[list.find(&column.to_uppercase()).unwrap()..];
        assert!(cell.starts_with(word) && row.contains(if status == "unknown" { word } else { status }), "{list}");

        let sql = format!("SELECT status, kubectl ->> '{column}' FROM annals.kubernetes_objects WHERE name = '{name}'");
        assert_eq!(database.query(&sql).await, format!("{status}|{word}"));
    }
    let looping = "SELECT count(*) FROM annals.kubernetes_objects WHERE kubectl_status LIKE '%CrashLoopBackOff'";
    assert_eq!(database.query(looping).await, "3");
}

#[tokio::test]
async fn a_kind_of_the_same_name_in_another_group_has_no_columns() {
    let (server, _database) = crate::support::Server::fresh().await;
    import(&server, &[object("batch.volcano.sh/v1alpha1", "Job", "train", &json!({}))]).await;
    let described = server.get("/v1/describe?topic=Job&key=train").await.ok();
    assert_eq!(described["Status"].get("Kubectl"), None);
}
