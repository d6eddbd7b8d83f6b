//! The difference between two versions of a job, in the form that `nomad job history -p` prints.
//!
//! It goes by the shape of the JSON, so it also shows the fields of later versions of Nomad. A scalar is a field, and so
//! is each entry of a map of texts. Anything else is an object of the diff, whose unchanged fields are listed too.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use super::read;
use crate::json::Json;

/// What changes in a job without being a part of what was submitted. Its `Update` is repeated in each group.
const LEFT_OUT_OF_JOB: &str = "ID Status StatusDescription Version VersionTag Stable CreateIndex ModifyIndex \
                               JobModifyIndex Update SubmitTime NomadTokenID VaultToken TaskGroups Payload";
/// The same for the objects of a diff, by their names.
const LEFT_OUT: [(&str, &str); 4] = [
    ("Update", "Stagger"),
    ("Network", "Device CIDR IP"),
    ("Dynamic Port", "Value"),
    ("Scaling", "ID Type Target CreateIndex ModifyIndex"),
];
/// The maps whose keys are the user's.
const MAPS: [&str; 7] = ["Meta", "Env", "CanaryMeta", "TaggedAddresses", "GetterOptions", "GetterHeaders", "Options"];

/// The fields that become objects of a diff, in Nomad's order: each with its name there, and for a list, the field that
/// tells which of its entries is which. Without that, an entry that changes is deleted and added.
const OBJECTS: [(&str, &str, &str); 29] = [
    ("Datacenters", "Datacenters", ""),
    ("Constraints", "Constraint", ""),
    ("Affinities", "Affinity", ""),
    ("Spreads", "Spread", "Attribute"),
    ("Periodic", "Periodic", ""),
    ("ParameterizedJob", "ParameterizedJob", ""),
    ("RestartPolicy", "RestartPolicy", ""),
    ("ReschedulePolicy", "ReschedulePolicy", ""),
    ("EphemeralDisk", "EphemeralDisk", ""),
    ("Consul", "Consul", ""),
    ("Update", "Update", ""),
    ("Networks", "Network", ""),
    ("Scaling", "Scaling", ""),
    ("Config", "Config", ""),
    ("Resources", "Resources", ""),
    ("LogConfig", "LogConfig", ""),
    ("DispatchPayload", "DispatchPayload", ""),
    ("Artifacts", "Artifact", ""),
    ("CanaryTags", "CanaryTags", ""),
    ("Tags", "Tags", ""),
    ("Checks", "Check", "Name"),
    ("Services", "Service", "Name"),
    ("Volumes", "Volume", "Name"),
    ("Vault", "Vault", ""),
    ("Templates", "Template", "DestPath"),
    ("DNS", "DNS", ""),
    ("ReservedPorts", "Static Port", "Label"),
    ("DynamicPorts", "Dynamic Port", "Label"),
    ("VolumeMounts", "VolumeMount", "Destination"),
];

#[derive(Clone, Copy, PartialEq, Serialize)]
enum Change {
    None,
    Added,
    Deleted,
    Edited,
}

/// That of a job, a group, a task or one of their objects. Each has only some of the parts.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Diff {
    r#type: Change,
    #[serde(rename = "ID", skip_serializing_if = "String::is_empty")]
    id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    fields: Vec<Field>,
    objects: Vec<Diff>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    task_groups: Vec<Diff>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tasks: Vec<Diff>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Field {
    r#type: Change,
    name: String,
    old: String,
    new: String,
}

/// A value before and after. One that is absent is null.
type Pair<'a> = [&'a Value; 2];

pub fn of_jobs(old: Json<'_>, new: Json<'_>) -> Diff {
    let jobs = [old, new].map(read::<Value>);
    let pair = jobs.each_ref();
    let group = |(name, pair): (String, Pair<'_>)| {
        let tasks = entries(at(pair, "Tasks"), "Name").map(|(name, own)| task(name, own, pair));
        Diff { tasks: tasks.collect(), ..level(name, pair, "Name Tasks") }.settled()
    };
    let task_groups = entries(at(pair, "TaskGroups"), "Name").map(group).collect();
    Diff { id: text(&pair[1]["ID"]), task_groups, ..level(String::new(), pair, LEFT_OUT_OF_JOB) }.settled()
}

/// Nomad copies a group's restart policy into its tasks. A change of it marks them as edited, and is shown only once.
fn task(name: String, pair: Pair<'_>, group: Pair<'_>) -> Diff {
    let mut policies = at(pair, "RestartPolicy").into_iter().zip(at(group, "RestartPolicy"));
    let is_inherited = policies.all(|(own, of_group)| own.is_null() || own == of_group);
    let diff = level(name, pair, if is_inherited { "Name RestartPolicy" } else { "Name" });
    if pair[0] == pair[1] { diff.settled() } else { diff }
}

