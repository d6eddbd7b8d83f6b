//! A token for one namespace learns nothing of another.

use regex::Regex;
use reqwest::Method;
use serde_json::json;

use super::nomad::frame;
use super::{at, night, pod};
use crate::support::*;

const RULES: &str =
    r#"kubernetes "shop" { policy = "read" } namespace "default" { policy = "read" } node { policy = "read" }"#;

/// Two logs differ only in what other namespaces hold. Each answer to the token must be the same from both.
#[tokio::test]
async fn no_answer_depends_on_another_namespace() {
    let nomad = |namespace: &str, id: &str, index: u64| {
        let owned = json!({"Namespace": namespace, "JobID": id, "NodeID": "n", "DeploymentID": format!("d-{id}"), "EvalID": format!("e-{id}")});
        [
            frame(index, "Job", id, json!({"Namespace": namespace, "JobModifyIndex": index})),
            frame(index + 1, "Deployment", &format!("d-{id}"), owned.clone()),
            frame(index + 2, "Evaluation", &format!("e-{id}"), owned.clone()),
            frame(index + 3, "Allocation", &format!("a-{id}"), owned),
        ]
        .concat()
    };
    let is_shops = |line: &&str| line.contains(r#""Namespace":"shop""#);
    let (shop, others): (Vec<_>, Vec<_>) = night().leak().lines().partition(is_shops);
    let own = [shop.join("\n"), frame(1, "Node", "n", json!({"Namespace": ""})), nomad("default", "web", 2)].concat();
    let foreign = [others.join("\n"), nomad("bank", "vault", 10)].concat();

    let kubernetes = "apis api/v1 apis/example.com/v1 apis/example.com/v1/widgets api/v1/namespaces api/v1/namespaces/bank \
        api/v1/pods api/v1/pods?limit=1 api/v1/pods?fieldSelector=spec.nodeName=one api/v1/pods?fieldSelector=metadata.name=vault \
        api/v1/pods?fieldSelector=metadata.namespace=bank api/v1/namespaces/bank/pods api/v1/namespaces/bank/pods/vault \
        api/v1/events api/v1/pods?watch=true&timeoutSeconds=1";
    let nomads = "jobs?namespace=* jobs?namespace=bank job/vault?namespace=bank job/vault/versions?namespace=bank \
        job/vault/summary?namespace=bank job/vault/allocations?namespace=bank job/vault/deployment?namespace=bank \
        allocations?namespace=* allocation/a-vault? evaluations?namespace=* evaluation/e-vault? \
        evaluation/e-vault/allocations? deployments?namespace=* deployment/d-vault? deployment/allocations/d-vault? \
        node/n/allocations?";
    let ours = "recover?namespace=bank recover?namespace=bank&before_deletion=true recover?topic=Pod&key=vault \
        recover?topic=Job&key=vault recover?namespace=shop state?topic=Pod&deleted=true state?topic=Pod&fields=metadata.name=vault \
        describe?topic=Pod&key=vault&source=prod&at=2026-01-02";
    let mut paths = Vec::from_iter(ours.split_whitespace().map(|path| format!("/v1/{path}")));
    paths.extend(nomads.split_whitespace().map(|path| format!("/v1/{path}&region=east")));
    paths.extend(kubernetes.split_whitespace().map(|path| format!("/v1/kubernetes/prod/{}/{path}", at("02:30"))));
    paths.push(format!("/v1/kubernetes/prod/{},100000x/api/v1/pods?watch=true&timeoutSeconds=1", at("00:59")));

    // A position counts every event, as the status shows to any token.
    let positions = Regex::new(r#""(Position|continue)":[^,}]*"#).unwrap();
    let answers = async |events: String| {
        let database = TestDatabase::new().await;
        let server = Server::guarded(&database.url).await;
        server.append(events).await;
        let token = server.token_with(RULES).await;
        let mut answers = Vec::new();
        for path in &paths {
            let answer = Answer::of(server.request_as(&token, Method::GET, path)).await;
            let headers = ["warning", "annals-warnings", "x-nomad-index"]
                .map(|name| Vec::from_iter(answer.headers.get_all(name)));
            // How far a replay comes within its time is chance.
            let body = if path.contains("00x/") { &answer.text().contains("vault").to_string() } else { answer.text() };
            answers.push(format!("{path}: {} {headers:?} {}", answer.status, positions.replace_all(body, "")));
        }
        answers
    };
    let (alone, beside) = tokio::join!(answers(own.clone()), answers(own.clone() + &foreign));
    assert_eq!(alone.iter().zip(&beside).find(|(a, b)| a != b), None);
    let all = beside.concat();
    for word in [r#""name":"cart""#, r#""ID":"a-web""#, "403"] {
        assert_contains(&all, word);
    }
}

#[tokio::test]
async fn a_watch_sends_only_what_its_token_may_read_and_ends_with_the_token() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.append(pod("01:00", "Added", "bank/old", "a", "Running")).await;
    let token = server.token_with(RULES).await;
    let mut watch =
        Lines::of(server.request_as(&token, Method::GET, "/v1/kubernetes/prod/now/api/v1/pods?watch=true")).await;
    server
        .append(
            pod("02:00", "Added", "bank/vault", "a", "Running") + &pod("02:00", "Added", "shop/web", "a", "Running"),
        )
        .await;
    assert_contains(&watch.line().await.unwrap().unwrap(), r#""name":"web""#);

    let accessor =
        Answer::of(server.request_as(&token, Method::GET, "/v1/acl/token/self")).await.ok()["AccessorID"].take();
    assert_eq!(server.delete(&format!("/v1/acl/token/{}", accessor.as_str().unwrap())).await.status, 200);
    server.append(pod("03:00", "Added", "shop/late", "a", "Running")).await;
    let (rest, _) = watch.rest().await;
    assert!(rest.contains(r#""reason":"Forbidden""#) && !rest.contains("late"), "{rest}");
}
