//! Nine incidents on a real Nomad with ACLs, whose tasks really run.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::agent::{Agent, cli, job};
use super::{Diary, Incident, incident};
use crate::support::*;

const PEOPLE: [&str; 4] = ["oncall", "developer", "pipeline", "platform"];
const SLEEP: &str = "exec sleep 3600";
/// What Nomad does by itself.
const NOBODY: &str = "";

struct Stage {
    nomad: Agent,
    server: Server,
    secrets: BTreeMap<&'static str, String>,
    node: Value,
    diary: Diary,
    folder: TempDir,
}

fn service(id: &str, script: &str) -> Value {
    let mut job = job(id, script);
    job["Type"] = json!("service");
    job["TaskGroups"][0]["Update"] =
        json!({"MaxParallel": 1, "MinHealthyTime": 200_000_000, "ProgressDeadline": 0, "HealthCheck": "task_states"});
    job
}

/// A version that fails. It must not count as healthy just because a busy machine is slow to end its task.
fn broken(id: &str, script: &str) -> Value {
    let mut job = service(id, script);
    job["TaskGroups"][0]["Update"]["MinHealthyTime"] = json!(60_000_000_000_u64);
    job
}

fn task(job: &mut Value) -> &mut Value {
    &mut job["TaskGroups"][0]["Tasks"][0]
}

impl Stage {
    async fn cli(&self, person: &str, deed: &str, arguments: &str) {
        cli(&self.nomad.url, &self.secrets[person], &Vec::from_iter(arguments.split(' '))).await.ok();
        self.diary.note(person, deed);
    }

    async fn put(&self, person: &str, deed: &str, route: &str, body: Value) {
        let request = http_client().request(Method::PUT, format!("{}/v1/{route}", self.nomad.url));
        let answer = Answer::of(request.header("X-Nomad-Token", &self.secrets[person]).json(&body)).await;
        assert_eq!(answer.status, 200, "{route}: {}", answer.text());
        self.diary.note(person, deed);
    }

    async fn register(&self, person: &str, action: &str, job: &Value) {
        self.put(person, &format!("Job {} {action}", job["ID"].as_str().unwrap()), "jobs", json!({"Job": job})).await;
    }

    /// Registers a version, and waits until it is deployed.
    async fn deploy(&self, person: &str, action: &str, job: &Value) {
        self.register(person, action, job).await;
        let route = format!("job/{}", job["ID"].as_str().unwrap());
        until(&format!("{route} is stable"), async || self.nomad.get(&route).await["Stable"] == true).await;
    }

    /// The id of an allocation that runs, and its label.
    async fn allocation(&self, job: &str) -> (String, String) {
        let all = self.nomad.get(&format!("job/{job}/allocations")).await;
        let running = all.as_array().unwrap().iter().find(|it| it["ClientStatus"] == "running").unwrap();
        let [id, name] = ["ID", "Name"].map(|field| running[field].as_str().unwrap());
        (id.to_owned(), format!("{name} ({})", &id[..8]))
    }

    fn node(&self, field: &str) -> &str {
        self.node[field].as_str().unwrap()
    }

    async fn bad_release(&self) -> Incident {
        self.deploy("pipeline", "create", &service("api", SLEEP)).await;
        let mut job = broken("api", "exit 1");
        job["TaskGroups"][0]["Update"]["AutoRevert"] = json!(true);
        self.register("developer", "update", &job).await;
        until("api is reverted", async || self.nomad.get("job/api").await["Version"] == 2).await;
        self.diary.note(NOBODY, "Job api revert");
        incident("job api", "crash", "Job api update")
    }

    async fn missing_binary(&self) -> Incident {
        let mut job = service("mailer", SLEEP);
        self.deploy("pipeline", "create", &job).await;
        task(&mut job)["Config"]["command"] = json!("/opt/mailer/bin/mailer");
        self.register("oncall", "update", &job).await;
        incident("job mailer", "cannot_start", "Job mailer update")
    }

    async fn more_memory(&self) -> Incident {
        let mut job = service("ranker", SLEEP);
        self.deploy("developer", "create", &job).await;
        task(&mut job)["Resources"]["MemoryMB"] = json!(32_000);
        self.register("pipeline", "update", &job).await;
        incident("job ranker", "unplaced", "Job ranker update")
    }

