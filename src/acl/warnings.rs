//! What to say of an ACL object that is valid, but may not do what its author expects.
//!
//! A stored policy must not gain or lose rights by an upgrade. So where Nomad would grant other rights, annals keeps
//! its rule, and says so when the policy is applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::rights::{DENY, READ_SECRET, REVEAL_RECORDED};
use super::rules::{self, Block, WRITING};
use super::scopes::{self, Rules, Scope};
use super::{State, binding};
use crate::api::acl::{AuthMethod, BindingRule, Policy, Role, Token};
use crate::api::warning::{Warning, WarningCode};
use crate::error::excerpt;
use crate::event::source;

/// The pairs of patterns that one request compares in its search for ties.
const MAX_COMPARED_PAIRS: usize = 100_000;
const MAX_TIES: usize = 10;
/// In Nomad, each of these includes `host-volume-read`.
const HOST_VOLUME_WRITING: [&str; 3] = ["host-volume-create", "host-volume-register", "host-volume-write"];

pub fn of_policy(policy: &Policy) -> Vec<Warning> {
    let blocks = rules::check(&policy.rules).unwrap_or_default();
    let rules = [Arc::new(rules::merge(&blocks))];
    let mut warnings = Vec::from_iter(blocks.iter().flat_map(|block| of_block(block, &rules)));
    for scope in [Scope::Node, Scope::Operator] {
        let mut same = blocks.iter().filter(|block| block.scope == scope);
        if let Some(last) = same.next_back()
            && same.any(|earlier| earlier.given != last.given)
        {
            let advice = "differs from an earlier block. Nomad takes the last, and here they add up: keep one";
            warnings.push(about(last, WarningCode::Ambiguous, advice));
        }
    }
    if blocks.is_empty() {
        warnings
            .push(Warning::new(WarningCode::Ignored, "the policy has no rule that annals uses, so it grants nothing"));
    }
    if policy.name == "self" {
        let message = "a policy named self hides the route /v1/acl/policy/self, which lists a token's own policies";
        warnings.push(Warning::new(WarningCode::Ambiguous, message));
    }
    warnings.extend(ties(&rules));
    warnings
}

fn of_block(block: &Block, rules: &[Arc<Rules>]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let policy = block.policies.last().map_or("", String::as_str);
    if block.policies.iter().any(|earlier| earlier != policy) {
        let advice = format!("sets policy more than once, and only the last, {policy:?}, counts");
        warnings.push(about(block, WarningCode::Ignored, &advice));
    }
    if let (Scope::Source | Scope::Audit, Some(audited)) = (block.scope, source::audited_by(&block.name)) {
        let advice = format!("has no effect: the rule for that audit log is audit {}", excerpt(audited));
        warnings.push(about(block, WarningCode::Ignored, &advice));
    }
    if block.scope != Scope::Namespace {
        for capability in block.listed.iter().filter(|capability| !rules::can_list(block.scope, capability)) {
            let way_out =
                if capability == "snapshot-save" { "snapshots need a management token" } else { "use policy" };
            let advice = format!("lists the capability {}, which grants nothing here: {way_out}", excerpt(capability));
            warnings.push(about(block, WarningCode::Ignored, &advice));
        }
        return warnings;
    }
    // Nomad's own list grows, so only a near miss of a capability that matters here is taken for a mistake.
    for listed in &block.listed {
        if let Some(meant) = meaningful().find(|known| is_misspelling(listed, known)) {
            let advice = format!("lists {}, which has no effect: did you mean {meant}?", excerpt(listed));
            warnings.push(about(block, WarningCode::UnknownName, &advice));
        }
    }
    let scale = (policy == "scale").then_some(("the policy scale", "read-job"));
    let writing = HOST_VOLUME_WRITING.into_iter().find(|capability| block.given.contains(*capability));
    for (cause, implied) in scale.into_iter().chain(writing.map(|capability| (capability, "host-volume-read"))) {
        if ![implied, DENY].iter().any(|it| scopes::says(rules, Scope::Namespace, &block.name, it)) {
            let advice =
                format!("has {cause}, which includes {implied} in recent Nomad but not here: add it to capabilities");
            warnings.push(about(block, WarningCode::Ambiguous, &advice));
        }
    }
    warnings
}

/// The capabilities of a namespace that annals acts on.
fn meaningful() -> impl Iterator<Item = &'static str> {
    WRITING.into_iter().chain([READ_SECRET, REVEAL_RECORDED, DENY])
}

