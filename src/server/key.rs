//! Finds the master key, and checks that it is this log's.

use std::path::Path;

use crate::error::{Error, Result};
use crate::log::Log;
use crate::secrets::MasterKey;

const FILE_NAME: &str = "master.key";

#[derive(Default)]
pub struct KeyConfig {
    pub given: Option<MasterKey>,
    /// Makes this server's key the log's, in place of another.
    pub replace: bool,
}

/// The key that was given, or else the data directory's, which is made if the log has none yet.
pub async fn load(log: &Log, config: &KeyConfig, data_dir: Option<&Path>) -> Result<Option<MasterKey>> {
    let known = log.key_fingerprint(None).await?.filter(|_| !config.replace);
    let key = match (&config.given, data_dir.map(|directory| directory.join(FILE_NAME))) {
        (Some(key), _) => key.clone(),
        (None, Some(path)) if path.exists() => MasterKey::read(&path)?,
        (None, Some(path)) if known.is_none() => MasterKey::generate(&path)?,
        (None, _) if config.replace => return Err(Error::invalid("--replace-master-key needs the new key")),
        (None, _) => {
            if let Some(known) = known {
                tracing::warn!(
                    "this server lacks the log's master key, {}: give it with --master-key-file",
                    known.id()
                );
            }
            return Ok(None);
        }
    };
    if config.replace {
        log.forget_key().await?;
    }
    match log.key_fingerprint(Some(key.fingerprint())).await? {
        Some(known) if known != key.fingerprint() => {
            let error = Error::conflict(format!(
                "this master key, {}, is not the log's, {}: give that one, or if it is lost, --replace-master-key",
                key.fingerprint().id(),
                known.id()
            ));
            if config.given.is_some() {
                return Err(error);
            }
            // The directory made its key before a snapshot was restored into it. The log must still open.
            tracing::warn!("{FILE_NAME} is not used: {error}");
            Ok(None)
        }
        _ => Ok(Some(key)),
    }
}
