//! Keeps the managed Postgres running for exactly as long as annals runs.

use std::fs;
use std::process::{Child, Command};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::Instant;

use super::home::{Home, SOCKET};
use crate::error::{Error, Result};

/// Postgres's fast shutdown: it ends sessions and writes a checkpoint.
const STOP: Signal = Signal::INT;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const RESTART_PAUSE: Duration = Duration::from_secs(1);
const LEFTOVER_TIMEOUT: Duration = Duration::from_secs(120);

/// Starts a program, starts it again whenever it ends, and stops it when dropped.
pub struct Supervisor {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
    failures: Arc<Mutex<Failures>>,
}

#[derive(Default)]
struct Failures {
    count: u32,
    last: String,
}

impl Supervisor {
    pub fn start(mut command: Command) -> Self {
        // Where the kernel cannot do this, the next start stops what is left.
        crate::process::end_with_parent(&mut command, STOP);
        let (stop, stopped) = mpsc::channel();
        let failures = Arc::<Mutex<Failures>>::default();
        let record = failures.clone();
        // A thread of its own, because to the kernel a child's parent is the thread that spawned it.
        let thread = std::thread::spawn(move || {
            while let Some(cause) =
                command.spawn().map_or_else(|error| Some(error.to_string()), |child| watch(child, &stopped))
            {
                tracing::warn!(cause, "Postgres stopped");
                if let Ok(mut failures) = record.lock() {
                    *failures = Failures { count: failures.count + 1, last: cause };
                }
                if stopped.recv_timeout(RESTART_PAUSE) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self { stop, thread: Some(thread), failures }
    }

    /// Why the program last ended, once it has ended this many times.
    pub fn failure(&self, times: u32) -> Option<String> {
        self.failures.lock().ok().filter(|failures| failures.count >= times).map(|failures| failures.last.clone())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Says why the child ended by itself, or nothing if it was asked to.
fn watch(mut child: Child, stopped: &mpsc::Receiver<()>) -> Option<String> {
    while stopped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        if let Ok(Some(status)) = child.try_wait() {
            return Some(status.to_string());
        }
    }
    _ = kill_process(Pid::from_child(&child), STOP);
    _ = child.wait();
    None
}

/// Ends the Postgres that a killed server left.
///
/// The id in its lock file may belong to any process by now, so it is never signalled: only whoever
/// listens on our socket is. A Postgres that someone started by hand keeps its lock.
pub async fn stop_leftover(home: &Home) -> Result<()> {
    let socket = home.socket_directory().join(SOCKET);
    let (pid_file, deadline) = (home.path().join("data/postmaster.pid"), Instant::now() + LEFTOVER_TIMEOUT);
    let mut signalled = false;
    while let Ok(stream) = tokio::net::UnixStream::connect(&socket).await {
        if let Some(pid) = stream.peer_cred().ok().and_then(|peer| Pid::from_raw(peer.pid()?)).filter(|_| !signalled) {
            tracing::info!(pid = pid.as_raw_pid(), "stopping the Postgres that an earlier server left running");
            signalled = kill_process(pid, STOP).is_ok();
        }
        if Instant::now() > deadline {
            return Err(Error::conflict(format!(
                "a Postgres is running in {} and does not stop",
                home.path().display()
            )));
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
    // Postgres takes any process with that id, even one that is dead and not yet reaped, for a rival.
    let pid = fs::read_to_string(&pid_file).ok().and_then(|text| text.lines().next()?.parse::<u32>().ok());
    let stat = pid.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok());
    if stat.is_some_and(|stat| stat.contains(") Z ") || !stat.contains(" (post")) {
        for lock in [pid_file, home.path().join(format!("{SOCKET}.lock"))] {
            _ = fs::remove_file(lock);
        }
    }
    Ok(())
}
