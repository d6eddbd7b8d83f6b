//! From the claims of a JWT to the roles and policies that a method's binding rules give it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use regex::Regex;
use serde::Serialize;

use super::Stored;
use super::items::{DESCRIPTION_CHARACTERS, NAME_CHARACTERS};
use super::jwt::refused;
use crate::api::acl::{AuthMethod, BindingRule, JwtConfig};
use crate::error::{Error, Result, excerpt};
use crate::event::Event;
use crate::event::limits::MIB;
use crate::filter::expression::Expression;
use crate::json::payload::Payload;
use crate::json::{Json, Kind};
use crate::work::Abandoned;

/// For mapping the claims and trying all rules of one login. Each selector has limits of its own, but a method may
/// have thousands of them.
const BINDING_TIME: Duration = Duration::from_secs(5);
/// The mapped claims, which every selector searches. Several mappings can lead to the same claim.
const IDENTITY_BYTES: usize = MIB;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{\s*value\.([\w-]+)\s*\}").expect("a valid pattern"));
/// Any variable in a `TokenNameFormat`.
static ANY_VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^{}]*)\}").expect("a valid pattern"));

/// What the claims of one login earn.
pub struct Earned {
    pub token_name: String,
    pub bindings: Vec<Binding>,
}

/// What a rule that has matched gives.
pub struct Binding {
    /// The rule's `BindType`.
    pub kind: String,
    /// Of a role or a policy, which may not exist.
    pub name: String,
}

/// What selectors and bind names see of the claims. A claim that is absent or null is empty.
#[derive(Default, Serialize)]
struct Identity {
    value: BTreeMap<String, String>,
    list: BTreeMap<String, Vec<String>>,
}

/// Parses a binding rule's selector. Returns `None` for an empty one, which matches all.
pub fn selector(text: &str) -> Result<Option<Expression>> {
    (!text.trim().is_empty()).then(|| Expression::over_payload(text, &["value", "list"])).transpose()
}

pub fn check_bind_name(name: &str) -> Result<()> {
    if VARIABLE.replace_all(name, "").contains("${") {
        return Err(Error::invalid("only ${value.NAME} can be filled in"));
    }
    Ok(())
}

/// The variables in the method's `TokenNameFormat` that no login can fill in.
pub fn unknown_in_token_name(method: &AuthMethod) -> impl Iterator<Item = &str> {
    let mapped = method.config.iter().flat_map(|config| config.claim_mappings.iter().flatten());
    let identity =
        Identity { value: mapped.map(|(_, name)| (name.clone(), String::new())).collect(), ..Identity::default() };
    let variables = ANY_VARIABLE.captures_iter(&method.token_name_format);
    variables
        .filter(move |found| identity.variable(method, &found[1]).is_none())
        .map(|found| found.get_match().as_str())
}

/// Tries each rule on the claims. It can take seconds, so it must not run on an async thread.
pub fn bind(
    method: &AuthMethod,
    claims: Json<'_>,
    rules: &[Arc<Stored<BindingRule>>],
    abandoned: &Abandoned,
) -> Result<Earned> {
    let started = Instant::now();
    let identity = Identity::of(&method.config.clone().unwrap_or_default(), claims, started)?;
    let subject = Event::new("", "", "").with_payload(Payload::new(&identity)?);
    let mut bindings = Vec::new();
    for rule in rules.iter().map(|rule| &rule.value) {
        check_time(started)?;
        if abandoned.is_set() {
            return Err(Error::unavailable("the login was abandoned"));
        }
        let selector = selector(&rule.selector).map_err(|error| error.about(format!("binding rule {}", rule.id)))?;
        if selector.map_or(Ok(true), |selector| selector.matches(&subject))? {
            bindings
                .extend(identity.fill_in(&rule.bind_name).map(|name| Binding { kind: rule.bind_type.clone(), name }));
        }
    }
    Ok(Earned { token_name: identity.token_name(method), bindings })
}

fn check_time(started: Instant) -> Result<()> {
    if started.elapsed() > BINDING_TIME {
        return Err(Error::invalid(format!(
            "the auth method's mappings and binding rules take longer than the limit of {} s",
            BINDING_TIME.as_secs()
        )));
    }
    Ok(())
}

