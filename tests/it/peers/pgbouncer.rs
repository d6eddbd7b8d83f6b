//! All that uses Postgres, through PgBouncer in transaction mode. `chaos` does this with faults.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

#[tokio::test]
#[ignore = "needs PgBouncer: make test-peers"]
async fn everything_works_behind_it_and_nothing_stays_in_its_sessions() {
    let (pair, folder) = (Pair::start(Replication::Asynchronous).await, open_temp_dir());
    let pooler = Pooler::before(&pair.primary.database.url).await;
    let (pooled, mut login) = (TestDatabase::at(pooler.url.clone()), pooler.url.clone());
    pooled.execute(&format!("CREATE ROLE annals_sql LOGIN PASSWORD '{}'", login.password().unwrap())).await;
    login.set_username("annals_sql").unwrap();
    let flags = [&*format!("--sql-database-url={login}"), "--poll-interval=1h", &master_key(&folder, "1")];
    let (a, b) = tokio::join!(Server::listed(&pooler.url, &flags), Server::listed(&pooler.url, &flags));

    let mut tail = b.stream("source=demo&namespace=*").await;
    a.run(&["import", "--source=demo", CAPTURE]).await.ok();
    assert_eq!(tail.frames(637).await, a.replay("source=demo&namespace=*").await);
    pair.primary.database.until_projected().await;
    for server in [&a, &b].repeat(3) {
        assert_eq!(server.run(&["sql", "--format=csv", "SELECT count(*) FROM jobs"]).await.ok(), "count\n24\n");
        assert_contains(&server.run(&["history", "Job", "api"]).await.ok(), "api");
    }
    a.client().applier().apply(config_map("c", json!({"k": "v"}))).run().await.unwrap();
    b.complete("log prune -o through=300").await;
    a.run(&["verify"]).await.ok();

    let path = folder.path().join("a.snap");
    a.run(&["snapshot", "save", path.to_str().unwrap()]).await.ok();
    pooled.execute("CREATE DATABASE other").await;
    let restored = Server::on(&pooler.url.join("other").unwrap(), &[]).await;
    restored.run(&["snapshot", "restore", path.to_str().unwrap()]).await.ok();
    assert_eq!(restored.replay("source=demo&namespace=*").await, a.replay("source=demo&namespace=*").await);

    // The sessions take turns, so this sees each of them.
    let left = "SELECT (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name !~ 'application_name|DateStyle|TimeZone|client_encoding'),
                       (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_listening_channels())";
    for _ in 0..30 {
        assert_eq!(pooled.query(left).await, "0|0|0");
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer: make test-peers"]
async fn connections_that_go_silent_in_the_middle_of_queries_give_its_sessions_back() {
    let pair = Pair::start(Replication::Asynchronous).await;
    let (database, pooler) = (&pair.primary.database, Pooler::before(&pair.primary.database.url).await);
    let proxy = Proxy::before(&pooler.url).await;
    let server = Server::on(&proxy.url, &[]).await;
    let holder = database.connect().await;
    holder.batch_execute(&format!("BEGIN; {}", log_tables::LOCK_OBJECTS)).await.unwrap();
    let reads = join_all((0..8).map(|_| server.get("/v1/resources/default/ConfigMap/c")));
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    tokio::select! {
        _ = reads => panic!("the lock holds no read up"),
        () = until("every session is taken", async || database.query(waiting).await == "6") => {}
    }
    proxy.set(Fault::HalfOpen);
    holder.batch_execute("COMMIT").await.unwrap();
    server.until_health(503).await;
    proxy.set(Fault::None);

    let open = "SELECT count(*) FROM pg_stat_activity WHERE xact_start < now() - interval '1 s'";
    until("the sessions are free", async || database.query(open).await == "0").await;
    until("it appends", async || server.post("/v1/events", event(1)).await.status == 200).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer: make test-peers"]
async fn a_query_whose_asker_has_left_ends_without_a_cancel_request_which_could_crash_it() {
    let pair = Pair::start(Replication::Asynchronous).await;
    let (database, password) = (&pair.primary.database, pair.primary.database.url.password().unwrap());
    database.execute("ALTER DATABASE postgres SET client_connection_check_interval = '1s'").await;
    database.execute(&format!("CREATE ROLE annals_sql LOGIN PASSWORD '{password}'")).await;
    let pooler = Pooler::before(&database.url).await;
    let proxy = Proxy::before(&pooler.url).await;
    let mut login = proxy.url.clone();
    login.set_username("annals_sql").unwrap();
    let server = Server::on(&proxy.url, &[&format!("--sql-database-url={login}"), "--sql-timeout=10m"]).await;

    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    let asker = server.command(&["sql", "SELECT pg_sleep(600)"]).spawn().unwrap();
    until("the query runs", async || database.query(sleeping).await == "1").await;
    drop(asker);
    until("the query ends", async || database.query(sleeping).await == "0").await;
    assert_eq!(proxy.cancels(), 0);
}
