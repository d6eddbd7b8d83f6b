//! How quickly kubectl's lists of a past moment answer, in a cluster of 150,000 Pods with a million versions, and how
//! much memory a whole list takes. `docs/internals/performance.md` has the method.
//!
//! `ANNALS_BENCH_EVENTS` changes the size. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod process;
#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod verdict;

use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use reqwest::Method;
use serde_json::{Value, json};

use self::support::{Answer, INCIDENT, Server, TestDatabase};
use self::verdict::Target;

const ROUNDS: usize = 5;
const START: &str = "2026-12-25T00:00:00Z";
const PODS_IN_A_NAMESPACE: usize = 500;
const PODS_ON_A_NODE: usize = 30;
const FRAMES_IN_A_REQUEST: usize = 2000;
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// A cluster that is listed, and then has its Pods changed and replaced at random for a day.
struct Cluster {
    versions: usize,
    /// How often the Pod in each place has been replaced.
    generations: Vec<usize>,
    /// A real Pod's frame, with words in capitals for what differs.
    template: String,
    written: usize,
}

impl Cluster {
    fn new(versions: usize) -> Self {
        let frames = support::frames(&support::gunzip(INCIDENT));
        let is_running = |event: &&Value| event["Topic"] == "Pod" && event["Payload"]["status"]["phase"] == "Running";
        let mut pod = frames.iter().flat_map(support::events).find(is_running).unwrap()["Payload"].clone();
        let metadata = json!({"name": "NAME", "namespace": "SPACE", "uid": "uid-NAME", "resourceVersion": "NUMBER"});
        json_patch::merge(&mut pod, &json!({"metadata": metadata, "spec": {"nodeName": "NODE"}}));
        let event = json!({"Topic": "Pod", "Type": "CHANGE", "Key": "NAME", "Namespace": "SPACE", "Payload": pod});
        let template = format!("{}\n", json!({"Time": "MOMENT", "Events": [event]}));
        Self { versions, generations: vec![0; versions * 15 / 100], template, written: 0 }
    }

    /// The time by which this share of the versions was written.
    fn time(share: f64) -> String {
        let time = START.parse::<DateTime<Utc>>().unwrap() + TimeDelta::milliseconds((share * 86_400_000.0) as i64);
        time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
    }

    fn write(&mut self, place: usize, change: &str) -> String {
        self.written += 1;
        let values = [
            ("NAME", format!("app-{}-{place:06}-{}", place % 50, self.generations[place])),
            ("SPACE", format!("team-{:03}", place / PODS_IN_A_NAMESPACE)),
            ("NODE", format!("node-{}", place % (self.generations.len() / PODS_ON_A_NODE))),
            ("NUMBER", self.written.to_string()),
            ("CHANGE", change.to_owned()),
            ("MOMENT", Self::time(self.written as f64 / self.versions as f64)),
        ];
        values.iter().fold(self.template.clone(), |frame, (word, value)| frame.replace(word, value))
    }

    /// One change in five is a replacement.
    fn step(&mut self, rng: &mut fastrand::Rng) -> String {
        if self.written < self.generations.len() {
            return self.write(self.written, "Added");
        }
        let place = rng.usize(..self.generations.len());
        if rng.u8(..5) > 0 {
            return self.write(place, "Modified");
        }
        let deletion = self.write(place, "Deleted");
        self.generations[place] += 1;
        deletion + &self.write(place, "Added")
    }
}

async fn fill(database: &TestDatabase, cluster: &mut Cluster) {
    let mut server = Server::on(&database.url, &[]).await;
    let (started, mut rng) = (Instant::now(), fastrand::Rng::with_seed(1));
    while cluster.written < cluster.versions {
        let frames = String::from_iter((0..FRAMES_IN_A_REQUEST).map(|_| cluster.step(&mut rng)));
        server.post("/v1/events?source=prod", frames).await.ok();
    }
    let behind = format!("SELECT min(position) < {} FROM annals.projections", cluster.written);
    while database.query(&behind).await == "t" {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    server.stop().await;
    database.execute("VACUUM ANALYZE").await;
    let index = database
        .query("SELECT sum(pg_relation_size(oid)) FROM pg_class WHERE relname LIKE 'projected_versions_kubernetes%'")
        .await;
    println!(
        "{} versions of {} bytes, and {} Pods at a time, in {:.0?}. The indexes take {} bytes a version.\n",
        cluster.written,
        cluster.template.len(),
        cluster.generations.len(),
        started.elapsed(),
        index.parse::<usize>().unwrap() / cluster.written,
    );
}

/// The median and the longest time in milliseconds, and the rows.
async fn measure(server: &Server, route: &str) -> (f64, f64, usize) {
    let (mut times, mut rows) = (Vec::new(), 0);
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let answer = Answer::of(server.request(Method::GET, route).header("Accept", TABLE)).await;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
        rows = answer.ok()["rows"].as_array().unwrap().len();
    }
    times.sort_by(f64::total_cmp);
    (times[ROUNDS / 2], times[ROUNDS - 1], rows)
}

/// Returns how many Pods the list has.
async fn list_all(server: &Server) -> usize {
    const ITEM: &str = r#""kind":"Pod""#;
    let mut response = server.request(Method::GET, "/v1/kubernetes/prod/now/api/v1/pods").send().await.unwrap();
    let (mut count, mut rest) = (0, Vec::new());
    while let Some(chunk) = response.chunk().await.unwrap() {
        rest.extend_from_slice(&chunk);
        count += memchr::memmem::find_iter(&rest, ITEM).count();
        rest.drain(..rest.len().saturating_sub(ITEM.len() - 1));
    }
    count
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let versions = std::env::var("ANNALS_BENCH_EVENTS").map_or(1_000_000, |count| count.parse().unwrap());
    let (database, mut cluster) = (TestDatabase::new().await, Cluster::new(versions));
    fill(&database, &mut cluster).await;
    let server = Server::on(&database.url, &[]).await;

    let middle = cluster.generations.len() / PODS_IN_A_NAMESPACE / 2;
    let lists = [
        ("a first page", "pods?limit=500".to_owned()),
        ("one namespace", format!("namespaces/team-{middle:03}/pods")),
        ("one node", "pods?fieldSelector=spec.nodeName=node-7".to_owned()),
    ];
    println!("{:16}  {:>14}  {:>9}  {:>10}  {:>5}", "a Table of", "at % of the day", "median ms", "longest ms", "rows");
    let mut slowest = Vec::new();
    for (name, path) in &lists {
        let mut medians = Vec::new();
        for share in [0.0, 0.0002, 0.006, 0.1, 0.5, 0.9, 1.1] {
            let (median, longest, rows) =
                measure(&server, &format!("/v1/kubernetes/prod/{}/api/v1/{path}", Cluster::time(share))).await;
            println!("{name:16}  {:>15.2}  {median:>9.0}  {longest:>10.0}  {rows:>5}", share * 100.0);
            medians.push(median);
        }
        slowest.push((name, medians.into_iter().fold(0.0, f64::max)));
    }

    let started = Instant::now();
    assert_eq!(list_all(&server).await, cluster.generations.len());
    println!("\nAll Pods, whole and in one answer: {:.1?}.\n", started.elapsed());
    for (name, median) in &slowest[..2] {
        Target::AtMost(200.0).judge(&format!("ms for {name}, at the slowest moment"), *median);
    }
    Target::AtMost(300.0).judge("MB of the server at its peak", process::peak_megabytes(&server) as f64);
}
