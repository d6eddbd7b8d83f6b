//! Events that are costly to derive anything from.

mod answers;
mod growth;

use serde_json::{Value, json};

use crate::support::*;

/// Waits for all projections, and fails at once if the server dies over them.
async fn until_caught_up(server: &Server, database: &TestDatabase) {
    let head = server.client().status().await.unwrap().head;
    until("the projections have caught up", async || {
        assert_eq!(server.get("/v1/health").await.status, 200);
        database.query("SELECT position FROM annals.projection").await == head.to_string()
    })
    .await;
}

/// Checks how many events a projection has set aside, and the cause of the newest.
async fn assert_set_aside(server: &Server, projection: &str, count: u64, cause: &str) {
    let views = server.get("/v1/views").await.ok();
    let view = views.as_array().unwrap().iter().find(|it| it["Name"] == projection).unwrap();
    assert_eq!((&view["SetAside"], &view["Error"]), (&json!(count), &Value::Null));
    assert_contains(view["LastSetAside"][0]["Error"].as_str().unwrap(), cause);
    let metric = format!(r#"annals_projection_set_aside_total{{projection="{projection}"}}"#);
    server.until_metric(&metric, count as f64).await;
}

fn list(length: usize, element: impl Fn(usize) -> String) -> String {
    format!("[{}]", Vec::from_iter((0..length).map(element)).join(","))
}

fn frame(length: usize, event: impl Fn(usize) -> Value) -> String {
    format!(r#"{{"Events":{}}}"#, list(length, |number| event(number).to_string()))
}

fn event_with(topic: &str, kind: &str, key: &str, payload: &str) -> String {
    format!(r#"{{"Topic":"{topic}","Type":"{kind}","Key":"{key}","Payload":{payload}}}"#)
}

/// 50,000 times the digit, under a key of 100 KB.
fn under_a_long_key(digit: u8) -> String {
    format!(r#"{{"{}":{}}}"#, "k".repeat(100_000), list(50_000, |_| digit.to_string()))
}

fn allocation(key: &str, name: &str, task_events: &str) -> String {
    let names = format!(r#""JobID":"{name}","TaskGroup":"{name}","NodeID":"{name}","NodeName":"{name}""#);
    let payload = format!(r#"{{"Allocation":{{{names},"TaskStates":{{"{name}":{{"Events":{task_events}}}}}}}}}"#);
    event_with("Allocation", "AllocationUpdated", key, &payload)
}

fn pod(uid: &str, containers: &str) -> String {
    let name = "n".repeat(1000);
    let metadata = json!({"uid": uid, "ownerReferences": [{"name": name}]});
    let rest = format!(r#""spec":{{"nodeName":"{name}"}},"status":{{"containerStatuses":{containers}}}"#);
    event_with("Pod", "Added", &name, &format!(r#"{{"apiVersion":"v1","kind":"Pod","metadata":{metadata},{rest}}}"#))
}

#[tokio::test]
async fn a_change_of_configuration_with_a_long_key_is_cut_short_and_counted() {
    let (server, database) = Server::fresh().await;
    let change = format!(r#"{{"Before":{},"After":{}}}"#, under_a_long_key(0), under_a_long_key(1));
    server.post("/v1/events?source=other", event_with("Operator", "Updated", "raft", &change)).await.ok();
    until_caught_up(&server, &database).await;
    let sql = "SELECT cardinality(fields), fields[cardinality(fields)], after IS NOT NULL FROM annals.config_changes";
    assert_eq!(database.query(sql).await, "84|…|t");
    assert_set_aside(&server, "config_changes", 1, "cut short").await;
    assert!(server.get("/v1/timeline").await.ok().to_string().len() < 2000);
    assert_contains(&server.run(&["history", "Operator", "raft"]).await.ok(), "the comparison stops here");
}

#[tokio::test]
async fn rows_that_repeat_long_names_are_cut_short_and_counted() {
    let (server, database) = Server::fresh().await;
    let task_events = |length| list(length, |number| format!(r#"{{"Type":"Started","Time":{number}}}"#));
    server.append(allocation("ordinary", "web", &task_events(3000))).await;
    server.append(allocation("long", &"n".repeat(1000), &task_events(20_000))).await;
    server.append(pod("long", &list(20_000, |number| format!(r#"{{"restartCount":{}}}"#, number + 1)))).await;
    until_caught_up(&server, &database).await;
    let sql = "SELECT id, count(*) FROM annals.allocations JOIN annals.task_events ON allocation_id = id GROUP BY 1 ORDER BY 1";
    assert_eq!(database.query(sql).await, "long|1740\nordinary|3000");
    let sql = "SELECT count(*) FROM annals.kubernetes_objects JOIN annals.pod_restarts ON pod_uid = uid";
    assert_eq!(database.query(sql).await, "3723");
    assert_set_aside(&server, "nomad", 1, "task events are cut short").await;
    assert_set_aside(&server, "kubernetes", 1, "restarts are cut short").await;
}

#[tokio::test]
async fn a_payload_of_very_many_parts_is_set_aside_and_can_still_be_read() {
    let (server, database) = Server::fresh().await;
    let task_events = list(250_000, |number| format!(r#"{{"Time":{number}}}"#));
    server.append(allocation("many", &"n".repeat(1000), &task_events)).await;
    server.append(pod("many", &list(200_000, |_| "{}".to_owned()))).await;
    server.append(allocation("later", "web", "[]")).await;
    until_caught_up(&server, &database).await;
    assert_eq!(database.query("SELECT id FROM annals.allocations").await, "later");
    assert_set_aside(&server, "nomad", 1, "over 100000 objects and arrays").await;
    assert_set_aside(&server, "kubernetes", 1, "over 100000 objects and arrays").await;

    assert_eq!(server.get("/v1/timeline?topic=Pod").await.ok()["Batches"][0]["Position"], 2);
    let description = server.get(&format!("/v1/describe?topic=Pod&key={}", "n".repeat(1000))).await.ok();
    assert_contains(description["Status"]["Message"].as_str().unwrap(), "not examined");
    assert_eq!(server.get("/v1/state?topic=Allocation&key=many").await.ok()["Objects"][0]["Version"]["Position"], 1);
}

#[tokio::test]
async fn one_frame_deletes_twenty_thousand_jobs() {
    let (server, database) = Server::fresh().await;
    let job = |number: usize, payload| json!({"Topic": "Job", "Key": number.to_string(), "Payload": payload});
    server.append(frame(20_000, |number| job(number, json!({"Job": {}})))).await;
    server.append(frame(20_000, |number| job(number, json!({"Deleted": true})))).await;
    until_caught_up(&server, &database).await;
    assert_eq!(database.query("SELECT count(deleted_at) FROM annals.jobs").await, "20000");
    let read = growth::rows_read(server, &database, "projected_jobs").await;
    assert!(read <= 4 * 20_000, "{read} rows were read");
}

#[tokio::test]
async fn deletions_of_one_name_in_many_namespaces_read_each_row_a_few_times() {
    const COUNT: usize = 3000;
    let (server, database) = Server::fresh().await;
    let in_each = |topic: &str, kind: &str, payload: Value| {
        frame(
            COUNT,
            |number| json!({"Topic": topic, "Type": kind, "Key": "web", "FilterKeys": ["web"], "Namespace": number.to_string(), "Payload": payload}),
        )
    };
    for topic in ["Job", "Allocation", "Node"] {
        server.append(in_each(topic, "Updated", json!({topic: {}}))).await;
    }
    server.append(in_each("Evaluation", "JobDeregistered", Value::Null)).await;
    server.append(in_each("Allocation", "Deleted", Value::Null) + &in_each("Node", "Deleted", Value::Null)).await;
    until_caught_up(&server, &database).await;
    for view in ["jobs", "allocations", "nodes"] {
        assert_eq!(database.query(&format!("SELECT count(deleted_at) FROM annals.{view}")).await, COUNT.to_string());
    }
    assert_eq!(server.get("/v1/state?topic=Job").await.ok()["Objects"], json!([]));
    let read = growth::rows_read(server, &database, "projected_%").await;
    assert!(read <= 20 * COUNT as u64, "{read} rows were read");
}

#[tokio::test]
async fn a_job_that_is_only_stopped_is_not_deleted_however_large_its_frame() {
    let (server, _database) = Server::fresh().await;
    let job = |kind, stop| event_with("Job", kind, "web", &json!({"Job": {"Stop": stop}}).to_string());
    let evaluation = json!({"Topic": "Evaluation", "Type": "JobDeregistered", "Key": "e", "FilterKeys": ["web"]});
    server.append(job("JobRegistered", false)).await;
    let stopped = job("JobDeregistered", true);
    server.append(format!(r#"{{"Events":[{evaluation},{},{stopped}]}}"#, large_event("between", 1 << 20))).await;
    let steps = server.get("/v1/history?topic=Job&key=web").await.ok()["Steps"].take();
    assert_eq!(Vec::from_iter(steps.as_array().unwrap().iter().map(|it| &it["Version"]["Deleted"])), [false, false]);
}

#[tokio::test]
async fn an_event_that_postgres_fails_on_is_set_aside_whatever_the_error() {
    let (server, database) = Server::fresh().await;
    // A time limit, a constraint, no memory, a row that is hit twice, and an allocation that is too large.
    let codes = ["57014", "23514", "53200", "21000", "XX000"];
    database
        .execute(
            "CREATE FUNCTION fails(id text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
                 IF length(id) = 5 THEN RAISE 'no luck' USING ERRCODE = id; END IF; RETURN true; END $$;
             ALTER TABLE annals.projected_jobs ADD CHECK (fails(id))",
        )
        .await;
    let keys = ["a"].into_iter().chain(codes).chain(["z"]);
    server.append(keys.map(|key| event_with("Job", "", key, r#"{"Job":{}}"#)).collect::<String>()).await;
    until_caught_up(&server, &database).await;
    assert_eq!(database.query("SELECT id FROM annals.jobs ORDER BY 1").await, "a\nz");
    assert_set_aside(&server, "nomad", 5, "no luck").await;
}
