//! Damage to the archive, and what a prune leaves behind.
