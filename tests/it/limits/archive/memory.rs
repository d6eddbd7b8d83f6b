//! Readers of the archive share one bound on what is decoded and cached.

use futures_util::future::join_all;

use crate::support::*;

const BATCHES: usize = 10;
const BATCH_BYTES: usize = 24 << 20;

/// The most memory that the process has had, in bytes.
fn peak(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid().as_raw_nonzero())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

#[tokio::test]
async fn many_readers_of_large_batches_take_the_memory_of_few() {
    let (server, shelved) = Shelved::start(&[]).await;
    for key in 0..BATCHES {
        server.append(large_event(key, BATCH_BYTES)).await;
    }
    server.complete(&format!("log prune -p disk -o through={}", BATCHES + 1)).await;

    let reader = shelved.server(&[]).await;
    let idle = peak(&reader);
    // Only decoding a batch shows that it does not match, and then nothing is sent.
    let reads = (1..=BATCHES).map(async |after| {
        let path = format!("/v1/events?after={after}&before={}&namespace=none&filter=Key+==+none", after + 2);
        assert_eq!(reader.get(&path).await.ok()["Batches"], serde_json::json!([]));
    });
    join_all(reads).await;
    assert!(reader.metric("annals_archive_read_bytes_total").await > 0.0);
    let taken = peak(&reader) - idle;
    println!("the readers took {} MiB", taken >> 20);
    assert!(taken < BATCHES * BATCH_BYTES, "{} MiB", taken >> 20);
}
