//! The page, as an operator uses it.

mod changes;
mod crowd;
mod lanes;

use serde_json::json;

use crate::support::*;

const ROWS: &str = ".row .words";

async fn on_the_capture(view: &str) -> (Server, Shelved, Browser) {
    let (server, shelved) = Shelved::start(&[]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    shelved.database.until_projected().await;
    let browser = Browser::open(&format!("{}/#{view}", server.url)).await;
    (server, shelved, browser)
}

/// A cluster as the source `prod`. On 2025-03-04 a ConfigMap is edited, cart is rolled out and crashes, and a node is
/// lost for a while. The audit log is not sent.
async fn on_the_incident(view: &str) -> (Server, TestDatabase, Browser) {
    let (server, database) = Server::fresh().await;
    server.post("/v1/events?source=prod", include_str!("page/incident.ndjson")).await.ok();
    database.until_projected().await;
    let browser = Browser::open(&format!("{}/{view}", server.url)).await;
    (server, database, browser)
}

async fn until_address(browser: &Browser, part: &str) {
    until(&format!("the address has {part:?}"), async || address(browser).await.contains(part)).await;
}

/// Waits until the elements that the selector matches have just these texts.
async fn until_texts(browser: &Browser, selector: &str, texts: &[&str]) {
    until(&format!("{selector} has {texts:?}"), async || browser.texts(selector).await == texts).await;
}

async fn address(browser: &Browser) -> String {
    browser.evaluate("decodeURIComponent(location.hash)").await.as_str().unwrap().to_owned()
}

/// Waits until the histogram and the rows agree with a replay.
async fn until_shown(browser: &Browser, server: &Server, query: &str) {
    let expected = server.replay(&format!("source=demo&namespace=*&{query}")).await;
    let count = expected.iter().flat_map(events).count();
    until(&format!("{count} events are counted"), async || {
        browser.texts(".caption strong").await == [format!("{count} events")]
    })
    .await;
    until(&format!("{count} rows are listed"), async || {
        browser.evaluate("scrollTo(0, document.body.scrollHeight)").await;
        browser.texts(ROWS).await.len() == count
    })
    .await;
    let listed =
        browser.evaluate("[...document.querySelectorAll('.rows > div')].map(it => +it.dataset.position)").await;
    assert_eq!(listed, json!(Vec::from_iter(expected.iter().rev().map(position))));
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn filters_by_field_legend_and_drag_and_keeps_them_in_the_address() {
    let (server, _shelved, browser) = on_the_capture("timeline?source=demo").await;
    browser.until_text(".caption", "1,334 events").await;
    browser
        .go(&format!(
            "{}/#timeline?topic=Job,Deployment,Allocation&since=2026-12-25T05:27:39Z&until=2026-12-25T05:28:18Z",
            server.url
        ))
        .await;
    browser.until_text(".caption", "each 1 s").await;
    browser.until_text(ROWS, "").await;
    browser.screenshot("timeline").await;
    browser.go(&format!("{}/#timeline?source=demo", server.url)).await;
    browser.until_text(".caption", "1,334 events").await;
    browser.click("input[name=key]", "").await;
    browser.type_keys(&format!("api{ENTER}")).await;
    until_shown(&browser, &server, "topic=*:api").await;
    browser.click(".legend a", "Allocation").await;
    until_shown(&browser, &server, "topic=Allocation:api").await;
    assert_eq!(address(&browser).await, "#timeline?key=api&source=demo&topic=Allocation");

    browser.drag(".histogram svg", "", [-660, 0]).await;
    until("a time is chosen", async || address(&browser).await.contains("&since=")).await;
    let range = format!("since={}", address(&browser).await.split_once("&since=").unwrap().1);
    browser.reload().await;
    until_shown(&browser, &server, &format!("topic=Allocation:api&{range}")).await;
    browser.type_keys(&format!("j{ENTER}")).await;
    browser.until_text(".row[open] pre", "\"JobID\": \"api\"").await;

    browser.go(&format!("{}/#timeline?filter=Key+%3D", server.url)).await;
    browser.until_text(".failure", "parameter \"filter\"").await;
    browser.go(&format!("{}/#timeline?key=nothing", server.url)).await;
    browser.until_text(".empty", "No event matches").await;
    browser.go(&format!("{}/#?topic=Job&key=api", server.url)).await;
    until_shown(&browser, &server, "topic=Job:api").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn tails_live_pauses_and_outlasts_the_server() {
    let (mut server, database) = Server::fresh().await;
    let browser = Browser::open(&format!("{}/#timeline", server.url)).await;
    browser.until_text(".empty", "The log is empty").await;
    server.append(event("first")).await;
    browser.until_text(ROWS, "first").await;
    browser.type_keys("p").await;
    server.append(event("second") + &event("third")).await;
    browser.until_text("#live", "Paused, 2 more").await;
    assert_eq!(browser.texts(ROWS).await, ["first"]);
    browser.click("#live", "").await;
    browser.until_text(ROWS, "third").await;

    server.kill().await;
    browser.until_text(".failure", "does not answer").await;
    let server = Server::on(&database.url, &[&server.listen()]).await;
    server.append(event("fourth")).await;
    browser.until_text(ROWS, "fourth").await;
    assert_eq!(browser.texts(&format!("{ROWS}, .failure")).await, ["fourth", "third", "second", "first"]);

    // More than it can list at once must leave no hole, even if the end of the list never goes out of sight.
    let to_the_end = "new MutationObserver(() => scrollTo(0, document.body.scrollHeight))";
    browser.evaluate(&format!("{to_the_end}.observe(document.querySelector('.rows'), {{childList: true}})")).await;
    server.append((5..=500).map(event).collect::<String>()).await;
    browser.until_text(ROWS, "500").await;
    browser.until_text(ROWS, "first").await;
    assert_eq!(browser.texts(ROWS).await.len(), 500);
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn opens_an_object_from_a_row_and_shows_a_diff() {
    let (server, shelved, browser) = on_the_capture("timeline?topic=Job&key=api").await;
    browser.click("a.subject", "api").await;
    browser.until_text("h1", "Job api").await;
    browser.click(".step summary", "args").await;
    browser.until_text(".diff dt", "TaskGroups[main].Tasks[api].Config.args[1]").await;
    browser.until_text(".diff dd:has(del + ins)", r#""exit 1""exec sleep 3600""#).await;
    browser.until_text("[aria-label='Related events'] .row", "Deployment").await;
    browser.screenshot("object").await;

    server.run(&["import", "--source=k8s", KUBERNETES_CAPTURE]).await.ok();
    shelved.database.until_projected().await;
    browser.go(&format!("{}/#object?topic=Job", server.url)).await;
    browser.click("td a", "cache").await;
    browser.until_text("h1", "Job cache").await;
    browser.go(&format!("{}/#object?topic=Pod&key=web-5dc6565657-5b46s", server.url)).await;
    browser.until_text("h1", "gone").await;
    browser.until_text("[aria-label='What Kubernetes said']", "FailedScheduling").await;
    browser.screenshot("pod").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn runs_sql_draws_it_and_saves_csv() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    TestDatabase::in_directory(folder.path()).until_projected().await;
    let browser = Browser::open(&format!("{}/#sql", server.url)).await;
    browser.click("aside button", "Which jobs keep the scheduler busy?").await;
    browser.until_text("[role=status]", "5 rows").await;
    assert_eq!(browser.texts(".bars dd").await, browser.texts("td.number").await);
    assert_eq!(
        browser.texts("aside button").await.len(),
        ["Nomad", "Kubernetes"].map(cookbook::recipes_of).concat().len()
    );
    browser.screenshot("sql").await;

    let run = async |query: &str| {
        browser.click("textarea", "").await;
        browser.type_keys(&format!("{CONTROL}a")).await;
        browser.type_keys(&format!("{query}{CONTROL}{ENTER}")).await;
    };
    run("SELECT date_trunc('minute', time), count(*) FROM events GROUP BY 1").await;
    browser.until_text(".chart svg:has(polyline)", "05:30").await;
    run("SELECT topic, date_trunc('minute', time), count(*) FROM all_events WHERE topic IN ('Job', 'Node') GROUP BY 1, 2").await;
    until_texts(&browser, ".chart .legend a", &["Node", "Job"]).await;
    assert_eq!(browser.texts(".chart polyline").await.len(), 2);
    browser.screenshot("line").await;
    run("SELECT nothing").await;
    browser.until_text(".failure", "column \"nothing\" does not exist").await;
    run("SELECT 9007199254740993 AS n, '<b>x</b>' AS t").await;
    browser.until_text("tbody tr", "9007199254740993<b>x</b>").await;
    browser.click("#csv", "").await;
    let saved = || std::fs::read_to_string(browser.downloads().join("annals.csv")).unwrap_or_default();
    until("the file is saved", async || saved() == "n,t\n9007199254740993,<b>x</b>\n").await;
    browser.close().await;
    server.stop().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn signs_in_and_out() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.append(event("visible") + r#"{"Topic":"Other","Key":"hidden"}"#).await;
    let token = server.token_with(r#"topic "Test" { policy = "read" }"#).await;
    let browser = Browser::open(&format!("{}/#timeline", server.url)).await;
    browser.click(".failure button", "Sign in").await;
    browser.type_keys(&format!("wrong{ENTER}")).await;
    browser.until_text("#sign-in [role=alert]", "No token has that secret").await;
    browser.screenshot("sign-in").await;
    browser.type_keys(&format!("{token}{ENTER}")).await;
    browser.until_text("#account", "Sign out").await;
    browser.reload().await;
    browser.until_text(ROWS, "visible").await;
    assert_eq!(browser.texts(ROWS).await, ["visible"]);
    let kept = browser.evaluate("location.href + document.cookie + JSON.stringify(localStorage)").await;
    assert!(!kept.as_str().unwrap().contains(&token));

    browser.type_keys("1").await;
    browser.until_text("[aria-label=Changes]", "No change is recorded").await;
    browser.type_keys("5").await;
    browser.until_text("[aria-label=Sources]", "local").await;
    browser.until_text("[aria-label=Servers] .failure", "Permission denied").await;
    browser.click("#account", "Sign out").await;
    browser.until_text("[aria-label=Sources] .failure", "Permission denied").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn shows_the_status_of_everything() {
    let (mut setup, shelved) = Shelved::start(&[]).await;
    setup.complete("snapshot backup -p disk --name=nightly").await;
    setup.stop().await;
    let server = Server::listed(&shelved.database.url, &["--nomad=prod=http://127.0.0.1:1"]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    server.put("/v1/consumers/auditor?topic=Job").await.ok();
    server
        .apply("{apiVersion: annals/v1, kind: Sink, metadata: {name: pager}, spec: {url: 'http://127.0.0.1:1'}}")
        .await
        .ok();
    server.post("/v1/operator/scheduler/configuration", r#"{"SchedulerAlgorithm":"spread"}"#).await.ok();
    let browser = Browser::open(&format!("{}/#status", server.url)).await;
    for (part, text) in [
        ("Sources", "prodnomad"),
        ("Servers", "leader"),
        ("Consumers", "topic=Job"),
        ("Sinks", "cannot reach the receiver"),
        ("Runs", "complete 100%"),
        ("Configuration history", "\"binpack\" -> \"spread\""),
    ] {
        browser.until_text(&format!("[aria-label='{part}']"), text).await;
    }
    browser.until_text(".warnings", "Degraded: prod disconnected, 1 Sink failing").await;
    browser.until_text(".tiles", " MBGrowth a dayNot known yet").await;
    browser.screenshot("status").await;

    server.run(&["source", "retire", "demo"]).await.ok();
    until("demo is gone", async || !browser.texts("[aria-label=Sources]").await[0].contains("demo")).await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn shows_and_takes_times_in_the_browsers_zone() {
    let (server, _database) = Server::fresh().await;
    for time in ["2025-07-01T10:00:00Z", "2025-10-26T00:30:00Z", "2025-10-26T01:30:00Z"] {
        server.append(json!({"Topic": "Test", "Time": time}).to_string()).await;
    }
    let browser = Browser::open(&format!("{}/#timeline", server.url)).await;
    browser.set_time_zone("Europe/Berlin").await;
    browser.until_text(".row time", "2025-07-01 10:00:00.000").await;
    browser.click("#zone", "Times are UTC").await;
    browser.until_text(".row time", "2025-07-01 12:00:00.000").await;
    assert_eq!(browser.texts("#zone").await, ["Times are in Europe/Berlin"]);
    assert_eq!(
        browser.texts(".row time").await[..2],
        ["2025-10-26 02:30:00.000+01:00", "2025-10-26 02:30:00.000+02:00"]
    );
    browser.screenshot("zone").await;

    browser.click("input[name=since]", "").await;
    browser.type_keys(&format!("2025-07-01 11:00{ENTER}")).await;
    until("the zone is added", async || address(&browser).await.ends_with("11:00+Europe/Berlin")).await;
    browser.until_text(".caption", "3 events").await;
    browser.click("input[name=until]", "").await;
    browser.type_keys(&format!("2025-10-26 02:30{ENTER}")).await;
    browser.until_text(".failure", "occurs twice").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn a_gap_is_drawn_as_one() {
    let (server, shelved, browser) = on_the_capture("timeline?source=demo").await;
    browser.until_text(ROWS, "").await;
    let gap =
        json!({"FromIndex": 641, "ToIndex": 700, "Since": "2026-12-25T05:41:00Z", "Reason": "the buffer had moved on"});
    let frame = json!({"Time": "2026-12-25T05:43:00Z", "Events": [{"Topic": "Source", "Type": "PossibleGap", "Key": "demo", "Payload": gap}]});
    server.post("/v1/events?source=demo", frame.to_string()).await.ok();
    shelved.database.until_projected().await;
    browser.until_text(".row.gap", "events may be missing from index 641 to 700").await;
    browser.until_text(".histogram .hole", "the buffer had moved on").await;
    browser.click("#theme", "").await;
    browser.screenshot("gap").await;
    browser.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: make test-peers"]
async fn an_event_full_of_html_stays_text() {
    let (server, database) = Server::fresh().await;
    let html = r#"'"><img src=x onerror=document.title=1><script>document.title=1</script>"#;
    for value in [format!("{html}1"), format!("{html}2")] {
        let payload = format!(r#"{{{}:{},"big":9007199254740993}}"#, json!(html), json!(value));
        let names = json!({"Topic": html, "Type": html, "Key": html, "Namespace": html, "FilterKeys": ["javascript:document.title=1"]});
        server.append(format!(r#"{{"Payload":{payload},{}"#, &names.to_string()[1..])).await;
    }
    database.until_projected().await;
    let browser = Browser::open(&format!("{}/#timeline", server.url)).await;
    let is_inert = async || {
        let active = "main :is(img, script, [onerror], a[href]:not([href^='#']))";
        browser.texts(active).await.is_empty() && browser.evaluate("document.title").await != "1"
    };
    browser.until_text(".legend", html).await;
    browser.click(".row time", "").await;
    browser.until_text(".row[open] pre", "\"big\": 9007199254740993").await;
    assert!(browser.texts(".row[open] .subject").await == [html] && is_inert().await);
    browser.type_keys("o").await;
    browser.until_text("h1", html).await;
    browser.click(".step time", "").await;
    browser.until_text(".diff ins", "</script>2").await;
    assert!(is_inert().await);
    // Even a mistake of the page's own could make no markup.
    let attempt = "(() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } })()";
    assert_eq!(browser.evaluate(attempt).await, "TypeError");
}
