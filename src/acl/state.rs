//! All ACL objects at one version, and the edits that lead to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::rights::Rights;
use super::scopes::Rules;
use super::{Item, KINDS, rules};
use crate::api::acl::{AuthMethod, BindingRule, MANAGEMENT, Policy, Role, RoleLink, Token};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::hash::Hash;
use crate::json::payload::Payload;
use crate::log::objects::{self, Change, Object, ObjectId, Objects, Operation};

/// The kind of the objects that hold versions: that of the whole state, of each table, and of the bootstrap.
pub const BOOKKEEPING: &str = "ACL";
pub const BOOTSTRAP: &str = "bootstrap";
const VERSION: &str = "version";
/// The policy of requests without a token.
const ANONYMOUS: &str = "anonymous";
/// Of each kind. Every server holds them all in memory.
const MAX_OBJECTS: usize = 10_000;

pub type Table<T> = BTreeMap<String, Arc<Stored<T>>>;

#[derive(Clone)]
pub struct Stored<T> {
    pub value: T,
    pub object: Object,
}

/// It is changed in place. Only if a request holds it at that moment is it copied, and the copy shares the objects.
#[derive(Clone, Default)]
pub struct State {
    pub tokens: Table<Token>,
    pub policies: Table<Policy>,
    pub roles: Table<Role>,
    pub auth_methods: Table<AuthMethod>,
    pub binding_rules: Table<BindingRule>,
    bookkeeping: BTreeMap<String, Object>,
    /// From the hash of a secret.
    accessors: HashMap<Vec<u8>, String>,
    /// The time at which a token expires, with its accessor.
    expirations: BTreeSet<(DateTime<Utc>, String)>,
    /// Each role's name, with its id.
    role_names: BTreeSet<(String, String)>,
    /// Each binding rule's method, with its id.
    rule_methods: BTreeSet<(String, String)>,
    /// Of each policy.
    rules: HashMap<String, Arc<Rules>>,
}

pub fn bookkeeping_id(name: &str) -> ObjectId {
    ObjectId::new(BOOKKEEPING, name)
}

pub fn version_id() -> ObjectId {
    bookkeeping_id(VERSION)
}

/// The objects that change without an event of their own.
pub fn bookkeeping_ids() -> Vec<ObjectId> {
    let tables = KINDS.into_iter().filter(|kind| *kind != BOOKKEEPING);
    tables.chain([VERSION, BOOTSTRAP]).map(bookkeeping_id).collect()
}

/// The ids that an index has under this name, in order.
fn ids_under<'a>(index: &'a BTreeSet<(String, String)>, name: &str) -> impl Iterator<Item = &'a String> + use<'a> {
    index.range((name.to_owned(), String::new())..(format!("{name}\0"), String::new())).map(|(_, id)| id)
}

impl State {
    /// Passes over the objects of other kinds. If one of its own is damaged, the error names it.
    pub(super) fn of(objects: &Objects) -> Result<Self> {
        let mut state = Self::default();
        for (id, object) in objects {
            state.insert(id, object).map_err(|_| objects::damaged().about(id))?;
        }
        Ok(state)
    }

