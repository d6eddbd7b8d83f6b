//! Nomad's own command line administers annals, and Nomad's policies mean the same there.

use serde_json::{Value, json};

use super::agent::{Agent, cli};
use crate::support::policies::{layouts, readable};
use crate::support::*;

/// Words that hold a space are written with `~` in its place.
async fn nomad(server: &Server, command: &str) -> Output {
    let words: Vec<_> = command.split(' ').map(|word| word.replace('~', " ")).collect();
    cli(&server.url, &server.token, &words.iter().map(String::as_str).collect::<Vec<_>>()).await
}

async fn field(server: &Server, command: &str, name: &str) -> String {
    serde_json::from_str::<Value>(&nomad(server, command).await.ok()).unwrap()[name].as_str().unwrap().to_owned()
}

/// Runs each command, which must succeed and print the text beside it.
async fn script(server: &Server, steps: &[(&str, &str)]) {
    for (command, expected) in steps {
        assert_contains(&nomad(server, command).await.ok(), expected);
    }
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn the_operator_commands() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let server = Server::guarded(&database.url).await;
    let mut dead = [Server::listed(&database.url, &["--acl"]).await, Server::listed(&database.url, &["--acl"]).await];
    let snapshot = folder.path().join("a.snap").display().to_string();
    script(
        &server,
        &[
            ("operator scheduler get-config", "= binpack"),
            ("operator scheduler set-config -scheduler-algorithm=spread -preempt-batch-scheduler=true", "updated"),
            ("operator autopilot get-config", "LastContactThreshold = 200ms"),
            ("operator autopilot set-config -cleanup-dead-servers=false -server-stabilization-time=90s", "updated"),
            ("operator autopilot get-config", "ServerStabilizationTime = 1m30s"),
            (&format!("operator snapshot save {snapshot}"), "State file written"),
            ("operator scheduler set-config -scheduler-algorithm=binpack -check-index=2", "updated"),
            (&format!("operator snapshot restore {snapshot}"), "Snapshot Restored"),
            ("operator scheduler get-config", "= spread"),
            ("operator raft list-peers", "leader"),
        ],
    )
    .await;
    nomad(&server, &format!("operator snapshot inspect {snapshot}")).await.failed();

    for server in &mut dead {
        server.kill().await;
    }
    let peers = server.get("/v1/operator/raft/configuration").await.ok();
    let [id, address] = [&peers["Servers"][1]["ID"], &peers["Servers"][2]["Address"]].map(|it| it.as_str().unwrap());
    script(
        &server,
        &[
            (&format!("operator raft remove-peer -peer-id={id}"), "Removed"),
            (&format!("operator raft remove-peer -peer-address={address}"), "Removed"),
        ],
    )
    .await;
    assert_eq!(nomad(&server, "operator raft list-peers -stale").await.ok().lines().count(), 2);
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn the_acl_commands() {
    let (database, folder, issuer) = (TestDatabase::new().await, open_temp_dir(), Issuer::generate());
    let mut server = Server::listed(&database.url, &["--acl"]).await;
    server.token = field(&server, "acl bootstrap -json", "SecretID").await;
    assert_contains(&nomad(&server, "acl bootstrap").await.failed(), "ACL bootstrap already done");
    let rules = write_file(&folder, "p.hcl", "operator {\n  policy = \"read\"\n}\n");
    let config = json!({"JWTValidationPubKeys": [issuer.public_pem], "SigningAlgs": ["ES256"], "ClockSkewLeeway": "30s", "ClaimMappings": {"team": "team"}});
    let config = write_file(&folder, "method.json", &config.to_string());
    script(&server, &[
        (&format!("acl policy apply -description=readers p {rules}"), "Successfully wrote"),
        ("acl policy list", "readers"),
        ("acl policy info p", "operator {"),
        (&format!("acl auth-method create -name=j -type=JWT -max-token-ttl=5m -token-locality=local -default -config=@{config}"), "5m0s"),
        ("acl auth-method update -max-token-ttl=6m j", "6m0s"),
        ("acl auth-method list", "JWT"),
        ("acl auth-method info j", "30s"),
        ("acl token self", "Bootstrap Token"),
    ])
    .await;
    let role = field(&server, "acl role create -name=r -policy=p -json", "ID").await;
    let token = field(&server, "acl token create -name=t -role-name=r -ttl=1h -json", "AccessorID").await;
    let rule = field(
        &server,
        "acl binding-rule create -auth-method=j -bind-type=role -bind-name=r -selector=value.team~==~sre -json",
        "ID",
    )
    .await;
    script(
        &server,
        &[
            (&format!("acl role update -description=changed {role}"), "changed"),
            ("acl role info -by-name r", "changed"),
            ("acl role list", &role),
            (&format!("acl token update -name=renamed {token}"), "renamed"),
            (&format!("acl token info {token}"), &role),
            ("acl token list", "renamed"),
            (&format!("acl binding-rule update -description=changed {rule}"), "changed"),
            (&format!("acl binding-rule info {rule}"), "value.team == sre"),
            ("acl binding-rule list", &rule),
        ],
    )
    .await;

    let management = std::mem::take(&mut server.token);
    server.token =
        field(&server, &format!("login -json -login-token={}", issuer.sign(json!({"team": "sre"}))), "SecretID").await;
    script(&server, &[("operator scheduler get-config", "binpack"), ("acl token self", "JWT-j")]).await;
    assert_contains(
        &nomad(&server, "operator scheduler set-config -pause-eval-broker=true").await.failed(),
        "Permission denied",
    );

    server.token = management;
    for what in [
        format!("token delete {token}"),
        format!("binding-rule delete {rule}"),
        "auth-method delete j".into(),
        format!("role delete {role}"),
        "policy delete p".into(),
    ] {
        nomad(&server, &format!("acl {what}")).await.ok();
    }
    let frames = server.replay("").await;
    let types: std::collections::BTreeSet<_> =
        frames.iter().flat_map(events).map(|event| event["Type"].to_string()).collect();
    assert_eq!(types.len(), 10, "an upsert and a deletion of each of the five: {types:?}");
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn neither_takes_the_others_snapshot() {
    let ((server, _database), real, folder) = (Server::fresh().await, Agent::server("").await, open_temp_dir());
    let [theirs, ours] = ["nomad.snap", "annals.snap"].map(|name| folder.path().join(name).display().to_string());
    real.put("namespace/kept", json!({"Name": "kept"})).await;
    real.cli(&["operator", "snapshot", "save", &theirs]).await;
    let before = server.get("/v1/status").await.ok();
    assert_contains(
        &nomad(&server, &format!("operator snapshot restore {theirs}")).await.failed(),
        "a snapshot of Nomad's",
    );
    assert_eq!(server.get("/v1/status").await.ok(), before);

    server.run(&["snapshot", "save", &ours]).await.ok();
    cli(&real.url, "", &["operator", "snapshot", "restore", &ours]).await.failed();
    assert_eq!(real.get("namespace/kept").await["Name"], "kept");
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn each_layout_of_a_policy_grants_what_it_does_in_nomad() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let mut nomad = Agent::server("acl { enabled = true }").await;
    nomad.token = nomad.put("acl/bootstrap", json!({})).await["SecretID"].as_str().unwrap().to_owned();
    for (number, (rules, _)) in layouts().into_iter().enumerate() {
        let name = format!("layout-{number}");
        nomad.put(&format!("acl/policy/{name}"), json!({"Name": name, "Rules": rules})).await;
        let token = nomad.put("acl/token", json!({"Type": "client", "Policies": [name]})).await;
        let mut in_nomad = Vec::new();
        for (what, route) in [("a", "job/j?namespace=a"), ("b", "job/j?namespace=b"), ("node", "nodes")] {
            let request = http_client().request(reqwest::Method::GET, format!("{}/v1/{route}", nomad.url));
            let status = Answer::of(request.header("X-Nomad-Token", token["SecretID"].as_str().unwrap())).await.status;
            assert!([200, 403, 404].contains(&status), "{status}");
            in_nomad.extend((status != 403).then_some(what));
        }
        assert_eq!(readable(&server, &server.token_with(rules).await).await, in_nomad.join(" "), "{rules}");
    }
}
