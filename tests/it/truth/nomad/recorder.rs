//! The recorder against what only a scripted Nomad does: the ways of later versions, and lists that cannot be paged.

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::follower::{expect, follow};
use crate::support::*;

async fn follow_again(nomad: &ScriptedNomad, database: &TestDatabase) -> Server {
    Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await
}

async fn of_version(build: &str, namespaces: &[u64]) -> ScriptedNomad {
    let nomad = ScriptedNomad::start().await;
    nomad.set("agent/members", 0, json!({"Members": [{"Tags": {"build": build}}]}));
    set_namespaces(&nomad, *namespaces.last().unwrap(), namespaces);
    nomad
}

/// Each is named for the index of its creation.
fn set_namespaces(nomad: &ScriptedNomad, index: u64, created: &[u64]) {
    let namespace = |at| json!({"Name": format!("n{at}"), "CreateIndex": at, "ModifyIndex": at});
    nomad.set("namespaces", index, created.iter().map(namespace).collect());
}

/// Waits for so many notices that a topic is complete, and checks their topics.
async fn until_complete(server: &Server, topics: &[&str]) {
    let notices = async || server.replay("type=RecordingComplete").await;
    until("the lists are compared", async || notices().await.len() >= topics.len()).await;
    assert_eq!(keys(&notices().await), topics);
}

fn stub(id: &str, index: u64) -> Value {
    json!({"ID": id, "Namespace": "default", "ModifyIndex": index})
}

#[tokio::test]
async fn a_list_whose_pages_go_in_a_circle_is_read_whole() {
    let mut nomad = ScriptedNomad::start().await;
    let stubs = Vec::from_iter((0..2500).map(|number| stub(&format!("a{number}"), 9)));
    // The stream has told of all but the last, which only the list has.
    let event = |it: &Value| json!({"Topic": "Allocation", "Key": it["ID"], "Namespace": "default", "Payload": {"Allocation": it}});
    nomad.set("allocations", 9, json!(stubs));
    nomad.set("allocation/a2499", 9, stubs[2499].clone());
    let (server, database) = follow(&nomad).await;
    let stream = nomad.subscription(0).await;
    stream.frame(9, &Vec::from_iter(stubs[..2499].iter().map(event)));
    until_complete(&server, &["Allocation"]).await;
    assert_eq!(keys(&server.replay("topic=Reconcile").await), ["a2499"]);
    database.until_projected().await;
    assert_eq!(database.query("SELECT count(*) FROM annals.allocations WHERE deleted_at IS NULL").await, "2500");
}

#[tokio::test]
async fn a_comparison_says_that_it_is_complete_only_when_that_is_news() {
    let mut nomad = ScriptedNomad::start().await;
    nomad.set("jobs", 10, json!([stub("a", 10)]));
    let (mut server, database) = follow(&nomad).await;
    let first = nomad.subscription(0).await;
    first.job_with(10, "a", json!({"ModifyIndex": 10, "SubmitTime": 1_700_000_000_000_000_000_i64}));
    let mut story = vec!["1/10 a", "1/10 RecordingComplete"];
    expect(&server, &story).await;

    // A restart finds nothing. The nodes are compared after the jobs.
    server.kill().await;
    nomad.set("nodes", 1, json!([]));
    let mut server = follow_again(&nomad, &database).await;
    let second = nomad.subscription(10).await;
    second.job(10, "a");
    until_complete(&server, &["Job", "Node"]).await;
    story.push("1/10 RecordingComplete");

    // A job goes without an event while annals is away.
    server.kill().await;
    nomad.set("jobs", 11, json!([]));
    let server = follow_again(&nomad, &database).await;
    let third = nomad.subscription(10).await;
    third.job(10, "a");
    until_complete(&server, &["Job", "Node", "Job"]).await;
    story.extend(["1/10 JobVanished", "1/10 RecordingComplete"]);
    let notices = server.replay("topic=Recording:Job").await;
    let since = Vec::from_iter(notices.iter().map(|frame| &events(frame)[0]["Payload"]["Since"]));
    assert_eq!(since, [&Value::Null, &json!("2023-11-14T22:13:20Z")]);

    nomad.set("jobs", 20, json!([stub("b", 20)]));
    drop(third);
    let fourth = nomad.subscription(10).await;
    fourth.job(20, "b");
    until_complete(&server, &["Job", "Node", "Job", "Job", "Node"]).await;
    story.extend(["1/20 PossibleGap", "1/20 b", "1/20 RecordingComplete", "1/20 RecordingComplete"]);
    expect(&server, &story).await;
}

