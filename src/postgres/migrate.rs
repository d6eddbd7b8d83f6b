//! Brings the schema up to date, safely when several servers start together.
//!
//! sqlx would take an advisory lock, which any SQL reader can hold against it. Here all of the work
//! is one transaction that locks the migrations table instead. Servers that race to create that
//! table collide in the catalog, and the losers try again.

use std::time::Duration;

use ring::digest::{SHA384, digest};
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::Instant;

use super::Pool;
use crate::error::{Error, Result};

/// How long to keep trying beside another server's migration or an analyst's query.
const PATIENCE: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_millis(200);

const BEGIN: &str = "
    -- Every append and read would wait behind a migration that waits for a lock.
    SET LOCAL lock_timeout = '100ms';
    SET LOCAL statement_timeout = 0;
    SET LOCAL client_min_messages = warning;
    DO $$
    BEGIN
        -- IF NOT EXISTS would need the right to create schemas even when this one exists.
        IF to_regnamespace('annals') IS NULL THEN
            CREATE SCHEMA annals;
        END IF;
        IF to_regclass('annals.migrations') IS NOT NULL THEN
            LOCK annals.migrations IN EXCLUSIVE MODE;
        END IF;
    END $$";

pub async fn run(pool: &Pool) -> Result<()> {
    let mut migrator = sqlx::migrate!();
    migrator.set_locking(false).dangerous_set_table_name("annals.migrations");
    let deadline = Instant::now() + PATIENCE;
    let mut waiting = false;
    loop {
        let Err(error) = attempt(&migrator, pool).await else {
            return Ok(());
        };
        // A lock timeout, a deadlock, or an object that the other server created first.
        let contended = matches!(sqlstate(&error).as_deref(), Some("55P03" | "40P01" | "23505" | "42P06" | "42P07"));
        if !contended || Instant::now() > deadline {
            return Err(explain(error));
        }
        if !std::mem::replace(&mut waiting, true) {
            tracing::info!(%error, "waiting to migrate the database");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn attempt(migrator: &Migrator, pool: &Pool) -> Result<(), MigrateError> {
    // The migrator must know of the transaction, or it would commit each step.
    let mut connection = pool.acquire().await?;
    let mut transaction = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    transaction.execute(BEGIN).await?;
    mend_checksums(migrator, &mut transaction).await?;
    migrator.run_direct(None, &mut *transaction, false).await?;
    Ok(transaction.commit().await?)
}

/// Release 0.1.0, if it was built from a checkout with `core.autocrlf`, stored the checksums of texts with CRLF.
async fn mend_checksums(migrator: &Migrator, connection: &mut PgConnection) -> sqlx::Result<()> {
    let exists = sqlx::query_scalar::<_, bool>("SELECT to_regclass('annals.migrations') IS NOT NULL");
    if !exists.fetch_one(&mut *connection).await? {
        return Ok(());
    }
    let with_crlf = |text: &str| digest(&SHA384, text.replace('\n', "\r\n").as_bytes()).as_ref().to_vec();
    let (wrong, right): (Vec<_>, Vec<_>) =
        migrator.iter().map(|it| (with_crlf(it.sql.as_str()), it.checksum.to_vec())).unzip();
    let sql = "UPDATE annals.migrations SET checksum = it.mended
               FROM unnest($1::bytea[], $2::bytea[]) it (stored, mended) WHERE checksum = it.stored";
    sqlx::query(sql).bind(wrong).bind(right).execute(connection).await.map(drop)
}

fn sqlstate(error: &MigrateError) -> Option<String> {
    let (MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) = error else {
        return None;
    };
    Some(error.as_database_error()?.code()?.into_owned())
}

fn explain(error: MigrateError) -> Error {
    let denied = sqlstate(&error).as_deref() == Some("42501");
    match error {
        MigrateError::VersionMissing(version) => Error::invalid(format!(
            "the database's schema (migration {version}) is newer than annals {} knows: upgrade annals",
            env!("CARGO_PKG_VERSION")
        )),
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) if denied => Error::invalid(format!(
            "{}: the role must own the schema annals, or have the CREATE right on the database",
            Error::from(error)
        )),
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => {
            Error::from(error).about("migrating")
        }
        error => Error::internal(format!("migrating: {error}")),
    }
}
