//! Declared Views: a typed table of anyone's events, from a query and a list of columns.
//!
//! A View is a [`Projection`] whose row in `annals.projections` holds its [`Definition`]. Each definition has a table of
//! its own, and users read it through an SQL view. An edit is a rebuild: the new table fills beside the old, which stays
//! current, and then the SQL view is pointed at it.
//!
//! The table's columns are numbered. Users' names appear only in the SQL view, quoted, and their paths in no statement.

mod ddl;
mod spec;
mod supervisor;
mod value;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

pub(super) use self::ddl::{clear, replace};
use self::spec::Compiled;
pub use self::spec::{ColumnType, MAX_COLUMNS, Spec, check_identifier, is_reserved};
pub(super) use self::supervisor::{CHORE, ViewSupervisor};
pub use self::value::convert;
use super::{Extent, Logged, Projection, Pruning, Statement, Table};
use crate::api::views::WrongTypes;
use crate::error::{Error, Result};
use crate::event::limits;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::log::erase::ERASED;
use crate::log::read::timed;
use crate::postgres::Pool;
use crate::work::Steps;

/// Each has a cursor, and so a transaction in each round.
pub const MAX_VIEWS: usize = 32;
/// A row takes at most so many times its event, and [`ROW_SLACK_BYTES`].
const MAX_ROW_FACTOR: usize = 4;
const ROW_SLACK_BYTES: usize = 16 << 10;
/// How many rows with values of the wrong type are counted.
const MAX_COUNTED: i64 = 1_000_000;

/// A resource of the kind View.
pub struct Declaration {
    pub name: String,
    /// `None` if it is inactive.
    pub spec: Option<Spec>,
}

/// All that a View's table and its SQL view follow from. It is stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub schema: String,
    pub name: String,
    pub spec: Spec,
}

/// One definition, with its table.
pub struct View {
    /// With its schema.
    name: String,
    version: u32,
    pub definition: Definition,
    /// Only the leader needs it.
    compiled: OnceLock<Result<Compiled>>,
}

/// A View's row in `annals.projections`.
pub struct Stored {
    pub view: Arc<View>,
    pub rebuilding: bool,
    pub start: u64,
}

/// By name, and of two with one name the one that users see first.
pub(super) async fn stored(pool: &Pool) -> Result<Vec<Stored>> {
    let sql = "SELECT version, definition, rebuilding, start FROM annals.projections
               WHERE definition IS NOT NULL ORDER BY name, rebuilding";
    let rows: Vec<(i32, String, bool, i64)> = timed(sqlx::query_as(sql).fetch_all(pool)).await?;
    let read = |(version, definition, rebuilding, start): (i32, String, bool, i64)| {
        Ok(Stored { view: View::read(version, &definition)?, rebuilding, start: start.cast_unsigned() })
    };
    rows.into_iter().map(read).collect()
}

impl View {
    fn new(version: i32, definition: Definition) -> Arc<Self> {
        let name = format!("{}.{}", definition.schema, definition.name);
        Arc::new(Self { name, version: version.cast_unsigned(), definition, compiled: OnceLock::new() })
    }

    pub(super) fn read(version: i32, definition: &str) -> Result<Arc<Self>> {
        let definition = serde_json::from_str(definition);
        Ok(Self::new(version, definition.map_err(|_| Error::internal("the stored definition of a View is damaged"))?))
    }

    pub(super) fn table(&self) -> String {
        format!("annals.declared_{}", self.version)
    }

    pub(super) async fn has_wrong_types(&self, pool: &Pool) -> Result<bool> {
        let sql = format!("SELECT max(position) IS NOT NULL FROM {} WHERE wrong_types IS NOT NULL", self.table());
        Ok(self.ask::<(bool,)>(pool, sql).await? == [(true,)])
    }

