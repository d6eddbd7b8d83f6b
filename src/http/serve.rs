//! Accepts connections, and speaks HTTP/1.1 or HTTP/2 on each, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::Router;
use axum::serve::Listener;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Services;
use super::connections::{BUFFER_BYTES, Connection, Connections};

/// Serves until `stop`, and then until the requests in progress have ended. `tls` has the current certificate.
pub async fn serve(
    mut listener: TcpListener,
    tls: Option<watch::Receiver<TlsAcceptor>>,
    services: Services,
    stop: CancellationToken,
) {
    let budget = services.log.read_budget().clone();
    let connections = Arc::new(Connections::new(services.client_timeout));
    let protocols = Arc::new(Protocols::new(super::router(services, &connections, stop.clone()), stop.clone()));
    let tasks = TaskTracker::new();
    let accepting = async {
        loop {
            let (stream, peer) = Listener::accept(&mut listener).await;
            _ = stream.set_nodelay(true);
            let open = connections.open(peer.ip()).await;
            let protocols = protocols.clone();
            let acceptor = tls.as_ref().map(|tls| tls.borrow().clone());
            tasks.spawn(async move {
                let connection = &open.0;
                // Each is boxed, so that a connection holds the room for only one of them.
                let speaking = async {
                    match acceptor {
                        None => Box::pin(protocols.speak(stream, connection)).await,
                        Some(acceptor) => {
                            let handshake = Box::pin(acceptor.accept(stream));
                            if let Some(Ok(stream)) = protocols.stop.run_until_cancelled(handshake).await {
                                Box::pin(protocols.speak(stream, connection)).await;
                            }
                        }
                    }
                };
                connection.cut.run_until_cancelled(speaking).await;
            });
        }
    };
    tokio::select! {
        () = stop.cancelled() => {}
        () = accepting => {}
        () = connections.sweep(&budget) => {}
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

struct Protocols {
    builder: Builder<TokioExecutor>,
    router: TowerToHyperService<Router>,
    stop: CancellationToken,
}

impl Protocols {
    fn new(router: Router, stop: CancellationToken) -> Self {
        let mut builder = Builder::new(TokioExecutor::new());
        // With `writev`, hyper keeps the parts of an answer until they have left, instead of copying them.
        builder.http1().max_buf_size(BUFFER_BYTES).writev(true);
        Self { builder, router: TowerToHyperService::new(router), stop }
    }

    async fn speak(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, connection: &Arc<Connection>) {
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(connection.clone());
            self.router.call(request)
        });
        let stream = TokioIo::new(Watched { stream, connection: connection.clone() });
        let mut speaking = pin!(self.builder.serve_connection(stream, service));
        // An error is the client's, which has hung up or speaks no HTTP.
        if self.stop.child_token().run_until_cancelled(&mut speaking).await.is_none() {
            speaking.as_mut().graceful_shutdown();
            _ = speaking.await;
        }
    }
}

/// Tells the connection how much it reads.
struct Watched<S> {
    stream: S,
    connection: Arc<Connection>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if !self.connection.may_read() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.connection.has_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
