//! The follower under faults that take a scripted Nomad. `peers::nomad` has it follow the real one.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

pub async fn follow(nomad: &ScriptedNomad) -> (Server, TestDatabase) {
    let database = TestDatabase::new().await;
    (Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await, database)
}

/// Waits until the source ends in the story's last event, and checks all of it. An event is told as
/// `epoch/index key`, or by its type if annals wrote it.
pub async fn expect(server: &Server, story: &[&str]) {
    let mut told = Vec::new();
    until(&format!("the story {story:?}"), async || {
        let frames = server.replay("namespace=*").await;
        let tell = |frame: &serde_json::Value, event: &serde_json::Value| {
            let what = &event[if frame["System"] == true { "Type" } else { "Key" }];
            format!("{}/{} {}", frame["Epoch"], frame["Index"], what.as_str().unwrap())
        };
        told = frames.iter().flat_map(|frame| events(frame).iter().map(|event| tell(frame, event))).collect();
        told.len() > story.len() || told.last().map(String::as_str) == story.last().copied()
    })
    .await;
    assert_eq!(told, story);
}

#[tokio::test]
async fn overlap_joins_connections_however_they_end() {
    let mut nomad = ScriptedNomad::start().await;
    let (server, _database) = follow(&nomad).await;
    nomad.subscription(0).await.job(10, "a").job(12, "b").send("event dropped from buffer");
    // Other bytes for the same event, then the second of a pair, then a frame that is cut.
    let second = nomad.subscription(12).await;
    assert_contains(
        server.until_source("prod", "LastError", |error| error.is_string()).await.as_str().unwrap(),
        "event dropped",
    );
    second.job_with(12, "b", json!({"Other": true})).job(12, "c").send(r#"{"Events":[{"Topic":"Job","Key":"cut"#);
    drop(second);
    // The first of the pair has left the buffer.
    let third = nomad.subscription(12).await;
    third.job(12, "c").job(20, "d");
    expect(&server, &["1/10 a", "1/12 b", "1/12 c", "1/20 d"]).await;
    assert_eq!(server.source("prod").await["Gaps"], 0);
}

#[tokio::test]
async fn a_gap_is_told_with_the_next_frame_and_at_its_index() {
    let mut nomad = ScriptedNomad::start().await;
    let (server, database) = follow(&nomad).await;
    nomad.subscription(0).await.job(10, "a");
    // An empty buffer proves nothing either way.
    drop(nomad.subscription(10).await);
    let last = nomad.subscription(10).await;
    last.job(57, "b").job(60, "c");
    expect(&server, &["1/10 a", "1/57 PossibleGap", "1/57 b", "1/60 c"]).await;

    let resumed = server.replay("index=11").await;
    assert_eq!(events(&resumed[0])[0]["Topic"], "Source");
    assert_eq!(resumed[0]["RecordedAt"], resumed[1]["RecordedAt"]);
    database.until_projected().await;
    assert_eq!(
        database.query("SELECT source, type, from_index, to_index FROM annals.gaps").await,
        "prod|PossibleGap|10|57"
    );
    assert_eq!(server.source("prod").await["Gaps"], 1);
    assert_eq!(server.metric(r#"annals_source_gaps_total{source="prod"}"#).await, 1.0);
    server.post("/v1/events?source=prod", event("forged")).await.refused(403, "written only by the server");
}

#[tokio::test]
async fn a_lagging_server_is_waited_for_and_another_cluster_is_a_new_epoch() {
    let mut nomad = ScriptedNomad::start().await;
    let (server, _database) = follow(&nomad).await;
    nomad.subscription(0).await.job(10, "a").job(11, "b").job(12, "c");
    nomad.subscription(12).await.job(11, "b").job(12, "c").job(13, "d");
    // This one is below the whole recording, but its leader is not.
    nomad.set("evaluations", 13, json!([]));
    nomad.subscription(13).await.job(9, "older").job(10, "a").job(13, "d").job(14, "e");
    let fourth = nomad.subscription(14).await;
    nomad.set("evaluations", 11, json!([]));
    fourth.job(11, "new");
    let fifth = nomad.subscription(0).await;
    fifth.job(8, "first").job(11, "new");
    let story = ["1/10 a", "1/11 b", "1/12 c", "1/13 d", "1/14 e", "2/1 SourceReset", "2/8 first", "2/11 new"];
    expect(&server, &story).await;
}

#[tokio::test]
async fn a_silent_stream_gives_way_to_the_next_address() {
    let (mut first, mut second) = (ScriptedNomad::start().await, ScriptedNomad::start().await);
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let table =
        format!("[[nomad]]\nname = 'prod'\naddresses = ['{}', '{}']\nsilence_timeout = '3s'", first.url, second.url);
    let server = Server::on(&database.url, &["--config", &write_file(&folder, "annals.toml", &table)]).await;
    let silent = first.subscription(0).await;
    silent.job(10, "a");
    let next = second.subscription(10).await;
    next.job(10, "a").job(11, "b");
    expect(&server, &["1/10 a", "1/11 b"]).await;
    assert_contains(&server.log(), "the stream has been silent for 3s");
}

#[tokio::test]
async fn a_frame_that_cannot_be_stored_is_recorded_as_lost_once() {
    let mut nomad = ScriptedNomad::start().await;
    let (mut server, database) = follow(&nomad).await;
    database.refuse_events_with_key("refused").await;
    let huge = format!(r#"{{"Events":[{{"Topic":"Job","Payload":"{}"}}],"Index":14}}{}"#, "x".repeat(65 << 20), "\n");
    let first = nomad.subscription(0).await;
    first.job(10, "a").job(11, "refused").job(12, "b").job(13, &"k".repeat(2000)).send(&huge);
    let mut story = vec!["1/10 a", "1/11 FrameLost", "1/12 b", "1/13 FrameLost", "1/14 FrameLost"];
    expect(&server, &story).await;

    server.kill().await;
    let server = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await;
    let second = nomad.subscription(14).await;
    second.send(&huge).job(15, "c");
    story.push("1/15 c");
    expect(&server, &story).await;
}

#[tokio::test]
async fn frames_wait_within_a_bound_while_postgres_is_away() {
    let (mut nomad, database) = (ScriptedNomad::start().await, TestDatabase::new().await);
    let proxy = Proxy::before(&database.url).await;
    let server = Server::on(&proxy.url, &["--no-redact", "--nomad", &format!("prod={}", nomad.url)]).await;
    let stream = nomad.subscription(0).await;
    proxy.set(Fault::Down);
    (10..30).for_each(|index| _ = stream.job_with(index, "a", json!({"Filler": "x".repeat(4 << 20)})));
    let metric = async |name| server.metric(&format!(r#"annals_source_{name}{{source="prod"}}"#)).await;
    until("the recording lags", async || metric("lag_seconds").await >= 2.0 && metric("last_index").await >= 25.0)
        .await;
    assert_eq!(metric("last_index").await, 25.0, "16 frames fill the buffer");

    proxy.set(Fault::None);
    server.until_source("prod", "Index", |index| *index == 29).await;
    assert_eq!(database.query("SELECT count(*), count(DISTINCT index) FROM annals.events").await, "20|20");
    server.until_source("prod", "LagSeconds", |lag| *lag == 0).await;
}

#[tokio::test]
async fn only_the_leader_follows_and_a_deposed_one_writes_nothing() {
    let mut nomad = ScriptedNomad::start().await;
    let (first, database) = follow(&nomad).await;
    let stale = nomad.subscription(0).await;
    stale.job(10, "a");
    expect(&first, &["1/10 a"]).await;
    let mut second = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await;
    second.until_source("prod", "State", |state| *state == "following").await;
    assert_eq!((first.metric("annals_leader").await, second.metric("annals_leader").await), (1.0, 0.0));

    first.signal(Signal::STOP);
    let fresh = nomad.subscription(10).await;
    stale.job(99, "stale");
    first.signal(Signal::CONT);
    first.until_metric("annals_leader", 0.0).await;
    fresh.job(10, "a").job(11, "b");
    expect(&first, &["1/10 a", "1/11 b"]).await;

    second.kill().await;
    let last = nomad.subscription(11).await;
    last.job(11, "b").job(12, "c");
    expect(&first, &["1/10 a", "1/11 b", "1/12 c"]).await;
}

#[tokio::test]
async fn a_new_namespace_is_subscribed_to_where_nomad_would_leave_it_out() {
    let mut nomad = ScriptedNomad::start().await;
    let namespaces =
        |indexes: &[u64]| indexes.iter().map(|at| json!({"Name": format!("n{at}"), "CreateIndex": at})).collect();
    nomad.set("agent/members", 0, json!({"Members": [{"Tags": {"build": "1.10.0"}}]}));
    nomad.set("namespaces", 1, namespaces(&[1]));
    let (mut server, database) = follow(&nomad).await;
    let first = nomad.subscription(0).await;
    first.job(10, "a");
    expect(&server, &["1/10 a"]).await;

    nomad.set("namespaces", 11, namespaces(&[1, 11]));
    let second = nomad.subscription(10).await;
    second.job(10, "a").job(15, "b");
    expect(&server, &["1/10 a", "1/15 b"]).await;

    // The stream has gone past this one's creation, and annals dies before it can say so.
    until("the namespaces are noted", async || database.bearings("prod").await.contains("n11")).await;
    nomad.set("namespaces", 13, namespaces(&[1, 11, 13]));
    let _third = nomad.subscription(15).await;
    server.kill().await;
    let server = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await;
    let fourth = nomad.subscription(15).await;
    fourth.job(15, "b").job(16, "c");
    expect(&server, &["1/10 a", "1/15 b", "1/16 PossibleGap", "1/16 c"]).await;
}

#[tokio::test]
async fn a_source_that_nobody_follows_says_so() {
    let mut nomad = ScriptedNomad::start().await;
    let (mut server, database) = follow(&nomad).await;
    let stream = nomad.subscription(0).await;
    stream.job(10, "a");
    expect(&server, &["1/10 a"]).await;
    server.stop().await;

    let server = Server::on(&database.url, &[]).await;
    server.until_source("prod", "State", |state| *state == "stopped").await;
    let status = server.run(&["status"]).await.ok();
    assert_contains(&status, "Default    prod");
    assert!(
        status.lines().any(|line| line.split_whitespace().take(5).eq(["prod", "nomad", "stopped", "1", "10"])),
        "{status}"
    );
}

#[tokio::test]
async fn bad_settings_are_refused_at_start() {
    let (server, database) = Server::fresh().await;
    server.post("/v1/events?source=taken", event("a")).await.ok();
    let nomad = ScriptedNomad::start().await;
    let (named, tls) =
        (format!("--nomad=prod={}", nomad.url), format!("--nomad={}", nomad.url.replace("http", "https")));
    let cases: [(&[&str], &str); _] = [
        (&["--nomad=prod=user:hunter2@nowhere"], "Nomad cluster prod: an address must be a URL"),
        (&[&named.replace("prod", "a/b")], "a Nomad cluster's name"),
        (&[&named.replace("prod", "taken")], "the source taken exists, and is of the kind direct"),
        (&[&named.replace("prod", "local")], "the source local exists"),
        (&[&named.replace("prod=", ""), &named.replace("prod=", "")], "name each cluster"),
        (&[&named, "--nomad-topic=Job,Job:web"], "Job:* and Job:web overlap"),
        (&[&tls], "cannot use ca_cert /absent.pem"),
        (&["--nomad-topic=Job"], "needs a cluster"),
        (&["--redact-path=Job..Meta"], "--redact-path: must be keys"),
    ];
    for (arguments, cause) in cases {
        let mut command = annals(&["serve", "--listen=127.0.0.1:0", "--database-url", database.url.as_str()]);
        let error = run(command.args(arguments).env("NOMAD_CACERT", "/absent.pem"), b"").await.failed();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{arguments:?}: {error}");
    }
}
