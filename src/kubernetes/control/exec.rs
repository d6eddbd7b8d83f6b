//! Runs a command in a container that is running.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::AsyncRead;
use tokio::time::timeout;

use super::session::explain;
use super::{Address, Session};
use crate::error::{Error, Result};
use crate::kubernetes::api::{login, refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(70);

/// Dropping it closes the connection. Kubernetes then leaves the command running.
pub struct Command(AttachedProcess);

impl Session {
    /// It has no input and no terminal. An empty container is the Pod's only one. It is tried once.
    pub async fn exec(&self, pod: &Address, container: &str, command: &[String]) -> Result<Command> {
        // This waits for an API server that is away, and renews the login.
        self.require::<serde::de::IgnoredAny>(pod).await?;
        let pods = kube::Api::<Pod>::namespaced(self.cluster.api.client().await?, pod.scope.namespace());
        let container = Some(container.to_owned()).filter(|name| !name.is_empty());
        let parameters = AttachParams { container, ..AttachParams::default() };
        match timeout(CONNECT_TIMEOUT, pods.exec(&pod.name, command, &parameters)).await {
            Ok(Ok(process)) => Ok(Command(process)),
            Ok(Err(kube::Error::Api(status))) => Err(explain(refusal(&status))),
            Ok(Err(error)) => Err(login::explain(error)),
            Err(_) => Err(Error::unavailable("the Pod's node does not answer")),
        }
    }
}

impl Command {
    /// Its standard output and its standard error. Both must be read, or it stalls.
    pub fn streams(&mut self) -> [impl AsyncRead + Unpin + use<>; 2] {
        [self.0.stdout(), self.0.stderr()].map(|stream| stream.expect("both were asked for, and are taken once"))
    }

    /// Waits for its end, and returns why it has failed, if it has.
    pub async fn failure(mut self) -> Option<String> {
        let Some(Status { status, details, message, .. }) = self.0.take_status().expect("it is taken once").await
        else {
            return Some("the connection broke, so the command's end is unknown".to_owned());
        };
        let causes = details.and_then(|it| it.causes).unwrap_or_default();
        // The message for an exit code quotes the command.
        let code = causes.into_iter().find(|it| it.reason.as_deref() == Some("ExitCode")).and_then(|it| it.message);
        let cause = code.map(|code| format!("the command has ended with exit code {code}")).or(message);
        (status.as_deref() != Some("Success")).then(|| cause.unwrap_or_else(|| "the command has failed".to_owned()))
    }
}
