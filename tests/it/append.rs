//! Appends that a script cannot show: encodings, limits and neighbours.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::support::log_tables::sql;
use crate::support::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn files_as_people_save_them_are_the_same_events() {
    let (server, _database) = Server::fresh().await;
    let clean = concat!(
        r#"{"Index":3,"Events":[{"Topic":"Job","Type":"","Key":"café 😀","Namespace":"","FilterKeys":null,"Payload":{"a":[1]}}]}"#,
        "\n",
        r#"{"Index":5,"Events":[{"Topic":"Node","Type":"Up","Key":"","Namespace":"","FilterKeys":["k"],"Payload":null}]}"#,
        "\n"
    );
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let (first, second) = clean.split_at(clean.find('\n').unwrap());
    let terse = r#"{"index":3,"time":null,"events":[{"topic":"Job","type":null,"key":"café 😀","payload":{"a":[1]}}]}
                   {"INDEX":5.0,"topic":"Node","type":"Up","filter_keys":["k"],"Time":"0001-01-01T00:00:00Z","Source":""}"#;
    let variants: [(&str, Vec<u8>); _] = [
        ("clean", clean.into()),
        ("bom-crlf", windows.clone().into()),
        ("utf16le", utf16(&windows, u16::to_le_bytes)),
        ("utf16be", utf16(&windows, u16::to_be_bytes)),
        ("utf16-unmarked", utf16(clean, u16::to_le_bytes)),
        ("blank-lines", format!("\n\n{}{{}}", clean.replace('\n', "\n \n")).into()),
        ("pretty", frames(clean).iter().map(|frame| format!("{frame:#}\n")).collect::<String>().into()),
        ("array", format!("{:#}", json!(frames(clean))).into()),
        ("terse", terse.into()),
        ("gzip", gzip(clean.as_bytes())),
        ("gzip-joined", [gzip(first.as_bytes()), gzip(second.as_bytes())].concat()),
        ("gzip-utf16", gzip(&utf16(&windows, u16::to_le_bytes))),
        ("zstd", zstd::encode_all(clean.as_bytes(), 0).unwrap()),
    ];
    let stored = async |source: &str| -> Vec<Value> {
        server.replay(&format!("source={source}&since=1h")).await.iter().map(|frame| frame["Events"].clone()).collect()
    };
    for (name, bytes) in variants {
        let request = server.request(Method::POST, &format!("/v1/events?source={name}"));
        Answer::of(request.header("content-type", "application/x-www-form-urlencoded").body(bytes.clone())).await.ok();
        run(&mut server.command(&["import", &format!("--source={name}.cli")]), &bytes).await.ok();
        let expected = stored("clean").await;
        assert_eq!((expected.len(), &expected[0][0]["Key"]), (2, &json!("café 😀")));
        assert_eq!(stored(name).await, expected, "{name} over HTTP");
        assert_eq!(stored(&format!("{name}.cli")).await, expected, "{name} imported");
    }
}

