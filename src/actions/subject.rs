//! An action's object as its templates see it.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kanister::blueprint::Action;
use super::secrets::Secrets;
use crate::api::marker::Marker;
use crate::error::{Error, Result};
use crate::kubernetes::control::Session;
use crate::kubernetes::control::workload::{Workload, claim_mounts, container_names, is_workload};
use crate::kubernetes::secrets;
use crate::resources::Reference;
use crate::secrets::Redactor;
use crate::template;

/// What the parameter with the name of the object's kind holds. Only a workload in a cluster has Pods.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Subject {
    pub name: String,
    pub namespace: String,
    pub pods: Vec<String>,
    pub containers: Vec<Vec<String>>,
    /// By Pod and claim, where that is mounted.
    pub persistent_volume_claims: BTreeMap<String, BTreeMap<String, String>>,
}

/// An object of a cluster as it was when the run started. It is stored with the plan: a leader that takes over must
/// know how many Pods there were, even if the run has since scaled them away.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launched {
    /// The name of the parameter that holds the subject, if its kind has one.
    pub parameter: Option<String>,
    pub subject: Subject,
    /// Only the parts that the action's templates can read. They are redacted as a recording's would be.
    object: Value,
    has_markers: bool,
}

impl Launched {
    pub async fn read(session: &Session, redactor: &Redactor, reference: &Reference, action: &Action) -> Result<Self> {
        let address = session.locate(reference).await?;
        let object: Value = session.require(&address).await?;
        let (scope, name) = (&address.scope, address.name.clone());
        let mut subject = Subject { name, namespace: scope.namespace().to_owned(), ..Subject::default() };
        let parameter = if is_workload(&address) {
            let workload =
                Workload::deserialize(&object).map_err(|error| Error::invalid(format!("{address}: {error}")))?;
            for pod in session.running_pods(&address, &workload).await? {
                let claims = Some(claim_mounts(&pod)).filter(|claims| !claims.is_empty());
                subject.persistent_volume_claims.extend(claims.map(|claims| (pod.name_any(), claims)));
                subject.containers.push(container_names(&pod));
                subject.pods.push(pod.name_any());
            }
            Some(scope.collection().of.kind.as_str())
        } else if scope.is("", "Namespace") {
            subject.namespace.clone_from(&subject.name);
            Some("Namespace")
        } else {
            scope.is("", "PersistentVolumeClaim").then_some("PVC")
        };
        let paths = tokio::task::block_in_place(|| template::paths_read(&json!(action))).unwrap_or_default();
        let (whole, mut parts) = (json!({"Object": object}), json!({"Object": {}}));
        paths.iter().for_each(|path| copy(&whole, path, &mut parts));
        let clear = parts["Object"].to_string();
        let redacted = redactor.redact_part(&secrets::paths(), &scope.collection().of.kind, &[], &clear);
        let object = serde_json::from_str(&redacted).map_err(|error| Error::invalid(format!("{address}: {error}")))?;
        Ok(Self { parameter: parameter.map(str::to_owned), subject, object, has_markers: redacted != clear })
    }

    /// Takes the redacted values from the cluster again, and notes them.
    pub async fn object(&self, session: &Session, reference: &Reference, secrets: &mut Secrets) -> Result<Value> {
        let mut object = self.object.clone();
        if self.has_markers {
            fill_in(&mut object, &session.require(&session.locate(reference).await?).await?, secrets)?;
        }
        Ok(object)
    }

    pub fn is_workload(&self) -> bool {
        matches!(self.parameter.as_deref(), Some("Deployment" | "StatefulSet"))
    }
}

fn fill_in(stored: &mut Value, live: &Value, secrets: &mut Secrets) -> Result<()> {
    match stored {
        Value::Object(fields) => fields.iter_mut().try_for_each(|(name, it)| fill_in(it, &live[name], secrets)),
        Value::Array(values) => (0..).zip(values).try_for_each(|(at, it)| fill_in(it, &live[at], secrets)),
        Value::String(text) if Marker::parse(text).is_some() => {
            if live.is_null() {
                return Err(Error::conflict("it has lost a secret value since the run started"));
            }
            live.as_str().into_iter().for_each(|value| secrets.note(value));
            stored.clone_from(live);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Copies what is at a path, and as much of the way there as exists.
fn copy(from: &Value, path: &[String], to: &mut Value) {
    let (Value::Object(fields), [name, rest @ ..]) = (from, path) else { return to.clone_from(from) };
    if to.is_null() {
        *to = json!({});
    }
    if let Some(field) = fields.get(name) {
        copy(field, rest, &mut to[name]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_what_the_templates_read() {
        let whole =
            json!({"Object": {"metadata": {"labels": {"a": "b"}, "uid": "u"}, "spec": {"n": 2, "env": "secret"}}});
        let templates = json!([
            r#"{{ index .Object.metadata.labels "a" }}"#,
            "{{ .Object.spec.n }} {{ .Object.spec.x.y }} {{ .Time }}"
        ]);
        let mut parts = json!({});
        template::paths_read(&templates).unwrap().iter().for_each(|path| copy(&whole, path, &mut parts));
        assert_eq!(parts, json!({"Object": {"metadata": {"labels": {"a": "b"}}, "spec": {"n": 2}}}));
    }
}
