//! Templates that cost too much, and events that are too much for a template.

use std::time::Duration;

use serde_json::{Value, json};

use super::{process_file, until_error, until_sink};
use crate::support::*;

fn chain() -> String {
    format!("{{{{ if false }}}}{}{{{{ end }}}}", "{{ else if false }}".repeat(3000))
}

fn doubling() -> String {
    "{{ $a := `x` }}".to_owned() + &"{{ $a = print $a $a }}".repeat(40)
}

fn calling_itself_twice() -> String {
    let call = "{{ template `f` slice . 1 }}";
    format!(
        "{{{{ define `f` }}}}{{{{ if . }}}}{call}{call}{{{{ end }}}}{{{{ end }}}}{{{{ template `f` `{}` }}}}",
        "x".repeat(60)
    )
}

fn verifying(path: &str) -> String {
    blueprint(json!({"phases": [{"name": "p", "func": "Verify", "args": {"path": path}}]}))
}

/// Waits until the server leaves the processor alone for most of half a second.
async fn until_resting(server: &Server) {
    let ticks = || {
        let stat = process_file(server, "stat");
        let fields = stat.rsplit(')').next().unwrap().split_whitespace();
        fields.skip(11).take(2).map(|it| it.parse::<u64>().unwrap()).sum::<u64>()
    };
    until("the server rests", async || {
        let before = ticks();
        tokio::time::sleep(Duration::from_millis(500)).await;
        ticks() - before < 3
    })
    .await;
}

#[tokio::test]
async fn a_template_that_would_overflow_the_stack_is_refused() {
    let (server, _database) = Server::fresh().await;
    let receiver = Receiver::start().await;
    for manifest in [receiver.sink("s", json!({"template": {"t": chain()}})), verifying(&chain())] {
        assert_contains(&server.apply(&manifest).await.failed(), "over 1000 of else if");
    }
    server.append(event("a")).await;
}

