//! Creates and drops what a View has in Postgres: its cursor, its table, its SQL view, and the schema for that.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::spec::FIXED_COLUMNS;
use super::{Definition, MAX_VIEWS, Stored, View, stored};
use crate::error::{Error, Result};
use crate::log::read::timed;
use crate::postgres::Connection;
use crate::views::rebuild::BEGIN;
use crate::views::{Projection, Views};

/// The comment by which annals knows a schema as its own.
const MARK: &str = "The Views that are declared in annals.";
/// An analyst's query holds its view. Those who come later must not wait long behind a statement that waits for it.
const BRIEF_LOCKS: &str = "SET LOCAL lock_timeout = '1s'";

/// Whether the schema `$1` exists, whether it is annals's or an empty one that annals may take, and whether it could be
/// created.
const SCHEMA: &str = "
    SELECT n.oid IS NOT NULL,
           coalesce(pg_has_role(nspowner, 'USAGE') AND coalesce(obj_description(n.oid, 'pg_namespace') = $2, NOT EXISTS (
               SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = n.oid)), false),
           has_database_privilege(current_database(), 'CREATE'), quote_ident(current_user)
    FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = $1";

/// The roles that may read `annals.events`, and so every payload, or that may read the view `$1`.
const READERS: &str = "
    SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM pg_class, aclexplode(relacl)
    WHERE oid IN ('annals.events'::regclass, to_regclass($1)) AND privilege_type = 'SELECT' AND grantee <> relowner";

/// The name in the table of a declared column.
pub(super) fn column(number: usize) -> String {
    format!("c{number}")
}

impl Definition {
    fn sql_name(&self) -> String {
        format!("{}.{}", escape_identifier(&self.schema), escape_identifier(&self.name))
    }

    /// As it is written in a query, with quotes only where a name needs them.
    pub fn sql_name_for_people(&self) -> String {
        let is_plain = |name: &str| {
            name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
                && !name.starts_with(char::is_numeric)
        };
        [&self.schema, &self.name]
            .map(|name| if is_plain(name) { name.clone() } else { escape_identifier(name) })
            .join(".")
    }
}

impl Views {
    /// The name of the projection of a declared View.
    pub fn name_of_view(&self, name: &str) -> String {
        format!("{}.{name}", self.settings.schema)
    }

    /// Fails if Views of these names could not be created, so that whoever applies them is told at once.
    pub async fn check_room_for(&self, names: &[&str]) -> Result<()> {
        let client = self.database.connect(drop).await?;
        let schema = &self.settings.schema;
        timed(check_schema(&client, schema)).await?;
        let existing = stored(self.pool()).await?;
        let mut all = Vec::from_iter(existing.iter().filter(|it| !it.rebuilding).map(|it| it.view.name().to_owned()));
        for name in names {
            if all.contains(&self.name_of_view(name)) {
                continue;
            }
            all.push(self.name_of_view(name));
            let sql = "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2";
            if timed(client.query_typed_opt(sql, &[(schema, Type::TEXT), (name, Type::TEXT)])).await?.is_some() {
                return Err(Error::conflict(format!(
                    "{schema}.{name} exists in Postgres, and is no View: choose another name"
                )));
            }
            if all.len() > MAX_VIEWS {
                return Err(Error::conflict(format!("there can be at most {MAX_VIEWS} Views: delete one first")));
            }
        }
        Ok(())
    }

    /// Gives the definition a table to fill. If the View exists, that is its next one, unless it has a next one already.
    pub(in crate::views) async fn declare(&self, definition: &Definition) -> Result<()> {
        let start = self.oldest_wanted().await?;
        let head = self.log.bounds().await?.head.position;
        let client = self.begin_ddl().await?;
        let sql = "INSERT INTO annals.projections (name, rebuilding, version, start, position, hash, goal, definition)
                   SELECT $1, EXISTS (SELECT FROM annals.projections WHERE name = $1), nextval('annals.declared_versions'),
                          $2, $2, $3, $4, $5
                   ON CONFLICT DO NOTHING RETURNING version, rebuilding";
        let name = format!("{}.{}", definition.schema, definition.name);
        let json = serde_json::to_string(definition).expect("only string keys");
        let parameters = [
            (&name as _, Type::TEXT),
            (&start.position.cast_signed() as _, Type::INT8),
            (&start.hash.as_bytes() as _, Type::BYTEA),
            (&head.cast_signed() as _, Type::INT8),
            (&json as _, Type::TEXT),
        ];
        timed(async {
            let Some(row) = client.query_typed_opt(sql, &parameters).await? else { return Ok(()) };
            let view = View::new(row.try_get(0)?, definition.clone());
            client.batch_execute(&view.create_table()).await?;
            if !row.try_get(1)? {
                view.show(&client).await?;
            }
            Ok::<_, Error>(client.batch_execute("COMMIT").await?)
        })
        .await
    }

