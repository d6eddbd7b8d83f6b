//! What a user writes under a View's `spec`. `docs/guides/own-events.md` describes it.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, excerpt};
use crate::filter::Filter;
use crate::filter::expression::Origin;
use crate::filter::query::Query;

pub const MAX_COLUMNS: usize = 100;
const MAX_INDEXES: usize = 8;
/// Postgres would cut a longer name in silence.
const IDENTIFIER_BYTES: usize = 63;
/// The columns that every View starts with.
pub(super) const FIXED_COLUMNS: [&str; 4] = ["position", "ord", "time", "key"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// Which events get a row. Without it, all.
    #[serde(default)]
    pub query: String,
    pub columns: Vec<Column>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    pub name: String,
    pub r#type: ColumnType,
    pub path: String,
    #[serde(default)]
    pub index: bool,
}

/// Each is written as in SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    Text,
    #[serde(alias = "decimal")]
    Numeric,
    #[serde(alias = "int8")]
    Bigint,
    #[serde(alias = "int", alias = "int4")]
    Integer,
    #[serde(rename = "double precision", alias = "float8")]
    Double,
    #[serde(alias = "bool")]
    Boolean,
    Timestamptz,
    Uuid,
    Jsonb,
    #[serde(rename = "text[]")]
    Texts,
}

/// A spec as it is applied to events.
pub(super) struct Compiled {
    pub filter: Filter,
    /// One for each column.
    pub origins: Vec<Origin>,
}

impl ColumnType {
    pub fn as_sql(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Numeric => "numeric",
            Self::Bigint => "bigint",
            Self::Integer => "integer",
            Self::Double => "double precision",
            Self::Boolean => "boolean",
            Self::Timestamptz => "timestamptz",
            Self::Uuid => "uuid",
            Self::Jsonb => "jsonb",
            Self::Texts => "text[]",
        }
    }
}

impl Spec {
    pub fn check(&self) -> Result<()> {
        if !(1..=MAX_COLUMNS).contains(&self.columns.len()) {
            return Err(Error::invalid(format!("spec.columns: must have from 1 to {MAX_COLUMNS} columns")));
        }
        if self.columns.iter().filter(|column| column.index).count() > MAX_INDEXES {
            return Err(Error::invalid(format!("spec.columns: at most {MAX_INDEXES} can have an index")));
        }
        for (number, column) in self.columns.iter().enumerate() {
            column
                .check(&self.columns[..number])
                .map_err(|error| error.inside(format_args!("spec.columns[{number}]")))?;
        }
        self.compile().map(drop)
    }

    pub fn query(&self) -> Result<Query> {
        Query::from_filter(self.query.trim()).map_err(|error| error.about("spec.query"))
    }

    pub(super) fn compile(&self) -> Result<Compiled> {
        let filter = self.query()?.into_lasting_filter().map_err(|error| error.about("spec.query"))?;
        let origin = |(number, column): (usize, &Column)| {
            column.path.parse().map_err(|error: Error| error.about(format_args!("spec.columns[{number}].path")))
        };
        Ok(Compiled { filter, origins: self.columns.iter().enumerate().map(origin).collect::<Result<_>>()? })
    }
}

impl Column {
    fn check(&self, earlier: &[Self]) -> Result<()> {
        check_identifier(&self.name).map_err(|error| error.about("name"))?;
        let name = excerpt(&self.name);
        Err(Error::invalid(match self.r#type {
            _ if is_reserved(&self.name) => format!("name: every View has a column {name}: give this one another name"),
            _ if earlier.iter().any(|other| other.name == self.name) => format!("name: {name} is given twice"),
            ColumnType::Jsonb | ColumnType::Texts if self.index => {
                format!("index: a column of the type {} can have none", self.r#type.as_sql())
            }
            _ => return Ok(()),
        }))
    }
}

/// Whether every View has a column of this name.
pub fn is_reserved(name: &str) -> bool {
    FIXED_COLUMNS.contains(&name)
}

/// Checks the name of a schema, a View or a column. Any text will do that Postgres stores as it is.
pub fn check_identifier(name: &str) -> Result<()> {
    if !(1..=IDENTIFIER_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Error::invalid(format!("must be from 1 to {IDENTIFIER_BYTES} bytes, without control characters")));
    }
    Ok(())
}