impl Diff {
    /// One that is in both versions is edited only if a part of it has changed.
    fn settled(self) -> Self {
        let parts = self.objects.iter().chain(&self.task_groups).chain(&self.tasks).map(|part| part.r#type);
        let is_same = parts.chain(self.fields.iter().map(|field| field.r#type)).all(|change| change == Change::None);
        Self { r#type: if is_same && self.r#type == Change::Edited { Change::None } else { self.r#type }, ..self }
    }
}

/// A job, a group or a task, of which only the fields that have changed are listed.
fn level(name: String, pair: Pair<'_>, left_out: &str) -> Diff {
    let mut diff = object(name, pair, left_out);
    diff.fields.retain(|field| field.r#type != Change::None);
    diff
}

fn object(name: String, pair: Pair<'_>, left_out: &str) -> Diff {
    let is_wanted = |key: &str| left_out.split_whitespace().all(|other| other != key);
    let flat = pair.map(|value| {
        let mut fields = BTreeMap::new();
        for (key, value) in value.as_object().into_iter().flatten().filter(|(key, _)| is_wanted(key)) {
            // A driver's settings have any shape.
            if is_scalar(value) || MAPS.contains(&key.as_str()) || name == "Config" {
                flatten(key.clone(), value, &mut fields);
            }
        }
        fields
    });
    let names = BTreeSet::from_iter(flat.iter().flat_map(BTreeMap::keys));
    let fields = names.into_iter().map(|name| field(name, flat.each_ref().map(|it| it.get(name).map_or("", |it| it))));

    let keys = BTreeSet::from_iter(pair.iter().filter_map(|value| value.as_object()).flat_map(Map::keys));
    let is_object = |key: &&String| !MAPS.contains(&key.as_str()) && !at(pair, key).into_iter().any(is_scalar);
    let mut keys = Vec::from_iter(keys.into_iter().filter(|key| name != "Config" && is_wanted(key)).filter(is_object));
    keys.sort_by_key(|key| OBJECTS.iter().position(|(known, ..)| known == key).unwrap_or(OBJECTS.len()));
    let objects = keys.into_iter().flat_map(|key| objects(key, at(pair, key))).filter(|it| it.r#type != Change::None);
    Diff { fields: fields.collect(), objects: objects.collect(), ..empty(name, pair.map(|value| !value.is_null())) }
}

/// Those that one field of a job, a group or a task gives.
fn objects(key: &str, pair: Pair<'_>) -> Vec<Diff> {
    let (_, name, identity) = OBJECTS.into_iter().find(|(known, ..)| *known == key).unwrap_or((key, key, ""));
    let left_out = LEFT_OUT.iter().find(|(own, _)| *own == name).map_or("", |(_, fields)| fields);
    let one = |pair: Pair<'_>| object(name.to_owned(), pair, left_out).settled();
    if pair.iter().any(|list| list.get(0).is_some_and(is_scalar)) {
        return vec![set(name, pair)];
    }
    if identity.is_empty() && !pair.iter().any(|value| value.is_array()) {
        return vec![one(pair)];
    }
    let mut diffs = Vec::from_iter(entries(pair, identity).map(|(_, pair)| one(pair)));
    diffs.sort_by_key(|diff| [Change::Edited, Change::Added, Change::Deleted].iter().position(|it| *it == diff.r#type));
    diffs
}

/// A list of texts, each of which is a field under the list's name. One that has only grown counts as added.
fn set(name: &str, pair: Pair<'_>) -> Diff {
    let fields = entries(pair, "").map(|(_, pair)| field(name, pair.map(text).each_ref().map(String::as_str)));
    let mut fields = Vec::from_iter(fields);
    fields.sort_by(|a, b| (&a.old, &a.new).cmp(&(&b.old, &b.new)));
    let has = |change| fields.iter().any(|field| field.r#type == change);
    let diff = empty(name.to_owned(), [has(Change::Deleted), has(Change::Added)]);
    Diff { fields, ..diff }.settled()
}

/// The entries of two lists or maps, paired by one of their fields, or without one by all that they hold.
fn entries<'a>(pair: Pair<'a>, identity: &str) -> impl Iterator<Item = (String, Pair<'a>)> + use<'a> {
    let mut paired = BTreeMap::<(String, usize), Pair<'a>>::new();
    for (side, all) in pair.into_iter().enumerate() {
        let mut counts = BTreeMap::<String, usize>::new();
        for entry in all.as_array().into_iter().flatten().chain(all.as_object().into_iter().flat_map(Map::values)) {
            // Two services may have one name.
            let key = text(if identity.is_empty() { entry } else { &entry[identity] });
            let count = *counts.entry(key.clone()).and_modify(|count| *count += 1).or_default();
            paired.entry((key, count)).or_insert([&Value::Null; 2])[side] = entry;
        }
    }
    paired.into_iter().map(|((key, _), pair)| (key, pair))
}

fn empty(name: String, is_present: [bool; 2]) -> Diff {
    let r#type = match is_present {
        [false, true] => Change::Added,
        [true, false] => Change::Deleted,
        _ => Change::Edited,
    };
    let (objects, task_groups, tasks) = Default::default();
    Diff { r#type, id: String::new(), name, fields: Vec::new(), objects, task_groups, tasks }
}

fn field(name: &str, [old, new]: [&str; 2]) -> Field {
    let r#type = match (old, new) {
        _ if old == new => Change::None,
        ("", _) => Change::Added,
        (_, "") => Change::Deleted,
        _ => Change::Edited,
    };
    Field { r#type, name: name.to_owned(), old: old.to_owned(), new: new.to_owned() }
}

/// Adds each scalar in a value, under a name such as `args[0]` or `Env[PORT]`.
fn flatten(name: String, value: &Value, fields: &mut BTreeMap<String, String>) {
    const MAX_NAME_CHARACTERS: usize = 512;

    let mut inner =
        |key: &dyn std::fmt::Display, value| flatten(format!("{name:.MAX_NAME_CHARACTERS$}[{key}]"), value, fields);
    match value {
        Value::Null => {}
        Value::Array(values) => values.iter().enumerate().for_each(|(number, value)| inner(&number, value)),
        Value::Object(members) => members.iter().for_each(|(key, value)| inner(key, value)),
        scalar => _ = fields.insert(name, text(scalar)),
    }
}

fn at<'a>(pair: Pair<'a>, key: &str) -> Pair<'a> {
    pair.map(|value| &value[key])
}

fn is_scalar(value: &Value) -> bool {
    matches!(value, Value::Bool(_) | Value::Number(_) | Value::String(_))
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
