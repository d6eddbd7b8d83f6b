//! Replay, tail, pages and a naive model agree, for random events and filters, with concurrent
//! writers on two servers. `ANNALS_TEST_SEED` runs another seed.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

const WRITERS: usize = 6;
const REQUESTS_EACH: usize = 30;
const FILTERS: usize = 48;

const SOURCES: [&str; 2] = ["local", "other"];
const TOPICS: [&str; 3] = ["Job", "Node", "Allocation"];
const TYPES: [&str; 2] = ["Up", "Down"];
const KEYS: [&str; 6] = ["web", "api", "a:b", "", "é\"{\\", "NULL"];
const NAMESPACES: [&str; 3] = ["", "default", "prod"];

/// Expressions, each with its meaning.
type Meaning = fn(&Value) -> bool;
const EXPRESSIONS: [(&str, Meaning); 4] = [
    ("Payload.N == 1", |event| event["Payload"]["N"] == 1),
    ("Payload.N != 1", |event| event["Payload"].get("N").is_some_and(|n| n != 1)),
    ("not Payload.N == 2 and Type == Up", |event| event["Payload"]["N"] != 2 && event["Type"] == "Up"),
    ("web in FilterKeys or Key is empty", |event| {
        event["FilterKeys"].as_array().is_some_and(|keys| keys.contains(&json!("web"))) || event["Key"] == ""
    }),
];

fn pick<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())]
}

fn sometimes<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..4) == 0).then(|| make(rng))
}

fn several<T>(rng: &mut Rng, count: std::ops::RangeInclusive<usize>, make: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(count)).map(|_| make(rng)).collect()
}

fn day(rng: &mut Rng) -> String {
    format!("2026-01-0{}T00:00:00.000000Z", rng.u8(1..=9))
}

fn random_frame(rng: &mut Rng) -> Value {
    let event = |rng: &mut Rng| {
        json!({
            "Topic": pick(rng, &TOPICS), "Type": pick(rng, &TYPES), "Key": pick(rng, &KEYS), "Namespace": pick(rng, &NAMESPACES),
            "FilterKeys": rng.bool().then(|| several(rng, 0..=2, |rng| pick(rng, &KEYS))),
            "Payload": if rng.bool() { json!({"N": rng.u8(..3), "Id": rng.u64(..)}) } else { json!([rng.u64(..)]) },
        })
    };
    json!({"Time": day(rng), "Events": several(rng, 1..=4, event)})
}

#[derive(Debug)]
struct Filter {
    source: &'static str,
    namespace: &'static str,
    topics: Vec<(&'static str, &'static str)>,
    kind: Option<&'static str>,
    index: Option<u64>,
    since: Option<String>,
    until: Option<String>,
    expression: Option<(&'static str, Meaning)>,
}

impl Filter {
    fn random(rng: &mut Rng) -> Self {
        let or_any = |rng: &mut Rng, values: &[&'static str]| if rng.u8(..3) == 0 { "*" } else { pick(rng, values) };
        let source = or_any(rng, &SOURCES);
        Self {
            source,
            namespace: or_any(rng, &NAMESPACES[1..]),
            topics: several(rng, 0..=3, |rng| (or_any(rng, &TOPICS), or_any(rng, &KEYS))),
            kind: sometimes(rng, |rng| pick(rng, &TYPES)),
            index: sometimes(rng, |rng| rng.u64(..150)).filter(|_| source != "*"),
            since: sometimes(rng, day),
            until: sometimes(rng, day),
            expression: sometimes(rng, |rng| pick(rng, &EXPRESSIONS)),
        }
    }

    fn query(&self) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("source", self.source).append_pair("namespace", self.namespace);
        query.extend_pairs(self.topics.iter().map(|(topic, key)| ("topic", format!("{topic}:{key}"))));
        query.extend_pairs(self.kind.map(|kind| ("type", kind)));
        query.extend_pairs(self.index.map(|index| ("index", index.to_string())));
        query.extend_pairs(self.since.iter().map(|time| ("since", time)));
        query.extend_pairs(self.until.iter().map(|time| ("until", time)));
        query.extend_pairs(self.expression.map(|(text, _)| ("filter", text))).finish()
    }

