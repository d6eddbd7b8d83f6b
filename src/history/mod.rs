//! What the log says about objects: their [`state`] at a moment, their versions ([`steps`]), how they are
//! doing ([`describe`]), and their events in [`words`] and as a [`histogram`]. [`coverage`] says what such
//! an answer does not know. [`changes`] has what people did and what went wrong, and [`incident`] asks it.
//!
//! Nothing here knows any producer. Each producer's [`Family`](family::Family) says what its events mean.

pub mod changes;
pub mod coverage;
pub mod describe;
pub mod edits;
pub mod families;
pub mod family;
pub mod histogram;
pub mod incident;
pub mod names;
pub mod observation;
pub mod projection;
pub mod state;
pub mod steps;
mod versions;
mod walk;
pub mod words;

pub use self::walk::is_short_id;
