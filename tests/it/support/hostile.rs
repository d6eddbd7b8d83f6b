//! Clients that no HTTP library would be: they send part of a request, or take nothing of its answer.

use std::net::SocketAddr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::{Server, in_time};

/// A connection with so little room for an answer that the server soon has to wait for it.
pub struct RawClient(TcpStream);

impl RawClient {
    /// Connects and sends these bytes, of which the server need not take all.
    pub async fn send(server: &Server, bytes: &[u8]) -> Self {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum.map(|most| most.min(1 << 20)), ..files }).unwrap();
        let address: SocketAddr = server.url.trim_start_matches("http://").parse().unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(64 * 1024).unwrap();
        let mut stream = in_time("a connection", socket.connect(address)).await.unwrap();
        _ = in_time("a request is sent", stream.write_all(bytes)).await;
        Self(stream)
    }

    /// Asks, and reads nothing yet.
    pub async fn get(server: &Server, path: &str) -> Self {
        let head = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n");
        Self::send(server, format!("{head}X-Nomad-Token: {}\r\n\r\n", server.token).as_bytes()).await
    }

    /// Sends all but the last byte of a body of this size, without a token.
    pub async fn unfinished_post(server: &Server, path: &str, bytes: usize) -> Self {
        let head = format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {bytes}\r\n\r\n");
        Self::send(server, (head + &" ".repeat(bytes - 1)).as_bytes()).await
    }

    /// Sends a request's line and a header of this size, and never the end of the headers.
    pub async fn unfinished_head(server: &Server, bytes: usize) -> Self {
        Self::send(server, format!("GET /v1/health HTTP/1.1\r\nX-Long: {}", "x".repeat(bytes)).as_bytes()).await
    }

    /// Waits until an answer has begun or the connection has ended, and takes nothing.
    pub async fn until_answered(&self) {
        _ = in_time("an answer begins", self.0.peek(&mut [0])).await;
    }

    /// All that arrives until the connection ends.
    pub async fn rest(mut self) -> String {
        let mut bytes = Vec::new();
        _ = in_time("the end of a connection", self.0.read_to_end(&mut bytes)).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Unfinished bodies of falling sizes, which together would leave no byte of a budget of 88 MiB.
pub async fn unfinished_bodies(server: &Server, path: &str) -> Vec<RawClient> {
    let mut clients = Vec::new();
    for (count, bytes) in [(76, 1 << 20), (300, 1 << 16), (80, 1 << 10)] {
        for _ in 0..count {
            clients.push(RawClient::unfinished_post(server, path, bytes).await);
        }
    }
    clients
}

/// An event whose payload is a random string of `a` and `b`. A pattern such as `a[ab]{5000}c` never meets the
/// same state twice in it.
pub fn two_letter_event(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..bytes).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
    format!(r#"{{"Topic":"Letters","Payload":"{text}"}}"#)
}

/// The parameter `filter`, escaped.
pub fn filter_parameter(expression: &str) -> String {
    url::form_urlencoded::Serializer::new(String::new()).append_pair("filter", expression).finish()
}

/// A server whose process may have so many files open.
pub async fn server_with_files(database: &url::Url, files: u32) -> Server {
    let program = super::annals(&[]).as_std().get_program().to_str().unwrap().to_owned();
    let script = format!(r#"ulimit -n {files} && exec "$@""#);
    Server::start(&mut super::annals_at(
        "sh",
        &["-c", &script, "sh", &program, "serve", "--database-url", database.as_str()],
    ))
    .await
}
