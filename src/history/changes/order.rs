//! Keeps the changes of an object in the order in which they were made.
//!
//! One that was read late is dated back, and so could pass those before it that have only the time of their recording.
//! These were made earlier still, and move back with it.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::error::Result;
use crate::views::Statement;

/// A change whose intent may have got another time, and when it was recorded.
#[derive(Serialize)]
pub struct Seen {
    pub position: u64,
    pub ord: usize,
    pub seen: DateTime<Utc>,
}

pub fn keep(changes: impl Iterator<Item = Seen>) -> Result<Statement> {
    Statement::new(include_str!("order.sql"), changes)
}
