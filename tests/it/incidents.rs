//! What changed, who did it, and how to find it.

mod audit;
mod search;
