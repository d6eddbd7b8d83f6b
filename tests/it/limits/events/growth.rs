//! Time travel must cost by the size of its answer.

use serde_json::{Value, json};

use super::{frame, until_caught_up};
use crate::support::*;

/// Stops the server, so that its sessions report, and returns how many rows and index entries of these tables were read.
pub async fn rows_read(mut server: Server, database: &TestDatabase, tables: &str) -> u64 {
    server.stop().await;
    let others = "SELECT count(*) FROM pg_stat_activity
                  WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    until("the server's sessions have ended", async || database.query(others).await == "0").await;
    let sql = format!(
        "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname LIKE '{tables}')
              + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname LIKE '{tables}')"
    );
    database.query(&sql).await.parse().unwrap()
}

/// Asks each question of a server of its own, and checks how many versions that reads. Returns the answers.
async fn ask_each(server: Server, database: &TestDatabase, questions: &[(&str, u64)]) -> Vec<Value> {
    until_caught_up(&server, database).await;
    let mut before = rows_read(server, database, "projected_versions").await;
    let mut answers = Vec::new();
    for (path, most) in questions {
        let server = Server::on(&database.url, &[]).await;
        answers.push(server.get(path).await.ok());
        let after = rows_read(server, database, "projected_versions").await;
        assert!((1..=*most).contains(&(after - before)), "{path} read {} rows", after - before);
        before = after;
    }
    answers
}

fn object(key: &str, namespace: &str, number: usize) -> Value {
    let payload = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": {"n": number.to_string()}}});
    json!({"Topic": "Pod", "Type": "Modified", "Key": key, "Namespace": namespace, "Payload": payload})
}

fn count(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

#[tokio::test]
async fn one_object_costs_the_same_however_many_versions_and_namesakes_it_has() {
    let (server, database) = Server::fresh().await;
    for round in 0..3 {
        server.append(frame(4000, |number| object("web", "n1500", round * 4000 + number))).await;
    }
    server.append(frame(3000, |number| object("web", &format!("n{number}"), 12_000))).await;
    let questions = [
        ("/v1/state?topic=Pod&key=web&namespace=n1500", 200),
        ("/v1/state?topic=Pod&key=web&namespace=n1500&at=1", 200),
        ("/v1/history?topic=Pod&key=web&namespace=n1500", 2200),
        ("/v1/describe?topic=Pod&key=web&namespace=n1500", 200),
    ];
    let answers = ask_each(server, &database, &questions).await;
    let label =
        |answer: &Value| (count(&answer["Objects"]), answer["Objects"][0]["Object"]["metadata"]["labels"].clone());
    assert_eq!([label(&answers[0]), label(&answers[1])], [(1, json!({"n": "12000"})), (1, json!({"n": "3999"}))]);
    assert_eq!(count(&answers[2]["Steps"]), 1000);
    assert_eq!(answers[3]["Version"]["Position"], 4);
}

#[tokio::test]
async fn a_page_costs_the_same_however_many_objects_follow() {
    let (server, database) = Server::fresh().await;
    for _ in 0..2 {
        server.append(frame(12_000, |number| object(&format!("k{number:05}"), "", number))).await;
    }
    let questions = [
        ("/v1/state?topic=Pod", 1100),
        ("/v1/state?topic=Pod&at=1", 1100),
        ("/v1/state?topic=Pod&at=2999-01-01", 1100),
        ("/v1/state?topic=Pod&labels=n%3D11999", 10_100),
    ];
    let answers = ask_each(server, &database, &questions).await;
    assert_eq!(Vec::from_iter(answers.iter().map(|it| count(&it["Objects"]))), [1000, 1000, 1000, 0]);
    assert_eq!(answers[1]["Objects"][999]["Version"]["Position"], 1);

    // A search for labels that has found nothing yet goes on where it ended.
    let server = Server::on(&database.url, &[]).await;
    let rest = server.get(&format!("{}&next={}", questions[3].0, answers[3]["Next"].as_str().unwrap())).await.ok();
    assert_eq!(rest["Objects"][0]["Version"]["Key"], "k11999");
}

#[tokio::test]
async fn a_page_goes_on_past_any_number_of_deleted_objects() {
    let (server, _database) = Server::fresh().await;
    let kind = |number| if number % 1200 == 0 { "Set" } else { "Deleted" };
    server
        .append(frame(2500, |number| json!({"Topic": "Flag", "Type": kind(number), "Key": format!("{number:04}")})))
        .await;
    let state = server.get("/v1/state?topic=Flag").await.ok();
    let keys = Vec::from_iter(state["Objects"].as_array().unwrap().iter().map(|it| &it["Version"]["Key"]));
    assert_eq!(keys, ["0000", "1200", "2400"]);
    assert!(state["Next"].is_null());
}

#[tokio::test]
async fn the_longest_names_fit_the_index_and_stay_apart() {
    let (server, _database) = Server::fresh().await;
    // Random text, which Postgres cannot compress.
    let name = |length| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(length));
    let (topic, key, start) = (name(1024), name(1024), "😀".repeat(64) + "\\" + &name(766));
    let event = |end: usize| json!({"Topic": topic, "Key": key, "Namespace": format!("{start}{end}"), "Payload": end});
    server.post(&format!("/v1/events?source={}", name(128).to_lowercase()), frame(3, event)).await.ok();
    assert_eq!(count(&server.get(&format!("/v1/state?topic={topic}")).await.ok()["Objects"]), 3);
    let namespace = format!("{start}1");
    assert_eq!(server.run(&["get", &topic, &key, "--namespace", &namespace]).await.ok(), "1\n");
}

#[tokio::test]
async fn the_leader_builds_the_index_that_the_migration_left_to_it() {
    let (mut server, database) = Server::fresh().await;
    server.append(event("a")).await;
    server.stop().await;
    let indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = 'projected_versions' ORDER BY indexname";
    let migrated = database.query(indexes).await;
    // As after an upgrade of a large table, and a first build that was interrupted.
    database
        .execute(
            "CREATE INDEX projected_versions_object ON annals.projected_versions (topic, key, position, ord);
             DROP INDEX annals.projected_versions_newest;
             CREATE INDEX projected_versions_newest ON annals.projected_versions (topic);
             UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'annals.projected_versions_newest'::regclass",
        )
        .await;
    let server = Server::on(&database.url, &[]).await;
    server.run(&["get", "Test", "a"]).await.ok();
    until("the new index has replaced the old", async || database.query(indexes).await == migrated).await;
}
