//! The cluster's own lists as the oracle: a seeded random workload runs on over 2,000 jobs, while annals is killed and
//! started again.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};

use super::follow;
use crate::peers::agent::{Agent, job};
use crate::support::*;

/// Nomad's pages of jobs go in a circle where one name starts with another and a hyphen.
const NAMESPACES: [&str; 3] = ["team", "team-ci", "team-ci-2"];
const KINDS: [(&str, &str); 3] = [("Job", "jobs"), ("Allocation", "allocations"), ("Node", "nodes")];
const IDLE_JOBS: usize = 2110;
/// The cluster must stand still for this long on each side of a sampled moment.
const MARGIN: Duration = Duration::from_millis(250);

/// Each object's namespace, id and `ModifyIndex`.
type Objects = BTreeSet<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Round {
    Recording,
    /// annals is away, and Nomad's buffer still has what it has missed.
    Away,
    /// The same, but Nomad also removes objects without an event.
    AwayDuringCollection,
    /// annals is away for longer than Nomad's buffer lasts.
    Overrun,
}

struct Sample {
    round: Round,
    time: String,
    lists: Vec<Objects>,
}

fn objects<'a>(entries: impl IntoIterator<Item = &'a Value>) -> Objects {
    let name =
        |it: &Value| format!("{}/{} at {}", it["Namespace"].as_str().unwrap_or_default(), it["ID"], it["ModifyIndex"]);
    entries.into_iter().map(name).collect()
}

async fn list(nomad: &Agent, route: &str) -> Vec<Value> {
    serde_json::from_value(nomad.get(&format!("{route}?namespace=*")).await).unwrap()
}

async fn lists(nomad: &Agent) -> Vec<Objects> {
    futures_util::future::join_all(KINDS.map(async |(_, route)| objects(&list(nomad, route).await))).await
}

/// What annals knows of a topic, and whether it warns.
async fn recorded(server: &Server, topic: &str, query: &str) -> (Objects, bool) {
    let mut all = Objects::new();
    let mut warns = false;
    let mut next = String::new();
    loop {
        let page = server.get(&format!("/v1/state?topic={topic}{query}{next}")).await.ok();
        all.extend(objects(page["Objects"].as_array().unwrap().iter().map(|found| &found["Object"])));
        warns |= page["Warnings"][0].is_object();
        let Some(token) = page["Next"].as_str() else { return (all, warns) };
        next = format!("&next={token}");
    }
}

/// Waits until annals has the cluster's objects, and gives them without a warning.
async fn until_equal(server: &Server, nomad: &Agent) {
    for (topic, route) in KINDS {
        until(&format!("the {route} are the cluster's"), async || {
            tokio::time::sleep(MARGIN).await;
            recorded(server, topic, "").await == (objects(&list(nomad, route).await), false)
        })
        .await;
    }
}

/// Waits until the scheduler and the node have nothing more to do.
async fn settle(nomad: &Agent) {
    let is_settled = |it: &Value| match it["ClientStatus"].as_str().unwrap() {
        "running" => it["DesiredStatus"] == "run" && it["JobType"] == "service",
        status => status != "pending",
    };
    until("the cluster is at rest", async || {
        list(nomad, "evaluations").await.iter().all(|it| it["Status"] != "pending")
            && list(nomad, "allocations").await.iter().all(is_settled)
    })
    .await;
}

async fn sample(nomad: &Agent, round: Round) -> Sample {
    loop {
        settle(nomad).await;
        let before = lists(nomad).await;
        tokio::time::sleep(MARGIN).await;
        let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
        tokio::time::sleep(MARGIN).await;
        if lists(nomad).await == before {
            return Sample { round, time, lists: before };
        }
    }
}

/// Parameterized jobs, which cost the scheduler nothing. The first ten are in `team`, and the others in `team-ci`.
async fn register_idle(nomad: &Agent, numbers: Range<usize>, script: &str) {
    let register = async |number: usize| {
        let mut job = job(&format!("idle-{number}"), script);
        job["Namespace"] = NAMESPACES[usize::from(number >= 10)].into();
        job["ParameterizedJob"] = json!({"Payload": "optional"});
        nomad.register(job).await;
    };
    futures_util::stream::iter(numbers).for_each_concurrent(16, register).await;
}

async fn register_service(nomad: &Agent, namespace: &str, seconds: u32) {
    let mut job = job("web", &format!("exec sleep {seconds}"));
    job["Namespace"] = namespace.into();
    job["Type"] = "service".into();
    // Without deployments, nothing goes by a timer.
    job["TaskGroups"][0]["Update"] = json!({"MaxParallel": 0});
    nomad.register(job).await;
}

async fn delete(nomad: &Agent, route: &str) {
    Answer::of(nomad.request(Method::DELETE, route)).await.ok();
}

