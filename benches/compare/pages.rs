//! Whether the first page of an answer takes longer in a log that is ten times as long.

use std::fmt::Write;
use std::time::Instant;

use chrono::{DateTime, SecondsFormat};

use crate::events::Events;
use crate::support::{Server, TestDatabase, position};
use crate::{Target, median, milliseconds};

const LENGTHS: [usize; 2] = [500_000, 5_000_000];
const REQUEST_EVENTS: usize = 10_000;
const TRIES: usize = 101;
const RARE_EVENTS: usize = 10;

/// Makes a query from the index at which it may start.
type Query = fn(usize) -> String;

struct Filled {
    server: Server,
    length: usize,
    _lease: annals::internal::Connection,
    _database: TestDatabase,
}

pub async fn run(events: &Events) {
    let logs = [fill(events, LENGTHS[0]).await, fill(events, LENGTHS[1]).await];
    println!("\nThe first page of 100 among {events}\n{:10}  {:>10}  {:>10}", "ms at", LENGTHS[0], LENGTHS[1]);
    let questions: [(&str, Query, usize); 4] = [
        ("a rare key", |_| "topic=*:rare".to_owned(), RARE_EVENTS),
        ("a hot key", |_| "topic=*:hot".to_owned(), 100),
        ("an index", |start| format!("source=local&index={start}"), 100),
        ("a time", |start| format!("since={}", time_of(start)), 100),
    ];
    for (name, query, expected) in questions {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..TRIES {
            let percent = fastrand::usize(50..100);
            for (log, times) in logs.iter().zip(&mut times) {
                let started = Instant::now();
                let answer = log.server.get(&format!("/v1/events?{}", query(log.length / 100 * percent))).await;
                times.push(milliseconds(started.elapsed()));
                assert_eq!(answer.ok()["Batches"].as_array().unwrap().len(), expected, "{name}");
            }
        }
        let [short, long] = times.map(|times| median(&times));
        println!("{name:10}  {short:>10.1}  {long:>10.1}");
        Target::AtMost(2.0).judge("times as long", long / short);
    }
}

/// One event a second.
fn time_of(index: usize) -> String {
    DateTime::from_timestamp(1_700_000_000 + index as i64, 0).unwrap().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The rare key is spread over the whole log, and the hot one is on every tenth event.
async fn fill(events: &Events, length: usize) -> Filled {
    let (server, database) = Server::fresh().await;
    let lease = database.hold_lease().await;
    for first in (0..length).step_by(REQUEST_EVENTS) {
        let mut body = String::new();
        for index in first + 1..=first + REQUEST_EVENTS {
            let mut event = events.next();
            match index {
                _ if index % (length / RARE_EVENTS) == 1 => event.key = "rare".to_owned(),
                _ if index % 10 == 0 => event.key = "hot".to_owned(),
                _ => {}
            }
            writeln!(body, r#"{{"Time":"{}","Events":[{event}]}}"#, time_of(index)).unwrap();
        }
        assert_eq!(position(&server.append(body).await) as usize, first + REQUEST_EVENTS);
    }
    database.execute("VACUUM ANALYZE").await;
    Filled { server, length, _lease: lease, _database: database }
}
