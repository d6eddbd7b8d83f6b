//! Access control. `peers::nomad_cli` has Nomad's own command line manage it.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const READ_PROD: &str = r#"namespace "prod" { policy = "read" }"#;

async fn apply(server: &Server, name: &str, rules: &str) {
    let answer =
        server.post(&format!("/v1/acl/policy/{name}"), json!({"Name": name, "Rules": rules}).to_string()).await;
    assert_eq!(answer.status, 200, "{}", answer.text());
}

/// Gives the token's secret and its accessor.
async fn issue(server: &Server, token: Value) -> (String, String) {
    let token = server.post("/v1/acl/token", token.to_string()).await.ok();
    ["SecretID", "AccessorID"].map(|field| token[field].as_str().unwrap().to_owned()).into()
}

async fn token_with(server: &Server, name: &str, rules: &str) -> String {
    apply(server, name, rules).await;
    issue(server, json!({"Type": "client", "Policies": [name]})).await.0
}

async fn get_as(server: &Server, token: &str, path: &str) -> Answer {
    Answer::of(server.request_as(token, Method::GET, path)).await
}

fn job(namespace: &str, key: &str) -> String {
    json!({"Topic": "Job", "Namespace": namespace, "Key": key}).to_string()
}

#[tokio::test]
async fn every_route_needs_a_token_and_a_right_unless_it_is_listed_here() {
    let public = [
        "/",
        "/ui/{file}",
        "/metrics",
        "/v1/health",
        "/v1/openapi.json",
        "/v1/acl/auth-methods",
        "/v1/acl/bootstrap",
        "/v1/acl/login",
        "/v1/acl/oidc/auth-url",
        "/v1/acl/oidc/complete-auth",
    ];
    // They show any token only what it may see.
    let filtered = [
        "/v1/event/stream",
        "/v1/events",
        "/v1/timeline",
        "/v1/histogram",
        "/v1/changes",
        "/v1/problems",
        "/v1/diff",
        "/v1/lanes",
        "/v1/consumers",
        "/v1/sinks",
        "/v1/status",
        "/v1/sources",
        "/v1/acl/policies",
        "/v1/acl/policy/self",
        "/v1/acl/roles",
        "/v1/acl/token/self",
    ];
    // Rights to these are decided for each object, which the time machine's own tests show.
    let recorded =
        ["/v1/kubernetes/", "/v1/job", "/v1/allocation", "/v1/node", "/v1/deployment", "/v1/evaluation", "/v1/client/"];
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let powerless = token_with(&server, "nothing", "").await;
    let document = server.get("/v1/openapi.json").await.ok();
    let mut walked = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let (method, url): (Method, _) =
                (method.to_uppercase().parse().unwrap(), path.replace("{kind}", "Job").replace(['{', '}'], ""));
            let query = match path.as_str() {
                "/v1/state" | "/v1/history" | "/v1/describe" | "/v1/why" | "/v1/recover" => "?topic=Job&key=a",
                "/v1/diff" => "?from=1h",
                "/v1/event/stream" => "?follow=false&namespace=*",
                _ => "",
            };
            let status = async |token: &str| {
                Answer::of(server.request_as(token, method.clone(), &format!("{url}{query}"))).await.status
            };
            walked += 1;
            if recorded.iter().any(|start| path.starts_with(start)) {
                let statuses = [status("").await, status("unknown").await];
                assert!(statuses.iter().all(|it| [401, 403].contains(it)), "{method} {path}: {statuses:?}");
                continue;
            }
            let is_denied = async |token: &str| status(token).await == 403;
            let is_public = public.contains(&path.as_str());
            assert_eq!([is_denied("").await, is_denied("unknown").await], [!is_public; 2], "{method} {path}");
            assert_eq!(
                is_denied(&powerless).await,
                !(is_public || method == Method::GET && filtered.contains(&path.as_str())),
                "{method} {path}"
            );
        }
    }
    assert!(walked > 60, "{walked}");
    assert_eq!(get_as(&server, &powerless, "/v1/events").await.ok()["Batches"], json!([]));
}