/// Makes one random change, of which Nomad sends events. Each namespace has a service `web` before and after it.
async fn change(nomad: &Agent, random: &mut Rng) {
    let namespace = random.choice(NAMESPACES).unwrap();
    let web = |path: &str| format!("job/web{path}?namespace={namespace}");
    match random.u8(..9) {
        0 => {
            let mut job = job(&format!("batch-{}", random.u8(..4)), random.choice(["true", "exit 1"]).unwrap());
            job["Namespace"] = namespace.into();
            nomad.register(job).await;
        }
        1 => register_service(nomad, namespace, random.u32(600..900)).await,
        2 | 3 => _ = nomad.put(&web("/scale"), json!({"Count": random.u8(..3), "Target": {"Group": "g"}})).await,
        4 | 5 => delete(nomad, &web("")).await,
        6 => {
            delete(nomad, &(web("") + "&purge=true")).await;
            register_service(nomad, namespace, 600).await;
        }
        7 => {
            let dispatch = format!("job/idle-{}/dispatch?namespace=team", random.u8(..10));
            nomad.put(&dispatch, json!({})).await;
        }
        _ => {
            let version = nomad.get(&web("")).await["Version"].as_u64().unwrap();
            if let Some(earlier) = version.checked_sub(1) {
                nomad.put(&web("/revert"), json!({"JobID": "web", "JobVersion": earlier})).await;
            }
        }
    }
}

/// Has Nomad remove objects without an event: a parameterized job, and all that is dead.
async fn collect(nomad: &Agent, idle_job: usize) {
    delete(nomad, &format!("job/idle-{idle_job}?namespace=team-ci&purge=true")).await;
    for namespace in NAMESPACES {
        register_service(nomad, namespace, 600).await;
    }
    settle(nomad).await;
    nomad.put("system/gc", Value::Null).await;
}

#[tokio::test]
#[ignore = "needs Nomad: make test-peers"]
async fn through_kills_each_answer_is_the_clusters_or_carries_a_warning() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let nomad = Agent::with_client().await;
    let database = TestDatabase::new().await;
    let folder = open_temp_dir();
    let settings = "[[nomad]]\nname = 'prod'\npoll_interval = '1s'\nreconcile_interval = '10s'";
    let config = write_file(&folder, "annals.toml", settings);
    let start = async || follow(&database, &nomad, &["--config", &config]).await;

    for namespace in NAMESPACES {
        nomad.put(&format!("namespace/{namespace}"), json!({"Name": namespace})).await;
        register_service(&nomad, namespace, 600).await;
    }
    register_idle(&nomad, 0..IDLE_JOBS, "true").await;
    // The first kill falls among the findings of the first comparison.
    let mut server = start().await;
    super::until_event(&server, "type=JobObserved&topic=Reconcile:idle-10").await;
    server.kill().await;
    server = start().await;

    let mut rounds = [Round::Recording, Round::Away].repeat(3);
    rounds.extend([Round::AwayDuringCollection, Round::Overrun, Round::Overrun]);
    random.shuffle(&mut rounds);
    let mut samples = Vec::new();
    for (number, round) in rounds.into_iter().enumerate() {
        until_equal(&server, &nomad).await;
        // A kill falls among the frames of this change.
        change(&nomad, &mut random).await;
        if round != Round::Recording {
            tokio::time::sleep(Duration::from_millis(random.u64(..100))).await;
            server.kill().await;
        }
        match round {
            Round::Recording | Round::Away => {}
            Round::AwayDuringCollection => collect(&nomad, 100 + number).await,
            Round::Overrun => {
                collect(&nomad, 100 + number).await;
                register_idle(&nomad, 200..320, &format!("true {number}")).await;
            }
        }
        for _ in 0..2 {
            samples.push(sample(&nomad, round).await);
            change(&nomad, &mut random).await;
        }
        if round != Round::Recording {
            server = start().await;
            // By now annals may be reading what it has missed, or comparing.
            samples.push(sample(&nomad, round).await);
        }
    }
    for namespace in NAMESPACES {
        delete(&nomad, &format!("job/web?namespace={namespace}")).await;
    }
    settle(&nomad).await;
    nomad.put("client/gc", Value::Null).await;
    until_equal(&server, &nomad).await;
    assert!(list(&nomad, "jobs").await.len() > 2100);

    let mut unwarned = Vec::new();
    let mut warned_and_different = 0;
    for Sample { round, time, lists } in &samples {
        for ((topic, _), listed) in KINDS.iter().zip(lists) {
            let (known, warns) = recorded(&server, topic, &format!("&at={time}")).await;
            if warns {
                warned_and_different += usize::from(known != *listed);
                continue;
            }
            let differences = [known.difference(listed), listed.difference(&known)].map(Vec::from_iter);
            assert!(known == *listed, "seed {seed}, {round:?}, {topic} at {time}: annals, then Nomad: {differences:?}");
            unwarned.push(*round);
        }
    }
    let in_round = |round| unwarned.iter().filter(|it| **it == round).count();
    println!(
        "of {} answers, {} had no warning, {} of them in the rounds of a short absence; {warned_and_different} needed theirs",
        samples.len() * KINDS.len(),
        unwarned.len(),
        in_round(Round::Away),
    );
    assert_eq!(in_round(Round::Recording), 3 * 2 * KINDS.len(), "a recording that is whole gives no warning");
    assert!(in_round(Round::Away) >= 2 * KINDS.len() && warned_and_different >= 2);
}
