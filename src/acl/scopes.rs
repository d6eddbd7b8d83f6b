//! A policy's rules by their scope, and which of them decide for a name.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::rights::DENY;
use crate::event::pattern::fits;

type Capabilities = BTreeSet<String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Namespace,
    Node,
    Operator,
    Source,
    Topic,
    /// Named by the namespaces of a Kubernetes cluster. Its own objects, such as Nodes, have none.
    Kubernetes,
    Consumer,
    /// Named by the sources whose audit logs it is about.
    Audit,
    /// An `audit` block without a name, which is about the whole log.
    Auditor,
}

impl Scope {
    pub const ALL: [Self; 9] = [
        Self::Namespace,
        Self::Node,
        Self::Operator,
        Self::Source,
        Self::Topic,
        Self::Kubernetes,
        Self::Consumer,
        Self::Audit,
        Self::Auditor,
    ];

    /// What its blocks start with.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Node => "node",
            Self::Operator => "operator",
            Self::Source => "source",
            Self::Topic => "topic",
            Self::Kubernetes => "kubernetes",
            Self::Consumer => "consumer",
            Self::Audit | Self::Auditor => "audit",
        }
    }
}

/// What one policy says.
#[derive(Debug, Default)]
pub struct Rules {
    scopes: BTreeMap<Scope, Named>,
    /// How many different names it has.
    pub(super) names: usize,
    /// How many stars those have.
    pub(super) stars: usize,
}

/// The rules of one scope. In a name, `*` is any text. It is empty in the scopes that have no names.
#[derive(Debug, Default)]
struct Named {
    capabilities: BTreeMap<String, Capabilities>,
    /// The names with a star, which are the only ones that have to be tried one by one.
    patterns: Vec<String>,
}

impl Rules {
    /// Rules of the same name add up.
    pub(super) fn add(&mut self, scope: Scope, name: &str, capabilities: Capabilities) {
        let named = self.scopes.entry(scope).or_default();
        if let Some(known) = named.capabilities.get_mut(name) {
            return known.extend(capabilities);
        }
        named.capabilities.insert(name.to_owned(), capabilities);
        named.patterns.extend(name.contains('*').then(|| name.to_owned()));
        self.names += 1;
        self.stars += name.matches('*').count();
    }
}

fn of_scope(policies: &[Arc<Rules>], scope: Scope) -> impl Iterator<Item = &Named> {
    policies.iter().filter_map(move |rules| rules.scopes.get(&scope))
}

/// Whether one of the rules that fit the name most closely has the capability. An exact name is
/// closest, and then the pattern that leaves least to its stars.
pub fn says(policies: &[Arc<Rules>], scope: Scope, name: &str, capability: &str) -> bool {
    let exact = of_scope(policies, scope).filter_map(|named| named.capabilities.get(name));
    exact.map(|capabilities| capabilities.contains(capability)).max().unwrap_or_else(|| {
        let fitting = of_scope(policies, scope).flat_map(|named| {
            let patterns = named.patterns.iter().filter(|pattern| fits(pattern, name));
            patterns.map(|pattern| (closeness(pattern), named.capabilities[pattern].contains(capability)))
        });
        fitting.max().is_some_and(|(_, says)| says)
    })
}

/// Whether a rule has the capability, and no rule of the same name denies.
pub fn grants_somewhere(policies: &[Arc<Rules>], scope: Scope, capability: &str) -> bool {
    let rules = || of_scope(policies, scope).flat_map(|named| &named.capabilities);
    let denied: HashSet<_> = rules().filter(|(_, given)| given.contains(DENY)).map(|(name, _)| name).collect();
    rules().any(|(name, given)| given.contains(capability) && !denied.contains(name))
}

/// Whether every possible name has the capability: a rule for `*` gives it, and so does each closer one.
pub fn grants_everywhere(policies: &[Arc<Rules>], scope: Scope, capability: &str) -> bool {
    let rules = || of_scope(policies, scope).flat_map(|named| &named.capabilities);
    let granted: HashSet<_> =
        rules().filter(|(_, given)| given.contains(capability)).map(|(name, _)| name.as_str()).collect();
    granted.contains("*") && rules().all(|(name, given)| granted.contains(name.as_str()) && !given.contains(DENY))
}

pub fn denies_somewhere(policies: &[Arc<Rules>], scope: Scope) -> bool {
    of_scope(policies, scope).flat_map(|named| named.capabilities.values()).any(|given| given.contains(DENY))
}

/// The rules whose name has a star.
pub fn patterns(policies: &[Arc<Rules>], scope: Scope) -> impl Iterator<Item = (&str, &Capabilities)> {
    of_scope(policies, scope).flat_map(|named| named.patterns.iter().map(|it| (it.as_str(), &named.capabilities[it])))
}

pub fn closeness(pattern: &str) -> usize {
    pattern.bytes().filter(|byte| *byte != b'*').count()
}
