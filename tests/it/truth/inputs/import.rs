//! `annals import` of what kubectl, exporters and log shippers write.

use serde_json::{Value, json};

use super::{read, saved_forms};
use crate::support::*;

/// Imports into a source of its own, and gives the events and the warnings.
async fn import(server: &Server, input: impl AsRef<[u8]>) -> (Vec<Value>, String) {
    let source = format!("s{}", fastrand::u64(..));
    let output = run(&mut server.command(&["import", "--source", &source]), input.as_ref()).await;
    assert!(output.success, "{output:?}");
    let frames = server.replay(&format!("source={source}&namespace=*")).await;
    (frames.iter().flat_map(events).cloned().collect(), output.stderr)
}

fn versions(events: &[Value]) -> Vec<String> {
    let version = |event: &Value| {
        let object = &event["Payload"];
        let fields = [&event["Topic"], &event["Type"], &object["apiVersion"], &object["metadata"]["resourceVersion"]];
        fields.map(|field| field.as_str().unwrap()).join(" ")
    };
    events.iter().map(version).collect()
}

#[tokio::test]
async fn kubernetes_events_are_taken_as_each_program_writes_them() {
    let (server, _database) = Server::fresh().await;
    let (yaml, router, exporter) =
        (read("k8s-events.yaml"), read("k8s-eventrouter.ndjson"), read("k8s-exporter-no-kind.ndjson"));
    let header = "I0921 10:01:00.000001       1 glogsink.go:42] ";
    let logged = format!("{header}Starting\n{}", String::from_iter(router.lines().map(|it| format!("{header}{it}\n"))));
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, uid: u, resourceVersion: '400'}\n";
    let log = "==== START logs for container c of pod a/b ====\n---\n{\"Topic\":\"T\"}\n\
               no newline==== END logs for container c of pod a/b ====\n";
    let watch = format!("type: DELETED\nobject:\n  {}", pod.replace('\n', "\n  "));
    let added = "Event Added v1 501";
    for (input, expected, warning) in [
        (yaml.clone(), vec![added], ""),
        (format!("%YAML 1.1\n---\n# Saved on Monday\n{yaml}...\n"), vec![added], ""),
        (format!("{pod}---\n{watch}"), vec!["Pod Added v1 400", "Pod Deleted v1 400"], ""),
        (pod.replace("uid: u", "uid: 12e4567"), vec!["Pod Added v1 400"], ""),
        (exporter.clone(), vec![added, "Event Added v1 507"], ""),
        (exporter.replace("{\"metadata", "{\"@version\":\"1\",\"metadata"), vec![added, "Event Added v1 507"], ""),
        (
            exporter.replace("involvedObject", "regarding"),
            vec!["Event Added events.k8s.io/v1 501", "Event Added events.k8s.io/v1 507"],
            "",
        ),
        (router, vec![added, "Event Modified v1 507"], ""),
        (logged, vec![added, "Event Modified v1 507"], "line 1: lines of logs are left out"),
        (read("k8s-cluster-info-dump.txt"), vec!["Pod Added v1 400", added], "line 21: lines of logs are left out"),
        (format!("{log}{exporter}Cluster info dumped to standard output\n"), vec![added, "Event Added v1 507"], "logs"),
        (read("k8s-cluster-info-dump.txt").replace('\n', "\r"), vec!["Pod Added v1 400", added], "logs"),
        (format!("{pod}{log}---\n{yaml}"), vec!["Pod Added v1 400", added], "line 4: lines of logs are left out"),
    ] {
        let (events, warnings) = import(&server, &input).await;
        assert_eq!(versions(&events), expected, "{input}");
        assert_eq!(warnings.is_empty(), warning.is_empty(), "{warnings}");
        assert_contains(&warnings, warning);
    }
}

#[tokio::test]
async fn yaml_gives_the_frames_that_json_does_and_is_redacted() {
    let (server, _database) = Server::fresh().await;
    let (from_yaml, _) = import(&server, read("k8s-events.yaml")).await;
    let (from_json, _) = import(&server, read("k8s-cluster-info-dump.txt")).await;
    for field in ["Payload", "Key", "Namespace", "FilterKeys"] {
        assert_eq!(from_yaml[0][field], from_json[1][field]);
    }
    let secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a, uid: u, resourceVersion: '1'}\ndata: {k: aHVudGVyMg==}";
    let (events, _) = import(&server, secret).await;
    assert!(events[0]["Payload"]["data"]["k"].as_str().unwrap().starts_with("redacted"));
}