#[tokio::test]
async fn a_removal_without_an_event_casts_doubt_on_that_object_until_it_is_found() {
    let mut nomad = ScriptedNomad::start().await;
    nomad.set("jobs", 11, json!([stub("goes", 10), stub("stays", 11)]));
    let (server, _database) = follow(&nomad).await;
    let stream = nomad.subscription(0).await;
    stream.job(10, "goes").job(11, "stays");
    until_complete(&server, &["Job"]).await;
    nomad.set("jobs", 12, json!([stub("stays", 11)]));
    let gone_at = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
    until_complete(&server, &["Job", "Job"]).await;
    for (key, code) in [("&key=goes", json!("gap")), ("", json!("gap")), ("&key=stays", Value::Null)] {
        let state = server.get(&format!("/v1/state?topic=Job&at={gone_at}{key}")).await.ok();
        assert_eq!(state["Warnings"][0]["Code"], code, "{state}");
    }
}

#[tokio::test]
async fn a_topic_that_is_not_chosen_or_never_listed_says_so() {
    let mut nomad = ScriptedNomad::start().await;
    let (mut server, database) = follow(&nomad).await;
    let first = nomad.subscription(0).await;
    first.job(10, "a");
    expect(&server, &["1/10 a"]).await;
    until("the subscription is noted", async || database.bearings("prod").await.contains('*')).await;
    server.kill().await;

    let flags = ["--nomad", &format!("prod={}", nomad.url), "--nomad-topic=Job,Evaluation"];
    let server = Server::on(&database.url, &flags).await;
    let _second = nomad.subscription(10).await;
    server.until_source("prod", "Kinds", |kinds| *kinds == json!(["Job", "Evaluation"])).await;
    let ended = server.replay("type=RecordingEnded").await;
    assert!(keys(&ended).contains(&"Allocation") && !keys(&ended).contains(&"Job"), "{ended:?}");
    assert_contains(&server.run(&["get", "Allocation"]).await.stderr, "add --nomad-topic Allocation");
    let evaluations = server.get("/v1/state?topic=Evaluation").await.ok();
    assert_eq!(evaluations["Warnings"][0]["Code"], "never_listed", "{evaluations}");
}

#[tokio::test]
async fn a_namespace_that_is_deleted_while_annals_is_away_is_a_gap_from_1_9_6() {
    // The version, the namespaces that annals has seen, and a part of the gap's reason.
    for (build, seen, reason) in [
        ("1.9.6", &[1, 5][..], Some("namespace \"n5\" was deleted")),
        ("2.0.1", &[1], Some("created and deleted")),
        ("1.9.5", &[1, 5], None),
    ] {
        let mut nomad = of_version(build, seen).await;
        let (mut server, database) = follow(&nomad).await;
        let first = nomad.subscription(0).await;
        first.job(10, "a");
        expect(&server, &["1/10 a"]).await;
        until("the subscription is noted", async || database.bearings("prod").await.contains('*')).await;
        server.kill().await;

        set_namespaces(&nomad, 14, &[1]);
        let server = follow_again(&nomad, &database).await;
        let second = nomad.subscription(10).await;
        second.job(10, "a").job(15, "b");
        let Some(reason) = reason else {
            expect(&server, &["1/10 a", "1/15 b"]).await;
            continue;
        };
        expect(&server, &["1/10 a", "1/15 PossibleGap", "1/15 b"]).await;
        let gaps = server.replay("topic=Source").await;
        assert_contains(events(&gaps[0])[0]["Payload"]["Reason"].as_str().unwrap(), reason);
    }
}

#[tokio::test]
async fn a_namespace_that_is_deleted_before_its_eyes_is_no_gap() {
    let mut nomad = of_version("1.10.0", &[1, 5]).await;
    let (server, database) = follow(&nomad).await;
    let first = nomad.subscription(0).await;
    first.job(10, "a");
    until("the namespace is noted", async || database.bearings("prod").await.contains("n5")).await;
    set_namespaces(&nomad, 14, &[1]);
    until("it is forgotten", async || !database.bearings("prod").await.contains("n5")).await;
    drop(first);
    let second = nomad.subscription(10).await;
    second.job(10, "a").job(15, "b");
    expect(&server, &["1/10 a", "1/15 b"]).await;
}