fn is_misspelling(text: &str, word: &str) -> bool {
    text.len().abs_diff(word.len()) <= 2 && (1..=2).contains(&strsim::osa_distance(text, word))
}

fn about(Block { scope, name, line, .. }: &Block, code: WarningCode, advice: &str) -> Warning {
    let name = if name.is_empty() { String::new() } else { format!(" {}", excerpt(name)) };
    Warning::new(code, format!("line {line}: {}{name} {advice}", scope.keyword()))
}

/// Finds the patterns that can fit one namespace equally closely, and give different rights.
fn ties(policies: &[Arc<Rules>]) -> Vec<Warning> {
    let mut rights = BTreeMap::<(usize, &str), BTreeSet<&str>>::new();
    for (pattern, given) in scopes::patterns(policies, Scope::Namespace) {
        let known = meaningful().filter(|capability| given.contains(*capability));
        rights.entry((scopes::closeness(pattern), pattern)).or_default().extend(known);
    }
    let rights = Vec::from_iter(rights);
    let pairs = rights.iter().enumerate().flat_map(|(number, first)| {
        let equally_close = rights[number + 1..].iter().take_while(move |((closeness, _), _)| *closeness == first.0.0);
        equally_close.map(move |second| (first, second))
    });
    let mut warnings = Vec::new();
    for (((_, first), of_first), ((_, second), of_second)) in pairs.take(MAX_COMPARED_PAIRS) {
        if warnings.len() < MAX_TIES && of_first != of_second && can_both_fit(first, second) {
            let message = format!(
                "the namespace patterns {} and {} can fit a name equally closely. Nomad then applies only one, and \
                 here they add up, or a deny wins: give that namespace a closer rule",
                excerpt(first),
                excerpt(second)
            );
            warnings.push(Warning::new(WarningCode::Ambiguous, message));
        }
    }
    warnings
}

/// Whether some name fits both patterns. A long one can hold all that stands between their stars.
fn can_both_fit(first: &str, second: &str) -> bool {
    let mut starts = first.bytes().zip(second.bytes()).take_while(|(a, b)| *a != b'*' && *b != b'*');
    let mut ends = first.bytes().rev().zip(second.bytes().rev()).take_while(|(a, b)| *a != b'*' && *b != b'*');
    starts.all(|(a, b)| a == b) && ends.all(|(a, b)| a == b)
}

pub fn of_token(token: &Token, state: &State) -> Vec<Warning> {
    of_policies_together(state.policies_of(token), state)
}

pub fn of_role(role: &Role, state: &State) -> Vec<Warning> {
    of_policies_together(role.policies.iter().flatten().map(|link| link.name.as_str()).collect(), state)
}

fn of_policies_together(names: BTreeSet<&str>, state: &State) -> Vec<Warning> {
    let unknown = names.iter().filter(|name| !state.policies.contains_key(**name));
    let rules = Vec::from_iter(names.iter().filter_map(|name| state.rules_of(name)));
    // Those of a single policy were told when it was applied.
    let ties = if rules.len() > 1 { ties(&rules) } else { Vec::new() };
    unknown.map(|name| missing("policy", name)).chain(ties).collect()
}

pub fn of_binding_rule(BindingRule { bind_type, bind_name, .. }: &BindingRule, state: &State) -> Vec<Warning> {
    let exists = match bind_type.as_str() {
        _ if bind_name.contains("${") => true,
        "policy" => state.policies.contains_key(bind_name),
        "role" => state.role_named(bind_name).is_some(),
        _ => true,
    };
    Vec::from_iter((!exists).then(|| missing(bind_type, bind_name)))
}

fn missing(noun: &str, name: &str) -> Warning {
    let name = excerpt(name);
    let message =
        format!("there is no {noun} {name}, so it grants nothing: check the name, or `annals acl {noun} apply` it");
    Warning::new(WarningCode::UnknownName, message)
}

pub fn of_auth_method(method: &AuthMethod) -> Vec<Warning> {
    let warn = |variable| {
        let message = format!(
            "TokenNameFormat: {} is left as it is: only auth_method_type, auth_method_name, and value.NAME for a name \
             in ClaimMappings are filled in",
            excerpt(variable)
        );
        Warning::new(WarningCode::UnknownName, message)
    };
    binding::unknown_in_token_name(method).map(warn).collect()
}
