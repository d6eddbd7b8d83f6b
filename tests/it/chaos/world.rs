//! Three servers on a primary with a synchronous standby. Each is given both in one URL, and reaches
//! them through proxies of its own. The second also reads from the standby, and the third is behind PgBouncer.

use annals::internal::Connection;
use futures_util::future::join_all;
use url::Url;

use super::disk::Disk;
use crate::support::*;

pub const SERVERS: usize = 3;
pub const READS_FROM_STANDBY: usize = 1;
pub const POOLED: usize = 2;

pub struct World {
    pub servers: Vec<Server>,
    /// For each server, one before each Postgres.
    proxies: Vec<[Proxy; 2]>,
    first_port: u16,
    /// For every server.
    flags: Vec<String>,
    /// Its transaction stays open through the faults that follow.
    pub analyst: Option<Connection>,
    pub poolers: [Pooler; 2],
    pub pair: Pair,
    /// The primary's, then the standby's.
    pub disks: [Disk; 2],
}

impl World {
    pub async fn start(flags: Vec<String>) -> Self {
        let disks = [Disk::mount(), Disk::mount()];
        let pair = Pair::start_in(disks.each_ref().map(Disk::path), Replication::Synchronous).await;
        // The standby comes first, so that it has to be passed over.
        let nodes = [&pair.standby.database.url, &pair.primary.database.url];
        let poolers = [Pooler::before(nodes[0]).await, Pooler::before(nodes[1]).await];
        let proxies = join_all((0..SERVERS).map(async |server| {
            let urls = if server == POOLED { poolers.each_ref().map(|pooler| &pooler.url) } else { nodes };
            [Proxy::before(urls[0]).await, Proxy::before(urls[1]).await]
        }));
        let proxies = proxies.await;
        let mut world =
            Self { servers: Vec::new(), proxies, first_port: free_ports(), flags, analyst: None, poolers, pair, disks };
        world.servers = join_all((0..SERVERS).map(|number| world.start_server(number))).await;
        world
    }

    pub async fn start_server(&self, number: usize) -> Server {
        let url = any_of(self.proxies[number].each_ref().map(|proxy| &proxy.url));
        let mut arguments = vec![format!("--listen=127.0.0.1:{}", self.first_port + number as u16)];
        arguments.extend((number == READS_FROM_STANDBY).then(|| format!("--read-database-url={url}")));
        let arguments = Vec::from_iter(arguments.iter().chain(&self.flags).map(String::as_str));
        let mut server = Server::listed(&url, &arguments).await;
        server.token = self.servers.first().map(|it| it.token.clone()).unwrap_or_default();
        server
    }

    /// The primary, whichever that is, with nothing between.
    pub fn direct_url(&self) -> Url {
        any_of([&self.pair.primary.database.url, &self.pair.standby.database.url])
    }

    /// Sets the state of the network between a server and the databases.
    pub fn set(&self, server: usize, fault: Fault) {
        self.proxies[server].iter().for_each(|proxy| proxy.set(fault));
    }

    /// Waits until a fault that happens once has.
    pub async fn strike_once(&self, server: usize, fault: Fault) {
        let struck = || self.proxies[server].iter().map(Proxy::struck).sum::<usize>();
        let before = struck();
        self.set(server, fault);
        until(&format!("{fault:?} strikes"), async || struck() > before).await;
        self.set(server, Fault::None);
    }
}
