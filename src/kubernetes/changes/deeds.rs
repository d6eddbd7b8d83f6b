//! What has been done to an object, and whether that was a person or a controller's echo.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::managers::{self, Entry, is_control_plane};
use super::requests::{address, deletion_revision, revision};
use super::{NAMESPACE, NODE, is_namespaces_own, lists_endpoints, reference, short_path, ties};
use crate::api::changes::Edit;
use crate::api::marker;
use crate::history::observation::{
    Action, Case, Causes, Clue, Deed, Doer, Judge, Listing, ListingPhase, Origin, Reach, Ref, Verb, Verdict, memo,
};
use crate::json::payload::Payload;
use crate::json::{Json, Kind};
use crate::kubernetes::RUN_LABEL;
use crate::kubernetes::object::{Object, Time};
use crate::kubernetes::{ChangeKind, POD, group};
use crate::views::key_part;

/// For how many seconds a change may go on removing things.
const ROLLOUT: u32 = 15 * 60;
const CLEARING: u32 = 60 * 60;
const RECONCILING: u32 = 60;
/// An API server sends a batch of audit events again for at least this long, and may then drop it.
const AUDIT_RETRIES: TimeDelta = TimeDelta::seconds(60);
const HOUSEKEEPING: [&str; 2] = ["metadata.finalizers", "metadata.ownerReferences"];
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct Version {
    name: Ref,
    object: Object,
    change: ChangeKind,
    managers: Vec<Entry>,
    /// If it is a CustomResourceDefinition, what its objects name among their causes.
    defined: Option<Ref>,
}

/// What the judge of the next version needs of this one.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    uid: String,
    managers: Vec<Entry>,
    creator: Option<String>,
    replicas: Option<i64>,
}

impl Version {
    pub fn new(name: Ref, object: Object, json: Json<'_>, change: ChangeKind) -> Self {
        let defined = || {
            let spec = json.get("spec")?;
            Some(reference(&spec.get("group")?.as_str()?, &spec.get("names")?.get("kind")?.as_str()?, "", ""))
        };
        let defined = (object.kind == "CustomResourceDefinition").then(defined).flatten();
        Self { name, object, change, managers: managers::entries(json), defined }
    }

    /// Without a master key all secrets are redacted alike, so that only the version shows a change of one.
    pub fn mark(&self, fields: Option<&Payload>) -> String {
        let metadata = &self.object.metadata;
        let version = match (fields.is_some_and(is_opaque), metadata.generation) {
            (false, _) => String::new(),
            (true, Some(generation)) => generation.to_string(),
            (true, None) if self.object.kind == "Secret" => metadata.resource_version.clone(),
            (true, None) => String::new(),
        };
        format!("{} {version}", metadata.uid)
    }

    /// Whether an object that is seen for the first time has been created since the recording began.
    fn is_created(&self, Listing { phase, started, source_started, .. }: &Listing) -> bool {
        let created = self.object.metadata.creation_timestamp;
        let is_after = |time| created.is_some_and(|created| created > time);
        self.change == ChangeKind::Added
            && match phase {
                ListingPhase::Changing => true,
                ListingPhase::Following | ListingPhase::Mending => is_after(*started - TimeDelta::minutes(1)),
                // A custom kind can be recorded only once it is defined, and its first objects may come sooner.
                ListingPhase::Listing | ListingPhase::Unannounced => {
                    is_after(*source_started) && is_after(*started - TimeDelta::minutes(1))
                }
            }
    }

    fn creation(&self, case: &Case<'_>, creator: Option<&Entry>) -> Deed {
        let created = self.object.metadata.creation_timestamp;
        let images = case.fields.map(|fields| ties::images(fields.json())).unwrap_or_default();
        let verb = if case.existed() { "deleted and created again" } else { "created" };
        let deed = Deed::new(
            Action::Create,
            if images.is_empty() { verb.to_owned() } else { format!("{verb} with {images}") },
        );
        let program = creator.map(|it| &*it.manager);
        let is_echo =
            self.object.owner().is_some() && !program.is_some_and(is_a_persons) || is_namespaces_own(&self.object);
        self.signed(deed.echo_if(is_echo), case, Verb::Create, program, created)
    }

