//! `KubeTask`, `MultiContainerRun` and `PrepareData`: one Pod, from wherever it stands, to its end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use tokio::io::AsyncRead;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::manifest::{Draft, Mount};
use super::switch;
use crate::actions::functions::Work;
use crate::actions::functions::output::{Tail, read_outputs};
use crate::actions::kanister::kube_call::{PodArgs, PodCall, PrepareData};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::kubernetes::POD;
use crate::kubernetes::control::pod::Fault;
use crate::kubernetes::control::{Address, Session};

/// The output in which `PrepareData` tells of a failure that it passes over.
const IGNORED: &str = "ignoredError";
/// A Pod's failure is known by then, and must not wait long for its log.
const LAST_WORDS_PATIENCE: Duration = Duration::from_secs(15);

impl Work {
    pub(super) async fn run_pod(&self, session: &Session, call: &PodCall, args: &PodArgs) -> Result<()> {
        let (namespace, draft, minds_exit) = match call {
            PodCall::KubeTask(call) => (&call.namespace, Draft::of_task(call), true),
            PodCall::MultiContainerRun(call) => (&call.namespace, Draft::of_containers(call), true),
            PodCall::PrepareData(call) => {
                let draft = Draft::of_data(call, &self.mounts(session, call).await?);
                (&call.namespace, draft, switch("failOnError", &call.fail_on_error, false)?)
            }
        };
        let (pod, main) =
            (session.cluster.core(POD, namespace)?.object(&self.mark.pod_name(draft.prefix))?, draft.main);
        let labels = self.mark.pod_labels(&self.log_id().await?);
        session.create_once(&pod, &draft.finish(&pod.name, [args, &self.target.pod_args], labels)).await?;

        let fault = tokio::select! {
            ended = session.until_ended(&pod) => ended?,
            never = self.follow(session, &pod, main) => match never {},
        };
        let Some(fault) = fault else { return self.read_log(session, &pod, main).await };
        // Outputs count even after a failure.
        _ = tokio::time::timeout(LAST_WORDS_PATIENCE, self.read_log(session, &pod, main)).await;
        let error = self.explain(session, &pod, &fault).await;
        if minds_exit || !fault.is_exit {
            return Err(error);
        }
        tracing::warn!(run = %self.run, "{pod} has failed, which PrepareData ignores without failOnError");
        self.put(IGNORED, error);
        Ok(())
    }

    /// A node keeps only the end of a long log, so the outputs are also read as they come. The last reading, after the
    /// Pod's end, is the one that reports errors.
    async fn follow(&self, session: &Session, pod: &Address, container: &str) -> Infallible {
        let mut backoff = Backoff::endless();
        loop {
            backoff.pause().await;
            let Ok(log) = session.log(pod, container, true).await else { continue };
            let (mut log, mut is_empty) = (log.compat(), true);
            let log = tokio_util::io::InspectReader::new(&mut log, |bytes| is_empty &= bytes.is_empty());
            let has_broken = self.take_outputs(log).await.is_err_and(|error| error.is_retryable());
            // A Pod that has no node yet has an empty log.
            if !has_broken && !is_empty {
                return std::future::pending().await;
            }
        }
    }

    async fn read_log(&self, session: &Session, pod: &Address, container: &str) -> Result<()> {
        let about = |error: Error| error.about(format!("the log of {pod}"));
        let mut backoff = Backoff::bounded();
        loop {
            match self.take_outputs(session.log(pod, container, false).await.map_err(about)?.compat()).await {
                Ok(()) => return Ok(()),
                Err(error) => backoff.after(error).await.map_err(about)?,
            }
        }
    }

    async fn take_outputs(&self, log: impl AsyncRead + Unpin) -> Result<()> {
        read_outputs(log, |key, value| self.put(&key, value)).await
    }

    async fn explain(&self, session: &Session, pod: &Address, Fault { cause, container, .. }: &Fault) -> Error {
        let mut tail = Tail::default();
        let read = async {
            tail.read(session.log(pod, container.as_deref()?, false).await.ok()?.compat()).await;
            Some(())
        };
        _ = tokio::time::timeout(LAST_WORDS_PATIENCE, read).await;
        tail.explain(&self.target.secrets.redact(&format!("{pod}: {cause}")), &self.target.secrets)
    }

    /// Without `volumes`, they are all the claims of the action's workload.
    async fn mounts(&self, session: &Session, call: &PrepareData) -> Result<Vec<Mount>> {
        let own = self.target.workload.iter().flat_map(|(_, it)| it.persistent_volume_claims.values().flatten());
        let own = BTreeMap::from_iter(own.map(|(claim, _)| (claim.clone(), format!("/mnt/prepare_data/{claim}"))));
        let volumes = if call.volumes.is_empty() { &own } else { &call.volumes };
        if volumes.is_empty() {
            return Err(Error::invalid(
                "volumes: is required, since the action's object has no running Pod with a claim",
            ));
        }
        let (scope, mut mounts) = (session.cluster.core("PersistentVolumeClaim", &call.namespace)?, Vec::new());
        for (claim, path) in volumes {
            let address = scope.clone().object(claim)?;
            let PersistentVolumeClaim { spec, status, .. } = session.require(&address).await?;
            if status.is_some_and(|status| status.phase.as_deref() == Some("Lost")) {
                return Err(Error::conflict(format!("{address} has lost its volume")));
            }
            let is_read_only =
                spec.and_then(|it| it.access_modes).into_iter().flatten().any(|mode| mode == "ReadOnlyMany");
            mounts.push(Mount { claim: claim.clone(), path: path.clone(), is_read_only });
        }
        Ok(mounts)
    }
}
