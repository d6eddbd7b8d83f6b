//! The trait [`Projection`], and the values that pass between a projection and its runner.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::index::LateIndex;
use crate::api::views::SetAside;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::batch::Batch;
use crate::json::payload::clean_for_jsonb;

const PART_BYTES: usize = 512 << 10;
/// The longest part of a primary key, such as a task's name. Several must fit one entry of an index.
const KEY_PART_BYTES: usize = 512;

/// Tables that are derived from the log, and can be filled again from it.
///
/// A projection does no I/O: it only says which SQL to run. The runner reads the log, and commits that SQL
/// together with the projection's own cursor, so each event is applied exactly once, in the order of the log.
///
/// - The rows that readers see must not depend on how the log is cut into rounds.
/// - An event's rows must be in proportion to its size. Rows that repeat a part of it draw on an `Allowance`.
/// - A statement must find each row by its key, whatever the planner believes of the table's size.
/// - [`apply`](Self::apply) may read only the projection's own tables, since any other projection may lag.
/// - SQL names those tables in full, as `annals.projected_NAME`. During a rebuild, the runner puts the names of the
///   new tables in their place.
pub trait Projection: Send + Sync {
    /// Its name in `annals view list`. It is stored. Only that of a declared View has a dot.
    fn name(&self) -> &str;

    /// Raise it when the same events would give other rows. The leader then rebuilds the projection.
    fn version(&self) -> u32 {
        1
    }

    /// Its tables, which a migration creates.
    fn tables(&self) -> &'static [Table];

    /// How far back its rows reach.
    fn extent(&self) -> Extent {
        Extent::History
    }

    /// How much of a round [`apply`](Self::apply) gets at a time, unless one event is larger. So the rows that are held
    /// at once, and the time that a statement takes, do not depend on the size of a batch.
    fn part_bytes(&self) -> usize {
        PART_BYTES
    }

    /// Returns the statements that take in these events.
    ///
    /// If it fails or panics, or Postgres refuses a value or runs out of time, the runner tries fewer events at a
    /// time, and sets aside each one that fails alone.
    /// Any other error of Postgres stops the projection until the cause is gone.
    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>>;

    /// Returns the statements that delete the rows which go when the floor rises. By default, all rows stay.
    ///
    /// They run in retention's transaction, after those of the projections that are listed earlier. A statement
    /// may return one number: how many objects it has forgotten although they may still exist.
    fn prune(&self, _: &Pruning) -> Vec<String> {
        Vec::new()
    }

    /// Returns the statements that take out of its rows what they have from erased payloads. Each names those events'
    /// places as [`ERASED`](crate::log::erase::ERASED), and is safe to repeat. They may read history's versions.
    ///
    /// Rows at or below `floor` may come from events that are gone, and so hold what a later, erased one repeated.
    fn forget(&self, floor: u64) -> Vec<String>;

    /// Whether [`apply`](Self::apply) gets the events whose payload is erased. One whose other rows would be wrong
    /// without them takes them, and sets them aside, so that its answers warn.
    fn takes_erased(&self) -> bool {
        false
    }

    /// Returns the statements that take out what the batches after a position have given, where deleting its tables'
    /// rows by their `position` is not enough.
    fn cut_after(&self, _position: u64) -> Vec<String> {
        Vec::new()
    }

    /// Returns the statements that bring rows of an earlier version up to date, where the log cannot give them again:
    /// after a restore, and at the start of a rebuild. They must leave rows of this version as they are.
    fn amend(&self) -> Vec<String> {
        Vec::new()
    }

    /// A query for the `position` and `ord` of the events that its rows point to, which retention must keep.
    fn referenced_events(&self) -> Option<&'static str> {
        None
    }

    /// The same for the events that would outlive this floor, if the views were pruned with the log's rows. Where they
    /// are kept for longer, retention keeps these too, so that the present is still read from exact rows.
    fn current_events(&self, _: &Pruning) -> Option<String> {
        None
    }

    /// The indexes that a migration has left to the leader, because it would have locked a large table for too long.
    fn late_indexes(&self) -> &'static [LateIndex] {
        &[]
    }

    /// Whether every snapshot of a pruned log carries its rows. If not, it fills anew after a restore.
    fn is_in_snapshots(&self) -> bool {
        false
    }
}

/// How far back a projection's rows reach. With `--retain-views`, all reach as far as that says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// To the views' floor, and for an object that outlives it, to its last version there.
    History,
    /// To the log's floor. They have nothing at or below their `start` in `annals.projections`.
    Packs,
    /// As far as a replay, and likewise no further than their `start`.
    Declared,
}

/// A table of a projection. It has a column `position`: that of the batch which last wrote the row, or in a pack the
/// first.
#[derive(Clone, Copy)]
pub struct Table {
    /// The table's name after `annals.projected_`.
    pub name: &'static str,
    /// The SQL view through which users read it, if any.
    pub view: Option<&'static str>,
    /// Whether a row keeps something of earlier events, such as when an allocation first started. Such a row
    /// cannot be had again from the later events alone, and applying those to it again must change nothing.
    pub accumulates: bool,
}

impl Table {
    /// A table that users read through a view of the same name.
    pub const fn new(name: &'static str) -> Self {
        Self { name, view: Some(name), accumulates: false }
    }

