//! Which object an event is about, whether it ends it, and when a job's versions were made.

use serde_json::{Value, json};

use crate::support::*;
use crate::truth::input;

async fn with_file(path: &str) -> (Server, TestDatabase) {
    let (server, database) = Server::fresh().await;
    server.run(&["import", "--source=prod", path]).await.ok();
    database.until_projected().await;
    (server, database)
}

/// The objects that exist, as `namespace/key`.
async fn names(server: &Server, query: &str) -> Vec<String> {
    let state = server.get(&format!("/v1/state?{query}")).await.ok();
    let name = |found: &Value| ["Namespace", "Key"].map(|field| found["Version"][field].as_str().unwrap()).join("/");
    state["Objects"].as_array().unwrap().iter().map(name).collect()
}

fn job_frame(index: u64, kind: &str, key: &str, payload: Value) -> Value {
    json!({"Index": index, "Events": [{"Topic": "Job", "Type": kind, "Key": key, "Namespace": "default", "Payload": payload}]})
}

#[tokio::test]
async fn a_purge_that_has_no_flag_ends_the_job() {
    let (server, database) = with_file(&input("nomad-1.8-job-purged.ndjson")).await;
    assert_eq!(names(&server, "topic=Job&at=2").await, ["default/old", "default/web"]);
    assert_eq!(names(&server, "topic=Job&at=3").await, ["default/old"]);
    assert!(names(&server, "topic=Job").await.is_empty());
    assert_eq!(database.query("SELECT count(*), count(deleted_at) FROM annals.jobs").await, "2|2");
    let steps = server.get("/v1/history?topic=Job&key=web").await.ok();
    let deleted = Vec::from_iter(steps["Steps"].as_array().unwrap().iter().map(|step| &step["Version"]["Deleted"]));
    assert_eq!(deleted, [false, true]);
}

#[tokio::test]
async fn a_stop_is_told_from_a_purge_in_every_version() {
    let (server, database) = Server::fresh().await;
    // The key, the job's Stop, how much older than the event its ModifyIndex is, and the flag of 1.11.3.
    let cases = [
        ("stopped", true, 0, None),
        ("stopped-with-flag", true, 0, Some(false)),
        ("purged", false, 1, None),
        ("purged-after-stop", true, 1, None),
        ("purged-with-flag", true, 0, Some(true)),
    ];
    for (index, (key, stop, age, flag)) in (10..).step_by(2).zip(cases) {
        let registered = job_frame(index - 1, "JobRegistered", key, json!({"Job": {"ModifyIndex": index - 1}}));
        let mut payload = json!({"Job": {"Stop": stop, "ModifyIndex": index - age}});
        if let Some(flag) = flag {
            payload["Deleted"] = flag.into();
        }
        let deregistered = job_frame(index, "JobDeregistered", key, payload);
        server.post("/v1/events?source=prod", format!("{registered}{deregistered}")).await.ok();
    }
    assert_eq!(names(&server, "topic=Job").await, ["default/stopped", "default/stopped-with-flag"]);
    database.until_projected().await;
    let existing = database.query("SELECT id FROM annals.jobs WHERE deleted_at IS NULL ORDER BY 1").await;
    assert_eq!(existing, "stopped\nstopped-with-flag");
}

#[tokio::test]
async fn volumes_services_and_variables_end() {
    for (file, topic) in [
        ("nomad-hostvolume-deleted.ndjson", "HostVolume"),
        ("nomad-service-ends-with-allocation.ndjson", "Service"),
        ("nomad-variable.ndjson", "Variable"),
    ] {
        let (server, _database) = with_file(&input(file)).await;
        let before = names(&server, &format!("topic={topic}&at=1")).await;
        assert_eq!(before.len(), 1, "{topic}");
        assert!(names(&server, &format!("topic={topic}")).await.is_empty(), "{topic}");
        let key = before[0].strip_prefix("default/").unwrap();
        assert_contains(&server.run(&["history", topic, key]).await.ok(), "deleted");
        // Each is dated by its payload, and not by the import.
        let first = &server.replay("source=prod&namespace=*").await[0];
        assert!(first["Time"].as_str() < Some("2026-12-12"), "{first}");
    }
}

#[tokio::test]
async fn an_event_that_was_stored_without_its_namespace_is_of_its_payloads() {
    let (server, database) = Server::fresh().await;
    server.append(std::fs::read(input("nomad-go-client-no-namespace.ndjson")).unwrap()).await;
    assert_eq!(names(&server, "topic=Job").await, ["prod/shop", "staging/shop"]);
    assert!(names(&server, "topic=Job&namespace=default").await.is_empty());
    database.until_projected().await;
    assert_eq!(database.query("SELECT namespace, version FROM annals.jobs ORDER BY 1").await, "prod|4\nstaging|0");
}

#[tokio::test]
async fn import_takes_the_namespace_from_the_payload_and_repeats_nothing() {
    let (server, _database) = Server::fresh().await;
    let path = input("nomad-go-client-no-namespace.ndjson");
    // Release 0.1.0 stored the events as they came, as an append still does.
    server.post("/v1/events?source=earlier", std::fs::read(&path).unwrap()).await.ok();
    assert_contains(&server.run(&["import", "--source=earlier", &path]).await.ok(), "stored 0 of 2 frames");
    assert_contains(&server.run(&["import", "--source=new", &path]).await.ok(), "stored 2 frames");
    assert_contains(&server.run(&["import", "--source=new", &path]).await.ok(), "stored 0 of 2 frames");
    let frames = server.replay("source=new&namespace=*").await;
    assert!(
        frames.iter().flat_map(events).map(|event| &event["Namespace"]).eq(["prod", "staging"].map(Value::from).iter())
    );
}

