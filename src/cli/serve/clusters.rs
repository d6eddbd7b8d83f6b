//! Merges `--nomad`, `--kubernetes` and `--act-on` with the tables of those names in the configuration file.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::kubernetes::{control, recorder as kubernetes};
use crate::leader::recorder::{Recorder, Recorders};
use crate::nomad::recorder as nomad;

/// Each has a buffer of its own.
const MAX_CLUSTERS: usize = 100;

/// A flag gives its cluster's addresses, and takes the rest from the table of that name, if there is
/// one. The flags' clusters come first.
pub fn of_nomad(flags: &[String], topics: &[String], mut tables: Vec<nomad::Settings>) -> Result<Recorders> {
    let mut all = Vec::<nomad::Settings>::new();
    for flag in flags.iter().filter(|flag| !flag.is_empty()) {
        let (name, addresses) = flag.split_once('=').filter(|(name, _)| !name.contains(':')).unwrap_or(("nomad", flag));
        let number = all.iter().position(|cluster| cluster.name == name).unwrap_or_else(|| {
            let table = tables.iter().position(|table| table.name == name).map(|number| tables.remove(number));
            let mut settings = table.unwrap_or_else(|| nomad::Settings::named(name));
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
    all.extend(tables);
    ensure!(topics.is_empty() || !all.is_empty(), "--nomad-topic needs a cluster, in --nomad");
    let check = |mut settings: nomad::Settings| {
        if !topics.is_empty() {
            settings.topics = topics.to_vec();
        }
        Ok(Arc::new(nomad::Cluster::new(settings)?) as Arc<dyn Recorder>)
    };
    all.into_iter().map(check).collect()
}

/// A flag gives its cluster's kubeconfig, and takes the rest from the table of that name, if there is one.
pub fn of_kubernetes(
    flags: &[String],
    kinds: &[String],
    namespaces: &[String],
    mut tables: Vec<kubernetes::Settings>,
) -> Result<Recorders> {
    let mut all = Vec::new();
    for flag in flags.iter().filter(|flag| !flag.is_empty()) {
        let (name, path) = flag.split_once('=').filter(|(name, _)| !name.contains('/')).unwrap_or(("kubernetes", flag));
        let table = tables.iter().position(|table| table.name == name).map(|number| tables.remove(number));
        let mut settings = table.unwrap_or_else(|| kubernetes::Settings::named(name));
        settings.kubeconfig = Some(path.into());
        all.push(settings);
    }
    all.extend(tables);
    ensure!(
        kinds.iter().all(String::is_empty) || !all.is_empty(),
        "--kubernetes-kind needs a cluster, in --kubernetes"
    );
    let namespaces = Vec::from_iter(namespaces.iter().filter(|name| !name.is_empty()).cloned());
    ensure!(namespaces.is_empty() || !all.is_empty(), "--kubernetes-namespace needs a cluster, in --kubernetes");
    let mut clusters = Recorders::new();
    for mut settings in all {
        if !namespaces.is_empty() {
            settings.namespaces = Some(namespaces.clone());
        }
        clusters.push(Arc::new(kubernetes::Cluster::new(settings, kinds)?));
    }
    Ok(clusters)
}

/// A flag gives its cluster's kubeconfig, and takes the rest from the table of that name, if there is one. `namespaces`
/// are for the clusters that list none, so that they never widen a table's.
pub fn to_act_on(
    flags: &[String],
    namespaces: &[String],
    mut tables: Vec<control::Settings>,
) -> Result<control::Clusters> {
    let mut all = Vec::new();
    for flag in flags.iter().filter(|flag| !flag.is_empty()) {
        let (name, path) = flag.split_once('=').context("--act-on: must be NAME=KUBECONFIG")?;
        let table = tables.iter().position(|table| table.name == name).map(|number| tables.remove(number));
        all.push(control::Settings {
            name: name.to_owned(),
            kubeconfig: Some(path.into()),
            ..table.unwrap_or_default()
        });
    }
    all.extend(tables);
    let namespaces = Vec::from_iter(namespaces.iter().filter(|name| !name.is_empty()).cloned());
    let lists_none = |settings: &control::Settings| settings.namespaces.is_empty();
    ensure!(
        namespaces.is_empty() || all.iter().any(lists_none),
        "--act-in needs a cluster, in --act-on, that has no namespaces of its own"
    );
    ensure!(all.len() <= MAX_CLUSTERS, "a server acts on at most {MAX_CLUSTERS} clusters");
    let mut clusters = control::Clusters::new();
    for mut settings in all {
        if lists_none(&settings) {
            settings.namespaces.clone_from(&namespaces);
        }
        let cluster = control::Cluster::new(settings)?;
        ensure!(!clusters.contains_key(&cluster.name), "two clusters to act on are named {}", cluster.name);
        clusters.insert(cluster.name.clone(), Arc::new(cluster));
    }
    Ok(clusters)
}

pub fn join(clusters: impl IntoIterator<Item = Arc<dyn Recorder>>) -> Result<Recorders> {
    let mut all = Recorders::new();
    for cluster in clusters {
        ensure!(all.iter().all(|other| other.name() != cluster.name()), "two clusters are named {}", cluster.name());
        all.push(cluster);
    }
    ensure!(all.len() <= MAX_CLUSTERS, "a server follows at most {MAX_CLUSTERS} clusters");
    Ok(all)
}
