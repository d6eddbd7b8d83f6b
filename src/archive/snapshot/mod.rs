//! Snapshots: the log and all state as of one position, in one file. They go through files in both
//! directions, since a save must know its digest before it answers, and a restore must have checked
//! all of a snapshot before it changes anything.

mod format;
mod restore;
mod save;

pub use self::format::{Contents, check_digest, inspect};
pub use self::restore::{Overwrite, restore};
pub use self::save::save;

/// Is told how much of how much is done.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
