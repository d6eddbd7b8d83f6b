//! What the log says about objects: their [`state`] at a moment, their versions ([`steps`]), how they are
//! doing ([`describe`]), and their events in [`words`] and as a [`histogram`]. [`coverage`] says what such
//! an answer does not know. [`changes`] has what people did and what went wrong, and [`incident`] asks it.
//! [`as_of`] is what the producers' own APIs are answered from, and [`recover`] and [`reveal`] give things back.
//!
//! Nothing here knows any producer. Each producer's [`Family`](family::Family) says what its events mean.

pub mod as_of;
pub mod changes;
pub mod contents;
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
pub mod recover;
pub mod reveal;
pub mod state;
pub mod steps;
mod versions;
mod walk;
pub mod words;

pub use self::walk::{LastVersion, is_short_id};
