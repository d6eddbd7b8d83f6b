//! Answers about odd events, and answers that would be far larger than what they are made of.

use serde_json::json;

use super::{allocation, event_with, list, under_a_long_key};
use crate::support::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn history_with_a_long_key_is_cut_short_with_a_mark_and_paged_by_its_own_size() {
    let (server, _database) = Server::fresh().await;
    for version in 0..6 {
        server.append(event_with("Test", "", "long", &under_a_long_key(version % 2))).await;
    }
    let answer = server.get("/v1/history?topic=Test&key=long").await;
    assert!(answer.body.len() < 17 * MIB, "{} bytes", answer.body.len());
    let history = answer.ok();
    assert!(history["Next"].is_string());
    let changes = history["Steps"][1]["Changes"].as_array().unwrap();
    assert_eq!((&changes[0]["Before"], &changes[0]["After"]), (&json!(0), &json!(1)));
    assert_eq!(changes.last().unwrap(), &json!({"Path": "…", "Before": null, "After": null}));
}

#[tokio::test]
async fn large_objects_come_a_few_to_a_page() {
    let (server, _database) = Server::fresh().await;
    for key in ["a", "b", "c", "d", "e"] {
        server.append(large_event(key, 3 * MIB)).await;
    }
    let first = server.get("/v1/state?topic=Test").await.ok();
    let second = server.get(&format!("/v1/state?topic=Test&next={}", first["Next"].as_str().unwrap())).await.ok();
    assert_eq!([&first, &second].map(|page| page["Objects"].as_array().unwrap().len()), [3, 2]);
    assert!(second["Next"].is_null());

    // Two versions that are too large together are not compared.
    server.append(large_event("a", 30 * MIB)).await;
    let steps = server.get("/v1/history?topic=Test&key=a").await.ok()["Steps"].take();
    assert!(steps[1]["Changes"] == json!([{"Path": "…", "Before": null, "After": null}]));
}

#[tokio::test]
async fn every_view_can_be_selected_whatever_the_events() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    let deep = |levels: usize| "[".repeat(levels) + &"]".repeat(levels);
    let zeros = list(40_000, |_| "1e1000".to_owned());
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"uid": "\0", "labels": {"\0": "\0"}, "creationTimestamp": "9999-12-31T23:59:59Z"},
        "status": {"containerStatuses": [{"name": "\0", "restartCount": i32::MAX}]},
    });
    let events = [
        event_with("Test", "", "deep", &deep(128)),
        event_with("Job", "", "deep", &format!(r#"{{"Job":{{"Meta":{}}}}}"#, deep(126))),
        event_with("Job", "", "zeros", &format!(r#"{{"Job":{{"Meta":{zeros}}}}}"#)),
        event_with("Operator", "", "deep", &format!(r#"{{"Before":{},"After":{{"\u0000":1e999999}}}}"#, deep(127))),
        event_with("Operator", "", "zeros", &format!(r#"{{"Before":null,"After":{zeros}}}"#)),
        event_with("Source", "PossibleGap", "k", r#"{"FromIndex":18446744073709551615,"Reason":"\u0000"}"#),
        event_with("Source", "SourceReset", "k", r#"{"Since":"0000-01-01T00:00:00Z"}"#),
        allocation("odd", r"\u0000", &json!([{"Time": i64::MAX}, {"Time": i64::MIN}]).to_string()),
        event_with("Pod", "Added", "odd", &pod.to_string()),
    ];
    let frame = format!(r#"{{"Epoch":{},"Events":[{}]}}"#, i32::MAX, events.join(","));
    server.post("/v1/events?source=other", frame).await.ok();

    let sql = async |query: &str| server.run(&["sql", "--format=csv", query]).await;
    let counts =
        "SELECT (SELECT count(*) FROM jobs), (SELECT count(*) FROM config_changes), (SELECT count(*) FROM gaps),
                         (SELECT count(*) FROM task_events), (SELECT count(*) FROM pod_restarts)";
    until("the views have the rows", async || sql(counts).await.ok().ends_with("\n2,2,2,2,1\n")).await;
    let views = sql("SELECT table_name FROM information_schema.views WHERE table_schema = 'annals'").await.ok();
    assert!(views.lines().count() > 13, "{views}");
    for view in views.lines().skip(1) {
        let output = sql(&format!("SELECT * FROM {view}")).await;
        assert!(output.success && !output.stderr.contains("cut after"), "{view}: {}", output.stderr);
    }
    server.stop().await;
}

#[tokio::test]
async fn a_snapshot_with_the_deepest_row_can_be_restored() {
    let (server, shelved) = Shelved::start(&[]).await;
    let change = format!(r#"{{"Before":{}{},"After":1}}"#, "[".repeat(127), "]".repeat(127));
    let deep = server.post("/v1/events?source=other", event_with("Operator", "", "deep", &change)).await.ok();
    server.append(event("later")).await;
    server.complete(&format!("log prune -o through={}", position(&deep))).await;
    let path = shelved.folder.path().join("log.snap");
    server.run(&["snapshot", "save", path.to_str().unwrap()]).await.ok();

    let copy = TestDatabase::new().await;
    run(annals(&["snapshot", "restore", "--database-url", copy.url.as_str()]).arg(path), b"").await.ok();
    assert_eq!(copy.query("SELECT config FROM annals.config_changes").await, "deep");
}

#[tokio::test]
async fn one_wide_cell_does_not_widen_every_row_of_a_table() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    let query = "SELECT repeat('x', CASE n WHEN 5 THEN 60000 ELSE 3 END) AS text, n FROM generate_series(1, 10000) n";
    let answer = server.post("/v1/sql", json!({"Query": query, "Format": "table"}).to_string()).await;
    assert!(answer.status == 200 && answer.body.len() < MIB, "{} bytes", answer.body.len());
    assert!(answer.text().starts_with("text  n\nxxx       1\n") && answer.text().contains(&"x".repeat(60_000)));
    assert!(server.run(&["sql", query]).await.ok() == answer.text());
    server.stop().await;
}

#[tokio::test]
async fn an_error_quotes_only_the_start_of_a_value_and_no_escapes() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    let query = r"SELECT (E'\033[2J' || repeat('x', 5000000))::int";
    let answer = server.post("/v1/sql", json!({"Query": query}).to_string()).await;
    assert!(answer.body.len() < 2000, "{} bytes", answer.body.len());
    answer.refused(400, "invalid input syntax for type integer");
    let printed = server.run(&["sql", query]).await.failed();
    assert!(printed.len() < 2000 && printed.contains(r"\u{1b}[2Jxxx") && !printed.contains('\x1b'));

    // The same holds for an error that the command words itself.
    let printed = server.run(&["get", "\x1b[2J", "web"]).await.failed();
    assert!(printed.contains(r"\u{1b}[2J") && !printed.contains('\x1b'), "{printed:?}");
    server.stop().await;
}
