//! What it takes to teach annals a new kind of producer: one `Family`, one `Projection`, and a line for each.

use annals::internal::{
    Database, ERASED, Family, Json, Logged, Projection, SecretPath, Settings, Statement, Table, Tone, Words,
    built_in_families, built_in_projections, start_server,
};
use annals::{Event, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

/// Doors with a keypad. An event's payload is `{"door": {"open": true, "pin": "1234"}}`.
struct Doors;

#[derive(Deserialize)]
struct DoorPayload {
    door: Door,
}

#[derive(Deserialize)]
struct Door {
    open: bool,
}

impl Family for Doors {
    fn name(&self) -> &'static str {
        "doors"
    }

    fn owns(&self, event: &Event) -> bool {
        event.topic == "Door"
    }

    fn object<'e>(&self, event: &'e Event) -> Json<'e> {
        let payload = Json::of(&event.payload);
        payload.get("door").unwrap_or(payload)
    }

    fn is_deletion(&self, event: &Event) -> bool {
        event.kind == "BrickedUp"
    }

    fn secret_paths(&self) -> Vec<SecretPath> {
        vec![SecretPath::new("door.pin")]
    }

    fn words(&self, event: &Event) -> Option<Words> {
        let DoorPayload { door } = event.payload.parse().ok()?;
        Some(match door.open {
            true => Words::new(&event.key, "stands open", Tone::Warning),
            false => Words::new(&event.key, "is shut", Tone::Good),
        })
    }
}

/// One row each time a door is seen open.
struct Openings;

/// A projection that ships with annals has this in a migration.
const MIGRATION: &str =
    "CREATE TABLE annals.projected_openings (position bigint, door text, PRIMARY KEY (position, door))";

#[derive(Serialize)]
struct Opening<'a> {
    position: u64,
    door: &'a str,
}

impl Projection for Openings {
    fn name(&self) -> &'static str {
        "openings"
    }

    fn tables(&self) -> &'static [Table] {
        const { &[Table::new("openings")] }
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let mut rows = Vec::new();
        for Logged { batch, event, .. } in
            events.iter().filter(|it| Doors.owns(it.event) && !Doors.is_deletion(it.event))
        {
            assert_ne!(event.key, "trapdoor", "a fault in the projection");
            if event.payload.parse::<DoorPayload>()?.door.open {
                rows.push(Opening { position: batch.position, door: &event.key });
            }
        }
        Ok(vec![Statement::insert("openings", rows)?])
    }

    fn forget(&self, _floor: u64) -> Vec<String> {
        vec![format!("DELETE FROM annals.projected_openings it USING {ERASED} WHERE it.position = erased.position")]
    }
}

/// A server inside the test, since the binary knows no doors. The commands are the binary's.
struct ToyServer {
    url: String,
    _running: tokio_util::task::AbortOnDropHandle<()>,
}

impl ToyServer {
    async fn start(database: &TestDatabase) -> Self {
        Database::open(&Settings::from_url(database.url.as_str()).unwrap()).await.unwrap();
        database.execute(MIGRATION).await;

        let families = built_in_families().with(Doors);
        let projections = built_in_projections(&families).with(Openings);

        let arguments = ["--database-url", database.url.as_str(), "--listen=127.0.0.1:0", "--unlisted"];
        let (address, running) = start_server(&arguments, families, projections).await.unwrap();
        Self { url: format!("http://{address}"), _running: running }
    }

    async fn run(&self, words: &str, input: &str) -> String {
        let arguments = Vec::from_iter(words.split(' '));
        run(annals(&arguments).env("ANNALS_ADDR", &self.url), input.as_bytes()).await.ok()
    }

    async fn get(&self, path: &str) -> Answer {
        Answer::of(http_client().get(format!("{}{path}", self.url))).await
    }
}

fn door(key: &str, kind: &str, open: Value) -> String {
    json!({"Topic": "Door", "Type": kind, "Key": key, "Payload": {"door": {"open": open, "pin": "1234"}}}).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_family_has_time_travel_history_redaction_and_words() {
    let database = TestDatabase::new().await;
    let server = ToyServer::start(&database).await;
    let story = [
        door("front", "Seen", json!(false)),
        door("front", "Seen", json!(true)),
        door("front", "BrickedUp", json!(false)),
    ];
    server.run("import --redact -", &story.join("\n")).await;

    for (position, open) in [(1, false), (2, true)] {
        let state = server.get(&format!("/v1/state?topic=Door&family=doors&at={position}")).await.ok();
        assert_eq!(state["Objects"][0]["Version"]["Family"], "doors");
        let object: Value =
            serde_json::from_str(&server.run(&format!("get Door front --at {position}"), "").await).unwrap();
        assert_eq!(object, json!({"open": open, "pin": "redacted"}));
    }
    assert_eq!(server.get("/v1/state?topic=Door").await.ok()["Objects"], json!([]));

    let steps = server.get("/v1/history?topic=Door&key=front").await.ok()["Steps"].take();
    assert_eq!(steps[1]["Changes"], json!([{"Path": "open", "Before": false, "After": true}]));
    assert_eq!(steps[2]["Version"]["Deleted"], true);
    assert_contains(&server.run("history Door front", "").await, "open: false -> true");

    assert!(!server.run("export", "").await.contains("\"1234\""));
    let timeline = server.get("/v1/timeline?topic=Door&after=1&limit=1").await.ok();
    assert_eq!(
        timeline["Batches"][0]["Events"][0]["Words"],
        json!({"Subject": "front", "Text": "stands open", "Tone": "warning"})
    );

    database.until_projected().await;
    assert_eq!(database.query("SELECT * FROM annals.projected_openings").await, "2|front");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_projection_fills_from_the_start_and_sets_aside_what_it_fails_on() {
    let (mut earlier, database) = Server::fresh().await;
    let doors = [("front", json!(true)), ("odd", json!("ajar")), ("trapdoor", json!(true)), ("back", json!(true))];
    earlier.append(format!(r#"{{"Events":[{}]}}"#, doors.map(|(key, open)| door(key, "Seen", open)).join(","))).await;
    earlier.stop().await;

    let server = ToyServer::start(&database).await;
    let mut openings = Value::Null;
    until("the new projection has caught up", async || {
        openings = server.get("/v1/views").await.ok().as_array().unwrap().last().unwrap().clone();
        openings["Position"] == 1
    })
    .await;
    assert_eq!(database.query("SELECT door FROM annals.projected_openings ORDER BY 1").await, "back\nfront");
    assert_eq!(openings["SetAside"], 2);
    assert_eq!(openings["LastSetAside"][0], json!({"Position": 1, "Ord": 2, "Error": "the projection panicked"}));
    assert_contains(openings["LastSetAside"][1]["Error"].as_str().unwrap(), "expected a boolean");
}