#[tokio::test]
async fn a_token_gets_just_the_events_and_objects_that_it_may_see() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    for source in ["demo", "secret"] {
        server.run(&["import", "--source", source, CAPTURE]).await.ok();
    }
    let rules = r#"namespace "*" { policy = "read" } namespace "s*" { policy = "deny" } node { policy = "read" } source "secret" { policy = "deny" }"#;
    let token = token_with(&server, "some", rules).await;
    let is_allowed = |event: &&Value| {
        event["Topic"] == "Node" || ["default", "prod", "data"].contains(&event["Namespace"].as_str().unwrap())
    };
    let all = server.replay("source=demo&namespace=*").await;
    let expected: Vec<_> = all.iter().flat_map(events).filter(is_allowed).collect();

    let streamed = frames(get_as(&server, &token, "/v1/event/stream?source=*&namespace=*&follow=false").await.text());
    assert!(streamed.iter().flat_map(events).eq(expected.iter().copied()));
    for order in ["asc", "desc"] {
        let page = get_as(&server, &token, &format!("/v1/events?limit=10000&order={order}")).await.ok();
        assert_eq!(page["Batches"].as_array().unwrap().iter().flat_map(events).count(), expected.len());
    }
    let state = get_as(&server, &token, "/v1/state?topic=Job&key=web&at=400").await.ok();
    assert_eq!(
        state["Objects"].as_array().unwrap().iter().map(|it| &it["Version"]["Namespace"]).collect::<Vec<_>>(),
        ["prod"]
    );
    // Of the six objects of this name it sees one, so the name is not ambiguous.
    assert!(!get_as(&server, &token, "/v1/history?topic=Job&key=web").await.ok().to_string().contains("staging"));
    assert!(
        !get_as(&server, &token, "/v1/history?topic=Node&key=node-15600&related=true")
            .await
            .ok()
            .to_string()
            .contains("\"staging\"")
    );
    assert!(!get_as(&server, &token, "/v1/status").await.text().contains("secret"));

    for query in ["topic=ACLToken", "topic=Job&namespace=staging", "source=secret", "topic=Deploy"] {
        get_as(&server, &token, &format!("/v1/event/stream?{query}")).await.refused(403, "Permission denied");
    }
}