#[tokio::test]
async fn names_are_taken_up_to_their_limits() {
    let (server, _database) = Server::fresh().await;
    // Random, so that Postgres cannot compress them into its indexes.
    let name = |length| std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>();
    let names = |count| (0..count).map(|_| name(1024)).collect::<Vec<_>>();
    let largest = json!({"Topic": name(1024), "Type": name(1024), "Key": name(1024), "Namespace": name(1024),
                         "FilterKeys": names(256), "DedupeKey": name(1024), "Source": name(128)});
    let request = server.request(Method::POST, "/v1/events").header("idempotency-key", name(1024));
    Answer::of(request.body(largest.to_string())).await.ok();

    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    server
        .post("/v1/events", format!(r#"{{"Topic":"T","Payload":{deep}}}"#))
        .await
        .refused(400, "line 1: Payload: nesting is deeper");
    server.post("/v1/events", r#"{"Events":["#.repeat(100_000)).await.refused(400, "line 1");
    for (field, value, cause) in [
        ("Topic", json!(name(1025)), "Topic: is 1025 bytes long, and the limit is 1024"),
        ("Type", json!(name(1025)), "Type: is 1025 bytes"),
        ("Key", json!("é".repeat(513)), "Key: is 1026 bytes"),
        ("Namespace", json!(name(1025)), "Namespace: is 1025 bytes"),
        ("FilterKeys", json!([name(1025)]), "FilterKeys: key 0: is 1025 bytes"),
        ("FilterKeys", json!(names(257)), "FilterKeys: holds more than the limit of 256"),
        ("Source", json!(name(129)), "Source: must be at most 128"),
    ] {
        let mut event = largest.clone();
        event[field] = value;
        server.post("/v1/events", event.to_string()).await.refused(400, cause);
    }
    server.get(&format!("/v1/events?filter={}", "x".repeat(4097))).await.refused(400, "the limit is 4096");
    server.get(&format!("/v1/events?{}", "topic=a&".repeat(257))).await.refused(400, "limit of 256");
    assert_eq!(server.get("/v1/events").await.ok()["Head"], 1);
}

#[tokio::test]
async fn a_body_is_taken_up_to_its_limit() {
    let (server, _database) = Server::fresh().await;
    let of_size = |bytes: usize| large_event("big", bytes - large_event("big", 0).len());
    server.append(of_size(64 * MIB)).await;
    assert_eq!(server.run(&["replay", "--json"]).await.ok().len() / MIB, 64);

    let past = of_size(64 * MIB + 1);
    server
        .post("/v1/events", zstd::encode_all(past.as_bytes(), 1).unwrap())
        .await
        .refused(413, "64 MiB after decompression");
    let chunks = futures_util::stream::iter([Ok::<_, std::io::Error>(past.clone())]);
    server.post("/v1/events", reqwest::Body::wrap_stream(chunks)).await.refused(413, "64 MiB");
    server.post("/v1/events", past).await.refused(413, "64 MiB");
    server
        .post("/v1/events", event("a").repeat(100_001))
        .await
        .refused(413, "line 100001: a request holds at most 100000 events");
    let keyed = json!({"Topic": "T", "FilterKeys": vec![""; 250]}).to_string();
    server.post("/v1/events", keyed.repeat(4001)).await.refused(413, "at most 1000000 filter keys");
    let packed = gzip(event("a").repeat(100).as_bytes());
    server.post("/v1/events", packed[..packed.len() - 9].to_vec()).await.refused(400, "cannot decompress");
    assert_eq!(server.get("/v1/events?after=now").await.ok()["Head"], 1);
}

#[tokio::test]
async fn a_batch_whose_export_is_past_the_limit_imports_again() {
    let (server, _database) = Server::fresh().await;
    let event = format!(r#"{{"Topic":"T","Payload":"{}"}}"#, "x".repeat(64 * 1024 - 30));
    server.append(format!(r#"{{"Events":[{}]}}"#, vec![event; 1024].join(","))).await;
    let export = server.run(&["replay", "--json"]).await.ok();
    assert!(export.len() > 64 * MIB);
    assert_contains(&run(&mut server.command(&["import"]), export.as_bytes()).await.ok(), "1 duplicate");
}

#[tokio::test]
async fn the_number_of_sources_is_limited() {
    let (server, _database) = Server::fresh().await;
    let frame = |number| format!(r#"{{"Topic":"T","Source":"s{number}"}}"#);
    server.append((3..=1000).map(frame).collect::<String>()).await;
    server.post("/v1/events", frame(1001)).await.refused(409, "the limit of 1000 sources");
    server.append(frame(1000)).await;
}

#[tokio::test]
async fn a_refused_request_does_not_fail_the_others_of_its_commit() {
    let (server, database) = Server::fresh().await;
    server.append(r#"{"Topic":"Test","Key":"first","Index":10}"#).await;
    database.index_integer_field("n").await;
    let lock = database.hold_turn().await;

    // While the first waits for the lock, the others queue up into one group.
    let others = async {
        database.until_waiting_for_turn(1).await;
        let bodies = [
            event("a"),
            r#"{"Topic":"T","Index":5}"#.into(),
            r#"{"Topic":"T","Payload":{"n":"x"}}"#.into(),
            event("b"),
        ];
        join_all(bodies.map(|body| server.post("/v1/events", body))).await
    };
    let release = async {
        server.until_metric("annals_queued_appends", 5.0).await;
        lock.batch_execute("COMMIT").await.unwrap();
    };
    let (_, answers, ()) = tokio::join!(server.append(event("waits")), others, release);
    assert_eq!(answers.iter().map(|answer| answer.status).collect::<Vec<_>>(), [200, 409, 400, 200]);
    let stored = server.replay("").await;
    let mut stored = keys(&stored);
    stored.sort_unstable();
    assert_eq!(stored, ["a", "b", "first", "waits"]);
}

#[tokio::test]
async fn racing_retries_through_two_servers_store_once() {
    let (a, database) = Server::fresh().await;
    let b = Server::on(&database.url, &[]).await;
    let race = async |path: &str, key: Option<&str>, body: &str| {
        let requests = [&a, &b].repeat(10).into_iter().map(|server| {
            let request = server.request(Method::POST, path).body(body.to_owned());
            Answer::of(key.iter().fold(request, |request, key| request.header("idempotency-key", *key)))
        });
        join_all(requests).await.iter().filter(|answer| answer.status == 200).count()
    };
    assert_eq!(race("/v1/events", Some("k"), &event("keyed")).await, 20);
    assert_eq!(race("/v1/events?source=new", None, r#"{"Topic":"T","Key":"indexed","Index":9}"#).await, 20);
    assert_eq!(race("/v1/events?cas=1", None, &event("cas")).await, 1);
    assert_eq!(keys(&a.replay("source=*").await), ["keyed", "indexed", "cas"]);
}

#[tokio::test]
async fn the_log_grows_into_new_partitions_beside_an_analyst() {
    let (server, database) = Server::fresh().await;
    server.append(event("first")).await;
    let analyst = database.connect().await;
    analyst.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM annals.events").await.unwrap();
    // As if the log had long been running, and had no partition ready.
    database.tamper(&[sql::move_batch(1, 99_998), sql::set_floor(99_997)].join("; ")).await;

    assert_eq!(server.append(event("a").repeat(5)).await["Position"], 100_003);
    assert_eq!(database.rows_by_partition().await, "log_1|3\nlog_100001|3");
    assert!(server.replay("topic=Test:a").await.iter().map(position).eq(99_999..=100_003));

    database.tamper(&sql::move_batch(100_003, 160_000)).await;
    server.append(event("b")).await;
    until("a partition is ready ahead", async || database.has_partition(200_001).await).await;
    assert_eq!(database.partition_indexes(200_001).await, database.log_indexes().await);
}

#[tokio::test]
async fn a_long_body_is_parsed_as_it_comes_and_stored_whole_or_not_at_all() {
    let (server, _database) = Server::fresh().await;
    let good: String = (1..=300).map(|key| large_event(key, 10_000)).collect();
    server.post("/v1/events", format!("{good}{{\"Topic\":7}}\n{good}")).await.refused(400, "line 301: Topic: must be");
    server.post("/v1/events", format!("{good}oops\n{good}")).await.refused(400, "line 301: expected a frame");
    server.post("/v1/events", format!("[{}", good.replace('\n', ","))).await.refused(400, "cut short");

    let chunks = futures_util::stream::iter([Ok(good.clone()), Err(std::io::Error::other("the sender gives up"))]);
    server.request(Method::POST, "/v1/events").body(reqwest::Body::wrap_stream(chunks)).send().await.unwrap_err();
    assert_eq!(position(&server.append(good + &large_event("one frame of many parts", 3 * MIB)).await), 301);
}

/// Like many HTTP clients, this one reads nothing until it has sent everything.
async fn send_slowly(server: &Server, target: &str, headers: &str) -> std::io::Result<String> {
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await?;
    let head = format!("{target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: 30\r\n{headers}");
    socket.write_all(format!("{head}\r\n\r\n").as_bytes()).await?;
    for _ in 0..30 {
        sleep(Duration::from_millis(100)).await;
        socket.write_all(b" ").await?;
    }
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await?;
    Ok(answer)
}

#[tokio::test]
async fn a_slow_sender_learns_why_it_was_refused() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let reader = format!("X-Nomad-Token: {}", server.token_with(r#"namespace "prod" { policy = "read" }"#).await);
    let refusals = [
        ("POST /v1/events", "X-Nomad-Token: unknown", 403),
        ("POST /v1/events", &reader, 403),
        ("POST /v1/events", "Origin: http://elsewhere.example", 403),
        ("POST /v1/acl/bootstrap", "Content-Encoding: br", 400),
        ("PUT /v1/operator/snapshot", &reader, 403),
        ("PUT /v1/events", &reader, 405),
        ("POST /v1/event", &reader, 404),
    ];
    let answers = join_all(refusals.map(|(target, headers, _)| send_slowly(&server, target, headers))).await;
    for ((target, _, status), answer) in refusals.into_iter().zip(answers) {
        let answer = answer.unwrap_or_else(|error| panic!("{target}, for a {status}: {error}"));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{target}: {answer}");
    }
}

#[tokio::test]
async fn a_sender_that_asks_first_is_refused_without_its_body() {
    let (server, _database) = Server::fresh().await;
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let head = "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nExpect: 100-continue\r\n";
    socket.write_all(format!("{head}Content-Length: {}\r\n\r\n", 65 * MIB).as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");
}

#[tokio::test]
async fn large_appends_get_back_pressure_and_small_ones_get_through() {
    let (server, database) = Server::fresh().await;
    let lock = database.hold_turn().await;
    let others = async {
        server.until_metric("annals_queued_appends", 1.0).await;
        let refused = server.post("/v1/events", large_event("refused", 40 * MIB)).await;
        refused.refused(429, "nothing was stored");
        assert_eq!(refused.header("retry-after"), Some("1"));
        let release = async {
            server.until_metric("annals_queued_appends", 2.0).await;
            lock.batch_execute("COMMIT").await.unwrap();
        };
        tokio::join!(server.append(event("small")), release)
    };
    tokio::join!(server.append(large_event("large", 40 * MIB)), others);
    assert_eq!(database.log_keys().await, "large\nsmall");
}
