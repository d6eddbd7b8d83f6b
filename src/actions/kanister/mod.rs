//! Kanister's Blueprint and ActionSet with its JSON names, and annals's own Schedule.
//! `docs/reference/blueprints.md` describes them to users.

pub mod action_set;
pub mod blueprint;
pub mod call;
pub mod kube_call;
pub mod schedule;
