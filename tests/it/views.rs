//! The typed views, and the cookbook's questions of them.

use serde_json::{Value, json};

use crate::support::log_tables::sql;
use crate::support::*;

/// The cookbook's answers for the capture, in its order, as CSV without the header. They were worked
/// out from the capture's JSON by a separate program, with no SQL.
const ANSWERS: &str = include_str!("cookbook-answers.txt");

#[tokio::test]
async fn the_cookbook_answers_rightly() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let rows = async |sql: &str| -> Vec<Vec<String>> {
        TestDatabase::in_directory(folder.path()).until_projected().await;
        let csv = run(&mut server.command(&["sql", "--format=csv"]), sql.as_bytes()).await.ok();
        let records = csv::Reader::from_reader(csv.as_bytes()).into_records();
        records.map(|record| record.unwrap().iter().map(str::to_owned).collect()).collect()
    };
    let (recipes, answers) = (cookbook::recipes(), ANSWERS.split("--\n").skip(1).collect::<Vec<_>>());
    assert_eq!((recipes.len(), answers.len()), (12, 12));
    for ((question, sql), expected) in recipes.iter().zip(answers) {
        let lines: String = rows(sql).await.iter().map(|row| row.join(",") + "\n").collect();
        assert_eq!(lines, expected, "{question}");
    }

    // The capture has no kill for lack of memory, and no change of configuration.
    let killed = json!({"Type": "Terminated", "Time": 1_798_176_500_000_000_999_i64, "ExitCode": 137, "Details": {"oom_killed": "true"}});
    let allocation = json!({"JobID": "big", "NodeName": "n1", "TaskStates": {"train": {"Events": [killed]}}});
    let change = json!({"Before": {"SchedulerAlgorithm": "binpack", "ModifyIndex": 5}, "After": {"SchedulerAlgorithm": "spread", "ModifyIndex": 9}});
    let more = json!([
        {"Topic": "Allocation", "Key": "a", "Namespace": "data", "Payload": {"Allocation": allocation}},
        {"Topic": "Operator", "Key": "scheduler", "Time": "2026-12-25T05:27:46Z", "Payload": change},
    ]);
    server.post("/v1/events?source=more", more.to_string()).await.ok();
    assert_eq!(rows(recipes[1].1).await, [["2026-12-25T05:28:20+00:00", "data", "big", "train", "n1", "137"]]);
    assert_eq!(
        rows(recipes[8].1).await[0],
        ["2026-12-25T05:27:46+00:00", "scheduler configuration: SchedulerAlgorithm"]
    );
    server.stop().await;
}

#[tokio::test]
async fn the_views_agree_with_plain_jsonb_however_the_log_is_cut_into_rounds() {
    let (server, database) = Server::fresh().await;
    let (capture, mut random) = (gunzip(CAPTURE), fastrand::Rng::with_seed(3));
    // An import dates the frames. Then they come again, a few at a time.
    let (other, _kept) = Server::fresh().await;
    run(&mut other.command(&["import", "--source=demo"]), capture.as_bytes()).await.ok();
    let export = other.run(&["export"]).await.ok();
    let mut lines = export.split_inclusive('\n').peekable();
    while lines.peek().is_some() {
        server.append(lines.by_ref().take(random.usize(1..40)).collect::<String>()).await;
        database.until_projected().await;
    }

    database.execute(cookbook::PLAIN).await;
    for (question, sql) in cookbook::recipes() {
        let ask = async |schema| database.query(&format!("SET search_path = {schema}; {sql}")).await;
        assert_eq!(ask("annals").await, ask("plain").await, "{question}");
    }
    let counts = ["jobs", "job_versions", "allocations", "task_events", "deployments", "evaluations", "nodes"]
        .map(|view| format!("(SELECT count(*) FROM annals.{view})"));
    assert_eq!(database.query(&format!("SELECT {}", counts.join(", "))).await, "24|39|74|394|21|140|3");
    // Three purges and thirteen collections, and not the job that was only stopped.
    let gone =
        "SELECT count(deleted_at), string_agg(id, ' ') FILTER (WHERE stop AND deleted_at IS NULL) FROM annals.jobs";
    assert_eq!(database.query(gone).await, "16|report");
    let span = "SET TimeZone = 'UTC'; SELECT min(time), max(time) FROM annals.events";
    assert_eq!(database.query(span).await, "2026-12-25 05:27:35+00|2026-12-25 05:41:40.105068+00");
}

