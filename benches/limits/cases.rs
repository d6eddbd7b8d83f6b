//! The hostile cases. Each says in a few words what became of it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::hostile::*;
use crate::support::*;

/// How long clients that only sit there are kept.
const SIEGE: Duration = Duration::from_secs(6);

pub struct Case {
    pub name: &'static str,
    pub run: fn(&Server) -> LocalBoxFuture<'_, String>,
}

macro_rules! cases {
    ($($name:literal => $run:ident,)*) => {
        &[$(Case { name: $name, run: |server| $run(server).boxed_local() }),*]
    };
}

pub const ALL: &[Case] = cases! {
    "a diff with 50,000 changes under a key of 100 KB" => long_paths,
    "an Allocation with 250,000 task events" => task_events,
    "a frame that deletes 20,000 jobs" => deletions,
    "an epoch of 2^31-1 and a payload 128 deep, in SQL" => extremes,
    "costly patterns over 1 MB" => costly_patterns,
    "456 unfinished logins" => unfinished_logins,
    "unfinished headers" => unfinished_headers,
    "history of two versions with long paths" => long_history,
    "a table with one cell of 60 KB, and an error of 100 MB" => wide_answers,
    "100 unread pages and 100 stalled replays" => unread_answers,
    "20 readers of one event of 60 MB" => large_readers,
    "10 readers of archived events of 24 MB" => archive_readers,
    "200 tails with one pattern, and 200 with their own" => patterned_tails,
    "1,000 tails that loop over one event of 400 KB" => looping_tails,
    "100 unread tails that each get a part of 12 MB" => partial_tails,
    "3,000 tails with filters of 4 KB" => wordy_tails,
    "templates that nest, double and recurse" => templates,
    "100 Sinks with a backlog, whose receiver never answers" => sinks_with_backlog,
    "100 such Sinks on one event of 30 MB" => sinks_on_large_event,
    "40 slow queries and searches" => slow_reads,
};

/// Such as `4 × 200, 1 × 429`.
fn tally(statuses: impl IntoIterator<Item = u16>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    statuses.into_iter().for_each(|status| *counts.entry(status).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(status, count)| format!("{count} × {status}"))).join(", ")
}

async fn get_at_once(server: &Server, path: &str, clients: usize) -> String {
    tally(join_all((0..clients).map(|_| server.get(path))).await.iter().map(|answer| answer.status))
}

async fn ask(server: &Server, question: Value) -> u16 {
    server.post("/v1/sql", question.to_string()).await.status
}

/// Appends, and waits until every projection has passed that.
async fn project(server: &Server, body: String) -> String {
    let position = server.post("/v1/events?source=other", body).await.ok()["Position"].as_u64().unwrap();
    let views = async || server.get("/v1/views").await.ok().as_array().unwrap().clone();
    until("the views catch up", async || views().await.iter().all(|it| it["Position"].as_u64() >= Some(position)))
        .await;
    format!("{} set aside", views().await.iter().filter_map(|it| it["SetAside"].as_u64()).sum::<u64>())
}

fn under_a_long_key(element: u8) -> Value {
    json!({"k".repeat(100_000): vec![element; 50_000]})
}

async fn long_paths(server: &Server) -> String {
    let payload = json!({"Before": under_a_long_key(0), "After": under_a_long_key(1)});
    let outcome = project(server, json!({"Topic": "Operator", "Key": "raft", "Payload": payload}).to_string()).await;
    format!("{outcome}, timeline {}", get_at_once(server, "/v1/timeline?topic=Operator", 8).await)
}

async fn task_events(server: &Server) -> String {
    let name = "n".repeat(1000);
    let allocation = |count| {
        let events = Vec::from_iter((0..count).map(|time| json!({"Time": time})));
        let allocation =
            json!({"JobID": name, "TaskGroup": name, "NodeID": name, "TaskStates": {&name: {"Events": events}}});
        json!({"Topic": "Allocation", "Key": format!("a{count}"), "Payload": {"Allocation": allocation}}).to_string()
    };
    project(server, [250_000, 180_000, 90_000].map(allocation).concat()).await
}

async fn deletions(server: &Server) -> String {
    let frame = |kind, payload: Value| {
        let job = |number| json!({"Topic": "Job", "Type": kind, "Key": format!("j{number}"), "Payload": payload});
        json!({"Events": Vec::from_iter((0..20_000).map(job))}).to_string()
    };
    project(server, frame("JobRegistered", json!({"Job": {}})) + &frame("JobDeregistered", json!({"Deleted": true})))
        .await
}

