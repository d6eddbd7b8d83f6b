//! A loopback proxy before Postgres or S3, for the faults of a network.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Cuts every connection, old and new.
    Down,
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
}

impl Proxy {
    pub async fn before(database: &Url) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = database.clone();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let state = Arc::new(State { fault: watch::Sender::new(Fault::None), struck: AtomicUsize::new(0) });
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
    loop {
        let is_down = async { faults.wait_for(|fault| *fault == Fault::Down).await.is_ok() };
        let (length, upwards) = tokio::select! {
            biased;
            _ = is_down => return Ok(()),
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
        let (trigger, freezes) = match fault {
            Fault::FreezeInInsert => ("frozen", true),
            Fault::FreezeInUpload => ("partNumber=2", true),
            _ => ("\0\0\0\x0bCOMMIT\0", false),
        };
        let Some(at) = memchr::memmem::find(bytes, trigger.as_bytes()).filter(|_| fault != Fault::None) else {
            server.write_all(bytes).await?;
            continue;
        };
        state.fault.send_replace(Fault::None);
        let delivered = match fault {
            Fault::LoseAnswer => length,
            _ if freezes => at,
            _ => at - 1,
        };
        server.write_all(&bytes[..delivered]).await?;
        state.struck.fetch_add(1, Ordering::SeqCst);
        if !freezes {
            client.shutdown().await?;
        }
        // Postgres must not notice: it goes on with what it was sent, and keeps its lock.
        while fault != Fault::LoseCommit && server.read(&mut down).await? > 0 {}
        return Ok(());
    }
}
