//! The master key, and the redaction that keeps other people's secrets out of the log.

mod key;
mod redact;

pub use self::key::{Fingerprint, MasterKey};
pub use self::redact::{Redactor, Rule};
