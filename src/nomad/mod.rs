//! All that annals knows of Nomad.

pub mod clock;
pub mod recorder;
pub mod survey;
pub mod views;
pub mod words;
