//! annals follows the real Nomad.

use std::collections::BTreeSet;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::agent::{Agent, job};
use crate::support::*;

mod oracle;

async fn follow(database: &TestDatabase, nomad: &Agent, arguments: &[&str]) -> Server {
    let mut command =
        annals(&["serve", "--database-url", database.url.as_str(), "--nomad", &format!("prod={}", nomad.url)]);
    Server::start(command.args(arguments).env("NOMAD_TOKEN", &nomad.token).env("ANNALS_MASTER_KEY", "7".repeat(64)))
        .await
}

/// Waits for an event that matches, and gives all that do.
async fn until_event(server: &Server, query: &str) -> Vec<Value> {
    let mut found = Vec::new();
    until(&format!("an event of {query}"), async || {
        found = server.replay(&format!("namespace=*&{query}")).await.iter().flat_map(events).cloned().collect();
        !found.is_empty()
    })
    .await;
    found
}

/// The index and events of each of Nomad's own frames.
fn content(frames: &[Value]) -> Vec<(&Value, &[Value])> {
    frames.iter().filter(|frame| frame["System"] != true).map(|frame| (&frame["Index"], events(frame))).collect()
}

/// Waits until the jobs that exist, and their versions, are the same in the recording and the cluster.
async fn until_jobs_agree(server: &Server, nomad: &Agent) -> usize {
    let names = |jobs: Vec<&Value>| {
        jobs.iter().map(|job| format!("{} {}", job["ID"], job["ModifyIndex"])).collect::<BTreeSet<_>>()
    };
    let mut count = 0;
    until("the jobs agree", async || {
        let (state, listed) = (server.get("/v1/state?topic=Job").await.ok(), nomad.get("jobs?namespace=*").await);
        count = listed.as_array().unwrap().len();
        let recorded = state["Objects"].as_array().unwrap().iter().map(|found| &found["Object"]).collect();
        names(recorded) == names(listed.as_array().unwrap().iter().collect())
    })
    .await;
    count
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn through_kills_the_recording_equals_an_uninterrupted_curl() {
    let (nomad, database, mut random) =
        (Agent::with_client().await, TestDatabase::new().await, fastrand::Rng::with_seed(1));
    let (_curl, capture) = nomad.curl();
    let mut server = follow(&database, &nomad, &["--no-redact"]).await;
    until_event(&server, "topic=Node").await;
    nomad.put("namespace/later", json!({"Name": "later"})).await;
    for round in 0..8 {
        for number in 0..3 {
            let mut job = job(&format!("job-{round}-{number}"), if number == 0 { "exit 1" } else { "true" });
            job["Namespace"] = if number == 2 { "later" } else { "default" }.into();
            nomad.register(job).await;
        }
        // The kill falls among the frames of this round's jobs, as they are placed and run.
        let target = nomad.get(&format!("job/job-{round}-0")).await["CreateIndex"].as_u64().unwrap() + random.u64(..8);
        server.until_source("prod", "Index", |index| index.as_u64() >= Some(target)).await;
        server.kill().await;
        nomad.purge(&format!("job-{round}-1")).await;
        server = follow(&database, &nomad, &["--no-redact"]).await;
    }
    nomad.until_tasks_end().await;
    nomad.put("node/pool/end", json!({"Name": "end"})).await;
    let end = until_event(&server, "topic=NodePool:end").await[0]["Index"].as_u64().unwrap();
    let mut text = String::new();
    until("curl has the end", async || {
        text = std::fs::read_to_string(&capture).unwrap();
        text.ends_with('\n') && text.contains("\"Key\":\"end\"")
    })
    .await;

    let (mut expected, recorded) = (frames(&text), server.replay(&format!("namespace=*&until_index={end}")).await);
    expected.retain(|frame| frame["Index"].as_u64() <= Some(end));
    println!("{} frames", expected.len());
    assert!(expected.len() > 100);
    assert_eq!(content(&recorded), content(&expected));
    assert_eq!(server.source("prod").await["Gaps"], 0);
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn an_overrun_buffer_is_one_gap_and_a_wiped_cluster_a_new_epoch() {
    let (mut nomad, database) = (Agent::server("server { event_buffer_size = 10 }").await, TestDatabase::new().await);
    let mut server = follow(&database, &nomad, &[]).await;
    server.until_source("prod", "State", |state| *state == "following").await;
    for id in ["kept", "changed", "purged"] {
        nomad.register(job(id, "true")).await;
    }
    until_jobs_agree(&server, &nomad).await;

    server.kill().await;
    nomad.purge("purged").await;
    nomad.register(job("changed", "false")).await;
    for number in 0..48 {
        nomad.register(job(&format!("missed/{number}"), "true")).await;
    }
    let mut server = follow(&database, &nomad, &[]).await;
    assert_eq!(until_jobs_agree(&server, &nomad).await, 50);
    let notices = async |server: &Server| {
        until_event(server, "topic=Source").await.iter().map(|it| it["Type"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(notices(&server).await, ["PossibleGap"]);
    assert_eq!(until_event(&server, "type=JobVanished").await[0]["Key"], "purged");
    assert_contains(&server.run(&["history", "Job", "changed"]).await.ok(), r#"Config.args[1]: "true" -> "false""#);

    // Nomad replays its Raft log into the buffer, so its own death loses nothing.
    nomad.kill().await;
    server.until_source("prod", "State", |state| *state == "disconnected").await;
    nomad.start_again().await;
    server.until_source("prod", "State", |state| *state == "following").await;
    nomad.register(job("restarted", "true")).await;
    until_event(&server, "topic=Job:restarted").await;
    assert_eq!(notices(&server).await, ["PossibleGap"]);

    let old = server.replay("namespace=*").await;
    nomad.kill().await;
    nomad.wipe();
    nomad.start_again().await;
    nomad.register(job("reborn", "true")).await;
    until_event(&server, "topic=Job:reborn").await;
    assert_eq!(until_jobs_agree(&server, &nomad).await, 1);
    assert_eq!(notices(&server).await, ["PossibleGap", "SourceReset"]);
    assert_eq!(server.replay("namespace=*").await[..old.len()], old);

    // Even a new cluster that has passed the old one's index is known as new.
    until("the cluster's keys are noted", async || database.has_noted_root_key("prod", 2).await).await;
    server.kill().await;
    nomad.kill().await;
    nomad.wipe();
    nomad.start_again().await;
    for number in 0..20 {
        nomad.register(job(&format!("third-{number}"), "true")).await;
    }
    let server = follow(&database, &nomad, &[]).await;
    assert_eq!(until_jobs_agree(&server, &nomad).await, 20);
    assert_eq!(notices(&server).await, ["PossibleGap", "SourceReset", "SourceReset"]);
    assert_eq!(server.source("prod").await["Epoch"], 3);
    assert!(!server.run(&["get", "Evaluation"]).await.ok().contains("kept"));
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn new_keys_and_more_topics_repeat_nothing() {
    let (nomad, database) = (Agent::server("").await, TestDatabase::new().await);
    let mut server = follow(&database, &nomad, &["--nomad-topic=Job"]).await;
    nomad.register(job("before", "true")).await;
    until_event(&server, "topic=Job:before").await;
    let old = nomad.get("operator/keyring/keys").await[0]["KeyID"].as_str().unwrap().to_owned();
    let bearings = async || database.bearings("prod").await;
    until("the key is noted", async || bearings().await.contains(&old)).await;
    server.stop().await;

    nomad.cli(&["operator", "root", "keyring", "rotate"]).await;
    nomad.cli(&["operator", "root", "keyring", "remove", &old]).await;
    nomad.register(job("after", "true")).await;
    let server = follow(&database, &nomad, &[]).await;
    until_event(&server, "topic=Reconcile:raft").await;
    assert!(!bearings().await.contains(&old));
    assert_eq!(
        keys(&server.replay("topic=Job&topic=Source&type=JobRegistered&type=SourceReset").await),
        ["before", "after"]
    );
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn a_config_change_is_one_event_and_a_purged_job_was_once_there() {
    let (nomad, database) = (Agent::server("").await, TestDatabase::new().await);
    let mut server = follow(&database, &nomad, &[]).await;
    nomad.register(job("web", "true")).await;
    until_event(&server, "topic=Reconcile:raft").await;
    nomad.cli(&["operator", "scheduler", "set-config", "-scheduler-algorithm=spread"]).await;
    let change = &until_event(&server, "topic=Operator").await[0]["Payload"];
    assert_eq!(
        [&change["Before"]["SchedulerAlgorithm"], &change["After"]["SchedulerAlgorithm"]],
        ["binpack", "spread"]
    );

    // One that happens while annals is down is found too, and the first is not found again.
    server.kill().await;
    nomad.cli(&["operator", "autopilot", "set-config", "-max-trailing-logs=99"]).await;
    let server = follow(&database, &nomad, &[]).await;
    until_event(&server, "topic=Operator:autopilot").await;
    database.until_projected().await;
    let changes = database.query("SELECT config, fields FROM annals.config_changes ORDER BY position").await;
    assert_eq!(changes, "scheduler|{SchedulerAlgorithm}\nautopilot|{MaxTrailingLogs}");
    assert_contains(&server.run(&["get", "Operator", "scheduler"]).await.ok(), "spread");

    let before = chrono::Utc::now().to_rfc3339();
    nomad.purge("web").await;
    until_event(&server, "type=JobVanished").await;
    assert_contains(&server.run(&["get", "Job", "web"]).await.failed(), "there is no Job");
    assert_contains(&server.run(&["get", "Job", "web", "--at", &before]).await.ok(), r#""ID": "web""#);
    assert_eq!(server.run(&["history", "Job", "web"]).await.ok().matches("deleted").count(), 1);

    // The purge of this one has no evaluation either.
    let mut parent = job("parent", "true");
    parent["ParameterizedJob"] = json!({"Payload": "optional"});
    nomad.register(parent).await;
    until_event(&server, "topic=Job:parent").await;
    nomad.purge("parent").await;
    until_event(&server, "topic=Reconcile:parent&type=JobVanished").await;
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn no_secret_reaches_the_database_or_the_logs() {
    let mut nomad = Agent::spawn(true, "acl { enabled = true }\nserver { event_buffer_size = 10 }");
    until("ACLs are bootstrapped", async || {
        let response = nomad.request(reqwest::Method::PUT, "acl/bootstrap").send().await;
        let Ok(response) = response.and_then(reqwest::Response::error_for_status) else { return false };
        nomad.token = response.json::<Value>().await.unwrap()["SecretID"].as_str().unwrap().to_owned();
        true
    })
    .await;
    let (nomad, database, artifacts) = (nomad.ready().await, TestDatabase::new().await, ScriptedNomad::start().await);
    let secretive = |id: &str, env: &str| {
        let mut job = job(id, "true FAKE-SECRET-args");
        let task = &mut job["TaskGroups"][0]["Tasks"][0];
        let source =
            format!("{}/a.txt?key=FAKE-SECRET-artifact", artifacts.url.replace("//", "//user:FAKE-SECRET-artifact@"));
        task["Env"] = json!({"PASSWORD": env});
        task["Templates"] = json!([{"EmbeddedTmpl": "FAKE-SECRET-template", "DestPath": "local/a"}]);
        task["Artifacts"] = json!([{"GetterSource": source, "RelativeDest": "local/"}]);
        job
    };
    // This one is found by reconciling, and the next comes on the stream. Neither can fetch its artifact.
    nomad.register(secretive("older", "FAKE-SECRET-env")).await;
    until("the task has failed", async || nomad.get("allocations").await[0]["ClientStatus"] == "failed").await;
    assert_contains(&nomad.get("allocations").await.to_string(), "FAKE-SECRET-artifact");
    for number in 0..12 {
        nomad.put(&format!("node/pool/p{number}"), json!({"Name": format!("p{number}")})).await;
    }
    let server = follow(&database, &nomad, &["--log-level=debug"]).await;
    until_event(&server, "type=AllocationObserved").await;
    nomad.register(secretive("newer", "FAKE-SECRET-env")).await;
    until_event(&server, "topic=Allocation:newer&filter=Payload.Allocation.ClientStatus==failed").await;
    nomad.register(secretive("newer", "FAKE-SECRET-env-2")).await;
    let config = json!({"OIDCDiscoveryURL": artifacts.url, "OIDCClientID": "a", "OIDCClientSecret": "FAKE-SECRET-oidc-client", "AllowedRedirectURIs": [artifacts.url]});
    nomad
        .put(
            "acl/auth-method",
            json!({"Name": "sso", "Type": "OIDC", "TokenLocality": "local", "MaxTokenTTL": "1h", "Config": config}),
        )
        .await;
    until_event(&server, "topic=ACLAuthMethod").await;
    assert_contains(&server.run(&["history", "Job", "newer"]).await.ok(), "Tasks[t].Env.PASSWORD: changed (redacted)");

    nomad.until_tasks_end().await;

    let everything = database.dump().await + &server.log() + &server.banner;
    assert_contains(&everything, "FAKE-SECRET-args");
    for secret in
        ["FAKE-SECRET-env", "FAKE-SECRET-template", "FAKE-SECRET-oidc-client", "FAKE-SECRET-artifact", &nomad.token]
    {
        assert!(!everything.contains(secret), "{secret}");
    }
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn a_refused_token_is_a_status_and_a_topic_list_needs_no_management() {
    let (mut nomad, database, folder) =
        (Agent::server("acl { enabled = true }").await, TestDatabase::new().await, open_temp_dir());
    nomad.token = nomad.put("acl/bootstrap", json!({})).await["SecretID"].as_str().unwrap().to_owned();
    nomad.put("acl/policy/read", json!({"Name": "read", "Rules": r#"namespace "default" { policy = "read" }"#})).await;
    let limited = nomad.put("acl/token", json!({"Type": "client", "Policies": ["read"]})).await;
    write_file(&folder, "token", &uuid::Uuid::new_v4().to_string());
    let table = |name, more| {
        format!("[[nomad]]\nname = '{name}'\naddresses = ['{}']\ntoken_file = 'token'\n{more}\n", nomad.url)
    };
    let tables = table("prod", "topics = ['Job', 'Evaluation']\nreconcile_interval = '200ms'") + &table("all", "");
    let server = Server::on(&database.url, &["--config", &write_file(&folder, "annals.toml", &tables)]).await;
    server.until_source("prod", "State", |state| *state == "refused").await;
    assert_contains(&server.run(&["status"]).await.ok(), "Nomad answers 403");

    write_file(&folder, "token", &format!("{}\n", limited["SecretID"].as_str().unwrap()));
    nomad.put("namespace/hidden", json!({"Name": "hidden"})).await;
    let mut hidden = job("hidden", "true");
    hidden["Namespace"] = "hidden".into();
    nomad.register(hidden).await;
    nomad.register(job("web", "true")).await;
    until_event(&server, "topic=Job:web").await;
    // Nomad streams the other namespace to this token, and does not list it. Only one job has vanished.
    nomad.purge("web").await;
    assert_eq!(until_event(&server, "type=JobVanished").await.iter().map(|it| &it["Key"]).collect::<Vec<_>>(), ["web"]);
    server.run(&["get", "Job", "hidden"]).await.ok();
    server
        .until_source("prod", "Warnings", |warnings| warnings.to_string().contains("the scheduler configuration"))
        .await;
    server.until_source("all", "LastError", |error| error.to_string().contains("need a management token")).await;
    assert_eq!(server.source("all").await["State"], "refused");
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn the_shipped_policy_is_enough_and_the_region_names_the_source() {
    let mut nomad = Agent::server("region = \"eu\"\nacl { enabled = true }").await;
    nomad.token = nomad.put("acl/bootstrap", json!({})).await["SecretID"].as_str().unwrap().to_owned();
    let rules = include_str!("../../../deploy/nomad-policy.hcl");
    nomad.put("acl/policy/annals", json!({"Name": "annals", "Rules": rules})).await;
    let token = nomad.put("acl/token", json!({"Type": "client", "Policies": ["annals"]})).await;
    nomad.put("namespace/team", json!({"Name": "team"})).await;
    let mut web = job("web", "true");
    web["Namespace"] = "team".into();
    nomad.register(web).await;

    nomad.token = token["SecretID"].as_str().unwrap().to_owned();
    let database = TestDatabase::new().await;
    let topics = rules.lines().find_map(|line| line.split_once("--nomad-topic ")).unwrap().1;
    let server = follow(&database, &nomad, &["--nomad-topic", topics]).await;
    until_event(&server, "region=eu&topic=Job:web").await;
    for topic in
        ["Recording:Job", "Recording:Node", "Recording:Allocation", "Reconcile:scheduler", "Reconcile:autopilot"]
    {
        until_event(&server, &format!("topic={topic}")).await;
    }
    // Only a management token reads these.
    let warnings = server.until_source("prod", "Warnings", |warnings| warnings[0].is_string()).await;
    assert!(warnings.as_array().unwrap().iter().all(|it| it.to_string().contains("the Raft peers")), "{warnings}");
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn another_server_of_the_cluster_takes_over_without_a_gap() {
    let mut servers = [(); 3].map(|()| Agent::spawn(false, "server { bootstrap_expect = 3 }"));
    for other in &servers[1..] {
        let join = format!("agent/join?address={}", other.serf_address());
        until("the servers have met", async || match servers[0].request(reqwest::Method::PUT, &join).send().await {
            Ok(response) => response.json::<Value>().await.is_ok_and(|answer| answer["num_joined"] == 1),
            Err(_) => false,
        })
        .await;
    }
    let register = async |nomad: &Agent, id: &str| {
        let request = || nomad.request(reqwest::Method::PUT, "jobs").json(&json!({"Job": job(id, "true")}));
        until("the cluster takes a job", async || Answer::of(request()).await.status == 200).await;
    };
    register(&servers[0], "before").await;
    let (database, addresses) = (TestDatabase::new().await, servers.each_ref().map(|it| it.url.as_str()).join(","));
    let server = Server::on(&database.url, &["--nomad", &format!("prod={addresses}")]).await;
    until_event(&server, "topic=Reconcile:raft").await;

    let (_curl, capture) = servers[2].curl();
    servers[0].kill().await;
    register(&servers[1], "after").await;
    until_event(&server, "topic=Job:after").await;
    let identities = |frames: &[Value]| -> Vec<(Value, BTreeSet<String>)> {
        let names = |events: &[Value]| events.iter().map(|it| format!("{} {}", it["Topic"], it["Key"])).collect();
        content(frames).into_iter().map(|(index, events)| (index.clone(), names(events))).collect()
    };
    until("the recording equals a third server's stream", async || {
        let text = std::fs::read_to_string(&capture).unwrap();
        text.ends_with('\n') && identities(&frames(&text)) == identities(&server.replay("namespace=*").await)
    })
    .await;
    assert_eq!(server.source("prod").await["Gaps"], 0);
    server.until_source("prod", "Address", |address| *address == servers[1].url).await;
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn when_the_leader_is_killed_or_frozen_another_records_and_nothing_is_lost() {
    let (nomad, database) = (Agent::server("").await, TestDatabase::new().await);
    let (_curl, capture) = nomad.curl();
    let start =
        async || Server::listed(&database.url, &["--no-redact", "--nomad", &format!("prod={}", nomad.url)]).await;
    let take_over = async |server: &Server, fault: &str| {
        let started = std::time::Instant::now();
        for number in 0..5 {
            nomad.register(job(&format!("{fault}-{number}"), "true")).await;
        }
        until_event(server, &format!("topic=Job:{fault}-4")).await;
        println!("the recording went on {:.1?} after the leader was {fault}", started.elapsed());
    };
    let mut first = start().await;
    take_over(&first, "started").await;
    let second = start().await;
    first.kill().await;
    take_over(&second, "killed").await;

    let third = start().await;
    second.signal(Signal::STOP);
    take_over(&third, "frozen").await;
    // It thaws with the same frames waiting in its socket.
    second.signal(Signal::CONT);
    second.until_metric("annals_leader", 0.0).await;
    take_over(&third, "thawed").await;

    until("the recording equals the stream", async || {
        let text = std::fs::read_to_string(&capture).unwrap();
        text.ends_with('\n') && content(&frames(&text)) == content(&third.replay("namespace=*").await)
    })
    .await;
    assert_eq!(third.source("prod").await["Gaps"], 0);
    assert_eq!(until_event(&third, "source=annals&type=LeaderChanged").await.len(), 3);
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn it_logs_in_with_the_certificates_of_nomads_variables() {
    let (folder, database) = (open_temp_dir(), TestDatabase::new().await);
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let ca = write_file(&folder, "ca.pem", &authority.pem());
    let [(server_cert, server_key), (cert, key)] = ["server.global.nomad", "cli.global.nomad"].map(|name| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        (
            write_file(&folder, name, &certificate.pem()),
            write_file(&folder, &format!("{name}.key"), &key.serialize_pem()),
        )
    });
    let tls = format!(
        "tls {{\nhttp = true\nverify_https_client = true\nca_file = {ca:?}\ncert_file = {server_cert:?}\nkey_file = {server_key:?}\n}}"
    );
    let nomad = Agent::spawn(false, &tls);

    let mut command =
        annals(&["serve", "--database-url", database.url.as_str(), "--nomad", &nomad.url.replace("http", "https")]);
    let steps = [
        (vec![("NOMAD_CACERT", ca.as_str())], "not valid for name"),
        (vec![("NOMAD_TLS_SERVER_NAME", "server.global.nomad")], "received fatal alert"),
    ];
    for (variables, cause) in steps {
        let mut server = Server::start(command.envs(variables)).await;
        server.until_source("nomad", "LastError", |error| error.to_string().contains(cause)).await;
        server.stop().await;
    }
    let server = Server::start(command.env("NOMAD_CLIENT_CERT", cert).env("NOMAD_CLIENT_KEY", key)).await;
    until_event(&server, "topic=Reconcile:scheduler").await;
}
