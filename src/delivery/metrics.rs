//! The lag of each consumer and Sink. Only the leader has values.

use std::sync::Mutex;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::delivery::{ConsumerStatus, SinkStatus};

type Labels = [(&'static str, String); 1];

const GAUGES: [(&str, &str); 6] = [
    ("consumer_lag_batches", "Batches after a consumer's acknowledged position"),
    ("consumer_lag_seconds", "The age of the first of those"),
    ("sink_lag_batches", "Batches after a Sink's acknowledged position"),
    ("sink_lag_seconds", "The age of the first of those"),
    ("sink_failures", "Attempts in a row that have failed"),
    ("sink_rejections", "Deliveries that the receiver has refused for good, in whole or in part"),
];

#[derive(Default)]
pub struct Metrics {
    families: [Family<Labels, Gauge>; GAUGES.len()],
    shown: Mutex<Vec<Labels>>,
    pub(super) shortened: Counter,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        GAUGES.iter().zip(&self.families).for_each(|((name, help), it)| registry.register(*name, *help, it.clone()));
        let help =
            "Events that a Sink delivered from a shortened payload, since the whole was past a limit of templates";
        registry.register("sink_shortened_events", help, self.shortened.clone());
    }

    /// Takes away only those that have gone, so that no scrape misses one.
    pub(super) fn show(&self, consumers: &[ConsumerStatus], sinks: &[SinkStatus]) {
        let ((of_consumers, of_sinks), mut current) = (self.families.split_at(2), Vec::new());
        let mut set = |families: &[Family<Labels, Gauge>], labels: Labels, values: &[u64]| {
            for (family, value) in families.iter().zip(values) {
                family.get_or_create(&labels).set(value.cast_signed());
            }
            current.push(labels);
        };
        for ConsumerStatus { name, standing, .. } in consumers {
            set(of_consumers, [("consumer", name.clone())], &[standing.lag, standing.lag_seconds]);
        }
        for it @ SinkStatus { standing, failures, rejections, .. } in sinks {
            set(
                of_sinks,
                [("sink", it.full_name())],
                &[standing.lag, standing.lag_seconds, (*failures).into(), *rejections],
            );
        }
        current.sort();
        let Ok(mut shown) = self.shown.lock() else { return };
        for gone in shown.iter().filter(|it| current.binary_search(it).is_err()) {
            self.families.iter().for_each(|family| _ = family.remove(gone));
        }
        *shown = current;
    }
}
