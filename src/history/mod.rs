//! What the log says about objects: their [`state`] at a moment, their versions ([`steps`]), how they are
//! doing ([`describe`]), and their events in [`words`] and as a [`histogram`]. [`coverage`] says what such
//! an answer does not know.
//!
//! Nothing here knows any producer. Each producer's [`Family`](family::Family) says what its events mean.

pub mod coverage;
pub mod describe;
pub mod families;
pub mod family;
pub mod histogram;
pub mod names;
pub mod projection;
pub mod state;
pub mod steps;
mod versions;
mod walk;
pub mod words;

pub use self::walk::is_short_id;
