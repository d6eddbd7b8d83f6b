//! The bodies that the client and the server share.

pub mod acl;
pub mod alert;
pub mod answers;
pub mod audit;
pub mod changes;
pub mod delivery;
pub mod description;
pub mod erasure;
pub mod go;
pub mod incident;
pub mod marker;
pub mod operator;
pub mod problem;
pub mod profile;
pub mod recovery;
pub mod resource;
pub mod snapshot;
pub mod state;
pub mod status;
pub mod table;
pub mod timeline;
pub mod views;
pub mod warning;
