//! Sends the audit events of a file to their own route, a piece at a time.

use super::PIECE_BYTES;
use crate::Client;
use crate::backoff::Backoff;
use crate::cli::count;
use crate::error::Result;
use crate::json::payload::Payload;

/// Even the shortest events then stay far below the limit of a request.
const PIECE_EVENTS: usize = 10_000;

#[derive(Default)]
pub struct AuditImport {
    /// The source that the events of the piece are about.
    audited: String,
    piece: Vec<Payload>,
    piece_bytes: usize,
    appended: u64,
    duplicates: u64,
    /// Those that could not be stored.
    pub lost: u64,
}

impl AuditImport {
    pub async fn add(&mut self, client: &Client, audited: &str, event: Payload) -> Result<()> {
        let size = event.as_str().len();
        if audited != self.audited || self.piece_bytes + size > PIECE_BYTES || self.piece.len() == PIECE_EVENTS {
            self.send(client).await?;
            audited.clone_into(&mut self.audited);
        }
        self.piece.push(event);
        self.piece_bytes += size;
        Ok(())
    }

    pub async fn send(&mut self, client: &Client) -> Result<()> {
        if self.piece.is_empty() {
            return Ok(());
        }
        let mut backoff = Backoff::bounded();
        let receipt = loop {
            match client.send_audit_events(&self.audited, &self.piece).await {
                Ok(receipt) => break receipt,
                Err(error) => backoff.after(error).await?,
            }
        };
        self.piece.clear();
        self.piece_bytes = 0;
        self.appended += receipt.appended;
        self.duplicates += receipt.duplicates;
        self.lost += receipt.lost;
        Ok(())
    }

    /// What the server has taken. Returns `None` if that is nothing.
    pub fn report(&self) -> Option<String> {
        let all = count(self.appended + self.duplicates, "audit event");
        match (self.appended, self.duplicates) {
            (0, 0) => None,
            (_, 0) => Some(format!("stored {all}")),
            (new, old) => Some(format!(
                "stored {} of {all}; {} already there",
                indicatif::HumanCount(new),
                count(old, "duplicate")
            )),
        }
    }
}