#[tokio::test]
async fn a_file_reads_alike_however_it_was_saved() {
    let (server, _database) = Server::fresh().await;
    for name in
        ["k8s-events.yaml", "k8s-eventrouter.ndjson", "k8s-cluster-info-dump.txt", "nomad-shipper-fields.ndjson"]
    {
        let (clean, _) = import(&server, read(name)).await;
        assert!(!clean.is_empty());
        for (form, bytes) in saved_forms(&read(name)) {
            assert_eq!(import(&server, bytes).await.0, clean, "{name} with {form}");
        }
    }
}

#[tokio::test]
async fn a_shippers_keys_are_left_out_with_one_warning() {
    let (server, _database) = Server::fresh().await;
    let line = read("nomad-shipper-fields.ndjson");
    let heartbeat = r#"{"path":"/","source_type":"http_server","timestamp":"2026-09-21T14:13:41Z"}"#;
    let second = line.replace("\"Index\":10", "\"Index\":11");
    let (events, warnings) = import(&server, format!("{line}{heartbeat}\n{second}")).await;
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["Index"])), [10, 11]);
    assert_eq!(events[0]["Payload"], serde_json::from_str::<Value>(&line).unwrap()["Payload"]);
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    assert_contains(
        &warnings,
        r#"line 1: unknown keys are left out, from here on: "path", "source_type", "timestamp""#,
    );
    let placed = line.replace("\"Index\":10", r#""Index":12,"time":"2026-09-21T14:13:41Z""#);
    assert_contains(&import(&server, placed).await.1, "a key in another spelling is taken as the event's Time");
    server.post("/v1/events", line).await.refused(400, "is not a field of an event");
}

#[tokio::test]
async fn a_misspelt_key_of_a_frame_is_warned_of() {
    let (server, _database) = Server::fresh().await;
    let frame = r#"{"Sorce":"prod","Events":[{"Topic":"T"}]}"#;
    assert_contains(&import(&server, frame).await.1, r#""Sorce" (is it Source?)"#);
    let answer = server.post("/v1/events", format!("{}{frame}\n{frame}", event("a"))).await;
    assert_eq!(answer.ok()["Appended"], 3);
    let message =
        r#"line 2: unknown keys are left out, from here on: "Sorce" (is it Source?); put your own in Payload"#;
    let warnings: Value = serde_json::from_str(answer.header("annals-warnings").unwrap()).unwrap();
    assert_eq!(warnings, json!([{"Code": "ignored", "Message": message}]));

    // Nomad's Go client writes `Err`.
    let mut exported = server.replay("").await.remove(0);
    exported["Err"] = Value::Null;
    let answer = server.post("/v1/events?source=copy", exported.to_string()).await;
    assert_eq!((&answer.ok()["Appended"], answer.header("annals-warnings")), (&json!(1), None));
}

#[tokio::test]
async fn an_import_into_a_retired_source_is_warned_of() {
    let (server, _database) = Server::fresh().await;
    let import = async |key| run(&mut server.command(&["import", "--source=demo"]), event(key).as_bytes()).await.stderr;
    assert_eq!(import("a").await, "");
    server.run(&["source", "retire", "demo"]).await.ok();
    assert_contains(&import("b").await, "annals source reinstate demo");
}

#[tokio::test]
async fn what_would_lose_content_is_refused_with_its_cause() {
    let (server, _database) = Server::fresh().await;
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, uid: u, resourceVersion: '1'}\n";
    for (input, cause) in [
        (r#"{"Topic":"T","Paylod":{}}"#.to_owned(), r#""Paylod": is not a field"#),
        (r#"{"Topic":"T","Payload":{},"host":"a","Namspace":"prod"}"#.to_owned(), r#""Namspace": is not a field"#),
        (r#"{"Topic":"T","Error":"disk full"}"#.to_owned(), r#""Error": is not a field"#),
        (r#"{"Evnts":[{"Topic":"T"}]}"#.to_owned(), r#"is "Evnts" meant to be Events?"#),
        (r#"{"kind":"Event","apiVersion":"audit.k8s.io/v1"}"#.to_owned(), "this is an audit log"),
        ("error: You must be logged in\n".to_owned(), "found \"error: You must be logged in\"; import also reads"),
        ("name,age\npat,7\n".to_owned(), "the CSV and Parquet that annals writes"),
        (pod.replace("uid: u, ", ""), "line 1: metadata.uid: is required"),
        (format!("{pod}---\n{pod}a: !b c\n"), "a value at line 8 starts with `!`"),
    ] {
        assert_contains(&run(&mut server.command(&["import"]), input.as_bytes()).await.failed(), cause);
    }
}
