//! Views that outlive the log's rows, and the ages of views and of the archive.

use super::*;

const YEAR: &str = "--retain-views=1y";
const DEEP: usize = 127;

/// Fills a log, and returns its head.
async fn fill(server: &Server) -> u64 {
    let deep = format!("{}1{}", "[".repeat(DEEP), "]".repeat(DEEP));
    server.append(format!(r#"{{"Topic":"Deep","Payload":[{deep}]}}"#)).await;
    for value in ["a\0b", "c"] {
        server.append(json!({"Topic": "Odd", "Key": "o", "Payload": {"text": value}}).to_string()).await;
    }
    server.run(&["import", "--source=cluster", KUBERNETES_CAPTURE]).await.ok();
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    server.client().status().await.unwrap().head
}

async fn histogram(server: &Server, query: &str) -> (u64, String) {
    let (mut total, mut after) = (0, String::new());
    loop {
        let answer = server.get(&format!("/v1/histogram?{query}{after}")).await.ok();
        total += answer["Counts"].as_array().unwrap().iter().map(|it| it["Count"].as_u64().unwrap()).sum::<u64>();
        if answer["More"] == false {
            return (total, warnings(&answer));
        }
        after = format!("&after={}", answer["Next"]);
    }
}

/// What time travel says at these positions.
async fn states(server: &Server, positions: &[u64]) -> Vec<Value> {
    let mut answers = Vec::new();
    for position in positions {
        for topic in ["Odd", "Job", "Node", "Allocation", "Evaluation", "Pod"] {
            answers.push(server.get(&format!("/v1/state?topic={topic}&at={position}")).await.ok());
        }
    }
    answers
}

/// The answers about the past that need no archive, with their warnings.
async fn answers(server: &Server, database: &TestDatabase, head: u64) -> Vec<Value> {
    let mut answers = states(server, &[3, head - 500, head - 200]).await;
    for path in [
        "state?topic=Job&source=demo&at=2026-12-25T05:30:00Z",
        "state?topic=Job&source=demo&at=2026-12-01T00:00:00Z",
        "history?topic=Odd&key=o",
        "history?topic=Job&key=web&namespace=prod&source=demo",
        "describe?topic=Job&key=web&namespace=prod&source=demo",
    ] {
        answers.push(unordered(server.get(&format!("/v1/{path}")).await.ok()));
    }
    answers.push(json!(histogram(server, "source=demo&topic=Job:web&since=2026-12-25T05:28:00Z").await));
    let sql = format!(
        "SELECT (SELECT md5(string_agg(e::text, '' ORDER BY position, ord)) FROM (
                     SELECT position, ord, source, time, topic, key, payload FROM annals.all_events WHERE position <= {head}) e),
                (SELECT count(*) FROM annals.jobs), (SELECT count(*) FROM annals.task_events)"
    );
    database.until_projected().await;
    answers.push(json!(database.query(&sql).await));
    answers
}

/// A pack does not keep the order of an object's keys, which is that of the fields in a diff.
fn unordered(mut answer: Value) -> Value {
    for step in answer["Steps"].as_array_mut().into_iter().flatten() {
        for list in ["Changes", "Edits"] {
            step[list].as_array_mut().into_iter().for_each(|fields| fields.sort_by_key(Value::to_string));
        }
    }
    answer
}

async fn changes(server: &Server) -> Value {
    let mut answer = server.get("/v1/changes?source=demo&since=2026-12-25T05:28:00Z&filter=Index>1").await.ok();
    answer["Through"].take();
    answer
}

#[track_caller]
fn assert_same(found: &[Value], expected: &[Value]) {
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        let (found, expected) = (found.to_string(), expected.to_string());
        let same = found.bytes().zip(expected.bytes()).take_while(|(a, b)| a == b).count().saturating_sub(200);
        let part =
            |text: &str| String::from_utf8_lossy(&text.as_bytes()[same..text.len().min(same + 500)]).into_owned();
        assert!(found == expected, "answer {number} differs:\n{}\n{}", part(&found), part(&expected));
    }
}

