//! Stands before Postgres, counts what it answers, and can be slow about one answer.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::support::{Proxy, TestDatabase};

/// The message that ends each of Postgres's answers.
const READY_FOR_QUERY: &[u8] = b"Z\0\0\0\x05";

pub struct Relay {
    pub url: Url,
    state: Arc<State>,
    _proxy: Proxy,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    answers: AtomicUsize,
    bytes: AtomicUsize,
    delay: Mutex<Option<(&'static str, Duration)>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub answers: usize,
    pub bytes: usize,
}

impl Relay {
    pub async fn before(database: &TestDatabase) -> Self {
        // It takes TCP, wherever the database listens.
        let proxy = Proxy::before(&database.url).await;
        let port = proxy.url.port().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = proxy.url.clone();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let state = Arc::new(State::default());
        let shared = state.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, port, shared.clone()));
            }
        });
        Self { url, state, _proxy: proxy, _task: AbortOnDropHandle::new(task) }
    }

    /// What Postgres answers during `work`.
    pub async fn during(&self, work: impl Future<Output = ()>) -> Traffic {
        self.state.answers.store(0, Ordering::SeqCst);
        self.state.bytes.store(0, Ordering::SeqCst);
        work.await;
        Traffic { answers: self.state.answers.load(Ordering::SeqCst), bytes: self.state.bytes.load(Ordering::SeqCst) }
    }

    /// Holds back the next answer that has this text.
    pub fn delay(&self, text: &'static str, delay: Duration) {
        *self.state.delay.lock().unwrap() = Some((text, delay));
    }
}

async fn relay(mut client: TcpStream, port: u16, state: Arc<State>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let down = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let bytes = &buffer[..length];
            state.answers.fetch_add(memmem::find_iter(bytes, READY_FOR_QUERY).count(), Ordering::SeqCst);
            state.bytes.fetch_add(length, Ordering::SeqCst);
            let delay = state.delay.lock().unwrap().take_if(|(text, _)| memmem::find(bytes, text.as_bytes()).is_some());
            if let Some((_, delay)) = delay {
                tokio::time::sleep(delay).await;
            }
            to_client.write_all(bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
        result = down => result,
    }
}
