//! All state other than the log: versioned objects, changed only together with an event.

mod changes;
mod scan;
mod values;

use std::collections::BTreeMap;
use std::fmt;

use futures_util::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::QueryAs;

pub(crate) use self::changes::{Bookmark, Update};
pub(crate) use self::scan::ObjectRange;
use super::Log;
use super::lease::Term;
use super::write::Request;
use crate::api::answers::Receipt;
use crate::error::{Error, Result};
use crate::event::{Event, source};
use crate::json::encoded;
use crate::json::payload::Payload;

/// Stands in an event for the index of its own batch, which the writer fills in.
pub(crate) const OWN_INDEX: u64 = u64::MAX;

pub(crate) const READ_AT_ONE_MOMENT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// For queries that must follow an index, whatever the statistics say. A sort would read all rows before the first.
const READ_IN_INDEX_ORDER: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL enable_sort = off";

pub(crate) type Objects = BTreeMap<ObjectId, Object>;

/// What names an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::FromRow)]
pub struct ObjectId {
    /// The kind of state, such as a policy or a resource type.
    pub kind: String,
    /// Empty for kinds that have none.
    pub namespace: String,
    /// Unique within the kind and namespace.
    pub name: String,
}

/// An object's current version.
#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Object {
    /// Its JSON.
    pub value: String,
    /// What no event may show.
    pub private: Option<Vec<u8>>,
    /// The index of the batch that created it.
    #[sqlx(try_from = "i64")]
    pub create_index: u64,
    /// The index of the batch that last changed it, which is its version.
    #[sqlx(try_from = "i64")]
    pub modify_index: u64,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Row {
    #[sqlx(flatten)]
    pub id: ObjectId,
    #[sqlx(flatten)]
    pub object: Object,
}

/// One step of a [`Change`].
#[derive(Clone, Debug)]
pub enum Operation {
    /// Refuses the whole change unless the object is at this version, or is absent for 0.
    Expect(u64),
    /// Creates or replaces the object.
    Put {
        /// See [`Object::value`].
        value: String,
        /// See [`Object::private`].
        private: Option<Vec<u8>>,
    },
    /// Removes the object, if it exists.
    Delete,
}

/// Changes to objects, with the events that tell of them.
#[derive(Clone, Debug)]
pub struct Change {
    /// The token behind the change, or empty.
    pub actor: String,
    /// They become one System batch in `local`.
    pub events: Vec<Event>,
    /// Carried out in order.
    pub operations: Vec<(ObjectId, Operation)>,
}

/// An object's value: the JSON of a struct, without its indexes.
pub(crate) fn to_value(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("only string keys")
}

/// The query for those of these objects that exist. It looks each up by itself, where a join might read the table.
fn named(ids: &[ObjectId]) -> QueryAs<'_, Postgres, Row, PgArguments> {
    let sql = "SELECT o.* FROM unnest($1::text[], $2::text[], $3::text[]) wanted (kind, namespace, name), LATERAL (
                   SELECT * FROM annals.objects
                   WHERE kind = wanted.kind AND namespace = wanted.namespace AND name = wanted.name LIMIT 1
               ) o";
    let column = |part: fn(&ObjectId) -> &str| ids.iter().map(part).collect::<Vec<_>>();
    sqlx::query_as(sql).bind(column(|id| &id.kind)).bind(column(|id| &id.namespace)).bind(column(|id| &id.name))
}

/// The error for a row that cannot be read. It quotes none of the row, which the reader may have no right to.
pub(crate) fn damaged() -> Error {
    Error::internal("the stored object is damaged")
}

/// As `ACLPolicy audit`, or `Resource/Secret default/key`.
impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, namespace, name } = self;
        write!(f, "{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })
    }
}

impl ObjectId {
    /// For the kinds that have no namespace.
    pub(crate) fn new(kind: &str, name: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), namespace: String::new(), name: name.into() }
    }
}

impl Object {
    /// The caller adds the object's name to an error.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.value).map_err(|_| damaged())
    }

    /// The value with `CreateIndex` and `ModifyIndex`, as Nomad shows its objects.
    pub(crate) fn with_indexes(&self) -> Payload {
        let Self { value, create_index, modify_index, .. } = self;
        let value = Payload::from_stored(value.clone()).unwrap_or_default();
        let indexes = [("CreateIndex", create_index.to_string()), ("ModifyIndex", modify_index.to_string())];
        let fields = value.json().members().map(|(name, value)| (name, value.text()));
        let indexes = indexes.iter().map(|(name, index)| ((*name).into(), index.as_str()));
        Payload::from_stored(encoded::object_text(fields.chain(indexes))).unwrap_or_default()
    }
}

