//! Recording other systems, which only the leader does. Whatever is recorded goes through a
//! [`buffer`] into a source of its own, and its follower keeps a [`status`].

mod buffer;
mod follow;
pub mod kubernetes;
pub mod nomad;
mod status;

pub use self::follow::{Cluster, Post};
pub use self::status::Metrics;
