//! All that annals knows of Kubernetes. The rest of the code asks its [`family`].
//!
//! An event's payload is the object itself, so its shape shows that it is Kubernetes's, whatever its source.

pub mod api;
pub mod audit;
pub mod changes;
mod columns;
pub mod control;
pub mod family;
pub mod import;
pub mod inventory;
pub mod kinds;
pub mod object;
pub mod occurrence;
pub mod past;
pub mod record;
pub mod recorder;
mod recover;
pub mod secrets;
pub mod status;
pub mod views;
mod words;

pub use crate::api::resource::change::ChangeKind;
pub use crate::api::resource::group;

pub const EVENT: &str = "Event";
pub const POD: &str = "Pod";
/// The label, with a run's name, of each object that the run has created.
pub const RUN_LABEL: &str = "annals/run";

/// Whether objects of this type are Kubernetes's Events. It serves the same ones under two groups.
pub fn is_event(api_version: &str, kind: &str) -> bool {
    kind == EVENT && matches!(group(api_version), "" | "events.k8s.io")
}
