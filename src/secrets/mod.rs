//! The master key, the redaction that keeps other people's secrets out of the log, the
//! encryption of our own, and signatures. Redaction is only the mechanism: each family says where its
//! secrets are.

mod key;
mod path;
mod place;
mod redact;
pub mod seal;
mod signer;
mod vault;

pub use self::key::{Fingerprint, MasterKey};
pub use self::path::SecretPath;
pub use self::redact::{Redactor, SecretPaths};
pub use self::signer::Signer;
pub use self::vault::Vault;
