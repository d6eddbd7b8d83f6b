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

mod acl;
mod actions;
mod analytics;
mod archive;
mod cli;
mod client;
mod delivery;
mod error;
#[cfg(test)]
mod fuzz;
mod http;
mod log;
mod model;
mod operator;
mod postgres;
mod process;
mod resources;
mod secrets;
mod server;
mod sources;
mod tls;

pub use client::sync::{IntervalPoller, LogPoller, Poller, Reading, Synchronizer, SynchronizerManager};
pub use client::{Applier, Batches, Client};
pub use error::{Error, ErrorKind, Result};
pub use model::answers::{Receipt, SourceState, SourceStatus, Status};
pub use model::batch::Batch;
pub use model::description::{Description, Happening};
pub use model::event::Event;
pub use model::frame::{Append, Frame};
pub use model::hash::Hash;
pub use model::kubernetes::ChangeKind;
pub use model::kubernetes::status::{ComputedStatus, Phase};
pub use model::nomad::{topics, types};
pub use model::payload::Payload;
pub use model::query::Query;
pub use model::resource::Resource;
pub use model::resource::apply::{Applied, Effect, Outcome};
pub use model::resource::id::ResourceId;
pub use model::resource::revision::Revision;
pub use model::source::SourceKind;
pub use model::state::Moment;

/// For this crate's own binary, tests and benchmarks. It is no part of the API, and may change in
/// any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::main;
    pub use crate::log::Log;
    pub use crate::log::objects::{Change, Object, ObjectId, Operation};
    pub use crate::model::kanister::template::Parameters;
    pub use crate::postgres::managed::{Installation, ManagedPostgres};
    pub use crate::postgres::{Connection, Database, Settings};
}