    /// The SQL condition for the rows that the batches after `position` would not give again.
    pub(super) fn older_rows(&self, position: u64) -> String {
        if self.accumulates { "true".to_owned() } else { format!("position <= {position}") }
    }
}

/// An event, with its place in the log.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    /// The batch that holds it.
    pub batch: &'a Batch,
    /// Its place in that batch, from 0.
    pub ord: usize,
    /// The event itself.
    pub event: &'a Event,
}

impl<'a> Logged<'a> {
    pub(crate) fn all(batches: &'a [Batch]) -> impl Iterator<Item = Self> {
        batches
            .iter()
            .flat_map(|batch| batch.events.iter().enumerate().map(move |(ord, event)| Self { batch, ord, event }))
    }

    /// The note to return in place of the event's rows, if its payload is erased, or too large to be read into structs.
    pub(crate) fn unreadable(self) -> Option<Statement> {
        if self.event.erased.is_some() {
            return Some(Statement::left_out(self, ERASED_WORDS.to_owned()));
        }
        let limit = self.event.payload.json().too_large_to_type()?;
        Some(Statement::left_out(self, format!("the payload gets no typed rows, since {limit}")))
    }
}

/// Stands where a text was that came from an erased payload.
pub const ERASED_WORDS: &str = "its payload was erased";

/// SQL, and the rows that it takes in `$1` as one JSON array.
pub struct Statement(pub(crate) Work);

pub(crate) enum Work {
    /// There are no rows.
    Nothing,
    Sql {
        sql: Cow<'static, str>,
        rows: String,
    },
    Read {
        sql: &'static str,
        rows: String,
        then: Continuation,
    },
    Note(SetAside),
}

/// Takes what a query has found, as one JSON text a row, and returns the statements that follow from it.
pub(crate) type Continuation = Box<dyn FnOnce(Vec<String>) -> Result<Vec<Statement>> + Send>;

impl Statement {
    /// Any statement. It usually reads its rows with `json_populate_recordset`, so their keys are columns.
    pub fn new(sql: impl Into<Cow<'static, str>>, rows: impl IntoIterator<Item: Serialize>) -> Result<Self> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return Ok(Self(Work::Nothing));
        }
        Ok(Self(Work::Sql { sql: sql.into(), rows: to_json(&rows)? }))
    }

    /// A query whose one column is JSON as text, for rows that depend on earlier ones. `then` gets what it has found,
    /// and the statements that it returns run next. Without rows, neither runs.
    ///
    /// If it finds more than 32 MiB, the runner tries fewer events at a time.
    pub fn read<T: DeserializeOwned>(
        sql: &'static str,
        rows: impl IntoIterator<Item: Serialize>,
        then: impl FnOnce(Vec<T>) -> Result<Vec<Self>> + Send + 'static,
    ) -> Result<Self> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return Ok(Self(Work::Nothing));
        }
        let parse = |text: String| serde_json::from_str(&text).map_err(|_| Error::internal("a stored row is damaged"));
        let then = Box::new(move |found: Vec<String>| then(found.into_iter().map(parse).collect::<Result<_>>()?));
        Ok(Self(Work::Read { sql, rows: to_json(&rows)?, then }))
    }

    /// Inserts rows into `annals.projected_{table}`. A row whose key is there already is left out.
    pub fn insert(table: &str, rows: impl IntoIterator<Item: Serialize>) -> Result<Self> {
        let sql = format!(
            "INSERT INTO annals.projected_{table}
             SELECT * FROM json_populate_recordset(NULL::annals.projected_{table}, $1::json) ON CONFLICT DO NOTHING"
        );
        Self::new(sql, rows)
    }

    /// Counts and lists an event as set aside, because a limit has cost it some or all of its rows. Return at most
    /// one for an event, and in the order of the events.
    pub fn left_out(at: Logged<'_>, why: impl Into<String>) -> Self {
        Self(Work::Note(SetAside { position: at.batch.position, ord: at.ord as u32, error: why.into() }))
    }
}

fn to_json(rows: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(rows).map_err(|error| Error::invalid(error.to_string()))?;
    Ok(clean_for_jsonb(&json).unwrap_or(json))
}

/// What [`Projection::prune`] is told.
pub struct Pruning {
    /// The projection's floor until now. Of the events at or below it, Postgres has only those that were referenced.
    pub earlier_floor: u64,
    /// The new floor.
    pub floor: u64,
    /// How many objects may outlive it.
    pub limits: ObjectLimits,
}

impl Pruning {
    /// For a projection that knows no objects, and so needs only the floor.
    pub(super) fn of_events(floor: u64) -> Self {
        Self { earlier_floor: 0, floor, limits: ObjectLimits { per_topic: 0, in_all: 0 } }
    }
}

/// How many objects outlive the floor, of those whose end annals would not see.
#[derive(Clone, Copy)]
pub struct ObjectLimits {
    /// Of one source and topic.
    pub per_topic: u64,
    /// Of all together.
    pub in_all: u64,
}

/// Cuts a text so that it can be part of a primary key.
pub fn key_part(text: &str) -> String {
    text[..text.floor_char_boundary(KEY_PART_BYTES)].replace('\0', " ")
}
