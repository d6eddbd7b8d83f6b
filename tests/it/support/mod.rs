//! What the tests share.

mod browser;
mod cluster;
pub mod cookbook;
mod database;
pub mod hostile;
mod issuer;
pub mod log_tables;
mod pages;
pub mod policies;
mod proxy;
mod receiver;
mod replicas;
mod runs;
mod s3;
mod scripted;
mod server;

use std::io::Read;
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

pub use self::browser::{Browser, CONTROL, ENTER};
pub use self::cluster::{OwnCluster, open_temp_dir};
pub use self::database::{TestDatabase, try_connect};
pub use self::issuer::Issuer;
pub use self::proxy::{Fault, Proxy};
pub use self::receiver::{Delivery, Receiver};
pub use self::replicas::{Pair, Pooler, Replication, any_of};
pub use self::runs::{Shelved, blueprint, files_in, noise, phases};
pub use self::s3::{S3, s3_profile};
pub use self::scripted::ScriptedNomad;
pub use self::server::{Answer, Lines, Output, Server, annals, annals_at, http_client, piped, run};

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(90);

pub const CAPTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/nomad-cluster.ndjson.gz");
pub const INCIDENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kubernetes-incident.ndjson.gz");
pub const KUBERNETES_CAPTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kubernetes-cluster.ndjson.gz");

pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(|_| panic!("timed out: {what}"))
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Eight ports in a row, below those that the system hands out.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next = || 12_000 + (std::process::id() % 60) as u16 * 300 + TAKEN.fetch_add(8, Ordering::Relaxed);
    let is_free = |port: &u16| (0..8).all(|offset| TcpListener::bind(("127.0.0.1", port + offset)).is_ok());
    std::iter::repeat_with(next).find(is_free).unwrap()
}

/// Gives the file's path.
pub fn write_file(folder: &tempfile::TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

pub fn gunzip(path: &str) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    text
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

/// The frames among lines of JSON.
pub fn frames(text: &str) -> Vec<Value> {
    let values = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    values.filter(|value| value.get("Events").is_some()).collect()
}

/// What a command has printed with `--json`.
pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn events(frame: &Value) -> &[Value] {
    frame["Events"].as_array().unwrap()
}

/// The key of each event of the frames.
pub fn keys(frames: &[Value]) -> Vec<&str> {
    frames.iter().flat_map(events).map(|event| event["Key"].as_str().unwrap()).collect()
}

pub fn position(frame: &Value) -> u64 {
    frame["Position"].as_u64().unwrap()
}

/// A bare event.
pub fn event(key: impl std::fmt::Display) -> String {
    format!("{{\"Topic\":\"Test\",\"Key\":\"{key}\"}}\n")
}

/// A bare event with a payload of about this size.
pub fn large_event(key: impl std::fmt::Display, bytes: usize) -> String {
    format!("{{\"Topic\":\"Test\",\"Key\":\"{key}\",\"Payload\":\"{}\"}}\n", "x".repeat(bytes))
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{}", text.chars().take(2000).collect::<String>());
}

/// A ConfigMap in the namespace `default`.
pub fn config_map(name: &str, data: Value) -> annals::Resource {
    annals::Resource::new(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}))
        .unwrap()
}

/// A file with a master key that is this digit throughout, and the flag that names it.
pub fn master_key(folder: &tempfile::TempDir, digit: &str) -> String {
    format!("--master-key-file={}", write_file(folder, &format!("{digit}.key"), &digit.repeat(64)))
}

/// Writes `cert.pem` and `key.pem` for 127.0.0.1, and their new authority under this name. Gives the path of that.
pub fn certify(folder: &tempfile::TempDir, name: &str) -> String {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    let (mut authority, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    write_file(folder, "cert.pem", &certificate.pem());
    write_file(folder, "key.pem", &key.serialize_pem());
    write_file(folder, name, &authority.pem())
}
