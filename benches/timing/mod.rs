//! Times a query in SQL.

use std::time::{Duration, Instant};

use annals::internal::Connection;
use tokio_postgres::SimpleQueryMessage;

/// As `POST /v1/sql` runs queries, but with room to sort, which a plain table needs far more.
pub const SETTINGS: &str = "SET max_parallel_workers_per_gather = 0; SET jit = off; SET work_mem = '256MB'";
/// Each query runs this many times on each side, and its median counts.
pub const ROUNDS: usize = 3;

/// The median time, and the rows.
pub async fn ask(connection: &Connection, schema: &str, sql: &str) -> (Duration, Vec<String>) {
    connection.batch_execute(&format!("SET search_path = {schema}")).await.unwrap();
    let mut runs = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let messages = connection.simple_query(sql).await.unwrap();
        let took = started.elapsed();
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some(format!("{:?}", (0..row.len()).map(|at| row.get(at)).collect::<Vec<_>>()))
            }
            _ => None,
        });
        runs.push((took, rows.collect()));
    }
    runs.sort();
    runs.swap_remove(ROUNDS / 2)
}