#[tokio::test]
async fn appending_needs_the_source_and_the_topic_and_names_the_actor() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    apply(&server, "ci", r#"source "ci-*" { policy = "write" } topic "Deploy" { policy = "write" }"#).await;
    let (token, accessor) = issue(&server, json!({"Type": "client", "Policies": ["ci"]})).await;
    let append = async |query: &str, body: &str| {
        Answer::of(
            server
                .request_as("", Method::POST, &format!("/v1/events?{query}"))
                .bearer_auth(&token)
                .body(body.to_owned()),
        )
        .await
    };
    append("source=ci-1", r#"{"Topic":"Deploy"}"#).await.ok();
    append("", r#"{"Topic":"Deploy"}"#).await.refused(403, "the source local");
    append("", "{\"Topic\":\"Deploy\",\"Source\":\"ci-1\"}\n{\"Topic\":\"Job\",\"Source\":\"ci-1\"}")
        .await
        .refused(403, "line 2");
    let page = get_as(&server, &token, "/v1/events").await.ok();
    assert_eq!(
        page["Batches"].as_array().unwrap().iter().map(|batch| &batch["Actor"]).collect::<Vec<_>>(),
        [&json!(accessor)]
    );

    let broad = token_with(
        &server,
        "broad",
        r#"source "*" { policy = "write" } topic "*" { policy = "write" } topic "Job" { policy = "deny" }"#,
    )
    .await;
    for body in [
        r#"{"Topic":"Reconcile","Type":"JobObserved"}"#,
        r#"{"Topic":"ACLPolicy"}"#,
        r#"{"Topic":"A","Index":9007199254740992}"#,
    ] {
        Answer::of(server.request_as(&broad, Method::POST, "/v1/events").body(body))
            .await
            .refused(403, "Permission denied");
    }

    get_as(&server, "", "/v1/events").await.refused(403, "Permission denied");
    apply(&server, "anonymous", r#"topic "Deploy" { policy = "read" }"#).await;
    assert_eq!(get_as(&server, "", "/v1/events").await.ok()["Batches"], page["Batches"]);
    get_as(&server, "unknown", "/v1/events").await.refused(403, "Permission denied");
}

#[tokio::test]
async fn losing_a_right_reaches_open_streams_on_another_server_before_any_later_event() {
    let database = TestDatabase::new().await;
    let (admin, other) = (Server::guarded(&database.url).await, Server::on(&database.url, &["--acl"]).await);
    apply(&admin, "prod", READ_PROD).await;
    apply(&admin, "both", &format!("{READ_PROD}\nnamespace \"dev\" {{ policy = \"read\" }}")).await;
    let open = async |token: &str, query: &str| {
        Lines::of(other.request_as(token, Method::GET, &format!("/v1/event/stream?after=now&namespace=*&{query}")))
            .await
    };
    let role = admin.post("/v1/acl/role", json!({"Name": "r", "Policies": [{"Name": "both"}]}).to_string()).await.ok();
    let (revoked, accessor) = issue(&admin, json!({"Type": "client", "Policies": ["both"]})).await;
    let by_role = issue(&admin, json!({"Type": "client", "Roles": [{"Name": "r"}]})).await.0;
    let by_policy = token_with(&admin, "shrinking", READ_PROD).await;
    let [revoked, mut by_role, by_policy] =
        [open(&revoked, "").await, open(&by_role, "").await, open(&by_policy, "topic=Job").await];
    admin.append(job("dev", "before")).await;
    assert_eq!(keys(&by_role.frames(1).await), ["before"]);

    assert_eq!(admin.delete(&format!("/v1/acl/token/{accessor}")).await.status, 200);
    admin
        .post("/v1/acl/role", json!({"ID": role["ID"], "Name": "r", "Policies": [{"Name": "prod"}]}).to_string())
        .await
        .ok();
    apply(&admin, "shrinking", "").await;
    admin.append(job("dev", "after") + &job("prod", "after-prod")).await;
    assert_eq!(keys(&by_role.frames(1).await), ["after-prod"]);
    for stream in [revoked, by_policy] {
        let (rest, is_clean) = stream.rest().await;
        assert!(!is_clean && !rest.contains("after"), "{rest}");
    }

    let expiring = issue(&admin, json!({"Type": "client", "Policies": ["prod"], "ExpirationTTL": "3s"})).await.0;
    let stream = open(&expiring, "progress=true").await;
    until("the token has expired", async || get_as(&other, &expiring, "/v1/status").await.status == 403).await;
    admin.append(job("prod", "late")).await;
    let (rest, _) = stream.rest().await;
    assert!(rest.contains("Permission denied") && !rest.contains("late"), "{rest}");
}

#[tokio::test]
async fn a_secret_is_shown_at_creation_and_to_its_bearer_alone() {
    let database = TestDatabase::new().await;
    let mut server = Server::listed(&database.url, &["--acl", "--log-level=debug"]).await;
    server.post("/v1/acl/bootstrap", r#"{"BootstrapSecret":"abc"}"#).await.refused(400, "invalid acl token");
    server.token = uuid::Uuid::new_v4().to_string();
    server.post("/v1/acl/bootstrap", json!({"BootstrapSecret": server.token}).to_string()).await.ok();
    server.post("/v1/acl/bootstrap", "").await.refused(400, "ACL bootstrap already done (reset index: 1)");
    let (secret, accessor) = issue(&server, json!({"Type": "management"})).await;
    assert_eq!(get_as(&server, &secret, "/v1/acl/token/self").await.ok()["SecretID"], secret);

    let path = format!("/v1/acl/token/{accessor}");
    let updated = server
        .post(&path, json!({"AccessorID": accessor, "Type": "management", "Name": "b", "SecretID": secret}).to_string())
        .await;
    let mut seen = updated.ok().to_string() + &server.log() + &database.dump_objects().await;
    for path in [&path, "/v1/acl/tokens", "/v1/events"] {
        seen += get_as(&server, &secret, path).await.ok().to_string().as_str();
    }
    let snapshot = server.get("/v1/operator/snapshot").await.body;
    seen += &String::from_utf8(zstd::decode_all(&snapshot[..]).unwrap()).unwrap();
    assert!(seen.contains(&accessor) && !seen.contains(&secret) && !seen.contains(&server.token));

    let change = events(&server.replay("topic=ACLToken").await[2])[0].clone();
    assert_eq!(
        [&change["Type"], &change["Payload"]["Before"]["Name"], &change["Payload"]["ACLToken"]["Name"]],
        ["ACLTokenUpserted", "", "b"]
    );
    assert_eq!([&change["Payload"]["After"]["CreateIndex"], &change["Payload"]["After"]["ModifyIndex"]], [2, 3]);
}

#[tokio::test]
async fn a_refused_change_writes_nothing() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    apply(&server, "p", READ_PROD).await;
    server.post("/v1/acl/role", json!({"Name": "r", "Policies": [{"Name": "p"}]}).to_string()).await.ok();
    for (path, body, cause) in [
        ("policy/a", json!({"Name": "b"}), "ACL policy name does not match request path"),
        ("policy/a_b", json!({"Name": "a_b"}), "policy 0 invalid: 1 error occurred:\n\t* invalid name 'a_b'"),
        ("policy/a", json!({"Name": "a", "Rules": "namespace {"}), "failed to parse rules: line 1"),
        ("token", json!({"Type": "client"}), "client token missing policies or roles"),
        ("token", json!({"Type": "management", "Policies": ["p"]}), "cannot be associated"),
        (
            "token",
            json!({"Type": "management", "ExpirationTTL": "25h"}),
            "more than 24h0m0s in the future (was 25h0m0s)",
        ),
        ("token", json!({"Type": "client", "Roles": [{"Name": "ghost"}]}), "cannot find role ghost"),
        ("role", json!({"Name": "r", "Policies": [{"Name": "p"}]}), "role with name r already exists"),
        ("role", json!({"Name": "s", "Policies": [{"Name": "ghost"}]}), "cannot find policy ghost"),
        ("auth-method", json!({"Name": "z", "Type": "x"}), "3 errors occurred"),
        ("auth-method", json!({"Name": "z", "Type": "OIDC"}), "no browser login"),
        ("oidc/auth-url", json!({}), "no browser login"),
        (
            "binding-rule",
            json!({"AuthMethod": "zz", "BindType": "role", "BindName": "r"}),
            "ACL auth method zz not found",
        ),
        (
            "binding-rule",
            json!({"BindType": "role", "BindName": "r", "Selector": "Key == a"}),
            "is not one of value, list",
        ),
    ] {
        server.post(&format!("/v1/acl/{path}"), body.to_string()).await.refused(400, cause);
    }
    assert_eq!(server.delete("/v1/acl/policy/none").await.status, 200);
    server.delete("/v1/acl/role/none").await.refused(404, "ACL role not found");
    let missing = server.get("/v1/acl/policy/none").await;
    assert_eq!(
        (missing.status, missing.text(), missing.header("x-nomad-index")),
        (404, "ACL policy not found", Some("2"))
    );
    assert_eq!(server.replay("").await.len(), 3);

    let (waited, ()) = tokio::join!(server.get("/v1/acl/policies?index=2&wait=1m&per_page=1"), apply(&server, "q", ""));
    assert_eq!((waited.header("x-nomad-index"), waited.header("x-nomad-nexttoken")), (Some("4"), Some("q")));
}

#[tokio::test]
async fn the_command_line_manages_access_and_resets_the_bootstrap() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &["--acl"]).await;
    let secret =
        |output: Output| serde_json::from_str::<Value>(&output.ok()).unwrap()["SecretID"].as_str().unwrap().to_owned();
    assert_contains(&server.run(&["status"]).await.failed(), "ANNALS_TOKEN is missing, unknown or expired");
    server.run(&["status", "--health"]).await.ok();
    server.token = secret(server.run(&["acl", "bootstrap"]).await);
    run(&mut server.command(&["acl", "policy", "apply", "prod-read", "-"]), READ_PROD.as_bytes()).await.ok();
    for _ in 0..2 {
        server.run(&["acl", "role", "apply", "sre", "--policy=prod-read"]).await.ok();
    }
    server.token = secret(server.run(&["acl", "token", "create", "--name=ann", "--role=sre", "--ttl=1h"]).await);
    assert_contains(&server.run(&["acl", "policy", "info", "prod-read"]).await.ok(), "namespace");
    assert_contains(&server.run(&["acl", "token", "list"]).await.failed(), "Permission denied");

    assert_contains(&server.run(&["acl", "bootstrap", "--reset"]).await.failed(), "needs access to the database");
    server.token =
        secret(server.run(&["acl", "bootstrap", "--reset", "--data-dir", folder.path().to_str().unwrap()]).await);
    let list = server.run(&["acl", "token", "list"]).await.ok();
    assert_eq!((list.matches("Bootstrap Token").count(), list.matches(" sre ").count()), (2, 1), "{list}");
    server.stop().await;
}

#[tokio::test]
async fn a_token_that_is_revoked_while_its_request_arrives_changes_nothing() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    for (path, body) in [("/v1/acl/token", r#"{"Type":"management"}"#), ("/v1/operator/scheduler/configuration", "{}")]
    {
        let (secret, accessor) = issue(&server, json!({"Type": "management"})).await;
        let mut connection = tokio::net::TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        let headers =
            format!("Host: localhost\r\nX-Nomad-Token: {secret}\r\nExpect: 100-continue\r\nConnection: close");
        connection
            .write_all(format!("PUT {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes())
            .await
            .unwrap();
        // The server asks for the body once it has admitted the token.
        connection.read_exact(&mut [0; "HTTP/1.1 100 Continue".len()]).await.unwrap();
        assert_eq!(server.delete(&format!("/v1/acl/token/{accessor}")).await.status, 200);
        let mut answer = String::new();
        connection.write_all(body.as_bytes()).await.unwrap();
        connection.read_to_string(&mut answer).await.unwrap();
        assert_contains(&answer, "403 Forbidden");
    }
}

#[tokio::test]
async fn an_append_has_the_rights_of_the_last_commit_on_any_server() {
    let database = TestDatabase::new().await;
    let first = Server::guarded(&database.url).await;
    let mut second = Server::on(&database.url, &["--acl"]).await;
    second.token = first.token.clone();
    let writing = |topic: &str| format!(r#"source "ci" {{ policy = "write" }} topic "{topic}" {{ policy = "write" }}"#);
    let token = token_with(&first, "ci", &writing("A")).await;
    let append = async |topic: &str, parameters: &str| {
        let request = first.request_as(&token, Method::POST, &format!("/v1/events?source=ci{parameters}"));
        Answer::of(request.body(json!({"Topic": topic}).to_string())).await.status
    };
    for changer in [&first, &second] {
        // From the third on, the writer assumes the head.
        for _ in 0..3 {
            assert_eq!(append("A", "").await, 200);
        }
        assert_eq!(append("A", "&cas=99").await, 409);
        apply(changer, "ci", &writing("B")).await;
        assert_eq!(append("A", "").await, 403);
        apply(changer, "ci", &writing("A")).await;
        assert_eq!(append("A", "").await, 200);
        apply(changer, "other", READ_PROD).await;
        assert_eq!(append("A", "").await, 200);
    }
    assert_eq!(first.replay("source=ci").await.len(), 10);
}

#[tokio::test]
async fn neither_a_cursor_nor_silence_hides_what_a_token_lacks() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server
        .append(
            (0..2500)
                .map(|number| job(if number % 2 == 0 { "prod" } else { "hidden" }, &format!("{number:04}")))
                .collect::<String>(),
        )
        .await;
    let token = token_with(&server, "prod", READ_PROD).await;
    let state = get_as(&server, &token, "/v1/state?topic=Job").await.ok();
    assert_eq!(state["Objects"][0]["Version"]["Key"], "0000");
    assert_contains(
        &String::from_utf8(hex::decode(state["Next"].as_str().unwrap()).unwrap()).unwrap(),
        r#""Key":"1998""#,
    );
    get_as(&server, &token, "/v1/event/stream").await.refused(403, r#"nothing in the namespace "default""#);
}

#[tokio::test]
async fn a_web_page_gets_neither_the_bootstrap_nor_the_anonymous_policy() {
    let database = TestDatabase::new().await;
    let mut server = Server::on(&database.url, &["--acl"]).await;
    let rebound = |server: &Server, token: &str, method, path| {
        server.request_as(token, method, path).header("Host", "page.example")
    };
    let bootstrap = rebound(&server, "any", Method::PUT, "/v1/acl/bootstrap");
    Answer::of(bootstrap.header("Origin", "http://page.example")).await.refused(403, "--allow-host");
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    apply(&server, "anonymous", READ_PROD).await;
    Answer::of(rebound(&server, "", Method::GET, "/v1/events")).await.refused(403, "--allow-host");
    Answer::of(rebound(&server, &server.token, Method::GET, "/v1/events")).await.ok();
}

#[tokio::test]
async fn fields_match_in_any_case_and_a_misspelt_bound_is_refused() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let token = server.post("/v1/acl/token", r#"{"type":"management","ExpirationTtl":"1m","Name":null}"#).await.ok();
    assert_eq!(token["ExpirationTTL"], "1m0s");
    let method = json!({"Name": "a", "Type": "JWT", "Config": {"BoundAudience": ["annals"]}});
    server.post("/v1/acl/auth-method", method.to_string()).await.refused(400, "unknown field `BoundAudience`");
}
