//! Frames that have lost events, and what `verify` makes of them.

use super::*;

const TOPICS: [&str; 3] = ["A", "B", "C"];

/// One frame for each choice of the three topics.
fn all_mixtures() -> String {
    let mixture = |bits: usize| {
        let topics = TOPICS.into_iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        let events = topics.map(|(_, topic)| json!({"Topic": topic, "Type": topic, "Key": topic, "Namespace": topic}));
        format!("{}\n", json!({"Events": Vec::from_iter(events)}))
    };
    (1..8).map(mixture).collect()
}

#[track_caller]
fn assert_marked_if_thinned(frames: &[Value], count: usize) {
    assert_eq!(frames.len(), count);
    for frame in frames {
        let batch: annals::Batch = serde_json::from_value(frame.clone()).unwrap();
        assert_eq!(frame.get("Partial"), (!batch.is_intact()).then_some(&json!(true)), "{frame}");
    }
}

#[tokio::test]
async fn a_frame_is_marked_exactly_if_it_has_lost_events_wherever_it_is_read_from() {
    let (server, _shelved) = Shelved::start(&[]).await;
    let filters = ["topic=A", "topic=B", "topic=C", "topic=*:B", "type=A", "namespace=C", "filter=Key==B"];
    let queries = filters.map(|filter| {
        format!("source=mixed&{filter}{}", if filter.starts_with("namespace") { "" } else { "&namespace=*" })
    });
    let mut tails = Vec::new();
    for query in &queries {
        tails.push(server.stream(query).await);
    }
    server.post("/v1/events?source=mixed", all_mixtures()).await.ok();
    for (query, tail) in queries.iter().zip(&mut tails) {
        assert_marked_if_thinned(&tail.frames(4).await, 4);
        assert_marked_if_thinned(&server.replay(query).await, 4);
        let page = server.get(&format!("/v1/events?order=desc&{query}")).await.ok();
        assert_marked_if_thinned(page["Batches"].as_array().unwrap(), 4);
    }
    server.complete("log prune -p disk -o through=8").await;
    for query in &queries {
        assert_marked_if_thinned(&server.replay(query).await, 4);
    }
}

#[tokio::test]
async fn verify_tells_a_narrow_tokens_export_from_a_forged_one() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    server.append(all_mixtures()).await;
    assert_eq!(server.run(&["export"]).await.stderr, "");
    server.token = server.token_with(r#"topic "A" { policy = "read" }"#).await;
    let export = server.run(&["export"]).await;
    assert_contains(&export.stderr, "this token may not read every event");
    assert_marked_if_thinned(&frames(&export.stdout), 4);

    let verify = async |text: &str| run(&mut annals(&["verify", "-"]), text.as_bytes()).await.failed();
    let honest = verify(&export.stdout).await;
    assert_contains(&honest, "this is a partial export");
    assert!(!honest.contains("breaks"), "{honest}");
    assert_contains(
        &verify(&export.stdout.replacen(r#""Key":"A""#, r#""Key":"Z""#, 1)).await,
        "the chain of hashes breaks",
    );
    assert_contains(&verify(&export.stdout.replace(r#","Partial":true"#, "")).await, "the chain of hashes breaks");
    // It is still a file of frames.
    let (other, _database) = Server::fresh().await;
    let imported = run(&mut other.command(&["import"]), export.stdout.as_bytes()).await;
    assert!(imported.success && imported.stderr.matches("lack some of their events").count() == 1, "{imported:?}");
}
