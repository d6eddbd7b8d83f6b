use serde_json::json;

use super::{column, import, object};
use crate::support::*;

const ALLOCATIONS: [&str; 3] = [
    "5f3a1b2c-0000-4000-8000-000000000001",
    "5f3a9999-0000-4000-8000-000000000002",
    "cafe0000-0000-4000-8000-000000000003",
];
const NODE: &str = "0badf00d-0000-4000-8000-000000000004";

async fn append(server: &Server, topic: &str, key: &str, filter_keys: &[&str]) {
    server.append(json!({"Topic": topic, "Key": key, "FilterKeys": filter_keys}).to_string()).await;
}

#[tokio::test]
async fn a_topic_may_be_called_as_kubectl_and_nomad_call_it() {
    let (server, _database) = Server::fresh().await;
    let objects = [
        object("v1", "Pod", "p", 1),
        object("apps/v1", "Deployment", "d", 2),
        object("kyverno.io/v1", "ClusterPolicy", "c", 3),
        object("monitoring.coreos.com/v1", "Prometheus", "m", 4),
    ];
    import(&server, &objects).await;
    append(&server, "Allocation", ALLOCATIONS[0], &[]).await;
    let topics = async |name: &str| {
        column(&server.get(&format!("/v1/state?topic={name}")).await.ok()["Objects"], "/Version/Topic")
    };
    for (names, topic) in [
        ("pod pods po POD Pods pods.v1.", "Pod"),
        ("deploy deployment deployments Deployment.apps deployments.v1.apps", "Deployment"),
        ("allocation allocations alloc allocs", "Allocation"),
        ("clusterpolicies clusterpolicy.kyverno.io", "ClusterPolicy"),
        ("prometheus prometheuses", "Prometheus"),
        ("cm pod.created nonsense", ""),
    ] {
        for name in names.split(' ') {
            assert_eq!(topics(name).await, topic, "{name}");
        }
    }
    assert_contains(&server.run(&["get", "po", "p"]).await.ok(), r#""kind": "Pod""#);
    assert_contains(&server.run(&["history", "allocs", "5f3a"]).await.ok(), ALLOCATIONS[0]);
    assert_contains(&server.run(&["describe", "deploy/d"]).await.ok(), "Deployment (apps/v1)");

    for topic in ["pods", "Deploy", "Order", "ORDER", "a.b.c"] {
        append(&server, topic, "k", &[]).await;
    }
    for (name, topic) in [
        ("pods", "pods"),
        ("po", "Pod"),
        ("deploy", "Deployment"),
        ("Deploy", "Deploy"),
        ("ORDER", "ORDER"),
        ("a.b.c", "a.b.c"),
    ] {
        assert_eq!(topics(name).await, topic, "{name}");
    }
    server.get("/v1/state?topic=orders").await.refused(409, "may mean the topic");
}

#[tokio::test]
async fn replay_and_tail_take_the_start_of_a_uuid() {
    let (server, _database) = Server::fresh().await;
    append(&server, "Node", NODE, &[]).await;
    append(&server, "Allocation", ALLOCATIONS[0], &["cafe"]).await;
    append(&server, "Allocation", ALLOCATIONS[1], &[NODE]).await;
    append(&server, "Allocation", ALLOCATIONS[2], &[]).await;
    server.append(json!({"Topic": "Allocation", "Type": "Deleted", "Key": ALLOCATIONS[2]}).to_string()).await;
    // It ends the tails.
    append(&server, "Test", "last", &[]).await;
    for (topic, expected) in [
        ("Allocation:5f3a1b2c", vec![ALLOCATIONS[0]]),
        ("Allocation:5f3a9", vec![ALLOCATIONS[1]]),
        ("*:cafe0000", vec![ALLOCATIONS[2]; 2]),
        ("*:0badf00d", vec![NODE, ALLOCATIONS[1]]),
        ("Allocation:0badf00d", vec![ALLOCATIONS[1]]),
        // A job of this name.
        ("Allocation:cafe", vec![ALLOCATIONS[0]]),
        ("Allocation:dead", vec![]),
    ] {
        for command in [&["replay"][..], &["tail", "--after=0", "--until-index=5"]] {
            let printed = server.run(&[command, &["--json", "--topic", topic]].concat()).await.ok();
            assert_eq!(keys(&frames(&printed)), expected, "{command:?} {topic}");
        }
    }
    let error = server.run(&["replay", "--topic=Allocation:5f3a"]).await.failed();
    assert!(ALLOCATIONS[..2].iter().all(|id| error.contains(id)), "{error}");
}