#[tokio::test]
async fn a_token_for_default_reads_no_event_whose_payload_is_of_another_namespace() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    let path = input("nomad-go-client-no-namespace.ndjson");
    server.post("/v1/events?source=appended", std::fs::read(&path).unwrap()).await.ok();
    server.run(&["import", "--source=imported", &path]).await.ok();
    let reader =
        async |namespace: &str| server.token_with(&format!(r#"namespace "{namespace}" {{ policy = "read" }}"#)).await;
    for (token, count) in [(reader("default").await, 0), (reader("prod").await, 2)] {
        server.token = token;
        assert_eq!(server.replay("source=*&namespace=*&topic=Job").await.len(), count);
        assert_eq!(names(&server, "topic=Job").await, vec!["prod/shop"; count]);
    }
}

#[tokio::test]
async fn the_demos_reverts_and_scales_have_the_time_of_their_events() {
    let (_server, database) = with_file(CAPTURE).await;
    let backwards =
        "SELECT count(*) FROM annals.job_versions a JOIN annals.job_versions b USING (source, namespace, job_id)
                     WHERE a.position < b.position AND a.time >= b.time";
    assert_eq!(database.query(backwards).await, "0");
    let revert = "SELECT time AT TIME ZONE 'UTC' FROM annals.job_versions WHERE job_id = 'api' AND version = 2";
    assert_eq!(database.query(&format!("SELECT ({revert})::text")).await, "2026-12-25 05:27:50.511887");
}

#[tokio::test]
async fn what_a_release_has_stored_is_corrected() {
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/releases/0.1.0");
    let database = TestDatabase::new().await;
    database.execute(&gunzip(&format!("{release}/database.sql.gz"))).await;
    let flags = [format!("--master-key-file={release}/master.key"), format!("--file-root={release}/files")];
    let _server = Server::on(&database.url, &["--acl", "--no-upkeep", &flags[0], &flags[1]]).await;
    let revert =
        "SELECT time = '2026-12-25T05:27:50.511887Z' FROM annals.job_versions WHERE job_id = 'api' AND version = 2";
    until("the revert has its own time", async || database.query(revert).await == "t").await;
}

#[tokio::test]
async fn a_versions_time_does_not_depend_on_how_the_log_is_cut() {
    let (server, database) = Server::fresh().await;
    let second = |number: i64| chrono::DateTime::from_timestamp(1_700_000_000 + number, 0).unwrap();
    // Two submissions, a revert to each of them, a scale, and another submission. Events come 5 s after the change.
    let submitted = [0, 10, 0, 10, 10, 50];
    let frames = Vec::from_iter((0..).zip(submitted).map(|(version, submitted): (i64, _)| {
        let index = 10 + version.cast_unsigned();
        let job =
            json!({"Version": version, "JobModifyIndex": index, "SubmitTime": second(submitted).timestamp_nanos_opt()});
        let mut frame = job_frame(index, "JobRegistered", "web", json!({"Job": job}));
        frame["Time"] = second(10 * version + 5).to_rfc3339().into();
        frame.to_string()
    }));
    server.post("/v1/events?source=together", frames.concat()).await.ok();
    server.post("/v1/events?source=late", frames[4].clone()).await.ok();
    for frame in frames {
        server.post("/v1/events?source=apart", frame).await.ok();
        database.until_projected().await;
    }
    let times = "SELECT source, array_agg(extract(epoch FROM time)::bigint - 1700000000 ORDER BY version)::text
                 FROM annals.job_versions GROUP BY 1 ORDER BY 1";
    assert_eq!(database.query(times).await, "apart|{0,10,25,35,45,50}\nlate|{45}\ntogether|{0,10,25,35,45,50}");
}

#[tokio::test]
async fn a_node_whose_cpu_is_not_given_has_none_rather_than_zero() {
    let (server, database) = Server::fresh().await;
    let resources = json!({"Processors": {"Topology": {"Cores": []}}, "Memory": {"MemoryMB": 512}});
    let node = json!({"SchedulingEligibility": "ineligible", "NodeResources": resources});
    server
        .append(json!({"Topic": "Node", "Type": "NodeEligibility", "Key": "n", "Payload": {"Node": node}}).to_string())
        .await;
    database.until_projected().await;
    let row = database.query("SELECT cpu_mhz IS NULL, memory_mb, eligibility FROM annals.nodes").await;
    assert_eq!(row, "t|512|ineligible");
}

#[tokio::test]
async fn related_reaches_child_jobs_and_what_belongs_to_them() {
    let (server, _database) = with_file(CAPTURE).await;
    let frames = server.replay("source=prod&namespace=*&topic=Job&topic=Evaluation&topic=Allocation").await;
    for parent in ["report", "transcode"] {
        let is_its = |event: &&Value| {
            let job = if event["Topic"] == "Job" { &event["Key"] } else { &event["FilterKeys"][0] };
            job.as_str().unwrap().split('/').next() == Some(parent)
        };
        let name = |it: &Value| format!("{} {}", it["Topic"], it["Key"]);
        let expected = std::collections::BTreeSet::from_iter(frames.iter().flat_map(events).filter(is_its).map(name));
        assert!(expected.iter().filter(|name| name.starts_with("\"Allocation")).count() >= 3, "{expected:?}");
        let history = server.get(&format!("/v1/history?topic=Job&key={parent}&related=true")).await.ok();
        let steps = history["Steps"].as_array().unwrap().iter().map(|step| name(&step["Version"]));
        assert_eq!(std::collections::BTreeSet::from_iter(steps), expected);
    }
}
