//! What happens around every recorder's reading: storing, reporting, and starting again.

use std::time::Duration;

use super::buffer::Buffer;
use super::status::RecorderStatus;
use super::{Recorder, RecorderContext};
use crate::backoff::Backoff;

/// How long a server that stops tries to store what it has received.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs a recorder until the context says to stop.
pub async fn record(recorder: &dyn Recorder, context: &RecorderContext) {
    let status = RecorderStatus::new(recorder.name(), &context.metrics);
    let mut backoff = Backoff::endless();
    loop {
        let buffer = Buffer::new(recorder.name());
        let read = async {
            let outcome = recorder.read(context, &status, &buffer).await;
            _ = tokio::time::timeout(FLUSH_TIMEOUT, buffer.flush()).await;
            outcome
        };
        // After an error here, only the log knows where the recording stands.
        let error = tokio::select! {
            outcome = read => match outcome {
                Ok(()) => return,
                Err(error) => error,
            },
            error = buffer.store(recorder, &context.log, context.term, |error| status.failed(error)) => error,
            never = status.publish(&context.log, context.term, &buffer) => match never {},
        };
        status.failed(&error);
        backoff.pause().await;
    }
}
