//! Recording other systems, which only the leader does. Whatever is recorded goes through a
//! [`buffer`] into a source of its own, and its follower keeps a [`status`].

pub mod buffer;
pub mod follow;
pub mod status;

pub use self::follow::{Cluster, RecorderContext};
pub use self::status::Metrics;
