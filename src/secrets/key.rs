//! The one key that lives outside the database. Every other key derives from it, by its purpose.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;

use ring::rand::SecureRandom;
use ring::{aead, hkdf, hmac};

use crate::error::{Error, Result};
use crate::event::decode;

const KEY_BYTES: usize = 32;

/// It has no `Debug` and no `Display`, so that it cannot reach a log.
#[derive(Clone)]
pub struct MasterKey([u8; KEY_BYTES]);

/// Tells one key from another, and gives away neither.
#[derive(PartialEq, Eq)]
pub struct Fingerprint(pub Vec<u8>);

impl MasterKey {
    pub fn read(path: &Path) -> Result<Self> {
        let text = File::open(path).and_then(decode::read_text);
        let key = text.map_err(|error| Error::invalid(error.to_string())).and_then(|text| text.parse());
        key.map_err(|error| error.about(format_args!("the master key in {}", path.display())))
    }

    /// Makes a new key, and keeps it durably in a file that only its owner can read.
    pub fn generate(path: &Path) -> Result<Self> {
        let mut bytes = [0; KEY_BYTES];
        ring::rand::SystemRandom::new()
            .fill(&mut bytes)
            .map_err(|_| Error::internal("the system has no randomness"))?;
        let unfinished = path.with_extension("new");
        let write = || {
            _ = fs::remove_file(&unfinished);
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
            writeln!(file, "{}", hex::encode(bytes))?;
            file.sync_all()?;
            fs::rename(&unfinished, path)?;
            File::open(path.with_file_name("."))?.sync_all()
        };
        write().map_err(|error| Error::invalid(format!("cannot write {}: {error}", path.display())))?;
        Ok(Self(bytes))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(hmac::sign(&self.derive("fingerprint"), b"").as_ref().to_vec())
    }

    /// What is derived is stored, so neither this nor any purpose's name may change.
    pub(super) fn derive(&self, purpose: &str) -> hmac::Key {
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, b"annals").extract(&self.0);
        root.expand(&[purpose.as_bytes()], hmac::HMAC_SHA256).expect("one block is not too long").into()
    }

    pub(super) fn cipher(&self, purpose: &str) -> aead::LessSafeKey {
        let bytes = hmac::sign(&self.derive(purpose), b"");
        let key = aead::UnboundKey::new(&aead::CHACHA20_POLY1305, bytes.as_ref());
        aead::LessSafeKey::new(key.expect("a digest is a key's length"))
    }
}

impl Fingerprint {
    /// The short name by which messages and markers tell of the key.
    pub fn id(&self) -> String {
        hex::encode(&self.0[..self.0.len().min(4)])
    }
}

impl FromStr for MasterKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; KEY_BYTES];
        hex::decode_to_slice(text.trim(), &mut bytes)
            .map_err(|_| Error::invalid("must be 64 hex digits, as from `openssl rand -hex 32`"))?;
        Ok(Self(bytes))
    }
}
