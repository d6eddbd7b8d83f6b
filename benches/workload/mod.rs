//! The events of the benchmarks that need a long log.

use regex::{Captures, Regex};

use crate::support::{CAPTURE, Server};

pub const CAPTURE_EVENTS: usize = 1334;
/// More than the capture's last index.
const CAPTURE_INDEXES: usize = 1000;

/// How many copies make a million events, or `ANNALS_BENCH_EVENTS`.
pub fn copies() -> usize {
    let events: usize = std::env::var("ANNALS_BENCH_EVENTS").map_or(1_000_000, |events| events.parse().unwrap());
    events.div_ceil(CAPTURE_EVENTS)
}

/// The capture as it would go on: each copy has new UUIDs, and higher indexes.
pub struct Workload {
    capture: String,
    changing: Regex,
}

impl Workload {
    pub async fn load() -> Self {
        // An import gives the frames their times.
        let (server, _database) = Server::fresh().await;
        server.run(&["import", "--source=demo", CAPTURE]).await.ok();
        let changing =
            Regex::new(r#"([0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-)[0-9a-f]{12}|(Index":)([1-9]\d*)"#);
        Self { capture: server.run(&["export"]).await.ok(), changing: changing.unwrap() }
    }

    pub fn copy(&self, number: usize) -> String {
        let renew = |found: &Captures<'_>| match found.get(1) {
            Some(start) => format!("{}{number:012x}", start.as_str()),
            None => format!("{}{}", &found[2], found[3].parse::<usize>().unwrap() + number * CAPTURE_INDEXES),
        };
        self.changing.replace_all(&self.capture, renew).into_owned()
    }
}