    /// Returns `None` if nothing that was asked has changed.
    fn update(&self, case: &Case<'_>, before: &Memo) -> Option<Deed> {
        let Object { kind, spec, .. } = &self.object;
        let writer = managers::writer(&self.managers, &before.managers, case, is_late(case));
        let is_hidden = case.fields.is_some_and(is_opaque);
        let deed = match () {
            () if !case.existed() => Deed::new(Action::Update, "changed, but the version before is not recorded"),
            () if case.edits.is_empty() && is_hidden => Deed::new(Action::Update, "a redacted value has changed"),
            () if case.edits.is_empty() => return None,
            () if case.edits_only(|path| path == "spec.replicas") => Deed::new(Action::Scale, case.summary(short_path)),
            () if case.edits_only(|path| path.ends_with(RESTARTED_AT)) => Deed::new(Action::Restart, "restarted"),
            () if kind == NODE && case.edits_only(|path| path == "spec.unschedulable") => match spec.unschedulable {
                true => Deed::new(Action::Cordon, "cordoned"),
                false => Deed::new(Action::Uncordon, "uncordoned"),
            },
            () if case.edits_only(|path| ["spec.paused", "spec.suspend"].contains(&path)) => {
                match case.edits[0].after.as_str() {
                    "true" => Deed::new(Action::Pause, "paused"),
                    _ => Deed::new(Action::Resume, "resumed"),
                }
            }
            () if case.edits_only(|path| path.starts_with("spec.taints[") && path.ends_with(']')) => {
                Deed::new(Action::Update, Vec::from_iter(case.edits.iter().map(taint)).join(", "))
            }
            () => Deed::new(Action::Update, case.summary(short_path)),
        };
        let fewer = before.replicas.zip(spec.replicas).map_or(0, |(before, now)| before.saturating_sub(now));
        let seconds = match (&**kind, deed.action) {
            (NODE, Action::Cordon) => Some(CLEARING),
            (NODE, _) => Some(10),
            // Its controller deletes about twenty Pods a second.
            ("ReplicaSet" | "Deployment", Action::Scale) => (fewer > 0).then(|| 3 + (fewer / 10).min(600) as u32),
            // A StatefulSet deletes one Pod at once, and each further one when that has ended.
            (_, Action::Scale) => (fewer > 0).then(|| 3 + 35 * (fewer.min(100) as u32 - 1)),
            ("Deployment" | "StatefulSet" | "DaemonSet", _) => {
                (fewer > 0 || case.edits.iter().any(|it| it.path.starts_with("spec.template"))).then_some(ROLLOUT)
            }
            _ => (kind == "Job" || !self.name.kind().eq(kind)).then_some(RECONCILING),
        };
        let program = writer.map(|it| &*it.manager);
        let is_outsiders =
            program.is_some_and(|it| is_a_persons(it) || before.creator.as_ref().is_some_and(|own| own != it));
        let deed = Deed {
            reach: seconds.map(|seconds| Reach {
                scope: (kind == NODE && deed.action != Action::Cordon).then(|| daemons_of(&self.name.key)),
                seconds,
            }),
            ..deed
        };
        // Operators set these on the objects that they serve.
        let is_housekeeping = case.edits_only(|path| HOUSEKEEPING.iter().any(|start| path.starts_with(start)));
        let is_echo = match is_housekeeping {
            true => !program.is_some_and(is_a_persons),
            false => self.object.owner().is_some() && !is_outsiders,
        };
        let deed = deed.echo_if(is_echo);
        Some(self.signed(deed, case, Verb::Update, program, writer.and_then(|it| it.time)))
    }

    fn deletion(&self, case: &Case<'_>) -> Deed {
        let Object { api_version, kind, metadata, spec, status } = &self.object;
        let disruption = status.condition("DisruptionTarget").filter(|it| it.status == "True").map(|it| &*it.reason);
        let is_eviction = disruption == Some("EvictionByEvictionAPI");
        let is_of_run = metadata.labels.contains_key(RUN_LABEL);
        let has_finished = match &**kind {
            // A run deletes its Pod as soon as a container has failed.
            POD if is_of_run && status.container_statuses.iter().any(|it| it.state.terminated.is_some()) => true,
            POD => matches!(&*status.phase, "Succeeded" | "Failed"),
            "Job" => status.is_true("Complete") || status.is_true("Failed"),
            "ReplicaSet" => spec.replicas == Some(0),
            _ => false,
        };
        let has_keeper = self.object.owner().is_some() || is_of_run;
        let is_cleared_away = has_finished && (has_keeper || spec.ttl_seconds_after_finished.is_some());
        let summary = match disruption {
            _ if is_eviction => "evicted".to_owned(),
            Some(reason) => format!("deleted: {reason}"),
            None => "deleted".to_owned(),
        };
        let namespace = (!metadata.namespace.is_empty()).then(|| reference("", NAMESPACE, "", &metadata.namespace));
        let definition = (self.name.kind() != *kind).then(|| reference(group(api_version), kind, "", ""));
        let node = spec.node_name.as_deref().filter(|_| is_eviction).map(|node| reference("", NODE, "", node));
        let is_daemon = self.object.owner().is_some_and(|owner| owner.kind == "DaemonSet");
        let daemons = spec.node_name.as_deref().filter(|_| is_daemon).map(daemons_of);
        let objects = namespace.into_iter().chain(definition).chain(node).chain(daemons).collect();
        let deed = Deed {
            origin: if is_eviction { Origin::Step } else { Origin::Own },
            causes: Some(Causes { objects, born: metadata.creation_timestamp.unwrap_or_default() }),
            reach: Some(Reach { scope: self.defined.clone(), seconds: CLEARING }),
            ..Deed::new(Action::Delete, summary)
        };
        // The timestamp is when the grace period ends. Whoever shortens that period moves it.
        let grace = TimeDelta::try_seconds(metadata.deletion_grace_period_seconds.unwrap_or(0));
        let asked = metadata.deletion_timestamp.zip(grace).and_then(|(end, grace)| end.checked_sub_signed(grace));
        let deed = deed.echo_if(is_cleared_away || disruption.is_some() && !is_eviction);
        self.signed(deed, case, Verb::Delete, None, asked)
    }

