//! The timeline in headless Chromium: its events on a long log and while that grows, and 2,000 lanes.
//! `docs/internals/performance.md` has the method.
//!
//! `ANNALS_BENCH_EVENTS` changes the size. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../tests/it/peers/page/crowd.rs"]
mod crowd;
#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod workload;

use std::time::{Duration, Instant};

use self::support::log_tables::until_projected_to;
use self::support::{Browser, Server, events, frames, position, until};
use self::workload::Workload;

const EVENTS_A_SECOND: u32 = 1000;
const SECONDS: u32 = 30;
const EVENTS_A_REQUEST: usize = 20;

/// Notes each frame's length, and when the newest row changes.
const WATCH: &str = "(() => {
    window.seen = { frames: [], rows: [] };
    let [last, newest] = [performance.now(), 0];
    const frame = (now) => {
        const position = +document.querySelector('.rows > div').dataset.position;
        if (position > newest) seen.rows.push([newest = position, Date.now()]);
        seen.frames.push(now - last);
        last = now;
        requestAnimationFrame(frame);
    };
    requestAnimationFrame(frame);
})()";

/// Gives the length of each of 300 frames, in each of which it does `STEP` to the lanes.
const ANIMATE: &str = "(async () => {
    const lanes = document.querySelector('.scroller'), frames = [];
    const wheel = (deltaY) => lanes.dispatchEvent(
        new WheelEvent('wheel', { deltaY, ctrlKey: true, clientX: 900, clientY: 500, bubbles: true, cancelable: true }));
    lanes.scrollTop = 0;
    let last = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < 300; frame++) {
        STEP;
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
    }
    return frames;
})()";
const MOVES: [(&str, &str); 2] = [
    ("scrolling from top to bottom", "lanes.scrollTop += lanes.scrollHeight / 300"),
    ("zooming in and out", "wheel(frame % 100 < 50 ? -8 : 8)"),
];

#[derive(serde::Deserialize)]
struct Seen {
    /// In milliseconds.
    frames: Vec<f64>,
    /// The newest position, and from when.
    rows: Vec<(u64, i64)>,
}

async fn open(browser: &Browser, server: &Server, view: &str) {
    browser.go("about:blank").await;
    let started = Instant::now();
    browser.go(&format!("{}/#{view}", server.url)).await;
    browser.until_text(".row", "").await;
    let rows = started.elapsed();
    let is_counted =
        async || browser.texts(".caption").await.iter().all(|it| it.contains(" event") && !it.contains("so far"));
    until("all is counted", is_counted).await;
    let count = browser.texts(".caption strong").await.concat();
    println!("{view:36}  {count:>18}  {rows:>10.2?}  {:>15.2?}", started.elapsed());
}

/// Gives each request's last position, and when it was acknowledged.
async fn append_steadily(server: &Server, requests: Vec<String>) -> Vec<(u64, i64)> {
    let mut ticks = tokio::time::interval(Duration::from_secs(EVENTS_A_REQUEST as u64) / EVENTS_A_SECOND);
    let mut acknowledged = Vec::new();
    for request in requests {
        ticks.tick().await;
        acknowledged.push((position(&server.append(request).await), chrono::Utc::now().timestamp_millis()));
    }
    acknowledged
}

fn spread(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let [p50, p95, p99, most] = [50, 95, 99, 100].map(|percent| values[(values.len() - 1) * percent / 100]);
    format!("p50 {p50:.0} ms, p95 {p95:.0} ms, p99 {p99:.0} ms, at worst {most:.0} ms")
}

async fn measure_lanes(browser: &Browser, server: &Server) {
    browser.go("about:blank").await;
    let started = Instant::now();
    browser.go(&format!("{}/#lanes?source=crowd&open=all", server.url)).await;
    browser.until_text(".lane:has(.state)", "").await;
    let elapsed = started.elapsed();
    assert_eq!(browser.texts(".corner strong").await, ["2,000 lanes"]);
    println!("\n2,000 lanes are first drawn after {elapsed:.2?}.");
    for (name, step) in MOVES {
        let lengths = serde_json::from_value(browser.evaluate(&ANIMATE.replace("STEP", step)).await).unwrap();
        println!("While {name}, a frame takes: {}.", spread(lengths));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let ((server, database), workload, mut head) = (Server::fresh().await, Workload::load().await, 0);
    for number in 0..workload::copies() {
        head = position(&server.append(workload.copy(number)).await);
    }
    until_projected_to(&database.connect().await, head, Duration::from_millis(200)).await;
    database.execute("VACUUM ANALYZE").await;

    let browser = Browser::open("about:blank").await;
    println!("{:36}  {:>18}  {:>10}  {:>15}", "view", "matches", "first rows", "whole histogram");
    for view in ["timeline?key=api", "timeline?topic=Deployment", "timeline"] {
        open(&browser, &server, view).await;
    }

    let captured = frames(&workload.copy(0));
    let bare = captured.iter().flat_map(events).map(|event| {
        let mut event = event.clone();
        event["Index"].take();
        format!("{event}\n")
    });
    let bare: Vec<_> = bare.cycle().take((EVENTS_A_SECOND * SECONDS) as usize).collect();
    browser.evaluate(WATCH).await;
    let started = Instant::now();
    let acknowledged = append_steadily(&server, bare.chunks(EVENTS_A_REQUEST).map(<[_]>::concat).collect()).await;
    println!("\nWhile {:.0} events a second arrive:", bare.len() as f64 / started.elapsed().as_secs_f64());
    let last = format!(".rows > div[data-position='{}']", acknowledged.last().unwrap().0);
    browser.until_text(&last, "").await;
    let seen: Seen = serde_json::from_value(browser.evaluate("seen").await).unwrap();
    let delays = acknowledged.iter().filter_map(|(position, at)| {
        seen.rows.iter().find(|(newest, _)| newest >= position).map(|(_, shown)| (shown - at) as f64)
    });
    println!("From the acknowledgement to the screen: {}.", spread(delays.collect()));
    println!("A frame takes: {}.", spread(seen.frames));

    browser.go("about:blank").await;
    for request in crowd::requests() {
        head = position(&server.post("/v1/events?source=crowd", request).await.ok());
    }
    until_projected_to(&database.connect().await, head, Duration::from_millis(200)).await;
    measure_lanes(&browser, &server).await;
    browser.close().await;
}