    fn insert(&mut self, ObjectId { kind, name, .. }: &ObjectId, object: &Object) -> Result<()> {
        fn add<'a, T: Item>(table: &'a mut Table<T>, name: &str, object: &Object) -> Result<&'a T> {
            let value = Some(object.parse::<T>()?).filter(|value| value.id() == name).ok_or_else(objects::damaged)?;
            Ok(&table.entry(name.to_owned()).or_insert(Arc::new(Stored { value, object: object.clone() })).value)
        }
        match kind.as_str() {
            Token::TOPIC => {
                let token = add(&mut self.tokens, name, object)?;
                self.expirations.extend(token.expiration_time.map(|time| (time, name.clone())));
                self.accessors.extend(object.private.clone().map(|hash| (hash, name.clone())));
            }
            Policy::TOPIC => {
                let rules = rules::parse(&add(&mut self.policies, name, object)?.rules)?;
                self.rules.insert(name.clone(), Arc::new(rules));
            }
            Role::TOPIC => {
                let role = add(&mut self.roles, name, object)?;
                self.role_names.insert((role.name.clone(), name.clone()));
            }
            BindingRule::TOPIC => {
                let rule = add(&mut self.binding_rules, name, object)?;
                self.rule_methods.insert((rule.auth_method.clone(), name.clone()));
            }
            AuthMethod::TOPIC => _ = add(&mut self.auth_methods, name, object)?,
            BOOKKEEPING => _ = self.bookkeeping.insert(name.clone(), object.clone()),
            _ => {}
        }
        Ok(())
    }

    fn remove(&mut self, ObjectId { kind, name, .. }: &ObjectId) {
        match kind.as_str() {
            Token::TOPIC if let Some(token) = self.tokens.remove(name) => {
                if let Some(time) = token.value.expiration_time {
                    self.expirations.remove(&(time, name.clone()));
                }
                if let Some(hash) = &token.object.private {
                    self.accessors.remove(hash);
                }
            }
            Policy::TOPIC => {
                self.policies.remove(name);
                self.rules.remove(name);
            }
            Role::TOPIC if let Some(role) = self.roles.remove(name) => {
                self.role_names.remove(&(role.value.name.clone(), name.clone()));
            }
            BindingRule::TOPIC if let Some(rule) = self.binding_rules.remove(name) => {
                self.rule_methods.remove(&(rule.value.auth_method.clone(), name.clone()));
            }
            AuthMethod::TOPIC => _ = self.auth_methods.remove(name),
            BOOKKEEPING => _ = self.bookkeeping.remove(name),
            _ => {}
        }
    }

    /// Takes the outdated objects out, and puts in `newer`, which holds those of them that still exist.
    pub(super) fn replace(&mut self, outdated: &[ObjectId], newer: Self) {
        outdated.iter().for_each(|id| self.remove(id));
        self.tokens.extend(newer.tokens);
        self.policies.extend(newer.policies);
        self.roles.extend(newer.roles);
        self.auth_methods.extend(newer.auth_methods);
        self.binding_rules.extend(newer.binding_rules);
        self.bookkeeping.extend(newer.bookkeeping);
        self.accessors.extend(newer.accessors);
        self.expirations.extend(newer.expirations);
        self.role_names.extend(newer.role_names);
        self.rule_methods.extend(newer.rule_methods);
        self.rules.extend(newer.rules);
    }

    /// It is random, so that no state of a log that was replaced can pass for the current one.
    pub(super) fn version(&self) -> Option<&str> {
        self.bookkeeping.get(VERSION).map(|object| object.value.as_str())
    }

    pub fn bootstrap_index(&self) -> Option<u64> {
        self.bookkeeping.get(BOOTSTRAP).map(|object| object.modify_index)
    }

    /// Of the last change to any object of this kind. As in Nomad, it is at least 1.
    pub fn index<T: Item>(&self) -> u64 {
        self.bookkeeping.get(T::TOPIC).map_or(1, |object| object.modify_index)
    }

    pub(super) fn token_of(&self, secret_hash: Hash) -> Option<&Stored<Token>> {
        Some(self.tokens.get(self.accessors.get(secret_hash.as_bytes())?)?)
    }

    pub fn role_named(&self, name: &str) -> Option<&Stored<Role>> {
        Some(self.roles.get(ids_under(&self.role_names, name).next()?)?)
    }

    pub(super) fn binding_rules_of(&self, method: &str) -> impl Iterator<Item = &Arc<Stored<BindingRule>>> {
        ids_under(&self.rule_methods, method).filter_map(|id| self.binding_rules.get(id))
    }

    pub(super) fn roles_of(&self, token: &Token) -> impl Iterator<Item = &Role> {
        token.roles.iter().flatten().filter_map(|link| Some(&self.roles.get(&link.id)?.value))
    }

    /// Its own, and its roles'. Some may not exist.
    pub(super) fn policies_of<'a>(&'a self, token: &'a Token) -> BTreeSet<&'a str> {
        let of_roles = self.roles_of(token).flat_map(|role| role.policies.iter().flatten()).map(|link| &link.name);
        token.policies.iter().flatten().chain(of_roles).map(String::as_str).collect()
    }

    pub(super) fn rights_of(&self, token: &Token) -> Result<Rights> {
        if token.kind == MANAGEMENT {
            return Ok(Rights::Management);
        }
        Rights::of(self.policies_of(token).into_iter().filter_map(|name| self.rules_of(name)).collect())
    }

    pub(super) fn rules_of(&self, policy: &str) -> Option<Arc<Rules>> {
        self.rules.get(policy).cloned()
    }

    pub(super) fn anonymous_rights(&self) -> Option<Result<Rights>> {
        self.rules.get(ANONYMOUS).map(|rules| Rights::of(vec![rules.clone()]))
    }

    /// The token with its roles under their present names, and without those that are gone.
    pub(super) fn with_current_roles(&self, token: &Token) -> Token {
        let links = self.roles_of(token).map(|role| RoleLink { id: role.id.clone(), name: role.name.clone() });
        Token { roles: token.roles.as_ref().map(|_| links.collect()), ..token.clone() }
    }

    /// Adds the edit, and gives the object as it will be, but for its new index. It keeps its private
    /// part unless it is given one.
    pub(super) fn put<T: Item>(&self, change: &mut Change, item: T, private: Option<Vec<u8>>) -> Result<Stored<T>> {
        let before = T::table(self).get(item.id()).map(|before| &before.object);
        if before.is_none() && T::table(self).len() >= MAX_OBJECTS {
            return Err(Error::invalid(format!("there are already {MAX_OBJECTS} of these, which is the limit")));
        }
        let (value, private) = (objects::to_value(&item), private.or_else(|| before?.private.clone()));
        edit(change, &item, "Upserted", before, Some((value.clone(), private.clone())));
        let object = Object { value, private, create_index: before.map_or(0, |it| it.create_index), modify_index: 0 };
        Ok(Stored { value: item, object })
    }

    pub(super) fn delete<T: Item>(&self, change: &mut Change, id: &str) {
        if let Some(stored) = T::table(self).get(id) {
            edit(change, &stored.value, "Deleted", Some(&stored.object), None);
        }
    }

    /// Deletes the tokens that had expired by that time, and counts them.
    pub(super) fn delete_expired_tokens(&self, change: &mut Change, time: DateTime<Utc>) -> usize {
        let expired = Vec::from_iter(self.expirations.iter().take_while(|(expiration, _)| *expiration <= time));
        expired.iter().for_each(|(_, id)| self.delete::<Token>(change, id));
        expired.len()
    }

    pub(super) fn roll_back<T: Item>(&self, change: &mut Change, then: &Self) -> Result<()> {
        let (now, then) = (T::table(self), T::table(then));
        now.keys().filter(|id| !then.contains_key(*id)).for_each(|id| self.delete::<T>(change, id));
        let differs =
            |(id, it): &(&String, &Arc<Stored<T>>)| now.get(*id).is_none_or(|now| now.object.value != it.object.value);
        then.iter().filter(differs).try_for_each(|(_, earlier)| self.put(change, earlier.value.clone(), None).map(drop))
    }

    /// Makes the change the one that follows this state.
    pub(super) fn advance(&self, change: &mut Change) {
        let put = |value: String| Operation::Put { value, private: None };
        let tables: BTreeSet<_> =
            change.events.iter().map(|event| &event.topic).filter(|topic| KINDS.contains(&topic.as_str())).collect();
        change.operations.extend(tables.into_iter().map(|topic| (bookkeeping_id(topic), put("{}".to_owned()))));
        let version = self.bookkeeping.get(VERSION).map_or(0, |object| object.modify_index);
        change.operations.push((version_id(), Operation::Expect(version)));
        change.operations.push((version_id(), put(serde_json::json!({"Nonce": Uuid::new_v4()}).to_string())));
    }
}

