//! The first view, and the way from a problem to its suspects.

use serde_json::json;

use super::{on_the_incident, until_address, until_texts};
use crate::support::*;

const AUDIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/peers/page/audit.ndjson");
const NAMES: &str = ".change .subject";

/// A version of a ConfigMap in the namespace `store`, which is created after the incident.
fn edit(name: &str, value: &str) -> String {
    let time = "2025-03-04T09:21:00Z";
    let metadata = json!({"name": name, "namespace": "store", "uid": format!("uid-{name}"), "creationTimestamp": time});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"mode": value}});
    let event = json!({"Topic": "ConfigMap", "Type": "Added", "Key": name, "Namespace": "store", "Payload": object});
    format!("{}\n", json!({"Time": time, "Events": [event]}))
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn opens_on_problems_and_changes_and_learns_their_actors() {
    let (server, _database, browser) = on_the_incident("").await;
    until_texts(&browser, ".problem .what", &["crash loop ×7 lasting", "node lost to 09:18:10"]).await;
    browser.until_text(".problem.lasting", "no answer from db in 3 s").await;
    browser.until_text(".warnings", "prod has a gap from 2025-03-04 09:06:40").await;
    until_texts(&browser, NAMES, &["worker-3", "cart", "cart-config", "web"]).await;
    browser.click(".change time", "09:12:40").await;
    until_texts(&browser, ".diff :is(del, ins)", &["timeout = 30", "timeout = 3"]).await;

    // The row that is being read stays open.
    server.run(&["import", "--source=prod", AUDIT]).await.ok();
    browser.until_text(".change[open] .actor", "oncall (kubectl edit)").await;
    browser.until_text(".change .actor", "admin (probably)").await;
    browser.until_text(".change .actor", "helm (program)").await;
    browser.until_text(".change .actor", "really admin)").await;
    browser.screenshot("changes").await;

    browser.click(".switch input", "").await;
    browser.until_text(".folded", "follows Deployment cart").await;
    browser.click(".actor a", "oncall").await;
    until_address(&browser, "#changes?all=true&actor=oncall").await;
    browser.reload().await;
    until_texts(&browser, NAMES, &["cart-config"]).await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn follows_changes_holds_them_for_a_reader_and_pages_back() {
    let (server, _database, browser) = on_the_incident("#changes?topic=ConfigMap").await;
    until_texts(&browser, NAMES, &["cart-config"]).await;
    server.post("/v1/events?source=prod", edit("first", "on")).await.ok();
    until_texts(&browser, NAMES, &["first", "cart-config"]).await;
    browser.type_keys("j").await;
    server.post("/v1/events?source=prod", edit("second", "on")).await.ok();
    browser.until_text("#live", "Paused, 1 more").await;
    assert_eq!(browser.texts(NAMES).await, ["first", "cart-config"]);
    browser.type_keys("p").await;
    until_texts(&browser, NAMES, &["second", "first", "cart-config"]).await;

    let many: String = (1..=150).map(|number| edit(&format!("map-{number}"), "on")).collect();
    server.post("/v1/events?source=prod", many).await.ok();
    browser.until_text(NAMES, "map-150").await;
    assert_eq!(browser.texts(NAMES).await.len(), 100);
    browser.click(".end button", "Older").await;
    browser.until_text(NAMES, "cart-config").await;
    assert_eq!(browser.texts(NAMES).await.len(), 153);
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn searches_and_takes_the_words_along_to_the_timeline() {
    let (_server, _database, browser) = on_the_incident("").await;
    browser.until_text(NAMES, "web").await;
    browser.type_keys(&format!("/TIMEOUT{ENTER}")).await;
    until_texts(&browser, NAMES, &["cart-config"]).await;
    browser.click("nav a", "Timeline").await;
    until_texts(&browser, ".lane .label", &["cart-config"]).await;
    browser.click(".choices a", "Events").await;
    until_address(&browser, "#timeline?q=TIMEOUT").await;
    until_texts(&browser, ".row:not(.gap) .topic", &["ConfigMap", "ConfigMap"]).await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn goes_from_a_problem_to_its_suspects_and_their_versions() {
    let (server, _database, browser) = on_the_incident("").await;
    server.run(&["import", "--source=prod", AUDIT]).await.ok();
    browser.until_text(".change .actor", "oncall").await;
    browser.click(".lasting .to-why", "").await;
    browser.until_text("h1", "Deployment cart").await;
    browser.until_text("[aria-label='What is wrong']", "no answer from db in 3 s").await;
    browser.until_text("[aria-label=Suspects]", "None is known to be a cause").await;
    browser.until_text(".relation", "mounted by Deployment cart · 70 s before the trouble began").await;
    browser.until_text(".suspects ins", "timeout = 3").await;
    browser.until_text(".suspects ins", "cart:2.8").await;
    browser.screenshot("why").await;

    browser.click(".suspects .subject", "cart-config").await;
    browser.until_text(".step .actor", "oncall (kubectl edit)").await;
    browser.until_text(".step.gap", "changes may be missing until 2025-03-04 09:08:00").await;
    browser.click(".step time", "09:12:40").await;
    until_texts(&browser, ".diff :is(del, ins)", &["timeout = 30", "timeout = 3"]).await;
    browser.screenshot("versions").await;
    browser.click("h1 + p a", "Why?").await;
    browser.until_text(".relation", "the object itself").await;
    browser.click("h1 + p a", "Lanes").await;
    browser.until_text(".panel h2", "ConfigMap cart-config").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn a_change_full_of_html_stays_text() {
    let (server, _database, browser) = on_the_incident("").await;
    let html = "'\"><img src=x onerror=document.title=1> &a=%zz";
    let active = "main :is(img, script, [onerror], a[href]:not([href^='#']))";
    server.post("/v1/events?source=prod", edit(html, "on") + &edit(html, html)).await.ok();
    browser.until_text(".change .words", "on -> ").await;
    browser.click(".change time", "09:21:00").await;
    browser.until_text(".diff ins", "<img src=x").await;
    assert!(browser.texts(active).await.is_empty());
    browser.type_keys("w").await;
    browser.until_text("h1", html).await;
    assert!(browser.texts(active).await.is_empty());
    browser.click("h1 + p a", "Lanes").await;
    browser.until_text(".panel h2", html).await;
    browser.until_text(".lane[aria-selected=true]", html).await;
    assert!(browser.texts(active).await.is_empty());
    browser.close().await;
}
