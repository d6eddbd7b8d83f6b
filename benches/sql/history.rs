//! Questions that nobody foresaw, on `all_events`, on a View and on a plain `jsonb` table, and what it takes to keep
//! them answering once the log is archived.

use std::time::{Duration, Instant};

use annals::internal::Connection;

use crate::events::{START, Week};
use crate::support::log_tables::until_projected_to;
use crate::support::{Server, Shelved, cookbook, position};
use crate::timing::{ROUNDS, SETTINGS, ask};
use crate::verdict::Target;

const CAPTURE_EVENTS: usize = 1334;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Each as it is asked of payloads in `{events}`, and of the View.
const QUESTIONS: [(&str, &str, &str); 6] = [
    (
        "All events, by one field",
        "SELECT payload -> 'Allocation' ->> 'ClientStatus', count(*) FROM {events} WHERE source = 'demo' GROUP BY 1 ORDER BY 1",
        "SELECT client_status, count(*) FROM views.nomad GROUP BY 1 ORDER BY 1",
    ),
    (
        "A rare value among all events",
        "SELECT count(*) FROM {events} WHERE payload -> 'Allocation' ->> 'EvalID' LIKE 'ad%'",
        "SELECT count(*) FROM views.nomad WHERE evaluation LIKE 'ad%'",
    ),
    (
        "Three fields of allocations",
        "SELECT payload -> 'Allocation' ->> 'JobID', payload -> 'Allocation' ->> 'ClientStatus',
                max((payload -> 'Allocation' ->> 'ModifyIndex')::bigint)
         FROM {events} WHERE topic = 'Allocation' GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT job, client_status, max(modify_index) FROM views.nomad WHERE topic = 'Allocation' GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    (
        "A deep number of nodes, by day",
        "SELECT date_trunc('day', time), sum((payload #>> '{Node,NodeResources,Memory,MemoryMB}')::bigint)
         FROM {events} WHERE topic = 'Node' GROUP BY 1 ORDER BY 1",
        "SELECT date_trunc('day', time), sum(memory) FROM views.nodes GROUP BY 1 ORDER BY 1",
    ),
    (
        "A field inside the arrays of jobs",
        "SELECT payload #>> '{Job,TaskGroups,0,Tasks,0,Driver}', max((payload #>> '{Job,TaskGroups,0,Count}')::bigint)
         FROM {events} WHERE topic = 'Job' GROUP BY 1 ORDER BY 1",
        "SELECT driver, max(count) FROM views.jobs GROUP BY 1 ORDER BY 1",
    ),
    (
        "Two fields of evaluations, which are small",
        "SELECT payload -> 'Evaluation' ->> 'TriggeredBy', payload -> 'Evaluation' ->> 'Status', count(*)
         FROM {events} WHERE topic = 'Evaluation' GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT triggered_by, evaluation_status, count(*) FROM views.evaluations GROUP BY 1, 2 ORDER BY 1, 2",
    ),
];

const VIEWS: &str = "
apiVersion: annals/v1
kind: View
metadata: {name: nomad}
spec:
  query: source=demo
  columns:
    - {name: topic, type: text, path: Topic, index: true}
    - {name: client_status, type: text, path: Payload.Allocation.ClientStatus}
    - {name: evaluation, type: text, path: Payload.Allocation.EvalID}
    - {name: job, type: text, path: Payload.Allocation.JobID}
    - {name: modify_index, type: bigint, path: Payload.Allocation.ModifyIndex}
---
apiVersion: annals/v1
kind: View
metadata: {name: nodes}
spec:
  query: topic=Node
  columns:
    - {name: memory, type: bigint, path: Payload.Node.NodeResources.Memory.MemoryMB}
---
apiVersion: annals/v1
kind: View
metadata: {name: jobs}
spec:
  query: topic=Job
  columns:
    - {name: driver, type: text, path: Payload.Job.TaskGroups.0.Tasks.0.Driver}
    - {name: count, type: bigint, path: Payload.Job.TaskGroups.0.Count}
---
apiVersion: annals/v1
kind: View
metadata: {name: evaluations}
spec:
  query: topic=Evaluation
  columns:
    - {name: triggered_by, type: text, path: Payload.Evaluation.TriggeredBy}
    - {name: evaluation_status, type: text, path: Payload.Evaluation.Status}
";

pub async fn run() {
    let events: usize = std::env::var("ANNALS_BENCH_EVENTS").map_or(1_000_000, |events| events.parse().unwrap());
    let copies = events.div_ceil(CAPTURE_EVENTS);
    let (server, shelved) = Shelved::start(&["--retain-views=1y"]).await;
    let (database, week) = (&shelved.database, Week::load().await);
    let connection = database.connect().await;
    connection.batch_execute(SETTINGS).await.unwrap();
    server.apply(VIEWS).await.ok();

    let mut two_hours = Vec::new();
    for numbers in [0..copies / 10, copies / 10..copies] {
        fill(&server, &connection, numbers.map(|number| week.copy(number))).await;
        database.execute("VACUUM ANALYZE").await;
        two_hours.push(ask_two_hours(&connection).await);
    }
    let [(tenth, then), (whole, now)] = &two_hours[..] else { unreachable!() };
    assert!(then == now && !now.is_empty(), "the answers for two hours differ");
    println!("Two hours take {tenth:.1?} in a tenth of the log, and {whole:.1?} in all of it.");
    Target::AtMost(2.0).judge("times as long", whole.as_secs_f64() / tenth.as_secs_f64());

    let answers = compare(&shelved, &connection).await;
    for view in ["nomad", "nodes", "jobs", "evaluations"] {
        server.run(&["delete", "View", view]).await.ok();
    }
    archive(&server, &shelved).await;
    for ((question, sql, _), expected) in QUESTIONS.into_iter().zip(answers) {
        let (_, answer) = ask(&connection, "annals", &sql.replace("{events}", "all_events")).await;
        assert!(answer == expected, "once archived, the answer to {question:?} differs");
    }
    for arguments in [&["get", "Allocation", "--at=2026-11-01T03:00:00Z"][..], &["history", "Job", "ledger"]] {
        let started = Instant::now();
        let lines = server.run(arguments).await.ok().lines().count();
        println!("annals {}, from packs: {lines} lines in {:.0?}", arguments.join(" "), started.elapsed());
    }
}

async fn fill(server: &Server, connection: &Connection, copies: impl Iterator<Item = String>) {
    let (started, mut head) = (Instant::now(), 0);
    for copy in copies {
        head = position(&server.append(copy).await);
    }
    let loaded = started.elapsed();
    until_projected_to(connection, head, POLL_INTERVAL).await;
    until(async || server.get("/v1/views").await.ok().as_array().unwrap().iter().all(|it| it["Lag"] == 0)).await;
    println!(
        "Appended up to position {head} in {loaded:.0?}; all views had caught up {:.0?} later.",
        started.elapsed() - loaded
    );
}

async fn ask_two_hours(connection: &Connection) -> (Duration, Vec<String>) {
    let sql = format!(
        "SELECT payload -> 'Allocation' ->> 'ClientStatus', count(*)
         FROM events_between('{START}', timestamptz '{START}' + '2h') GROUP BY 1 ORDER BY 1"
    );
    ask(connection, "annals", &sql).await;
    ask(connection, "annals", &sql).await
}

/// Returns the answers.
async fn compare(Shelved { database, .. }: &Shelved, connection: &Connection) -> Vec<Vec<String>> {
    for sql in [cookbook::PLAIN, "VACUUM ANALYZE plain.events", "CHECKPOINT"] {
        database.execute(sql).await;
    }
    let about = "SELECT count(*) || ' events on Postgres ' || current_setting('server_version') || ', of '
                        || pg_total_relation_size('plain.events') / count(*) || ' bytes each in the plain table' FROM plain.events";
    println!("\n{}; median of {ROUNDS} runs.", database.query(about).await);
    println!(
        "{:44}  {:>8}  {:>13}  {:>5}  {:>7}  {:>5}",
        "question", "jsonb ms", "all_events ms", "ratio", "View ms", "ratio"
    );
    let (mut answers, mut ratios) = (Vec::new(), Vec::new());
    for (question, sql, of_view) in QUESTIONS {
        let (plain, expected) = ask(connection, "plain", &sql.replace("{events}", "events")).await;
        let (packs, from_packs) = ask(connection, "annals", &sql.replace("{events}", "all_events")).await;
        let (view, from_view) = ask(connection, "annals", of_view).await;
        assert!(from_packs == expected && from_view == expected, "the answers to {question:?} differ");
        let [plain, packs, view] = [plain, packs, view].map(|time| time.as_secs_f64() * 1000.0);
        println!(
            "{question:44}  {plain:>8.0}  {packs:>13.0}  {:>5.1}  {view:>7.0}  {:>5.1}",
            plain / packs,
            plain / view
        );
        ratios.push((question, plain / packs, plain / view));
        answers.push(expected);
    }
    for (question, packs, view) in ratios {
        Target::AtLeast(4.0).judge(&format!("{question}, on all_events"), packs);
        Target::AtLeast(20.0).judge(&format!("{question}, through a View"), view);
    }
    database.execute("DROP SCHEMA plain CASCADE").await;
    answers
}

/// Archives all of the log, and weighs what stays in Postgres.
async fn archive(server: &Server, Shelved { database, .. }: &Shelved) {
    let events = database.log_rows().await as f64;
    let before = database.all_bytes().await as f64;
    let (head, started) = (server.client().status().await.unwrap().head, Instant::now());
    server.act(&format!("log prune --detach --name=prune -p disk -o through={head}")).await;
    until(async || database.object_value("prune").await.contains("completionTime")).await;
    assert_eq!(server.floor().await, head, "{}", server.until_ended("prune").await);
    // The rewrites follow each other closely, so several quiet moments in a row show that the last has ended.
    let is_idle =
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE query ~ '^(ALTER|DROP|VACUUM|DELETE)' AND state = 'active'";
    let mut quiet = 0;
    while quiet < 25 {
        tokio::time::sleep(POLL_INTERVAL).await;
        quiet =
            if database.has_rows_below_floor().await || database.query(is_idle).await != "t" { 0 } else { quiet + 1 };
    }
    println!(
        "\nArchived in {:.0?}. An event took {:.0} bytes in Postgres, and now takes:",
        started.elapsed(),
        before / events
    );
    for (table, bytes) in database.bytes_by_table().await.into_iter().filter(|(_, bytes)| *bytes as f64 >= events) {
        println!("  {table:28} {:>5.0}", bytes as f64 / events);
    }
    Target::AtMost(300.0).judge("bytes an event in packs", database.pack_bytes().await as f64 / events);
    Target::AtMost(750.0).judge("bytes an event in Postgres", database.all_bytes().await as f64 / events);
}

/// Waits with no deadline.
async fn until(holds: impl AsyncFn() -> bool) {
    while !holds().await {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
