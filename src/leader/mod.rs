//! The work that only one server does at a time: [chores](chore) and [recorders](recorder).

pub mod chore;
pub mod recorder;