impl Identity {
    /// Refuses a claim that does not have the shape of its mapping. If it counted as empty, it would pass every
    /// selector that is there to keep someone out.
    fn of(config: &JwtConfig, claims: Json<'_>, started: Instant) -> Result<Self> {
        let mut identity = Self::default();
        let mut bytes = 0;
        let mut find = |name: &str| {
            check_time(started)?;
            let claim = find_claim(claims, name);
            bytes += claim.map_or(0, |claim| claim.text().len());
            if bytes > IDENTITY_BYTES {
                return Err(refused(&format!("its mapped claims are past the limit of {} MiB", IDENTITY_BYTES / MIB)));
            }
            Ok(claim)
        };
        // Where two claims are mapped to one name, one that is absent must not wipe out the other.
        for (claim, name) in config.claim_mappings.iter().flatten() {
            let value = identity.value.entry(name.clone()).or_default();
            let Some(found) = find(claim)? else { continue };
            let misshapen =
                "is a list or an object, and ClaimMappings takes one value: for a list, use ListClaimMappings";
            *value = text(found).ok_or_else(|| refused(&format!("the claim {} {misshapen}", excerpt(claim))))?;
        }
        for (claim, name) in config.list_claim_mappings.iter().flatten() {
            let list = identity.list.entry(name.clone()).or_default();
            let Some(found) = find(claim)? else { continue };
            let misshapen = "holds an object or a nested list, and ListClaimMappings takes a list of plain values";
            *list = texts(found).ok_or_else(|| refused(&format!("the claim {} {misshapen}", excerpt(claim))))?;
        }
        Ok(identity)
    }

    /// Fills in the method's `TokenNameFormat`. A name that would be too long is cut.
    fn token_name(&self, method: &AuthMethod) -> String {
        let format = match method.token_name_format.as_str() {
            "" => "${auth_method_type}-${auth_method_name}",
            format => format,
        };
        let mut parts = Vec::new();
        let mut end = 0;
        for found in ANY_VARIABLE.captures_iter(format) {
            let whole = found.get_match();
            parts.extend([&format[end..whole.start()], self.variable(method, &found[1]).unwrap_or(whole.as_str())]);
            end = whole.end();
        }
        parts.into_iter().chain([&format[end..]]).flat_map(str::chars).take(DESCRIPTION_CHARACTERS).collect()
    }

    fn variable<'a>(&'a self, method: &'a AuthMethod, name: &str) -> Option<&'a str> {
        match name.trim() {
            "auth_method_type" => Some(&method.kind),
            "auth_method_name" => Some(&method.name),
            name => self.value.get(name.strip_prefix("value.")?).map(String::as_str),
        }
    }

    /// Puts in the values, in lower case as Nomad does. Only ASCII is lowered, so that no other letter can turn
    /// into part of a name. Returns `None` if a value is empty, or the result too long for a name.
    fn fill_in(&self, bind_name: &str) -> Option<String> {
        let mut name = String::new();
        let mut end = 0;
        for found in VARIABLE.captures_iter(bind_name) {
            let value = self.value.get(&found[1]).filter(|value| !value.is_empty())?;
            name += &bind_name[end..found.get_match().start()];
            name += &value.to_ascii_lowercase();
            end = found.get_match().end();
            if name.len() > NAME_CHARACTERS {
                return None;
            }
        }
        Some(name + &bind_name[end..]).filter(|name| name.len() <= NAME_CHARACTERS)
    }
}

/// Finds a claim by its name, or by a JSON pointer. Null counts as absent.
fn find_claim<'a>(claims: Json<'a>, name: &str) -> Option<Json<'a>> {
    let found = match name.strip_prefix('/') {
        Some(pointer) => {
            pointer.split('/').try_fold(claims, |it, step| it.get(&step.replace("~1", "/").replace("~0", "~")))
        }
        None => claims.get(name),
    };
    found.filter(|claim| claim.kind() != Kind::Null)
}

/// Returns `None` for an array or an object.
fn text(claim: Json<'_>) -> Option<String> {
    match claim.kind() {
        Kind::Number | Kind::Bool => Some(claim.text().to_owned()),
        _ => claim.as_str().map(String::from),
    }
}

/// One value counts as a list of one.
fn texts(claim: Json<'_>) -> Option<Vec<String>> {
    match claim.kind() {
        Kind::Array => claim.elements().filter(|element| element.kind() != Kind::Null).map(text).collect(),
        _ => text(claim).map(|text| vec![text]),
    }
}