async fn extremes(server: &Server) -> String {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "uid": "u"}});
    let pod = json!({"Epoch": i32::MAX, "Events": [{"Topic": "Pod", "Type": "Added", "Key": "p", "Payload": pod}]});
    project(server, format!(r#"{pod}{{"Topic":"Deep","Payload":{}{}}}"#, "[".repeat(128), "]".repeat(128))).await;
    let views = ["kubernetes_objects", "events"];
    tally(join_all(views.map(|view| ask(server, json!({"Query": format!("SELECT * FROM {view}")})))).await)
}

async fn costly_patterns(server: &Server) -> String {
    server.append(two_letter_event(1_000_000)).await;
    let path = format!("/v1/events?topic=Letters&{}", filter_parameter(r#"Payload matches "a[ab]{5000}c""#));
    let leaving = join_all((0..40).map(|_| RawClient::get(server, &path))).await;
    sleep(Duration::from_secs(1)).await;
    drop(leaving);
    sleep(Duration::from_secs(1)).await;
    get_at_once(server, &path, 4).await
}

async fn unfinished_logins(server: &Server) -> String {
    let _unfinished = unfinished_bodies(server, "/v1/acl/login").await;
    sleep(SIEGE).await;
    format!("an append of 8 MB got {}", server.post("/v1/events", large_event("large", 8_000_000)).await.status)
}

async fn unfinished_headers(server: &Server) -> String {
    let mut silent = Vec::new();
    for number in 0..9000 {
        silent.push(RawClient::unfinished_head(server, if number % 3 == 0 { 100_000 } else { 10 }).await);
    }
    sleep(SIEGE).await;
    let health = RawClient::get(server, "/v1/health").await.rest().await;
    format!("9,000 connections, and a new one got {}", health.lines().next().unwrap_or("nothing"))
}

async fn long_history(server: &Server) -> String {
    let version = |element| json!({"Topic": "Test", "Key": "long", "Payload": under_a_long_key(element)}).to_string();
    project(server, version(0) + &version(1)).await;
    get_at_once(server, "/v1/history?source=other&topic=Test&key=long", 20).await
}

async fn wide_answers(server: &Server) -> String {
    let wide = "SELECT repeat('x', CASE n WHEN 5 THEN 60000 ELSE 3 END), n FROM generate_series(1, 10000) n";
    let questions = [json!({"Query": wide, "Format": "table"}), json!({"Query": "SELECT repeat('x', 100000000)::int"})];
    tally(join_all(questions.iter().cycle().take(8).map(|question| ask(server, question.clone()))).await)
}

async fn unread_answers(server: &Server) -> String {
    for _ in 0..10 {
        server.append(String::from_iter((0..30).map(|number| noise(number, 100_000)))).await;
    }
    let paths = ["/v1/events?source=local&limit=10000", "/v1/event/stream?follow=false"];
    let _unread = join_all(paths.iter().cycle().take(200).map(|path| RawClient::get(server, path))).await;
    sleep(2 * SIEGE).await;
    format!("a page beside them got {}", server.get(paths[0]).await.status)
}

async fn large_readers(server: &Server) -> String {
    server.append(large_event("large", 60_000_000)).await;
    let path = "/v1/events?source=local";
    let _unread = join_all((0..10).map(|_| RawClient::get(server, path))).await;
    let reading = (0..10).map(async |_| {
        let mut response = server.request(Method::GET, path).send().await.unwrap();
        while response.chunk().await.is_ok_and(|chunk| chunk.is_some()) {}
        response.status().as_u16()
    });
    tally(join_all(reading).await)
}

async fn archive_readers(server: &Server) -> String {
    let profile =
        "{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: disk}, location: {type: file}}";
    server.apply(profile).await.ok();
    let mut positions = Vec::new();
    for key in 0..10 {
        positions.push(server.append(large_event(key, 24_000_000)).await["Position"].as_u64().unwrap());
    }
    server.complete(&format!("log prune -p disk -o through={}", positions[9])).await;
    let reads =
        positions.iter().map(async |at| server.get(&format!("/v1/events?after={}&limit=1", at - 1)).await.status);
    tally(join_all(reads).await)
}

async fn patterned_tails(server: &Server) -> String {
    let patterns = (0..400).map(|number| if number < 200 { String::new() } else { format!("|^{number}$") });
    let opening = patterns.map(|more| {
        let filter = filter_parameter(&format!(r"Key matches `^\w{{1,63}}${more}`"));
        server.request(Method::GET, &format!("/v1/event/stream?after=now&{filter}")).send()
    });
    let tails: Vec<_> = join_all(opening).await.into_iter().map(Result::unwrap).collect();
    server.append(event("name")).await;
    sleep(SIEGE).await;
    tally(tails.iter().map(|tail| tail.status().as_u16()))
}

/// Opens tails that are never read, appends, and lets them sit.
async fn besiege(server: &Server, count: usize, expression: &str, body: String) -> String {
    let path = format!("/v1/event/stream?after=now&{}", filter_parameter(expression));
    let mut tails = Vec::new();
    for _ in 0..count {
        let tail = RawClient::get(server, &path).await;
        tail.until_answered().await;
        tails.push(tail);
    }
    let open = server.metric("annals_tails").await - 1.0;
    server.append(body).await;
    sleep(SIEGE).await;
    format!("{open} were let in")
}

async fn looping_tails(server: &Server) -> String {
    let event = json!({"Topic": "List", "Payload": {"List": vec![1; 200_000]}});
    besiege(server, 1000, "any Payload.List as x { x == 2 }", event.to_string()).await
}

async fn partial_tails(server: &Server) -> String {
    let frame = format!(r#"{{"Events":[{},{}]}}"#, large_event("a", 12_000_000), event("b"));
    besiege(server, 100, "Payload contains zz or Key == a", frame).await
}

async fn wordy_tails(server: &Server) -> String {
    besiege(server, 3000, &vec!["Key==a"; 409].join(" or "), event("b")).await
}

async fn templates(server: &Server) -> String {
    let receiver = Receiver::start().await;
    let recursive = r#"{{define "f"}}{{if .}}{{template "f" slice . 1}}{{template "f" slice . 1}}{{end}}{{end}}"#;
    let templates = [
        format!("{{{{if false}}}}{}{{{{end}}}}", "{{else if false}}".repeat(3000)),
        format!(r#"{{{{$a := "x"}}}}{}"#, "{{$a = print $a $a}}".repeat(40)),
        format!(r#"{recursive}{{{{template "f" "{}"}}}}"#, "x".repeat(60)),
        "{{range 9000000000000}}{{end}}".to_owned(),
    ];
    let mut statuses = Vec::new();
    for (number, template) in templates.iter().cycle().take(20).enumerate() {
        let spec = json!({"query": "source=local&topic=Test", "template": {"t": template}});
        statuses.push(server.post("/v1/resources", receiver.sink(&format!("s{number}"), spec)).await.status);
    }
    server.append(event("one")).await;
    sleep(SIEGE).await;
    let sinks = server.get("/v1/sinks").await.ok();
    let failing = sinks.as_array().unwrap().iter().filter(|sink| sink["Error"].is_string()).count();
    format!("applies {}, and {failing} Sinks show an error", tally(statuses))
}

async fn sinks_with_backlog(server: &Server) -> String {
    server.append(String::from_iter((0..100).map(|number| large_event(number, 100_000)))).await;
    stuck_sinks(server).await
}

async fn sinks_on_large_event(server: &Server) -> String {
    server.append(large_event("large", 30_000_000)).await;
    stuck_sinks(server).await
}

async fn stuck_sinks(server: &Server) -> String {
    // It accepts connections, through its backlog, and never reads.
    let receiver = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut statuses = Vec::new();
    for number in 0..100 {
        let spec =
            json!({"url": format!("http://{}/", receiver.local_addr().unwrap()), "query": "source=local", "after": 0});
        let sink = json!({"apiVersion": "annals/v1", "kind": "Sink", "metadata": {"name": format!("s{number}")}, "spec": spec});
        statuses.push(server.post("/v1/resources", sink.to_string()).await.status);
    }
    sleep(SIEGE).await;
    format!("applies {}", tally(statuses))
}

async fn slow_reads(server: &Server) -> String {
    for _ in 0..10 {
        server.append(String::from_iter((0..5000).map(|number| large_event(number, 200)))).await;
    }
    let path = format!("/v1/events?{}", filter_parameter(&vec!["Payload contains y"; 150].join(" or ")));
    let queries = join_all((0..20).map(|_| ask(server, json!({"Query": "SELECT pg_sleep(2)"}))));
    let (queries, searches) = tokio::join!(queries, get_at_once(server, &path, 20));
    format!("queries {}, searches {searches}", tally(queries))
}
