//! The public items that annals 0.2.0 added, in the macros of `tests/it/releases/items.rs`.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};

use annals::{
    Applied, Batch, ComputedStatus, Description, Disk, Event, FailingChore, Growth, Hash, Query, Result, SourceKind,
    SourceStatus, Status, Warning, WarningCode,
};
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

/// What each of the new types is.
trait Wire: Debug + Clone + Eq + Send + Sync + Unpin + Serialize + DeserializeOwned + ToSchema + 'static {}
impl<T: Debug + Clone + Eq + Send + Sync + Unpin + Serialize + DeserializeOwned + ToSchema + 'static> Wire for T {}

implements! {
    Disk: [Wire];
    FailingChore: [Wire];
    Growth: [Wire];
    Warning: [Wire + Display + std::hash::Hash];
    WarningCode: [Wire + Copy + std::hash::Hash];
}

fields! {
    Applied { warnings: Vec<Warning> }
    Batch { partial: bool }
    ComputedStatus { kubectl: BTreeMap<String, String> }
    Description { warnings: Vec<Warning> }
    Disk { bytes: u64, measured_at: DateTime<Utc>, growth: Option<Growth> }
    Event { erased: Option<Hash> }
    FailingChore { name: String, error: Option<String>, since: DateTime<Utc>, failures: u64 }
    Growth { bytes_per_day: i64, since: DateTime<Utc> }
    SourceStatus { kinds: Vec<String>, retired: bool }
    Status {
        views_floor: Option<u64>,
        failing: Vec<FailingChore>,
        set_aside: BTreeMap<String, u64>,
        degraded: Vec<String>,
        disk: Option<Disk>,
    }
    Warning { code: WarningCode, message: String }
}

variants! {
    SourceKind { Audit }
    WarningCode {
        Gap,
        SourceBehind,
        BeforeRecording,
        NeverListed,
        KindNotRecorded,
        SourceRetired,
        Pruned,
        MissingRights,
        Redacted,
        Erased,
        ProjectionIncomplete,
        UnknownName,
        Ignored,
        Ambiguous,
        NotInCluster,
        Truncated,
        More,
        Other,
    }
}

functions! {
    Query::search(it: Query, words: &str) -> Result<Query>;
}
