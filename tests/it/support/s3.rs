//! A real S3 server, started by `tests/peers/s3-dev`, which keeps it on loopback.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Output, free_ports, in_time, open_temp_dir, run, until};

pub struct S3 {
    pub url: String,
    port: u16,
    folder: TempDir,
    child: Option<Child>,
}

impl S3 {
    /// With the bucket `backups`.
    pub async fn start() -> Self {
        let port = free_ports();
        let mut s3 = Self { url: format!("http://127.0.0.1:{port}"), port, folder: open_temp_dir(), child: None };
        s3.start_again();
        until("S3 has a bucket", async || s3.curl("PUT", "").await.success).await;
        s3
    }

    pub fn start_again(&mut self) {
        let mut launcher = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/s3-dev"));
        launcher.env("WEED", std::env::var("ANNALS_TEST_WEED").expect("run this with make"));
        launcher.arg(self.folder.path()).arg(self.port.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
        self.child = Some(launcher.spawn().unwrap());
    }

    pub async fn stop(&mut self) {
        self.terminate();
        in_time("S3 ends", self.child.take().unwrap().wait()).await.unwrap();
    }

    fn terminate(&self) {
        if let Some(id) = self.child.as_ref().and_then(Child::id) {
            kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::TERM).unwrap();
        }
    }

    async fn curl(&self, method: &str, query: &str) -> Output {
        let mut curl = Command::new("curl");
        curl.args([
            "-sf",
            "--noproxy",
            "*",
            "-X",
            method,
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            "annals:annals-secret",
        ]);
        curl.arg(format!("{}/backups{query}", self.url)).stdin(Stdio::piped()).stdout(Stdio::piped());
        run(&mut curl, b"").await
    }

    /// By another client than annals's.
    pub async fn files(&self) -> Vec<String> {
        let listing = self.curl("GET", "?list-type=2").await.ok();
        listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.terminate();
    }
}

/// The Profile `s3`, with its Secret.
pub fn s3_profile(endpoint: &str, secret: &str) -> String {
    let pair = json!({"idField": "id", "secretField": "secret", "secret": {"name": "keys"}});
    json!([
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"id": "annals", "secret": secret}},
        {
            "apiVersion": "cr.kanister.io/v1alpha1", "kind": "Profile", "metadata": {"name": "s3"},
            "location": {"type": "s3Compliant", "bucket": "backups", "prefix": "prod", "endpoint": endpoint},
            "credential": {"type": "keyPair", "keyPair": pair},
        },
    ])
    .to_string()
}
