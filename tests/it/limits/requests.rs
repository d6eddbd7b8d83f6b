//! Requests that are costly, slow or never finished.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use reqwest::Method;
use serde_json::json;

use crate::support::hostile::*;
use crate::support::*;

fn cuts(reason: &str) -> String {
    format!(r#"annals_http_connections_cut_total{{reason="{reason}"}}"#)
}

#[tokio::test]
async fn a_costly_filter_is_refused_with_its_limit_and_an_ordinary_one_reads_the_same_event() {
    let (server, _database) = Server::fresh().await;
    let costly = filter_parameter(r#"Payload matches "a[ab]{5000}c""#);
    let tail = server.stream(&format!("after=now&progress=true&{costly}")).await;
    server.append(two_letter_event(100_000)).await;
    let list = vec!["0"; 5000].join(",");
    let padding = "x".repeat(200_000);
    server.append(format!(r#"{{"Topic":"List","Payload":{{"List":[{list}],"Padding":"{padding}","Last":1}}}}"#)).await;

    server.get(&format!("/v1/events?{costly}")).await.refused(400, "at position 1: the filter is past the limit of");
    let (lines, is_clean) = tail.rest().await;
    assert!(!is_clean);
    assert_contains(&lines, "steps: simplify its patterns");
    let quadratic = filter_parameter("any Payload.List as x { Payload.Last == 2 }");
    server
        .get(&format!("/v1/events?after=1&{quadratic}"))
        .await
        .refused(400, "at position 2: the filter is past the limit of");

    for ordinary in [r"Payload matches `(?i)\b\w+$`", "all Payload.List as x { x == 0 and x != 1 and x != 2 }"] {
        assert_eq!(server.replay(&filter_parameter(ordinary)).await.len(), 1, "{ordinary}");
    }
}

#[tokio::test]
async fn tails_share_a_pattern_and_those_that_differ_have_a_limit() {
    let (server, _database) = Server::fresh().await;
    let query = |pattern: &str| format!("after=now&{}", filter_parameter(&format!("Key matches `{pattern}`")));
    let mut tails = Vec::new();
    for _ in 0..100 {
        tails.push(server.stream(&query(r"^\w{1,63}$")).await);
    }
    let mut others = Vec::new();
    let refusal = loop {
        assert!(others.len() < 100, "there is no limit");
        let path = format!("/v1/event/stream?{}", query(&format!(r"^\w{{1,63}}-{}$", others.len())));
        match server.request(Method::GET, &path).send().await.unwrap() {
            opened if opened.status() == 200 => others.push(opened),
            refusal => break refusal,
        }
    };
    assert_eq!(refusal.status(), 429);
    assert_contains(&refusal.text().await.unwrap(), "their limit of 48 MiB");

    // Neither a pattern that is in use nor a small one needs room.
    tails.push(server.stream(&query(r"^\w{1,63}$")).await);
    tails.push(server.stream(&query("^name")).await);
    server.append(event("name")).await;
    for tail in &mut tails {
        assert_eq!(keys(&tail.frames(1).await), ["name"]);
    }
}

#[tokio::test]
async fn unfinished_bodies_without_a_token_stop_neither_appends_nor_logins() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let _unfinished = unfinished_bodies(&server, "/v1/acl/login").await;
    for bytes in [10, 50_000, 2_000_000] {
        server.append(large_event(bytes, bytes)).await;
    }
    let login = format!(r#"{{"AuthMethodName":"none","LoginToken":"{}"}}"#, "x".repeat(3000));
    server.post("/v1/acl/login", login).await.refused(400, "none");
}

#[tokio::test]
async fn unfinished_appends_stop_no_small_one_and_give_way_to_large_ones() {
    let (server, _database) = Server::fresh().await;
    let unfinished = unfinished_bodies(&server, "/v1/events").await;
    for number in 0..10 {
        server.append(large_event(number, 3000)).await;
    }
    let large = large_event("large", 2_000_000);
    until("a large append is taken", async || server.post("/v1/events", large.clone()).await.status == 200).await;
    let mut answers = FuturesUnordered::from_iter(unfinished.into_iter().map(RawClient::rest));
    while !answers.next().await.expect("none has given way").contains("arrive as slowly as this one") {}
}

#[tokio::test]
async fn connections_that_never_finish_their_headers_give_way_to_new_ones() {
    let database = TestDatabase::new().await;
    let server = server_with_files(&database.url, 200).await;
    let mut tail = server.stream("after=now").await;
    let mut silent = Vec::new();
    for _ in 0..300 {
        silent.push(RawClient::unfinished_head(&server, 10).await);
    }
    let answer = RawClient::get(&server, "/v1/health").await.rest().await;
    assert_contains(&answer, "200 OK");
    server.append(event("through")).await;
    assert_eq!(keys(&tail.frames(1).await), ["through"]);
    assert!(server.metric(&cuts("connections")).await >= 150.0);
}

#[tokio::test]
async fn long_unfinished_headers_have_a_limit_together() {
    let (server, _database) = Server::fresh().await;
    let _silent = join_all((0..200).map(|_| RawClient::unfinished_head(&server, 120_000))).await;
    // 16 MiB hold 139 of them.
    until("the rest are cut", async || server.metric(&cuts("memory")).await >= 60.0).await;
    server.append(event("through")).await;
}

#[tokio::test]
async fn headers_idle_connections_and_unread_answers_time_out() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--client-timeout=1s"]).await;
    server.append(large_event("large", 12_000_000)).await;
    let mut quiet_tail = server.stream("after=now").await;
    let page = RawClient::get(&server, "/v1/events").await;
    let silent = RawClient::send(&server, b"").await;
    let unfinished = RawClient::unfinished_head(&server, 10).await;
    let idle = RawClient::send(&server, b"GET /v1/health HTTP/1.1\r\n\r\n").await;

    assert_eq!((silent.rest().await, unfinished.rest().await), (String::new(), String::new()));
    assert_contains(&idle.rest().await, "200 OK");
    server.until_metric(&cuts("unread"), 1.0).await;
    assert!(page.rest().await.len() < 12_000_000);
    server.until_metric("annals_read_budget_bytes", 0.0).await;
    server.append(event("later")).await;
    assert_eq!(keys(&quiet_tail.frames(1).await), ["later"]);
}

#[tokio::test]
async fn answers_that_nobody_takes_hold_no_more_than_the_budget() {
    const BYTES: usize = 12_000_000;
    for path in ["/v1/events", "/v1/event/stream?follow=false"] {
        let (server, _database) = Server::fresh().await;
        server.append(large_event("large", BYTES)).await;
        let mut tail = server.stream("after=now").await;
        let mut unread = Vec::new();
        // One by one, so that each is served: those before it are cut to make room.
        for number in 0..12 {
            let scans = server.metric("annals_scans_total").await;
            unread.push(RawClient::get(&server, path).await);
            unread[number].until_answered().await;
            until("it is read", async || server.metric("annals_scans_total").await > scans).await;
        }
        server.append(event("through")).await;
        assert_eq!(keys(&tail.frames(1).await), ["through"]);
        let page = server.get("/v1/events?limit=1").await.ok();
        assert_eq!(keys(page["Batches"].as_array().unwrap()), ["large"]);

        let answers = join_all(unread.into_iter().map(RawClient::rest)).await;
        let whole = answers.iter().filter(|answer| answer.len() > BYTES).count();
        assert!(whole <= 9, "{whole} answers to {path} were held");
    }
}

#[tokio::test]
async fn large_batches_are_read_whole_among_small_ones_in_both_directions() {
    let (server, _database) = Server::fresh().await;
    let wide = Vec::from_iter((0..30).map(|_| large_event("wide", 100_000))).join(",");
    let wide = format!(r#"{{"Events":[{wide}]}}"#);
    server
        .append([event("a"), large_event("long", 3_000_000), wide, event("b"), large_event("last", 3_000_000)].concat())
        .await;
    let mut expected = [vec!["a", "long"], vec!["wide"; 30], vec!["b", "last"]].concat();
    assert_eq!(keys(&server.replay("").await), expected);

    let mut backwards = Vec::new();
    while backwards.len() < 5 {
        let page = server.get(&format!("/v1/events?order=desc&before={}", 6 - backwards.len())).await.ok();
        backwards.extend(page["Batches"].as_array().unwrap().clone());
    }
    expected.reverse();
    assert_eq!(keys(&backwards), expected);
}

#[tokio::test]
async fn metrics_need_a_token_only_if_they_are_protected() {
    let database = TestDatabase::new().await;
    let open = Server::guarded(&database.url).await;
    let protected = Server::on(&database.url, &["--acl", "--protect-metrics"]).await;
    let reader = open.token_with(r#"topic "*" { policy = "read" }"#).await;
    let operator = open.token_with(r#"operator { policy = "read" }"#).await;
    let status =
        async |server: &Server, token| Answer::of(server.request_as(token, Method::GET, "/metrics")).await.status;
    assert_eq!(status(&open, "").await, 200);
    assert_eq!(join_all(["", &reader, &operator].map(|token| status(&protected, token))).await, [403, 403, 200]);
    assert_eq!(protected.get("/v1/health").await.status, 200);
    assert_contains(&run(&mut annals(&["serve", "--protect-metrics"]), b"").await.failed(), "needs --acl");
}

#[tokio::test]
async fn a_dry_run_lists_only_so_many_changes() {
    let (server, _database) = Server::fresh().await;
    let apply = async |count: usize, element: u8, is_dry_run: bool| {
        let spec = json!({"k".repeat(100_000): vec![element; 100]});
        let manifest = |number| json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": format!("t{number}")}, "spec": spec});
        let operations = Vec::from_iter((0..count).map(|number| json!({"Apply": manifest(number)})));
        server.post("/v1/apply", json!({"Operations": operations, "DryRun": is_dry_run}).to_string()).await
    };
    apply(10, 0, false).await.ok();
    apply(1, 1, true).await.ok();
    apply(10, 1, true).await.refused(413, "the dry run's changes are past the limit of 48 MiB");
}

#[tokio::test]
async fn many_pages_at_once_with_an_ordinary_pattern_are_all_served() {
    let (server, _database) = Server::fresh().await;
    let message = |number| json!({"Topic": "Log", "Key": format!("{number}"), "Payload": format!("café {}timeout", "word ".repeat(120))});
    server.append(String::from_iter((0..100).map(|number| message(number).to_string()))).await;
    let path = format!("/v1/events?{}", filter_parameter(r"Payload matches `\b(timeout|refused)\b`"));
    for answer in join_all((0..30).map(|_| server.get(&path))).await {
        assert_eq!(answer.ok()["Batches"][0]["Events"][0]["Key"], "0");
    }
}

#[tokio::test]
async fn tails_that_share_a_long_line_are_charged_for_it_once_the_feed_has_dropped_it() {
    const BYTES: usize = 12_000_000;
    let (server, _database) = Server::fresh().await;
    let sse = "GET /v1/event/stream?topic=Test&until_index=1 HTTP/1.1\r\nAccept: text/event-stream\r\nConnection: close\r\n\r\n";
    let mut paused = vec![RawClient::send(&server, sse.as_bytes()).await];
    paused
        .extend(join_all((0..10).map(|_| RawClient::get(&server, "/v1/event/stream?topic=Test&until_index=1"))).await);
    let mut tail = server.stream("after=now").await;
    server.until_metric("annals_tails", 12.0).await;
    server.until_metric("annals_tails_behind", 0.0).await;
    for key in ["shared", "next"] {
        server.append(large_event(key, BYTES)).await;
        tail.frames(1).await;
    }
    // The projections read the same batches, and are charged for them meanwhile.
    let used = async || server.metric("annals_read_budget_bytes").await as usize;
    until("one line is charged for", async || (BYTES..2 * BYTES).contains(&used().await)).await;
    for answer in join_all(paused.into_iter().map(RawClient::rest)).await {
        assert!(answer.len() > BYTES);
    }
    server.until_metric("annals_read_budget_bytes", 0.0).await;
}

#[tokio::test]
async fn tails_with_long_urls_have_a_limit_together() {
    let (server, _database) = Server::fresh().await;
    let topics = String::from_iter((0..250).map(|number| format!("&topic=T:{number:0230}")));
    let mut tails = Vec::new();
    let refusal = loop {
        assert!(tails.len() < 400, "there is no limit");
        match server.request(Method::GET, &format!("/v1/event/stream?after=now{topics}")).send().await.unwrap() {
            opened if opened.status() == 200 => tails.push(opened),
            refusal => break refusal,
        }
    };
    assert_contains(&refusal.text().await.unwrap(), "their limit of 64 MiB");
    server.stream("after=now&topic=Job").await;
}
