//! One test for each promise of `src/log/mod.rs`.

use std::time::Duration;

use annals::internal::{Change, Log, ObjectId, Operation, Settings};
use annals::{ErrorKind, Event, Query};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::value::RawValue;

use crate::support::log_tables::sql;
use crate::support::*;

#[tokio::test]
async fn an_acknowledged_batch_is_durable() {
    // With these settings, a commit that does not insist stays in memory for ten seconds.
    let cluster = OwnCluster::start().await;
    for setting in ["synchronous_commit = off", "wal_writer_delay = '10s'", "wal_writer_flush_after = '1GB'"] {
        cluster.database.execute(&format!("ALTER SYSTEM SET {setting}")).await;
    }
    cluster.crash().await;
    assert_eq!(cluster.database.query("SHOW synchronous_commit").await, "off");

    let server = Server::on(&cluster.database.url, &[]).await;
    cluster.database.execute("CHECKPOINT").await;
    for number in 1..=20 {
        server.append(event(number)).await;
    }
    cluster.crash().await;
    assert_eq!(cluster.database.query("SELECT count(*), max(position) FROM annals.events").await, "20|20");
}

#[tokio::test(flavor = "multi_thread")]
async fn whoever_saw_a_position_could_see_all_below() {
    let (a, database) = Server::fresh().await;
    let b = Server::on(&database.url, &[]).await;
    // Some commits dawdle between taking their positions and showing them.
    database.delay_events_with_key("slow").await;

    let writers = [(&a, "slow"), (&b, "quick"), (&b, "quick"), (&a, "quick")].map(async |(server, key)| {
        for _ in 0..30 {
            server.append(event(key)).await;
        }
    });
    let reader = async {
        let connection = database.connect().await;
        let mut head = 0_i64;
        while head < 120 {
            let row = connection
                .query_one("SELECT count(*), coalesce(max(position), 0) FROM annals.events", &[])
                .await
                .unwrap();
            head = row.get(1);
            assert_eq!(row.get::<_, i64>(0), head, "a position below {head} is not visible");
        }
    };
    tokio::join!(join_all(writers), in_time("the reader", reader));

    let falls = "SELECT count(*) FROM annals.events a JOIN annals.events b ON b.position = a.position + 1
                 WHERE b.recorded_at < a.recorded_at OR b.index <> a.index + 1";
    assert_eq!(database.query(falls).await, "0");
}

/// `agreement.rs` does this for random events and filters.
#[tokio::test]
async fn replay_and_tail_agree() {
    let (server, _database) = Server::fresh().await;
    let query = "namespace=prod&topic=*:web&topic=Node&filter=Type!=PlanResult&until_index=644";
    let early = server.stream(query).await;
    let capture = gunzip(CAPTURE);
    let lines: Vec<_> = capture.lines().collect();
    server.append(lines[..300].join("\n")).await;
    let late = server.stream(query).await;
    server.append(lines[300..].join("\n")).await;

    let replayed = server.replay(query).await;
    assert!(replayed.len() > 100 && replayed.is_sorted_by(|a, b| position(a) < position(b)));
    for tail in [early, late] {
        let (text, clean) = tail.rest().await;
        assert!(clean && frames(&text) == replayed);
    }
}

#[tokio::test]
async fn a_payload_comes_back_as_it_went_in() {
    let (server, database) = Server::fresh().await;
    let (deep, long) = (format!("{}{}", "[".repeat(128), "]".repeat(128)), "9".repeat(140_000));
    let payloads = [
        r#"{"z":1,"a":2,"z":3}"#,
        "[1798176461348880513,18446744073709551616,1.0,1.10,-0,1E+2,1e999999]",
        r#"{"\u0000":"\u0000","lone":"\ud800","escaped":"\u00e9\/\n","raw":"é<>& 😀  two spaces"}"#,
        r#""text""#,
        "null",
        &deep,
        &long,
    ];
    let mut tail = server.stream("").await;
    for payload in payloads {
        server.append(format!("{{\"Topic\":\"T\",\"Payload\":\n  {} }}", payload.replace(',', " ,\r\n\t"))).await;
    }

    let page = server.get("/v1/events").await;
    let batches: Vec<_> = server.client().replay(Query::new()).try_collect().await.unwrap();
    for (payload, batch) in payloads.iter().zip(&batches) {
        assert_eq!(batch.events[0].payload.as_str(), *payload);
        assert_contains(&tail.line().await.unwrap().unwrap(), &format!("\"Payload\":{payload}}}"));
        assert_contains(page.text(), &format!("\"Payload\":{payload}}}"));
    }
    assert_eq!(batches.len(), payloads.len());
    assert_eq!(database.query("SELECT payload_text FROM annals.events ORDER BY position").await, payloads.join("\n"));
    assert_eq!(database.query("SELECT count(payload) FROM annals.events").await, "7");
}

