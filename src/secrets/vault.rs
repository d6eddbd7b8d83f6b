//! Encrypts the values of Secrets, each by itself, so that changing one needs none of the others.

use ring::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use super::{Fingerprint, MasterKey};
use crate::api::marker::Marker;
use crate::error::{Error, Result};

/// Starts what is stored: ChaCha20-Poly1305, with the nonce before the text.
const FORMAT: u8 = 1;

/// Each method takes the value's `place`, which names the Secret and the key. What was made for one
/// place is of no use at another.
pub struct Vault {
    cipher: LessSafeKey,
    digests: hmac::Key,
    pub fingerprint: Fingerprint,
    key_id: String,
}

impl Vault {
    pub fn new(key: &MasterKey) -> Self {
        let (digests, fingerprint) = (key.derive("secret markers"), key.fingerprint());
        Self { cipher: key.cipher("secret values"), digests, key_id: fingerprint.id(), fingerprint }
    }

    /// The same for the same value, and no help in guessing it.
    pub fn marker(&self, place: &str, value: &str) -> String {
        let digest = hmac::sign(&self.digests, format!("{place}\0{value}").as_bytes());
        Marker::new(&self.key_id, digest.as_ref()).to_string()
    }

    pub fn seal(&self, place: &str, value: &str) -> Result<Vec<u8>> {
        let (mut nonce, mut text) = ([0; NONCE_LEN], value.as_bytes().to_vec());
        (SystemRandom::new().fill(&mut nonce))
            .and_then(|()| {
                self.cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(place), &mut text)
            })
            .map_err(|_| Error::internal("cannot encrypt: the system has no randomness"))?;
        Ok([&[FORMAT][..], &nonce, &text].concat())
    }

    /// Returns `None` unless this key sealed it for this place.
    pub fn open(&self, place: &str, sealed: &[u8]) -> Option<String> {
        let (nonce, text) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let mut text = text.to_vec();
        let value =
            self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(place), &mut text).ok()?;
        str::from_utf8(value).ok().map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vault(digit: &str) -> Vault {
        Vault::new(&digit.repeat(64).parse().unwrap())
    }

    #[test]
    fn a_value_opens_only_with_its_key_and_at_its_place() {
        let sealed = vault("1").seal("a", "value").unwrap();
        assert_eq!(vault("1").open("a", &sealed).as_deref(), Some("value"));
        assert_eq!([vault("1").open("b", &sealed), vault("2").open("a", &sealed)], [None, None]);
        assert_ne!(sealed, vault("1").seal("a", "value").unwrap());
        assert_ne!(vault("1").marker("a", "value"), vault("1").marker("b", "value"));
    }

    #[test]
    fn what_was_stored_always_opens() {
        let sealed = hex::decode("01000102030405060708090a0b0f988083e98ffdb4325209a75c0f5fba9eeaa0cb7a").unwrap();
        assert_eq!(vault("1").open("a", &sealed).as_deref(), Some("value"));
        assert_eq!(vault("1").marker("a", "value"), "redacted+2826f280+4b6b1dca2e6f855b5b5aa5");
    }
}
