//! What a caller must not be able to do.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// A guarded server with the auth method `sso`, which maps the claims `team`, `roles` and `groups`.
pub(super) async fn with_login(database: &TestDatabase, issuer: &Issuer) -> Server {
    let server = Server::guarded(&database.url).await;
    let config = json!({
        "JWTValidationPubKeys": [issuer.public_pem],
        "ClaimMappings": {"team": "team", "roles": "roles", "title": "roles"}, "ListClaimMappings": {"groups": "groups"},
    });
    let method = json!({"Name": "sso", "Type": "JWT", "TokenLocality": "local", "MaxTokenTTL": "1h", "Config": config});
    server.post("/v1/acl/auth-method", method.to_string()).await.ok();
    server
}

pub(super) async fn bind(server: &Server, selector: &str, kind: &str, name: &str) {
    let rule = json!({"AuthMethod": "sso", "Selector": selector, "BindType": kind, "BindName": name});
    server.post("/v1/acl/binding-rule", rule.to_string()).await.ok();
}

pub(super) async fn login(server: &Server, issuer: &Issuer, claims: Value) -> Answer {
    let body = json!({"AuthMethodName": "sso", "LoginToken": issuer.sign(claims)});
    Answer::of(server.request_as("", Method::POST, "/v1/acl/login").json(&body)).await
}

async fn put_policy(server: &Server, name: &str, rules: &str) -> Answer {
    server.post(&format!("/v1/acl/policy/{name}"), json!({"Name": name, "Rules": rules}).to_string()).await
}

async fn get_as(server: &Server, token: &str, path: &str) -> Answer {
    Answer::of(server.request_as(token, Method::GET, path)).await
}

