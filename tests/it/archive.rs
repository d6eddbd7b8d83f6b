//! Reading through the archive, in a folder. `peers::s3` has it in a real bucket.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

fn parquet_files(shelved: &Shelved) -> Vec<PathBuf> {
    files_in(&shelved.root()).into_iter().filter(|path| path.extension().is_some_and(|it| it == "parquet")).collect()
}

/// Two sources with two epochs each, whose indexes have holes and repeat, in several row groups.
async fn fill(server: &Server, random: &mut fastrand::Rng) -> u64 {
    let (mut indexes, mut frames) = ([0, 0], String::new());
    for number in 0..1500 {
        let (source, epoch) = (random.usize(..2), 1 + number / 900);
        indexes = if number == 900 { [0, 0] } else { indexes };
        indexes[source] += random.u64(..3).max((indexes[source] == 0).into());
        let events = Vec::from_iter((0..random.usize(1..4)).map(|_| {
            let filter_keys = [json!(null), json!([]), json!(["", format!("k{}", random.u8(..40))])];
            json!({
                "Topic": random.choice(["A", "B"]), "Type": format!("t{}", number / 500), "Key": format!("k{}", number / 40),
                "Namespace": random.choice(["", "n", "m"]), "FilterKeys": random.choice(filter_keys),
                "Payload": {"n": number, "odd": "\0é", "pad": "x".repeat(random.usize(..9000))},
            })
        }));
        let time = format!("2026-01-01T00:{:02}:00Z", (number / 30 + random.u32(..5)) % 60);
        let frame = json!({"Source": (["x", "y"][source]), "Epoch": epoch, "Index": indexes[source], "Time": time, "Events": events});
        frames += &frame.to_string();
    }
    position(&server.append(frames).await)
}

fn random_query(random: &mut fastrand::Rng, head: u64) -> String {
    let start = match random.u8(..5) {
        0 => format!("source=*&after={}", random.u64(..head)),
        1 => format!("source=x&index={}", random.u64(..500)),
        2 => format!("source=y&epoch=1&index={}&until_index={}", random.u64(..200), random.u64(100..500)),
        3 => format!("source=x&until_index={}", random.u64(..500)),
        _ => "source=*".to_owned(),
    };
    let narrowing = [
        format!("topic=A:k{}", random.u8(..45)),
        format!("topic=*:k{}&topic=B:k{}&namespace=n", random.u8(..45), random.u8(..45)),
        format!("type=t{}&filter=Payload.n+matches+%227$%22", random.u8(..4)),
        format!("since=2026-01-01T00:{0:02}:00Z&until=2026-01-01T00:{0:02}:30Z", random.u8(..60)),
    ];
    format!("{start}&{}", random.choice(narrowing).unwrap())
}

/// The frames below `head`, from pages in this order.
async fn paged(server: &Server, query: &str, head: u64, backwards: bool) -> Vec<Value> {
    let (mut frames, mut next) = (Vec::new(), None);
    loop {
        let after = query.split('&').filter(|it| backwards || next.is_none() || !it.starts_with("after="));
        let paging = match (backwards, &next) {
            (true, next) => format!("order=desc&before={}", next.as_ref().unwrap_or(&json!(head + 1))),
            (false, Some(next)) => format!("before={}&after={next}", head + 1),
            (false, None) => format!("before={}", head + 1),
        };
        let page = server.get(&format!("/v1/events?limit=37&{paging}&{}", Vec::from_iter(after).join("&"))).await.ok();
        frames.extend(page["Batches"].as_array().unwrap().iter().cloned());
        next = Some(page["Next"].clone());
        if page["More"] == false {
            return frames;
        }
    }
}

#[tokio::test]
async fn any_request_gives_the_same_frames_before_and_after() {
    let ((server, shelved), mut random) = (Shelved::start(&[]).await, fastrand::Rng::with_seed(6));
    let head = fill(&server, &mut random).await;
    let queries = Vec::from_iter(std::iter::repeat_with(|| random_query(&mut random, head)).take(24));
    let answers = async |server: &Server| {
        let mut answers = Vec::new();
        for query in &queries {
            answers.extend([paged(server, query, head, false).await, paged(server, query, head, true).await]);
        }
        answers
    };
    let whole = async |server: &Server| {
        let text = server.get("/v1/event/stream?follow=false&source=*&namespace=*").await;
        Vec::from_iter(text.text().lines().filter(|line| *line != "{}").take(head as usize).map(str::to_owned))
    };
    let next =
        async |server: &Server| server.get("/v1/events?source=x&epoch=1&until_index=20").await.ok()["Next"].take();
    let (end, before, all) = (next(&server).await, answers(&server).await, whole(&server).await);
    assert!(before.iter().filter(|frames| !frames.is_empty()).count() > 24);

    // The floor ends up inside the second file, and inside one of its groups.
    server.complete("log prune -p disk -o through=333").await;
    server.complete("log archive -o through=1400").await;
    assert_eq!(server.complete("log prune -o through=1234").await, json!({"floor": "1234", "oldest": "1"}));
    assert_eq!(parquet_files(&shelved).len(), 2);
    let other = shelved.server(&[]).await;
    for ((after, before), query) in answers(&other).await.iter().zip(&before).zip(queries.iter().flat_map(|it| [it; 2]))
    {
        assert!(after == before, "{query}");
    }
    assert!(whole(&other).await == all && next(&other).await == end);
    let frame: Value = serde_json::from_str(&all[499]).unwrap();
    let resume = |hash: &Value| format!("/v1/events?limit=1&after=500&after_hash={}", hash.as_str().unwrap());
    assert_eq!(position(&other.get(&resume(&frame["Hash"])).await.ok()["Batches"][0]), 501);
    other.get(&resume(&frame["PrevHash"])).await.refused(409, "the log was replaced");
    assert_eq!(server.complete("log verify").await["oldest"], "1");

    // A restored log reads the same files.
    let (path, target) = (write_file(&shelved.folder, "a.snap", ""), TestDatabase::new().await);
    server.run(&["snapshot", "save", &path]).await.ok();
    let restored = shelved.server_on(&target, &[]).await;
    restored.run(&["snapshot", "restore", &path]).await.ok();
    assert!(whole(&restored).await == all);
}

