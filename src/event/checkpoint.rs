//! A signed statement of what the log was. `docs/reference/format.md` specifies it.

use chrono::{DateTime, Utc};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::hash::Hash;
use super::time;

/// Says that the log had this hash at this position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Checkpoint {
    #[serde(rename = "LogID")]
    pub log_id: uuid::Uuid,
    pub position: u64,
    pub hash: Hash,
    /// When it was signed.
    #[serde(serialize_with = "time::serialize")]
    pub time: DateTime<Utc>,
    /// Of the master key that the signing key derives from.
    #[serde(rename = "KeyID")]
    pub key_id: String,
    /// Ed25519's, in hex.
    pub public_key: String,
    /// In hex.
    pub signature: String,
}

impl Checkpoint {
    /// What is signed.
    pub fn message(&self) -> String {
        let Self { log_id, position, hash, time, key_id, .. } = self;
        format!("annals checkpoint 1\n{log_id}\n{position}\n{hash}\n{}\n{key_id}\n", time::format(*time))
    }

    /// Whether the signature is that of its own public key.
    pub fn is_signed(&self) -> bool {
        let [Ok(key), Ok(signature)] = [&self.public_key, &self.signature].map(hex::decode) else { return false };
        UnparsedPublicKey::new(&ED25519, key).verify(self.message().as_bytes(), &signature).is_ok()
    }
}
