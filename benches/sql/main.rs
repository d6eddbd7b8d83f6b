//! SQL on all of history, against its targets. `docs/internals/performance.md` has the method.
//!
//! An argument names the one part to run: `history` or `appends`. `ANNALS_BENCH_EVENTS` changes the size. The database
//! is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod appends;
mod events;
mod history;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
#[path = "../timing/mod.rs"]
mod timing;
#[path = "../verdict/mod.rs"]
mod verdict;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named = std::env::args().skip(1).find(|argument| argument != "--bench");
    assert!(matches!(named.as_deref(), None | Some("history" | "appends")), "the parts are history and appends");
    if named.as_deref() != Some("history") {
        appends::run().await;
    }
    if named.as_deref() != Some("appends") {
        history::run().await;
    }
}
