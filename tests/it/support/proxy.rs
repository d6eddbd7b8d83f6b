//! A loopback proxy before Postgres or S3, for the faults of a network.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

/// How long it takes both sides to find out that a silent connection is dead.
const KEEPALIVE: Duration = Duration::from_secs(120);
/// The length and the code with which a cancel request begins.
const CANCEL_REQUEST: [u8; 8] = [0, 0, 0, 16, 4, 210, 22, 46];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Cuts every connection, old and new.
    Down,
    /// Holds back what is sent, until the fault is lifted.
    Stall,
    /// Every connection, old and new, goes silent for good, and neither side is told.
    HalfOpen,
    /// Once: goes silent instead of delivering a COMMIT.
    MuteCommit,
    /// Once: delivers a COMMIT, and goes silent before its answer.
    MuteAnswer,
    /// Once: delivers a COMMIT, and cuts the connection before its answer.
    LoseAnswer,
    /// Once: cuts the connection instead of delivering a COMMIT.
    LoseCommit,
    /// Once: delivers an INSERT up to the word "frozen" and then nothing, as a server that freezes does.
    FreezeInInsert,
    /// Once: delivers the first part of an upload to S3, and nothing of the second.
    FreezeInUpload,
}

pub struct Proxy {
    pub url: Url,
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

struct State {
    fault: watch::Sender<Fault>,
    struck: AtomicUsize,
    cancels: AtomicUsize,
}

impl Proxy {
    pub async fn before(database: &Url) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = database.clone();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let state = Arc::new(State { fault: watch::Sender::new(Fault::None), struck: 0.into(), cancels: 0.into() });
        let (database, shared) = (database.clone(), state.clone());
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, database.clone(), shared.clone()));
            }
        });
        Self { url, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, fault: Fault) {
        self.state.fault.send_replace(fault);
    }

    /// How many of the faults that happen once have happened.
    pub fn struck(&self) -> usize {
        self.state.struck.load(Ordering::SeqCst)
    }

    /// How many requests to cancel a statement have passed.
    pub fn cancels(&self) -> usize {
        self.state.cancels.load(Ordering::SeqCst)
    }
}

async fn serve(client: TcpStream, database: Url, state: Arc<State>) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let port = database.port().unwrap_or(5432);
    match database.query_pairs().find(|(name, _)| name == "host") {
        Some((_, directory)) => {
            relay(client, UnixStream::connect(format!("{directory}/.s.PGSQL.{port}")).await?, &state).await
        }
        None => relay(client, TcpStream::connect((database.host_str().unwrap(), port)).await?, &state).await,
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    state: &State,
) -> std::io::Result<()> {
    let (mut up, mut down, mut faults) = (vec![0; 1 << 16], vec![0; 1 << 16], state.fault.subscribe());
    let mut is_writers = false;
    loop {
        let failing = async {
            faults.wait_for(|it| matches!(it, Fault::Down | Fault::Stall | Fault::HalfOpen)).await.map(|it| *it)
        };
        let (length, upwards) = tokio::select! {
            biased;
            fault = failing => match fault {
                Ok(Fault::Stall) => {
                    _ = faults.wait_for(|fault| *fault != Fault::Stall).await;
                    continue;
                }
                Ok(Fault::HalfOpen) => break,
                _ => return Ok(()),
            },
            length = client.read(&mut up) => (length?, true),
            length = server.read(&mut down) => (length?, false),
        };
        if length == 0 {
            return Ok(());
        } else if !upwards {
            client.write_all(&down[..length]).await?;
            continue;
        }
        let (bytes, fault) = (&up[..length], *state.fault.borrow());
        let find = |text: &str| memchr::memmem::find(bytes, text.as_bytes());
        state.cancels.fetch_add(bytes.starts_with(&CANCEL_REQUEST).into(), Ordering::SeqCst);
        is_writers |= find(super::log_tables::TAKE_TURN).is_some();
        let commit = || find("\0\0\0\x0bCOMMIT\0").filter(|_| is_writers);
        let delivered = match fault {
            Fault::FreezeInInsert => find("frozen"),
            Fault::FreezeInUpload => find("partNumber=2"),
            Fault::LoseCommit | Fault::MuteCommit => commit().map(|at| at.saturating_sub(1)),
            Fault::LoseAnswer | Fault::MuteAnswer => commit().map(|_| length),
            _ => None,
        };
        let Some(delivered) = delivered else {
            server.write_all(bytes).await?;
            continue;
        };
        state.fault.send_replace(Fault::None);
        server.write_all(&bytes[..delivered]).await?;
        state.struck.fetch_add(1, Ordering::SeqCst);
        match fault {
            Fault::LoseCommit => return Ok(()),
            Fault::LoseAnswer => client.shutdown().await?,
            _ => {}
        }
        break;
    }
    // Postgres must not notice: it goes on with what it was sent, and keeps its locks.
    tokio::time::sleep(KEEPALIVE).await;
    Ok(())
}