#[tokio::test]
async fn state_and_its_event_commit_together() {
    let database = TestDatabase::new().await;
    let settings = Settings::from_url(database.url.as_str()).unwrap();
    let open = async || Log::open(&settings, Duration::from_secs(1)).await.unwrap();
    let (a, b) = (open().await, open().await);
    let id = |name: &str| ObjectId { kind: "Config".into(), namespace: String::new(), name: name.into() };
    let put = |value: &str| Operation::Put { value: value.into(), private: Some(b"hidden".to_vec()) };
    let change = |key: &str, operations| Change {
        actor: "token-1".into(),
        events: vec![Event::new("Operator", "Set", key)],
        operations,
    };
    let state = async || {
        let objects = database.object_values().await;
        (objects, database.query("SELECT string_agg(key, ' ' ORDER BY position) FROM annals.events WHERE system AND actor = 'token-1'").await)
    };

    a.commit(change("first", vec![(id("x"), Operation::Expect(0)), (id("x"), put("1")), (id("y"), put("1"))]))
        .await
        .unwrap();
    let before = ("x=1 y=1".to_owned(), "first".to_owned());
    assert_eq!(state().await, before);

    // A stale version, a refused object and a refused event each leave both as they were.
    let stale = b.commit(change("stale", vec![(id("y"), Operation::Delete), (id("x"), Operation::Expect(7))])).await;
    assert_eq!(stale.unwrap_err().kind(), ErrorKind::Conflict);
    database.refuse_objects_with_value("bad").await;
    database.refuse_events_with_key("bad").await;
    b.commit(change("good", vec![(id("y"), Operation::Delete), (id("x"), put("bad"))])).await.unwrap_err();
    b.commit(change("bad", vec![(id("x"), put("2"))])).await.unwrap_err();
    assert_eq!(state().await, before);

    // Of many that expect the same version, through two servers, one wins.
    let race = change("won", vec![(id("x"), Operation::Expect(1)), (id("x"), put("2")), (id("y"), Operation::Delete)]);
    let results = join_all([&a, &b].repeat(10).into_iter().map(|log| log.commit(race.clone()))).await;
    assert_eq!(results.iter().flatten().count(), 1);
    assert_eq!(state().await, ("x=2".to_owned(), "first won".to_owned()));
    let object = b.object(&id("x")).await.unwrap().unwrap();
    assert_eq!((object.create_index, object.modify_index, object.private), (1, 2, Some(b"hidden".to_vec())));
}

#[tokio::test]
async fn loss_is_never_silent() {
    let (server, database) = Server::fresh().await;
    for number in 1..=40 {
        server.append(large_event(number, 1 << 20)).await;
    }
    // A replay that retention overtakes is cut, and says why.
    let overtaken = server.stream("follow=false&progress=true").await;
    database.prune(38).await;
    let (text, clean) = overtaken.rest().await;
    let last = text.lines().last().unwrap();
    assert!(!clean && last.contains(r#""End":"error""#) && last.contains(r#""oldest":39"#), "{last}");
    assert!(frames(&text).iter().map(position).eq(1..=frames(&text).len() as u64));

    // A cursor below retention is refused.
    server.get("/v1/event/stream?index=38").await.refused(410, "the oldest position kept is 39");
    let error = server.client().tail(Query::new().after(37)).next().await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Pruned { oldest: 39 });

    // If the log loses its end, as after a failover, a tail that had read it is not led on.
    let mut tail = server.client().tail(Query::new().after(39));
    let lost = tail.try_next().await.unwrap().unwrap();
    database.tamper(&sql::delete("position = 40")).await;
    assert_eq!(server.append(event("other") + &event("next")).await["Position"], 41);
    assert_eq!(in_time("the tail ends", tail.try_next()).await.unwrap_err().kind(), ErrorKind::Replaced);
    server.get(&format!("/v1/events?after=40&after_hash={}", lost.hash)).await.refused(409, "the log was replaced");
}

/// Follows `docs/reference/format.md`, and uses nothing of annals but the text of its frames.
#[tokio::test]
async fn anyone_can_recompute_the_hash() {
    type Object<'a> = std::collections::HashMap<&'a str, &'a RawValue>;
    fn field(input: &mut Vec<u8>, bytes: impl AsRef<[u8]>) {
        input.extend((bytes.as_ref().len() as u64).to_be_bytes());
        input.extend(bytes.as_ref());
    }
    let text = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    let sha256 = |bytes: &[u8]| ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().to_vec();

    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    server.append(r#"{"Topic":"é","FilterKeys":[],"Time":"2020-01-01T00:00:00.1234567Z","Payload":"\u0000"}"#).await;

    let (export, mut previous) = (server.run(&["replay", "--json"]).await.ok(), vec![0; 32]);
    for line in export.lines() {
        let frame: Object = serde_json::from_str(line).unwrap();
        let events: Vec<Object> = serde_json::from_str(frame["Events"].get()).unwrap();
        assert_eq!(text(frame["PrevHash"]), hex::encode(&previous));
        let mut input = [&[1], &previous[..]].concat();
        for name in ["Position", "Source", "Epoch", "Index", "Time", "RecordedAt", "System", "Actor"] {
            field(&mut input, text(frame[name]));
        }
        field(&mut input, events.len().to_string());
        for event in events {
            ["Topic", "Type", "Key", "Namespace"].iter().for_each(|name| field(&mut input, text(event[name])));
            let keys: Option<Vec<String>> = serde_json::from_str(event["FilterKeys"].get()).unwrap();
            field(&mut input, keys.as_ref().map_or("null".to_owned(), |keys| keys.len().to_string()));
            keys.iter().flatten().for_each(|key| field(&mut input, key));
            field(&mut input, text(event["Index"]));
            field(&mut input, sha256(event["Payload"].get().as_bytes()));
        }
        previous = sha256(&input);
        assert_eq!(text(frame["Hash"]), hex::encode(&previous));

        let mut batch: annals::Batch = serde_json::from_str(line).unwrap();
        assert!(batch.is_intact());
        batch.events[0].key.push('!');
        assert!(!batch.is_intact());
    }
    assert_eq!(export.lines().count(), 638);
}
