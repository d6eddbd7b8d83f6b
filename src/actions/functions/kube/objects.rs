//! `KubeOps`: creates, patches or deletes any object.

use kube::api::DynamicObject;
use kube::{Resource as _, ResourceExt};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::or;
use crate::actions::functions::Work;
use crate::actions::kanister::kube_call::KubeOps;
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::kubernetes::RUN_LABEL;
use crate::kubernetes::control::{Address, Session};
use crate::resources::{Reference, typed, yaml};

/// As in Kanister.
const DEFAULT_NAMESPACE: &str = "default";

impl Work {
    pub(super) async fn kube_ops(&self, session: &Session, call: &KubeOps) -> Result<()> {
        let namespace = or(&call.namespace, DEFAULT_NAMESPACE);
        let referred = async || {
            let missing = || Error::invalid("objectReference: is required for this operation");
            let reference = call.object_reference.as_ref().ok_or_else(missing)?;
            let namespace = or(&reference.namespace, namespace).to_owned();
            session.scope(&Reference { namespace, ..reference.clone() }).await?.object(&reference.name)
        };
        match call.operation.trim() {
            "create" => self.create(session, documents(&call.spec)?, namespace).await,
            "patch" => {
                let [patch] =
                    documents(&call.spec)?.try_into().map_err(|_| Error::invalid("spec: must be one document"))?;
                let address = referred().await?;
                self.put_reference(&address);
                session.patch(&address, &patch).await
            }
            "delete" => self.delete_object(session, &referred().await?).await,
            _ => Err(Error::invalid("operation: must be create, patch or delete")),
        }
    }

    async fn create(&self, session: &Session, documents: Vec<Value>, namespace: &str) -> Result<()> {
        for document in documents {
            let mut object: DynamicObject = typed(document).map_err(|error| error.about("spec"))?;
            let types = object.types.clone().ok_or_else(|| Error::invalid("spec: needs an apiVersion and a kind"))?;
            let namespace = or(&object.namespace().unwrap_or_default(), namespace).to_owned();
            let reference =
                Reference { api_version: types.api_version, kind: types.kind, namespace, ..Reference::default() };
            let scope = session.scope(&reference).await?;
            object.labels_mut().insert(RUN_LABEL.to_owned(), self.mark.run().to_owned());
            let created: DynamicObject = session.create(&scope, &json!(object)).await?;
            self.put_reference(&scope.object(&created.name_any())?);
        }
        Ok(())
    }

    async fn delete_object(&self, session: &Session, address: &Address) -> Result<()> {
        self.put_reference(address);
        // The attempt before may have deleted it.
        let found: Option<DynamicObject> =
            if self.is_repeated { session.get(address).await? } else { Some(session.require(address).await?) };
        let Some(uid) = found.and_then(|object| object.uid()) else { return Ok(()) };
        session.delete(address, &uid, None).await?;
        let mut backoff = Backoff::endless();
        while let Some(object) =
            session.get::<DynamicObject>(address).await?.filter(|it| it.meta().uid.as_ref() == Some(&uid))
        {
            session.set_obstacle(Some(match object.finalizers() {
                [] => format!("{address} is still being deleted"),
                finalizers => format!("{address} is held by the finalizers {}", finalizers.join(", ")),
            }));
            backoff.pause().await;
        }
        Ok(())
    }

    fn put_reference(&self, Address { scope, name }: &Address) {
        let collection = scope.collection();
        let (group, version) = collection.of.api_version.split_once('/').unwrap_or(("", &collection.of.api_version));
        let (resource, kind) = (collection.plural.as_str(), collection.of.kind.as_str());
        let fields =
            [("apiVersion", version), ("group", group), ("resource", resource), ("kind", kind), ("name", name)];
        fields.into_iter().chain([("namespace", scope.namespace())]).for_each(|(key, value)| self.put(key, value));
    }
}

fn documents(spec: &str) -> Result<Vec<Value>> {
    let documents: Result<Vec<_>> = block_in_place(|| yaml::parse(spec, 1)).documents.into_iter().collect();
    let documents = documents.map_err(|error| error.about("spec"))?;
    if documents.is_empty() { Err(Error::invalid("spec: is required for this operation")) } else { Ok(documents) }
}
