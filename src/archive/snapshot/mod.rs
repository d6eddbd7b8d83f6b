//! Snapshots: the log and all state as of one position, in one file. They go through files in both
//! directions, since a save must know its digest before it answers, and a restore must have checked
//! all of a snapshot before it changes anything.

mod format;
mod restore;
mod save;

pub use self::format::{Contents, check_digest, inspect, is_marked, verify};
pub use self::restore::{Overwrite, is_own, restore};
pub use self::save::save;

/// Where they go in a location, unless a run names another path.
pub const FOLDER: &str = "snapshots";