    /// Somebody may have dropped it, and a dump of the schema `annals` alone has only the table.
    pub(super) async fn lacking_sql_view<'a>(&self, all: &'a [Stored]) -> Result<Vec<&'a View>> {
        let shown = all.iter().filter(|it| !it.rebuilding).map(|it| &*it.view);
        let names = Vec::from_iter(shown.clone().map(|view| view.definition.sql_name()));
        let sql = "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NULL";
        let missing: Vec<String> = timed(sqlx::query_scalar(sql).bind(names).fetch_all(self.pool())).await?;
        Ok(shown.filter(|view| missing.contains(&view.definition.sql_name())).collect())
    }

    pub(super) async fn show_again(&self, view: &View) -> Result<()> {
        let client = self.begin_ddl().await?;
        timed(async {
            view.show(&client).await?;
            Ok::<_, Error>(client.batch_execute("COMMIT").await?)
        })
        .await
    }

    /// Drops a table that is being filled to replace another. Returns false if it no longer is.
    pub(in crate::views) async fn drop_refill(&self, view: &View) -> Result<bool> {
        self.drop_view(view, true).await
    }

    /// Returns false if the View's row is not as expected.
    pub(super) async fn drop_view(&self, view: &View, rebuilding: bool) -> Result<bool> {
        let client = self.begin_ddl().await?;
        let sql = "DELETE FROM annals.projections WHERE name = $1 AND version = $2 AND rebuilding = $3";
        let version = view.version.cast_signed();
        let parameters = [(&view.name as _, Type::TEXT), (&version as _, Type::INT4), (&rebuilding as _, Type::BOOL)];
        if timed(client.execute_typed(sql, &parameters)).await? == 0 {
            return Ok(false);
        }
        let shown =
            if rebuilding { String::new() } else { format!("DROP VIEW IF EXISTS {};", view.definition.sql_name()) };
        let sql = format!("{shown} DROP TABLE IF EXISTS {}; COMMIT", view.table());
        timed(async { client.batch_execute(&sql).await.map_err(explain) }).await.map(|()| true)
    }

    async fn begin_ddl(&self) -> Result<Connection> {
        let client = self.database.connect(drop).await?;
        timed(client.batch_execute(&format!("{BEGIN}; {BRIEF_LOCKS}"))).await?;
        Ok(client)
    }
}

