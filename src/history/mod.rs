//! What the log says about objects: their [`state`] at a moment, their versions ([`steps`]), how they are
//! doing ([`describe`]), and their events in [`words`] and as a [`histogram`].
//!
//! Nothing here knows any producer. Each producer's [`Family`](family::Family) says what its events mean.

pub mod describe;
pub mod families;
pub mod family;
pub mod histogram;
pub mod projection;
pub mod state;
pub mod steps;
mod versions;
mod walk;
pub mod words;
