//! `Exec`: a program on the leader's machine, as its user. What it prints may repeat its arguments,
//! so only the lines that are meant as output are kept.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::oneshot;

use super::Work;
use crate::actions::kanister::call::Exec;
use crate::error::{Error, ErrorKind, Result};

const MARK: &[u8] = b"###Phase-output###:";
/// All of a phase's output lines, and so also one.
const OUTPUT_BYTES: u64 = 64 * 1024;
/// How long the output may stay open once the program has ended.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Line {
    key: String,
    value: String,
}

/// Ends the program, and whatever it has started, when it is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

pub fn exec_is_off() -> Error {
    Error::new(ErrorKind::Forbidden, "Exec is off: give every server --allow-exec")
}

impl Work {
    pub(super) async fn exec(&self, Exec { command, env, .. }: &Exec) -> Result<()> {
        if !self.engine.allows_exec {
            return Err(exec_is_off());
        }
        let (program, arguments) = command.split_first().ok_or_else(|| Error::invalid("command: is empty"))?;
        let mut command = Command::new(program);
        // The server's own variables hold the database's password and the master key.
        command.args(arguments).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).envs(env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let cannot_start = |error: io::Error| Error::invalid(format!("cannot start the command: {error}"));
        let (group, stdout, exited) = spawn(command).await.map_err(cannot_start)?;

        let mut reading = std::pin::pin!(self.read_output(ChildStdout::from_std(stdout).map_err(cannot_start)?));
        let mut exited = std::pin::pin!(async { exited.await.ok().and_then(Result::ok) });
        let status = tokio::select! {
            read = &mut reading => {
                read?;
                exited.await
            }
            status = &mut exited => {
                drop(group);
                tokio::time::timeout(LINGER, reading).await.unwrap_or(Ok(()))?;
                status
            }
        };
        match status {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(Error::conflict(format!("the command has ended with {status}"))),
            None => Err(Error::internal("the command's end is unknown")),
        }
    }

    async fn read_output(&self, stdout: ChildStdout) -> Result<()> {
        let (mut stdout, mut line, mut bytes) = (BufReader::new(stdout), Vec::new(), 0);
        loop {
            line.clear();
            if (&mut stdout).take(OUTPUT_BYTES).read_until(b'\n', &mut line).await.unwrap_or(0) == 0 {
                return Ok(());
            }
            let Some(start) = memchr::memmem::find(&line, MARK) else { continue };
            bytes += line.len() as u64;
            if bytes >= OUTPUT_BYTES {
                return Err(Error::too_large(format!(
                    "the output lines are past the limit of {} KiB",
                    OUTPUT_BYTES / 1024
                )));
            }
            let Line { key, value } = serde_json::from_slice(&line[start + MARK.len()..])
                .map_err(|_| Error::invalid(r#"an output line must end in {"key":"…","value":"…"}"#))?;
            self.put(&key, value);
        }
    }
}

type Exited = oneshot::Receiver<io::Result<ExitStatus>>;

/// On a thread that lasts as long as the child, so that it ends with the server and no sooner.
async fn spawn(mut command: Command) -> io::Result<(Group, std::process::ChildStdout, Exited)> {
    crate::process::end_with_parent(&mut command, Signal::KILL);
    let ((tell_started, started), (tell_exited, exited)) = (oneshot::channel(), oneshot::channel());
    std::thread::Builder::new().name("exec".to_owned()).spawn(move || match command.spawn() {
        Ok(mut child) => {
            _ = tell_started.send(Ok((Group(Pid::from_raw(child.id().cast_signed())), child.stdout.take())));
            _ = tell_exited.send(child.wait());
        }
        Err(error) => _ = tell_started.send(Err(error)),
    })?;
    let (group, stdout) = started.await.map_err(io::Error::other)??;
    Ok((group, stdout.expect("it was asked for"), exited))
}
