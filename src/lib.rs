//! The flight recorder of a cluster: a persistent event log and query server on Postgres.
//!
//! This library is the [`Client`] of an annals server, and the types that it sends and receives.
//! An [`Applier`] changes declarative resources, and a [`Synchronizer`] keeps a copy of one.
//!
//! ```no_run
//! use annals::{Append, Client, Event, Query};
//! use futures_util::TryStreamExt;
//!
//! # async fn example() -> annals::Result<()> {
//! let client = Client::from_env()?;
//! client.append(&Append::new([Event::new("Deploy", "Started", "web")])).await?;
//!
//! // Every Deploy event so far, then each new one, through restarts of the server.
//! let mut batches = client.tail(Query::new().topic("Deploy"));
//! while let Some(batch) = batches.try_next().await? {
//!     println!("{}: {} events", batch.position, batch.events.len());
//! }
//! # Ok(())
//! # }
//! ```

// The client's rooms also hold what only the server and the command line call.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

#[cfg(feature = "server")]
mod acl;
#[cfg(feature = "server")]
mod actions;
mod api;
#[cfg(feature = "server")]
mod archive;
mod backoff;
#[cfg(feature = "server")]
mod cli;
mod client;
#[cfg(feature = "server")]
mod delivery;
mod error;
mod event;
mod filter;
#[cfg(test)]
#[cfg(feature = "server")]
mod fuzz;
#[cfg(feature = "server")]
mod history;
#[cfg(feature = "server")]
mod http;
mod json;
#[cfg(feature = "server")]
mod kubernetes;
#[cfg(feature = "server")]
mod leader;
#[cfg(feature = "server")]
mod log;
mod mutex;
#[cfg(feature = "server")]
mod nomad;
#[cfg(feature = "server")]
mod operator;
#[cfg(feature = "server")]
mod postgres;
#[cfg(feature = "server")]
mod process;
#[cfg(feature = "server")]
mod resources;
#[cfg(feature = "server")]
mod secrets;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod template;
mod tls;
#[cfg(feature = "server")]
mod views;
mod work;

pub use api::answers::Receipt;
pub use api::description::{ComputedStatus, Description, Happening, Phase};
pub use api::resource::Resource;
pub use api::resource::apply::{Applied, Effect, Outcome};
pub use api::resource::change::ChangeKind;
pub use api::resource::id::ResourceId;
pub use api::resource::revision::Revision;
pub use api::state::Moment;
pub use api::status::{Disk, FailingChore, Growth, SourceState, SourceStatus, Status};
pub use api::warning::{Warning, WarningCode};
pub use client::sync::{IntervalPoller, LogPoller, Poller, Reading, Synchronizer, SynchronizerManager};
pub use client::{Applier, Batches, Client};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use event::batch::Batch;
pub use event::frame::{Append, Frame};
pub use event::hash::Hash;
pub use event::names::{topics, types};
pub use event::source::SourceKind;
pub use filter::query::Query;
pub use json::payload::Payload;

/// For this crate's own binary, tests and benchmarks. It is no part of the API, and may change in
/// any release.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod internal {
    pub use crate::api::timeline::{Tone, Words};
    pub use crate::cli::{main, start_server};
    pub use crate::history::family::{Families, Family};
    pub use crate::json::Json;
    pub use crate::log::Log;
    pub use crate::log::erase::ERASED;
    pub use crate::log::objects::{Change, Object, ObjectId, Operation};
    pub use crate::postgres::managed::{Installation, ManagedPostgres};
    pub use crate::postgres::{Connection, Database, Settings};
    pub use crate::secrets::SecretPath;
    pub use crate::server::families::built_in as built_in_families;
    pub use crate::server::projections::built_in as built_in_projections;
    pub use crate::template::Parameters;
    pub use crate::views::{Logged, Projection, Projections, Statement, Table};
}
