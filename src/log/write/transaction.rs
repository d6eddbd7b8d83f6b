//! The writer's transaction. It takes two round trips, each a pipeline of statements: one to lock
//! and read the head, one to insert and commit. If the head is assumed, they become one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt, try_join_all};
use tokio_postgres::error::Severity;
use tokio_postgres::types::Type;

use super::insert::{column, slices};
use super::plan::{Head, Known, SourceHead, Writes};
use super::request::{Key, Request};
use super::session::{Parameter, Session, hash, is_lock_timeout, number};
use crate::api::answers::Receipt;
use crate::error::{Error, Result};
use crate::event::batch::Cursor;
use crate::event::source::SourceKind;
use crate::filter::Mark;
use crate::log::epochs;
use crate::log::lease::Term;
use crate::log::objects::{ObjectId, Operation};

type Sent<'a> = BoxFuture<'a, Result<(), tokio_postgres::Error>>;

/// A transaction that holds the append lock, or will. After an error, its session must be dropped.
pub struct AppendTxn<'s> {
    pub(super) session: &'s Session,
    pub head: Head,
    /// The transaction has not begun, and `head` is a guess.
    pub(super) assumed: bool,
}

impl AppendTxn<'_> {
    /// Whether the log holds this very batch.
    /// Returns `None` if retention has taken that position, so that nobody can tell.
    pub async fn holds(&self, Cursor { position, hash }: Cursor) -> Result<Option<bool>> {
        let sql =
            "SELECT CASE WHEN EXISTS (SELECT FROM annals.log WHERE position = $1 AND ord = 0 AND hash = $2) THEN true
                               WHEN $1 > floor THEN false END
                   FROM annals.meta";
        let parameters: [Parameter; _] = [(&position.cast_signed(), Type::INT8), (&hash.as_bytes(), Type::BYTEA)];
        Ok(self.session.client.query_typed_one(sql, &parameters).await?.try_get(0)?)
    }

    /// Ends the turn with no change, once all that it could see is as durable as a commit. After a
    /// crash, Postgres shows a commit that its synchronous standby may never have got.
    pub async fn confirm_durable(self) -> Result<(), tokio_postgres::Error> {
        // Only a transaction that has written something waits for the standby.
        self.session.client.batch_execute("SELECT FROM annals.meta FOR KEY SHARE; COMMIT").await
    }

    pub async fn give_up(self) -> Result<()> {
        Ok(self.session.client.batch_execute("ROLLBACK").await?)
    }

    /// Reads what the requests need. Plain appends to a known source need nothing.
    pub async fn look_up(&self, requests: &[&Request], known: &mut Known) -> Result<()> {
        if requests.iter().any(|request| request.term.is_some()) {
            known.term = Some(Term(
                self.session.client.query_typed_one("SELECT term FROM annals.lease", &[]).await?.try_get(0)?,
            ));
        }
        self.look_up_sources(requests, known).await?;
        self.look_up_values(requests, known).await?;
        self.look_up_batches(requests, known).await?;
        self.look_up_receipts(requests, known).await?;
        self.look_up_versions(requests, known).await
    }

    async fn look_up_sources(&self, requests: &[&Request], known: &mut Known) -> Result<()> {
        let named = requests.iter().flat_map(|request| &request.frames).map(|frame| &*frame.source);
        let missing: HashSet<_> = named.filter(|name| !known.sources.contains_key(*name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        for row in
            self.session.client.query_typed(epochs::QUERY, &[(&Vec::from_iter(&missing), Type::TEXT_ARRAY)]).await?
        {
            let last =
                Mark { epoch: row.try_get::<_, i32>("epoch")?.cast_unsigned(), index: number(&row, "last_index")? };
            let name: &str = row.try_get("name")?;
            let kind = SourceKind::from_stored(name, row.try_get("kind")?);
            known.sources.insert(name.into(), SourceHead { kind, last });
        }
        if missing.iter().any(|name| !known.sources.contains_key(*name)) {
            known.source_count =
                number(&self.session.client.query_typed_one("SELECT count(*) FROM annals.sources", &[]).await?, 0)?
                    as usize;
        }
        Ok(())
    }

    async fn look_up_values(&self, requests: &[&Request], known: &mut Known) -> Result<()> {
        let sql = "SELECT value FROM annals.objects WHERE kind = $1 AND namespace = $2 AND name = $3";
        let named = requests.iter().filter_map(|request| request.premise.as_ref()).map(|premise| &premise.id);
        let missing: HashSet<_> = named.filter(|id| !known.values.contains_key(*id)).collect();
        for id in missing {
            if let Some(row) = self.session.client.query_typed_opt(sql, &object_key(id)).await? {
                known.values.insert(id.clone(), row.try_get(0)?);
            }
        }
        Ok(())
    }

    /// Finds the stored batches that frames with an index at or below the last may repeat.
    async fn look_up_batches(&self, requests: &[&Request], known: &mut Known) -> Result<()> {
        let mut wanted = HashMap::<(&Arc<str>, u32), (Vec<i64>, Vec<&[u8]>)>::new();
        for frame in requests.iter().flat_map(|request| &request.frames) {
            if let Some((index, source)) = frame.index.zip(known.sources.get(&frame.source))
                && let epoch = frame.epoch.unwrap_or(source.last.epoch)
                && (Mark { epoch, index }) <= source.last
            {
                let (indexes, digests) = wanted.entry((&frame.source, epoch)).or_default();
                indexes.push(index.cast_signed());
                digests.extend(frame.digests().map(|digest| -> &[u8] { digest.as_bytes() }));
            }
        }
        let sql = "SELECT index, digest, position FROM annals.at_hand()
                   WHERE source = $1 AND epoch = $2 AND ord = 0 AND index = ANY ($3) AND digest = ANY ($4)";
        for ((source, epoch), (indexes, digests)) in wanted {
            let parameters: [Parameter; _] = [
                (&&**source, Type::TEXT),
                (&epoch.cast_signed(), Type::INT4),
                (&indexes, Type::INT8_ARRAY),
                (&digests, Type::BYTEA_ARRAY),
            ];
            for row in self.session.client.query_typed(sql, &parameters).await? {
                known.batches.insert(
                    (source.clone(), Mark { epoch, index: number(&row, 0)? }, hash(&row, 1)?),
                    number(&row, 2)?,
                );
            }
        }
        Ok(())
    }

    async fn look_up_receipts(&self, requests: &[&Request], known: &mut Known) -> Result<()> {
        let ids = requests.iter().flat_map(|request| request.keys()).map(|key| (&*key.id.0, &*key.id.1));
        let (sources, keys): (Vec<_>, Vec<_>) = ids.unzip();
        if keys.is_empty() {
            return Ok(());
        }
        let sql = "SELECT source, key, fingerprint, last_source, index, position, appended, duplicates
                   FROM unnest($1, $2) wanted (source, key) JOIN annals.receipts USING (source, key)";
        for row in
            self.session.client.query_typed(sql, &[(&sources, Type::TEXT_ARRAY), (&keys, Type::TEXT_ARRAY)]).await?
        {
            let receipt = Receipt {
                source: row.try_get(3)?,
                index: number(&row, 4)?,
                position: number(&row, 5)?,
                appended: number(&row, 6)?,
                duplicates: number(&row, 7)?,
                replayed: false,
            };
            known.receipts.insert((row.try_get::<_, &str>(0)?.into(), row.try_get(1)?), (hash(&row, 2)?, receipt));
        }
        Ok(())
    }

    async fn look_up_versions(&self, requests: &[&Request], known: &mut Known) -> Result<()> {
        let sql = "SELECT modify_index FROM annals.objects WHERE kind = $1 AND namespace = $2 AND name = $3";
        let operations = requests.iter().flat_map(|request| &request.operations);
        let reads =
            operations.filter(|(_, operation)| matches!(operation, Operation::Expect(_))).map(async |(id, _)| {
                let row = self.session.client.query_typed_opt(sql, &object_key(id)).await?;
                Ok::<_, Error>((id.clone(), row.map_or(Ok(0), |row| number(&row, 0))?))
            });
        known.versions.extend(try_join_all(reads.collect::<Vec<_>>()).await?);
        Ok(())
    }

    /// Sends all at once, from the last slice of rows on: if a statement fails, Postgres turns the COMMIT into a rollback.
    /// Gives false, with nothing written, if the turn could not be had as assumed.
    pub async fn commit(self, writes: &Writes<'_>) -> Result<bool, tokio_postgres::Error> {
        let mut slices = slices(&writes.batches);
        if self.assumed && slices.len() != 1 {
            return Ok(false);
        }
        let last = slices.pop();
        self.insert_slices(&slices).await?;
        let mut inserted = true;
        let mut statements: Vec<Sent> = Vec::new();
        if self.assumed {
            statements.push(self.session.begin().boxed());
        }
        if let Some(rows) = &last {
            statements.push(self.insert_rows(rows).map_ok(|rows| inserted = rows > 0).boxed());
        }
        if !writes.epochs.is_empty() {
            statements.push(self.insert_epochs(&writes.epochs).boxed());
        }
        if !writes.receipts.is_empty() {
            statements.push(self.insert_receipts(&writes.receipts).boxed());
        }
        statements.extend(
            writes.operations.iter().map(|(id, operation, batch)| self.write_object(id, operation, batch).boxed()),
        );
        statements.push(self.session.client.batch_execute("COMMIT").boxed());
        match pipeline(statements).await {
            Err(error) if self.assumed && is_lock_timeout(&error) => Ok(false),
            result => result.map(|()| inserted),
        }
    }

    async fn execute(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<(), tokio_postgres::Error> {
        self.session.client.execute_typed(sql, parameters).map_ok(drop).await
    }

    async fn insert_epochs(&self, epochs: &[(&str, u32)]) -> Result<(), tokio_postgres::Error> {
        let sql = "WITH new_sources AS (INSERT INTO annals.sources SELECT unnest($1), 'direct' ON CONFLICT DO NOTHING)
                   INSERT INTO annals.epochs (source, epoch) SELECT * FROM unnest($1, $2)";
        let (sources, numbers) =
            (column(epochs, |(source, _)| source), column(epochs, |(_, epoch)| epoch.cast_signed()));
        self.execute(sql, &[(&sources, Type::TEXT_ARRAY), (&numbers, Type::INT4_ARRAY)]).await
    }

    async fn insert_receipts(&self, receipts: &[(&Key, Receipt)]) -> Result<(), tokio_postgres::Error> {
        let sql =
            "INSERT INTO annals.receipts (source, key, fingerprint, last_source, index, position, appended, duplicates)
                   SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8)";
        let parameters: [Parameter; _] = [
            (&column(receipts, |(key, _)| &*key.id.0), Type::TEXT_ARRAY),
            (&column(receipts, |(key, _)| &key.id.1), Type::TEXT_ARRAY),
            (&column(receipts, |(key, _)| key.fingerprint.as_bytes()), Type::BYTEA_ARRAY),
            (&column(receipts, |(_, receipt)| &receipt.source), Type::TEXT_ARRAY),
            (&column(receipts, |(_, receipt)| receipt.index.cast_signed()), Type::INT8_ARRAY),
            (&column(receipts, |(_, receipt)| receipt.position.cast_signed()), Type::INT8_ARRAY),
            (&column(receipts, |(_, receipt)| receipt.appended.cast_signed()), Type::INT8_ARRAY),
            (&column(receipts, |(_, receipt)| receipt.duplicates.cast_signed()), Type::INT8_ARRAY),
        ];
        self.execute(sql, &parameters).await
    }

    async fn write_object(
        &self,
        id: &ObjectId,
        operation: &Operation,
        batch: &Receipt,
    ) -> Result<(), tokio_postgres::Error> {
        let Operation::Put { value, private } = operation else {
            return self
                .execute("DELETE FROM annals.objects WHERE kind = $1 AND namespace = $2 AND name = $3", &object_key(id))
                .await;
        };
        let sql = "INSERT INTO annals.objects (kind, namespace, name, create_index, modify_index, position, value, private)
                   VALUES ($1, $2, $3, $4, $4, $5, $6, $7)
                   ON CONFLICT (kind, namespace, name) DO UPDATE SET modify_index = $4, position = $5, value = $6, private = $7";
        let (index, position) = (batch.index.cast_signed(), batch.position.cast_signed());
        let version: [Parameter; _] =
            [(&index, Type::INT8), (&position, Type::INT8), (value, Type::TEXT), (private, Type::BYTEA)];
        self.execute(sql, &[&object_key(id)[..], &version].concat()).await
    }
}

/// Sends the statements in order without waiting, then takes their answers in order, so that the
/// error is that of the first to fail. A statement is sent when its future is first polled.
async fn pipeline(statements: Vec<Sent<'_>>) -> Result<(), tokio_postgres::Error> {
    let mut unanswered = Vec::new();
    for mut statement in statements {
        match futures_util::poll!(&mut statement) {
            std::task::Poll::Ready(result) => result?,
            std::task::Poll::Pending => unanswered.push(statement),
        }
    }
    for statement in unanswered {
        statement.await?;
    }
    Ok(())
}

/// Whether Postgres itself refused the transaction. After any other error it may have committed.
pub fn is_refusal(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| error.parsed_severity() == Some(Severity::Error))
}

fn object_key(id: &ObjectId) -> [Parameter<'_>; 3] {
    [(&id.kind, Type::TEXT), (&id.namespace, Type::TEXT), (&id.name, Type::TEXT)]
}
