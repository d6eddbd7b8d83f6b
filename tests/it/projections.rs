//! Projections that fail, lag and are rebuilt.

use serde_json::{Value, json};

use crate::support::*;

const BUILT_IN: [&str; 4] = ["history", "config_changes", "nomad", "kubernetes"];

async fn projection(server: &Server, name: &str) -> Value {
    let all: Vec<Value> = serde_json::from_str(&server.run(&["view", "list", "--json"]).await.ok()).unwrap();
    all.into_iter().find(|it| it["Name"] == name).unwrap()
}

async fn until_projection(server: &Server, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    until(&format!("the projection {name}"), async || {
        status = projection(server, name).await;
        is_wanted(&status)
    })
    .await;
    status
}

fn job(id: &str, priority: u8) -> String {
    json!({"Topic": "Job", "Key": id, "Payload": {"Job": {"Priority": priority}}}).to_string()
}

async fn import_captures(server: &Server) -> u64 {
    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=spread"]).await.ok();
    server.run(&["import", "--source=cluster", KUBERNETES_CAPTURE]).await.ok();
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    server.client().status().await.unwrap().head
}

#[tokio::test]
async fn one_that_fails_on_every_event_holds_up_nothing_and_is_named() {
    let mut nomad = ScriptedNomad::start().await;
    let database = TestDatabase::new().await;

    let server = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await;
    database.break_projected("jobs").await;
    let mut tail = server.stream("source=*&topic=Job&namespace=*").await;

    // Appends, the recording and the tail go on.
    server.append(job("appended", 1)).await;
    let first = nomad.subscription(0).await;
    first.job(10, "stays").job(11, "goes");
    assert_eq!(keys(&tail.frames(3).await), ["appended", "stays", "goes"]);

    // So does the comparison with the cluster's list, which needs to know what is recorded.
    nomad.set("jobs", 11, json!([{"ID": "stays", "Namespace": "default", "ModifyIndex": 10}]));
    drop(first);
    let second = nomad.subscription(11).await;
    second.job(11, "goes");
    let mut findings = Vec::new();
    until("the recorder misses a job", async || {
        findings = server.replay("source=prod&topic=Reconcile&namespace=*").await;
        !findings.is_empty()
    })
    .await;
    assert_eq!((keys(&findings), &events(&findings[0])[0]["Type"]), (vec!["goes"], &json!("JobVanished")));

    // So do the other projections, and their readers.
    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=spread"]).await.ok();
    server.run(&["import", "--source=cluster", KUBERNETES_CAPTURE]).await.ok();
    for name in ["history", "config_changes", "kubernetes"] {
        assert_eq!(until_projection(&server, name, |it| it["Lag"] == 0).await["Error"], Value::Null);
    }
    assert_eq!(server.get("/v1/state?topic=Job&source=prod").await.ok()["Objects"][0]["Version"]["Key"], "stays");
    let counts = "SELECT (SELECT count(*) FROM annals.jobs), (SELECT count(*) FROM annals.config_changes),
                         (SELECT count(*) > 0 FROM annals.kubernetes_objects)";
    assert_eq!(database.query(counts).await, "0|1|t");

    let failing = until_projection(&server, "nomad", |it| it["Error"].is_string()).await;
    assert!(failing["Position"] == 0 && failing["Lag"].as_u64() > Some(4) && failing["SetAside"] == 0, "{failing}");
    let status = server.run(&["status"]).await.ok();
    assert_contains(&status, "Failing:\n  projection nomad, ");
    assert_contains(&status, "out of order");
    assert_eq!(server.client().status().await.unwrap().failing.len(), 1);
    assert_eq!(server.metric(r#"annals_chore_failing{chore="projection nomad"}"#).await, 1.0);

    // Nothing is lost by it.
    database.mend_projected("jobs").await;
    database.until_projected().await;
    let jobs = "SELECT id, deleted_at IS NOT NULL FROM annals.jobs ORDER BY 1";
    assert_eq!(database.query(jobs).await, "appended|f\ngoes|t\nstays|f");
    until("the status has recovered", async || server.client().status().await.unwrap().failing.is_empty()).await;
}

#[tokio::test]
async fn sql_answers_while_one_fails_and_says_what_the_views_lack() {
    let cluster = OwnCluster::start().await;
    let database = &cluster.database;
    database.execute("CREATE ROLE reader LOGIN").await;
    let login = format!("--sql-database-url={}", database.url.as_str().replace("annals@", "reader@"));
    let server = Server::on(&database.url, &[&login]).await;
    database.break_projected("jobs").await;
    server.append(job("a", 1) + &job("b", 1)).await;
    until_projection(&server, "nomad", |it| it["Error"].is_string()).await;

    let question = json!({"Query": "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM jobs)"});
    let answer = server.post("/v1/sql", question.to_string()).await.ok();
    assert_eq!((&answer["Rows"], &answer["Behind"]), (&json!([[2, 0]]), &json!(2)));
}

#[tokio::test]
async fn one_that_is_blocked_holds_up_no_other() {
    let (server, database) = Server::fresh().await;
    let lock = database.lock_projected("jobs").await;
    let head = import_captures(&server).await;
    for name in ["history", "config_changes", "kubernetes"] {
        until_projection(&server, name, |it| it["Position"] == head).await;
    }
    assert!(projection(&server, "nomad").await["Position"].as_u64() < Some(head));
    drop(lock);
    database.until_projected().await;
    assert_eq!(database.query("SELECT count(*) FROM annals.jobs").await, "24");
}

#[tokio::test]
async fn events_that_are_set_aside_are_shown_and_a_rebuild_takes_them_in() {
    let (server, database) = Server::fresh().await;
    database.refuse_jobs_of_priority_zero().await;
    let refused = Vec::from_iter((0..120).map(|number| job(&format!("refused{number}"), 0)));
    server.append(format!(r#"{} {{"Events":[{},{}]}}"#, job("a", 1), job("b", 1), refused.join(","))).await;
    database.until_projected().await;
    assert_eq!(database.query("SELECT id FROM annals.jobs ORDER BY 1").await, "a\nb");

    let nomad = projection(&server, "nomad").await;
    assert_eq!((&nomad["SetAside"], nomad["LastSetAside"].as_array().unwrap().len()), (&json!(120), 100));
    assert_contains(
        &server.run(&["view", "list"]).await.ok(),
        "set aside position 2, event 120: the database says: division by zero",
    );
    assert_contains(&server.run(&["status"]).await.ok(), "projection nomad has set 120 events aside");
    server.until_metric(r#"annals_projection_set_aside_total{projection="nomad"}"#, 120.0).await;

    database.accept_jobs_of_priority_zero().await;
    assert_contains(&server.run(&["view", "rebuild", "nomad"]).await.ok(), "with 0 events set aside");
    assert_eq!(database.query("SELECT count(*) FROM annals.jobs").await, "122");
    assert!(server.client().status().await.unwrap().set_aside.is_empty());
    assert_eq!(projection(&server, "nomad").await["LastSetAside"], json!([]));
}

#[tokio::test]
async fn a_rebuild_over_a_half_archived_log_survives_a_kill_and_gives_the_same_rows() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    let database = &shelved.database;
    let head = import_captures(&server).await;
    for through in [head / 4, head - 300] {
        server.complete(&format!("log archive --profile disk -o through={through}")).await;
    }
    let archived = files_in(&shelved.root());
    server.complete(&format!("log prune -o through={}", head - 300)).await;
    assert_eq!((server.floor().await, server.client().status().await.unwrap().oldest), (head - 300, 1));
    until("the rows below the floor are gone", async || !database.has_rows_below_floor().await).await;

    // Without the second file, each rebuild stops after the first.
    let second = archived.iter().rfind(|path| path.extension().is_some_and(|it| it == "parquet")).unwrap();
    let hidden = shelved.folder.path().join("hidden");
    std::fs::rename(second, &hidden).unwrap();
    for name in BUILT_IN {
        server.post(&format!("/v1/views/{name}/rebuild"), "").await.ok();
    }
    for name in BUILT_IN {
        until_projection(&server, name, |it| it["Rebuild"]["Position"] == head / 4).await;
    }
    assert_contains(&server.run(&["view", "rebuild", "nomad"]).await.failed(), "the rebuild keeps failing");

    // Readers keep the old rows, and those stay current.
    server.append(job("meanwhile", 1)).await;
    server.run(&["get", "Job", "meanwhile"]).await.ok();
    until_projection(&server, "nomad", |it| it["Lag"] == 0).await;
    assert_eq!(database.query("SELECT count(*) FROM annals.jobs WHERE id = 'meanwhile'").await, "1");
    for name in BUILT_IN {
        until_projection(&server, name, |it| it["Lag"] == 0).await;
    }
    let before = database.projected_rows().await;
    assert!(before.lines().count() > 1000);

    server.kill().await;
    database.empty_projected("task_events").await;
    std::fs::rename(&hidden, second).unwrap();
    let server = shelved.server(&[]).await;
    for name in BUILT_IN {
        until_projection(&server, name, |it| it["Rebuild"].is_null()).await;
    }
    let after = database.projected_rows().await;
    let only_in =
        |a: &str, b: &str| Vec::from_iter(a.lines().filter(|row| !b.contains(row)).take(5).map(str::to_owned));
    assert!(after == before, "lost {:#?}, gained {:#?}", only_in(&before, &after), only_in(&after, &before));
    assert_eq!(database.query("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'rebuilt%'").await, "0");
}

#[tokio::test]
async fn discarded_history_needs_force_and_a_new_version_keeps_it() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    let database = &shelved.database;
    let old = position(&server.append(job("old", 1)).await);
    server.append(job("new", 1)).await;
    server.complete(&format!("log prune -o through={old}")).await;
    let jobs = async || database.query("SELECT id, priority FROM annals.jobs ORDER BY position").await;

    // As after an upgrade to a release whose projection has a higher version.
    server.stop().await;
    database.age_projection("nomad").await;
    database.execute("UPDATE annals.jobs SET priority = 9").await;
    let server = shelved.server(&[]).await;
    until("the new version has replaced the old", async || jobs().await == "old|9\nnew|1").await;

    // As if a rebuild had begun while the prune was under way.
    database.execute("UPDATE annals.jobs SET priority = 9").await;
    database.begin_rebuild_at_the_start("nomad").await;
    server.append(event("wakes the leader")).await;
    until("the rebuild has begun again, and ended", async || jobs().await == "old|9\nnew|1").await;

    let refusal = server.run(&["view", "rebuild", "history"]).await.failed();
    assert_contains(&refusal, "the next prune deletes the last copy of each");
    let refusal = server.run(&["view", "rebuild", "nomad"]).await.failed();
    assert_contains(&refusal, &format!("up to position {old} were discarded"));
    assert_contains(&refusal, "(1 of jobs, 1 of job_versions)");
    assert_contains(&refusal, "--force");
    assert_eq!(jobs().await, "old|9\nnew|1");
    server.run(&["view", "rebuild", "nomad", "--force"]).await.ok();
    assert_eq!(jobs().await, "new|1");
}

#[tokio::test]
async fn a_rebuild_is_asked_for_by_name_by_management_and_can_be_cancelled() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    assert_contains(&server.run(&["view", "rebuild", "jobs"]).await.failed(), "filled by the projection nomad");
    assert_contains(&server.run(&["view", "rebuild", "x"]).await.failed(), &BUILT_IN.join(", "));
    assert_contains(&server.run(&["view", "rebuild", "nomad", "--cancel"]).await.failed(), "is not being rebuilt");

    server.append(job("a", 1)).await;
    database.until_projected().await;
    database.break_projected("jobs").await;
    assert_contains(&server.run(&["view", "rebuild", "nomad"]).await.failed(), "out of order");
    server.run(&["view", "rebuild", "nomad", "--cancel"]).await.ok();
    assert_eq!(projection(&server, "nomad").await["Rebuild"], Value::Null);
    assert_eq!(database.query("SELECT id FROM annals.jobs").await, "a");
    let told = server.replay("source=annals&topic=Projection").await;
    assert_eq!(
        Vec::from_iter(told.iter().map(|frame| &events(frame)[0]["Type"])),
        ["RebuildRequested", "RebuildCancelled"]
    );
    assert_ne!(told[0]["Actor"], "");

    let nobody = server.token_with(r#"node { policy = "read" }"#).await;
    server.token = server.token_with(r#"operator { policy = "write" }"#).await;
    server.run(&["view", "list"]).await.ok();
    server.post("/v1/views/nomad/rebuild", "").await.refused(403, "Permission denied");
    server.delete("/v1/views/nomad/rebuild").await.refused(403, "Permission denied");
    server.token = nobody;
    server.get("/v1/views").await.refused(403, "Permission denied");
}

#[tokio::test]
async fn a_server_of_the_release_before_can_still_move_the_cursors() {
    let (mut server, database) = Server::fresh().await;
    server.append(job("a", 1)).await;
    database.until_projected().await;
    server.stop().await;
    let advance =
        |to: u64| format!("UPDATE annals.projection SET position = {to}, hash = sha256(hash) RETURNING position");
    assert_eq!(database.query(&advance(2)).await, "2");
    let moved = "SELECT name FROM annals.projections WHERE position = 2 ORDER BY name";
    assert_eq!(database.query(moved).await, "config_changes\nhistory\nkubernetes\nnomad");

    database.execute("UPDATE annals.projections SET position = 3, hash = sha256(hash) WHERE name = 'nomad'").await;
    assert_eq!(database.query("SELECT position FROM annals.projection").await, "2");
    let refusal = database.connect().await.batch_execute(&advance(3)).await.unwrap_err();
    assert_contains(refusal.as_db_error().unwrap().message(), "upgrade this server");
}
