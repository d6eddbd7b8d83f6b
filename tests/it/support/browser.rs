//! Headless Chromium, through the few commands of WebDriver that the tests need.

use std::path::PathBuf;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Answer, free_ports, http_client, open_temp_dir, until};

/// WebDriver's codes of keys.
pub const ENTER: &str = "\u{e007}";
pub const CONTROL: &str = "\u{e009}";

pub struct Browser {
    session: String,
    http: reqwest::Client,
    driver: Child,
    folder: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let (port, folder, http) = (free_ports(), open_temp_dir(), http_client());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", folder.path()).env("HOME", folder.path());
        let driver = command.stdout(Stdio::null()).process_group(0).spawn().expect("run this with make test-peers");
        let mut browser = Self { session: format!("http://127.0.0.1:{port}/session"), http, driver, folder };
        until("chromedriver listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        let arguments = [
            "--headless",
            // It refuses to run as root with its sandbox, and it opens only our page.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--window-size=1440,1000",
            // Left alone, it calls home.
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let options = json!({"args": arguments, "prefs": {"download.default_directory": browser.downloads()}});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.go(url).await;
        browser
    }

    pub fn downloads(&self) -> PathBuf {
        self.folder.path().join("downloads")
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        Answer::of(self.http.post(format!("{}{path}", self.session)).json(&body)).await.ok()["value"].take()
    }

    pub async fn go(&self, url: &str) {
        self.command("/url", json!({"url": url})).await;
    }

    pub async fn reload(&self) {
        self.command("/refresh", json!({})).await;
    }

    /// Takes a name such as `Europe/Berlin`.
    pub async fn set_time_zone(&self, name: &str) {
        let command = json!({"cmd": "Emulation.setTimezoneOverride", "params": {"timezoneId": name}});
        self.command("/goog/cdp/execute", command).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Of each element that the selector matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let texts = format!("[...document.querySelectorAll({})].map(it => it.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&texts).await).unwrap()
    }

    /// Waits for an element with this in its text.
    pub async fn until_text(&self, selector: &str, part: &str) {
        let what = format!("{selector} has {part:?}");
        until(&what, async || self.texts(selector).await.iter().any(|text| text.contains(part))).await;
    }

    async fn find(&self, selector: &str, part: &str) -> Value {
        self.until_text(selector, part).await;
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let element = format!("{all}.find(it => it.textContent.includes({}))", json!(part));
        self.evaluate(&format!("(it => (it.scrollIntoView({{block: 'nearest'}}), it))({element})")).await
    }

    /// Presses the mouse at one distance from the element's middle, and lets go at another.
    pub async fn drag(&self, selector: &str, part: &str, [from, to]: [i32; 2]) {
        let element = self.find(selector, part).await;
        let [from, to] = [from, to].map(|x| json!({"type": "pointerMove", "origin": element, "x": x, "y": 0}));
        let steps = json!([from, {"type": "pointerDown", "button": 0}, to, {"type": "pointerUp", "button": 0}]);
        self.command("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]})).await;
    }

    /// The first element with this in its text.
    pub async fn click(&self, selector: &str, part: &str) {
        self.drag(selector, part, [0, 0]).await;
    }

    /// Into whatever has the focus. [`CONTROL`] stays down until the end.
    pub async fn type_keys(&self, keys: &str) {
        let step = |kind, key: char| json!({"type": kind, "value": key});
        let press = |key| [Some(step("keyDown", key)), (!CONTROL.contains(key)).then(|| step("keyUp", key))];
        let steps = keys.chars().flat_map(press).flatten().chain(CONTROL.chars().map(|key| step("keyUp", key)));
        let actions = json!([{"type": "key", "id": "keyboard", "actions": Vec::from_iter(steps)}]);
        self.command("/actions", json!({"actions": actions})).await;
    }

    /// Saves one, if `ANNALS_TEST_SCREENSHOTS` names a folder.
    pub async fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("ANNALS_TEST_SCREENSHOTS") else { return };
        let answer = Answer::of(self.http.get(format!("{}/screenshot", self.session))).await.ok();
        let image = BASE64_STANDARD.decode(answer["value"].as_str().unwrap()).unwrap();
        std::fs::write(PathBuf::from(folder).join(format!("{name}.png")), image).unwrap();
    }

    /// Fails if a script has failed, or the page has broken its own policy. The server's refusals are its business.
    pub async fn close(self) {
        let log = self.command("/se/log", json!({"type": "browser"})).await;
        let faults = log.as_array().unwrap().iter().filter(|it| it["level"] == "SEVERE" && it["source"] != "network");
        assert_eq!(Vec::from_iter(faults), Vec::<&Value>::new());
        Answer::of(self.http.delete(&self.session)).await.ok();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_raw(self.driver.id().unwrap().cast_signed()).unwrap(), Signal::KILL);
    }
}
