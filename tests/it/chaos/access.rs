//! Tokens are made, used and revoked, each step on any server.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use annals::{Batch, Client, Query};
use fastrand::Rng;
use futures_util::StreamExt;
use reqwest::Method;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::clients::TOPICS;
use super::context::{Call, Context};
use super::history::{Finding, Violation, events_of};
use crate::support::*;

pub const NAME: &str = "tokens";
const RULES: &str = r#"source "local" { policy = "write" }
                       topic "Test" { policy = "write" }
                       topic "Even" { policy = "read" }"#;

/// One token, from the answer that issued it.
#[derive(Clone)]
pub struct Life {
    pub accessor: String,
    /// Whether a server refused it before anybody had asked to revoke it.
    pub was_refused: bool,
    /// The key of the event that it sent once its revocation was acknowledged.
    pub late_key: String,
    pub was_accepted_late: bool,
    /// The highest position that its tail was sent.
    pub last_seen: u64,
}

#[derive(Clone)]
pub struct Record {
    pub lives: Vec<Life>,
    /// The accessors of the tokens that exist at the end.
    pub tokens: BTreeSet<String>,
}

pub async fn start(server: &Server, context: Arc<Context>, random: Rng) -> JoinHandle<Vec<Life>> {
    let policy = json!({"Name": "guest", "Rules": RULES});
    assert_eq!(server.post("/v1/acl/policy/guest", policy.to_string()).await.status, 200);
    tokio::spawn(run(context, random))
}

async fn run(context: Arc<Context>, mut random: Rng) -> Vec<Life> {
    let mut pending = Vec::new();
    while !context.stop.is_cancelled() {
        if let Some(life) = live(&context, &mut random).await {
            pending.push(life);
            context.advance(NAME);
        }
    }
    let mut lives = Vec::new();
    for (life, tail) in pending {
        let last_seen = context.patiently("the tail of a revoked token is cut", tail).await.unwrap();
        lives.push(Life { last_seen, ..life });
    }
    lives
}

/// The tail may outlast the rest, if its server is frozen.
async fn live(context: &Context, random: &mut Rng) -> Option<(Life, JoinHandle<u64>)> {
    let body = json!({"Type": "client", "Policies": ["guest"]}).to_string();
    let issue = Call { body, ..Call::new(&context.token, Method::POST, "acl/token") };
    let token = context.ask(&issue, random).await?.unwrap();
    let [accessor, secret] = ["AccessorID", "SecretID"].map(|field| token[field].as_str().unwrap());
    let append = |key: &str| Call {
        body: event(key),
        refusals: &[403],
        ..Call::new(secret, Method::POST, "events?source=local")
    };

    let early = context.insist(&append(&format!("early-{accessor}")), random).await;
    let address = &context.addresses[random.usize(..context.addresses.len())];
    let client = Client::new(address).unwrap().with_token(secret).unwrap();
    let tail = tokio::spawn(last_seen(client, early.as_ref().map_or(0, position)));
    sleep(Duration::from_millis(random.u64(100..600))).await;

    // A repeat finds that an attempt whose answer was lost has deleted it.
    let path = format!("acl/token/{accessor}");
    let revoke = Call { refusals: &[400, 404], ..Call::new(&context.token, Method::DELETE, &path) };
    _ = context.insist(&revoke, random).await;
    let late_key = format!("late-{accessor}");
    let was_accepted_late = context.insist(&append(&late_key), random).await.is_ok();
    Some((
        Life { accessor: accessor.to_owned(), was_refused: early.is_err(), late_key, was_accepted_late, last_seen: 0 },
        tail,
    ))
}

async fn last_seen(client: Client, after: u64) -> u64 {
    let mut batches = client.tail(Query::new().topic(TOPICS[1]).after(after));
    let mut seen = 0;
    while let Some(Ok(batch)) = batches.next().await {
        seen = batch.position;
    }
    seen
}

impl Record {
    pub async fn complete(lives: Vec<Life>, context: &Context) -> Self {
        let listed = context.get("acl/tokens").await;
        let tokens = listed.as_array().unwrap().iter().map(|token| token["AccessorID"].as_str().unwrap().to_owned());
        Self { lives, tokens: tokens.collect() }
    }

    pub fn violations(&self, log: &[Batch]) -> Vec<Finding> {
        let mut logged = BTreeSet::new();
        let mut revoked_at = HashMap::new();
        for (batch, event) in events_of(log, "ACLToken") {
            if event.kind == "ACLTokenDeleted" {
                logged.remove(&event.key);
                revoked_at.insert(&event.key, batch.position);
            } else {
                logged.insert(event.key.clone());
            }
        }
        let stored: BTreeSet<_> = events_of(log, "Test").map(|(_, event)| &event.key).collect();
        let of_lives = self.lives.iter().filter_map(|life| {
            let violation = match revoked_at.get(&life.accessor) {
                None => Violation::RevocationLost,
                _ if life.was_refused => Violation::TokenRefused,
                _ if life.was_accepted_late || stored.contains(&life.late_key) => Violation::RevokedTokenWrote,
                Some(revoked) if life.last_seen > *revoked => Violation::RevokedTokenRead,
                Some(_) => return None,
            };
            Some((violation, life.accessor.clone()))
        });
        let apart = logged.symmetric_difference(&self.tokens);
        of_lives.chain(apart.map(|accessor| (Violation::TokenApartFromEvent, accessor.clone()))).collect()
    }
}