#[tokio::test]
async fn a_stream_that_ends_before_its_first_line_is_a_refusal_and_no_connection() {
    let mut nomad = ScriptedNomad::start().await;
    nomad.refuse(Some((StatusCode::OK, "")));
    let (server, _database) = follow(&nomad).await;
    server.until_source("prod", "LagSeconds", |lag| lag.as_u64() >= Some(2)).await;
    let source = server.source("prod").await;
    assert_eq!(source["State"], "refused");
    assert_contains(
        source["LastError"].as_str().unwrap(),
        "how it refuses a token. All topics need a management token",
    );
    assert!(!server.log().contains("following"), "{}", server.log());

    nomad.refuse(None);
    let stream = nomad.subscription(0).await;
    stream.job(10, "a");
    expect(&server, &["1/10 a"]).await;
}

#[tokio::test]
async fn a_refusal_of_all_namespaces_names_the_rights_that_they_take() {
    let nomad = ScriptedNomad::start().await;
    nomad.refuse(Some((StatusCode::FORBIDDEN, "Permission denied")));
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url), "--nomad-topic=Job"]).await;
    let error = server.until_source("prod", "LastError", Value::is_string).await;
    assert_contains(error.as_str().unwrap(), "in every namespace: grant that on namespace \"*\"");
}

#[tokio::test]
async fn an_answer_in_http_0_0_names_the_version_that_gives_it() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flag = format!("--nomad=prod=http://{}", listener.local_addr().unwrap());
    let _nomad = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while socket.read_line(&mut request).await.is_ok_and(|length| length > 2) {}
            let status = if request.contains("/event/stream") { "HTTP/0.0 200 OK" } else { "HTTP/1.1 404 Not Found" };
            _ = socket.write_all(format!("{status}\r\nConnection: close\r\n\r\n{{}}\n").as_bytes()).await;
        }
    }));
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &[&flag]).await;
    let error = server.until_source("prod", "LastError", Value::is_string).await;
    assert_contains(error.as_str().unwrap(), "Nomad 1.11.2 and 1.10.8+ent answer the event stream with HTTP/0.0");
}

#[tokio::test]
async fn a_stop_that_is_read_late_has_the_time_of_its_evaluation() {
    let mut nomad = ScriptedNomad::start().await;
    let (server, _database) = follow(&nomad).await;
    let [submitted, stopped] = [1_700_000_000_i64, 1_700_003_600].map(|seconds| seconds * 1_000_000_000);
    let event = |topic: &str, key: &str, object: Value| json!({"Topic": topic, "Type": "JobDeregistered", "Key": key, "Namespace": "default", "FilterKeys": ["web"], "Payload": {topic: object}});
    let stop = event("Job", "web", json!({"SubmitTime": submitted, "Stop": true, "ModifyIndex": 11}));
    let stream = nomad.subscription(0).await;
    stream.job_with(10, "web", json!({"SubmitTime": submitted, "Stop": false}));
    stream.frame(11, &[stop]).frame(11, &[event("Evaluation", "e", json!({"ModifyTime": stopped}))]);
    expect(&server, &["1/10 web", "1/11 web", "1/11 e"]).await;
    for (at, is_stopped) in [("2023-11-14T23:13:19Z", false), ("2023-11-14T23:13:20Z", true)] {
        let state = server.get(&format!("/v1/state?topic=Job&at={at}")).await.ok();
        assert_eq!(state["Objects"][0]["Object"]["Stop"], is_stopped, "{at}");
    }
}

#[tokio::test]
async fn a_clusters_region_names_its_source() {
    let mut clusters = [ScriptedNomad::start().await, ScriptedNomad::start().await];
    clusters[0].set("agent/members", 0, json!({"ServerRegion": "eu", "Members": []}));
    // This one's token may not read the servers.
    clusters[1].set("regions", 0, json!(["us"]));
    let database = TestDatabase::new().await;
    let flags = [format!("--nomad=prod={}", clusters[0].url), format!("--nomad=edge={}", clusters[1].url)];
    let server = Server::on(&database.url, &[&flags[0], &flags[1]]).await;
    for (nomad, region) in clusters.iter_mut().zip(["eu", "us"]) {
        let stream = nomad.subscription(0).await;
        stream.job(10, "before").job(11, region);
        let query = format!("region={region}&index=11");
        until("the region is known", async || keys(&server.replay(&query).await) == [region]).await;
    }
    // A source's own name comes first.
    server.post("/v1/events?source=us", event("appended")).await.ok();
    assert_eq!(keys(&server.replay("region=us").await), ["appended"]);
}
