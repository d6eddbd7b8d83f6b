//! Processes that share a key, and take turns at replacing it. Run it in two terminals:
//!
//! ```sh
//! cargo run --example rotate
//! ```

use std::time::Duration;

use annals::{Client, ErrorKind, Resource, SynchronizerManager};
use futures_util::StreamExt;
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};

const NAMESPACE: &str = "default";
const NAME: &str = "signing-key";
const LIFETIME: Duration = Duration::from_secs(3);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let key = SynchronizerManager::new(Client::from_env()?).secret(NAMESPACE, NAME)?;
    key.on_added(announce);
    key.on_modified(announce);
    tokio::spawn(key.errors().for_each(async |error| eprintln!("{error}")));
    key.start().await?;

    loop {
        let seen = key.get();
        let bytes: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| anyhow::anyhow!("no randomness"))?.expose();
        let new = Resource::secret(NAMESPACE, NAME, [("key", bytes)])?;
        let written = match seen {
            None => key.create(new).await,
            Some(old) => {
                tokio::time::sleep(LIFETIME).await;
                // With the old version, only one of the processes succeeds.
                key.update(new.with_version(old.version())).await
            }
        };
        match written {
            Ok(()) => println!("this process made the key"),
            Err(error) if error.is_retryable() => tokio::time::sleep(LIFETIME).await,
            Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound) => _ = key.refresh().await,
            Err(error) => return Err(error.into()),
        }
    }
}

fn announce(secret: &Resource) {
    let fingerprint = digest(&SHA256, &secret.data("key").unwrap_or_default());
    println!("version {}: key {}", secret.version().unwrap_or_default(), hex::encode(&fingerprint.as_ref()[..4]));
}
