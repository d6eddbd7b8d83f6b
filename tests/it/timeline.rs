//! The routes that the page draws. `peers::page` has a browser use it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// All of its pieces, by the bucket's start and the topic, in buckets of an hour.
async fn histogram(server: &Server, query: &str) -> BTreeMap<(i64, String), u64> {
    let (mut counts, mut after) = (BTreeMap::new(), String::new());
    loop {
        let piece = server.get(&format!("/v1/histogram?step=3600&{query}{after}")).await.ok();
        assert_eq!(piece["Step"], 3600);
        for it in list(&piece["Counts"]) {
            let bucket = (it["Time"].as_i64().unwrap(), it["Topic"].as_str().unwrap().to_owned());
            *counts.entry(bucket).or_default() += it["Count"].as_u64().unwrap();
        }
        if piece["More"] == false {
            return counts;
        }
        after = format!("&after={}", piece["Next"]);
    }
}

#[tokio::test]
async fn the_histogram_counts_what_a_replay_gives() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let narrow = server.token_with(r#"namespace "prod" { policy = "read" }"#).await;
    for token in [server.token.clone(), narrow] {
        server.token = token;
        for filter in [
            "namespace=*",
            "namespace=prod&topic=*:web",
            "namespace=*&topic=Job:web&topic=Deployment",
            "namespace=*&topic=Job&topic=Evaluation&type=JobRegistered",
            "namespace=*&since=2026-12-25T05:28:00Z&until=2026-12-25T05:30:00Z",
            "namespace=*&index=100&until_index=400",
            "namespace=*&filter=Payload.Allocation.ClientStatus==running",
        ] {
            let (query, mut expected) = (format!("source=demo&{filter}"), BTreeMap::new());
            for frame in server.replay(&query).await {
                let time = chrono::DateTime::parse_from_rfc3339(frame["Time"].as_str().unwrap()).unwrap().timestamp();
                for event in events(&frame) {
                    *expected.entry((time / 3600 * 3600, event["Topic"].as_str().unwrap().to_owned())).or_default() +=
                        1;
                }
            }
            assert!(!expected.is_empty(), "{query}");
            assert_eq!(histogram(&server, &query).await, expected, "{query}");
        }
    }
}

#[tokio::test]
async fn buckets_widen_to_any_span_of_time() {
    let (server, _database) = Server::fresh().await;
    for time in ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59Z", "9999-12-31T23:59:59Z"] {
        server.append(json!({"Time": time, "Events": [{"Topic": "T"}]}).to_string()).await;
    }
    let answer = server.get("/v1/histogram").await.ok();
    let times: Vec<_> = list(&answer["Counts"]).iter().map(|it| it["Time"].as_i64().unwrap()).collect();
    assert!(times.len() == 3 && (times[2] - times[0]) / answer["Step"].as_i64().unwrap() <= 241, "{answer}");
    server.get("/v1/histogram?step=0").await.refused(400, "step");
}

#[tokio::test]
async fn every_event_of_the_captures_has_words_and_none_are_json() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    server.run(&["import", "--source=k8s", KUBERNETES_CAPTURE]).await.ok();
    let page = server.get("/v1/timeline?limit=10000").await.ok();
    let words = list(&page["Batches"]).iter().flat_map(events).map(|event| &event["Words"]);
    let all: Vec<_> =
        words.map(|it| format!("{}: {}", it["Subject"].as_str().unwrap(), it["Text"].as_str().unwrap())).collect();
    assert_eq!(all.len(), server.replay("source=*&namespace=*").await.iter().flat_map(events).count());
    assert_eq!(all.iter().find(|it| it.ends_with(": ") || it.contains("{\"")), None);
    assert!(
        all.iter()
            .any(|it| it.starts_with("flaky.main[0] (50ea") && it.ends_with("): task crash exited 2, restarting"))
    );
}

#[tokio::test]
async fn the_page_is_whole_and_has_a_strict_policy() {
    let (server, _database) = Server::fresh().await;
    let home = server.get("/").await;
    assert!(home.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    let folder = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/http/ui"));
    for file in files_in(folder).iter().filter(|it| it.extension().is_some_and(|it| it == "js" || it == "css")) {
        let answer = server.get(&format!("/ui/{}", file.file_name().unwrap().display())).await;
        assert_eq!(answer.text(), std::fs::read_to_string(file).unwrap());
    }
    server.get("/ui/..%2Fmod.rs").await.refused(404, "no such file");
}
