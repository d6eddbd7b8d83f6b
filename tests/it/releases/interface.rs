//! What each release offered is still offered: its routes, commands, metrics and SQL views.
//!
//! Each of them is flattened to [`Facts`], and today's facts must include every release's.
//! With `ANNALS_RECORD_RELEASE=NAME`, the test first writes those of the `annals` on the `PATH` to that release's
//! folder. `scripts/record-release` runs it so.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;

use serde_json::{Value, json};

use super::{Release, commands, openapi};
use crate::support::*;

/// Lines of the form `subject: property`, such as `annals tail --topic: has the short form -t`.
///
/// A property that starts with `requires` is a demand on the user. A later release may drop a demand, but may add
/// one only to a new subject. It may add any other fact, but drop none.
#[derive(Default)]
pub struct Facts(BTreeSet<String>);

impl Facts {
    pub fn add(&mut self, subject: &str, property: impl Display) {
        self.0.insert(format!("{subject}: {property}"));
    }

    pub fn parse(text: &str) -> Self {
        Self(text.lines().map(str::to_owned).collect())
    }

    fn to_text(&self) -> String {
        self.0.iter().map(|fact| format!("{fact}\n")).collect()
    }

    /// How these facts would break a user of the released ones.
    pub fn breaks(&self, released: &Self) -> Vec<String> {
        let subjects: BTreeSet<_> = released.0.iter().map(|fact| fact.split_once(": ").unwrap().0).collect();
        let gone = released.0.difference(&self.0).filter(|fact| demander(fact).is_none());
        let new = self.0.difference(&released.0).filter(|fact| demander(fact).is_some_and(|it| subjects.contains(it)));
        gone.map(|fact| format!("no longer true: {fact}"))
            .chain(new.map(|fact| format!("new demand: {fact}")))
            .collect()
    }
}

/// The subject of a fact that is a demand.
fn demander(fact: &str) -> Option<&str> {
    fact.split_once(": requires ").map(|(subject, _)| subject)
}

/// Checks that there are exactly these complaints.
#[track_caller]
pub fn assert_breaks(now: &Facts, released: &Facts, expected: &[&str]) {
    assert_eq!(now.breaks(released), expected);
}

/// What one binary offers.
struct Interface {
    openapi: Value,
    commands: Facts,
    metrics: Facts,
    sql: Facts,
}

impl Interface {
    async fn of(program: &str) -> Self {
        let (server, database, _nomad) = busy_server(program).await;
        Self {
            openapi: server.get("/v1/openapi.json").await.ok(),
            commands: commands::facts(program).await,
            metrics: metric_facts(server.get("/metrics").await.text()),
            sql: sql_facts(&database).await,
        }
    }

    fn read(release: &Release) -> Self {
        let facts = |name| Facts::parse(&std::fs::read_to_string(release.path(name)).unwrap());
        Self {
            openapi: gunzip(&release.path("openapi.json.gz")).parse().unwrap(),
            commands: facts("commands.txt"),
            metrics: facts("metrics.txt"),
            sql: facts("sql.txt"),
        }
    }

    /// Fails rather than replace a file.
    fn write(&self, release: &Release) {
        let write =
            |name, bytes: &[u8]| std::fs::File::create_new(release.path(name)).unwrap().write_all(bytes).unwrap();
        write("openapi.json.gz", &gzip(self.openapi.to_string().as_bytes()));
        write("commands.txt", self.commands.to_text().as_bytes());
        write("metrics.txt", self.metrics.to_text().as_bytes());
        write("sql.txt", self.sql.to_text().as_bytes());
    }

    fn breaks(&self, released: &Self) -> Vec<String> {
        let pairs = [
            (&openapi::facts(&self.openapi), &openapi::facts(&released.openapi)),
            (&self.commands, &released.commands),
            (&self.metrics, &released.metrics),
            (&self.sql, &released.sql),
        ];
        assert!(pairs.iter().all(|(_, released)| !released.0.is_empty()));
        pairs.iter().flat_map(|(now, released)| now.breaks(released)).collect()
    }
}

/// The metrics that may have no value until the leader has done some work. A metric shows its labels only with a value.
const LATE_METRICS: [&str; 17] = [
    "chore_failing",
    "chore_failures_total",
    "consumer_lag_batches",
    "consumer_lag_seconds",
    "http_requests_total",
    "projected_position",
    "projection_position",
    "projection_set_aside_total",
    "sink_failures",
    "sink_lag_batches",
    "sink_lag_seconds",
    "source_buffered_bytes",
    "source_errors_total",
    "source_gaps_total",
    "source_lag_seconds",
    "source_last_index",
    "source_up",
];

