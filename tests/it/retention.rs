//! Pruning without an archive. `scripts/retention` has the rules for cursors.

use serde_json::{Value, json};

use crate::support::*;

async fn until_rows_are_gone(database: &TestDatabase) {
    until("the rows below the floor are gone", async || !database.has_rows_below_floor().await).await;
}

/// What time travel says of every topic of the captures, at this position.
async fn state_at(server: &Server, position: u64) -> Vec<Value> {
    let mut answers = Vec::new();
    for topic in ["Job", "Node", "Allocation", "Deployment", "Evaluation", "Service", "Pod", "Event", "ConfigMap"] {
        answers.push(server.get(&format!("/v1/state?topic={topic}&at={position}")).await.ok()["Objects"].take());
    }
    answers
}

/// The rows of the typed views about what exists.
async fn existing(database: &TestDatabase) -> String {
    database.until_projected().await;
    let sql = "SELECT j::text FROM annals.jobs j WHERE deleted_at IS NULL
               UNION ALL SELECT (id, client_status, restarts, position)::text FROM annals.allocations
               UNION ALL SELECT n::text FROM annals.nodes n WHERE deleted_at IS NULL
               UNION ALL SELECT e::text FROM annals.evaluations e
               UNION ALL SELECT o::text FROM annals.kubernetes_objects o WHERE deleted_at IS NULL ORDER BY 1";
    database.query(sql).await
}

#[tokio::test]
async fn time_travel_and_views_outlive_each_cut_and_a_restore() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.client().applier().apply(config_map("early", json!({"k": "v"}))).run().await.unwrap();
    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=spread"]).await.ok();
    server.run(&["import", "--source=cluster", KUBERNETES_CAPTURE]).await.ok();
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let head = server.client().status().await.unwrap().head;
    let (views, last) = (existing(&shelved.database).await, state_at(&server, head).await);
    assert!(last.iter().filter(|objects| **objects != json!([])).count() >= 6);

    for floor in [20, head - 400, head - 150, head] {
        let before = state_at(&server, floor).await;
        assert_eq!(server.complete(&format!("log prune -o through={floor}")).await["oldest"], (floor + 1).to_string());
        until_rows_are_gone(&shelved.database).await;
        assert!(state_at(&server, floor).await == before && state_at(&server, head).await == last, "at {floor}");
        assert_eq!(existing(&shelved.database).await, views, "at {floor}");
        server.get(&format!("/v1/state?topic=Job&at={}", floor - 1)).await.refused(410, "below retention");
    }
    server.get("/v1/state?topic=Job&at=2026-12-25T05:30:00Z").await.refused(410, "below retention");
    assert_eq!(server.get("/v1/history?topic=ConfigMap&key=early").await.ok()["Steps"][0]["Object"]["data"]["k"], "v");
    assert_eq!(server.get("/v1/resources/default/ConfigMap/early?version=2").await.ok()["data"]["k"], "v");
    assert_eq!(shelved.database.query("SELECT count(*) FROM annals.jobs WHERE deleted_at IS NOT NULL").await, "0");
    let prunes = server.replay("source=annals&topic=Retention").await;
    assert_eq!(keys(&prunes).last(), Some(&&*head.to_string()));
    let floor_hash = &events(prunes.last().unwrap())[0]["Payload"]["Floor"]["Hash"];
    assert_eq!(server.replay("source=*").await[0]["PrevHash"], *floor_hash);
    assert_eq!(server.complete("log verify").await["oldest"], (head + 1).to_string());

    let (path, target) = (write_file(&shelved.folder, "a.snap", ""), TestDatabase::new().await);
    server.run(&["snapshot", "save", &path]).await.ok();
    let restored = shelved.server_on(&target, &[]).await;
    restored.run(&["snapshot", "restore", &path]).await.ok();
    assert!(state_at(&restored, head).await == last);
    target.until_projected().await;
    let all_views =
        "SELECT table_name FROM information_schema.views WHERE table_schema = 'annals' AND table_name <> 'events'";
    for view in target.query(all_views).await.lines() {
        let rows = format!("SELECT to_jsonb(v) - 'pack_times' FROM annals.{view} v ORDER BY 1");
        assert_eq!(target.query(&rows).await, shelved.database.query(&rows).await, "{view}");
    }
    restored.get("/v1/state?topic=Job&at=2026-12-25T05:30:00Z").await.refused(410, "below retention");
    assert_eq!(restored.post("/v1/events?source=demo", event("next")).await.ok()["Index"], 646);
}

