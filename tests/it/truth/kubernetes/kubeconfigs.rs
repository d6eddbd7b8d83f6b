//! `peers/kubeconfigs.rs` has those that need TLS, and compares with kubectl.

use super::scripted::{ScriptedKubernetes, TOKEN, following, until_objects};
use crate::support::*;
use crate::truth::input;

/// A sample file, with this cluster's address.
fn sample(cluster: &ScriptedKubernetes, name: &str) -> String {
    let text = std::fs::read_to_string(input(&format!("kubeconfig-{name}.yaml"))).unwrap();
    text.replace("https://127.0.0.1:26100", &cluster.url)
}

fn config(cluster: &ScriptedKubernetes, kubeconfig: &str) -> String {
    cluster.config_with(&write_file(&cluster.folder, "kubeconfig", kubeconfig), &["Pod"])
}

#[tokio::test]
async fn what_kubectl_takes_is_taken() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    let plain = sample(&cluster, "empty-fields");
    let with_user = |fields: &str| plain.replace("    token: test-token\n", &format!("{fields}\n"));
    let credential = format!(r#"{{"kind": "ExecCredential", "status": {{"token": "{TOKEN}"}}}}"#);
    let exec =
        format!("{{command: echo, args: ['{credential}'], env: null, interactiveMode: '', provideClusterInfo: null}}");
    for kubeconfig in [
        plain.clone(),
        sample(&cluster, "wrapped-base64"),
        with_user(
            "    token: |\n      test-token\n    tokenFile: ''\n    username: ''\n    password: ''\n    client-key: ''\n    as: ''",
        ),
        with_user("    token: old\n    token: test-token\n    exec: null\n    extensions: [{name: a}]"),
        with_user(&format!("    token: ''\n    exec: {exec}")),
        plain.replace("insecure-skip-tls-verify: true", "certificate-authority-data: ''"),
        plain.replace("contexts:\n", "contexts:\n- {name: empty, context: {}}\n- context:\n").replace(": u", ": 007"),
    ] {
        following(&database, &config(&cluster, &kubeconfig)).await.stop().await;
    }

    let (places, users) = plain.split_at(plain.find("users:").unwrap());
    let files = [("places", places), ("users", users)].map(|(name, text)| write_file(&cluster.folder, name, text));
    let as_in_the_variable = format!("{}:/no/such/file:{}", files[0], files[1]);
    following(&database, &cluster.config_with(&as_in_the_variable, &["Pod"])).await.stop().await;

    cluster.require_token(None);
    following(&database, &config(&cluster, &plain.replace("http://", ""))).await;
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_is_read_again() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    let name = "kubeconfig-token-file.token";
    std::fs::copy(input(name), cluster.folder.path().join(name)).unwrap();
    let server = following(&database, &config(&cluster, &sample(&cluster, "token-file"))).await;
    write_file(&cluster.folder, name, "\u{feff}renewed\r\n");
    cluster.require_token(Some("renewed"));
    cluster.create("v1", "Pod", "p");
    until_objects(&server, "Pod", "p").await;
    assert!(!server.log().contains("interrupted"), "{}", server.log());
}

#[tokio::test]
async fn what_cannot_work_is_named_with_the_way_out() {
    let (cluster, database) = tokio::join!(ScriptedKubernetes::start(), TestDatabase::new());
    let plain = sample(&cluster, "empty-fields");
    for (from, to, cause) in [
        ("current-context: c", "current-context: ''", r#"has no current-context: choose among "c""#),
        ("current-context: c", "current-context: prod", r#"has no context "prod""#),
        ("    token:", "\ttoken:", "indent it with spaces"),
        ("kind: ", "kind:\u{a0}", "no-break spaces"),
        ("cluster: c,", "cluster: gone,", r#"has no cluster "gone""#),
        ("token: test-token", "exec: {interactiveMode: hunter2}", "exec.interactiveMode is not valid"),
    ] {
        let flag = config(&cluster, &plain.replace(from, to));
        let error = run(&mut annals(&["serve", "--database-url", database.url.as_str(), &flag]), b"").await.failed();
        assert_contains(&error, cause);
        assert!(!error.contains("hunter2"), "{error}");
    }
    for (user, cause) in [
        ("tokenFile: missing", "cannot read the tokenFile"),
        ("exec: {command: no-such-login, installHint: See the wiki}", "no-such-login: No such file"),
        ("auth-provider: {name: azure}", "log in with exec or a token"),
        ("client-key-data: aHVudGVyMg==", "give both client-certificate and client-key"),
    ] {
        let flag = config(&cluster, &plain.replace("token: test-token", user));
        let mut server = Server::listed(&database.url, &[&flag]).await;
        server.until_source("k8s", "LastError", |it| it.as_str().is_some_and(|it| it.contains(cause))).await;
        server.stop().await;
    }
}
