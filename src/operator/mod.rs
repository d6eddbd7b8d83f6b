//! annals's own [`config`]uration, and its [`members`]: the servers that share the database. Nothing
//! here reaches a followed cluster.

pub mod config;
pub mod members;
