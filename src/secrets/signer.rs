//! Signs checkpoints.

use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};

use super::MasterKey;
use crate::event::batch::Cursor;
use crate::event::checkpoint::Checkpoint;
use crate::event::time;

pub struct Signer {
    pair: Ed25519KeyPair,
    key_id: String,
}

impl Signer {
    pub fn new(key: &MasterKey) -> Self {
        let seed = hmac::sign(&key.derive("checkpoints"), b"");
        let pair = Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).expect("a digest is a seed's length");
        Self { pair, key_id: key.fingerprint().id() }
    }

    pub fn sign(&self, log_id: uuid::Uuid, Cursor { position, hash }: Cursor) -> Checkpoint {
        let (key_id, public_key) = (self.key_id.clone(), hex::encode(self.pair.public_key()));
        let unsigned =
            Checkpoint { log_id, position, hash, time: time::now(), key_id, public_key, signature: String::new() };
        Checkpoint { signature: hex::encode(self.pair.sign(unsigned.message().as_bytes())), ..unsigned }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_key_always_gives_the_same_public_key() {
        let checkpoint = Signer::new(&"1".repeat(64).parse().unwrap()).sign(uuid::Uuid::nil(), Cursor::default());
        assert_eq!(checkpoint.public_key, "f9eccaa1093b087783cd55878d3f3043a5a9dff756546423fc8b0347178b8bf9");
        assert!(checkpoint.is_signed() && !Checkpoint { position: 1, ..checkpoint }.is_signed());
    }
}
