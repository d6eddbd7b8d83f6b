use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use rustix::process::{Signal, WaitId, WaitIdOptions, waitid};
use serde_json::json;

use super::column;
use super::scripted::{KNATIVE, ScriptedKubernetes, following, until_objects};
use crate::support::*;

/// The type and key of each event that starts or ends the recording of a kind.
async fn announcements(server: &Server) -> Vec<String> {
    let frames = server.replay("source=k8s&type=RecordingStarted&type=RecordingEnded").await;
    assert!(frames.iter().all(|frame| frame["System"] == true));
    let told = frames.iter().flat_map(events).map(|it| format!("{} {}", it["Type"], it["Key"]).replace('"', ""));
    told.collect()
}

async fn until_kinds(server: &Server, kinds: &[&str]) {
    server.until_source("k8s", "Kinds", |it| *it == json!(kinds)).await;
}

#[tokio::test]
async fn a_kind_that_is_dropped_ends_once_and_starts_again() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    cluster.create("v1", "Service", "web");
    cluster.create(KNATIVE, "Service", "web");
    let statuses = async || {
        database.until_projected().await;
        database.query("SELECT status FROM annals.kubernetes_objects WHERE name = 'web' ORDER BY api_version").await
    };
    let mut server = following(&database, &cluster.config(&["svc", "ksvc"])).await;
    until_objects(&server, "Service", "web web").await;
    until_objects(&server, "ksvc", "web").await;
    until_kinds(&server, &["Service", "Service.serving.knative.dev"]).await;
    assert_eq!(statuses().await, "active\nactive");

    // Another spelling ends nothing.
    for spelling in ["services", "Service.core"] {
        server.kill().await;
        server = following(&database, &cluster.config(&[spelling])).await;
        until_kinds(&server, &["Service"]).await;
        until("the end is told", async || announcements(&server).await.len() >= 3).await;
    }
    assert_eq!(statuses().await, "unknown\nactive");
    for (topic, codes) in [("ksvc", "kind_not_recorded"), ("Service", "kind_not_recorded"), ("Service.core", "")] {
        let warnings = async || server.get(&format!("/v1/state?topic={topic}")).await.ok()["Warnings"].take();
        until(&format!("{topic} warns of {codes}"), async || column(&warnings().await, "/Code") == codes).await;
    }
    server.stop().await;
    let mut server = Server::listed(&database.url, &[]).await;
    assert_eq!(server.source("k8s").await["Kinds"], json!(["Service"]));

    server.stop().await;
    cluster.create(KNATIVE, "Service", "new");
    let server = following(&database, &cluster.config(&["Service", "services.serving.knative.dev"])).await;
    until_objects(&server, "Service.serving.knative.dev", "new web").await;
    assert_eq!(statuses().await, "active\nactive");
    let mut told = announcements(&server).await;
    told[..2].sort();
    let knative = |what: &str| format!("Recording{what} Service.serving.knative.dev");
    assert_eq!(told, ["RecordingStarted Service".to_owned(), knative("Started"), knative("Ended"), knative("Started")]);
    let story = async || json!(server.replay("source=k8s&topic=*:new&topic=Recording:ksvc").await);
    until("it is complete again", async || column(&story().await, "/Events/0/Type").ends_with("Complete")).await;
    let expected = "RecordingStarted RecordingComplete RecordingEnded RecordingStarted Added RecordingComplete";
    assert_eq!(column(&story().await, "/Events/0/Type"), expected);
    // The time between is a gap of that kind alone.
    let gaps = async |topic| server.get(&format!("/v1/history?topic={topic}&key=web")).await.ok()["Gaps"].take();
    assert_contains(&column(&gaps("ksvc").await, "/Reason"), "was not among the recorded kinds");
    assert!(!column(&gaps("Service.core").await, "/Reason").contains("was not among"));
}