    /// After the scale, the job still has the pipeline's token.
    async fn scaled_too_far(&self) -> Incident {
        let mut job = service("proxy", SLEEP);
        job["Constraints"] = json!([{"Operand": "distinct_hosts"}]);
        self.deploy("pipeline", "create", &job).await;
        self.cli("oncall", "Job proxy scale", "job scale -detach proxy 3").await;
        incident("job proxy", "unplaced", "Job proxy scale")
    }

    async fn stopped_dependency(&self) -> Incident {
        let socket = format!("{}/orders-db", self.folder.path().display());
        let database = format!("touch {socket}; trap 'rm {socket}; exit' INT TERM; while sleep 0.2; do :; done");
        self.deploy("platform", "create", &service("orders-db", &database)).await;
        until("the database is up", async || std::path::Path::new(&socket).exists()).await;
        self.deploy(
            "pipeline",
            "create",
            &service("orders", &format!("while test -e {socket}; do sleep 0.2; done; exit 7")),
        )
        .await;
        self.cli("developer", "Job orders-db stop", "job stop -detach orders-db").await;
        incident("job orders", "crash", "Job orders-db stop")
    }

    async fn reverted_too_far(&self) -> Incident {
        self.register("pipeline", "create", &broken("billing", "exit 3")).await;
        self.deploy("pipeline", "update", &service("billing", SLEEP)).await;
        self.cli("oncall", "Job billing revert", "job revert -detach billing 0").await;
        let has_failed = |it: &Value| it["JobVersion"] == 2 && it["ClientStatus"] == "failed";
        until("billing fails again", async || {
            self.nomad.get("job/billing/allocations").await.as_array().unwrap().iter().any(has_failed)
        })
        .await;
        incident("job billing", "crash", "Job billing revert")
    }

    async fn relabelled_node(&self) -> Incident {
        let mut job = service("archive", SLEEP);
        job["Constraints"] = json!([{"LTarget": "${meta.disk}", "Operand": "=", "RTarget": "large"}]);
        self.deploy("pipeline", "create", &job).await;
        self.cli("platform", &format!("Node {} update", self.node("Name")), "node meta apply disk=small").await;
        let route = format!("node/{}", self.node("ID"));
        until("the servers know", async || self.nomad.get(&route).await["Meta"]["disk"] == "small").await;
        let (id, label) = self.allocation("archive").await;
        self.cli("oncall", &format!("Allocation {label} stop"), &format!("alloc stop -detach {id}")).await;
        incident("job archive", "unplaced", &format!("Node {} update", self.node("Name")))
    }

    async fn preempted(&self) -> Incident {
        let sized = |id, priority| {
            let mut job = service(id, SLEEP);
            job["Priority"] = json!(priority);
            task(&mut job)["Resources"]["MemoryMB"] = json!(2500);
            job
        };
        self.deploy("pipeline", "create", &sized("reports", 10)).await;
        self.cli(
            "platform",
            "Operator scheduler update",
            "operator scheduler set-config -preempt-service-scheduler=true",
        )
        .await;
        self.deploy("developer", "create", &sized("trainer", 90)).await;
        incident("job reports", "unplaced", "Job trainer create")
    }

    async fn drained(&self) -> Incident {
        let deed = format!("Node {} drain", self.node("Name"));
        self.cli("platform", &deed, "node drain -enable -force -detach -yes -self -m upgrade").await;
        incident("job blog", "unplaced", &deed)
    }

