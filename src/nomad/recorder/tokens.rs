//! Records what the cluster's tokens are called, since a job and a drain name only the accessor of theirs.

use serde::Deserialize;

use super::ActiveRecorder;
use super::session::Session;
use crate::error::Result;
use crate::event::Event;
use crate::event::names::topics::ACL_TOKEN;
use crate::event::notices::{OBSERVED, RECONCILE, TokenNames};
use crate::json::payload::Payload;
use crate::views::key_part;

/// By which the last such event is found again.
const FILTER_KEY: &str = "token-names";

/// Nomad's list has no secrets.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stub {
    #[serde(rename = "AccessorID")]
    accessor: String,
    name: String,
    expiration_time: Option<String>,
}

/// It writes nothing if the names are as they were last recorded.
pub async fn note_names(session: &Session<'_>) -> Result<()> {
    let ActiveRecorder { cluster, log, buffer, recording, .. } = session.recorder;
    let stubs = session.api.list::<Stub>("acl/tokens", &[]).await?.value;
    // Tokens that expire come and go, and are named by the events of their creation.
    let lasting = stubs.into_iter().filter(|it| it.expiration_time.is_none()).take(TokenNames::MAX);
    let names = TokenNames { names: lasting.map(|it| (key_part(&it.accessor), key_part(&it.name))).collect() };
    let payload = Payload::new(&names)?;
    buffer.flush().await;
    let last = log.last_notice(&cluster.name, recording.mark().epoch, ACL_TOKEN, FILTER_KEY).await?;
    if !names.names.is_empty() && last.is_none_or(|last| last.payload != payload) {
        let event = Event::new(RECONCILE, format!("{ACL_TOKEN}{OBSERVED}"), "").with_filter_keys([FILTER_KEY]);
        recording.note(vec![event.with_payload(payload)]);
    }
    Ok(())
}