#[tokio::test]
async fn a_resume_state_of_the_release_or_of_a_crash_announces_nothing_twice() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    let config = cluster.config(&["Pod"]);
    let mut server = following(&database, &config).await;
    server.stop().await;
    let cursor = json!({"version": "0", "is_valid": true, "heard_at": "2026-01-01T00:00:00Z"});
    let of_release = json!({"kinds": {"Pod": cursor, "Deployment.apps": cursor}});
    let ending =
        |topic| json!({"type": "RecordingEnded", "topic": topic, "aliases": [], "time": "2026-01-01T00:00:00Z"});
    let of_crash = json!({"kinds": {"Pod": cursor}, "announcements": [ending("Deployment"), ending("Node")]});
    let expected = ["RecordingStarted Pod", "RecordingEnded Deployment", "RecordingEnded Node"];
    for (state, count) in [(of_release, 2), (of_crash, 3)] {
        database.set_bearings("k8s", &state.to_string()).await;
        server = following(&database, &config).await;
        until_kinds(&server, &["Pod"]).await;
        until("the end is told", async || announcements(&server).await.len() >= count).await;
        assert_eq!(announcements(&server).await, expected[..count]);
        server.stop().await;
    }
    assert_eq!(cluster.requests("pods?limit=500").len(), 1, "a valid cursor needs no list");
}

#[tokio::test]
async fn a_kind_that_cannot_be_read_for_now_has_not_ended_and_is_warned_of() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    following(&database, &cluster.config(&["cm", "ksvc", "po"])).await.stop().await;
    cluster.refuse("/apis/serving.knative.dev/v1?", &[(404, None); 100]);
    cluster.refuse("/pods?", &[(403, None); 100]);
    let server = following(&database, &cluster.config(&["ksvc", "po", "svc"])).await;
    until_kinds(&server, &["Pod", "Service", "Service.serving.knative.dev"]).await;
    server.until_source("k8s", "Warnings", |it| it.as_array().unwrap().len() == 2).await;
    for (query, cause) in [
        ("topic=ksvc", "cannot read Service.serving.knative.dev: "),
        ("topic=Pod", "cannot read Pod: "),
        ("topic=Pod&at=0s", "cannot read Pod: "),
        ("topic=cm", "ceased to record ConfigMap"),
    ] {
        assert_contains(&column(&server.get(&format!("/v1/state?{query}")).await.ok()["Warnings"], "/Message"), cause);
    }
}

#[tokio::test]
async fn a_kind_that_was_never_allowed_is_not_said_to_lack_its_flag() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    cluster.refuse("/configmaps?", &[(403, None); 100]);
    let server = following(&database, &cluster.config(&["cm", "po"])).await;
    until_kinds(&server, &["Pod"]).await;
    server.until_source("k8s", "Warnings", |it| it.as_array().unwrap().len() == 1).await;
    assert_contains(
        &server.run(&["get", "cm"]).await.stderr,
        "k8s does not record ConfigMap: Please try again later. (403)",
    );
    assert_contains(&server.run(&["get", "svc"]).await.stderr, "add --kubernetes-kind Service");
}

#[tokio::test]
async fn the_most_exact_setting_decides_on_a_kind() {
    let knative = "Service.serving.knative.dev";
    for (settings, kinds) in [
        (&["*"][..], &["ConfigMap", "Pod", "Service", knative][..]),
        (&["*", "-services", "-CM"], &["Pod"]),
        (&["*", "-Service.core", "-po", "Pod"], &["ConfigMap", knative]),
        (&["*", "-*.core", "po"], &["Pod", knative]),
        (&["-*", "*.serving.knative.dev"], &[knative]),
        // Exclusions alone leave the other defaults, of which this cluster has few.
        (&["-configmaps"], &["Pod", "Service"]),
    ] {
        let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
        let server = following(&database, &cluster.config(settings)).await;
        until_kinds(&server, kinds).await;
        assert_eq!(cluster.requests("watch=true").len(), kinds.len(), "{settings:?}");
    }
}

