//! Policies are read as Nomad reads them, and grant what they did in release 0.1.0.

use reqwest::Method;
use serde_json::json;

use super::warnings;
use crate::support::policies::{layouts, readable};
use crate::support::*;
use crate::truth::input;

async fn put(server: &Server, name: &str, rules: &str) -> Answer {
    server.post(&format!("/v1/acl/policy/{name}"), json!({"Name": name, "Rules": rules}).to_string()).await
}

async fn token_of(server: &Server, policy: &str) -> String {
    let token = server.post("/v1/acl/token", json!({"Type": "client", "Policies": [policy]}).to_string()).await.ok();
    token["SecretID"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn each_layout_that_nomad_takes_is_taken() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    assert!(layouts().len() > 20);
    for (rules, expected) in layouts() {
        for rules in [rules.to_owned(), rules.replace('\n', "\r\n")] {
            assert_eq!(readable(&server, &server.token_with(&rules).await).await, expected, "{rules}");
        }
    }
}

#[tokio::test]
async fn each_sample_is_applied_and_a_difference_from_nomad_is_told() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let jobs = "/v1/event/stream?follow=false&topic=Job&namespace=prod";
    for (name, route, status, warning) in [
        ("trailing-comma", jobs, 200, ""),
        ("hcl1-layout", jobs, 200, ""),
        ("operator-capabilities", jobs, 200, r#"line 4: operator lists the capability "snapshot-save", which grants"#),
        ("operator-capabilities", "/v1/operator/snapshot", 403, "snapshots need a management token"),
        ("scale", "/v1/event/stream?follow=false&topic=Job", 403, "policy scale, which includes read-job"),
        ("host-volume-implied", &jobs.replace("Job", "HostVolume"), 403, "includes host-volume-read"),
        ("glob-tie", jobs, 200, r#"patterns "*prod*" and "prod*" can fit a name equally closely"#),
    ] {
        let applied = server.run(&["acl", "policy", "apply", name, &input(&format!("policy-{name}.hcl"))]).await;
        assert!(applied.success && applied.stderr.is_empty() == warning.is_empty(), "{applied:?}");
        assert_contains(&applied.stderr, warning);
        let request = server.request_as(&token_of(&server, name).await, Method::GET, route);
        assert_eq!(Answer::of(request).await.status, status, "{name}");
    }
}

#[tokio::test]
async fn a_warning_comes_only_where_the_rights_differ() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    for (rules, count) in [
        (r#"namespace "a" { policy = "scale" capabilities = ["read-job"] }"#, 0),
        (r#"namespace "a" { policy = "scale" } namespace "a" { policy = "read" }"#, 0),
        (r#"namespace "a" { policy = "read" capabilities = ["host-volume-write"] }"#, 0),
        (r#"namespace "a" { policy = "scale" capabilities = ["host-volume-register"] }"#, 2),
        (r#"namespace "a-*" { policy = "read" } namespace "b-*" { policy = "deny" }"#, 0),
        (r#"namespace "a-*" { policy = "read" } namespace "*-b" { policy = "read" }"#, 0),
        (r#"namespace "a-*" { policy = "read" } namespace "*-eu" { policy = "deny" }"#, 0),
        (r#"namespace "a-*" { policy = "read" } namespace "*-b" { policy = "deny" }"#, 1),
        (r#"namespace "a" { policy = "deny" policy = "read" }"#, 1),
        (r#"namespace "a" { capabilities = ["dney", "read-jobs", "read-logs", "read-fs", "csi-list-volume"] }"#, 2),
        ("", 1),
        (r#"node { policy = "read" } node { policy = "read" }"#, 0),
        (r#"operator { policy = "write" } operator { policy = "read" }"#, 1),
    ] {
        let told = warnings(&put(&server, "p", rules).await);
        assert_eq!(told.len(), count, "{rules}: {told:?}");
    }

    put(&server, "one", r#"namespace "a-*" { policy = "read" }"#).await;
    put(&server, "two", r#"namespace "*-b" { capabilities = ["list-jobs"] }"#).await;
    for command in [&["acl", "token", "create"][..], &["acl", "role", "apply", "both"]] {
        let created = server.run(&[command, &["--policy=one", "--policy=two"]].concat()).await;
        assert!(created.success && created.stderr.contains("equally closely"), "{created:?}");
    }
}

#[tokio::test]
async fn a_mistake_is_refused_with_its_line_and_cause() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    for (rules, cause) in [
        ("\nnamespace “a” { policy = \"deny\" }", "line 2: '“' has no meaning here: put names and values in straight"),
        ("namespace prod-* {}", "'*' has no meaning here"),
        ("node { policy = read }", "line 1: node: policy must be in double quotes"),
        ("node {\n policy = \"read\"\n", "line 3: expected '}' to close the bracket of line 1, and found the end"),
        ("node { policy = \"read }", "line 1: the text has no closing quote"),
        ("node { policy = \"read\" } /* node", "the comment has no closing */"),
        (r#"namespace "a" { capabilities = "deny" }"#, "capabilities must be a list"),
        (r#"namespace "a" { polcy = "deny" }"#, r#"not "polcy""#),
        (r#"namespace "${var.name}" { policy = "deny" }"#, "no template is filled in"),
        (r#"{"namespace": {"*": {"policy": "read"}}"#, "expected '}'"),
        ("namespace \"*\" { policy = \"read\" } # all\rnamespace \"a\" { policy = \"deny\" }", "a carriage return"),
        (r#"namespace = { a = { policy = "deny" }, a = { policy = "read" } }"#, r#""a" is set again later"#),
        ("operator {}", "policy must be read, write or deny"),
    ] {
        put(&server, "p", rules).await.refused(400, cause);
    }
}

/// Release 0.1.0 read HCL 2, and Nomad refuses each of these.
#[tokio::test]
async fn what_the_first_release_stored_grants_the_same() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    let cases = [
        (r#"namespace = { a: { policy: "read" }, "b" = { policy = "deny" } }"#, "a"),
        (r#"namespace = [{ a = [{ policy = ("read") }] }, { ("b") = { policy = "read" } }]"#, "a b"),
        (r#"namespace = { a = { policy = "deny" }, "a" = { policy = "read" } }"#, "a"),
        ("node { policy\u{a0}= \"read\" }", "node"),
        ("namespace \"a\" {\n policy = null\n capabilities = [\"read-job\"]\n}", "a"),
        (r#"{"namespace": {"a": {"policy": "read", "capabilities": null}}, "node": []}"#, "a"),
        (r#"{"namespace": {"a": [{"policy": "read"}, {"policy": "deny"}], "b": {"policy": "read"}}}"#, "b"),
        (r#"namespace = { variables = { path = { x = 1 } } } node { policy = "read" }"#, "node"),
        ("agent { policy = read }\nquota = f(a.b[0].c, 1 / 2) == x && y > 1\nnode { policy = \"read\" }", "node"),
        (
            "plugin = [for x in y : { (x) = x } if x]\nquota = {for k, v in y : k => v...}\nnode { policy = \"read\" }",
            "node",
        ),
        (r#"namespace "a" { "policy = "read" } node { , policy" = "read" }"#, "a node"),
    ];
    let mut tokens = Vec::new();
    for (number, (rules, _)) in cases.iter().enumerate() {
        let name = format!("old-{number}");
        put(&server, &name, "").await;
        tokens.push(token_of(&server, &name).await);
        let value = json!({"Name": name, "Description": "", "Rules": rules});
        database
            .execute(&format!(
                "UPDATE annals.objects SET value = $v${value}$v$ WHERE kind = 'ACLPolicy' AND name = '{name}'"
            ))
            .await;
    }
    server.stop().await;
    let server = Server::on(&database.url, &["--acl"]).await;
    for (token, (rules, expected)) in tokens.iter().zip(cases) {
        assert_eq!(readable(&server, token).await, expected, "{rules}");
    }
}
