//! Streams, pages, the histogram and SQL.

use super::*;

#[tokio::test]
async fn a_filter_that_hides_a_gaps_event_or_can_match_nothing_is_warned_of() {
    let (server, database) = Server::fresh().await;
    append_recording_with_a_gap(&server).await;
    database.until_projected().await;
    for (query, expected) in [
        ("topic=Job".to_owned(), &["gap"][..]),
        (format!("topic=Job&since={}", at("10:25")), &[]),
        (format!("topic=Job&since={}&until={}", at("09:00"), at("10:05")), &["before_recording"]),
        (format!("topic=Job&since={}&until={}", at("10:30"), at("10:25")), &["ambiguous"]),
        (format!("filter=Topic==Jbo&since={}", at("10:25")), &["unknown_name"]),
        (format!("topic=Job&topic=Jbo:web&since={}", at("10:25")), &["unknown_name"]),
    ] {
        for route in ["event/stream?follow=false&", "events?", "timeline?"] {
            let answer = server.get(&format!("/v1/{route}source=prod&{query}")).await;
            assert_eq!(header_codes(&answer), expected, "{route}{query}");
        }
        assert_eq!(codes(&server, &format!("/v1/histogram?source=prod&{query}")).await, expected, "{query}");
    }
    assert_eq!(header_codes(&server.get("/v1/event/stream?follow=false&source=prod&after=4").await), [""; 0]);
    assert_eq!(header_codes(&server.get("/v1/event/stream?follow=false&source=prdo").await), ["unknown_name"]);
    assert_eq!(header_codes(&server.put("/v1/consumers/a?topic=Jbo&source=prdo").await), ["unknown_name"; 2]);
    assert_eq!(header_codes(&server.put("/v1/consumers/a?topic=Job&source=prod").await), [""; 0]);

    let short =
        server.run(&["replay", "--topic=jobs:db", "--json", "--until", &at("10:11"), "--since", &at("10:00")]).await;
    assert!(keys(&frames(&short.stdout)) == ["db"] && !short.stderr.contains("has not occurred"), "{short:?}");

    let export = server.run(&["export", "--topic=Job"]).await;
    assert_eq!(export.stderr.matches("prod has a gap").count(), 1);
    assert_eq!(frames(&export.stdout).len(), export.stdout.lines().count());
}

#[tokio::test]
async fn sql_about_pruned_time_says_that_it_is_gone() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    server
        .append(["10:00", "11:00", "12:00"].map(|time| frame(time, "Door", "Opened", "front", json!({}))).concat())
        .await;
    let count = format!("SELECT count(*) FROM events WHERE time < '{}'", at("10:30"));
    let ask = async |query: &str, format: &str| {
        server.post("/v1/sql", json!({"Query": query, "Format": format}).to_string()).await
    };
    assert_eq!(ask(&count, "json").await.ok()["Warnings"], json!([]));

    server.complete("log prune -o through=2").await;
    let answer = ask(&count, "json").await.ok();
    assert_eq!((&answer["Rows"], codes_of(&answer["Warnings"])), (&json!([[0]]), vec!["pruned".to_owned()]));
    assert_eq!(header_codes(&ask("TABLE jobs", "csv").await), ["pruned"]);
    assert_eq!(header_codes(&ask("SELECT 1", "csv").await), [""; 0]);
    let printed = server.run(&["sql", &count]).await;
    assert_eq!(printed.stderr.matches("up to position 2 (2026-01-05T11:00:00Z)").count(), 1, "{printed:?}");
    assert_eq!(codes(&server, "/v1/history?topic=Door&key=front").await, ["pruned"]);
    assert_contains(&server.run(&["history", "Door", "back"]).await.failed(), "are pruned");
    server.stop().await;
}

#[tokio::test]
async fn the_histogram_of_archived_time_says_where_the_events_are() {
    let (server, _shelved) = Shelved::start(&[]).await;
    let frames = ["10:00", "11:00", "12:00"].map(|time| frame(time, "Door", "Opened", "front", json!({})));
    server.post("/v1/events?source=doors", frames.concat()).await.ok();
    server.complete("log prune -p disk -o through=3").await;
    let histogram = server.get(&format!("/v1/histogram?source=doors&until={}", at("10:30"))).await.ok();
    assert_eq!(histogram["Counts"], json!([]));
    assert_contains(histogram["Warnings"][0]["Message"].as_str().unwrap(), "have moved to the archive");
    assert_eq!(codes(&server, &format!("/v1/histogram?source=doors&since={}", at("11:30"))).await, [""; 0]);
    // A replay reads the archive, and so misses nothing.
    assert_eq!(server.run(&["replay", "--source=doors", "--until", &at("10:30")]).await.stderr, "");
}