#[tokio::test]
async fn a_claim_of_another_shape_than_its_mapping_refuses_the_login() {
    let database = TestDatabase::new().await;
    let issuer = Issuer::generate();
    let server = with_login(&database, &issuer).await;
    bind(&server, r#""contractor" not in value.roles and "contractor" not in list.groups"#, "management", "").await;

    for (claims, cause) in [
        (json!({"roles": ["contractor"]}), "\"roles\" is a list or an object"),
        (json!({"roles": {"contractor": true}}), "\"roles\" is a list or an object"),
        (json!({"roles": []}), "\"roles\" is a list or an object"),
        (json!({"groups": {"contractor": true}}), "\"groups\" holds an object"),
        (json!({"groups": ["staff", ["contractor"]]}), "\"groups\" holds an object"),
        (json!({"groups": [{"name": "contractor"}]}), "\"groups\" holds an object"),
        (json!({"padding": "x".repeat(300_000)}), "limit of 256 KiB"),
    ] {
        login(&server, &issuer, claims).await.refused(401, cause);
    }
    // The claim `title` is mapped to the same name, and is absent.
    login(&server, &issuer, json!({"roles": "contractor"})).await.refused(400, "no role or policy bindings matched");
    assert_eq!(database.objects_of("ACLToken").await, 1);

    for claims in [json!({"roles": null, "unmapped": [{}]}), json!({"roles": 7, "groups": ["staff", 1, true, null]})] {
        assert_eq!(login(&server, &issuer, claims).await.ok()["Type"], "management");
    }
}

#[tokio::test]
async fn a_bind_name_gets_values_in_lower_case_and_cannot_grow_past_a_name() {
    let database = TestDatabase::new().await;
    let issuer = Issuer::generate();
    let server = with_login(&database, &issuer).await;
    for name in ["Team-desk", "Team-DESK"] {
        assert_eq!(put_policy(&server, name, "").await.status, 200);
    }
    bind(&server, r#"value.team != "desk""#, "policy", "Team-${value.team}").await;
    assert_eq!(login(&server, &issuer, json!({"team": "DESK"})).await.ok()["Policies"], json!(["Team-desk"]));
    // Unicode lowers the Kelvin sign to a k.
    login(&server, &issuer, json!({"team": "DES\u{212a}"})).await.refused(400, "no role or policy");

    // Filled in, this would take 6 GB.
    bind(&server, "", "policy", &"${value.roles}".repeat(60_000)).await;
    let token = login(&server, &issuer, json!({"team": "Desk", "roles": "x".repeat(100_000)})).await.ok();
    assert_eq!(token["Policies"], json!(["Team-desk"]));
}

#[tokio::test]
async fn policies_are_bounded_in_depth_and_in_the_work_for_each_event() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let nested = |open: &str, close: &str, levels| format!("{}1{}", open.repeat(levels), close.repeat(levels));
    // The quote in `"a=` can hide what follows from a check that takes it for a quoted name.
    let hidden = |value: String| format!("x = [\"a=\", {value}, \"\"]");
    for rules in [
        format!("x = {}a = 1", "-".repeat(60_000)),
        format!("x = 1{}", "/1".repeat(30_000)),
        format!("x = {}", nested("f(", ")", 16)),
        format!("x = {}", nested("{(", ")=1}", 8)),
        hidden(nested("(", ")", 30_000)),
        hidden(nested("[", "]", 60)),
        hidden(nested("f(", "", 60)),
        hidden(nested("{a:", "}", 60)),
        hidden(nested("{(", "):1}", 30)),
        hidden(nested("a[", "]", 60)),
        hidden(nested("!", "", 30)),
        hidden(nested("[for a in ", ":1]", 60)),
        hidden(nested("1?", ":1", 60)),
        hidden(nested("<<E\n${", "}\nE\n", 30)),
    ] {
        put_policy(&server, "deep", &rules).await.refused(400, "failed to parse rules");
    }

    let patterns =
        |start: &str| String::from_iter((0..1500).map(|n| format!("topic \"{start}*{n}*\" {{policy=\"read\"}}\n")));
    for name in ["a", "b", "c", "d"] {
        assert_eq!(put_policy(&server, name, &patterns(name)).await.status, 200);
    }
    let read_with = async |policies: &[&str]| {
        let token =
            server.post("/v1/acl/token", json!({"Type": "client", "Policies": policies}).to_string()).await.ok();
        get_as(&server, token["SecretID"].as_str().unwrap(), "/v1/events?topic=c-1499").await
    };
    read_with(&["a", "b", "c"]).await.ok();
    read_with(&["a", "b", "c", "d"]).await.refused(403, "12000 stars, and the limits are 100000 and 10000");
}

#[tokio::test]
async fn a_topic_rule_does_not_show_what_a_consumer_rule_guards() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.put("/v1/consumers/open?topic=ShownFilter").await.ok();
    server.put("/v1/consumers/closed?topic=HiddenFilter").await.ok();
    server.post("/v1/events?source=kafka", r#"{"Topic":"Consumer","Key":"lagging"}"#).await.ok();
    let topics = r#"topic "*" { policy = "read" }"#;
    let denied = server.token_with(&format!(r#"{topics} consumer "*" {{ policy = "deny" }}"#)).await;
    let ungranted = server.token_with(topics).await;
    let partial = server.token_with(&format!(r#"{topics} consumer "op*" {{ policy = "write" }}"#)).await;

    for path in [
        "/v1/event/stream?follow=false&source=*",
        "/v1/events?source=*&topic=Consumer",
        "/v1/timeline?source=*",
        "/v1/state?topic=Consumer",
        "/v1/history?topic=Consumer&key=closed",
    ] {
        assert_contains(server.get(path).await.text(), "closed");
        for token in [&denied, &ungranted, &partial] {
            let answer = get_as(&server, token, path).await;
            let is_shown = answer.status == 200 && answer.text().contains("closed");
            assert!(!is_shown && !answer.text().contains("HiddenFilter"), "{path}: {}", answer.text());
            assert_eq!(answer.text().contains("lagging"), !path.contains("history"), "{path}: {}", answer.text());
        }
    }
    for path in
        ["/v1/events?source=annals&topic=Consumer", "/v1/state?topic=Consumer", "/v1/history?topic=Consumer&key=open"]
    {
        assert_contains(get_as(&server, &partial, path).await.text(), "ShownFilter");
    }
    get_as(&server, &denied, "/v1/events?source=annals&topic=Consumer").await.refused(403, "in the source annals");

    // Nor can a consumer of its own fetch them.
    let request = |method, path| Answer::of(server.request_as(&partial, method, path));
    request(Method::PUT, "/v1/consumers/opportunist?source=annals&after=0").await.ok();
    let page = request(Method::POST, "/v1/consumers/opportunist/fetch?reader=a").await;
    assert!(page.text().contains("ShownFilter") && !page.text().contains("HiddenFilter"), "{}", page.text());
}

#[tokio::test]
async fn no_event_of_the_servers_own_is_read_with_a_topic_rule_alone() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.put("/v1/consumers/audit").await.ok();
    server.post("/v1/views/nomad/rebuild", "").await.ok();
    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=spread"]).await.ok();
    server.complete("log prune -o through=1").await;
    let topics = r#"topic "*" { policy = "read" }"#;
    let topics_of = async |rules: &str| {
        let answer =
            get_as(&server, &server.token_with(rules).await, "/v1/event/stream?follow=false&source=*&namespace=*")
                .await;
        assert_eq!(answer.status, 200, "{}", answer.text());
        let frames = frames(answer.text());
        let mut topics =
            Vec::from_iter(frames.iter().flat_map(events).map(|it| it["Topic"].as_str().unwrap().to_owned()));
        topics.retain(|topic| topic != "Member" || !rules.contains("operator"));
        topics.sort();
        topics.dedup();
        topics
    };
    assert_eq!(topics_of(topics).await, [""; 0]);
    assert_eq!(
        topics_of(&format!(r#"{topics} operator {{ policy = "read" }}"#)).await,
        ["Operator", "Projection", "Retention"]
    );
}

#[tokio::test]
async fn a_kind_that_is_almost_built_in_is_refused_and_what_was_stored_can_be_deleted() {
    let (server, database) = Server::fresh().await;
    let manifest = |version: &str, kind: &str, rest: &str| {
        format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: db}}, {rest}}}")
    };
    let values = "data: {password: aHVudGVyMg==}";
    let item = format!("items: [{}]", manifest("v1", "Secret", values));
    for (version, kind, rest, cause) in [
        ("v1", "SECRET", "stringData: {password: hunter2}", "write Secret"),
        ("v1", "Secrets", values, "write Secret"),
        ("example.com/v1", "SeCrEtS", values, "write Secret"),
        ("v1", "secret", values, "write Secret"),
        ("v1", "Secert", "stringData: {password: hunter2}", "only a Secret has stringData"),
        ("v1", "LIST", &item, "among its items"),
        ("v1", "Secretlist", "items: [{data: {password: aHVudGVyMg==}}]", "among its items"),
        ("v1", "Configmap", values, "write ConfigMap"),
        ("cr.kanister.io/v1alpha1", "BluePrint", "", "write Blueprint"),
        ("cr.kanister.io/v1alpha1", "Actionset", "", "write ActionSet"),
        ("cr.kanister.io/v1alpha1", "Profiles", "", "write Profile"),
        ("annals/v1", "SCHEDULE", "", "write Schedule"),
        ("annals/v1", "Sinks", "", "write Sink"),
        ("annals/v1", "Applyset", "", "write ApplySet"),
    ] {
        let error = server.apply(&manifest(version, kind, rest)).await.failed();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{kind}: {error}");
    }
    assert_eq!(database.log_rows().await, 0);
    for (version, kind) in [("example.com/v1", "Profiles"), ("v1", "SecretStore"), ("bitnami.com/v1", "SealedSecret")] {
        server.apply(&manifest(version, kind, "spec: {}")).await.ok();
    }

    let stored =
        r#"{"apiVersion":"v1","kind":"SECRET","metadata":{"name":"db","namespace":"default"},"stringData":{"a":"b"}}"#;
    database
        .execute(&format!(
            "INSERT INTO annals.objects VALUES ('Resource/SECRET', 'default', 'db', 1, 1, 1, '{stored}')"
        ))
        .await;
    assert_eq!(server.get("/v1/resources/default/SECRET/db").await.ok()["stringData"]["a"], "b");
    assert_eq!(server.resources("SECRET").await.len(), 1);
    assert_contains(&run(&mut server.command(&["delete", "-f", "-"]), stored.as_bytes()).await.ok(), "deleted");
    assert_eq!(database.objects_of("Resource/SECRET").await, 0);
}

#[tokio::test]
async fn the_old_values_of_a_secret_expire_with_their_versions() {
    let (server, shelved) = Shelved::start(&[]).await;
    let apply = async |name: &str, values: &str| {
        server
            .apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, stringData: {values}}}"))
            .await
            .ok();
        let secret = server.get(&format!("/v1/resources/default/Secret/{name}")).await.ok();
        secret["metadata"]["resourceVersion"].as_str().unwrap().to_owned()
    };
    let reveal = async |path: &str| server.get(&format!("/v1/resources/default/Secret/{path}reveal=true")).await;
    let values = async || shelved.database.objects_of("SecretValue").await;
    apply("key", "{steady: s, rotated: a}").await;
    apply("gone", "{only: g}").await;
    let snapshot = shelved.folder.path().join("a.snap").to_str().unwrap().to_owned();
    server.run(&["snapshot", "save", &snapshot]).await.ok();
    server.run(&["delete", "Secret/gone"]).await.ok();
    let at_floor = apply("key", "{rotated: b}").await;
    let floor = position(server.replay("namespace=*").await.last().unwrap());
    let above = apply("key", "{rotated: c}").await;
    apply("key", "{rotated: d}").await;
    assert_eq!(values().await, 6);

    server.complete(&format!("log prune -o through={floor}")).await;
    until("a and g have expired", async || values().await == 4).await;
    for (path, rotated) in [(format!("key?version={at_floor}&"), "Yg=="), (format!("key?version={above}&"), "Yw==")] {
        assert_eq!(reveal(&path).await.ok()["data"], json!({"steady": "cw==", "rotated": rotated}));
    }
    let head = position(server.replay("namespace=*").await.last().unwrap());
    server.complete(&format!("log prune -o through={head}")).await;
    until("b and c have expired", async || values().await == 2).await;
    assert_eq!(reveal("key?").await.ok()["data"], json!({"steady": "cw==", "rotated": "ZA=="}));

    assert_contains(&server.run(&["snapshot", "restore", &snapshot]).await.ok(), "all history is kept");
    assert_eq!(reveal("key?").await.ok()["data"], json!({"steady": "cw==", "rotated": "YQ=="}));
    assert_eq!(reveal("gone?").await.ok()["data"], json!({"only": "Zw=="}));
}

