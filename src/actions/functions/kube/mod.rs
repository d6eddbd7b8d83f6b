//! The functions that work on a cluster. Their errors give Kubernetes's own words, which may quote an argument.

mod exec;
mod manifest;
mod objects;
mod pod;
mod scale;

use super::{Work, argument};
use crate::actions::kanister::kube_call::KubeCall;
use crate::error::{Error, Result};
use crate::kubernetes::control::Session;

impl Work {
    pub(super) async fn call_on_cluster(&self, call: KubeCall) -> Result<()> {
        let session = self.session.as_ref().ok_or_else(no_cluster)?;
        match call {
            KubeCall::Pod(call, args) => self.run_pod(session, &call, &args).await,
            KubeCall::KubeExec(call) => self.kube_exec(session, &call).await,
            KubeCall::KubeExecAll(call) => self.kube_exec_all(session, &call).await,
            KubeCall::ScaleWorkload(call) => self.scale(session, &call).await,
            KubeCall::KubeOps(call) => self.kube_ops(session, &call).await,
        }
    }

    /// What it is waiting for, if it knows.
    pub fn obstacle(&self) -> Option<String> {
        self.session.as_ref().and_then(Session::obstacle)
    }
}

pub fn no_cluster() -> Error {
    Error::invalid("it needs the run to name a cluster: give --cluster, or the annotation annals/cluster")
}

fn switch(name: &str, text: &str, default: bool) -> Result<bool> {
    Ok(argument(name, text, "true or false", |text| text.to_lowercase().parse())?.unwrap_or(default))
}

/// Returns the argument, or the default if that is empty.
fn or<'a>(given: &'a str, default: &'a str) -> &'a str {
    if given.is_empty() { default } else { given }
}