#[tokio::test]
async fn what_is_gone_is_not_taken_for_nothing() {
    let (server, _database) = Server::fresh().await;
    let at = |day, kind, key| json!({"Time": format!("2026-01-{day}T00:00:00Z"), "Events": [{"Topic": "T", "Type": kind, "Key": key, "Payload": {}}]});
    server
        .post(
            "/v1/events?source=x",
            json!([at("01", "Made", "k"), at("10", "Deleted", "k"), at("02", "Made", "o")]).to_string(),
        )
        .await
        .ok();
    server.complete("log prune -o through=3").await;
    for path in
        ["state?topic=T&at=2026-01-05", "history?topic=T&key=o&until=2026-01-05", "events?source=x&until_index=2"]
    {
        server.get(&format!("/v1/{path}")).await.refused(410, "below retention");
    }
    assert_eq!(server.get("/v1/state?topic=T&at=2026-01-11").await.ok()["Objects"][0]["Version"]["Key"], "o");
    assert_contains(&server.run(&["history", "T", "o"]).await.ok(), "as it was at the last prune");
    let warning = async |since| server.run(&["replay", "--source=x", "--since", since]).await.stderr;
    assert_contains(&warning("2026-01-05").await, "events up to position 3 (2026-01-10T00:00:00Z) are missing");
    assert!(!warning("2026-01-11").await.contains("missing"));
}

#[tokio::test]
async fn objects_whose_end_is_unseen_are_kept_up_to_a_number() {
    let (server, _shelved) = Shelved::start(&["--retain-objects=2"]).await;
    server.append(["a", "b", "c", "d", "a"].map(event).concat() + r#"{"Topic":"Other","Key":"o"}"#).await;
    for name in ["x", "y", "z"] {
        server.client().applier().apply(config_map(name, json!({}))).run().await.unwrap();
    }
    server.complete("log prune -o through=10").await;
    for (topic, expected) in [("Test", &["a", "d"][..]), ("Other", &["o"]), ("ConfigMap", &["x", "y", "z"])] {
        let state = server.get(&format!("/v1/state?topic={topic}")).await.ok();
        assert_eq!(
            Vec::from_iter(state["Objects"].as_array().unwrap().iter().map(|it| &it["Version"]["Key"])),
            expected
        );
    }
    assert_eq!(events(&server.replay("source=annals").await[0])[0]["Payload"]["ForgottenObjects"], 2);
}

#[tokio::test]
async fn a_follower_resumes_where_all_of_its_frames_are_pruned() {
    let mut nomad = ScriptedNomad::start().await;
    let flags = ["--nomad", &format!("prod={}", nomad.url)].map(str::to_owned);
    let (mut server, shelved) = Shelved::start(&[&flags[0], &flags[1]]).await;
    let subscription = nomad.subscription(0).await;
    subscription.job(10, "a").job(12, "b").job(12, "b2");
    server.until_source("prod", "Position", |position| *position == 4).await;
    server.complete("log prune -o olderThan=0s").await;
    until_rows_are_gone(&shelved.database).await;
    server.stop().await;

    let server = shelved.server(&[&flags[0], &flags[1]]).await;
    let subscription = nomad.subscription(12).await;
    subscription.job(12, "b").job(12, "b2").job(13, "c");
    server.until_source("prod", "Index", |index| *index == 13).await;
    assert_eq!(keys(&server.replay("index=13").await), ["c"]);
    assert_eq!(keys(&server.replay("").await), ["c"]);
    server.get("/v1/events?source=prod&index=12").await.refused(410, "below retention");
}

#[tokio::test]
async fn an_age_prunes_a_quiet_log_and_then_rests() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--retain=1s"]).await;
    assert_contains(&server.banner, "retaining       1s");
    server.append(["a", "b", "c"].map(event).concat()).await;
    until("all three are pruned", async || server.floor().await >= 3).await;
    until_rows_are_gone(&database).await;
    let frames = server.replay("source=*").await;
    assert!(frames.iter().all(|frame| events(frame)[0]["Payload"]["Reason"] == "--retain 1s"), "{frames:?}");
    assert_eq!(server.append(event("d")).await["Index"], 4);
    for (flag, cause) in
        [("--retain=0s", "at least 1s"), ("--retain=30", "a duration"), ("--retain-size=50", "at least 1MB")]
    {
        assert_contains(&run(&mut annals(&["serve", flag]), b"").await.failed(), cause);
    }
}

