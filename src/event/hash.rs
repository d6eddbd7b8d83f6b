//! The hash chain. `docs/reference/format.md` specifies it, and stored logs depend on every byte.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use super::batch::Batch;
use super::{Event, time};
use crate::error::{Error, Result};
use crate::json::payload::Payload;

const VERSION: u8 = 1;

/// A SHA-256 digest, written as 64 hex digits. The default, all zeros, comes before position 1.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, pattern = "^[0-9a-f]{64}$")]
pub struct Hash([u8; 32]);

impl Hash {
    /// The digest's 32 bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::from_digest(ring::digest::digest(&SHA256, bytes))
    }

    fn from_digest(digest: ring::digest::Digest) -> Self {
        Self(digest.as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    pub(crate) fn from_stored(bytes: &[u8]) -> Result<Self> {
        bytes.try_into().map(Self).map_err(|_| Error::internal("the database holds a hash that is not 32 bytes long"))
    }
}

/// Hashes a list of fields, each after its length, so that no two lists give the same input.
pub struct Hasher(Context);

impl Hasher {
    /// Starts the hash that follows `previous` in a chain.
    pub fn after(previous: Hash) -> Self {
        let mut context = Context::new(&SHA256);
        context.update(&[VERSION]);
        context.update(&previous.0);
        Self(context)
    }

    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.0.update(&(bytes.len() as u64).to_be_bytes());
        self.0.update(bytes);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.field(number.to_string())
    }

    pub fn finish(self) -> Hash {
        Hash::from_digest(self.0.finish())
    }
}

/// What a batch's hash covers, apart from its events.
#[derive(Clone, Copy)]
pub struct Header<'a> {
    pub prev_hash: Hash,
    pub position: u64,
    pub source: &'a str,
    pub epoch: u32,
    pub index: u64,
    pub time: DateTime<Utc>,
    pub recorded_at: DateTime<Utc>,
    pub system: bool,
    pub actor: &'a str,
}

impl Header<'_> {
    /// The batch's hash. Payloads enter as digests, so that the long part of the work can be done
    /// before the batch has a position.
    pub fn hash<'e>(&self, events: impl ExactSizeIterator<Item = (&'e Event, Hash)>) -> Hash {
        let mut hasher = Hasher::after(self.prev_hash);
        hasher.number(self.position).field(self.source).number(self.epoch.into()).number(self.index);
        hasher.field(time::format(self.time)).field(time::format(self.recorded_at));
        hasher.field(if self.system { "true" } else { "false" }).field(self.actor);
        hasher.number(events.len() as u64);
        for (event, payload_digest) in events {
            hasher.field(&event.topic).field(&event.kind).field(&event.key).field(&event.namespace);
            match &event.filter_keys {
                None => hasher.field("null"),
                Some(keys) => keys.iter().fold(hasher.number(keys.len() as u64), Hasher::field),
            };
            hasher.number(self.index).field(payload_digest.0);
        }
        hasher.finish()
    }
}

impl Batch {
    /// Whether [`hash`](Self::hash) is right for the other fields. It covers every event, so a
    /// batch that a filter has thinned out fails.
    pub fn is_intact(&self) -> bool {
        let events = self.events.iter().map(|event| (event, event.payload_digest()));
        // The hash does not cover what stands beside a digest.
        let is_covered = |event: &Event| event.erased.is_none() || event.payload.as_str() == "null";
        self.events.iter().all(|event| event.index == self.index && is_covered(event))
            && self.header().hash(events) == self.hash
    }

    /// Gives each event its payload, from the text that a table holds of it. Fails if one is not JSON.
    ///
    /// If the batch's hash holds for these texts, they are what an append has checked, and need no second parse.
    #[expect(unsafe_code, reason = "see `Payload::from_verified`")]
    pub(crate) fn with_stored_payloads(self, texts: Vec<String>) -> Result<Self> {
        let digests = texts.iter().map(|text| Hash::of(text.as_bytes()));
        let is_verified = !self.partial && self.header().hash(self.events.iter().zip(digests)) == self.hash;
        let events = self.events.into_iter().zip(texts).map(|(event, text)| match is_verified {
            // SAFETY: the hash covers the text's digest, and annals hashes only payloads.
            true => Ok(event.with_payload(unsafe { Payload::from_verified(text) })),
            false => event.with_stored_payload(text, Payload::from_stored),
        });
        Ok(Self { events: events.collect::<Result<_>>()?, ..self })
    }

    pub(crate) fn header(&self) -> Header<'_> {
        let Self { prev_hash, position, epoch, index, time, recorded_at, system, .. } = *self;
        Header {
            prev_hash,
            position,
            source: &self.source,
            epoch,
            index,
            time,
            recorded_at,
            system,
            actor: &self.actor,
        }
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Hash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| Error::invalid("must be 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
