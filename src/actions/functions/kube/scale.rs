//! `ScaleWorkload`.

use serde_json::json;

use super::{or, switch};
use crate::actions::functions::{Work, argument};
use crate::actions::kanister::kube_call::ScaleWorkload;
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::kubernetes::control::workload::{Workload, is_workload};
use crate::kubernetes::control::{Address, Session};
use crate::resources::Reference;

const ORIGINAL: &str = "originalReplicaCount";

impl Work {
    pub(super) async fn scale(&self, session: &Session, call: &ScaleWorkload) -> Result<()> {
        let replicas = argument("replicas", &call.replicas, "a whole number", str::parse::<u32>)?;
        let replicas = replicas.ok_or_else(|| Error::invalid("replicas: is empty"))?;
        let waits = switch("waitForReady", &call.wait_for_ready, true)?;
        let address = self.workload(session, call).await?;
        // A second attempt would find the count that the first has set.
        if !self.output().contains_key(ORIGINAL) {
            self.put(ORIGINAL, session.require::<Workload>(&address).await?.spec.replicas);
            self.save_output().await;
        }
        // Not through `scale`, which keeps no field manager for a count of 0.
        session.patch(&address, &json!({"spec": {"replicas": replicas}})).await?;
        let mut backoff = Backoff::endless();
        while waits && let Some(obstacle) = session.obstacle_to(&address, replicas).await? {
            session.set_obstacle(Some(obstacle));
            backoff.pause().await;
        }
        Ok(())
    }

    async fn workload(&self, session: &Session, call: &ScaleWorkload) -> Result<Address> {
        let own = self.target.workload.as_ref();
        let (kind, name, namespace) = own.map_or(("", "", ""), |(kind, it)| (kind, &it.name, &it.namespace));
        let reference = Reference {
            kind: or(&call.kind, kind).to_owned(),
            name: or(&call.name, name).to_owned(),
            namespace: or(&call.namespace, namespace).to_owned(),
            ..Reference::default()
        };
        if reference.kind.is_empty() || reference.name.is_empty() {
            return Err(Error::invalid("it needs kind and name, since the action's object is no workload"));
        }
        let address = session.scope(&reference).await?.object(&reference.name)?;
        Some(address).filter(is_workload).ok_or_else(|| Error::invalid("kind: must be Deployment or StatefulSet"))
    }
}
