//! Blueprints, their runs, and a server that has somewhere to put files.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Output, Server, TestDatabase, master_key, open_temp_dir, run, until};

/// A Blueprint `b` with the action `a`.
pub fn blueprint(action: Value) -> String {
    let metadata = json!({"name": "b"});
    json!({"apiVersion": "cr.kanister.io/v1alpha1", "kind": "Blueprint", "metadata": metadata, "actions": {"a": action}})
        .to_string()
}

/// The first action's phases as `state/attempts`, the deferred one last.
pub fn phases(status: &Value) -> Vec<String> {
    let action = &status["actions"][0];
    let all = action["phases"].as_array().into_iter().flatten().chain(action.get("deferPhase"));
    all.map(|phase| format!("{}/{}", phase["state"].as_str().unwrap(), phase["attempts"])).collect()
}

/// At any depth, sorted.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// A bare event that compresses to three quarters of this size.
pub fn noise(key: impl std::fmt::Display, bytes: usize) -> String {
    let payload: String = std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect();
    format!("{{\"Topic\":\"Noise\",\"Key\":\"{key}\",\"Payload\":\"{payload}\"}}\n")
}

/// A database, with a master key and the Profile `disk`, whose files are in `root()`.
pub struct Shelved {
    pub database: TestDatabase,
    pub folder: TempDir,
}

impl Shelved {
    pub async fn start(arguments: &[&str]) -> (Server, Self) {
        let shelved = Self { database: TestDatabase::new().await, folder: open_temp_dir() };
        std::fs::create_dir(shelved.root()).unwrap();
        let server = shelved.server(arguments).await;
        let profile =
            "{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: disk}, location: {type: file}}";
        server.apply(profile).await.ok();
        (server, shelved)
    }

    pub async fn server(&self, arguments: &[&str]) -> Server {
        self.server_on(&self.database, arguments).await
    }

    pub async fn server_on(&self, database: &TestDatabase, arguments: &[&str]) -> Server {
        let (key, root) = (master_key(&self.folder, "1"), format!("--file-root={}", self.root().display()));
        Server::on(&database.url, &[&[&*key, &root, "--log-level=debug"], arguments].concat()).await
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("files")
    }
}

impl Server {
    pub async fn apply(&self, manifests: &str) -> Output {
        run(&mut self.command(&["apply", "-f", "-"]), manifests.as_bytes()).await
    }

    /// `annals run` with these words. Gives the final status, which its exit must agree with.
    pub async fn act(&self, words: &str) -> Value {
        let output = self.run(&Vec::from_iter(["run", "--json"].into_iter().chain(words.split(' ')))).await;
        let mut set: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(output.success, set["status"]["state"] == "complete" || words.contains("--detach"), "{output:?}");
        set["status"].take()
    }

    /// The same for a run that must complete. Gives its last phase's output.
    pub async fn complete(&self, words: &str) -> Value {
        let status = self.act(words).await;
        assert_eq!(status["state"], "complete", "{status}");
        status["actions"][0]["phases"].as_array().unwrap().last().unwrap()["output"].clone()
    }

    /// The same for a run that must fail. Gives its error.
    pub async fn fail(&self, words: &str) -> String {
        let status = self.act(words).await;
        assert!(status["state"] == "failed" && status["actions"][0].get("artifacts").is_none(), "{status}");
        status["error"]["message"].as_str().unwrap().to_owned()
    }

    pub async fn resources(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.get(&format!("/v1/resources?kind={kind}")).await.ok()["Items"].take()).unwrap()
    }

    /// Waits until the status of an ActionSet is as wanted, and gives it.
    pub async fn until_run(&self, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        until(&format!("the status of {name}"), async || {
            status = self.get(&format!("/v1/resources/default/ActionSet/{name}")).await.ok()["status"].take();
            is_wanted(&status)
        })
        .await;
        status
    }

    pub async fn until_ended(&self, name: &str) -> Value {
        self.until_run(name, |status| status["completionTime"].is_string()).await
    }

    pub async fn floor(&self) -> u64 {
        self.get("/v1/status").await.ok()["Floor"].as_u64().unwrap()
    }
}
