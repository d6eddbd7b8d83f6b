//! The master key, the redaction that keeps other people's secrets out of the log, the
//! encryption of our own, and signatures.

mod key;
mod redact;
mod signer;
mod vault;

pub use self::key::{Fingerprint, MasterKey};
pub use self::redact::{Redactor, Rule};
pub use self::signer::Signer;
pub use self::vault::Vault;
