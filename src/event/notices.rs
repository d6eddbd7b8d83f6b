//! The events that annals itself writes. They are stored, and the docs describe them to consumers:
//! their names and fields must not change.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Event;
use super::batch::Cursor;
use super::names::topics;
use crate::json::diff::{FieldChange, diff};
use crate::json::payload::Payload;

/// Says that the recording is, or may be, incomplete. The payload is a [`Gap`].
pub const SOURCE: &str = "Source";
pub const POSSIBLE_GAP: &str = "PossibleGap";
pub const FRAME_LOST: &str = "FrameLost";
pub const SOURCE_RESET: &str = "SourceReset";

/// Says that a recorder has begun, or ceased, to follow one kind of a cluster. The key is the topic of that kind's
/// objects. A kind that a release without these events began to follow has no `RecordingStarted`.
pub const RECORDING: &str = "Recording";
pub const RECORDING_STARTED: &str = "RecordingStarted";
pub const RECORDING_ENDED: &str = "RecordingEnded";
/// Follows the findings of the first comparison with the cluster's list of that kind after the recording's start,
/// and after each gap. From here on, the recorded objects are the cluster's.
pub const RECORDING_COMPLETE: &str = "RecordingComplete";
/// Precedes versions that were read late, and so have its time in place of their own. The payload is a [`Resumed`].
pub const RECORDING_RESUMED: &str = "RecordingResumed";
/// Says that the kind is recorded in fewer namespaces from here on. The payload is a [`Scope`].
pub const RECORDING_NARROWED: &str = "RecordingNarrowed";

/// Says what was found by asking the cluster. The type is the object's topic and one of the two
/// endings below, and the payload holds the object under that topic.
pub const RECONCILE: &str = "Reconcile";
pub const OBSERVED: &str = "Observed";
pub const VANISHED: &str = "Vanished";

/// The types of the topic `Operator`, whose payload is a [`ConfigChange`].
pub const SCHEDULER_UPDATED: &str = "SchedulerConfigUpdated";
pub const AUTOPILOT_UPDATED: &str = "AutopilotConfigUpdated";
pub const RAFT_UPDATED: &str = "RaftConfigUpdated";

/// A change of a declarative resource, which is the payload. The first filter key is its kind.
pub const RESOURCE: &str = "Resource";

/// The topic of the servers' own joins, leaves and leader changes.
pub const MEMBER: &str = "Member";
/// The topic of a restore that has rolled the state back.
pub const SNAPSHOT: &str = "Snapshot";

/// The topic of changes to consumers, in the source `annals`.
pub const CONSUMER: &str = "Consumer";

/// The topic of the next two types, in the source `annals`. The key is the projection's name.
pub const PROJECTION: &str = "Projection";
pub const REBUILD_REQUESTED: &str = "RebuildRequested";
pub const REBUILD_CANCELLED: &str = "RebuildCancelled";

/// The topic of the next two types, in the source `annals`. The key is the name of the source that they are about.
pub const RETIREMENT: &str = "Retirement";
pub const SOURCE_RETIRED: &str = "SourceRetired";
pub const SOURCE_REINSTATED: &str = "SourceReinstated";

/// Says that somebody was given an object's sealed values, in the source `annals`. The key and the namespace are the
/// object's.
pub const REVEAL: &str = "Reveal";
pub const REVEALED: &str = "Revealed";

/// The topic of the next two types, in the source `annals`. The key is the erasure's id.
pub const ERASURE: &str = "Erasure";
pub const ERASED: &str = "Erased";
pub const ERASURE_FINISHED: &str = "ErasureFinished";

/// The topic of reads and refusals, in the source `annals`. The key is the accessor of the token, if there was one.
pub const ACCESS: &str = "Access";

/// The topic of the next two types, in the source `annals`. The key and the namespace are the Alert's.
pub const ALERT: &str = "Alert";
pub const FIRING: &str = "Firing";
pub const RESOLVED: &str = "Resolved";

/// The topic of the types below, in the source `annals`.
pub const RETENTION: &str = "Retention";
pub const ARCHIVED: &str = "Archived";
pub const PRUNED: &str = "Pruned";
pub const FILE_DELETED: &str = "FileDeleted";
pub const FILE_REWRITTEN: &str = "FileRewritten";

/// A file has been written to the archive, and read back.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Archived<'a, Id> {
    pub first: u64,
    pub last: Cursor,
    /// The id of the Profile that leads to the file.
    pub profile: &'a Id,
    pub path: &'a str,
    pub events: u64,
    pub bytes: u64,
}

/// Batches have left Postgres, or the reach of a replay.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Pruned<'a> {
    /// The last batch that is no longer in Postgres.
    pub floor: Cursor,
    /// The oldest position that can still be read.
    pub oldest: u64,
    /// The last position that the views have lost too.
    pub views_floor: u64,
    /// How many objects time travel no longer knows, although they were not seen to end.
    pub forgotten_objects: u64,
    /// The setting or the run that asked for it.
    pub reason: &'a str,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Gap {
    /// The first index at which events may be missing.
    pub from_index: u64,
    /// The last, unless that is in another epoch.
    pub to_index: Option<u64>,
    /// The time of the last frame before.
    pub since: Option<DateTime<Utc>>,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Resumed {
    /// When the kind was last heard before.
    pub since: DateTime<Utc>,
}

/// The payload, or a part of it, of each event of the topic `Recording` whose kind is recorded only in some namespaces.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Scope {
    pub namespaces: Vec<String>,
}

/// The payload of a change of configuration, whose topic is `Operator`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ConfigChange {
    pub before: Payload,
    pub after: Payload,
    /// Keeps a change that recurs at one index from counting as a duplicate.
    pub observed_at: Option<DateTime<Utc>>,
}

/// The payload of an `ACLTokenObserved`, which has no key. Nomad has no event for a token that is older than the recording.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TokenNames {
    /// By accessor.
    pub names: std::collections::BTreeMap<String, String>,
}

impl TokenNames {
    pub const MAX: usize = 5000;
}

impl Gap {
    pub const TYPES: [&str; 3] = [POSSIBLE_GAP, FRAME_LOST, SOURCE_RESET];

    /// It has no time, so that a frame which is lost on every read is noted once.
    pub fn of_frame(index: u64, reason: String) -> Self {
        Self { from_index: index, to_index: Some(index), since: None, reason }
    }

    pub fn event(&self, kind: &str, source: &str) -> Event {
        Event::new(SOURCE, kind, source).with_payload(Payload::new(self).expect("only plain fields"))
    }
}

impl ConfigChange {
    pub fn of(event: &Event) -> Option<Self> {
        (event.topic == topics::OPERATOR).then(|| event.payload.parse().ok())?
    }

    /// What differs, apart from the indexes.
    pub fn fields(&self) -> Vec<FieldChange> {
        let mut fields = diff(self.before.json(), self.after.json());
        fields.retain(|field| !matches!(field.path.as_str(), "CreateIndex" | "ModifyIndex"));
        fields
    }
}