#[tokio::test]
async fn history_answers_as_before_once_its_rows_are_gone_and_after_a_restore() {
    let (server, shelved) = Shelved::start(&[YEAR]).await;
    let (database, head) = (&shelved.database, fill(&server).await);
    let (before, changed) = (answers(&server, database, head).await, changes(&server).await);
    assert!(changed["Changes"].as_array().unwrap().len() > 10);
    let now = server.get("/v1/state?topic=Job").await.body;

    for floor in [head - 300, head] {
        server.complete(&format!("log prune -o through={floor}")).await;
        until("the rows are gone", async || !database.has_rows_below_floor().await).await;
        assert_same(&answers(&server, database, head).await, &before);
        assert_eq!(changes(&server).await, changed);
    }
    assert!(server.get("/v1/state?topic=Job").await.body == now, "the present is read from exact rows");
    server.get("/v1/events?after=5").await.refused(410, "below retention");
    assert_eq!(server.client().status().await.unwrap().views_floor, Some(0));
    // A filter that Postgres cannot decide needs the exact rows.
    assert_contains(&histogram(&server, "q=web").await.1, &format!("up to position {head}"));
    server.run(&["view", "rebuild", "packs"]).await.ok();
    server.run(&["view", "rebuild", "history", "--force"]).await.ok();
    assert_same(&answers(&server, database, head).await, &before);

    let (path, target) = (write_file(&shelved.folder, "a.snap", ""), TestDatabase::new().await);
    server.run(&["snapshot", "save", &path]).await.ok();
    let restored = shelved.server_on(&target, &[YEAR]).await;
    restored.run(&["snapshot", "restore", &path]).await.ok();
    assert_same(&answers(&restored, &target, head).await, &before);
    assert_eq!(changes(&restored).await, changed);
}

#[tokio::test]
async fn what_the_views_have_lost_is_refused_and_the_rest_is_whole() {
    let (server, shelved) = Shelved::start(&[YEAR]).await;
    let head = fill(&server).await;
    let cuts = [head - 450, head - 250];
    let objects = async |positions: &[u64]| {
        Vec::from_iter(states(&server, positions).await.iter().map(|it| it["Objects"].clone()))
    };
    let before = objects(&[cuts[0], cuts[1], head - 100]).await;
    let latest = r#"SELECT to_char(max(time) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"') FROM annals.events"#;
    let until = async |cut| shelved.database.query(&format!("{latest} WHERE position <= {cut}")).await;
    let times = [until(cuts[0]).await, until(cuts[1]).await];
    server.complete(&format!("log prune -o through={head}")).await;
    for (number, cut) in cuts.into_iter().enumerate() {
        server.complete(&format!("log prune -o discard=true -o through={cut}")).await;
        assert_same(&objects(&[&cuts[number..], &[head - 100]].concat()).await, &before[6 * number..]);
        server.get(&format!("/v1/state?topic=Job&at={}", cut - 1)).await.refused(410, "below retention");
        assert_eq!(shelved.database.query("SELECT min(position) - 1 FROM annals.all_events").await, cut.to_string());
        assert_contains(&histogram(&server, "").await.1, &format!("up to position {cut} ({})", times[number]));
    }
    server.get("/v1/state?topic=Job&source=demo&at=2026-12-25T05:27:40Z").await.refused(410, "below retention");
    server.get("/v1/state?topic=Job&source=demo&at=2026-12-25T05:41:00Z").await.ok();
}