#[tokio::test]
async fn a_database_that_holds_such_templates_starts_and_names_the_limits() {
    let (mut server, database) = Server::fresh().await;
    let mut receiver = Receiver::start().await;
    for (name, template) in [("chain", "CHAIN"), ("doubling", "DOUBLING"), ("good", "{{ len .Events }}")] {
        server.apply(&receiver.sink(name, json!({"query": "topic=Other", "template": {"t": template}}))).await.ok();
    }
    server.apply(&verifying("CHAIN")).await.ok();
    server.stop().await;
    let (chain, doubling) = (chain(), doubling());
    let hostile = format!("replace(replace(value, 'CHAIN', '{chain}'), 'DOUBLING', '{doubling}')");
    database.execute(&format!("UPDATE annals.objects SET value = {hostile}")).await;

    let server = Server::on(&database.url, &[]).await;
    server.append(r#"{"Topic":"Other"}"#).await;
    assert_eq!(receiver.next().await.json(), json!({"t": "1"}));
    until_error(&server, "chain", "over 1000 of else if").await;
    until_error(&server, "doubling", "print works on over 4 MiB").await;
    assert_contains(&server.fail("b a").await, "over 1000 of else if");
}

#[tokio::test]
async fn a_sink_that_is_deleted_renders_no_more() {
    let (server, _database) = Server::fresh().await;
    let receiver = Receiver::start().await;
    server
        .apply(&receiver.sink("s", json!({"query": "topic=Test", "template": {"t": calling_itself_twice()}})))
        .await
        .ok();
    server.append(event("a")).await;
    until_error(&server, "s", "takes over 2000000 steps").await;
    server.run(&["delete", "Sink/s"]).await.ok();
    until_resting(&server).await;
}

#[tokio::test]
async fn a_run_fails_at_a_limit_and_stops_at_a_cancel() {
    let (server, _database) = Server::fresh().await;
    server.apply(&verifying(&doubling())).await.ok();
    assert_contains(&server.fail("b a").await, "print works on over 4 MiB");

    // Each of these is rendered before the first phase starts.
    let objects = json!({"o": {"kind": "ConfigMap", "name": calling_itself_twice()}});
    let phase = |number: u32| json!({"name": number.to_string(), "func": "Verify", "objects": objects});
    server.apply(&blueprint(json!({"phases": Vec::from_iter((0..100).map(phase))}))).await.ok();
    server.act("b a --detach --name=r").await;
    server.until_run("r", |status| status["state"] == "running").await;
    server.run(&["cancel", "r"]).await.ok();
    assert_contains(&server.until_ended("r").await["error"].to_string(), "the run was cancelled");
    until_resting(&server).await;
}

/// Each event becomes its key and 60 KB of spaces.
fn wordy() -> Value {
    json!({"query": "topic=Test", "after": 0, "template": {"t": "{{ range .Events }}{{ printf `%-60000s` .Key }}{{ end }}"}})
}

fn words(delivery: &Delivery) -> Vec<String> {
    delivery.json()["t"].as_str().unwrap().split_whitespace().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_backlog_that_renders_past_the_limit_goes_out_in_smaller_deliveries() {
    let (server, _database) = Server::fresh().await;
    let mut receiver = Receiver::start().await;
    server.append((0..50).map(event).collect::<String>()).await;
    server.apply(&receiver.sink("s", wordy())).await.ok();
    let first = receiver.next().await;
    let id = first.header("webhook-id").to_owned();
    first.answer(500, &[]);

    let again = receiver.next().await;
    assert_eq!(again.header("webhook-id"), id);
    let mut keys = words(&again);
    drop(again);
    while keys.len() < 50 {
        keys.extend(words(&receiver.next().await));
    }
    assert_eq!(keys, Vec::from_iter((0..50).map(|it| it.to_string())));
}

#[tokio::test]
async fn one_batch_that_renders_past_the_limit_goes_out_in_parts() {
    let (mut server, database) = Server::fresh().await;
    let mut receiver = Receiver::start().await;
    let events = Vec::from_iter((0..50).map(|it| json!({"Topic": "Test", "Key": it.to_string()})));
    server.append(format!("{}\n{}", json!({"Events": events}), event(50))).await;
    server.apply(&receiver.sink("s", wordy())).await.ok();
    let first = receiver.next().await.header("webhook-id").to_owned();
    let refused = receiver.next().await;
    let second = refused.header("webhook-id").to_owned();
    refused.answer(500, &[]);
    let unanswered = receiver.next().await;
    assert!(unanswered.header("webhook-id") == second && second != first);
    server.kill().await;

    let server = Server::on(&database.url, &[]).await;
    let mut ids = Vec::new();
    let mut keys = Vec::new();
    while keys.len() < 51 {
        let delivery = receiver.next().await;
        ids.push(delivery.header("webhook-id").to_owned());
        keys.extend(words(&delivery));
    }
    assert_eq!(ids[..2], [first, second]);
    assert_eq!(keys, Vec::from_iter((0..=50).map(|it| it.to_string())));
    until_sink(&server, "s", |it| it["Lag"] == 0).await;
}

#[tokio::test]
async fn an_event_that_is_too_much_alone_is_shortened_marked_and_counted() {
    let (server, _database) = Server::fresh().await;
    let mut receiver = Receiver::start().await;
    let long = json!({"Topic": "Test", "Payload": {"text": "x".repeat(2_000_000), "list": []}});
    // As a tree, it would take 600 MB.
    let wide = format!(r#"{{"Topic":"Test","Payload":{{"text":"w","list":[{}0]}}}}"#, r#"{"a":0},"#.repeat(500_000));
    let plain = json!({"Topic": "Test", "Payload": {"text": "p", "list": [1]}});
    server.append(format!("{long}\n{wide}\n{plain}")).await;
    let template = json!({"t": "{{ range .Events }}{{ len .Payload.list }} {{ .Payload.text }}{{ end }}"});
    server.apply(&receiver.sink("s", json!({"query": "topic=Test", "after": 0, "template": template}))).await.ok();
    for (text, is_marked) in [(format!("0 {}…", "x".repeat(1000)), true), ("10 w".into(), true), ("1 p".into(), false)]
    {
        let delivery = receiver.next().await;
        assert_eq!(
            (delivery.json(), delivery.headers.contains_key("annals-shortened")),
            (json!({"t": text}), is_marked)
        );
    }
    server.until_metric("annals_sink_shortened_events_total", 2.0).await;
}
