//! Merges `--nomad` with the `[[nomad]]` tables of the configuration file.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::sources::nomad::{Cluster, Settings};

/// Of the source, if the flag names none.
const DEFAULT_NAME: &str = "nomad";
/// Each has a buffer of its own.
const MOST_CLUSTERS: usize = 100;

/// A flag gives its cluster's addresses, and takes the rest from the table of that name, if there is
/// one. The flags' clusters come first.
pub fn merge(flags: &[String], topics: &[String], mut tables: Vec<Settings>) -> Result<Vec<Arc<Cluster>>> {
    let mut all = Vec::<Settings>::new();
    for flag in flags.iter().filter(|flag| !flag.is_empty()) {
        let (name, addresses) =
            flag.split_once('=').filter(|(name, _)| !name.contains(':')).unwrap_or((DEFAULT_NAME, flag));
        let number = all.iter().position(|cluster| cluster.name == name).unwrap_or_else(|| {
            let table = tables.iter().position(|table| table.name == name).map(|number| tables.remove(number));
            let mut settings = table.unwrap_or_else(|| Settings::named(name));
            settings.addresses.clear();
            all.push(settings);
            all.len() - 1
        });
        // Two clusters under one name would each look like a rebuild of the other.
        ensure!(
            all[number].addresses.is_empty() || flag.starts_with(&format!("{name}=")),
            "--nomad: name each cluster, as in prod=URL. Several addresses of one go between commas"
        );
        all[number].addresses.extend(addresses.split(',').map(str::to_owned));
    }
    for table in tables {
        ensure!(all.iter().all(|cluster| cluster.name != table.name), "two Nomad clusters are named {}", table.name);
        all.push(table);
    }
    ensure!(all.len() <= MOST_CLUSTERS, "a server follows at most {MOST_CLUSTERS} clusters");
    ensure!(topics.is_empty() || !all.is_empty(), "--nomad-topic needs a cluster, in --nomad");
    let check = |mut settings: Settings| {
        if !topics.is_empty() {
            settings.topics = topics.to_vec();
        }
        Ok(Arc::new(Cluster::new(settings)?))
    };
    all.into_iter().map(check).collect()
}
