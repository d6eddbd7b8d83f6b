//! Clients work against three servers while faults strike, and all that they were told is then held against
//! the log. `make test-faults` runs it.
//!
//! [`world`] holds the servers and databases, and [`faults`] breaks them. The writers and tails in [`clients`] write a
//! [`history`]. Beside them, [`workloads`] runs [`access`], [`cluster`], [`delivery`], [`projections`] and
//! [`retention`], each of which keeps a record and checks it.
//!
//! The standby is synchronous, so a failover loses only commits that nobody has seen. No check allows for any loss.

mod access;
mod clients;
mod cluster;
mod context;
mod delivery;
mod disk;
mod doctored;
mod faults;
mod history;
mod projections;
mod retention;
mod workloads;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use self::clients::{Clients, Tokens};
use self::faults::KINDS;
use self::history::Violation;
use self::workloads::{Setting, Workloads};
use self::world::{READS_FROM_STANDBY, World};
use crate::support::log_tables::sql;
use crate::support::*;

/// From a repair until every server has taken an append.
const RECOVERY: Duration = Duration::from_secs(10);

/// The seed fixes the faults, their victims and the requests. Their timing is the machine's.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer, and root to mount a disk that it can fill: make test-faults"]
async fn the_promises_hold_through_faults() {
    let variable = |name| std::env::var(name).ok().filter(|text| !text.is_empty()).map(|text| text.parse().unwrap());
    let (count, seed) = (variable("FAULTS").unwrap_or(KINDS.len()), variable("SEED").unwrap_or(1));
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let setting = Setting::new().await;
    let mut world = World::start(setting.flags.clone()).await;
    let database = world.direct_url();
    let mut workloads = Workloads::start(setting, &mut world.servers, database, &mut random).await;

    let (mut deck, mut slowest) = (Vec::new(), BTreeMap::new());
    let started = Instant::now();
    for number in 1..=count {
        if deck.is_empty() {
            workloads.until_all_advance().await;
            deck.extend(KINDS);
            random.shuffle(&mut deck);
        }
        let kind = deck.pop().unwrap();
        let clients = &workloads.clients;
        clients.until_busy().await;
        let victim = kind.strike(&mut world, clients, &mut random).await;
        let recovery = clients.until_every_server_appends().await;
        let elapsed = started.elapsed().as_secs();
        println!("{number:>4} {elapsed:>4} s  {kind:?} (server {victim}): appends were back after {recovery:.1?}");
        assert!(recovery <= RECOVERY, "seed {seed}");
        slowest.entry(kind).and_modify(|most| *most = recovery.max(*most)).or_insert(recovery);
    }

    let records = workloads.finish(&world.servers[0], &world.pair.primary.database).await;
    let reader = &world.servers[READS_FROM_STANDBY];
    let from_standby = async || {
        reader.get("/v1/events?order=desc&source=*&limit=1").await.status == 200
            && reader.metric("annals_standby_scans_total").await > 0.0
    };
    until("the server that has a URL for reads uses it", from_standby).await;
    println!("Seed {seed}, {count} faults. {records}\nThe slowest recoveries: {slowest:#.1?}");
    let violations = records.violations();
    assert!(violations.is_empty(), "{} violations: {:#?}", violations.len(), &violations[..violations.len().min(20)]);
}

/// What the checker finds after the database has been made to do this, once the servers have started.
async fn violations_after(sabotage: &str) -> BTreeSet<Violation> {
    let database = TestDatabase::new().await;
    let servers = join_all((0..3).map(|_| Server::on(&database.url, &[]))).await;
    let addresses = servers.iter().map(|server| server.url.clone()).collect();
    let clients = Clients::start(addresses, Tokens::default(), database.url.clone(), fastrand::Rng::with_seed(1));
    clients.until_busy().await;
    database.tamper(sabotage).await;
    // One of these may have been sent before.
    clients.until_busy().await;
    clients.until_busy().await;
    clients.finish().await.violations().into_iter().map(|(violation, _)| violation).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_finds_what_is_broken_on_purpose() {
    use Violation::*;
    let swap = [
        sql::update("position = 90000 - position", "position < 30"),
        sql::update("position = position - 89970", "position > 80000"),
    ];
    assert_eq!(violations_after("SELECT").await, [].into());
    const HOLE: &str = "ALTER VIEW annals.events RENAME TO whole;
                        CREATE VIEW annals.events AS SELECT * FROM annals.whole WHERE position % 3 > 0";
    for (sabotage, expected) in [
        (sql::lose_receipts(), &[StoredTwice][..]),
        (sql::lose_objects(), &[StateApartFromEvent]),
        (sql::alter_payloads("1.0", "1"), &[Altered, ChainBroken]),
        (sql::delete("position BETWEEN 5 AND 25"), &[Lost, ChainBroken, TailDiffers]),
        (swap.join("; "), &[OutOfOrder, ChainBroken, TailDiffers]),
        (sql::delete("ord > 0"), &[StoredInPart, ChainBroken]),
        (HOLE.to_owned(), &[HoleSeen]),
    ] {
        let found = violations_after(&sabotage).await;
        assert!(expected.iter().all(|violation| found.contains(violation)), "{sabotage}: {found:?}");
    }
}
