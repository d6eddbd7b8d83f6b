//! All ACL objects at one version, and the edits that lead to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::rights::{Rights, Rules};
use super::{Item, KINDS, rules};
use crate::api::acl::{AuthMethod, BindingRule, MANAGEMENT, Policy, Role, RoleLink, Token};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::hash::Hash;
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::objects::{self, Change, Object, ObjectId, Objects, Operation};

/// The kind of the objects that hold versions: that of the whole state, of each table, and of the bootstrap.
pub const BOOKKEEPING: &str = "ACL";
pub const BOOTSTRAP: &str = "bootstrap";
const VERSION: &str = "version";
/// The policy of requests without a token.
const ANONYMOUS: &str = "anonymous";
/// Of each kind. Every server holds them all, and reads them all after a change.
const MAX_OBJECTS: usize = 10_000;

pub type Table<T> = BTreeMap<String, Stored<T>>;

#[derive(Clone)]
pub struct Stored<T> {
    pub value: T,
    pub object: Object,
}

#[derive(Default)]
pub struct State {
    pub tokens: Table<Token>,
    pub policies: Table<Policy>,
    pub roles: Table<Role>,
    pub auth_methods: Table<AuthMethod>,
    pub binding_rules: Table<BindingRule>,
    bookkeeping: BTreeMap<String, Object>,
    /// From the hash of a secret.
    accessors: HashMap<Vec<u8>, String>,
    /// Of each policy.
    rules: HashMap<String, Arc<Rules>>,
}

pub fn bookkeeping_id(name: &str) -> ObjectId {
    ObjectId::new(BOOKKEEPING, name)
}

pub fn version_id() -> ObjectId {
    bookkeeping_id(VERSION)
}

impl State {
    pub(super) async fn load(log: &Log) -> Result<Self> {
        Self::of(&log.objects(&KINDS).await?).map_err(|error| Error::internal(format!("reading the ACLs: {error}")))
    }

    pub(super) fn of(objects: &Objects) -> Result<Self> {
        let of_kind = |kind| {
            objects.iter().filter(move |(id, _)| id.kind == kind).map(|(id, object)| (id.name.clone(), object.clone()))
        };
        fn table<T: Item>(objects: impl Iterator<Item = (String, Object)>) -> Result<Table<T>> {
            objects.map(|(name, object)| Ok((name, Stored { value: object.parse()?, object }))).collect()
        }
        let (tokens, policies) = (table::<Token>(of_kind(Token::TOPIC))?, table::<Policy>(of_kind(Policy::TOPIC))?);
        let rules =
            policies.iter().map(|(name, policy)| Ok((name.clone(), Arc::new(rules::parse(&policy.value.rules)?))));
        Ok(Self {
            accessors: tokens
                .iter()
                .filter_map(|(id, token)| Some((token.object.private.clone()?, id.clone())))
                .collect(),
            rules: rules.collect::<Result<_>>()?,
            tokens,
            policies,
            roles: table(of_kind(Role::TOPIC))?,
            auth_methods: table(of_kind(AuthMethod::TOPIC))?,
            binding_rules: table(of_kind(BindingRule::TOPIC))?,
            bookkeeping: of_kind(BOOKKEEPING).collect(),
        })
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
        self.tokens.get(self.accessors.get(secret_hash.as_bytes())?)
    }

    pub fn role_named(&self, name: &str) -> Option<&Stored<Role>> {
        self.roles.values().find(|role| role.value.name == name)
    }

    pub(super) fn roles_of(&self, token: &Token) -> impl Iterator<Item = &Role> {
        token.roles.iter().flatten().filter_map(|link| Some(&self.roles.get(&link.id)?.value))
    }

    /// Its own, and its roles'. Some may not exist.
    pub(super) fn policies_of<'a>(&'a self, token: &'a Token) -> BTreeSet<&'a str> {
        let of_roles = self.roles_of(token).flat_map(|role| role.policies.iter().flatten()).map(|link| &link.name);
        token.policies.iter().flatten().chain(of_roles).map(String::as_str).collect()
    }

    pub(super) fn rights_of(&self, token: &Token) -> Rights {
        if token.kind == MANAGEMENT {
            return Rights::Management;
        }
        Rights::Policies(self.policies_of(token).into_iter().filter_map(|name| self.rules.get(name).cloned()).collect())
    }

    pub(super) fn anonymous_rights(&self) -> Option<Rights> {
        self.rules.get(ANONYMOUS).map(|rules| Rights::Policies(vec![rules.clone()]))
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
        if let Some(Stored { value, object }) = T::table(self).get(id) {
            edit(change, value, "Deleted", Some(object), None);
        }
    }

    pub(super) fn roll_back<T: Item>(&self, change: &mut Change, then: &Self) -> Result<()> {
        let (now, then) = (T::table(self), T::table(then));
        now.keys().filter(|id| !then.contains_key(*id)).for_each(|id| self.delete::<T>(change, id));
        let differs =
            |(id, it): &(&String, &Stored<T>)| now.get(*id).is_none_or(|now| now.object.value != it.object.value);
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