#[tokio::test]
async fn a_size_is_kept_and_the_freed_space_is_used_again() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &[]).await;
    let size = async || database.partition_bytes(1).await;
    let fill = async || server.append((0..2000).map(|key| noise(key % 10, 1500)).collect::<String>()).await;
    let kept = async || database.log_rows().await;
    let analyst = database.connect().await;
    fill().await;
    fill().await;
    let full = size().await;
    for _ in 0..3 {
        let before = database.vacuums(1).await;
        // While this query runs, a vacuum would free nothing.
        analyst.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
        server.complete("log prune -o keepSize=2MB").await;
        until("the rows are deleted", async || kept().await < 1100).await;
        assert!(kept().await >= 700, "{}", kept().await);
        analyst.batch_execute("COMMIT").await.unwrap();
        until("the space is free", async || database.vacuums(1).await != before).await;
        fill().await;
    }
    assert!(size().await < full * 3 / 2, "{full} became {}", size().await);

    drop(server);
    let server = Server::on(&database.url, &["--retain-size=1MB"]).await;
    until("the flag prunes", async || server.floor().await > 9500).await;
    // Keys that never come again must not take the place of the events.
    let head = position(&server.append((100..1100).map(|key| noise(key, 1500)).collect::<String>()).await);
    server.complete(&format!("log prune -o through={head}")).await;
    assert!((30..=40).contains(&database.kept_rows_of("Noise").await));
}

#[tokio::test]
async fn a_partition_is_dropped_after_a_long_query_and_appends_go_on_meanwhile() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    let (database, path) = (&shelved.database, write_file(&shelved.folder, "early.snap", ""));
    server.run(&["snapshot", "save", &path]).await.ok();
    for _ in 0..2 {
        server.append("{\"Topic\":\"T\"}".repeat(50_001)).await;
    }
    let analyst = database.connect().await;
    analyst
        .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM annals.events, annals.jobs")
        .await
        .unwrap();
    server.complete("log prune -o through=100001").await;
    until("the drop waits for the query", async || database.detaching_partitions().await == 1).await;
    server.append(event("meanwhile")).await;
    assert_eq!(keys(&server.replay("topic=Test").await), ["meanwhile"]);

    // The next leader finishes what this one has begun.
    server.kill().await;
    let server = shelved.server(&[]).await;
    server.append(event("still")).await;
    analyst.batch_execute("COMMIT").await.unwrap();
    until("it is dropped", async || !database.has_partition(1).await).await;

    let replace = ["snapshot", "restore", &path, "--replace", "--database-url", database.url.as_str()];
    server.run(&replace).await.ok();
    assert_eq!(keys(&server.replay("").await), ["disk"]);
}
