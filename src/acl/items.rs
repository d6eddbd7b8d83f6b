//! What is particular to each kind of ACL object: above all, what makes one valid.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::TimeDelta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::state::Table;
use super::{State, binding, jwt, login, rules, warnings};
use crate::api::acl::{AuthMethod, BindingRule, CLIENT, MANAGEMENT, Policy, Role, RoleLink, Token};
use crate::api::go::GoDuration;
use crate::api::warning::Warning;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::names::topics;
use crate::event::time;

pub const NAME_CHARACTERS: usize = 128;
pub const DESCRIPTION_CHARACTERS: usize = 256;
/// The longest life of a token that expires.
const LONGEST_TTL: GoDuration = GoDuration(Duration::from_hours(24));

pub trait Item: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Of its events, and the kind of its objects.
    const TOPIC: &str;
    /// Under which events hold it.
    const PAYLOAD_KEY: &str = Self::TOPIC;
    /// For messages.
    const NOUN: &str;
    /// What its id is called.
    const ID_NAME: &str = "ID";
    /// Whether a client token may ask for a list, of those that it holds.
    const IS_LISTED_FOR_CLIENTS: bool = false;
    /// The fields that a list leaves out.
    const UNLISTED: &[&str];

    fn id(&self) -> &str;

    fn table(state: &State) -> &Table<Self>;

    /// Makes what a client sent into what is stored, if it is valid. An empty id asks for a new object.
    fn checked(self, state: &State) -> Result<Self>;

    /// What its author should know of a valid one.
    fn warnings(&self, state: &State) -> Vec<Warning>;

    fn filter_key(&self) -> Option<&str> {
        None
    }

    /// The ids of those that a client token may read. Some may not exist.
    fn held_by<'a>(_token: &'a Token, _state: &'a State) -> BTreeSet<&'a str> {
        BTreeSet::new()
    }

    fn as_shown(&self, _state: &State) -> Self {
        self.clone()
    }

    fn not_found() -> Error {
        Error::new(ErrorKind::NotFound, format!("ACL {} not found", Self::NOUN))
    }

    /// The answer to deleting one that is missing.
    fn not_deleted() -> Error {
        Self::not_found()
    }
}

/// Everything that is wrong with an object, to be told at once.
#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn unless(&mut self, holds: bool, fault: impl Into<String>) {
        self.0.extend((!holds).then(|| fault.into()));
    }

    fn of<T>(&mut self, what: &str, result: Result<T>) {
        self.0.extend(result.err().map(|error| format!("{what}: {error}")));
    }

    fn name(&mut self, name: &str) {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let fault = format!(
            "invalid name '{}': it takes up to {NAME_CHARACTERS} letters, digits and hyphens",
            name.escape_debug()
        );
        self.unless(is_plain && (1..=NAME_CHARACTERS).contains(&name.len()), fault);
    }

    fn short(&mut self, what: &str, text: &str) {
        self.unless(
            text.chars().count() <= DESCRIPTION_CHARACTERS,
            format!("{what} longer than {DESCRIPTION_CHARACTERS}"),
        );
    }

    /// In the form of Nomad's messages, which programs look into.
    fn finish(self, noun: &str) -> Result<()> {
        let list: String = self.0.iter().map(|fault| format!("\t* {fault}\n")).collect();
        match self.0.len() {
            0 => Ok(()),
            1 => Err(Error::invalid(format!("{noun} 0 invalid: 1 error occurred:\n{list}\n"))),
            count => Err(Error::invalid(format!("{noun} 0 invalid: {count} errors occurred:\n{list}\n"))),
        }
    }
}

/// The object that this one replaces. Without an id there is none, and it gets one.
fn earlier<'a, T: Item>(id: &mut String, state: &'a State) -> Result<Option<&'a T>> {
    if id.is_empty() {
        *id = Uuid::new_v4().to_string();
        return Ok(None);
    }
    T::table(state).get(id).map(|stored| Some(&stored.value)).ok_or_else(T::not_found)
}

impl Item for Policy {
    const TOPIC: &str = topics::ACL_POLICY;
    const NOUN: &str = "policy";
    const ID_NAME: &str = "name";
    const IS_LISTED_FOR_CLIENTS: bool = true;
    const UNLISTED: &[&str] = &["Rules"];

    fn id(&self) -> &str {
        &self.name
    }

    fn table(state: &State) -> &Table<Self> {
        &state.policies
    }

    fn warnings(&self, _: &State) -> Vec<Warning> {
        warnings::of_policy(self)
    }

