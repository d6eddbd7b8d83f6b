//! The types of the events that hold objects in Kubernetes's style.

use crate::event::Event;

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