#[tokio::test]
async fn every_column_of_every_view_has_a_comment() {
    let (_server, database) = Server::fresh().await;
    let sql = "SELECT count(DISTINCT relname), string_agg(relname || '.' || attname, ' ') FILTER (WHERE col_description(c.oid, attnum) IS NULL)
               FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
               WHERE relnamespace = 'annals'::regnamespace AND relkind = 'v' AND obj_description(c.oid) IS NOT NULL";
    assert_eq!(database.query(sql).await, "16|");
}

#[tokio::test]
async fn no_payload_stops_the_projections() {
    let (server, database) = Server::fresh().await;
    let mut random = fastrand::Rng::with_seed(7);
    let long: String = std::iter::repeat_with(|| random.alphanumeric()).take(1024).collect();
    let odd = [
        json!(null),
        json!("a\u{0}"),
        json!(-1),
        json!(i64::MAX),
        json!(u64::MAX),
        json!(1e300),
        json!([[]]),
        json!({"\u{0}": {}}),
        json!(long.repeat(5)),
    ];
    let mut samples: Vec<Value> = frames(&gunzip(CAPTURE)).iter().flat_map(events).cloned().collect();
    samples.push(json!({"Topic": "Source", "Type": "PossibleGap", "Key": "a", "Payload": {"FromIndex": 1, "ToIndex": 2, "Since": "+99999-01-01T00:00:00Z", "Reason": ""}}));
    samples.push(json!({"Topic": "Operator", "Key": "a", "Payload": {"Before": {"a": 1}, "After": {"a": 2}}}));
    let mut body = String::new();
    for number in 0..3000 {
        let mut event = samples
            [if number % 10 < 2 { samples.len() - 1 - number % 10 } else { random.usize(..samples.len()) }]
        .clone();
        let mut place = &mut event["Payload"];
        while random.u8(..6) > 0 && place.as_object().is_some_and(|it| !it.is_empty()) {
            place = random.choice(place.as_object_mut().unwrap().values_mut()).unwrap();
        }
        *place = random.choice(&odd).unwrap().clone();
        body += &json!({"Events": [event]}).to_string();
    }
    let tasks = json!({long.repeat(3): {"Events": [{"Type": long.repeat(3), "Time": i64::MAX}]}});
    let names = json!({"Topic": "Allocation", "Key": long, "Namespace": long, "Payload": {"Allocation": {"TaskStates": tasks}}});
    body += &format!(
        r#"{names} {{"Topic":"{long}","Key":"{long}"}} {{"Topic":"Job","Key":"last","Payload":{{"Job":{{"Meta":{{"a":"\ud800","b":1e999999}}}}}}}}"#
    );
    server.post("/v1/events?source=odd", body).await.ok();
    database.until_projected().await;
    assert_eq!(
        database.query("SELECT meta FROM annals.jobs WHERE id = 'last'").await,
        "{\"a\": \"\u{fffd}\", \"b\": \"1e999999\"}"
    );
}

#[tokio::test]
async fn the_views_start_again_when_the_log_is_replaced() {
    let (server, database) = Server::fresh().await;
    let job = |id: &str| json!({"Topic": "Job", "Key": id, "Payload": {"Job": {}}}).to_string();
    server.append(job("kept") + &job("undone")).await;
    database.until_projected().await;
    database.tamper(&sql::delete("position = 2")).await;
    server.append(job("other") + &job("more")).await;
    database.until_projected().await;
    assert_eq!(database.query("SELECT id FROM annals.jobs ORDER BY position").await, "kept\nother\nmore");
}

#[tokio::test]
async fn a_row_that_postgres_refuses_is_left_out_alone() {
    let (server, database) = Server::fresh().await;
    database.refuse_jobs_of_priority_zero().await;
    let job = |id: &str, priority: u8| {
        json!({"Topic": "Job", "Key": id, "Payload": {"Job": {"Priority": priority}}}).to_string()
    };
    server.append(job("a", 1) + &job("refused", 0) + &job("b", 1)).await;
    server.run(&["get", "Job", "refused"]).await.ok();
    assert_eq!(database.query("SELECT id FROM annals.jobs ORDER BY position").await, "a\nb");
}