#[tokio::test]
async fn a_damaged_object_is_the_servers_fault_and_is_named() {
    let database = TestDatabase::new().await;
    let folder = open_temp_dir();
    let mut server = Server::on(&database.url, &["--acl", &master_key(&folder, "1")]).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    let web = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}}).to_string();
    server.post("/v1/resources", web.clone()).await.ok();
    let set = async |condition: &str, assignment: &str| {
        database.execute(&format!("UPDATE annals.objects SET {assignment} WHERE {condition}")).await;
    };
    for value in ["{\"apiV", "[]", r#"{"metadata":{}}"#, &web.replace("web", "other")] {
        set("name = 'web'", &format!("value = '{value}'")).await;
        for answer in [
            server.get("/v1/resources/default/ConfigMap/web").await,
            server.get("/v1/resources").await,
            server.get("/v1/resources?labels=!app").await,
            server.post("/v1/resources", web.clone()).await,
        ] {
            answer.refused(500, "ConfigMap default/web: the stored object is damaged");
        }
    }

    server.apply("{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {a: b}}").await.ok();
    set("kind = 'SecretValue'", "private = private || 'x'").await;
    let reveal = async || server.get("/v1/resources/default/Secret/key?reveal=true").await;
    reveal().await.refused(500, "Secret default/key: data.a: the stored value is damaged");
    database.delete_objects_of("SecretValue").await;
    reveal().await.refused(500, "Secret default/key: data.a: the stored value is damaged");

    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=spread"]).await.ok();
    set("kind = 'Operator'", "value = 'x'").await;
    server.get("/v1/operator/scheduler/configuration").await.refused(500, "the stored object is damaged");

    // A policy that cannot be read may hold a deny, so nobody gets in until it is mended.
    assert_eq!(put_policy(&server, "audit", "").await.status, 200);
    let sound = database.object_value("audit").await;
    set("name = 'version'", "value = '{}'").await;
    for value in ["{", r#"{"Name":"audit","Rules":"node {"}"#] {
        set("name = 'audit'", &format!("value = '{value}'")).await;
        server.get("/v1/status").await.refused(500, "ACLPolicy audit: the stored object is damaged");
    }
    set("name = 'audit'", &format!("value = '{sound}'")).await;
    server.get("/v1/acl/policy/audit").await.ok();
}
