//! Says in the log when asking the cluster has mended the recording of a topic: after its start, after a gap, or after
//! objects have changed without an event. Readers are warned of the time before.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::ActiveRecorder;
use crate::error::Result;
use crate::event::notices::{RECORDING, RECORDING_COMPLETE};
use crate::event::{Event, time};
use crate::json::payload::Payload;

/// The payload of `RecordingComplete`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Completion {
    /// Given if objects changed without an event. The recording was last known to be right then.
    since: Option<DateTime<Utc>>,
    /// Keeps a notice that recurs at one index from counting as a duplicate.
    observed_at: DateTime<Utc>,
}

impl ActiveRecorder<'_> {
    /// Follows a whole comparison, which began when the recording had so many `gaps`. `has_news` says whether it found
    /// anything that no event had told. `right_at` is when the topic was last found to be right.
    /// It writes nothing if the log says already that the topic is complete.
    pub(super) async fn complete(
        &self,
        topic: &str,
        gaps: Option<u64>,
        has_news: bool,
        right_at: Option<DateTime<Utc>>,
    ) -> Result<()> {
        self.buffer.flush().await;
        let was_complete = self.log.is_complete(&self.cluster.name, topic).await?;
        let since = self.recording.end_absence(topic).into_iter().chain(right_at).min().filter(|_| has_news);
        if let Some(gaps) = gaps.filter(|_| !was_complete || since.is_some()) {
            let payload = Payload::new(&Completion { since, observed_at: time::now() })?;
            self.recording
                .note_unless_gap(gaps, Event::new(RECORDING, RECORDING_COMPLETE, topic).with_payload(payload));
        }
        Ok(())
    }
}
