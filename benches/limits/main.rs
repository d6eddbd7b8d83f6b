//! Hostile events and clients beside well-behaved ones, and reads among ten times as much.
//! `docs/internals/performance.md` has the method.
//!
//! Arguments choose a part, `hostile` or `growth`, or the hostile cases whose names contain them.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bystanders;
mod cases;
mod growth;
mod hostile;
#[path = "../process/mod.rs"]
mod process;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let wants = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    for case in cases::ALL {
        if wants("hostile") || named.iter().any(|name| case.name.contains(name)) {
            hostile::run(case).await;
        }
    }
    if wants("growth") {
        growth::run().await;
    }
}

/// In milliseconds.
fn percentile(times: &[std::time::Duration], percent: usize) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted.get(sorted.len() * percent / 100).map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0)
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}
