//! What the log keeps for the sources that the leader records: where to resume, and how they are doing.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lease::Term;
use super::read::timed;
use super::{Log, epochs, retirement};
use crate::api::status::{SourceState, SourceStatus};
use crate::error::{Error, Result};
use crate::event::notices;
use crate::event::source::{self, SourceKind};
use crate::filter::Mark;

/// What a recorder says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub state: SourceState,
    pub address: String,
    /// Since when the recording is not known to be complete.
    pub behind_since: Option<DateTime<Utc>>,
    pub last_error: Option<(String, DateTime<Utc>)>,
    pub warnings: Vec<String>,
}

/// Where a recorded source stands.
pub struct Resume {
    pub epoch: u32,
    /// The index and time of the epoch's last frame from the cluster, be it stored or lost.
    pub last: Option<(u64, DateTime<Utc>)>,
    pub has_batches: bool,
    resume_state: Option<String>,
}

impl Resume {
    /// What was given to [`Log::set_resume_state`], if it can be read.
    pub fn resume_state<T: DeserializeOwned + Default>(&self) -> T {
        self.resume_state.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

/// The one field of a resume state that others than its recorder read.
#[derive(Deserialize)]
struct RecordedKinds {
    recorded: Vec<String>,
}

/// Topic, type, namespace and key: what is the same of an event on every read from every server.
pub type Identity = (String, String, String, String);

#[derive(sqlx::FromRow)]
struct SourceRow {
    name: String,
    gaps: i64,
    retired: bool,
    state: Option<String>,
    address: Option<String>,
    lag_seconds: Option<i64>,
    last_error: Option<String>,
    last_error_at: Option<DateTime<Utc>>,
    warnings: Option<Vec<String>>,
}

impl Log {
    /// Creates a source that only the leader writes. The first becomes the default, unless one is set.
    pub(crate) async fn register(&self, name: &str, kind: SourceKind) -> Result<()> {
        if source::audited_by(name).is_some() {
            return Err(Error::invalid(format!("{name} names an audit log: follow the cluster under another name")));
        }
        let sql = "WITH source AS (INSERT INTO annals.sources VALUES ($1, $2)
                                   ON CONFLICT (name) DO UPDATE SET kind = sources.kind RETURNING kind),
                        epoch AS (INSERT INTO annals.epochs (source, epoch) SELECT $1, 1 FROM source WHERE kind = $2
                                  AND NOT EXISTS (SELECT FROM annals.epochs WHERE source = $1) ON CONFLICT DO NOTHING),
                        chosen AS (UPDATE annals.meta SET default_source = $1 FROM source
                                   WHERE default_source IS NULL AND kind = $2)
                   SELECT kind FROM source";
        let query = sqlx::query_scalar::<_, String>(sql).bind(name).bind(kind.as_str());
        match timed(query.fetch_one(&self.database.pool)).await? {
            stored if stored == kind.as_str() => Ok(()),
            stored => Err(Error::conflict(format!(
                "the source {name} exists, and is of the kind {stored}: follow the cluster under another name"
            ))),
        }
    }

    pub(crate) async fn resume(&self, source: &str) -> Result<Resume> {
        let sql = "SELECT epoch, index, time, bearings,
                          EXISTS (SELECT FROM annals.at_hand() WHERE source = $1 AND epoch = e.epoch AND ord = 0)
                   FROM annals.epochs e
                   LEFT JOIN LATERAL (
                       SELECT index, time FROM annals.at_hand()
                       WHERE source = $1 AND epoch = e.epoch AND ord = 0 AND (NOT system OR type = $2)
                       ORDER BY index DESC, position DESC LIMIT 1
                   ) last ON true
                   WHERE source = $1 ORDER BY epoch DESC LIMIT 1";
        let query = sqlx::query_as(sql).bind(source).bind(notices::FRAME_LOST);
        let (epoch, index, time, resume_state, has_batches): (i32, Option<i64>, _, _, _) =
            timed(query.fetch_one(&self.database.pool)).await?;
        Ok(Resume {
            epoch: epoch.cast_unsigned(),
            last: index.map(i64::cast_unsigned).zip(time),
            resume_state,
            has_batches,
        })
    }

    /// In the source's current epoch.
    pub(crate) async fn last_index(&self, source: &str) -> Result<u64> {
        Ok(epochs::load(&self.database.pool, Some(source)).await?.last().map_or(0, |epoch| epoch.last_index))
    }

    /// The events of each frame from the cluster that is stored at `mark`.
    pub(crate) async fn identities_at(&self, source: &str, mark: Mark) -> Result<Vec<Vec<Identity>>> {
        let sql = "SELECT DISTINCT ON (position, ord) position, topic, type, namespace, key
                   FROM annals.at_hand() WHERE position = ANY (ARRAY(
                       SELECT position FROM annals.at_hand()
                       WHERE source = $1 AND epoch = $2 AND index = $3 AND ord = 0 AND NOT system))
                   ORDER BY position, ord";
        let query = sqlx::query_as(sql).bind(source).bind(mark.epoch.cast_signed()).bind(mark.index.cast_signed());
        let rows: Vec<(i64, String, String, String, String)> = timed(query.fetch_all(&self.database.pool)).await?;
        let frames = rows.chunk_by(|a, b| a.0 == b.0);
        Ok(frames.map(|rows| rows.iter().cloned().map(|row| (row.1, row.2, row.3, row.4)).collect()).collect())
    }

    /// Keeps what the recorder must remember of this epoch, and that no event says. Fails if the term is over.
    pub(crate) async fn set_resume_state(
        &self,
        Term(term): Term,
        source: &str,
        epoch: u32,
        resume_state: &impl Serialize,
    ) -> Result<()> {
        let json = serde_json::to_string(resume_state).expect("only string keys");
        // The lock makes the next leader's election wait, so that it reads its resume state after this write.
        let sql = "WITH held AS (SELECT FROM annals.lease WHERE term = $4 FOR SHARE),
                        stored AS (UPDATE annals.epochs SET bearings = $3 FROM held WHERE source = $1 AND epoch = $2)
                   SELECT EXISTS (SELECT FROM held)";
        let query = sqlx::query_scalar(sql).bind(source).bind(epoch.cast_signed()).bind(json).bind(term);
        match timed(query.fetch_one(&self.database.pool)).await? {
            true => Ok(()),
            false => Err(Error::conflict("another server has taken the lease")),
        }
    }

    /// An error that an earlier recorder reported stays until there is a newer one.
    pub(crate) async fn report(&self, Term(term): Term, source: &str, report: &Report) -> Result<()> {
        let sql = "INSERT INTO annals.followers AS f VALUES ($1, $2, now(), $3, $4, $5, $6, $7, $8)
                   ON CONFLICT (source) DO UPDATE
                   SET term = $2, reported_at = now(), state = $3, address = $4, warnings = $8,
                       behind_since = CASE WHEN f.term = $2 AND $3 = 'following' OR $5 IS NULL THEN $5
                                           WHEN f.term = $2 THEN least(f.behind_since, $5)
                                           ELSE least(f.behind_since, f.reported_at) END,
                       last_error = coalesce($6, f.last_error), last_error_at = coalesce($7, f.last_error_at)
                   WHERE f.term <= $2";
        let Report { state, address, behind_since, last_error, warnings } = report;
        let (error, error_at) = last_error.clone().unzip();
        let query = sqlx::query(sql).bind(source).bind(term).bind(state.as_str()).bind(address).bind(behind_since);
        timed(query.bind(error).bind(error_at).bind(warnings).execute(&self.database.pool)).await.map(drop)
    }

    /// For each recorded source, the kinds that its last resume state lists as recorded.
    pub(crate) async fn recorded_kinds(&self) -> Result<HashMap<String, Vec<String>>> {
        let sql = "SELECT DISTINCT ON (source) source, bearings FROM annals.epochs
                   WHERE bearings IS NOT NULL ORDER BY source, epoch DESC";
        let query = sqlx::query_as::<_, (String, String)>(sql);
        let kinds = |json: &str| serde_json::from_str::<RecordedKinds>(json).ok().map(|state| state.recorded);
        let rows = timed(query.fetch_all(&self.database.pool)).await?;
        Ok(rows.into_iter().filter_map(|(source, json)| Some((source, kinds(&json)?))).collect())
    }

    /// Every source, by name.
    pub(crate) async fn sources(&self) -> Result<Vec<SourceStatus>> {
        let epochs = epochs::load(&self.database.pool, None).await?;
        let query = sqlx::query_as(include_str!("sources.sql")).bind(notices::SOURCE).bind(retirement::KIND);
        let rows: Vec<SourceRow> = timed(query.fetch_all(&self.database.pool)).await?;
        let kinds = self.recorded_kinds().await?;
        let status = |row: SourceRow| {
            let epoch = epochs.iter().rfind(|epoch| epoch.name == row.name)?;
            Some(SourceStatus {
                pruned_until: epochs.iter().filter(|it| it.name == epoch.name).filter_map(|it| it.pruned_until).max(),
                name: row.name,
                kind: SourceKind::from_stored(&epoch.name, &epoch.kind),
                epoch: epoch.epoch,
                index: epoch.last_index,
                position: epoch.position.map(i64::cast_unsigned),
                time: epoch.time,
                gaps: row.gaps.cast_unsigned(),
                state: row.state.as_deref().map(SourceState::from_stored),
                address: row.address,
                lag_seconds: row.lag_seconds.map(|seconds| seconds.max(0).cast_unsigned()),
                last_error: row.last_error,
                last_error_at: row.last_error_at,
                warnings: row.warnings.unwrap_or_default(),
                kinds: kinds.get(&epoch.name).cloned().unwrap_or_default(),
                retired: row.retired,
            })
        };
        Ok(rows.into_iter().filter_map(status).collect())
    }
}
