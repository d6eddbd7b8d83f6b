//! Runs one hostile case against a server that is killed if it passes the cap.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::bystanders::Bystanders;
use crate::cases::Case;
use crate::process::peak_megabytes;
use crate::support::{Server, open_temp_dir};
use crate::{percentile, verdict};

const CAP_MEGABYTES: u64 = 500;
const P99_MILLISECONDS: f64 = 1000.0;
/// The bystanders go on for this long after the case, since its harm may come late.
const AFTERMATH: Duration = Duration::from_secs(2);
const CASE_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn run(case: &Case) {
    let folder = open_temp_dir();
    let files = open_temp_dir();
    let mut server =
        Server::in_directory(folder.path(), &["--acl", &format!("--file-root={}", files.path().display())]).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    let bystanders = Bystanders::start(&server).await;
    let attack = async {
        let outcome = timeout(CASE_TIMEOUT, AssertUnwindSafe((case.run)(&server)).catch_unwind()).await;
        sleep(AFTERMATH).await;
        outcome.ok().and_then(Result::ok)
    };
    let passes_cap = async {
        while peak_megabytes(&server) <= CAP_MEGABYTES {
            sleep(Duration::from_millis(5)).await;
        }
    };
    let outcome = tokio::select! {
        outcome = attack => outcome,
        () = passes_cap => None,
    };
    let megabytes = peak_megabytes(&server);
    if megabytes > CAP_MEGABYTES {
        server.signal(Signal::KILL);
    }
    let seen = bystanders.finish().await;
    let failed = seen.sent - seen.appends.len().min(seen.arrivals.len());
    let [append, tail] = [&seen.appends, &seen.arrivals].map(|times| percentile(times, 99));
    let is_met = outcome.is_some() && megabytes <= CAP_MEGABYTES && failed == 0 && append.max(tail) < P99_MILLISECONDS;
    println!(
        "{}: {}: {megabytes} MB, p99 {append:.0} ms to append and {tail:.0} ms to the tail, {failed} of {} failed; {}",
        verdict(is_met),
        case.name,
        seen.sent,
        outcome.as_deref().unwrap_or("the case did not end"),
    );
    if megabytes <= CAP_MEGABYTES {
        server.stop().await;
    }
}
