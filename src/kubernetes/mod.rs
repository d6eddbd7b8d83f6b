//! Kubernetes's objects as events. The payload is the object itself, so an event shows by its shape
//! that it is one of these, in whichever source it is.

pub mod import;
pub mod inventory;
pub mod object;
pub mod occurrence;
pub mod record;
pub mod recorder;
pub mod status;
pub mod views;

use crate::event::Event;

pub const EVENT: &str = "Event";
pub const POD: &str = "Pod";

/// Tools keep a copy of the whole manifest in these, with its secrets.
pub const COPYING_ANNOTATIONS: [&str; 2] =
    ["kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original"];

/// What happened to a resource, or to a recorded object of Kubernetes's: the type of its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// It was created, or seen for the first time.
    Added,
    /// It changed.
    Modified,
    /// It is gone.
    Deleted,
}

impl ChangeKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Added => "Added",
            Self::Modified => "Modified",
            Self::Deleted => "Deleted",
        }
    }

    pub(crate) fn of(event: &Event) -> Option<Self> {
        [Self::Added, Self::Modified, Self::Deleted].into_iter().find(|change| change.as_str() == event.kind)
    }
}

/// The part of an `apiVersion` that is empty for the core kinds.
pub fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether objects of this type are Kubernetes's Events. It serves the same ones under two groups.
pub fn is_event(api_version: &str, kind: &str) -> bool {
    kind == EVENT && matches!(group(api_version), "" | "events.k8s.io")
}