#[tokio::test]
async fn a_group_that_is_down_under_a_pattern_ends_nothing_and_stops_nothing() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    let config = cluster.config(&["*"]);
    following(&database, &config).await.stop().await;
    cluster.refuse("/apis/serving.knative.dev/v1?", &[(503, None); 1000]);
    let server = following(&database, &config).await;
    cluster.create("v1", "Pod", "a");
    until_objects(&server, "Pod", "a").await;
    let is_warned = |it: &serde_json::Value| it.to_string().contains("Service.serving.knative.dev: ");
    server.until_source("k8s", "Warnings", is_warned).await;
    server.until_source("k8s", "State", |state| state == "following").await;
    cluster.refuse("/apis/serving.knative.dev/v1?", &[]);
    cluster.create(KNATIVE, "Service", "web");
    until_objects(&server, "ksvc", "web").await;
    assert!(announcements(&server).await.iter().all(|told| told.starts_with("RecordingStarted")));
}

#[tokio::test]
async fn a_request_that_is_told_to_wait_waits_and_is_repeated() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    ["a", "b", "c", "d", "e"].into_iter().for_each(|name| cluster.create(KNATIVE, "Service", name));
    let throttled = ["/apis/serving.knative.dev/v1?", "continue=2$", "watch=true"];
    throttled.into_iter().for_each(|part| cluster.refuse(part, &[(429, Some(1))]));
    cluster.refuse("continue=4$", &[(429, None), (503, None), (504, Some(1))]);
    let server = following(&database, &cluster.config(&["ksvc"])).await;
    until_objects(&server, "Service", "a b c d e").await;
    for (part, refusals) in throttled.map(|part| (part, 1)).into_iter().chain([("continue=4$", 3)]) {
        let times = cluster.requests(part);
        assert_eq!(times.len(), refusals + 1, "{part}");
        assert!(times[refusals] - times[refusals - 1] >= Duration::from_secs(1), "{part}");
    }
    assert_eq!(cluster.requests("limit=500&continue=$").len(), 1, "the list starts once");
    let error = server.until_source("k8s", "LastError", |it| it.is_string()).await;
    assert_contains(error.as_str().unwrap(), "Please try again later.");
}

#[tokio::test]
async fn versions_that_are_read_late_are_marked() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    let config = cluster.config(&["Pod", "ConfigMap"]);
    let mut server = following(&database, &config).await;
    cluster.create("v1", "Pod", "a");
    until_objects(&server, "Pod", "a").await;
    server.stop().await;
    cluster.create("v1", "Pod", "b");
    cluster.create("v1", "Pod", "c");
    let while_away = Utc::now();
    let server = following(&database, &config).await;
    until_objects(&server, "Pod", "a b c").await;
    cluster.create("v1", "Pod", "d");
    until_objects(&server, "Pod", "a b c d").await;
    let between = Utc::now();

    server.signal(Signal::STOP);
    waitid(WaitId::Pid(server.pid()), WaitIdOptions::STOPPED).unwrap();
    cluster.create("v1", "Pod", "e");
    let while_frozen = Utc::now();
    // A shorter stall goes unnoticed.
    tokio::time::sleep(Duration::from_millis(2100)).await;
    server.signal(Signal::CONT);
    until_objects(&server, "Pod", "a b c d e").await;

    let covering = async |time: DateTime<Utc>| {
        let parse = |text: &serde_json::Value| text.as_str().unwrap().parse::<DateTime<Utc>>().unwrap();
        let notices = server.replay("source=k8s&type=RecordingResumed").await;
        let spans = notices.iter().map(|it| parse(&events(it)[0]["Payload"]["Since"])..parse(&it["Time"]));
        assert!(keys(&notices).iter().all(|kind| *kind == "Pod"));
        spans.filter(|span| span.contains(&time)).count()
    };
    assert_eq!([covering(while_away).await, covering(while_frozen).await], [1, 1]);
    let at =
        |time: DateTime<Utc>| format!("/v1/state?topic=Pod&at={}", time.to_rfc3339_opts(SecondsFormat::Micros, true));
    assert_eq!(column(&server.get(&at(between)).await.ok()["Objects"], "/Version/Key"), "a b c d");
    for time in [while_away, while_frozen] {
        assert_contains(&column(&server.get(&at(time)).await.ok()["Warnings"], "/Message"), "are dated at its end");
    }
    assert!(server.replay("source=k8s&topic=Source").await.is_empty(), "nothing is missing");
}
