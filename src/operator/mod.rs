//! annals's own [`config`]uration, and its [`members`]: the servers that share the database. Nothing
//! here reaches a recorded cluster.

pub mod changes;
pub mod config;
pub mod members;
