//! `get`, `history` and their routes.

use super::*;

#[tokio::test]
async fn a_moment_is_doubted_from_a_gaps_start_until_it_is_mended() {
    let (server, _database) = Server::fresh().await;
    append_recording_with_a_gap(&server).await;
    for (moment, key, expected) in [
        (at("09:59"), "web", &["before_recording"][..]),
        (at("10:05"), "web", &[]),
        (at("10:10"), "web", &[]),
        (at("10:15"), "web", &["gap"]),
        (at("10:15"), "never", &["gap"]),
        (at("10:20"), "web", &["gap"]),
        // This one has been heard of since, and the other has not.
        (at("10:21"), "web", &[]),
        (at("10:21"), "db", &["gap"]),
        (at("10:22"), "db", &[]),
        (at("10:22"), "never", &[]),
        ("2999-01-01".to_owned(), "web", &["ambiguous"]),
        ("0".to_owned(), "web", &["before_recording"]),
        ("3".to_owned(), "web", &[]),
        ("4".to_owned(), "web", &["gap"]),
        ("6".to_owned(), "db", &[]),
    ] {
        assert_eq!(
            codes(&server, &format!("/v1/state?topic=Job&key={key}&at={moment}")).await,
            expected,
            "{key} {moment}"
        );
    }
    assert_eq!(codes(&server, &format!("/v1/state?topic=Job&at={}", at("10:21"))).await, ["gap"]);
    assert_eq!(codes(&server, "/v1/state?topic=Job").await, [""; 0]);

    let inside = server.run(&["get", "Job", "web", "--at", &at("10:15")]).await;
    assert_contains(
        &inside.stderr,
        "prod has a gap from 2026-01-05T10:10:00Z to 2026-01-05T10:20:00Z (the buffer ran over)",
    );
    assert_contains(&inside.ok(), r#""Version": 0"#);
    let unknown = server.run(&["get", "Job", "never", "--at", &at("10:15")]).await.failed();
    assert_contains(&unknown, r#"whether there is a Job "never" at 2026-01-05T10:15:00Z is not known"#);
    assert_contains(&server.run(&["get", "Job", "never"]).await.failed(), r#"there is no Job "never" now"#);
}

#[tokio::test]
async fn a_source_that_has_no_such_objects_casts_no_doubt() {
    let (server, _database) = Server::fresh().await;
    append_recording_with_a_gap(&server).await;
    server.append(frame("09:00", "Door", "Opened", "front", json!({}))).await;
    for moment in ["09:30", "10:15"] {
        assert_eq!(codes(&server, &format!("/v1/state?topic=Door&at={}", at(moment))).await, [""; 0]);
    }
    assert_eq!(codes(&server, "/v1/state?topic=Dorr").await, ["unknown_name"]);
    assert_eq!(codes(&server, "/v1/state?topic=Door&source=prdo").await, ["unknown_name"]);
}

#[tokio::test]
async fn history_shows_a_gap_between_its_versions() {
    let (server, _database) = Server::fresh().await;
    append_recording_with_a_gap(&server).await;
    let printed = server.run(&["history", "Job", "web"]).await;
    assert_contains(&printed.stderr, "prod has a gap");
    let lines = Vec::from_iter(printed.stdout.lines().filter(|line| !line.starts_with(' ')));
    assert_eq!(lines.len(), 4);
    assert_contains(lines[1], "@4  gap until 2026-01-05T10:20:00.000Z");
    assert_contains(&server.run(&["history", "Job", "never"]).await.failed(), "is known; prod has a gap");
    assert_eq!(server.run(&["history", "Job", "web", "--json"]).await.ok().lines().count(), 3);

    let gaps = async |range: String| {
        let history = server.get(&format!("/v1/history?topic=Job&key=web&{range}")).await.ok();
        (history["Gaps"].as_array().unwrap().len(), codes_of(&history["Warnings"]))
    };
    // No version lies in this range, and yet something may have happened.
    assert_eq!(gaps(format!("since={}&until={}", at("10:12"), at("10:14"))).await, (1, vec!["gap".to_owned()]));
    assert_eq!(gaps(format!("since={}", at("10:25"))).await, (0, vec![]));
    assert_eq!(gaps(format!("until={}", at("10:05"))).await, (0, vec![]));
}

#[tokio::test]
async fn the_present_is_doubted_while_the_cluster_is_away() {
    let mut nomad = ScriptedNomad::start().await;
    let database = TestDatabase::new().await;
    let mut server = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await;
    let stream = nomad.subscription(0).await;
    stream.job(10, "web");
    server.until_source("prod", "Index", |index| index == 10).await;
    let present = "/v1/state?topic=Job&key=web";
    until("nothing is in doubt", async || codes(&server, present).await.is_empty()).await;

    server.stop().await;
    let server = Server::on(&database.url, &[]).await;
    assert_eq!(codes(&server, present).await, ["source_behind"]);
    assert_eq!(codes(&server, "/v1/history?topic=Job&key=web").await, ["source_behind"]);
    assert_eq!(codes(&server, "/v1/state?topic=Door").await, ["unknown_name"]);
    assert_eq!(codes(&server, "/v1/state?topic=Namespace&key=team").await[0], "kind_not_recorded");
    assert_contains(&server.run(&["history", "Job", "db"]).await.failed(), r#"no Job "db" is known"#);
    assert_contains(&server.run(&["replay"]).await.stderr, "no server records prod any more");
}

#[tokio::test]
async fn a_token_is_told_that_it_sees_a_part_and_not_whether_more_exists() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    for (namespace, key) in [("open", "web"), ("closed", "vault")] {
        server.append(json!({"Topic": "Job", "Key": key, "Namespace": namespace}).to_string()).await;
    }
    assert_eq!(codes(&server, "/v1/state?topic=Job").await, [""; 0]);
    server.token = server.token_with(r#"namespace "open" { policy = "read" }"#).await;
    assert_eq!(codes(&server, "/v1/state?topic=Job").await, ["missing_rights"]);
    assert_eq!(codes(&server, "/v1/state?topic=Job&namespace=open").await, [""; 0]);
    assert_eq!(codes(&server, "/v1/state?topic=Job&key=web").await, [""; 0]);
    for command in ["get", "history"] {
        let hidden = server.run(&[command, "Job", "vault"]).await.failed();
        assert_contains(&hidden, "this token may not read every Job");
        assert!(!hidden.contains("there is no") && !hidden.contains("spelt"), "{hidden}");
        assert_eq!(hidden.replace("vault", "other"), server.run(&[command, "Job", "other"]).await.failed());
    }
}

#[tokio::test]
async fn get_names_each_redacted_value() {
    let (server, _shelved) = Shelved::start(&[]).await;
    let many = serde_json::Map::from_iter((0..30).map(|number| (format!("VARIABLE_{number}"), json!("secret"))));
    let artifact = json!({"GetterSource": "https://me:secret@example.test/a"});
    let job = |key: &str, task: Value| {
        let payload = json!({"Job": {"ID": key, "Meta": {"note": "not redacted"}, "TaskGroups": [{"Name": "g", "Tasks": [task]}]}});
        json!({"Index": 1, "Events": [{"Topic": "Job", "Type": "JobRegistered", "Key": key, "Payload": payload}]})
            .to_string()
    };
    let frames =
        [job("web", json!({"Name": "t", "Env": many, "Artifacts": [artifact]})), job("bare", json!({"Name": "t"}))];
    run(&mut server.command(&["import", "--redact"]), frames.join("\n").as_bytes()).await.ok();

    let web = server.run(&["get", "Job", "web"]).await;
    for path in (0..30).map(|number| format!("Env.VARIABLE_{number}")).chain(["Artifacts[0].GetterSource".to_owned()]) {
        assert_contains(&web.stderr, &format!("TaskGroups[g].Tasks[t].{path}"));
    }
    assert!(!web.stderr.contains("Meta") && serde_json::from_str::<Value>(&web.stdout).is_ok(), "{web:?}");
    assert_eq!(server.run(&["get", "Job", "bare"]).await.stderr, "");
    assert_eq!(server.run(&["get", "Job"]).await.stderr, "");
    assert_contains(&server.run(&["get", "Job", "--json"]).await.stderr, "some objects have redacted values");
}
