//! `Exec`: a program on the leader's machine, as its user.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::oneshot;

use super::Work;
use super::output::{Tail, read_outputs};
use crate::actions::kanister::call::Exec;
use crate::error::{Error, Result};

/// How long the output may stay open once the program has ended.
const LINGER: Duration = Duration::from_secs(1);

/// Ends the program, and whatever it has started, when it is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Work {
    pub(super) async fn exec(&self, Exec { command, env, .. }: &Exec) -> Result<()> {
        self.engine.abilities.require_exec()?;
        let (program, arguments) = command.split_first().ok_or_else(|| Error::invalid("command: is empty"))?;
        let mut command = Command::new(program);
        // The server's own variables hold the database's password and the master key.
        command.args(arguments).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).envs(env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let cannot_start = |error: io::Error| Error::invalid(format!("cannot start the command: {error}"));
        let ((group, stdout, stderr), exited) = spawn(command).await.map_err(cannot_start)?;
        let stdout = ChildStdout::from_std(stdout).map_err(cannot_start)?;
        let (stderr, mut tail) = (ChildStderr::from_std(stderr).map_err(cannot_start)?, Tail::default());

        let status = {
            let keep_tail = async {
                tail.read(stderr).await;
                Ok(())
            };
            let outputs = read_outputs(stdout, |key, value| self.put(&key, value));
            let mut reading = std::pin::pin!(async { tokio::try_join!(outputs, keep_tail).map(drop) });
            let mut exited = std::pin::pin!(async { exited.await.ok().and_then(Result::ok) });
            tokio::select! {
                read = &mut reading => {
                    read?;
                    exited.await
                }
                status = &mut exited => {
                    drop(group);
                    tokio::time::timeout(LINGER, reading).await.unwrap_or(Ok(()))?;
                    status
                }
            }
        };
        match status {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(tail.explain(&format!("the command has ended with {status}"), &self.target.secrets)),
            None => Err(Error::internal("the command's end is unknown")),
        }
    }
}

type Started = (Group, std::process::ChildStdout, std::process::ChildStderr);
type Exited = oneshot::Receiver<io::Result<ExitStatus>>;

/// On a thread that lasts as long as the child, so that it ends with the server and no sooner.
async fn spawn(mut command: Command) -> io::Result<(Started, Exited)> {
    crate::process::end_with_parent(&mut command, Signal::KILL);
    let ((tell_started, started), (tell_exited, exited)) = (oneshot::channel(), oneshot::channel());
    std::thread::Builder::new().name("exec".to_owned()).spawn(move || match command.spawn() {
        Ok(mut child) => {
            let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both were asked for");
            _ = tell_started.send(Ok((Group(Pid::from_raw(child.id().cast_signed())), stdout, stderr)));
            _ = tell_exited.send(child.wait());
        }
        Err(error) => _ = tell_started.send(Err(error)),
    })?;
    Ok((started.await.map_err(io::Error::other)??, exited))
}
