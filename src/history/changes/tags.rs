//! The ids under which an intent is found from the other end of one of its ties.

use uuid::Uuid;

use crate::history::observation::{Ref, Ties, id};

/// Those of an object in this source and namespace.
pub fn of(source: &str, namespace: &str, ties: &Ties) -> Vec<Uuid> {
    let affected = ties.affects.iter().map(|tie| affecting(source, &tie.object));
    let selected = ties.selects.iter().map(|it| selecting(source, namespace, it.label.as_ref().map(|(a, b)| (a, b))));
    let labels = ties.labels.iter().map(|label| labelled(source, namespace, label));
    affected.chain(selected).chain(labels).collect()
}

/// Finds those that affect the object.
pub fn affecting(source: &str, object: &Ref) -> Uuid {
    object.id(source)
}

/// Finds those whose selector needs this label, or with `None` needs no certain one.
pub fn selecting(source: &str, namespace: &str, label: Option<(&String, &String)>) -> Uuid {
    let (name, value) = label.map_or(("", ""), |(name, value)| (name, value));
    id(&["selecting", source, namespace, name, value])
}

/// Finds those that have this label.
pub fn labelled(source: &str, namespace: &str, (name, value): (&String, &String)) -> Uuid {
    id(&["labelled", source, namespace, name, value])
}
