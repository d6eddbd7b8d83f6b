//! `KubeExec` and `KubeExecAll`: a command in containers that are running.

use futures_util::{StreamExt, stream};

use crate::actions::functions::Work;
use crate::actions::functions::output::{Tail, read_outputs};
use crate::actions::kanister::action_set::Output;
use crate::actions::kanister::kube_call::{KubeExec, KubeExecAll};
use crate::error::{Error, Result};
use crate::kubernetes::POD;
use crate::kubernetes::control::{Address, Session};

const MAX_COMMANDS: usize = 1000;
/// Each has a connection.
const COMMANDS_AT_ONCE: usize = 64;

impl Work {
    pub(super) async fn kube_exec(&self, session: &Session, call: &KubeExec) -> Result<()> {
        let pod = session.cluster.core(POD, &call.namespace)?.object(call.pod.trim())?;
        let put = |key: String, value| self.put(&key, value);
        self.exec_in(session, (&pod, call.container.trim()), &call.command, put).await.map_err(|it| it.about(&pod))
    }

    /// Every command runs to its end. If several print one key, the last in the lists wins.
    pub(super) async fn kube_exec_all(&self, session: &Session, call: &KubeExecAll) -> Result<()> {
        let scope = session.cluster.core(POD, &call.namespace)?;
        let [pods, containers] = [&call.pods, &call.containers].map(|names| Vec::from_iter(names.split_whitespace()));
        if pods.len() * containers.len() > MAX_COMMANDS {
            return Err(Error::too_large(format!(
                "pods and containers: make over {MAX_COMMANDS} pairs, which is the limit"
            )));
        }
        let mut commands = Vec::new();
        for pod in pods {
            let pod = scope.clone().object(pod)?;
            commands.extend(
                containers.iter().map(|container| self.exec_apart(session, pod.clone(), container, &call.command)),
            );
        }
        let (total, mut errors) = (commands.len(), Vec::new());
        let mut results = stream::iter(commands).buffered(COMMANDS_AT_ONCE);
        while let Some((output, result)) = results.next().await {
            output.into_iter().for_each(|(key, value)| self.put(&key, value));
            errors.extend(result.err().map(|error| error.to_string()));
        }
        match errors.len() {
            0 => Ok(()),
            failed => Err(Error::conflict(format!("{failed} of {total} commands have failed:\n{}", errors.join("\n")))),
        }
    }

    async fn exec_apart(
        &self,
        session: &Session,
        pod: Address,
        container: &str,
        command: &[String],
    ) -> (Output, Result<()>) {
        let mut output = Output::new();
        let result =
            self.exec_in(session, (&pod, container), command, |key, value| _ = output.insert(key, value)).await;
        (output, result.map_err(|error| error.about(format!("{pod}, container {container}"))))
    }

    async fn exec_in(
        &self,
        session: &Session,
        (pod, container): (&Address, &str),
        command: &[String],
        put: impl FnMut(String, String),
    ) -> Result<()> {
        let mut command = session.exec(pod, container, command).await?;
        let ([stdout, stderr], mut tail) = (command.streams(), Tail::default());
        let keep_tail = async {
            tail.read(stderr).await;
            Ok(())
        };
        tokio::try_join!(read_outputs(stdout, put), keep_tail)?;
        command.failure().await.map_or(Ok(()), |cause| Err(tail.explain(&cause, &self.target.secrets)))
    }
}
