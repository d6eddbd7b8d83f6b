//! `all_events` and `events_between`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use annals::Batch;
use fastrand::Rng;
use futures_util::TryStreamExt;

use super::*;

/// Payloads as they are sent, each with what `jsonb` holds in its place, and with what the View has as its amount.
const ODD: [(&str, &str, &str); 7] = [
    (r#"{"amount":1,"a\u0000":"\u0000"}"#, r#"{"amount":1,"a\ufffd":"\ufffd"}"#, "1"),
    (r#"{"amount":2,"s":"\ud800"}"#, r#"{"amount":2,"s":"\ufffd"}"#, "2"),
    (r#"{"amount":1e131072}"#, r#"{"amount":"1e131072"}"#, ""),
    (r#"{"amount":"many"}"#, r#"{"amount":"many"}"#, ""),
    ("null", "null", ""),
    ("[[1],[2]]", "[[1],[2]]", ""),
    (r#""text""#, r#""text""#, ""),
];

fn random_frame(random: &mut Rng) -> String {
    let event = |random: &mut Rng| {
        let payload = match random.usize(..ODD.len() * 3) {
            odd if odd < ODD.len() => ODD[odd].0.to_owned(),
            _ => format!(r#"{{"amount":{},"note":"{}"}}"#, random.u16(..), "x".repeat(random.usize(..3).pow(13))),
        };
        let topic = random.choice(["Payment", "Payment", "Refund", "Login"]).unwrap();
        let keys = random.choice(["null", "[]", r#"["a","b"]"#]).unwrap();
        format!(r#"{{"Topic":"{topic}","Key":"k{}","FilterKeys":{keys},"Payload":{payload}}}"#, random.u8(..20))
    };
    let events = Vec::from_iter((0..random.usize(1..4)).map(|_| event(random))).join(",");
    format!(r#"{{"Source":"{}","Events":[{events}]}}"#, random.choice(["local", "shop"]).unwrap())
}

/// What `all_events` and the View must hold.
fn expected(batches: &[Batch]) -> (Vec<Value>, Vec<String>) {
    let (mut events, mut payments) = (Vec::new(), Vec::new());
    for batch @ Batch { position, source, index, epoch, system, actor, .. } in batches {
        for (ord, event) in batch.events.iter().enumerate() {
            let odd = ODD.iter().find(|(sent, ..)| *sent == event.payload.as_str());
            let payload: Value = odd.map_or(event.payload.as_str(), |odd| odd.1).parse().unwrap();
            if event.topic == "Payment" {
                let amount = odd.map_or(payload["amount"].to_string(), |odd| odd.2.to_owned());
                payments.push(format!("{position}|{ord}|{}|{amount}", event.key));
            }
            let (times, keys) =
                ([batch.time, batch.recorded_at].map(|it| it.timestamp_micros()), event.filter_keys.clone());
            let names = [&event.topic, &event.kind, &event.key, &event.namespace];
            events.push(json!([
                position,
                ord,
                source,
                index,
                epoch,
                system,
                actor,
                times,
                names,
                keys.unwrap_or_default(),
                payload
            ]));
        }
    }
    (events, payments)
}

async fn check_against_replay(server: &Server, database: &TestDatabase, when: &str) {
    let batches: Vec<Batch> = server.client().replay(annals::Query::new()).try_collect().await.unwrap();
    let (head, (events, payments)) = (batches.last().unwrap().position, expected(&batches));
    let sql = format!(
        "SELECT json_build_array(position, ord, source, index, epoch, system, actor,
             ARRAY[extract(epoch FROM time) * 1e6, extract(epoch FROM recorded_at) * 1e6]::bigint[],
             ARRAY[topic, type, key, namespace], filter_keys, payload)
         FROM annals.all_events WHERE position <= {head} ORDER BY position, ord"
    );
    let found = json_lines(&database.query(&sql).await);
    assert_eq!(found.iter().zip(&events).find(|(found, expected)| found != expected), None, "{when}");
    assert_eq!(found.len(), events.len(), "{when}");
    until_listed(server, "views.payments", |it| it["Position"].as_u64() >= Some(head)).await;
    let sql = format!("SELECT position, ord, key, amount FROM views.payments WHERE position <= {head} ORDER BY 1, 2");
    assert!(database.query(&sql).await == payments.join("\n"), "{when}");
}

#[tokio::test]
async fn all_events_and_a_view_equal_a_replay_through_appends_prunes_and_kills() {
    const FLAGS: &[&str] = &["--retain-views=1y"];
    let seed = std::env::var("SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(17);
    let mut random = Rng::with_seed(seed);
    let (mut server, shelved) = Shelved::start(FLAGS).await;
    let database = &shelved.database;
    server.apply(&payments(json!([column("amount", "numeric", "Payload.amount")]))).await.ok();

    // Whenever it looks, each position up to the head is there, and no event twice.
    let (connection, is_over) = (database.connect().await, Arc::new(AtomicBool::new(false)));
    let has_ended = is_over.clone();
    let watcher = tokio::spawn(async move {
        let sql =
            "SELECT count(*) = count(DISTINCT (position, ord)) AND count(*) FILTER (WHERE ord = 0) = max(position)
                          AND max(position) = (SELECT max(position) FROM annals.events) FROM annals.all_events";
        while !has_ended.load(Ordering::Relaxed) {
            assert!(connection.query_one(sql, &[]).await.unwrap().get::<_, bool>(0));
            tokio::time::sleep(std::time::Duration::from_millis(30)).await;
        }
    });

    let mut done = [0; 3];
    for step in 0..40 {
        let frames = String::from_iter((0..random.usize(1..60)).map(|_| random_frame(&mut random)));
        let head = position(&server.append(frames).await);
        let action = random.usize(..8);
        match action {
            0 => _ = server.complete(&format!("log prune -p disk -o through={}", random.u64(head / 2..=head))).await,
            1 => {
                // The kill may fall before, in or after the prune.
                server.act(&format!("log prune --detach -p disk -o through={}", random.u64(..=head))).await;
                tokio::time::sleep(std::time::Duration::from_millis(random.u64(..300))).await;
                server.kill().await;
                server = shelved.server(FLAGS).await;
            }
            2 => check_against_replay(&server, database, &format!("seed {seed}, step {step}")).await,
            _ => continue,
        }
        done[action] += 1;
    }
    assert!(!done.contains(&0) && server.floor().await > 0, "seed {seed} leaves something untried: {done:?}");
    check_against_replay(&server, database, &format!("seed {seed}")).await;
    is_over.store(true, Ordering::Relaxed);
    watcher.await.unwrap();
    assert_ne!(database.packs().await.full, 0);
}

#[tokio::test]
async fn a_trickle_over_many_topics_ends_in_full_packs() {
    let (server, database) = Server::fresh().await;
    for _ in 0..21 {
        let events = (0..200).map(|number| format!(r#"{{"Topic":"T{}"}}"#, number % 40));
        server.append(String::from_iter(events)).await;
        database.until_projected().await;
    }
    let packs = database.packs().await;
    assert_eq!((packs.full, packs.events_in_full, packs.events_in_open), (40, 4000, 200));
}

#[tokio::test]
async fn all_events_is_whole_while_the_packs_stand_still() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    let database = TestDatabase::in_directory(folder.path());
    server.append(event("packed")).await;
    database.until_projected().await;
    let lock = database.lock_projected("packs").await;
    server.append(event("row")).await;
    let answer = server.sql("SELECT key FROM all_events ORDER BY position").await;
    assert_eq!(
        (&answer["Rows"], &answer["Behind"], &*warnings(&answer)),
        (&json!([["packed"], ["row"]]), &json!(0), "")
    );
    drop(lock);
    server.stop().await;
}

#[tokio::test]
async fn events_between_reads_only_the_packs_of_its_time() {
    let (server, database) = Server::fresh().await;
    for day in 10..20 {
        let at =
            |minute| format!(r#"{{"Topic":"T","Time":"2026-01-{day}T{:02}:{:02}:00Z"}}"#, minute / 60, minute % 60);
        server.append(String::from_iter((0..120).map(at))).await;
        database.until_projected().await;
    }
    let _lock = database.lock_projected("packs").await;
    server.append(r#"{"Topic":"T","Time":"2026-01-12T00:45:30Z"}"#).await;
    let count = async |range| database.query(&format!("SELECT count(*) FROM annals.events_between({range})")).await;
    let hour = "'2026-01-12 00:30Z', '2026-01-12 01:30Z'";
    for (range, events) in [
        (hour, "61"),
        ("NULL, NULL", "1201"),
        ("'2026-01-19 01:59Z', NULL", "1"),
        ("NULL, '2026-01-10 00:01Z'", "1"),
        ("'2026-01-13Z', '2026-01-12Z'", "0"),
    ] {
        assert_eq!(count(range).await, events, "{range}");
    }
    let plan = database.query(&format!("EXPLAIN ANALYZE SELECT * FROM annals.events_between({hour})")).await;
    let unpacked =
        plan.lines().filter(|line| line.contains("ProjectSet")).filter_map(|line| line.rsplit_once(" rows="));
    let unpacked = unpacked.map(|(_, rest)| rest.split([' ', '.']).next().unwrap().parse::<u64>().unwrap());
    assert_eq!(unpacked.sum::<u64>(), 120, "{plan}");
}

#[tokio::test]
async fn a_pack_is_cut_where_the_log_was_replaced_and_where_it_is_pruned() {
    let (server, database) = Server::fresh().await;
    let all = async || {
        database.query("SELECT count(*), min(position), max(key) FROM annals.all_events WHERE topic = 'Test'").await
    };
    server.append(String::from_iter((100..250).map(event))).await;
    server.complete("log prune -o through=30").await;
    assert_eq!(all().await, "120|31|249");
    database.until_projected().await;
    database.tamper(&log_tables::sql::delete("position > 100")).await;
    server.append(event("other").repeat(80)).await;
    until("the packs have started again", async || all().await == "150|31|other").await;
    database.until_projected().await;
    assert_eq!(all().await, "150|31|other");
}
