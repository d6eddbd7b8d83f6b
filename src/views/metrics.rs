//! How far the projections have come. Only the leader has values.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels = [(&'static str, String); 1];

pub struct Metrics {
    slowest: Gauge,
    position: Family<Labels, Gauge>,
    set_aside: Family<Labels, Counter>,
    /// The values of `position`, without the declared Views, and with 0 for one that has yet to end a round.
    positions: Mutex<HashMap<String, u64>>,
}

impl Metrics {
    pub(super) fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let positions = Mutex::new(names.map(|name| (name.to_owned(), 0)).collect());
        Self { slowest: Gauge::default(), position: Family::default(), set_aside: Family::default(), positions }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "projected_position",
            "How far this server has brought all projections",
            self.slowest.clone(),
        );
        registry.register("projection_position", "How far this server has brought a projection", self.position.clone());
        registry.register("projection_set_aside", "Events that a projection could not take", self.set_aside.clone());
    }

    pub(super) fn show_position(&self, name: &str, position: u64) {
        self.position.get_or_create(&labels(name)).set(position.cast_signed());
        // An alert on a counter's increase needs to have seen it at 0.
        self.count_set_aside(name, 0);
        let mut positions = self.positions.lock().unwrap_or_else(PoisonError::into_inner);
        positions.get_mut(name).into_iter().for_each(|own| *own = position);
        self.slowest.set(positions.values().min().map_or(0, |slowest| slowest.cast_signed()));
    }

    pub(super) fn count_set_aside(&self, name: &str, events: usize) {
        self.set_aside.get_or_create(&labels(name)).inc_by(events as u64);
    }

    pub(super) fn forget(&self, name: &str) {
        self.position.remove(&labels(name));
        self.set_aside.remove(&labels(name));
    }
}

fn labels(name: &str) -> Labels {
    [("projection", name.to_owned())]
}
