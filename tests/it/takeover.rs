//! Runs whose leader dies, freezes or loses its database.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// A phase that adds its name to the file `trace`, and then waits for the file `go`, unless it is `quick`.
fn phase(shelved: &Shelved, name: &str) -> Value {
    let script = r#"cd "$1"; echo "$2" >> trace; until [ "$2" = quick ] || [ -e go ]; do sleep 0.05; done"#;
    json!({"name": name, "func": "Exec", "args": {"command": ["sh", "-c", script, "sh", shelved.root(), name]}})
}

async fn until_trace(shelved: &Shelved, expected: &str) {
    let read = || std::fs::read_to_string(shelved.root().join("trace")).unwrap_or_default();
    until(expected, async || read().split_whitespace().count() >= expected.split(' ').count()).await;
    assert_eq!(read().split_whitespace().collect::<Vec<_>>().join(" "), expected);
}

fn release(shelved: &Shelved) {
    std::fs::write(shelved.root().join("go"), "").unwrap();
}

#[tokio::test]
async fn an_unsafe_phase_fails_and_its_clean_up_outlasts_two_leaders() {
    let (mut first, shelved) = Shelved::start(&["--allow-exec"]).await;
    let mut second = shelved.server(&["--allow-exec"]).await;
    let action =
        json!({"phases": [phase(&shelved, "work"), phase(&shelved, "later")], "deferPhase": phase(&shelved, "clean")});
    first.apply(&blueprint(action)).await.ok();
    first.apply("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: v}}").await.ok();
    first.act("b a --detach --name=r --secret x=s").await;
    until_trace(&shelved, "work").await;
    // None of this, nor the loss of the Secret, may keep the clean-up from running.
    first.run(&["delete", "Blueprint/b"]).await.ok();
    first.complete("log prune -o olderThan=0s").await;
    first.kill().await;
    until_trace(&shelved, "work clean").await;
    second.run(&["delete", "Secret/s"]).await.ok();
    second.stop().await;
    let third = shelved.server(&["--allow-exec"]).await;
    until_trace(&shelved, "work clean clean").await;

    release(&shelved);
    let status = third.until_ended("r").await;
    assert_eq!(phases(&status), ["failed/1", "pending/0", "complete/2"]);
    assert_contains(status["error"]["message"].as_str().unwrap(), "Exec is not safe to repeat");
    assert_eq!(shelved.database.objects_of("RunPlan").await, 0);
}

#[tokio::test]
async fn a_safe_phase_is_repeated_and_a_leader_that_thaws_starts_nothing() {
    let (first, shelved) = Shelved::start(&["--allow-exec"]).await;
    let (second, mut work) = (shelved.server(&["--allow-exec"]).await, phase(&shelved, "work"));
    work["args"]["repeatable"] = true.into();
    first.apply(&blueprint(json!({"phases": [phase(&shelved, "quick"), work, phase(&shelved, "last")]}))).await.ok();
    first.act("b a --detach --name=r").await;
    until_trace(&shelved, "quick work").await;
    first.signal(Signal::STOP);
    until_trace(&shelved, "quick work work").await;
    release(&shelved);
    let status = second.until_ended("r").await;
    assert_eq!(phases(&status), ["complete/1", "complete/2", "complete/1"]);

    first.signal(Signal::CONT);
    first.until_metric("annals_leader", 0.0).await;
    until_trace(&shelved, "quick work work last").await;
    assert_eq!(first.until_ended("r").await, status);
}

#[tokio::test]
async fn a_run_outlasts_the_databases_absence() {
    let (mut setup, shelved) = Shelved::start(&[]).await;
    setup.stop().await;
    let proxy = Proxy::before(&shelved.database.url).await;
    let server = Server::on(&proxy.url, &["--allow-exec"]).await;
    server.apply(&blueprint(json!({"phases": [phase(&shelved, "work"), phase(&shelved, "next")]}))).await.ok();
    server.act("b a --detach --name=r").await;
    until_trace(&shelved, "work").await;
    proxy.set(Fault::Down);
    release(&shelved);
    server.until_health(503).await;
    proxy.set(Fault::None);
    until_trace(&shelved, "work next").await;
    assert_eq!(phases(&server.until_ended("r").await), ["complete/1", "complete/1"]);
}