    /// Adds who has done it, and when, as far as the object says.
    fn signed(&self, deed: Deed, case: &Case<'_>, verb: Verb, program: Option<&str>, written: Time) -> Deed {
        let Object { api_version, kind, metadata, .. } = &self.object;
        let is_found = case.listing.phase == ListingPhase::Mending;
        let is_merged = match verb {
            Verb::Update => is_found || self.change == ChangeKind::Added,
            Verb::Create => is_found || case.listing.phase == ListingPhase::Listing,
            Verb::Delete | Verb::DeleteCollection => false,
        };
        let clue = Clue {
            address: address(group(api_version), kind, &metadata.namespace, &metadata.name),
            collection: (verb == Verb::Delete).then(|| address(group(api_version), kind, &metadata.namespace, "")),
            verb,
            revision: if verb == Verb::Delete {
                deletion_revision(&metadata.uid)
            } else {
                revision(&metadata.name, &metadata.resource_version)
            },
            written,
            program: program.map(str::to_owned),
            is_late: is_late(case),
            is_blind: is_found || silence(case).is_some_and(|length| length > AUDIT_RETRIES),
            is_merged,
        };
        let note = if is_found && written.is_none() { ", at some time during a gap" } else { "" };
        Deed {
            summary: format!("{}{note}", deed.summary),
            time: written,
            by: program.map_or(Doer::Unknown, |program| Doer::Program(program.to_owned())),
            sequence: metadata.resource_version.parse().ok(),
            clue: Some(clue),
            ..deed.echo_if(
                program.is_some_and(is_control_plane)
                    || lists_endpoints(&self.object) && !program.is_some_and(is_a_persons),
            )
        }
    }
}

impl Judge for Version {
    fn judge(self: Box<Self>, case: &Case<'_>) -> Option<Verdict> {
        let Object { metadata, spec, status, .. } = &self.object;
        let before: Memo = case.earlier.map(|it| it.memo()).unwrap_or_default();
        let uid = key_part(&metadata.uid);
        let is_known = case.earlier.is_some() && before.uid == uid;
        let creator = managers::creator(&self.managers, metadata.creation_timestamp);
        let deed = match (case.fields, self.change) {
            (None, _) => {
                (case.existed() || !is_known && self.change == ChangeKind::Deleted).then(|| self.deletion(case))
            }
            _ if is_known => self.update(case, &before),
            _ if case.earlier.is_some() || self.is_created(case.listing) => Some(self.creation(case, creator)),
            // Its controller has yet to see this generation, so that is new.
            (_, ChangeKind::Modified)
                if status.observed_generation.is_some_and(|seen| Some(seen) < metadata.generation) =>
            {
                self.update(case, &before)
            }
            _ => None,
        };
        let ties = case.fields.map(|fields| ties::of(&self.name, &self.object, fields.json())).unwrap_or_default();
        let demand = case.fields.map(|fields| ties::demand(&self.object, fields.json())).unwrap_or_default();
        let creator = if is_known { before.creator } else { creator.map(|it| it.manager.clone()) };
        Some(Verdict {
            deed,
            memo: memo(&Memo { uid, managers: self.managers.clone(), creator, replicas: spec.replicas }),
            ties,
            demand,
        })
    }
}

/// Whether the event's time may be well after the write.
fn is_late(case: &Case<'_>) -> bool {
    case.listing.phase != ListingPhase::Following || silence(case).is_some()
}

/// How long the kind had not been heard, if this version is among those that were read late.
fn silence(Case { listing, time, .. }: &Case<'_>) -> Option<TimeDelta> {
    listing.silence.filter(|(_, end)| *time - *end <= TimeDelta::seconds(5)).map(|(start, end)| end - start)
}

/// Stands for the Pods that DaemonSets run on a node, which go if its labels or taints no longer fit.
fn daemons_of(node: &str) -> Ref {
    reference("", "", NODE, node)
}

/// As `kubectl taint` takes it.
fn taint(Edit { before, after, .. }: &Edit) -> String {
    let (verb, taint) = if after.json().kind() == Kind::Null { ("untainted", before) } else { ("tainted", after) };
    let [key, value, effect] =
        ["key", "value", "effect"].map(|name| taint.json().get(name).and_then(Json::as_str).unwrap_or_default());
    format!("{verb} {key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })
}

fn is_opaque(fields: &Payload) -> bool {
    fields.as_str().contains(&format!(":\"{}\"", marker::PLAIN))
}

fn is_a_persons(program: &str) -> bool {
    program.starts_with("kubectl")
}
