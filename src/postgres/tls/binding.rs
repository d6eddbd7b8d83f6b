//! Logs in with channel binding, which sqlx lacks.
//!
//! SCRAM then covers the server's certificate. So whoever presents another in the server's place cannot pass the
//! login on, even if `sslmode` checks no certificate.

use std::io;

use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use ring::digest::{self, SHA256, SHA384, SHA512};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::client::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912;

/// Of one message of a login.
const MESSAGE_BYTES: u32 = 64 * 1024;

/// Passes sqlx's first message on, and answers the server's challenge in its place. To sqlx, what follows looks like a
/// server that asks for no password.
pub async fn log_in(sqlx: &mut UnixStream, server: &mut TlsStream<TcpStream>, password: &str) -> sqlx::Result<()> {
    let certificate = server.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or_else(not_bound)?;
    let binding = ChannelBinding::tls_server_end_point(end_point(certificate).ok_or_else(not_bound)?);
    let mut scram = ScramSha256::new(password.as_bytes(), binding);
    let mut outgoing = read_message(sqlx, BytesMut::new()).await?;
    // Each step of `scram` fails if it comes out of turn.
    let mut has_begun = false;
    loop {
        server.write_all(&outgoing.split()).await?;
        server.flush().await?;
        let tag = BytesMut::from(&[server.read_u8().await?][..]);
        let incoming = read_message(server, tag).await?;
        match Message::parse(&mut incoming.clone())? {
            Some(Message::AuthenticationSasl(_)) if !std::mem::replace(&mut has_begun, true) => {
                frontend::sasl_initial_response(SCRAM_SHA_256_PLUS, scram.message(), &mut outgoing)?;
            }
            Some(Message::AuthenticationSaslContinue(body)) if has_begun => {
                scram.update(body.data()).map_err(|_| not_bound())?;
                frontend::sasl_response(scram.message(), &mut outgoing)?;
            }
            Some(Message::AuthenticationSaslFinal(body)) => return scram.finish(body.data()).map_err(|_| not_bound()),
            // sqlx reports it, and hangs up.
            Some(Message::ErrorResponse(_)) => {
                sqlx.write_all(&incoming).await?;
                return std::future::pending().await;
            }
            _ => return Err(not_bound()),
        }
    }
}

/// Appends a message's length, which counts itself, and its body.
async fn read_message(from: &mut (impl AsyncRead + Unpin), mut message: BytesMut) -> io::Result<BytesMut> {
    let length = from.read_u32().await?;
    if !(4..=MESSAGE_BYTES).contains(&length) {
        return Err(io::Error::other("a message of the login has an impossible length"));
    }
    let mut body = vec![0; length as usize - 4];
    from.read_exact(&mut body).await?;
    message.extend_from_slice(&length.to_be_bytes());
    message.extend_from_slice(&body);
    Ok(message)
}

/// The certificate's digest by the hash of its own signature, but by none weaker than SHA-256 (RFC 5929).
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let algorithm = match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => &SHA384,
        rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => &SHA512,
        _ => &SHA256,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}

/// In tokio-postgres's words.
fn not_bound() -> sqlx::Error {
    sqlx::Error::Tls("server did not use channel binding".into())
}