/// A server with a source, a consumer and a Sink, once each of its metrics has a value.
async fn busy_server(program: &str) -> (Server, TestDatabase, impl Sized) {
    let (database, mut nomad, receiver) =
        (TestDatabase::new().await, ScriptedNomad::start().await, Receiver::start().await);
    let source = format!("--nomad=prod={}", nomad.url);
    let server =
        Server::start(&mut annals_at(program, &["serve", "--database-url", database.url.as_str(), &source])).await;
    let subscription = nomad.subscription(0).await;
    subscription.job(10, "web");
    server.put("/v1/consumers/audit").await.ok();
    server.post("/v1/resources", receiver.sink("hook", json!({"query": "topic=Nothing"}))).await.ok();
    for name in LATE_METRICS.map(|name| format!("annals_{name}")) {
        until(&format!("there is a metric {name}"), async || {
            server.get("/metrics").await.text().lines().any(|line| line.split(['{', ' ']).next() == Some(&name))
        })
        .await;
    }
    (server, database, (nomad, subscription, receiver))
}

/// Each metric's type, and each series' name and labels, from the text of OpenMetrics.
fn metric_facts(text: &str) -> Facts {
    let (mut facts, label) = (Facts::default(), regex::Regex::new(r#"(\w+)="(?:[^"\\]|\\.)*""#).unwrap());
    for line in text.lines() {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            facts.add(name, format!("has the type {kind}"));
        } else if !line.starts_with('#') {
            let name = line.split(['{', ' ']).next().unwrap();
            facts.add(name, "is a series");
            label.captures_iter(line).for_each(|found| facts.add(name, format!("has the label {}", &found[1])));
        }
    }
    facts
}

/// The columns of the schema's views, which are all that users are granted. Its tables and functions are the server's.
async fn sql_facts(database: &TestDatabase) -> Facts {
    let sql = "SELECT format('annals.%s.%s: has the type %s', relname, attname, format_type(atttypid, atttypmod))
               FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
               WHERE relnamespace = 'annals'::regnamespace AND relkind = 'v' AND attnum > 0";
    Facts::parse(&database.query(sql).await)
}

#[tokio::test]
async fn what_each_release_offered_is_still_offered() {
    if let Ok(name) = std::env::var("ANNALS_RECORD_RELEASE") {
        Interface::of("annals").await.write(&Release::named(&name));
    }
    let now = Interface::of(env!("CARGO_BIN_EXE_annals")).await;
    for release in Release::all() {
        let breaks = now.breaks(&Interface::read(&release));
        assert!(breaks.is_empty(), "since {}:\n{}", release.name(), breaks.join("\n"));
    }
}

#[test]
fn a_metric_that_is_removed_or_retyped_is_found() {
    const TEXT: &str = "# HELP lag How far behind\n# TYPE lag gauge\nlag{sink=\"a\"} 1\n# EOF\n";
    let check =
        |from, to, expected| assert_breaks(&metric_facts(&TEXT.replace(from, to)), &metric_facts(TEXT), expected);
    check("How far behind", "Other words", &[]);
    check("\"a\"} 1", "\"b\",more=\"c\"} 2\n# TYPE new gauge\nnew 0", &[]);
    check("gauge", "counter", &["no longer true: lag: has the type gauge"]);
    check("sink=", "name=", &["no longer true: lag: has the label sink"]);
    check("lag{sink=\"a\"} 1\n", "", &["no longer true: lag: has the label sink", "no longer true: lag: is a series"]);
}

#[tokio::test]
async fn a_column_that_is_removed_or_retyped_is_found() {
    let database = TestDatabase::new().await;
    let with = async |sql: &str| {
        database.execute(&format!("DROP SCHEMA IF EXISTS annals CASCADE; CREATE SCHEMA annals; {sql}")).await;
        sql_facts(&database).await
    };
    let released = with("CREATE VIEW annals.v AS SELECT 1 AS a, 'x' AS b").await;
    let (a, b) = ("no longer true: annals.v.a: has the type integer", "no longer true: annals.v.b: has the type text");
    for (sql, expected) in [
        ("CREATE VIEW annals.v AS SELECT 2 AS a, 'y' AS b, 3 AS c; CREATE VIEW annals.w AS SELECT 1 AS a", &[][..]),
        ("CREATE VIEW annals.v AS SELECT 1 AS a", &[b]),
        ("CREATE VIEW annals.v AS SELECT 1::bigint AS a, 'x' AS b", &[a]),
        ("CREATE VIEW annals.w AS SELECT 1 AS a, 'x' AS b", &[a, b]),
        ("CREATE TABLE annals.v (a integer, b text)", &[a, b]),
    ] {
        assert_breaks(&with(sql).await, &released, expected);
    }
}