    fn checked(self, _: &State) -> Result<Self> {
        let mut faults = Faults::default();
        faults.name(&self.name);
        faults.of("failed to parse rules", rules::check(&self.rules));
        faults.short("description", &self.description);
        faults.finish(Self::NOUN).map(|()| self)
    }

    fn held_by<'a>(token: &'a Token, state: &'a State) -> BTreeSet<&'a str> {
        state.policies_of(token)
    }
}

impl Item for Token {
    const TOPIC: &str = topics::ACL_TOKEN;
    const NOUN: &str = "token";
    const ID_NAME: &str = "accessor";
    const UNLISTED: &[&str] = &["ExpirationTTL"];

    fn id(&self) -> &str {
        &self.accessor_id
    }

    fn table(state: &State) -> &Table<Self> {
        &state.tokens
    }

    fn warnings(&self, state: &State) -> Vec<Warning> {
        warnings::of_token(self, state)
    }

    fn checked(mut self, state: &State) -> Result<Self> {
        let (earlier, mut faults) = (earlier::<Self>(&mut self.accessor_id, state)?, Faults::default());
        let has_links = self.policies.iter().flatten().count() + self.roles.iter().flatten().count() > 0;
        match self.kind.as_str() {
            CLIENT => faults.unless(has_links, "client token missing policies or roles"),
            MANAGEMENT => faults.unless(!has_links, "management token cannot be associated with policies or roles"),
            _ => faults.unless(false, "token type must be client or management"),
        }
        faults.short("name", &self.name);
        if let Some(earlier) = earlier {
            faults.unless(self.global == earlier.global, "cannot toggle global mode");
            let keeps_ttl = self.expiration_ttl.0.is_zero() || self.expiration_ttl == earlier.expiration_ttl;
            let keeps_time = self.expiration_time.is_none() || self.expiration_time == earlier.expiration_time;
            faults.unless(keeps_ttl && keeps_time, "cannot update the expiration");
            (self.create_time, self.expiration_time, self.expiration_ttl) =
                (earlier.create_time, earlier.expiration_time, earlier.expiration_ttl);
        } else {
            self.set_expiration(&mut faults);
        }
        faults.finish(Self::NOUN)?;

        let resolve = |link: &RoleLink| {
            let role = if link.id.is_empty() {
                state.role_named(&link.name)
            } else {
                state.roles.get(&link.id).map(|role| &**role)
            };
            let missing =
                || Error::invalid(format!("cannot find role {}{}", link.id, link.name).escape_debug().to_string());
            role.map(|role| RoleLink { id: role.value.id.clone(), name: role.value.name.clone() }).ok_or_else(missing)
        };
        self.roles = self.roles.as_ref().map(|links| links.iter().map(resolve).collect()).transpose()?;
        Ok(self)
    }

    fn held_by<'a>(token: &'a Token, _: &'a State) -> BTreeSet<&'a str> {
        BTreeSet::from([token.id()])
    }

    fn as_shown(&self, state: &State) -> Self {
        state.with_current_roles(self)
    }

    /// The id is not quoted, since it may be a secret that was given by mistake.
    fn not_deleted() -> Error {
        Error::invalid("Cannot delete nonexistent tokens: give an AccessorID")
    }
}

impl Token {
    fn set_expiration(&mut self, faults: &mut Faults) {
        self.create_time = time::now();
        let until = self.expiration_time.filter(|time| time.timestamp() > 0);
        let life = match (until, self.expiration_ttl) {
            (None, ttl) if ttl.0.is_zero() => return self.expiration_time = None,
            (None, ttl) => ttl,
            (Some(until), ttl) if ttl.0.is_zero() => {
                GoDuration((until - self.create_time).to_std().unwrap_or_default())
            }
            (Some(_), _) => return faults.unless(false, "give ExpirationTTL or ExpirationTime, not both"),
        };
        faults.unless(!life.0.is_zero(), "expiration time cannot be before create time");
        faults.unless(
            life <= LONGEST_TTL,
            format!("expiration time cannot be more than {LONGEST_TTL} in the future (was {life})"),
        );
        self.expiration_time = TimeDelta::from_std(life.min(LONGEST_TTL).0).ok().map(|life| self.create_time + life);
    }
}

impl Item for Role {
    const TOPIC: &str = topics::ACL_ROLE;
    const NOUN: &str = "role";
    const IS_LISTED_FOR_CLIENTS: bool = true;
    const UNLISTED: &[&str] = &[];

    fn id(&self) -> &str {
        &self.id
    }

    fn table(state: &State) -> &Table<Self> {
        &state.roles
    }

    fn warnings(&self, state: &State) -> Vec<Warning> {
        warnings::of_role(self, state)
    }

