//! Nomad's ACL and operator routes keep what they are sent, or say that they do not.

use std::collections::HashSet;

use reqwest::Method;
use serde_json::{Value, json};

use super::warnings;
use crate::support::*;

async fn json_of(server: &Server, arguments: &[&str]) -> Value {
    server.run(arguments).await.ok().parse().unwrap()
}

#[tokio::test]
async fn a_policy_or_role_that_does_not_exist_is_named() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.run(&["acl", "policy", "apply", "audit", "-"]).await.ok();
    server.run(&["acl", "role", "apply", "auditor", "--policy=audit"]).await.ok();
    assert_eq!(server.run(&["acl", "token", "create", "--policy=audit"]).await.stderr, "");
    let created = server.run(&["acl", "token", "create", "--policy=audit", "--policy=adit"]).await;
    assert_contains(&created.stderr, r#"there is no policy "adit", so it grants nothing"#);

    let token: Value = created.ok().parse().unwrap();
    let route = format!("/v1/acl/token/{}", token["AccessorID"].as_str().unwrap());
    let told = warnings(&server.post(&route, server.get(&route).await.body).await);
    assert!(told.len() == 1 && told[0].starts_with("unknown_name: "), "{told:?}");

    // Nomad refuses this too.
    assert_contains(&server.run(&["acl", "role", "apply", "r", "--policy=adit"]).await.failed(), "cannot find policy");
    server.run(&["acl", "policy", "delete", "audit"]).await.ok();
    assert_contains(&server.run(&["acl", "token", "create", "--role=auditor"]).await.stderr, r#"no policy "audit""#);

    let config = json!({"JWTValidationPubKeys": [Issuer::generate().public_pem]}).to_string();
    run(&mut server.command(&["acl", "auth-method", "apply", "sso", "-"]), config.as_bytes()).await.ok();
    let bind = async |name| server.run(&["acl", "binding-rule", "create", "sso", "role", name]).await.stderr;
    assert_contains(&bind("aditor").await, r#"there is no role "aditor""#);
    assert_eq!([bind("auditor").await, bind("${value.team}").await], ["", ""]);
}

#[tokio::test]
async fn the_start_of_an_id_is_enough() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let secret = server.token_with("").await;
    let own = Answer::of(server.request_as(&secret, Method::GET, "/v1/acl/token/self")).await.ok();
    let id = own["AccessorID"].as_str().unwrap();
    for prefix in [&id[..8], &id[..13].to_uppercase()] {
        assert_eq!(json_of(&server, &["acl", "token", "info", prefix]).await["AccessorID"], id);
    }
    // A client token may not list tokens, but may read itself.
    let as_client = run(server.command(&["acl", "token", "info", &id[..8]]).env("ANNALS_TOKEN", &secret), b"").await;
    assert_contains(&as_client.ok(), id);
    server.run(&["acl", "token", "delete", &id[..3]]).await.failed();
    server.run(&["acl", "token", "delete", &id[..8]]).await.ok();
    assert_contains(&server.run(&["acl", "token", "info", &id[..8]]).await.failed(), "no ID starts with these digits");

    // A policy's name is never a prefix.
    server.run(&["acl", "policy", "apply", "cafe-1", "-"]).await.ok();
    assert_contains(&server.run(&["acl", "policy", "info", "cafe"]).await.failed(), "not found");
    let role = json_of(&server, &["acl", "role", "apply", "r", "--policy=cafe-1"]).await;
    assert_eq!(json_of(&server, &["acl", "role", "info", &role["ID"].as_str().unwrap()[..8]]).await, role);

    let leader = server.get("/v1/operator/raft/configuration").await.ok()["Servers"][0]["ID"].take();
    let remove = async || server.run(&["operator", "remove-server", &leader.as_str().unwrap()[..8]]).await;
    until("it leads", async || server.get("/v1/operator/autopilot/health").await.text().contains(r#""Leader":true"#))
        .await;
    assert_contains(&remove().await.failed(), "holds the lease");
}

#[tokio::test]
async fn a_token_lists_its_own_policies() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let secret = server.token_with("").await;
    server.token_with("").await;
    let own = async || Answer::of(server.request_as(&secret, Method::GET, "/v1/acl/policy/self")).await.ok();
    let token = Answer::of(server.request_as(&secret, Method::GET, "/v1/acl/token/self")).await.ok();
    let listed = own().await;
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["Name"]), (1, &token["Policies"][0]));
    assert_eq!(server.get("/v1/acl/policy/self").await.ok().as_array().unwrap().len(), 2);

    // Release 0.1.0 could store a policy of that name.
    assert_contains(&server.run(&["acl", "policy", "apply", "self", "-"]).await.stderr, "hides the route");
    assert_eq!(server.get("/v1/acl/policy/self").await.ok()["Name"], "self");
    assert_eq!(own().await, listed);
    server.run(&["acl", "policy", "delete", "self"]).await.ok();
}

#[tokio::test]
async fn health_names_the_leader_and_the_voters() {
    let database = TestDatabase::new().await;
    let server = Server::listed(&database.url, &[]).await;
    let mut health = Value::Null;
    until("it leads", async || {
        health = server.get("/v1/operator/autopilot/health").await.text().parse().unwrap();
        health["Servers"][0]["Leader"] == true
    })
    .await;
    let id = &health["Servers"][0]["ID"];
    assert_eq!((&health["Leader"], &health["Voters"]), (id, &json!([id])));
}

