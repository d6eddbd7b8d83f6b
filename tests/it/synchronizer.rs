//! The library's synchronizer, and `annals sync`.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use annals::{Append, ErrorKind, Event, IntervalPoller, Payload, Resource, Synchronizer, SynchronizerManager};
use futures_util::StreamExt;
use serde_json::json;

use crate::support::*;

/// What a synchronizer's handlers were told: `+`, `~` or `-`, and the value under `k`.
#[derive(Clone, Default)]
struct Told(Arc<Mutex<Vec<String>>>);

fn value(resource: &Resource) -> String {
    String::from_utf8(resource.data("k").unwrap()).unwrap()
}

fn key(value: impl ToString) -> Resource {
    Resource::secret("default", "key", [("k", value.to_string())]).unwrap()
}

impl Told {
    fn by(synchronizer: &Synchronizer) -> Self {
        let told = Self::default();
        let handler = |sign: char| {
            let told = told.clone();
            move |resource: &Resource| told.0.lock().unwrap().push(format!("{sign}{}", value(resource)))
        };
        synchronizer.on_added(handler('+'));
        synchronizer.on_modified(handler('~'));
        synchronizer.on_deleted(handler('-'));
        told
    }

    async fn through(&self, last: &str) -> Vec<String> {
        until(&format!("the handlers hear {last}"), async || self.0.lock().unwrap().iter().any(|it| it == last)).await;
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn two_synchronizers_see_each_of_100_rotations_once_and_in_order_through_restarts() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let master = master_key(&folder, "1");
    let mut servers = [Server::on(&database.url, &[&master]).await, Server::on(&database.url, &[&master]).await];
    let pair = [0, 1].map(|side| SynchronizerManager::new(servers[side].client()).secret("default", "key").unwrap());
    let (told, mut errors) = (pair.each_ref().map(Told::by), pair.each_ref().map(Synchronizer::errors));
    for synchronizer in &pair {
        synchronizer.start().await.unwrap();
    }
    pair[0].create(key(0)).await.unwrap();
    for number in 1..=100 {
        // Each server is away for twenty rotations, which go through the other.
        match number {
            20 => servers[0].kill().await,
            60 => servers[1].stop().await,
            40 | 80 => {
                let side = number / 80;
                assert!(in_time("an error", errors[side].next()).await.unwrap().is_retryable());
                servers[side] = Server::on(&database.url, &[&master, &servers[side].listen()]).await;
            }
            _ => {}
        }
        let writer = &pair[if (20..40).contains(&number) {
            1
        } else if (60..80).contains(&number) {
            0
        } else {
            number % 2
        }];
        writer.update(key(number)).await.unwrap();
        assert_eq!(value(&writer.get().unwrap()), number.to_string());
    }
    pair[0].delete().await.unwrap();
    let rotations = (1..=100).map(|number| format!("~{number}"));
    let expected: Vec<_> = ["+0".to_owned()].into_iter().chain(rotations).chain(["-100".to_owned()]).collect();
    for (synchronizer, told) in pair.iter().zip(told) {
        assert_eq!((told.through("-100").await, synchronizer.get()), (expected.clone(), None));
    }
}

#[tokio::test]
async fn it_reports_only_real_changes_and_stops_when_dropped() {
    let (server, _database) = Server::fresh().await;
    let (client, version) = (server.client(), |value: &str| config_map("c", json!({"k": value})));
    client.applier().apply(version("a")).run().await.unwrap();
    let synchronizer = Arc::new(SynchronizerManager::new(client.clone()).resource(version("a").id().clone()));
    let (copies, weak) = (Told::default(), Arc::downgrade(&synchronizer));
    let seen = copies.clone();
    synchronizer.on_modified(|_| panic!("a fault in a handler"));
    synchronizer.on_modified(move |_| seen.0.lock().unwrap().push(value(&weak.upgrade().unwrap().get().unwrap())));
    let (told, mut errors) = (Told::by(&synchronizer), synchronizer.errors());
    synchronizer.start().await.unwrap();
    assert_eq!((synchronizer.name(), told.through("+a").await.len()), ("c-default".to_owned(), 1));

    let forged = Event::new("Resource", "Modified", "c")
        .with_namespace("default")
        .with_filter_keys(["ConfigMap", "ConfigMap/c"]);
    client.append(&Append::new([forged.with_payload(Payload::new(&version("forged")).unwrap())])).await.unwrap();
    synchronizer.update(version("a")).await.unwrap();
    assert_eq!(synchronizer.create(version("x")).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(
        synchronizer.update(version("x").with_version(Some("9"))).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(synchronizer.update(config_map("other", json!({}))).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_contains(&server.run(&["get", "ConfigMap/c"]).await.ok(), r#""k": "a""#);
    client.applier().apply(version("b")).run().await.unwrap();
    assert_eq!(told.through("~b").await, ["+a", "~b"]);
    assert_eq!(copies.through("b").await, ["b"], "the copy comes before the handlers");
    assert_contains(&errors.next().await.unwrap().to_string(), "has panicked");

    server.until_metric("annals_tails", 1.0).await;
    drop(synchronizer);
    assert_eq!(in_time("the errors end", errors.next()).await, None);
    server.until_metric("annals_tails", 0.0).await;
}

#[tokio::test]
async fn an_interval_poller_sees_a_replacement_and_refresh_calls_no_handler() {
    let (server, _database) = Server::fresh().await;
    let (client, version) = (server.client(), |value: &str| config_map("c", json!({"k": value})));
    let make = |interval| {
        SynchronizerManager::new(client.clone())
            .resource(version("").id().clone())
            .with_poller(IntervalPoller(interval))
    };
    let (quick, slow) = (make(Duration::from_millis(10)), make(Duration::from_hours(1)));
    let (told, untold) = (Told::by(&quick), Told::by(&slow));
    assert_eq!(tokio::join!(quick.start(), slow.start()), (Ok(()), Ok(())));
    client.applier().apply(version("a")).run().await.unwrap();
    told.through("+a").await;
    client.applier().delete(version("").id()).run().await.unwrap();
    client.applier().apply(version("b")).run().await.unwrap();
    assert_eq!(told.through("+b").await, ["+a", "-a", "+b"]);

    assert_eq!(slow.get(), None);
    assert_eq!(slow.refresh().await.unwrap(), quick.get());
    assert!(untold.0.lock().unwrap().is_empty());
}

#[tokio::test]
async fn it_starts_again_when_the_log_is_replaced() {
    let (mut server, _database) = Server::fresh().await;
    let version = |value: &str| config_map("c", json!({"k": value}));
    let synchronizer = SynchronizerManager::new(server.client()).resource(version("").id().clone());
    let told = Told::by(&synchronizer);
    server.append(event(1) + &event(2)).await;
    synchronizer.create(version("old")).await.unwrap();
    synchronizer.start().await.unwrap();

    let (mut other, database) = Server::fresh().await;
    other.client().applier().apply(version("new")).run().await.unwrap();
    tokio::join!(other.stop(), server.stop());
    let _server = Server::on(&database.url, &[&server.listen()]).await;
    assert_eq!(told.through("+new").await, ["+old", "-old", "+new"]);
    assert_eq!(value(&synchronizer.get().unwrap()), "new");
}

#[tokio::test]
async fn annals_sync_keeps_a_file_current_and_whole() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let server = Server::on(&database.url, &[&master_key(&folder, "1")]).await;
    let (client, path) = (server.client(), folder.path().join("key.pem"));
    let arguments = ["sync", "Secret/key", "--to", path.to_str().unwrap()];
    assert_contains(&run(server.command(&arguments).arg("--once"), b"").await.failed(), "does not exist");
    let mut child = server.command(&arguments).arg("--key=k").spawn().unwrap();
    for digit in ["1", "2", "3"] {
        let content = digit.repeat(300_000);
        client.applier().apply(key(&content)).run().await.unwrap();
        until("the file is current", async || {
            let read = std::fs::read_to_string(&path).ok();
            assert!(read.as_ref().is_none_or(|read| read.len() == content.len()));
            read.as_ref() == Some(&content)
        })
        .await;
    }
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let without_key = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "data": {"k": null}});
    let delete = || client.applier().delete(key("").id());
    for revoke in [client.applier().apply(Resource::new(&without_key).unwrap()), delete()] {
        revoke.run().await.unwrap();
        until("the file is gone", async || !path.exists()).await;
        client.applier().apply(key("back")).run().await.unwrap();
        until("the file is back", async || path.exists()).await;
    }
    child.kill().await.unwrap();
    delete().run().await.unwrap();
    let _child = server.command(&arguments).arg("--key=k").spawn().unwrap();
    until("the deletion that it missed is made up for", async || !path.exists()).await;

    client.applier().apply(key("v")).run().await.unwrap();
    let whole = write_file(&folder, "whole.json", "");
    server.run(&["sync", "Secret/key", "--once", "--to", &whole]).await.ok();
    assert_eq!(value(&std::fs::read_to_string(whole).unwrap().parse().unwrap()), "v");
}
