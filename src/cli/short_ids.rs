//! Lets `--topic alloc:5f3a1b2c` give a short name and the start of a UUID. The server's filters match only exactly.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::TryStreamExt;

use crate::api::state::Selector;
use crate::filter::query::{ANY, TopicFilter};
use crate::history::is_short_id;
use crate::server::families::built_in;
use crate::{Client, ErrorKind, Query};

/// As many as Nomad and annals print. A key with fewer digits may well be a name, such as `cafe` or `2024`.
const PRINTED_DIGITS: usize = 8;
const UUID_CHARACTERS: usize = 36;

/// Adds the topic that a name such as `pods` stands for, and replaces each key that is the start of one recorded UUID by that UUID.
/// Fails if it is the start of several.
pub async fn resolve(client: &Client, mut query: Query) -> Result<Query> {
    let families = built_in();
    let with_ids = families.iter().flat_map(|family| {
        family.standard_topics().iter().map(|(topic, _)| *topic).filter(move |topic| family.has_short_ids(topic))
    });
    let with_ids = Vec::from_iter(with_ids);
    let source = query.source.clone().filter(|name| name != ANY);
    let client = &client.without_warnings();
    let mut spelt = Vec::new();
    for filter in std::mem::take(&mut query.topics) {
        let meant = filter.topic.as_deref().and_then(|given| families.standard_topic(given).filter(|it| *it != given));
        let Some(meant) = meant else {
            spelt.push(filter);
            continue;
        };
        let standard = TopicFilter { topic: Some(meant.to_owned()), ..filter.clone() };
        // A producer may have a topic of that very spelling, or may yet get one.
        match has_events(client, &TopicFilter { key: None, ..filter.clone() }, &source).await {
            Ok(true) => spelt.push(filter),
            Ok(false) => spelt.extend([filter, standard]),
            Err(error) if error.kind() == ErrorKind::Forbidden => spelt.push(standard),
            Err(error) => Err(error)?,
        }
    }
    query.topics = spelt;
    for filter in &mut query.topics {
        let Some(start) = filter.key.clone().filter(|key| is_short_id(key) && key.len() < UUID_CHARACTERS) else {
            continue;
        };
        // An event's filter keys hold the ids of other topics' objects too, but its own topic comes first.
        let mut topics = with_ids.clone();
        topics.sort_by_key(|topic| filter.topic.as_deref() != Some(*topic));
        for topic in topics {
            let selector = Selector {
                topic: Some(topic.to_owned()),
                key: Some(start.clone()),
                source: source.clone(),
                ..Selector::default()
            };
            let found = whole_key(client, &selector).await;
            if matches!(found, Ok(None)) {
                continue;
            }
            if (start.len() >= PRINTED_DIGITS && found.is_ok() || !has_events(client, filter, &source).await?)
                && let Some(key) = found?
            {
                filter.key = Some(key);
            }
            break;
        }
    }
    Ok(query)
}

/// The key of the one object that the selector means, even if that has been deleted.
async fn whole_key(client: &Client, selector: &Selector) -> crate::Result<Option<String>> {
    match client.history(selector, &[]).await {
        Ok(history) => Ok(history.steps.into_iter().next().map(|step| step.version.name.key)),
        // One object may be in several sources, as after an import.
        Err(error) if error.kind() == ErrorKind::Conflict => {
            let objects = client.state(selector, &[]).await?.objects;
            let mut keys = BTreeSet::from_iter(objects.iter().map(|it| &it.version.name.key)).into_iter();
            match (keys.next(), keys.next()) {
                (Some(key), None) if objects.len() > 1 => Ok(Some(key.clone())),
                _ => Err(error),
            }
        }
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Forbidden) => Ok(None),
        // The log itself can be read while the projections lag.
        Err(error) => {
            tracing::warn!("cannot tell whether the key is the start of a UUID: {error}");
            Ok(None)
        }
    }
}

/// Whether the filter matches as it was given.
async fn has_events(client: &Client, filter: &TopicFilter, source: &Option<String>) -> crate::Result<bool> {
    let query = Query { topics: vec![filter.clone()], source: source.clone(), ..Query::new() };
    Ok(client.replay(query).try_next().await?.is_some())
}
