//! A Sink through failures of both ends, as the reference libraries see it.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use crate::support::*;

const KEYS: [&str; 2] =
    ["whsec_YW5uYWxzIHRlc3RzIHNpZ24gd2l0aCB0aGlzIGtleQ==", "whsec_YW5kIHRoaXMgb25lIGlzIHRvIHJlcGxhY2UgaXQuLi4="];
const BATCHES: usize = 10_000;

async fn signing() -> (Server, Shelved, Receiver) {
    let (server, shelved) = Shelved::start(&[]).await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"signingKey": KEYS.join(" ")}});
    server.apply(&secret.to_string()).await.ok();
    (server, shelved, Receiver::start().await)
}

fn line(delivery: &Delivery) -> String {
    let headers: BTreeMap<_, _> =
        delivery.headers.iter().map(|(name, it)| (name.as_str(), it.to_str().unwrap())).collect();
    format!("{}\n", json!({"headers": headers, "body": str::from_utf8(&delivery.body).unwrap()}))
}

async fn check(lines: &str) -> Output {
    let mut python = piped(std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers"));
    run(python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/webhooks.py")).args(KEYS), lines.as_bytes()).await
}

#[tokio::test]
#[ignore = "needs the Standard Webhooks library: make test-peers"]
async fn all_arrive_in_order_although_a_third_fail_and_two_leaders_die() {
    let (first, shelved, mut receiver) = signing().await;
    first.until_metric("annals_leader", 1.0).await;
    let mut servers = vec![first, shelved.server(&[]).await, shelved.server(&[]).await];
    servers[0].apply(&receiver.sink("s", json!({"query": "topic=Test", "secret": "s"}))).await.ok();
    servers[0].append((0..BATCHES).map(event).collect::<String>()).await;

    let (mut taken, mut bodies, mut lines) = (Vec::new(), HashMap::new(), String::new());
    let (mut requests, mut last_taken) = (0, String::new());
    while taken.len() < BATCHES {
        let delivery = receiver.next().await;
        let id = delivery.header("webhook-id").to_owned();
        assert_eq!(*bodies.entry(id.clone()).or_insert(delivery.body.clone()), delivery.body, "an id has one body");
        lines += &line(&delivery);
        requests += 1;
        if requests % 3 == 0 {
            delivery.answer(500, &[]);
        } else if std::mem::replace(&mut last_taken, id) != last_taken {
            taken.extend(keys(&delivery.frames()).iter().map(|key| key.parse::<usize>().unwrap()));
            // The leader never hears that this one was taken.
            if servers.len() > 1 && taken.len() > (4 - servers.len()) * BATCHES / 3 {
                let mut leader = 0;
                while servers[leader].metric("annals_leader").await == 0.0 {
                    leader += 1;
                }
                servers.remove(leader).kill().await;
            }
        }
    }
    assert!(servers.len() == 1 && taken.into_iter().eq(0..BATCHES));
    assert_eq!(check(&lines).await.ok(), format!("{requests}\n"));
    assert_contains(&check(&lines.replacen("Test", "Text", 1)).await.failed(), "No matching signature");
}

#[tokio::test]
#[ignore = "needs the CloudEvents library: make test-peers"]
async fn cloudevents_reads_each_event() {
    let (server, _shelved, mut receiver) = signing().await;
    server.apply(&receiver.sink("s", json!({"secret": "s", "format": "cloudevents"}))).await.ok();
    server
        .append(
            r#"{"Events":[{"Topic":"A"},{"Topic":"Job","Type":"Done","Key":"é","Namespace":"n","Payload":{"a":1}}]}"#,
        )
        .await;
    assert_eq!(check(&line(&receiver.next().await)).await.ok(), "A\nJob.Done\n1\n");
}
