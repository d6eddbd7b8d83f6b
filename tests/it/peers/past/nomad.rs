//! Nomad's command line on a real agent whose tasks really run, and then on its recording.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use regex::Regex;
use serde_json::{Value, json};

use super::super::agent::{Agent, cli, job};
use super::{Printed, SECRET, difference};
use crate::support::*;

const SLEEP: &str = "exec sleep 3600";

struct Stage {
    nomad: Agent,
    server: Server,
    _database: TestDatabase,
    _folder: tempfile::TempDir,
}

fn service(id: &str, script: &str) -> Value {
    let mut job = job(id, script);
    job["Type"] = json!("service");
    job["TaskGroups"][0]["Update"] =
        json!({"MaxParallel": 2, "MinHealthyTime": 200_000_000, "ProgressDeadline": 0, "HealthCheck": "task_states"});
    job
}

fn task(job: &mut Value) -> &mut Value {
    &mut job["TaskGroups"][0]["Tasks"][0]
}

impl Stage {
    async fn start(flags: &[&str]) -> Self {
        let (nomad, database) = tokio::join!(Agent::with_client(), TestDatabase::new());
        let folder = open_temp_dir();
        let (source, key) = (format!("--nomad=prod={}", nomad.url), master_key(&folder, "1"));
        let server = Server::on(&database.url, &[&[&*source, &key], flags].concat()).await;
        server.until_source("prod", "State", |state| state == "following").await;
        Self { nomad, server, _database: database, _folder: folder }
    }

    async fn deploy(&self, job: &Value) {
        self.nomad.register(job.clone()).await;
        self.until_stable(job["ID"].as_str().unwrap()).await;
    }

    async fn until_stable(&self, id: &str) {
        until(&format!("{id} is stable"), async || self.nomad.get(&format!("job/{id}")).await["Stable"] == true).await;
    }

    async fn until_allocation(&self, job: &str, status: &str) {
        let has_it = |all: Value| all.as_array().unwrap().iter().any(|it| it["ClientStatus"] == status);
        until(&format!("{job} is {status}"), async || has_it(self.nomad.get(&format!("job/{job}/allocations")).await))
            .await;
    }

