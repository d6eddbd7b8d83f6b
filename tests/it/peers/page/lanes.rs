//! The swimlanes.

use super::{address, crowd, on_the_incident, until_address, until_texts};
use crate::support::*;

/// WebDriver's codes of keys.
const END: &str = "\u{e010}";
const LEFT: &str = "\u{e012}";
const RIGHT: &str = "\u{e014}";

const NAMES: &str = ".lane .label";
const CHOSEN: &str = ".lane[aria-selected=true] .label";

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn nests_lanes_by_owner_and_opens_a_diff_from_a_mark() {
    // The recording is long over, another source has a newer event, and the address has no time.
    let (server, _database, browser) = on_the_incident("").await;
    server.append(event("newer")).await;
    browser.type_keys("2").await;
    until_texts(&browser, ".root .label", &["cart", "worker-3", "cart-config", "web", "worker-1"]).await;
    until_texts(&browser, ".lane[aria-level='2'] .label", &["cart-7c4d6b8f9", "cart-5d8f7c9b6"]).await;
    browser.until_text(".lane[aria-level='3']:has(.state.bad)", "crash loop").await;
    browser.until_text(".lane:has(.hole)", "worker-1").await;
    browser.type_keys("p").await;
    browser.click(".lane[aria-label^='Deployment web'] .twist", "").await;
    browser.until_text(NAMES, "web-6b7c8d9f4-two").await;
    browser.click(".lane[aria-label^=ConfigMap] .mark", "").await;
    until_texts(&browser, ".panel :is(del, ins)", &["timeout = 30", "timeout = 3"]).await;
    browser.screenshot("lanes").await;

    browser.reload().await;
    browser.until_text(".lane:has(.mark.chosen)", "cart-config").await;
    browser.until_text(".panel ins", "timeout = 3").await;
    browser.until_text(NAMES, "web-6b7c8d9f4-two").await;
    browser.click("#theme", "").await;
    browser.screenshot("lanes-dark").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn zooms_pans_and_keeps_the_time_in_the_address() {
    let (server, _database, browser) = on_the_incident("#lanes?since=2025-03-04+09:00&until=2025-03-04+09:20").await;
    browser.until_text(".caption", "20 min from 2025-03-04 09:00:00").await;
    browser.click(".zooms button", "+").await;
    until_address(&browser, "since=2025-03-04T09:05:00Z&until=2025-03-04T09:15:00Z").await;
    browser.until_text(".corner", "2 changes").await;
    browser.type_keys("l").await;
    until_address(&browser, "since=2025-03-04T09:07:30Z&until=2025-03-04T09:17:30Z").await;
    browser.until_text(".corner", "3 changes").await;
    browser.drag(".scroller", "", [0, 200]).await;
    until_address(&browser, "since=2025-03-04T09:05:").await;
    // The axis is to the right of the corner.
    browser.drag(".corner", "", [600, 800]).await;
    until_address(&browser, "since=2025-03-04T09:09:").await;
    browser.evaluate("history.back()").await;
    browser.until_text(".caption", "10 min from 2025-03-04 09:05:").await;

    browser.set_time_zone("Europe/Berlin").await;
    browser.click("#zone", "").await;
    browser.until_text(".axis", "10:10").await;
    browser.until_text(".warnings", "a gap from 2025-03-04 10:06:40").await;
    browser.go(&format!("{}/#lanes?since=2025-03-04+10:10+Europe/Berlin&until=2025-03-04T09:13Z", server.url)).await;
    browser.until_text(".caption", "3 min from 2025-03-04 10:10:00").await;
    browser.go(&format!("{}/#lanes?since=soon", server.url)).await;
    browser.until_text(".failure", "since").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn lanes_work_by_keys_alone() {
    let (_server, _database, browser) = on_the_incident("#lanes").await;
    browser.until_text(NAMES, "cart-7c4d6b8f9-new").await;
    browser.type_keys(&format!("j{LEFT}")).await;
    until_texts(&browser, NAMES, &["cart", "worker-3", "cart-config", "web", "worker-1"]).await;
    browser.type_keys(".").await;
    browser.until_text(".panel ins", "cart:2.8").await;
    browser.type_keys(&format!("{RIGHT}jj{ENTER}")).await;
    until_texts(&browser, CHOSEN, &["cart-7c4d6b8f9-new"]).await;
    browser.until_text(".states li", "09:13:50crash loop").await;
    browser.type_keys("w").await;
    browser.until_text("h1", "Pod cart-7c4d6b8f9-new").await;
    assert!(address(&browser).await.starts_with("#why?topic=Pod&key=cart-7c4d6b8f9-new"));
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn draws_only_the_lanes_in_sight() {
    let (server, database) = Server::fresh().await;
    for request in crowd::requests() {
        server.post("/v1/events?source=crowd", request).await.ok();
    }
    database.until_projected().await;
    let browser = Browser::open(&format!("{}/#lanes?open=all", server.url)).await;
    browser.until_text(".corner", "2,000 lanes · 600 changes · 50 troubled").await;
    assert_eq!(browser.texts(".root .label").await[..2], ["app-0", "app-4"]);
    browser.type_keys(&format!("j{END}")).await;
    until_texts(&browser, CHOSEN, &["app-199-5d8f7c9b6-7"]).await;
    assert!(browser.texts(NAMES).await.len() < 60);
    browser.close().await;
}
