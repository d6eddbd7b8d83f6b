//! The commands for consumers, Sinks and Alerts.

pub mod alert;
pub mod consumer;
pub mod sink;
pub mod tail;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;

use crate::api::delivery::Standing;
use crate::event::text::harmless;
use crate::event::time;

/// The position, the lag, and the age of that.
fn cells(Standing { position, lag, lag_seconds, .. }: &Standing) -> [String; 3] {
    let age = time::duration(Duration::from_secs(*lag_seconds));
    [position.to_string(), lag.to_string(), if *lag == 0 { "-".to_owned() } else { age }]
}

fn filter(query: &str) -> String {
    if query.is_empty() { "all".to_owned() } else { harmless(query).into_owned() }
}

fn yes_or_no(holds: bool) -> String {
    if holds { "yes" } else { "no" }.to_owned()
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}
