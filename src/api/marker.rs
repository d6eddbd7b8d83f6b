//! What stands where a secret was: `redacted+KEYID+DIGEST`, so that a diff still shows that the value
//! changed. It is valid base64 and a valid login in a URL, so consumers can still decode what held it.

use std::fmt;

/// The whole marker of a server without a master key.
pub const PLAIN: &str = "redacted";
const KEY_ID_DIGITS: usize = 8;
const DIGEST_BYTES: usize = 11;

pub struct Marker<'a> {
    /// Of the master key under which the digest was made.
    pub key_id: &'a str,
    digest: String,
}

impl<'a> Marker<'a> {
    pub fn new(key_id: &'a str, digest: &[u8]) -> Self {
        Self { key_id, digest: hex::encode(&digest[..DIGEST_BYTES]) }
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let (key_id, digest) = text.strip_prefix(PLAIN)?.strip_prefix('+')?.split_once('+')?;
        let is_hex =
            |text: &str, digits| text.len() == digits && text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex(key_id, KEY_ID_DIGITS) && is_hex(digest, 2 * DIGEST_BYTES))
            .then(|| Self { key_id, digest: digest.to_owned() })
    }
}

impl fmt::Display for Marker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PLAIN}+{}+{}", self.key_id, self.digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_annals_would_write_is_a_marker() {
        let written = Marker::new("2826f280", &[0xab; 32]).to_string();
        assert_eq!(Marker::parse(&written).unwrap().to_string(), written);
        assert!(Marker::parse(&written.replace("ab", "AB")).is_none());
    }
}
