//! Answers to questions about the log: typed tables that are [projected](project) from it, objects
//! as they were ([`state`], [`history`]), and the users' own [`sql`].

pub mod describe;
pub mod histogram;
pub mod state;
pub mod steps;
pub mod subject;
pub mod words;
