//! The typed views of Nomad's objects.

pub mod objects;
