//! What `history` prints for people.

use serde_json::json;

use super::{import, object, with_imported};
use crate::support::*;

#[tokio::test]
async fn nomads_bookkeeping_is_only_in_the_json() {
    let (server, _database) = with_imported(&[CAPTURE]).await;
    for (arguments, fields) in [
        (["Job", "api", "--related"], &["ModifyIndex", "ModifyTime", "SnapshotIndex", "RequireProgressBy"][..]),
        (["Node", "node-15603", "--source=s0"], &["LastAllocUpdateIndex", "StatusUpdatedAt", "ModifyIndex"]),
    ] {
        let text = server.run(&[&["history"], &arguments[..]].concat()).await.ok();
        let json = server.run(&[&["history", "--json"], &arguments[..]].concat()).await.ok();
        for field in fields {
            assert!(!text.contains(field) && json.contains(&format!("{field}\",\"Before\"")), "{field}: {text}");
        }
        assert!(!text.contains("Index: "), "{text}");
        let lines: Vec<_> = text.lines().collect();
        assert!(lines.windows(2).all(|pair| pair.iter().any(|line| line.starts_with(' '))), "an empty version: {text}");
    }
}

#[tokio::test]
async fn heartbeats_are_left_out_and_a_users_field_of_the_same_name_is_not() {
    let (server, _database) = Server::fresh().await;
    let node = |second: u8, conditions: &[(&str, &str)], note: &str| {
        let time = format!("2026-12-25T03:00:0{second}Z");
        let conditions =
            conditions.iter().map(|(name, status)| json!({"type": name, "status": status, "lastHeartbeatTime": time}));
        let metadata = json!({"resourceVersion": second.to_string(), "labels": {"lastHeartbeatTime": note}});
        object("v1", "Node", "n", &json!({"metadata": metadata, "status": {"conditions": Vec::from_iter(conditions)}}))
    };
    let versions = [
        node(1, &[("Ready", "True")], "a"),
        node(2, &[("Ready", "True")], "a"),
        node(3, &[("Ready", "False"), ("DiskPressure", "True")], "b"),
    ];
    import(&server, &versions).await;
    let text = server.run(&["history", "Node", "n"]).await.ok();
    let lines: Vec<_> = text.lines().skip(2).collect();
    assert_contains(lines[0], "@3");
    assert_eq!(lines.len(), 4, "{text}");
    assert_contains(&text, "metadata.labels.lastHeartbeatTime: \"a\" -> \"b\"");
    assert_contains(&text, "status.conditions[DiskPressure]: + {");
    assert!(!text.contains("2026-12-25T03:00"), "{text}");
    assert_eq!(server.run(&["history", "Node", "n", "--json"]).await.ok().lines().count(), 3);
}
