//! Trading a JWT for a token.

use serde_json::{Value, json};

use crate::support::*;

async fn with_method(database: &TestDatabase, config: Value) -> Server {
    let server = Server::guarded(&database.url).await;
    run(&mut server.command(&["acl", "auth-method", "apply", "sso", "-", "--ttl=10m"]), config.to_string().as_bytes())
        .await
        .ok();
    server
}

async fn bind(server: &Server, arguments: &[&str]) {
    server.run(&[&["acl", "binding-rule", "create", "sso"], arguments].concat()).await.ok();
}

async fn login(server: &Server, jwt: &str) -> Answer {
    let request = server.request_as("", reqwest::Method::PUT, "/v1/acl/login");
    Answer::of(request.json(&json!({"AuthMethodName": "sso", "LoginToken": jwt}))).await
}

#[tokio::test]
async fn claims_earn_roles_and_policies_by_the_binding_rules() {
    let (database, issuer) = (TestDatabase::new().await, Issuer::generate());
    let config = json!({
        "JWTValidationPubKeys": [Issuer::generate().public_pem, issuer.public_pem], "BoundAudiences": ["annals"], "BoundIssuer": ["us"],
        "ClaimMappings": {"/org/team": "team"}, "ListClaimMappings": {"groups": "groups"},
    });
    let server = with_method(&database, config).await;
    run(&mut server.command(&["acl", "policy", "apply", "team-sre", "-"]), b"").await.ok();
    server.run(&["acl", "role", "apply", "oncall", "--policy=team-sre"]).await.ok();
    bind(&server, &["policy", "team-${value.team}"]).await;
    bind(&server, &["role", "oncall", r#"--selector=value.team == "sre" and "pager" in list.groups"#]).await;
    bind(&server, &["management", "--selector=root in list.groups"]).await;
    let jwt = |more: Value| {
        let mut claims = json!({"aud": ["other", "annals"], "iss": "us", "org": {"team": "sre"}});
        claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        issuer.sign(claims)
    };

    let token = login(&server, &jwt(json!({"groups": ["pager"]}))).await.ok();
    assert_eq!(
        [&token["Name"], &token["ExpirationTTL"], &token["Policies"][0], &token["Roles"][0]["Name"]],
        ["JWT-sso", "10m0s", "team-sre", "oncall"]
    );
    assert_eq!(login(&server, &jwt(json!({}))).await.ok()["Roles"], json!([]));
    assert_eq!(login(&server, &jwt(json!({"groups": "root"}))).await.ok()["Type"], "management");
    login(&server, &jwt(json!({"org": {"team": "web"}}))).await.refused(400, "no role or policy bindings matched");

    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", jwt(json!({})).split('.').nth(1).unwrap());
    for (jwt, cause) in [
        (jwt(json!({"exp": 1_000_000_000})), "token is expired"),
        (jwt(json!({"exp": null})), "it has no exp"),
        (jwt(json!({"nbf": 9_000_000_000_u64})), "not valid yet"),
        (jwt(json!({"aud": "other"})), "invalid audience"),
        (jwt(json!({"iss": "them"})), "invalid issuer"),
        (Issuer::generate().sign(json!({"aud": "annals", "iss": "us"})), "no key of the auth method"),
        (unsigned, "no key of the auth method"),
        ("a.b.c".to_owned(), "not a signed JWT"),
    ] {
        login(&server, &jwt).await.refused(401, cause);
    }
    server.run(&["acl", "auth-method", "delete", "sso"]).await.ok();
    assert_eq!(server.get("/v1/acl/binding-rules").await.ok(), json!([]));
}

#[tokio::test]
async fn keys_come_from_a_jwks_or_by_discovery_and_can_rotate() {
    let provider = ScriptedNomad::start().await;
    let (base, keys) = (format!("{}/v1", provider.url), format!("{}/v1/keys", provider.url));
    provider.set(".well-known/openid-configuration", 0, json!({"issuer": base, "jwks_uri": keys}));
    for config in [json!({"JWKSURL": keys}), json!({"OIDCDiscoveryURL": base})] {
        let (database, old, new) = (TestDatabase::new().await, Issuer::generate(), Issuer::generate());
        let server = with_method(&database, config.clone()).await;
        bind(&server, &["management"]).await;
        provider.set("keys", 0, old.jwks());
        login(&server, &old.sign(json!({"iss": base}))).await.ok();
        let foreign = login(&server, &old.sign(json!({"iss": "another"}))).await;
        assert_eq!(foreign.status, if config["JWKSURL"].is_null() { 401 } else { 200 });

        provider.set("keys", 0, new.jwks());
        until("the new key is known", async || login(&server, &new.sign(json!({"iss": base}))).await.status == 200)
            .await;
        assert_eq!(login(&server, &old.sign(json!({"iss": base}))).await.status, 401);
    }
}

/// OpenSSL made the keys and signed the tokens, which last until 2100.
#[tokio::test]
async fn every_algorithm_verifies() {
    let (database, signed): (_, Value) =
        (TestDatabase::new().await, serde_json::from_str(include_str!("signed-jwts.json")).unwrap());
    let provider = ScriptedNomad::start().await;
    provider.set("keys", 0, signed["jwks"].clone());
    let server = with_method(&database, json!({"JWTValidationPubKeys": signed["pems"]})).await;
    bind(&server, &["management"]).await;
    let only_rs256 = json!({"JWKSURL": format!("{}/v1/keys", provider.url), "SigningAlgs": ["RS256"]});
    for (algorithm, jwt) in signed["tokens"].as_object().unwrap() {
        assert_eq!(login(&server, jwt.as_str().unwrap()).await.status, 200, "{algorithm}");
    }
    run(&mut server.command(&["acl", "auth-method", "apply", "sso", "-"]), only_rs256.to_string().as_bytes())
        .await
        .ok();
    for (algorithm, jwt) in signed["tokens"].as_object().unwrap() {
        assert_eq!(login(&server, jwt.as_str().unwrap()).await.status == 200, algorithm == "RS256", "{algorithm}");
    }
}
