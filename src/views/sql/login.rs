//! The rights of a login that reads the views.

use sqlx::{AssertSqlSafe, Executor};

use crate::error::{Error, Result};
use crate::log::read::timed;
use crate::postgres::Database;
use crate::views::Views;

const TOO_MIGHTY: &str = "
    SELECT EXISTS (
        SELECT FROM pg_roles r WHERE pg_has_role(r.oid, 'MEMBER') AND (
            rolsuper OR rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend')
            OR EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                       WHERE nspname = 'annals' AND relkind IN ('r', 'p') AND has_table_privilege(r.oid, c.oid, 'SELECT'))))";
/// The grants that the role `$1` lacks. Servers that start together take turns by the migrations table.
const MISSING_GRANTS: &str = "
    SELECT format('GRANT USAGE ON SCHEMA annals TO %I', $1) WHERE NOT has_schema_privilege($1, 'annals', 'USAGE')
    UNION ALL
    SELECT format('GRANT EXECUTE ON FUNCTION annals.bounded_answer TO %I', $1)
    WHERE NOT has_function_privilege($1, 'annals.bounded_answer(text, bigint)', 'EXECUTE')
    UNION ALL
    SELECT format('GRANT SELECT ON %s TO %I', oid::regclass, $1) FROM pg_class
    WHERE relnamespace = 'annals'::regnamespace AND relkind = 'v' AND relname <> 'projection' AND NOT has_table_privilege($1, oid, 'SELECT')
      AND relowner = (SELECT relowner FROM pg_class WHERE oid = 'annals.events'::regclass)
    UNION ALL
    SELECT format('GRANT USAGE ON SCHEMA %I TO %I; GRANT SELECT ON %s TO %2$I', nspname, $1, c.oid::regclass)
    FROM annals.projections JOIN pg_namespace n ON nspname = definition::json ->> 'schema'
         JOIN pg_class c ON relnamespace = n.oid AND relname = definition::json ->> 'name'
    WHERE NOT has_table_privilege($1, c.oid, 'SELECT')";

impl Views {
    /// Lets a role read every view. Those that are declared later are granted to it as they are created.
    pub async fn grant_to(&self, role: &str) -> Result<()> {
        timed(async {
            let mut transaction = self.pool().begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
            transaction.execute("LOCK annals.migrations IN EXCLUSIVE MODE").await?;
            for grant in sqlx::query_scalar::<_, String>(MISSING_GRANTS).bind(role).fetch_all(&mut *transaction).await?
            {
                transaction.execute(AssertSqlSafe(grant)).await?;
            }
            transaction.commit().await
        })
        .await
    }
}

/// Checks that the login can see no table, and grants it the views.
pub(super) async fn admit(views: &Views, login: &Database) -> Result<()> {
    let connection = login.connect(drop).await?;
    let role: String = connection.query_typed_one("SELECT current_user::text", &[]).await?.get(0);
    if connection.query_typed_one(TOO_MIGHTY, &[]).await?.get(0) {
        return Err(Error::invalid(format!(
            "the role {role} can reach more than the views: give one that has no other rights, as from CREATE ROLE annals_sql LOGIN"
        )));
    }
    views.grant_to(&role).await?;
    connection.batch_execute("SELECT FROM annals.events LIMIT 0").await.map_err(|error| {
        Error::invalid(format!(
            "the role {role} cannot read annals.events; is this the log's database? {}",
            Error::from(error)
        ))
    })?;
    Ok(())
}
