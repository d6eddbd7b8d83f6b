//! All state other than the log: versioned objects, changed only together with an event.

use super::Log;
use super::write::Request;
use crate::error::Result;
use crate::model::answers::Receipt;
use crate::model::event::Event;

/// What names an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

impl Log {
    /// Commits a change and its events together, or neither.
    pub async fn commit(&self, change: Change) -> Result<Receipt> {
        self.submit(Request::from_change(change)?).await
    }

    /// Reads an object.
    pub async fn object(&self, id: &ObjectId) -> Result<Option<Object>> {
        let sql = "SELECT value, private, create_index, modify_index FROM annals.objects
                   WHERE kind = $1 AND namespace = $2 AND name = $3";
        let query = sqlx::query_as(sql).bind(&id.kind).bind(&id.namespace).bind(&id.name);
        super::read::timed(query.fetch_optional(&self.database.pool)).await
    }
}
