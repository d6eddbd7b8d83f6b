//! Starts all workloads at once, and gathers what they have seen.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::clients::{Clients, Tokens};
use super::context::Context;
use super::history::{Finding, History, Violation};
use super::{access, cluster, delivery, projections, retention};
use crate::support::*;

const ALL: [&str; 6] =
    [access::NAME, cluster::NAME, delivery::CONSUMER, delivery::SINK, projections::NAME, retention::NAME];
const STATUS_PAUSE: Duration = Duration::from_millis(200);

/// What the servers need before they start.
pub struct Setting {
    nomad: ScriptedNomad,
    folder: TempDir,
    /// For every server.
    pub flags: Vec<String>,
}

pub struct Workloads {
    pub clients: Clients,
    context: Arc<Context>,
    folder: TempDir,
    /// The progress of each workload when all were last seen to have got on.
    reached: [u64; ALL.len()],
    lives: JoinHandle<Vec<access::Life>>,
    cluster: AbortOnDropHandle<cluster::Record>,
    parcels: [JoinHandle<Vec<delivery::Parcel>>; 2],
    states: JoinHandle<Vec<projections::State>>,
    _status: AbortOnDropHandle<()>,
}

/// All that was seen in a run.
#[derive(Clone)]
pub struct Records {
    pub history: History,
    pub access: access::Record,
    pub cluster: cluster::Record,
    pub delivery: delivery::Record,
    pub projections: projections::Record,
    pub retention: retention::Record,
    pub wrong_answers: Vec<String>,
}

fn root(folder: &TempDir) -> PathBuf {
    folder.path().join("files")
}

impl Setting {
    pub async fn new() -> Self {
        let nomad = ScriptedNomad::start().await;
        let folder = open_temp_dir();
        std::fs::create_dir(root(&folder)).unwrap();
        let mut flags = vec![
            "--acl".to_owned(),
            master_key(&folder, "1"),
            format!("--file-root={}", root(&folder).display()),
            format!("--nomad={}={}", cluster::SOURCE, nomad.url),
        ];
        flags.extend(retention::FLAGS.map(str::to_owned));
        Self { nomad, folder, flags }
    }
}

impl Workloads {
    /// Gives each server the management token. `database` leads to the primary.
    pub async fn start(setting: Setting, servers: &mut [Server], database: Url, random: &mut Rng) -> Self {
        let token = servers[0].post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
        servers.iter_mut().for_each(|server| server.token = token.clone());
        let context = Arc::new(Context::new(servers.iter().map(|server| server.url.clone()).collect(), token));
        let server = &servers[0];
        server.apply(retention::PROFILE).await.ok();
        let cluster = cluster::start(setting.nomad, context.clone(), random.fork());
        let _status = AbortOnDropHandle::new(tokio::spawn(watch_status(context.clone())));
        // A leader that follows one who has recorded nothing cannot know what it has missed, and says so.
        context.until("the cluster is recorded", async || context.progress(cluster::NAME) > 0).await;
        Self {
            parcels: delivery::start(server, &context, random).await,
            lives: access::start(server, context.clone(), random.fork()).await,
            states: projections::start(context.clone(), random.fork()),
            clients: Clients::start(context.addresses.clone(), Tokens::issue(server).await, database, random.fork()),
            folder: setting.folder,
            reached: Default::default(),
            context,
            cluster,
            _status,
        }
    }

    /// Waits until every workload has got on since the last such wait, so that none can sit out the faults.
    pub async fn until_all_advance(&mut self) {
        for (workload, before) in ALL.into_iter().zip(self.reached) {
            let what = format!("progress of the {workload}");
            self.context.until(&what, async || self.context.progress(workload) > before).await;
        }
        self.reached = ALL.map(|workload| self.context.progress(workload));
    }

    /// Also has `annals verify` check the server's log, and the archive's files by themselves.
    pub async fn finish(self, server: &Server, database: &TestDatabase) -> Records {
        let context = &self.context;
        context.stop.cancel();
        let lives = self.lives.await.unwrap();
        let states = self.states.await.unwrap();
        let cluster = context.patiently("the cluster's last frame is recorded", self.cluster).await.unwrap();
        let history = self.clients.finish().await;
        let [pages, webhooks] = self.parcels;
        let pages = context.patiently("the consumer comes to the end", pages).await.unwrap();
        let webhooks = context.patiently("the Sink comes to the end", webhooks).await.unwrap();
        let last = history.log.last().unwrap().position;
        let root = root(&self.folder);
        // No batch is pruned before all projections have read it.
        let retention = retention::Record::complete(last, context, database, &root).await;
        let records = Records {
            projections: projections::Record::complete(states, context, database).await,
            access: access::Record::complete(lives, context).await,
            delivery: delivery::Record { pages, webhooks },
            wrong_answers: context.wrong_answers(),
            history,
            cluster,
            retention,
        };
        // The findings say more than a failure of the command would.
        if records.violations().is_empty() {
            for arguments in [&["verify", root.to_str().unwrap()][..], &["verify"]] {
                let output = context.patiently("annals verify", server.command(arguments).output()).await.unwrap();
                assert!(output.status.success(), "{output:?}");
            }
        }
        records
    }
}

/// Notes how far the leader's own work has come.
async fn watch_status(context: Arc<Context>) {
    loop {
        let status = context.get("status").await;
        context.reach(retention::NAME, status["Floor"].as_u64().unwrap());
        let recorded = status["Sources"].as_array().unwrap().iter().find(|source| source["Name"] == cluster::SOURCE);
        context.reach(cluster::NAME, recorded.and_then(|source| source["Index"].as_u64()).unwrap_or(0));
        tokio::time::sleep(STATUS_PAUSE).await;
    }
}

impl Records {
    pub fn violations(&self) -> Vec<Finding> {
        let log = &self.history.log;
        [
            self.history.violations(),
            self.access.violations(log),
            self.cluster.violations(log),
            self.delivery.violations(log),
            self.projections.violations(log),
            self.retention.violations(log),
            self.wrong_answers.iter().map(|answer| (Violation::WrongAnswer, answer.clone())).collect(),
        ]
        .concat()
    }
}

impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} tokens revoked, {} frames recorded, {} pages consumed, {} webhooks, {} past states, {} files archived.",
            self.history,
            self.access.lives.len(),
            self.cluster.sent.len(),
            self.delivery.pages.len(),
            self.delivery.webhooks.len(),
            self.projections.states.len(),
            self.retention.files.len() / 2
        )
    }
}
