//! The list of families, which finds the family of an event.

use std::fmt;
use std::sync::Arc;

use super::family::Family;
use crate::error::{Error, Result, excerpt};
use crate::event::Event;
use crate::event::frame::Frame;
use crate::secrets::{SecretPath, SecretPaths, seal};

/// The families that a program knows. It is cheap to clone.
///
/// An event belongs to the first family that owns it. The last family is the fallback: it gets all other
/// events, and its secret paths apply to the events of every family.
#[derive(Clone)]
pub struct Families(Arc<List>);

#[derive(Clone)]
struct List {
    /// In the order in which they are asked.
    others: Vec<Member>,
    fallback: Member,
}

#[derive(Clone)]
struct Member {
    family: Arc<dyn Family>,
    secret_paths: Vec<SecretPath>,
}

impl Member {
    fn new(family: impl Family) -> Self {
        Self { secret_paths: family.secret_paths(), family: Arc::new(family) }
    }
}

impl Families {
    /// A list with only the fallback.
    pub fn new(fallback: impl Family) -> Self {
        Self(Arc::new(List { others: Vec::new(), fallback: Member::new(fallback) }))
    }

    /// Adds a family, which is asked before all that are in the list.
    ///
    /// # Panics
    ///
    /// If the list already has a family of that name.
    pub fn with(mut self, family: impl Family) -> Self {
        assert!(self.iter().all(|known| known.name() != family.name()), "two families are named {}", family.name());
        Arc::make_mut(&mut self.0).others.insert(0, Member::new(family));
        self
    }

    /// The families in the order in which they are asked.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &dyn Family> {
        self.0.others.iter().chain([&self.0.fallback]).map(|member| &*member.family)
    }

    /// The family that the event belongs to.
    pub fn of(&self, event: &Event) -> &dyn Family {
        &*self.owner(event).unwrap_or(&self.0.fallback).family
    }

    /// Gives each event the namespace of its object. Returns the frame as it was, if that has changed it.
    ///
    /// A frame that is known again by a key stays as it is, since its key was given to it as it was.
    pub(crate) fn fill_namespaces(&self, frame: &mut Frame) -> Option<Frame> {
        let namespace = |event: &Event| self.of(event).namespace(event).to_owned();
        let is_known_by_index = frame.index.is_some() && frame.dedupe_key.is_none();
        let is_lacking = is_known_by_index && frame.events.iter().any(|event| namespace(event) != event.namespace);
        let original = is_lacking.then(|| frame.clone())?;
        for event in &mut frame.events {
            event.namespace = namespace(event);
        }
        Some(original)
    }

    /// The family of a stored version. Returns the fallback if only another program knows the name.
    pub(crate) fn named(&self, name: &str) -> &dyn Family {
        self.iter().find(|family| family.name() == name).unwrap_or(&*self.0.fallback.family)
    }

    /// The names as users see them listed, with the fallback first.
    pub(crate) fn names(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = self.iter().map(|family| family.name()).collect();
        names.rotate_right(1);
        names
    }

    /// Refuses a name that no family has.
    pub(crate) fn check_name(&self, name: &str) -> Result<()> {
        let choices = match self.names().as_slice() {
            names if names.contains(&name) => return Ok(()),
            [first @ .., last] if !first.is_empty() => format!("{} or {last}", first.join(", ")),
            only => only.concat(),
        };
        Err(Error::invalid(format!("must be {choices}, not {}", excerpt(name))))
    }

    /// Returns `None` if the event is left to the fallback.
    fn owner(&self, event: &Event) -> Option<&Member> {
        self.0.others.iter().find(|member| member.family.owns(event))
    }
}

impl SecretPaths for Families {
    fn secret_paths(&self, event: &Event) -> [&[SecretPath]; 2] {
        [&self.0.fallback.secret_paths, self.owner(event).map_or(&[], |member| &member.secret_paths)]
    }

    fn place(&self, event: &Event) -> String {
        let family = self.of(event);
        seal::place(family.name(), family.namespace(event))
    }
}

impl fmt::Debug for Families {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|family| family.name())).finish()
    }
}
