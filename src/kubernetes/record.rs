//! Makes a frame of one version of an object. The recorder and `import` give the same for the same.

use serde::Deserialize;

use super::ChangeKind;
use super::kinds::cron_job_of;
use super::object::{Object, Reference};
use super::occurrence::Occurrence;
use crate::error::{Error, Result};
use crate::event::frame::{Frame, VERSION_KEY_PREFIX};
use crate::event::{Event, limits};
use crate::json::payload::Payload;
use crate::json::{Json, Kind, encoded};

/// What is kept of an entry of `managedFields`: which program wrote, how and when. The rest is its list of fields,
/// which is often half of the object.
const MANAGER_FIELDS: [&str; 5] = ["manager", "operation", "apiVersion", "time", "subresource"];

/// An object's type, which the items of a list leave out.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Type {
    pub api_version: String,
    pub kind: String,
}

/// A line of a watch.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Notice {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// An object without the lists of fields in its `managedFields`, and with every other token as it was.
pub struct Record {
    pub object: Object,
    /// Present for an Event.
    pub occurrence: Option<Occurrence>,
    payload: Payload,
}

impl Notice {
    /// Takes a line apart.
    pub fn read(line: Json<'_>) -> Option<(Self, Json<'_>)> {
        Some((serde_json::from_str(line.get("type")?.text()).ok()?, line.get("object")?))
    }

    pub fn change(&self) -> Option<ChangeKind> {
        match self {
            Self::Added => Some(ChangeKind::Added),
            Self::Modified => Some(ChangeKind::Modified),
            Self::Deleted => Some(ChangeKind::Deleted),
            Self::Bookmark | Self::Error => None,
        }
    }
}

impl Record {
    /// `listed_as` is its type unless it names one.
    pub fn read(object: Json<'_>, listed_as: &Type) -> Result<Self> {
        Self::rewrite(object, listed_as, None)
    }

    /// The last known state of an object, under the cluster's version at which it was found to be
    /// gone. Kubernetes gives a deletion a new version too.
    pub fn gone(last: Json<'_>, version: &str) -> Result<Self> {
        Self::rewrite(last, &Type::default(), Some(Payload::text(version).json()))
    }

    fn rewrite(object: Json<'_>, listed_as: &Type, version: Option<Json<'_>>) -> Result<Self> {
        let metadata = object.get("metadata").filter(|it| it.kind() == Kind::Object);
        let metadata = metadata.ok_or_else(|| Error::invalid("metadata: must be an object"))?;
        for field in ["name", "namespace", "uid", "resourceVersion"] {
            if metadata.get(field).is_some_and(|value| !matches!(value.kind(), Kind::String | Kind::Null)) {
                return Err(Error::invalid(format!("metadata.{field}: must be a string: put it in quotes")));
            }
        }
        let managers = metadata.get("managedFields").and_then(managers);
        let metadata = metadata.members().filter_map(|(name, value)| {
            let text = match &*name {
                "managedFields" => managers.as_deref()?,
                "resourceVersion" => version.unwrap_or(value).text(),
                _ => value.text(),
            };
            Some((name, text))
        });
        let metadata = encoded::object_text(metadata);
        let listed = [&listed_as.api_version, &listed_as.kind].map(|text| Payload::text(text));
        let own = |name: &'static str, at: usize| (name.into(), object.get(name).unwrap_or(listed[at].json()).text());
        let head = [own("apiVersion", 0), own("kind", 1), ("metadata".into(), metadata.as_str())];
        let rest = object.members().filter(|(name, _)| !matches!(&**name, "apiVersion" | "kind" | "metadata"));
        let members = head.into_iter().chain(rest.map(|(name, value)| (name, value.text())));
        let payload: Payload = encoded::object_text(members).parse()?;

        let object = Object::read(payload.json()).map_err(|_| Error::invalid("is not an object of Kubernetes's"))?;
        for (field, text) in [
            ("apiVersion", &object.api_version),
            ("kind", &object.kind),
            ("metadata.name", &object.metadata.name),
            ("metadata.uid", &object.metadata.uid),
            ("metadata.resourceVersion", &object.metadata.resource_version),
        ] {
            let is_present = if text.is_empty() { Err(Error::invalid("is required")) } else { Ok(()) };
            is_present.and(limits::check_name(text)).map_err(|error| error.about(field))?;
        }
        limits::check_name(&object.metadata.namespace).map_err(|error| error.about("metadata.namespace"))?;
        Ok(Self { occurrence: object.is_event().then(|| Occurrence::read(payload.json())), object, payload })
    }

    /// Returns `None` for the deletion of an Event: they all expire.
    pub fn into_frame(self, change: ChangeKind, epoch: Option<u32>) -> Option<Frame> {
        let Object { kind, metadata, .. } = &self.object;
        let ending = match change {
            ChangeKind::Deleted if self.occurrence.is_some() => return None,
            ChangeKind::Deleted => ":deleted",
            _ => "",
        };
        let event = Event::new(kind, change.as_str(), &metadata.name).with_namespace(&metadata.namespace);
        let event = event.with_filter_keys(self.filter_keys());
        Some(Frame {
            epoch,
            time: self.occurrence.as_ref().and_then(Occurrence::last),
            dedupe_key: Some(key(epoch, &format!("{}:{}{ending}", metadata.uid, metadata.resource_version))),
            ..Frame::from(event.with_payload(self.payload))
        })
    }

    fn filter_keys(&self) -> Vec<&str> {
        fn both(it: &Reference) -> [&str; 2] {
            [&it.name, &it.uid]
        }
        let Object { metadata, spec, .. } = &self.object;
        let mut all = vec![metadata.uid.as_str()];
        all.extend(metadata.owner_references.iter().flat_map(both));
        all.extend(self.object.deployment().into_iter().chain(spec.node_name.as_deref()));
        let jobs = metadata.owner_references.iter().chain(self.occurrence.as_ref().map(|it| &it.involved_object));
        all.extend(jobs.filter(|it| it.kind == "Job").filter_map(|job| cron_job_of(&job.name)));
        if let Some(it) = &self.occurrence {
            all.extend(it.likely_owners().filter_map(cron_job_of));
            all.extend(both(&it.involved_object).into_iter().chain(it.likely_owners()));
            all.extend(both(&it.related).into_iter().chain([it.node()]));
        }
        let mut keys = Vec::new();
        for key in all.into_iter().filter(|key| !key.is_empty() && limits::check_name(key).is_ok()) {
            if keys.len() < limits::FILTER_KEYS && !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }
}

/// The entries of `managedFields` with only their [`MANAGER_FIELDS`], as JSON. Returns `None` if there is no entry.
fn managers(managed_fields: Json<'_>) -> Option<String> {
    let entries = managed_fields.elements().filter(|entry| entry.kind() == Kind::Object).map(|entry| {
        let kept = entry.members().filter(|(name, _)| MANAGER_FIELDS.contains(&&**name));
        encoded::object_text(kept.map(|(name, value)| (name, value.text())))
    });
    let entries = Vec::from_iter(entries);
    (!entries.is_empty()).then(|| format!("[{}]", entries.join(",")))
}

/// A cluster that is restored from a backup uses its versions a second time, in a new epoch.
pub fn key(epoch: Option<u32>, what: &str) -> String {
    format!("{VERSION_KEY_PREFIX}{}:{what}", epoch.unwrap_or(1))
}
