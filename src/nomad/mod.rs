//! All that annals knows of Nomad. The rest of the code asks its [`family`].

mod changes;
pub mod clock;
pub mod family;
mod identity;
pub mod import;
mod intake;
pub mod past;
pub mod recorder;
mod recover;
mod secrets;
pub mod survey;
pub mod views;
mod words;