fn edit<T: Item>(
    change: &mut Change,
    item: &T,
    verb: &str,
    before: Option<&Object>,
    after: Option<(String, Option<Vec<u8>>)>,
) {
    let event = Event::new(T::TOPIC, format!("{}{verb}", T::TOPIC), item.id());
    let event = Event { filter_keys: item.filter_key().map(|key| vec![key.to_owned()]), ..event };
    change.edit(ObjectId::new(T::TOPIC, item.id()), event, Some(T::PAYLOAD_KEY), before, after);
}

impl<T: Item> Stored<T> {
    pub(super) fn committed_at(mut self, index: Option<u64>) -> Self {
        self.object.modify_index = index.unwrap_or(0);
        if self.object.create_index == 0 {
            self.object.create_index = self.object.modify_index;
        }
        self
    }

    /// The fields that the API shows, by name.
    pub fn fields(&self, state: Option<&State>) -> BTreeMap<String, Payload> {
        let shown = state.map_or_else(|| self.value.clone(), |state| self.value.as_shown(state));
        let object = Object { value: objects::to_value(&shown), ..self.object.clone() }.with_indexes();
        let hash = STANDARD.encode(Hash::of(self.object.value.as_bytes()).as_bytes());
        let fields = object.json().members().map(|(name, value)| (name.into_owned(), value.into()));
        fields.chain([("Hash".to_owned(), Payload::text(&hash))]).collect()
    }
}

impl Stored<Token> {
    /// For the token's bearer alone.
    pub fn fields_with_secret(&self, state: Option<&State>, secret: &str) -> BTreeMap<String, Payload> {
        self.fields(state).into_iter().chain([("SecretID".to_owned(), Payload::text(secret))]).collect()
    }

    pub(super) fn is_expired_at(&self, time: DateTime<Utc>) -> bool {
        self.value.expiration_time.is_some_and(|expiration| expiration <= time)
    }
}