    /// Whether annals has what Nomad has, and the index of each object by its kind and id.
    async fn indexes(&self) -> (bool, BTreeMap<(&'static str, String), Value>) {
        let (mut theirs, mut ours) = (BTreeMap::new(), BTreeMap::new());
        for list in ["jobs", "allocations", "evaluations", "deployments", "nodes"] {
            let entries = |all: Value| {
                let entry = |it: &Value| ((list, it["ID"].as_str().unwrap().to_owned()), it["ModifyIndex"].clone());
                Vec::from_iter(all.as_array().into_iter().flatten().map(entry))
            };
            theirs.extend(entries(self.nomad.get(list).await));
            let answer = self.server.get(&format!("/v1/{list}")).await;
            ours.extend(entries(if answer.status == 200 { answer.ok() } else { Value::Null }));
        }
        // Nomad sends no event when it collects an evaluation or a deployment.
        ours.retain(|key, _| theirs.contains_key(key) || !matches!(key.0, "evaluations" | "deployments"));
        (ours == theirs, theirs)
    }

    /// Runs the commands on the cluster while nothing changes in it: those for the job, its allocations, and its newest
    /// evaluation and deployment.
    async fn moment(&self, job: &str, more: &[&str]) -> Vec<Printed> {
        let mut printed = Vec::new();
        until("the cluster stands still", async || {
            let (true, before) = self.indexes().await else { return false };
            let at = chrono::Utc::now().to_rfc3339();
            let mut commands = Vec::from_iter(more.iter().map(|command| (*command).to_owned()));
            commands.push("job status".to_owned());
            commands.extend(["status -evals", "inspect", "history -p"].map(|command| format!("job {command} {job}")));
            let lists = [("allocations", "alloc", 3), ("evaluations", "eval", 1), ("deployments", "deployment", 1)];
            for (list, noun, newest) in lists {
                let mut all = self.nomad.get(&format!("job/{}/{list}", job.replace('/', "%2F"))).await;
                let all = all.as_array_mut().unwrap();
                all.sort_by_key(|it| std::cmp::Reverse(it["CreateIndex"].as_u64()));
                commands.extend(
                    all.iter().take(newest).map(|it| format!("{noun} status {}", &it["ID"].as_str().unwrap()[..8])),
                );
            }
            let print = async |arguments: String| {
                let output = cli(&self.nomad.url, "", &Vec::from_iter(arguments.split(' '))).await;
                Printed { at: at.clone(), arguments, text: outcome(output) }
            };
            printed = futures_util::stream::iter(commands).map(print).buffered(2).collect().await;
            self.indexes().await == (true, before)
        })
        .await;
        printed
    }

    async fn ten_moments(&self) -> Vec<Printed> {
        let node = self.nomad.get("nodes").await[0]["ID"].take();
        let node_status = format!("node status {}", &node.as_str().unwrap()[..8]);
        let mut web = service("web", SLEEP);
        task(&mut web)["Env"] = json!({"PASSWORD": SECRET});
        self.deploy(&web).await;
        let mut printed = self.moment("web", &["node status", &node_status, "deployment list"]).await;

        // The allocation is replaced.
        task(&mut web)["Env"] = json!({"PASSWORD": "hunter2-new", "MORE": "hunter2-too"});
        task(&mut web)["Config"]["args"][1] = json!("exec sleep 3601");
        task(&mut web)["Resources"]["MemoryMB"] = json!(48);
        task(&mut web)["Templates"] = json!([{"DestPath": "local/a", "EmbeddedTmpl": "hunter2-template"}]);
        web["TaskGroups"][0]["Networks"] = json!([{"DynamicPorts": [{"Label": "http"}]}]);
        web["TaskGroups"][0]["Services"] =
            json!([{"Name": "web", "Provider": "nomad", "PortLabel": "http", "Tags": ["a"]}]);
        self.deploy(&web).await;
        printed.extend(self.moment("web", &["job inspect -version 0 web"]).await);

        // It is updated in place, and so belongs to a version that is newer than itself.
        web["Priority"] = json!(60);
        web["Datacenters"] = json!(["dc1", "dc2"]);
        web["Constraints"] = json!([{"LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "linux"}]);
        web["TaskGroups"][0]["Services"][0]["Tags"] = json!(["a", "b"]);
        web["TaskGroups"][0]["RestartPolicy"]["Delay"] = json!(1_000_000_000);
        self.deploy(&web).await;
        printed.extend(self.moment("web", &[]).await);

        self.nomad.cli(&["job", "scale", "-detach", "web", "2"]).await;
        self.until_stable("web").await;
        printed.extend(self.moment("web", &["node status -allocs"]).await);

        let mut broken = web.clone();
        task(&mut broken)["Config"]["args"][1] = json!("exit 3");
        broken["Meta"] = json!({"release": "7"});
        broken["TaskGroups"][0]["Update"]["MinHealthyTime"] = json!(60_000_000_000_u64);
        self.nomad.register(broken).await;
        until("the deployment fails", async || self.nomad.get("job/web/deployment").await["Status"] == "failed").await;
        printed.extend(self.moment("web", &[]).await);

        let mut huge = service("huge", SLEEP);
        task(&mut huge)["Resources"]["CPU"] = json!(1_000_000);
        self.nomad.register(huge).await;
        until("it is blocked", async || self.nomad.get("job/huge/evaluations").await.to_string().contains("blocked"))
            .await;
        printed.extend(self.moment("huge", &[]).await);

        let mut nightly = job("nightly", "true");
        nightly["ParameterizedJob"] = json!({});
        self.nomad.register(nightly).await;
        let child = self.nomad.put("job/nightly/dispatch", json!({})).await["DispatchedJobID"].take();
        self.until_allocation(&child.as_str().unwrap().replace('/', "%2F"), "complete").await;
        printed.extend(self.moment(child.as_str().unwrap(), &["job status nightly"]).await);

        // Neither version has a deployment, and each allocation stays with its own.
        let mut once = job("once", "true");
        self.nomad.register(once.clone()).await;
        self.until_allocation("once", "complete").await;
        task(&mut once)["Config"]["args"][1] = json!("exit 1");
        self.nomad.register(once).await;
        self.until_allocation("once", "failed").await;
        printed.extend(self.moment("once", &[]).await);

        self.nomad.cli(&["job", "stop", "-detach", "web"]).await;
        self.nomad.purge("huge").await;
        self.nomad.purge("nightly").await;
        until("web has stopped", async || self.nomad.get("job/web").await["Status"] == "dead").await;
        printed.extend(self.moment("web", &[&node_status, "job status huge"]).await);

        self.nomad.purge("once").await;
        self.nomad.register(job("once", "true")).await;
        self.until_allocation("once", "complete").await;
        printed.extend(self.moment("once", &["job status -all-allocs once"]).await);
        printed
    }
}

/// What a command has printed, or else the error with which it has failed.
fn outcome(output: Output) -> String {
    if output.success { output.stdout } else { output.stdout + &output.stderr }
}

/// The text without the differences that `docs/guides/time-machine.md` lists.
fn without_known_differences(text: &str) -> String {
    // Nomad writes the keys of a map in any order.
    if let Ok(mut inspected) = serde_json::from_str::<Value>(text) {
        inspected["Job"]["Payload"].take();
        return format!("{inspected:#}");
    }
    let text = &Regex::new(r#"(?m)^ +\w+: +""$"#).unwrap().replace_all(text, "");
    let sections = r"(?ms)^(Allocation|Host) Resource Utilization\n.*?\n\n|^Uptime +=.*?\n|^error fetching.*?\n";
    let text = Regex::new(sections).unwrap().replace_all(text, "").into_owned();
    let used = Regex::new(r"(?m)(^\d+/(\d+ MHz) +[\d.]+ \w*B/)").unwrap();
    let lines = used.replace_all(&text, "$2 ").into_owned();
    Vec::from_iter(lines.lines().filter(|line| !line.is_empty())).join("\n")
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn nomad_prints_of_ten_past_moments_what_it_printed_then() {
    let stage = Stage::start(&[]).await;
    let printed = stage.ten_moments().await;
    stage.nomad.until_tasks_end().await;

    let compare = async |then: &Printed| {
        let region = format!("-region=prod@{}", then.at);
        let mut arguments = Vec::from_iter(then.arguments.split(' '));
        arguments.insert(2, &region);
        let ours = outcome(cli(&stage.server.url, "", &arguments).await);
        assert!(!ours.contains(SECRET));
        difference(then, &ours, without_known_differences)
    };
    let differences: Vec<_> = futures_util::stream::iter(&printed).map(compare).buffered(2).collect().await;
    let moments = printed.chunk_by(|a, b| a.at == b.at).count();
    let differences = Vec::from_iter(differences.into_iter().flatten());
    assert!(moments == 10 && differences.is_empty(), "{moments} moments\n{}", differences.join("\n"));
    let all = String::from_iter(printed.iter().map(|it| it.text.as_str()));
    for words in ["Placement Failure", "+/- Task Group", "Exit Code: 3", "Dispatched Jobs", "No job(s) with prefix"] {
        assert_contains(&all, words);
    }
    let too_early = cli(&stage.server.url, "", &["job", "status", "-region=prod@2h"]).await;
    assert_contains(&too_early.failed(), "begins at");
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_purged_job_is_recovered_with_its_sealed_template() {
    let stage = Stage::start(&["--seal"]).await;
    let Stage { nomad, server, .. } = &stage;
    let mut web = service("web", SLEEP);
    task(&mut web)["Env"] = json!({"PASSWORD": SECRET});
    task(&mut web)["Templates"] =
        json!([{"DestPath": "local/a", "EmbeddedTmpl": "key = \"hunter2\"\n{{ env \"PASSWORD\" }}\n"}]);
    web["TaskGroups"][0]["Scaling"] = json!({"Min": 1, "Max": 3});
    stage.deploy(&web).await;
    let contents = async || {
        let mut job = nomad.get("job/web").await;
        job.as_object_mut().unwrap().retain(|name, _| !name.ends_with("Index") && name != "SubmitTime");
        job["TaskGroups"][0]["Scaling"]
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !name.ends_with("Index") && name != "ID");
        job
    };
    let before = contents().await;
    nomad.cli(&["job", "stop", "-detach", "web"]).await;
    nomad.purge("web").await;
    let recover = ["recover", "job/web", "--before-deletion"];
    until("the purge is recorded", async || server.run(&recover).await.stderr.contains("EmbeddedTmpl was redacted"))
        .await;

    let folder = open_temp_dir();
    let without =
        write_file(&folder, "without.json", &server.run(&[&recover[..], &["--omit-redacted"]].concat()).await.ok());
    nomad.cli(&["job", "validate", "-json", &without]).await;
    let whole = write_file(&folder, "web.json", &server.run(&[&recover[..], &["--reveal"]].concat()).await.ok());
    nomad.cli(&["job", "run", "-detach", "-json", &whole]).await;
    stage.until_stable("web").await;
    assert_eq!(contents().await, before);
    nomad.purge("web").await;
    nomad.until_tasks_end().await;
}
