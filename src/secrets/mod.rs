//! The master key, the redaction that keeps other people's secrets out of the log, and the
//! encryption of our own.

mod key;
mod redact;
mod vault;

pub use self::key::{Fingerprint, MasterKey};
pub use self::redact::{Redactor, Rule};
pub use self::vault::Vault;