    fn model(&self, log: &BTreeMap<u64, Value>) -> Vec<Value> {
        let is = |wanted: &str, value: &Value| wanted == "*" || value == wanted;
        let has_key = |event: &Value, key| {
            is(key, &event["Key"]) || event["FilterKeys"].as_array().is_some_and(|keys| keys.contains(&json!(key)))
        };
        let passes = |frame: &Value, event: &Value| {
            let time = frame["Time"].as_str().unwrap();
            is(self.source, &frame["Source"])
                && self.index.is_none_or(|index| frame["Index"].as_u64().unwrap() >= index)
                && self.since.as_deref().is_none_or(|since| time >= since)
                && self.until.as_deref().is_none_or(|until| time < until)
                && (event["Namespace"] == "" || is(self.namespace, &event["Namespace"]))
                && (self.topics.is_empty()
                    || self.topics.iter().any(|(topic, key)| is(topic, &event["Topic"]) && has_key(event, key)))
                && self.kind.is_none_or(|kind| event["Type"] == kind)
                && self.expression.is_none_or(|(_, meaning)| meaning(event))
        };
        let thinned = log.values().map(|frame| {
            let mut thinned = frame.clone();
            thinned["Events"] = events(frame).iter().filter(|event| passes(frame, event)).cloned().collect();
            thinned
        });
        thinned.filter(|frame| !events(frame).is_empty()).collect()
    }
}

/// What the model can know of a frame.
fn essence(frames: &[Value]) -> Vec<Value> {
    let fields = ["Position", "Source", "Index", "Time", "Events"];
    frames.iter().map(|frame| fields.into_iter().map(|name| (name, frame[name].clone())).collect()).collect()
}

/// Sends random requests, and gives the frames as their receipts say that they were stored.
async fn write(server: &Server, mut rng: Rng) -> Vec<(u64, Value)> {
    let mut stored = Vec::new();
    for _ in 0..REQUESTS_EACH {
        let (source, frames) = (pick(&mut rng, &SOURCES), several(&mut rng, 1..=3, random_frame));
        let receipt = server.post(&format!("/v1/events?source={source}"), json!(frames).to_string()).await.ok();
        for (back, mut frame) in (0..).zip(frames.into_iter().rev()) {
            let (position, index) = (position(&receipt) - back, receipt["Index"].as_u64().unwrap() - back);
            frame["Events"].as_array_mut().unwrap().iter_mut().for_each(|event| event["Index"] = json!(index));
            (frame["Position"], frame["Index"], frame["Source"]) = (json!(position), json!(index), json!(source));
            stored.push((position, frame));
        }
    }
    stored
}

async fn pages(server: &Server, query: &str, cursor: &str) -> Vec<Value> {
    let (mut all, mut next) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/v1/events?{query}{next}")).await.ok();
        all.extend(page["Batches"].as_array().unwrap().iter().cloned());
        if page["More"] == false {
            return all;
        }
        next = format!("&{cursor}={}", page["Next"]);
    }
}

async fn check(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (a, database) = Server::fresh().await;
    let servers = [a, Server::on(&database.url, &[]).await];
    let filters: Vec<_> = (0..FILTERS).map(|_| Filter::random(&mut rng)).collect();

    // The tails open one after another while the writers run, so they turn live at different points.
    let writers = join_all((0..WRITERS).map(|number| write(&servers[number % 2], rng.fork())));
    let opening = async {
        let mut tails = Vec::new();
        for (number, filter) in filters.iter().enumerate() {
            tails.push(servers[number % 2].stream(&filter.query()).await);
        }
        tails
    };
    let (written, tails) = tokio::join!(writers, opening);
    let log: BTreeMap<_, _> = written.iter().flatten().cloned().collect();
    assert!(
        log.keys().copied().eq(1..=written.iter().flatten().count() as u64),
        "seed {seed}: positions have a hole or a repeat"
    );

    let mut open = Vec::new();
    for (number, (filter, mut tail)) in filters.iter().zip(tails).enumerate() {
        let (server, query, expected) = (&servers[(number + 1) % 2], filter.query(), filter.model(&log));
        let replayed = server.replay(&query).await;
        assert_eq!(essence(&replayed), expected, "seed {seed}: replay of {query}");
        assert_eq!(tail.frames(expected.len()).await, replayed, "seed {seed}: tail of {query}");
        let query = format!("{query}&limit={}", rng.usize(20..100));
        assert_eq!(pages(server, &query, "after").await, replayed, "seed {seed}: pages of {query}");
        let backwards = pages(server, &format!("{query}&order=desc"), "before").await;
        assert!(backwards.iter().rev().eq(&replayed), "seed {seed}: pages backwards of {query}");
        open.push(tail);
    }
    assert!(
        filters.iter().filter(|filter| !filter.model(&log).is_empty()).count() > FILTERS / 2,
        "seed {seed}: too few matches"
    );

    // No tail had more to say.
    for mut server in servers {
        server.stop().await;
    }
    for tail in open {
        assert_eq!(frames(&tail.rest().await.0), [] as [Value; 0], "seed {seed}");
    }
}

#[tokio::test]
async fn replay_tail_and_the_model_agree() {
    for seed in std::env::var("ANNALS_TEST_SEED").map_or(vec![1, 2], |seed| vec![seed.parse().unwrap()]) {
        check(seed).await;
    }
}
