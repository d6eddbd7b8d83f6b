//! A week of a Nomad cluster: the capture again and again, each time with new ids and later times.

use std::collections::HashMap;
use std::fmt::Write;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use regex::Regex;

use crate::support::{CAPTURE, Server};

/// A little more than the capture lasts.
const COPY_TIME: TimeDelta = TimeDelta::minutes(15);
/// More than the capture's last index.
const COPY_INDEXES: u64 = 1000;
/// When the first copy starts.
pub const START: &str = "2026-11-01T00:00:00Z";

/// What follows a piece of text that never changes.
enum Value {
    /// The number of a UUID among the capture's.
    Id(usize),
    Index(u64),
    Nanos(i64),
    Time(DateTime<Utc>),
    End,
}

pub struct Week {
    pieces: Vec<(String, Value)>,
    ids: usize,
    captured_at: DateTime<Utc>,
}

impl Week {
    pub async fn load() -> Self {
        // An import gives the frames their times.
        let (server, _database) = Server::fresh().await;
        server.run(&["import", "--source=demo", CAPTURE]).await.ok();
        let capture = server.run(&["export"]).await.ok();
        let changing =
            r#"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|Index":([1-9]\d*)|(179\d{16})|(2026-12-25T[\d:.]+Z)"#;
        let (mut pieces, mut ids, mut end) = (Vec::new(), HashMap::new(), 0);
        for found in Regex::new(changing).unwrap().captures_iter(&capture) {
            let (kind, text) = (1..=4).find_map(|kind| Some((kind, found.get(kind)?))).unwrap();
            let known = ids.len();
            let value = match kind {
                1 => Value::Id(*ids.entry(text.as_str()).or_insert(known)),
                2 => Value::Index(text.as_str().parse().unwrap()),
                3 => Value::Nanos(text.as_str().parse().unwrap()),
                _ => Value::Time(text.as_str().parse().unwrap()),
            };
            pieces.push((capture[end..text.start()].to_owned(), value));
            end = text.end();
        }
        pieces.push((capture[end..].to_owned(), Value::End));
        Self { pieces, ids: ids.len(), captured_at: "2026-12-25T05:27:00Z".parse().unwrap() }
    }

    pub fn copy(&self, number: usize) -> String {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let ids = Vec::from_iter((0..self.ids).map(|_| uuid::Uuid::from_u128(random.u128(..)).to_string()));
        let start = START.parse::<DateTime<Utc>>().unwrap() + COPY_TIME * number as i32;
        let shift = start - self.captured_at + TimeDelta::nanoseconds(random.i64(0..1_000_000_000));
        let mut copy = String::new();
        for (text, value) in &self.pieces {
            copy += text;
            match value {
                Value::Id(id) => copy += &ids[*id],
                Value::Index(index) => write!(copy, "{}", index + number as u64 * COPY_INDEXES).unwrap(),
                Value::Nanos(nanos) => write!(copy, "{}", nanos + shift.num_nanoseconds().unwrap()).unwrap(),
                Value::Time(time) => copy += &(*time + shift).to_rfc3339_opts(SecondsFormat::AutoSi, true),
                Value::End => {}
            }
        }
        copy
    }
}