#[tokio::test]
async fn a_token_name_format_names_the_tokens() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let issuer = Issuer::generate();
    let config = json!({"JWTValidationPubKeys": [issuer.public_pem], "ClaimMappings": {"sub": "user"}}).to_string();
    let apply = async |format: &str| {
        let mut command = server.command(&["acl", "auth-method", "apply", "sso", "-", "--token-name-format", format]);
        run(&mut command, config.as_bytes()).await
    };
    let login = async |user: &str| {
        let body = json!({"AuthMethodName": "sso", "LoginToken": issuer.sign(json!({"sub": user}))});
        server.post("/v1/acl/login", body.to_string()).await.ok()["Name"].take()
    };
    let applied = apply("${auth_method_type}/${ auth_method_name }: ${value.user}").await;
    assert!(applied.stderr.is_empty() && applied.stdout.contains("TokenNameFormat"), "{applied:?}");
    server.run(&["acl", "binding-rule", "create", "sso", "management"]).await.ok();
    assert_eq!(login("Ann ${value.user}").await, "JWT/sso: Ann ${value.user}");
    assert_eq!(login(&"é".repeat(999)).await.as_str().unwrap().chars().count(), 256);

    assert_contains(&apply("${value.usr}").await.stderr, r#""${value.usr}" is left as it is"#);
    assert_eq!(login("Ann").await, "${value.usr}");
}

#[tokio::test]
async fn a_field_is_kept_or_its_loss_is_told() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let scheduler = "/v1/operator/scheduler/configuration";
    let set = json_of(&server, &["operator", "scheduler", "set", "NodeLimitForFeasibilityChecks=50"]).await;
    assert_eq!(set["NodeLimitForFeasibilityChecks"], 50);
    assert_eq!(warnings(&server.post(scheduler, set.to_string()).await), [""; 0]);
    assert_eq!(server.get(scheduler).await.ok()["SchedulerConfig"]["NodeLimitForFeasibilityChecks"], 50);

    let unset = json!({"Name": "p", "Rules": "namespace {}", "JobACL": {"Namespace": "", "JobID": ""}, "Later": 0, "Hash": "AA=="});
    assert_eq!(warnings(&server.post("/v1/acl/policy/p", unset.to_string()).await), [""; 0]);
    for (route, body, field) in [
        (scheduler, json!({"PreemptionConfig": {"BatchEnabled": true}}), "BatchEnabled"),
        ("/v1/operator/autopilot/configuration", json!({"MinQuorom": 2}), "MinQuorom"),
        ("/v1/acl/policy/p", json!({"Name": "p", "Rules": "namespace {}", "JobACL": {"JobID": "web"}}), "JobACL"),
        ("/v1/acl/role", json!({"Name": "r", "Policies": [{"Name": "p", "ID": "1"}]}), "ID"),
        ("/v1/acl/token", json!({"Type": "management", "SecretID": "hunter2"}), "SecretID"),
    ] {
        let expected = format!("ignored: the field {field:?} is not stored, and has no effect in annals");
        assert_eq!(warnings(&server.post(route, body.to_string()).await), [expected]);
    }
}

/// `docs/reference/filters.md` lists these.
#[tokio::test]
async fn each_of_nomads_tests_on_a_missing_key_can_be_written() {
    let (server, _database) = Server::fresh().await;
    for (key, meta) in
        [("missing", json!({})), ("empty", json!({"k": ""})), ("v", json!({"k": "v"})), ("w", json!({"k": "w"}))]
    {
        server.append(json!({"Topic": "T", "Key": key, "Payload": {"Meta": meta}}).to_string()).await;
    }
    let matching = async |filter: &str| {
        let filter = filter.replace('F', "Payload.Meta.k");
        let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("filter", &filter).finish();
        keys(&server.replay(&query).await).join(" ")
    };
    for (nomads, present, rewritten) in [
        ("F != v", "empty w", "not F == v"),
        ("v not in F", "empty w", "not v in F"),
        ("F not contains v", "empty w", "not F contains v"),
        ("F not matches v", "empty w", "not F matches v"),
        ("F is empty", "empty", "not F is not empty"),
    ] {
        assert_eq!(matching(nomads).await, present);
        assert_eq!(matching(rewritten).await, format!("missing {present}"));
    }
}

#[tokio::test]
async fn the_openapi_document_names_each_operation_once_and_describes_the_answers() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let document = server.get("/v1/openapi.json").await.ok();
    let mut ids = HashSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{method} {path}");
            let answer = &operation["responses"]["200"];
            assert!(
                !path.starts_with("/v1/operator/") || method == "delete" || answer["content"].is_object(),
                "{path}"
            );
        }
    }
    let header = &document["paths"]["/v1/acl/token"]["put"]["responses"]["200"]["headers"]["Annals-Warnings"];
    let header = document.pointer(&header["$ref"].as_str().unwrap()[1..]).unwrap();
    assert_eq!(header["content"]["application/json"]["schema"]["items"]["$ref"], "#/components/schemas/Warning");
}

#[tokio::test]
async fn a_token_that_may_read_every_namespace_is_not_warned_of_missing_rights() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.append(r#"{"Topic":"Job","Namespace":"a","Key":"web"}"#).await;
    for (more, is_warned) in [
        ("", false),
        (r#"namespace "a*" { policy = "write" }"#, false),
        (r#"namespace "b" { capabilities = ["list-jobs"] }"#, true),
        (r#"namespace "b" { policy = "deny" }"#, true),
    ] {
        let rules = format!(r#"namespace "*" {{ policy = "read" }} kubernetes "*" {{ policy = "read" }} {more}"#);
        let token = server.token_with(&rules).await;
        let answer = Answer::of(server.request_as(&token, Method::GET, "/v1/state?topic=Job&namespace=*")).await;
        assert_eq!(answer.ok().to_string().contains("missing_rights"), is_warned, "{more}");
    }
}
