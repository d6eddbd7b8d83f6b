//! Running annals: its status, its configuration, its sources, and times as operators give them.

mod reload;
mod retirement;
mod status;
mod times;

use crate::support::*;

/// What the first line of `annals status` says after the version.
async fn verdict(server: &Server) -> String {
    let text = server.run(&["status"]).await.ok();
    text.lines().next().unwrap().splitn(3, ", ").last().unwrap().to_owned()
}

async fn until_verdict(server: &Server, expected: &str) {
    until(&format!("the status is {expected}"), async || verdict(server).await == expected).await;
}

/// An address on which nothing listens.
fn dead_address() -> String {
    format!("http://127.0.0.1:{}", free_ports())
}