    fn checked(mut self, state: &State) -> Result<Self> {
        earlier::<Self>(&mut self.id, state)?;
        let mut faults = Faults::default();
        faults.name(&self.name);
        faults.short("description", &self.description);
        faults.unless(self.policies.iter().flatten().count() > 0, "at least one policy should be specified");
        faults.finish(Self::NOUN)?;
        if state.role_named(&self.name).is_some_and(|other| other.value.id != self.id) {
            return Err(Error::invalid(format!("role with name {} already exists", self.name)));
        }
        match self.policies.iter().flatten().find(|link| !state.policies.contains_key(&link.name)) {
            Some(missing) => Err(Error::invalid(format!("cannot find policy {}", missing.name.escape_debug()))),
            None => Ok(self),
        }
    }

    fn filter_key(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn held_by<'a>(token: &'a Token, state: &'a State) -> BTreeSet<&'a str> {
        state.roles_of(token).map(Role::id).collect()
    }
}

impl Item for AuthMethod {
    const TOPIC: &str = topics::ACL_AUTH_METHOD;
    const PAYLOAD_KEY: &str = "AuthMethod";
    const NOUN: &str = "auth-method";
    const ID_NAME: &str = "name";
    const UNLISTED: &[&str] =
        &["Config", "TokenLocality", "TokenNameFormat", "MaxTokenTTL", "CreateTime", "ModifyTime"];

    fn id(&self) -> &str {
        &self.name
    }

    fn table(state: &State) -> &Table<Self> {
        &state.auth_methods
    }

    fn warnings(&self, _: &State) -> Vec<Warning> {
        warnings::of_auth_method(self)
    }

    fn checked(self, state: &State) -> Result<Self> {
        if self.kind == "OIDC" {
            return Err(login::no_browser_flow());
        }
        let (mut faults, locality, ttl) = (Faults::default(), self.token_locality.as_str(), self.max_token_ttl);
        faults.name(&self.name);
        faults.unless(
            matches!(locality, "local" | "global"),
            format!("invalid token locality '{}'", locality.escape_debug()),
        );
        faults.unless(self.kind == "JWT", format!("invalid token type '{}'", self.kind.escape_debug()));
        let fault = format!("invalid MaxTokenTTL value '{ttl}' (should be between 1s and {LONGEST_TTL})");
        faults.unless(ttl.0 >= Duration::from_secs(1) && ttl <= LONGEST_TTL, fault);
        if self.kind == "JWT" {
            faults.of("invalid config", jwt::check(&self.config.clone().unwrap_or_default()));
        }
        faults.finish("auth method")?;
        let mut others = state.auth_methods.values().map(|other| &other.value).filter(|other| other.name != self.name);
        if let Some(other) = others.find(|other| self.default && other.default) {
            return Err(Error::invalid(format!("default method already exists: {}", other.name)));
        }
        let (now, earlier) = (time::now(), state.auth_methods.get(&self.name));
        Ok(Self { create_time: earlier.map_or(now, |it| it.value.create_time), modify_time: now, ..self })
    }
}

impl Item for BindingRule {
    const TOPIC: &str = topics::ACL_BINDING_RULE;
    const NOUN: &str = "binding rule";
    const UNLISTED: &[&str] = &["Selector", "BindType", "BindName", "CreateTime", "ModifyTime"];

    fn id(&self) -> &str {
        &self.id
    }

    fn table(state: &State) -> &Table<Self> {
        &state.binding_rules
    }

    fn warnings(&self, state: &State) -> Vec<Warning> {
        warnings::of_binding_rule(self, state)
    }

    fn checked(mut self, state: &State) -> Result<Self> {
        let (earlier, mut faults) = (earlier::<Self>(&mut self.id, state)?, Faults::default());
        match self.bind_type.as_str() {
            "role" | "policy" => faults.unless(!self.bind_name.is_empty(), "bind name is missing"),
            MANAGEMENT => faults.unless(self.bind_name.is_empty(), "bind name should be empty"),
            other => faults.unless(false, format!("unsupported bind type: {}", excerpt(other))),
        }
        faults.short("description", &self.description);
        faults.of("bind name is invalid", binding::check_bind_name(&self.bind_name));
        faults.of("selector is invalid", binding::selector(&self.selector));
        faults.finish(Self::NOUN)?;
        if !state.auth_methods.contains_key(&self.auth_method) {
            return Err(Error::invalid(format!("ACL auth method {} not found", self.auth_method.escape_debug())));
        }
        let now = time::now();
        Ok(Self { create_time: earlier.map_or(now, |it| it.create_time), modify_time: now, ..self })
    }

    fn filter_key(&self) -> Option<&str> {
        Some(&self.auth_method)
    }
}
