//! Prints each allocation that has failed, and then each that fails, through restarts of the server.
//!
//! ```sh
//! cargo run --example tail
//! ```

use annals::{Client, Query, topics};
use futures_util::TryStreamExt;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Payload {
    allocation: Allocation,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Allocation {
    name: String,
    node_name: String,
}

#[tokio::main]
async fn main() -> annals::Result<()> {
    let query = Query::new().topic(topics::ALLOCATION).filter(r#"Payload.Allocation.ClientStatus == "failed""#)?;
    let mut batches = Client::from_env()?.tail(query);
    while let Some(batch) = batches.try_next().await? {
        for event in &batch.events {
            let Payload { allocation } = event.payload.parse()?;
            println!("position {}: {} failed on {}", batch.position, allocation.name, allocation.node_name);
        }
    }
    Ok(())
}
