//! `get` and `history`, on the capture and on other producers' events.

use serde_json::{Value, json};

use crate::support::*;

async fn with_capture() -> (Server, TestDatabase) {
    let (server, database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    (server, database)
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn an_object_is_its_last_event_up_to_the_moment() {
    let (server, _database) = with_capture().await;
    let frames = server.replay("source=demo&namespace=*&topic=Allocation").await;
    for frame in frames.iter().step_by(25) {
        let mut expected = std::collections::BTreeMap::new();
        for event in frames.iter().take_while(|it| position(it) <= position(frame)).flat_map(events) {
            expected.insert(event["Key"].as_str().unwrap(), &event["Payload"]["Allocation"]);
        }
        let state = server.get(&format!("/v1/state?topic=Allocation&at={}", position(frame))).await.ok();
        assert!(state["Objects"].as_array().unwrap().iter().map(|found| &found["Object"]).eq(expected.into_values()));
    }

    let get = async |arguments: &[&str]| server.run(&[&["get"], arguments].concat()).await;
    let version = async |at| {
        serde_json::from_str::<Value>(&get(&["Job", "web", "-n", "prod", "--at", at]).await.ok()).unwrap()["Version"]
            .clone()
    };
    assert_eq!([version("2026-12-25T05:27:48.834870Z").await, version("2026-12-25T05:27:48.834871Z").await], [0, 1]);
    assert_contains(&get(&["Node", "node-15600"]).await.ok(), r#""Name": "node-15600""#);
    assert_contains(&get(&["Allocation", "df164a4f"]).await.ok(), "\n  \"CreateTime\": 1798176468825076824,\n");
    assert_contains(
        &get(&["Job", "web", "--at=2026-12-24"]).await.failed(),
        r#"whether there is a Job "web" at 2026-12-24T00:00:00Z is not known"#,
    );
    assert_contains(&get(&["Job", "--at=9999"]).await.failed(), "past the head of the log, 637");
    assert_contains(&get(&["Job", "--at=noon"]).await.failed(), "--at: must be a position");
    server.get("/v1/state?key=web").await.refused(400, "topic");
    server.get("/v1/state?topic=Job&next=zz").await.refused(400, "next");
}

#[tokio::test]
async fn a_purged_job_is_absent_now_and_present_before() {
    let (server, _database) = with_capture().await;
    server.run(&["get", "Job", "ledger"]).await.failed();
    assert_contains(&server.run(&["get", "Job", "ledger", "--at=400"]).await.ok(), r#""ID": "ledger""#);
    assert_contains(&server.run(&["get", "Job", "report"]).await.ok(), r#""Stop": true"#);
    assert!(
        server.run(&["history", "Job", "ledger"]).await.ok().ends_with("Job ledger  JobDeregistered\n    deleted\n")
    );
    assert_eq!(lines(&server.run(&["get", "ACLPolicy", "--json"]).await.ok()).len(), 3);
}

#[tokio::test]
async fn a_name_in_several_places_lists_them() {
    let (server, _database) = with_capture().await;
    let listed = server.run(&["get", "Job", "web", "--at=400"]).await;
    assert_contains(&listed.stderr, "choose one with --source, --namespace or --family");
    let places: Vec<_> =
        listed.stdout.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(places, ["SOURCE NAMESPACE KEY", "demo prod web", "demo staging web"]);
    let error = server.run(&["history", "Job", "web"]).await.failed();
    ["prod", "sandbox", "staging"]
        .iter()
        .for_each(|namespace| assert_contains(&error, &format!("namespace \"{namespace}\"")));
    server.get("/v1/history?topic=Job&key=none").await.refused(404, "was recorded");
}

#[tokio::test]
async fn history_shows_what_changed_and_what_belongs_to_it() {
    let (server, _database) = with_capture().await;
    let text = server.run(&["history", "Job", "web", "--namespace=prod"]).await.ok();
    assert_contains(&text, "appeared  pending");
    assert_contains(&text, "\n    Status: \"pending\" -> \"running\"\n");
    assert_contains(&text, "\n    TaskGroups[frontend].Count: ");

    let steps = lines(&server.run(&["history", "Job", "web", "--namespace=prod", "--related", "--json"]).await.ok());
    let name = |it: &Value| (it["Topic"].to_string(), it["Key"].to_string());
    let frames = server
        .replay(
            "source=demo&namespace=prod&topic=Job:web&topic=Evaluation:web&topic=Allocation:web&topic=Deployment:web",
        )
        .await;
    let expected: std::collections::BTreeSet<_> = frames.iter().flat_map(events).map(name).collect();
    assert_eq!(steps.iter().map(|step| name(&step["Version"])).collect::<std::collections::BTreeSet<_>>(), expected);
    assert!(steps.is_sorted_by_key(|step| position(&step["Version"])));
}

#[tokio::test]
async fn long_answers_come_in_pages_for_any_topic() {
    let (server, _database) = Server::fresh().await;
    let flag = |key: String, kind: &str, value: u32| {
        json!({"Topic": "Flag", "Type": kind, "Key": key, "Payload": {"Value": value}}).to_string()
    };
    server
        .append(
            (0..2500)
                .map(|n| flag(format!("k{n:04}"), "Set", 0) + &flag("busy/é".into(), "Set", n))
                .collect::<String>(),
        )
        .await;
    let first = server.get("/v1/state?topic=Flag").await.ok();
    server.append(flag("k2000".into(), "Deleted", 0)).await;
    let second = server.get(&format!("/v1/state?topic=Flag&next={}", first["Next"].as_str().unwrap())).await.ok();
    assert_eq!(second["Objects"][0]["Version"]["Key"], "k0999");

    assert_eq!(server.run(&["get", "Flag", "--json"]).await.ok().lines().count(), 2500);
    let steps = lines(&server.run(&["history", "Flag", "busy/é", "--json"]).await.ok());
    assert_eq!((steps.len(), &steps[0]["Object"]), (2500, &json!({"Value": 0})));
    assert!((1..2500).all(|n| steps[n]["Changes"] == json!([{"Path": "Value", "Before": n - 1, "After": n}])));
}
