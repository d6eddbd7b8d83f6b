//! Filters on the text of events, which pass over most of a long log by a sieve, in Postgres and in the archive.

use serde_json::Value;

use crate::support::*;

const FRAMES: usize = 6000;
/// Each matches the events whose key starts with `hit`, and no others.
const QUERIES: [&str; 3] = ["filter=Payload.State+%3D%3D+lost", "q=%22state%22:%22LOST%22", "topic=A&q=lost"];

/// Returns the keys of the matches: lone ones, some in or beside batches that are larger than a read, and a long run.
async fn fill(server: &Server) -> Vec<String> {
    let (mut random, mut frames, mut hits) = (fastrand::Rng::with_seed(1), String::new(), Vec::new());
    for number in 0..FRAMES {
        let (count, padding) = match number {
            700 | 1400 => (1, 2_200_000),
            2100 | 2800 => (60, 40_000),
            _ => (random.usize(1..3), random.usize(..1500)),
        };
        let events = Vec::from_iter((0..count).map(|ord| {
            let is_hit = match number {
                0 | 699 | 700 | 5000..5500 => true,
                2100 => ord == 59,
                1400 | 2800 => false,
                _ => number == FRAMES - 1 || random.u8(..) == 0,
            };
            let key = format!("{}-{number}-{ord}", if is_hit { "hit" } else { "miss" });
            hits.extend(is_hit.then(|| key.clone()));
            let state = if is_hit { random.choice([r"lost", r"l\u006fst"]) } else { random.choice(["up", "lös"]) };
            let payload = format!(r#"{{"State":"{}","Pad":"{}"}}"#, state.unwrap(), "x".repeat(padding));
            format!(r#"{{"Topic":"A","Key":"{key}","Payload":{payload}}}"#)
        }));
        frames += &format!(r#"{{"Events":[{}]}}"#, events.join(","));
    }
    server.post("/v1/events?source=x", frames).await.ok();
    hits
}

async fn pages(server: &Server, query: &str, cursor: &str) -> Vec<Value> {
    let (mut all, mut next) = (Vec::new(), String::new());
    loop {
        let mut page = server.get(&format!("/v1/events?{query}&limit=200{next}")).await.ok();
        all.append(page["Batches"].as_array_mut().unwrap());
        if page["More"] == false {
            return all;
        }
        next = format!("&{cursor}={}", page["Next"]);
    }
}

async fn check(server: &Server, hits: &[String]) -> Vec<Value> {
    let mut replayed = Vec::new();
    for query in QUERIES.map(|query| format!("source=x&{query}")) {
        replayed = server.replay(&query).await;
        assert!(keys(&replayed) == hits, "{query}");
        assert!(pages(server, &query, "after").await == replayed, "{query}");
        assert!(pages(server, &format!("{query}&order=desc"), "before").await.iter().rev().eq(&replayed), "{query}");
    }
    replayed
}

#[tokio::test]
async fn a_sieve_loses_no_match() {
    let (server, shelved) = Shelved::start(&[]).await;
    let hits = fill(&server).await;
    let stored = check(&server, &hits).await;
    let head = position(&server.append(event("last")).await);
    server.complete(&format!("log prune -p disk -o through={head}")).await;
    // It has nothing of the archive in its cache.
    let reader = shelved.server(&[]).await;
    assert_eq!(reader.floor().await, head);
    assert!(check(&reader, &hits).await == stored);
}