#[tokio::test]
async fn a_rare_key_downloads_little_and_a_changed_file_is_an_error() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.append((0..1600).map(|key| noise(key, 16_000)).collect::<String>()).await;
    server.complete("log prune -p disk -o through=1601").await;
    let [file] = &parquet_files(&shelved)[..] else { panic!("not one file") };
    let mut bytes = std::fs::read(file).unwrap();

    let reader = shelved.server(&[]).await;
    assert!(reader.replay("topic=*:none").await.is_empty());
    assert!(reader.metric("annals_archive_read_bytes_total").await < bytes.len() as f64 / 100.0);
    assert_eq!(keys(&reader.replay("topic=Noise:700").await), ["700"]);
    assert!(reader.metric("annals_archive_read_bytes_total").await < bytes.len() as f64 / 5.0);

    bytes[5000] ^= 1;
    std::fs::write(file, bytes).unwrap();
    reader.get("/v1/events?after=5").await.refused(500, "it is not as it was written");
    assert_contains(&server.fail("log verify").await, "the archive of positions 1 to 1601");
    std::fs::remove_file(file).unwrap();
    reader.get("/v1/events").await.refused(500, "there is no such file");
}

#[tokio::test]
async fn a_reader_that_the_floor_overtakes_misses_nothing() {
    let (server, _shelved) = Shelved::start(&[]).await;
    // Far more than the sockets hold, so the reader is still at the start when the floor passes.
    let head = position(&server.append((0..3000).map(|key| large_event(key, 16_000)).collect::<String>()).await);
    let mut stream = server.stream("topic=Test&after=0").await;
    server.complete(&format!("log prune -p disk -o through={head}")).await;
    server.append(event(3000)).await;
    assert_eq!(keys(&stream.frames(3001).await), Vec::from_iter((0..=3000).map(|key| key.to_string())));
    assert!(server.metric("annals_archive_read_bytes_total").await > 0.0);
}

#[tokio::test]
async fn the_file_of_an_interrupted_attempt_is_taken_up_if_it_is_whole() {
    for is_whole in [true, false] {
        let (server, shelved) = Shelved::start(&[]).await;
        server.append((0..20).map(event).collect::<String>()).await;
        server.complete("log archive -p disk -o through=10").await;
        shelved.database.delete_objects_of("ArchivedFile").await;
        if !is_whole {
            std::fs::write(&parquet_files(&shelved)[0], "PAR1 cut short").unwrap();
        }
        server.complete("log prune -p disk -o through=15").await;
        let range =
            |path: &PathBuf| path.file_name().unwrap().to_str().unwrap()[..41].replace("000000000000000000", "");
        let expected: &[&str] = if is_whole { &["01-10", "11-15"] } else { &["01-15"] };
        assert_eq!(Vec::from_iter(parquet_files(&shelved).iter().map(range)), expected);
        assert_eq!(server.replay("topic=Test").await.len(), 20);
    }
}

#[tokio::test]
async fn nothing_takes_the_archive_away_by_accident() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.complete("snapshot backup -p disk --name=before").await;
    let inner = "{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: inner}, location: {type: file, prefix: in}}";
    server.apply(inner).await.ok();
    server.complete("log prune -p inner -o olderThan=0s").await;

    assert_contains(&server.run(&["delete", "Profile/inner"]).await.failed(), "leads to the archive");
    server.complete("snapshot restore --from=before").await;
    let delete = json!({"func": "LocationDelete", "args": {"artifact": "{{ .Options.path }}"}});
    server.apply(&blueprint(json!({"phases": [delete]}))).await.ok();
    assert_contains(&server.fail("b a -p disk -o path=in").await, "files of a log's archive");
    assert_contains(&server.fail("b a -p disk -o path=snapshots/").await, "must not be empty or end in a slash");
    let file = parquet_files(&shelved)[0].strip_prefix(shelved.root()).unwrap().display().to_string();
    assert_contains(&server.fail(&format!("snapshot backup -p disk -o path={file}")).await, "files of a log's archive");
    assert_eq!(server.complete("b a -p disk -o path=snapshots").await["deleted"], "1");
    assert_eq!(server.complete("log verify").await["oldest"], "1");
}

#[tokio::test]
async fn only_a_discard_gives_archived_batches_up() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    server.post("/v1/events?source=x", (2..=30).map(event).collect::<String>()).await.ok();
    server.complete("log prune -p disk -o through=10").await;
    server.complete("log prune -o through=20").await;
    let oldest =
        async |words: &str| server.complete(&format!("log prune -o discard=true -o {words}")).await["oldest"].clone();
    assert_eq!([oldest("olderThan=1h").await, oldest("through=15").await], ["1", "11"]);
    server.get("/v1/events?after=9").await.refused(410, "the oldest position kept is 11");
    server.get("/v1/events?source=x&index=9").await.refused(410, "the oldest position kept is 11");
    assert_eq!(keys(&server.replay("source=x&index=10").await)[0], "11");
    server.stop().await;

    // It has no --archive-profile.
    let server = shelved.server(&["--retain=1s"]).await;
    until("it prunes", async || server.floor().await > 30).await;
    assert_eq!(keys(&server.replay("source=x").await), Vec::from_iter((11..=30).map(|key| key.to_string())));
}
