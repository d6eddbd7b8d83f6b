//! The time of a page, a `get` and a login, at one size and at ten times that.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::log_tables::until_projected_to;
use crate::support::{Issuer, Server, TestDatabase};
use crate::{percentile, verdict};

const ROUNDS: usize = 31;
const MOST_RATIO: f64 = 2.0;
/// A chunk of this many is one apply, or one append.
const CHUNK: usize = 1000;

/// A server that has been filled.
struct Filled {
    server: Server,
    /// A position and its time, which stand for `POSITION` and `TIME` in a path.
    middle: (u64, String),
    _database: TestDatabase,
}

pub async fn run() {
    let objects = [with_objects(20_000).await, with_objects(200_000).await];
    for path in [
        "/v1/resources?kind=ConfigMap",
        "/v1/resources?kind=ConfigMap&labels=app%3Da1",
        "/v1/resources?kind=ConfigMap&labels=app%3Dnone",
        "/v1/state?topic=ConfigMap",
        "/v1/state?topic=ConfigMap&labels=app%3Da1",
        "/v1/state?topic=ConfigMap&labels=app%3Dnone",
        "/v1/state?topic=ConfigMap&at=POSITION",
        "/v1/state?topic=ConfigMap&at=TIME",
    ] {
        compare(&format!("20,000 and 200,000 objects, {path}"), &objects, async |it| it.get(path).await).await;
    }
    drop(objects);

    let versions = [with_versions(10_000).await, with_versions(100_000).await];
    for path in [
        "/v1/state?topic=Flag&key=hot",
        "/v1/state?topic=Flag&key=hot&at=POSITION",
        "/v1/state?topic=Flag&key=hot&at=TIME",
        "/v1/history?topic=Flag&key=hot",
    ] {
        compare(&format!("10,000 and 100,000 versions, {path}"), &versions, async |it| it.get(path).await).await;
    }
    drop(versions);

    let issuer = Issuer::generate();
    let tokens = [with_tokens(500, &issuer).await, with_tokens(5000, &issuer).await];
    let login = json!({"AuthMethodName": "sso", "LoginToken": issuer.sign(json!({"aud": "annals"}))}).to_string();
    // The request after a change is the one that brings the server's copy up to date.
    let log_in = async |it: &Filled| {
        it.server.post("/v1/acl/login", login.clone()).await.ok();
        it.get("/v1/acl/token/self").await;
    };
    compare("500 and 5,000 tokens, a login and the next request", &tokens, log_in).await;
}

/// The two sizes take turns, so that a change in the machine's speed affects both.
async fn compare(what: &str, sizes: &[Filled; 2], request: impl AsyncFn(&Filled)) {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (filled, times) in sizes.iter().zip(&mut times) {
            let started = Instant::now();
            request(filled).await;
            times.push(started.elapsed());
        }
    }
    let [small, large] = times.map(|times| percentile(&times, 50));
    let is_met = large <= MOST_RATIO * small;
    println!("{}: {what}: {small:.1} and {large:.1} ms, {:.2} times", verdict(is_met), large / small);
}

impl Filled {
    async fn settle(server: Server, database: TestDatabase) -> Self {
        let head = server.get("/v1/events?limit=1&after=now").await.ok()["Head"].as_u64().unwrap();
        until_projected_to(&database.connect().await, head, Duration::from_millis(200)).await;
        database.execute("VACUUM ANALYZE").await;
        let page = server.get(&format!("/v1/events?limit=1&after={}", head / 2 - 1)).await.ok();
        let time = page["Batches"][0]["Time"].as_str().unwrap().to_owned();
        Self { server, middle: (head / 2, time), _database: database }
    }

    async fn get(&self, path: &str) {
        let (position, time) = &self.middle;
        let answer = self.server.get(&path.replace("POSITION", &position.to_string()).replace("TIME", time)).await;
        assert_eq!(answer.status, 200, "{}", answer.text());
    }
}

fn chunks(count: usize, item: impl Fn(usize) -> Value) -> impl Iterator<Item = Vec<Value>> {
    (0..count).step_by(CHUNK).map(move |first| (first..first + CHUNK).map(&item).collect())
}

async fn with_objects(count: usize) -> Filled {
    let (server, database) = Server::fresh().await;
    let apply = |number: usize| {
        // The order of the names is not that of their creation.
        let metadata =
            json!({"name": format!("c{:06}", number * 7919 % count), "labels": {"app": format!("a{}", number % 11)}});
        json!({"Apply": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}})
    };
    for operations in chunks(count, apply) {
        server.post("/v1/apply", json!({"Operations": operations}).to_string()).await.ok();
    }
    Filled::settle(server, database).await
}

async fn with_versions(count: usize) -> Filled {
    let (server, database) = Server::fresh().await;
    for events in chunks(count, |number| json!({"Topic": "Flag", "Key": "hot", "Payload": {"Value": number}})) {
        server.append(String::from_iter(events.iter().map(Value::to_string))).await;
    }
    Filled::settle(server, database).await
}

async fn with_tokens(count: usize, issuer: &Issuer) -> Filled {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let config = json!({"JWTValidationPubKeys": [issuer.public_pem], "BoundAudiences": ["annals"]});
    let method = json!({"Name": "sso", "Type": "JWT", "TokenLocality": "local", "MaxTokenTTL": "1h", "Config": config});
    server.post("/v1/acl/auth-method", method.to_string()).await.ok();
    server.post("/v1/acl/binding-rule", json!({"AuthMethod": "sso", "BindType": "management"}).to_string()).await.ok();
    let issue = async |_| _ = server.post("/v1/acl/token", r#"{"Type":"management"}"#).await.ok();
    stream::iter(0..count).for_each(issue).await;
    Filled::settle(server, database).await
}
