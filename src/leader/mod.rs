//! The work that only one server does at a time. The [`election`] decides which server that is. It runs
//! [chores](chore) under the [`supervisor`], and [recorders](recorder).

pub mod chore;
pub mod election;
pub mod recorder;
pub mod supervisor;