impl View {
    fn create_table(&self) -> String {
        let table = self.table();
        let columns = self.definition.spec.columns.iter().enumerate();
        let declared = columns.clone().map(|(number, it)| format!("{} {}, ", column(number), it.r#type.as_sql()));
        let indexes = columns
            .filter(|(_, it)| it.index)
            .map(|(number, _)| format!("CREATE INDEX ON {table} ({});", column(number)));
        format!(
            r#"CREATE TABLE {table} (position bigint, time timestamptz NOT NULL, ord integer, key text COLLATE "C" NOT NULL,
                                     {} wrong_types smallint[], PRIMARY KEY (position, ord));
               CREATE INDEX ON {table} (time); CREATE INDEX ON {table} (position) WHERE wrong_types IS NOT NULL; {}"#,
            String::from_iter(declared),
            String::from_iter(indexes)
        )
    }

    /// What follows `CREATE`.
    fn as_view(&self) -> String {
        let columns = self.definition.spec.columns.iter().enumerate();
        let declared = columns.map(|(number, it)| format!(", {} AS {}", column(number), escape_identifier(&it.name)));
        let (name, fixed) = (self.definition.sql_name(), FIXED_COLUMNS.join(", "));
        format!("VIEW {name} AS SELECT {fixed}{} FROM {}", String::from_iter(declared), self.table())
    }

    /// Creates the SQL view, and its schema if that is missing.
    async fn show(&self, client: &Client) -> Result<()> {
        claim_schema(client, &self.definition.schema).await?;
        let readers = readers(client, &self.definition).await?;
        client.batch_execute(&format!("CREATE {}", self.as_view())).await?;
        self.describe_and_grant(client, &readers).await
    }

    async fn describe_and_grant(&self, client: &Client, readers: &[String]) -> Result<()> {
        let Definition { schema, spec, .. } = &self.definition;
        let name = self.definition.sql_name();
        let mut sql =
            format!("COMMENT ON VIEW {name} IS {};", escape_literal(&format!("One row an event: {}", spec.query)));
        for it in &spec.columns {
            sql +=
                &format!("COMMENT ON COLUMN {name}.{} IS {};", escape_identifier(&it.name), escape_literal(&it.path));
        }
        for reader in readers {
            sql += &format!(
                "GRANT USAGE ON SCHEMA {} TO {reader}; GRANT SELECT ON {name} TO {reader};",
                escape_identifier(schema)
            );
        }
        Ok(client.batch_execute(&sql).await?)
    }
}

/// Points the SQL view at the table that was being filled, and drops the old one. The caller has locked both cursors.
pub(in crate::views) async fn replace(client: &Client, name: &str) -> Result<()> {
    let sql = "SELECT version, definition FROM annals.projections WHERE name = $1 ORDER BY rebuilding";
    let rows = client.query_typed(sql, &[(&name, Type::TEXT)]).await?;
    let read = |row: &tokio_postgres::Row| View::read(row.try_get(0)?, row.try_get(1)?);
    let [old, new] = &rows.iter().map(read).collect::<Result<Vec<_>>>()?[..] else {
        return Err(Error::internal("the View has no next table"));
    };
    let readers = readers(client, &new.definition).await?;
    // Where columns are only added at the end, users' own views on this one can stay.
    match client.batch_execute(&format!("{BRIEF_LOCKS}; SAVEPOINT shown; CREATE OR REPLACE {}", new.as_view())).await {
        Err(error) if error.code() == Some(&SqlState::INVALID_TABLE_DEFINITION) => {
            let sql = format!("ROLLBACK TO shown; DROP VIEW {}; CREATE {}", new.definition.sql_name(), new.as_view());
            client.batch_execute(&sql).await.map_err(explain)?;
        }
        replaced => replaced?,
    }
    new.describe_and_grant(client, &readers).await?;
    client.batch_execute(&format!("DROP TABLE {}", old.table())).await.map_err(explain)
}

/// Empties every View, for a log that is being replaced. Users' own views on them stay.
pub(in crate::views) async fn clear(transaction: &Client) -> Result<()> {
    let sql = "WITH listed AS (DELETE FROM annals.set_aside)
               UPDATE annals.projections SET start = 0, position = 0, hash = decode(repeat('00', 32), 'hex'), set_aside = 0
               WHERE definition IS NOT NULL RETURNING version, definition";
    for row in transaction.query_typed(sql, &[]).await? {
        let table = View::read(row.try_get(0)?, row.try_get(1)?)?.table();
        transaction.batch_execute(&format!("DELETE FROM {table}")).await?;
    }
    Ok(())
}

async fn readers(client: &Client, definition: &Definition) -> Result<Vec<String>> {
    let rows = client.query_typed(READERS, &[(&definition.sql_name(), Type::TEXT)]).await?;
    Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
}

/// Returns whether the schema exists.
async fn check_schema(client: &Client, schema: &str) -> Result<bool> {
    const OR_ANOTHER: &str = "name another schema with --view-schema";
    let row = client.query_typed_one(SCHEMA, &[(&schema, Type::TEXT), (&MARK, Type::TEXT)]).await?;
    let role: &str = row.try_get(3)?;
    let schema = escape_identifier(schema);
    match (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?) {
        (true, false, _) => Err(Error::conflict(format!(
            "the schema {schema} is somebody else's, since the role {role} does not own it or it is in use: {OR_ANOTHER}"
        ))),
        (false, _, false) => Err(Error::conflict(format!(
            "the role {role} may not create the schema {schema}: have its database's owner run \
             CREATE SCHEMA {schema} AUTHORIZATION {role}, or {OR_ANOTHER}"
        ))),
        (exists, ..) => Ok(exists),
    }
}

async fn claim_schema(client: &Client, schema: &str) -> Result<()> {
    let exists = check_schema(client, schema).await?;
    let schema = escape_identifier(schema);
    let create = if exists { String::new() } else { format!("CREATE SCHEMA {schema};") };
    Ok(client.batch_execute(&format!("{create} COMMENT ON SCHEMA {schema} IS {}", escape_literal(MARK))).await?)
}

/// Says which of a user's own objects are in the way.
fn explain(error: tokio_postgres::Error) -> Error {
    match error.as_db_error().filter(|it| *it.code() == SqlState::DEPENDENT_OBJECTS_STILL_EXIST) {
        Some(refusal) => {
            let dependents = refusal.detail().unwrap_or(refusal.message()).replace('\n', ", ");
            Error::conflict(format!("{dependents}: drop that first"))
        }
        None => error.into(),
    }
}
