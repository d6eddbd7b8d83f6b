//! What changed, who did it, and how to find it.

mod audit;
mod changes;
mod guides;
mod play;
mod problems;
mod search;
mod storage;
mod who;