    /// Changes that harm nothing.
    async fn churn(&self) {
        let mut blog = service("blog", SLEEP);
        self.deploy("developer", "create", &blog).await;
        let mut template = job("resize", "true");
        template["ParameterizedJob"] = json!({});
        self.register("platform", "create", &template).await;
        for (round, person) in PEOPLE.into_iter().enumerate() {
            blog["Meta"] = json!({"release": round.to_string()});
            self.deploy(person, "update", &blog).await;
            let name = format!("team-{round}");
            let policy = json!({"Name": name, "Rules": "namespace \"default\" { policy = \"read\" }"});
            self.put(person, &format!("ACLPolicy {name} create"), &format!("acl/policy/{name}"), policy).await;
            self.register(person, "create", &job(&format!("once-{round}"), "true")).await;
        }
        // A child has the token of its parent.
        let child = self.nomad.put("job/resize/dispatch", json!({})).await;
        self.diary.note("Bootstrap Token", &format!("Job {} dispatch", child["DispatchedJobID"].as_str().unwrap()));
        let (id, label) = self.allocation("blog").await;
        self.cli("oncall", &format!("Allocation {label} restart"), &format!("alloc restart {id}")).await;
        self.cli("oncall", "Job once-0 delete", "job stop -purge -detach once-0").await;
        self.cli("platform", "ACLPolicy team-0 delete", "acl policy delete team-0").await;
        self.nomad.register(job("by-root", "true")).await;
        self.diary.note("Bootstrap Token", "Job by-root create");
    }
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn nomad_incidents_have_their_actors_and_their_causes() {
    let mut nomad =
        Agent::spawn(true, "acl { enabled = true }\nclient {\n memory_total_mb = 4096\n meta { disk = \"large\" }\n}");
    until("Nomad is bootstrapped", async || {
        let Ok(answer) = nomad.request(Method::PUT, "acl/bootstrap").send().await else { return false };
        nomad.token =
            answer.json::<Value>().await.map(|it| it["SecretID"].as_str().unwrap().to_owned()).unwrap_or_default();
        !nomad.token.is_empty()
    })
    .await;
    let nomad = nomad.ready().await;
    let diary = Diary::default();
    let mut secrets = BTreeMap::new();
    for person in PEOPLE {
        let token = nomad.put("acl/token", json!({"Name": person, "Type": "management"})).await;
        secrets.insert(person, token["SecretID"].as_str().unwrap().to_owned());
        diary.note("Bootstrap Token", &format!("ACLToken {person} create"));
    }
    let database = TestDatabase::new().await;
    let cluster = format!("--nomad=prod={}", nomad.url);
    let serve = ["serve", "--database-url", database.url.as_str(), &cluster];
    let server = Server::start(annals(&serve).env("NOMAD_TOKEN", &nomad.token)).await;
    until("the tokens are listed", async || {
        server.run(&["replay", "--type=ACLTokenObserved"]).await.ok().contains("5 tokens")
    })
    .await;
    let node = nomad.get("nodes").await[0].take();
    let stage = Stage { nomad, server, secrets, node, diary, folder: open_temp_dir() };

    let (one, two, three, ()) = tokio::join!(
        Box::pin(async { vec![stage.bad_release().await, stage.scaled_too_far().await, stage.preempted().await] }),
        Box::pin(async {
            vec![stage.missing_binary().await, stage.stopped_dependency().await, stage.more_memory().await]
        }),
        Box::pin(async { vec![stage.reverted_too_far().await, stage.relabelled_node().await] }),
        Box::pin(stage.churn()),
    );
    for incident in one.iter().chain(&two).chain(&three) {
        incident.check(&stage.server).await;
    }
    // It stops every task, so it comes last.
    stage.drained().await.check(&stage.server).await;
    until("the configuration is polled", async || {
        !stage.server.run(&["changes", "--topic=Operator"]).await.ok().is_empty()
    })
    .await;
    let unnamed = stage.diary.check(&stage.server).await;
    // Nomad names the token only of a registration and of a drain.
    let is_told = |deed: &&String| {
        deed.ends_with(" drain") || deed.starts_with("Job") && (deed.ends_with("create") || deed.ends_with("update"))
    };
    assert_eq!(Vec::from_iter(unnamed.iter().filter(is_told)), [""; 0]);
    assert!(!unnamed.contains(&"Job billing revert".to_owned()));

    for job in stage.nomad.get("jobs").await.as_array().unwrap() {
        Answer::of(stage.nomad.request(Method::DELETE, &format!("job/{}", job["ID"].as_str().unwrap()))).await.ok();
    }
    stage.nomad.until_tasks_end().await;
}
