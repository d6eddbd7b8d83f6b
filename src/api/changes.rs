//! What somebody did, on the wire.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::Name;
use super::warning::Warning;
use crate::event::time;
use crate::json::payload::Payload;

/// One thing that somebody did.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = ObjectChange)]
pub struct Change {
    /// When it was recorded, or when it happened if that is known to be over 5 s earlier.
    #[serde(serialize_with = "time::serialize")]
    pub time: DateTime<Utc>,
    pub position: u64,
    #[serde(flatten)]
    pub name: Name,
    /// What people call the object. It differs from `Key` where that is an id.
    pub label: String,
    /// Such as `create`, `update`, `scale` or `delete`. Later releases may add more.
    pub action: String,
    #[serde(flatten)]
    pub by: Attribution,
    /// One line for people.
    pub summary: String,
    pub changes: Vec<Edit>,
    /// Whether it merely follows from something else, and so is listed only with `all`.
    pub folded: bool,
    /// If it is folded, the object under whose change it belongs, as in `Deployment cart`. It may be empty.
    pub follows: String,
    /// How many folded changes belong under this one, up to 1,000.
    pub followers: u64,
    /// Only a suspect has it: how its object is related, such as "it is mounted by Deployment cart".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub relation: String,
}

/// Who did something, and how that is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", default)]
pub struct Attribution {
    /// A user or a token's name, or by the evidence `field_manager` a program. Empty if it is not known.
    pub actor: String,
    pub evidence: Evidence,
    /// The user who acted as `Actor`, if that was impersonated. Else empty.
    pub impersonator: String,
    /// What the client called itself, such as `kubectl-edit`. It may be empty.
    pub program: String,
}

/// How an actor is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The record of the request names this very version, or the version names its token.
    Exact,
    /// Only this actor is known to have written the object at that time.
    NameAndTime,
    /// The object names the program that wrote it, but no person.
    FieldManager,
    /// The actor is not known.
    #[default]
    #[serde(other)]
    None,
}

/// One field that differs, in a form for people.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", default)]
pub struct Edit {
    /// Such as `spec.containers[app].image`. A last edit with the path `…` says that more were left out.
    pub path: String,
    /// Null if the field was absent. A value of over 2 KiB is replaced by a string that says so.
    #[schema(value_type = Value)]
    pub before: Payload,
    /// Null if the field is gone.
    #[schema(value_type = Value)]
    pub after: Payload,
    /// One line with the differing part in sight, such as `timeout = 30 -> 3`.
    pub text: String,
    /// For a text of several lines, those that differ and their neighbours. Each starts with `-`, `+` or a space, or
    /// with `…` where lines are left out.
    pub lines: Vec<String>,
}

/// A page of changes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Changes {
    pub changes: Vec<Change>,
    /// The `next` parameter of the next page, if there may be one.
    pub next: Option<String>,
    /// The pages together cover the log up to this position. To follow the log, go on with it as `after`.
    pub through: u64,
    /// Why the answer may be incomplete.
    pub warnings: Vec<Warning>,
}

/// How an object differs between two moments.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Difference {
    #[serde(flatten)]
    pub name: Name,
    pub label: String,
    pub outcome: Outcome,
    pub changes: Vec<Edit>,
    /// Up to 10 of those who have changed it in between, whether or not that has lasted. An empty one is unknown.
    pub actors: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DifferenceOutcome)]
pub enum Outcome {
    Added,
    Changed,
    Removed,
    /// It was changed in between, but what it was at the first moment is not recorded.
    Unknown,
}

/// A page of differences.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Differences {
    pub objects: Vec<Difference>,
    /// The `next` parameter of the next page, if there may be one.
    pub next: Option<String>,
    /// Why the answer may be incomplete.
    pub warnings: Vec<Warning>,
}

/// As people read it: `oncall (kubectl edit)`, or `admin (probably)`. It is empty if the actor is not known.
impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { actor, evidence, impersonator, program } = self;
        let as_typed = |program: &str| program.replacen("kubectl-", "kubectl ", 1);
        let notes = [
            (*evidence == Evidence::NameAndTime).then(|| "probably".to_owned()),
            (!impersonator.is_empty()).then(|| format!("really {impersonator}")),
            (*evidence == Evidence::Exact && ["kubectl-", "kube-"].iter().any(|it| program.starts_with(it)))
                .then(|| as_typed(program)),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join(", ");
        let actor = actor.strip_prefix("system:serviceaccount:").unwrap_or(actor);
        match evidence {
            // A token whose name is not known.
            _ if uuid::Uuid::try_parse(actor).is_ok() && program.is_empty() => write!(f, "token {actor:.8}"),
            Evidence::FieldManager => write!(f, "{} (program)", as_typed(actor)),
            _ if notes.is_empty() => f.write_str(actor),
            _ => write!(f, "{actor} ({notes})"),
        }
    }
}