#[tokio::test]
async fn packs_fill_from_an_archive_that_was_there_before_the_flag() {
    let folder = open_temp_dir();
    let root = format!("--file-root={}", folder.path().display());
    let mut server = Server::in_directory(&folder.path().join("data"), &[&root]).await;
    server.apply("{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: disk}, location: {type: file, bucket: b}}").await.ok();
    server.append(String::from_iter((0..300).map(|key| payment(key, json!({"amount": key}))))).await;
    let floor = server.complete("log prune -p disk -o through=250").await["floor"].take();
    assert_eq!(floor, "250");

    // Without the flag, packs go with the rows, and a View reaches as far as a replay.
    server.apply(&payments(json!([column("amount", "bigint", "Payload.amount")]))).await.ok();
    until_listed(&server, "views.payments", is_current).await;
    server.complete("log prune -o through=260").await;
    let answer = server.sql("SELECT count(*), sum(amount) FROM views.payments").await;
    assert_eq!((&answer["Rows"], &*warnings(&answer)), (&json!([[300, 44850]]), ""));
    let oldest = "SELECT min(position) FROM events_between(NULL, NULL)";
    let answer = server.sql(oldest).await;
    assert_eq!(answer["Rows"], json!([[261]]));
    assert_contains(&warnings(&answer), "up to position 260");
    let psql = async |sql| {
        run(annals(&["psql", "--data-dir"]).arg(folder.path().join("data")).args(["-c", sql]), b"").await.stderr
    };
    assert_eq!(psql(oldest).await.matches("WARNING:  events up to position 260").count(), 1);
    assert_eq!(psql("SELECT count(*) FROM events_between(now(), NULL)").await, "");
    server.stop().await;

    let mut server = Server::in_directory(&folder.path().join("data"), &[&root, YEAR]).await;
    until_listed(&server, "packs", |it| it["Start"] == 0 && is_current(it)).await;
    let answer = server.sql(oldest).await;
    assert_eq!((&answer["Rows"], &*warnings(&answer), &*psql(oldest).await), (&json!([[1]]), "", ""));
    assert_eq!(histogram(&server, "topic=Payment").await, (300, String::new()));
    assert_contains(&warnings(&server.sql("SELECT count(*) FROM events").await), "all_events reaches further back");
    server.get("/v1/state?topic=Payment&at=100").await.refused(410, "below retention");
    server.stop().await;
}

#[tokio::test]
async fn the_views_and_then_the_archives_files_go_at_their_ages() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    let database = &shelved.database;
    server.apply(&payments(json!([column("amount", "bigint", "Payload.amount")]))).await.ok();
    server.append(String::from_iter((0..150).map(|key| payment(key % 2, json!({"amount": key}))))).await;
    server.stop().await;
    let counts = async || {
        let sql = "SELECT (SELECT count(*) FROM annals.all_events WHERE topic = 'Payment'), (SELECT count(*) FROM views.payments)";
        database.query(sql).await
    };
    let with = async |ages: &[&str]| shelved.server(&[&["--retain=1s", "--archive-profile=disk"], ages].concat()).await;

    let mut server = with(&[YEAR, "--retain-archive=1y"]).await;
    until("the rows are pruned", async || server.floor().await >= 152).await;
    assert_eq!(counts().await, "150|150");
    server.stop().await;

    let mut server = with(&["--retain-views=1s"]).await;
    until("the views are pruned", async || counts().await == "0|0").await;
    server.get("/v1/state?topic=Payment&at=100").await.refused(410, "below retention");
    assert_eq!(server.get("/v1/state?topic=Payment").await.ok()["Objects"][1]["Object"]["amount"], 149);
    assert_eq!(server.replay("topic=Payment").await.len(), 150);
    let files = files_in(&shelved.root());
    server.stop().await;

    let server = with(&["--retain-archive=1s"]).await;
    until("the files are deleted", async || files.iter().all(|file| !file.exists())).await;
    until("the deletion is logged", async || !server.replay("source=annals&type=FileDeleted").await.is_empty()).await;
    let told = server.replay("source=annals&type=FileDeleted").await;
    assert_eq!(events(&told[0])[0]["Payload"]["First"], 1);
    server.get("/v1/events?after=100").await.refused(410, "below retention");
    assert_contains(&server.run(&["verify"]).await.ok(), "are intact");

    for (flags, cause) in [
        (&["--retain=2d", "--retain-views=1d"][..], "at least as long as --retain"),
        (&["--retain-archive=1y"], "needs --archive-profile"),
    ] {
        assert_contains(&run(annals(&["serve"]).args(flags), b"").await.failed(), cause);
    }
}

#[tokio::test]
async fn a_prune_gives_its_room_back_to_the_disk() {
    let (server, database) = Server::fresh().await;
    let head = position(&server.append(String::from_iter((0..2500).map(|key| noise(key % 10, 5000)))).await);
    database.until_projected().await;
    let sizes = async || [database.partition_bytes(1).await, database.pack_bytes().await];
    assert!(sizes().await.iter().all(|bytes| *bytes > 12_000_000));
    server.complete(&format!("log prune -o through={}", head - 10)).await;
    until("the tables have shrunk", async || sizes().await.iter().all(|bytes| *bytes < 2_000_000)).await;
    server.append(event("next")).await;
    assert_eq!(server.replay("topic=Noise&topic=Test").await.len(), 11);
    assert_eq!(database.query("SELECT count(*) FROM annals.all_events WHERE topic = 'Noise'").await, "10");
}