impl Change {
    pub(crate) fn by(actor: &str) -> Self {
        Self { actor: actor.to_owned(), events: Vec::new(), operations: Vec::new() }
    }

    /// Replaces `before` with a value and its private part, or deletes it, provided that it is still
    /// current. The event's payload gets `Before` and `After`, and with a `key` the object under that.
    pub(crate) fn edit(
        &mut self,
        id: ObjectId,
        event: Event,
        key: Option<&str>,
        before: Option<&Object>,
        after: Option<(String, Option<Vec<u8>>)>,
    ) {
        let create_index = before.map(|it| it.create_index).filter(|index| *index > 0).unwrap_or(OWN_INDEX);
        let after = after.map(|(value, private)| Object { value, private, create_index, modify_index: OWN_INDEX });
        let (old, new) = (before.map(Object::with_indexes), after.as_ref().map(Object::with_indexes));
        let wrapped = key.map(|key| (key, new.clone().or_else(|| old.clone())));
        let payload: BTreeMap<_, _> = wrapped.into_iter().chain([("Before", old), ("After", new)]).collect();
        self.events.push(event.with_payload(Payload::new(&payload).expect("objects are not deep")));

        self.operations.push((id.clone(), Operation::Expect(before.map_or(0, |it| it.modify_index))));
        self.operations.push((
            id,
            after.map_or(Operation::Delete, |Object { value, private, .. }| Operation::Put { value, private }),
        ));
    }
}

impl Log {
    /// Commits a change and its events together, or neither.
    pub async fn commit(&self, change: Change) -> Result<Receipt> {
        self.submit(Request::from_change(change, source::LOCAL, None)?).await
    }

    /// The same, unless another server has taken the lease.
    pub(crate) async fn commit_as_leader(&self, change: Change, term: Term) -> Result<Receipt> {
        self.submit(Request::from_change(change, source::LOCAL, Some(term))?).await
    }

    /// The same for the lists of servers and of archived files, whose events are in the source `annals`.
    pub(crate) async fn commit_upkeep(&self, change: Change, term: Option<Term>) -> Result<Receipt> {
        self.submit(Request::from_change(change, source::ANNALS, term)?).await
    }

    /// All objects of these kinds, as of one moment.
    pub(crate) async fn objects(&self, kinds: &[&str]) -> Result<Objects> {
        let query = sqlx::query_as::<_, Row>("SELECT * FROM annals.objects WHERE kind = ANY ($1)").bind(kinds);
        let rows = super::read::timed(query.fetch_all(&self.database.pool)).await?;
        Ok(rows.into_iter().map(|row| (row.id, row.object)).collect())
    }

    /// Those of these objects that exist, and the position of the head at that moment. Returns `None`
    /// if their values take more than `max_bytes`.
    pub(crate) async fn objects_named(&self, ids: &[ObjectId], max_bytes: usize) -> Result<Option<(Objects, u64)>> {
        super::read::timed(async {
            let mut transaction = self.database.pool.begin_with(READ_AT_ONE_MOMENT).await?;
            let position = super::read::meta::bounds(&mut *transaction).await?.head.position;
            let mut rows = named(ids).fetch(&mut *transaction);
            let mut objects = Objects::new();
            let mut bytes = 0;
            while bytes <= max_bytes
                && let Some(Row { id, object }) = rows.try_next().await?
            {
                bytes += object.value.len();
                objects.insert(id, object);
            }
            Ok::<_, Error>((bytes <= max_bytes).then_some((objects, position)))
        })
        .await
    }

    /// Returns all objects whose kind starts with `prefix`, as of one moment.
    pub(crate) async fn objects_with_prefix(&self, prefix: &str) -> Result<Objects> {
        let query = sqlx::query_as::<_, Row>("SELECT * FROM annals.objects WHERE starts_with(kind, $1)").bind(prefix);
        let rows = super::read::timed(query.fetch_all(&self.database.pool)).await?;
        Ok(rows.into_iter().map(|row| (row.id, row.object)).collect())
    }

    /// Reads an object.
    pub async fn object(&self, id: &ObjectId) -> Result<Option<Object>> {
        let sql = "SELECT value, private, create_index, modify_index FROM annals.objects
                   WHERE kind = $1 AND namespace = $2 AND name = $3";
        let query = sqlx::query_as(sql).bind(&id.kind).bind(&id.namespace).bind(&id.name);
        super::read::timed(query.fetch_optional(&self.database.pool)).await
    }
}