    pub(super) async fn wrong_types(&self, pool: &Pool) -> Result<Vec<WrongTypes>> {
        let sql = format!(
            "SELECT number, count(*), max(position) FROM (
                 SELECT position, wrong_types FROM {} WHERE wrong_types IS NOT NULL ORDER BY position DESC LIMIT {MAX_COUNTED}
             ) newest, unnest(wrong_types) number GROUP BY number ORDER BY number",
            self.table()
        );
        let counted = |(number, count, last): (i16, i64, i64)| {
            let column = self.definition.spec.columns.get(usize::try_from(number).ok()?)?.name.clone();
            Some(WrongTypes { column, count: count.cast_unsigned(), last_position: last.cast_unsigned() })
        };
        Ok(self.ask(pool, sql).await?.into_iter().filter_map(counted).collect())
    }

    /// Gives no rows if the table has just been dropped.
    async fn ask<T>(&self, pool: &Pool, sql: String) -> Result<Vec<T>>
    where
        T: for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow> + Send + Unpin,
    {
        const UNDEFINED_TABLE: &str = "42P01";
        timed(async {
            match sqlx::query_as(AssertSqlSafe(sql)).fetch_all(pool).await {
                Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(UNDEFINED_TABLE) => Ok(Vec::new()),
                rows => rows,
            }
        })
        .await
    }

    /// Returns `None` if the row would be out of proportion to its event.
    fn row<'a>(&self, compiled: &Compiled, Logged { batch, ord, event }: Logged<'a>) -> Option<Row<'a>> {
        let mut row = Row {
            position: batch.position,
            ord,
            time: batch.time,
            key: &event.key,
            wrong_types: Vec::new(),
            values: BTreeMap::new(),
        };
        let mut room = MAX_ROW_FACTOR * event.size() + ROW_SLACK_BYTES;
        for (number, (column, origin)) in self.definition.spec.columns.iter().zip(&compiled.origins).enumerate() {
            let fit = |value: Json<'_>| value::for_column(column, value);
            match origin.read(&batch.source, &batch.actor, event, fit) {
                None => {}
                Some(None) => row.wrong_types.push(number),
                Some(Some(value)) => {
                    room = room.checked_sub(value.as_str().len())?;
                    row.values.insert(ddl::column(number), value);
                }
            }
        }
        Some(row)
    }
}

#[derive(Serialize)]
struct Row<'a> {
    position: u64,
    ord: usize,
    time: chrono::DateTime<chrono::Utc>,
    key: &'a str,
    /// The numbers of the columns whose values did not fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    wrong_types: Vec<usize>,
    #[serde(flatten)]
    values: BTreeMap<String, Payload>,
}

impl Projection for View {
    fn name(&self) -> &str {
        &self.name
    }

    fn version(&self) -> u32 {
        self.version
    }

    /// Its one table is no migration's, and a rebuild does not copy it.
    fn tables(&self) -> &'static [Table] {
        &[]
    }

    fn extent(&self) -> Extent {
        Extent::Declared
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let compiled = self.compiled.get_or_init(|| self.definition.spec.compile()).as_ref().map_err(Error::clone)?;
        let (mut rows, mut statements) = (Vec::new(), Vec::new());
        for at in events.iter().copied() {
            match compiled.filter.passes(at.batch, at.event, &mut Steps::new(limits::filter_steps(at.event.size()))) {
                Ok(false) => {}
                Ok(true) if let Some(row) = self.row(compiled, at) => rows.push(row),
                Ok(true) => statements.push(Statement::left_out(at, "its row would be several times its own size")),
                Err(_) => statements.push(Statement::left_out(at, "the View's query takes too many steps on it")),
            }
        }
        let table = self.table();
        let insert = format!("INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::json)");
        statements.push(Statement::new(insert, rows)?);
        Ok(statements)
    }

    fn prune(&self, Pruning { floor, .. }: &Pruning) -> Vec<String> {
        vec![format!("DELETE FROM {} WHERE position <= {floor}", self.table())]
    }

    fn forget(&self, _: u64) -> Vec<String> {
        let is_erased = "(it.position, it.ord) = (erased.position, erased.ord)";
        vec![format!("DELETE FROM {} it USING {ERASED} WHERE {is_erased}", self.table())]
    }

    fn cut_after(&self, position: u64) -> Vec<String> {
        vec![format!("DELETE FROM {} WHERE position > {position}", self.table())]
    }
}
