//! Incidents that are scripted on real clusters, by several identities at once and amid unrelated churn. The script
//! keeps a diary of what each one did, and `changes` and `why` are judged by that.

pub mod kubelet;
mod kubernetes;
mod nomad;

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::Value;

use crate::support::*;

/// What was done to each object, by its topic and label: the actions in order, each with who really did it.
#[derive(Default)]
struct Diary(Mutex<BTreeMap<Pair, Vec<Pair>>>);

type Pair = (String, String);

/// An object that has got into trouble, the kind of its problem, and the change that has caused that.
struct Incident {
    /// The arguments of `annals why`.
    about: String,
    problem: &'static str,
    /// Its topic, label and action.
    cause: String,
}

fn incident(about: &str, problem: &'static str, cause: &str) -> Incident {
    Incident { about: about.to_owned(), problem, cause: cause.to_owned() }
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap()
}

fn deed(change: &Value) -> String {
    ["Topic", "Label", "Action"].map(|field| text(change, field)).join(" ")
}

fn named(change: &Value) -> bool {
    ["exact", "name_and_time"].contains(&text(change, "Evidence"))
}

impl Diary {
    /// `deed` is a topic, a label and an action.
    fn note(&self, actor: &str, deed: &str) {
        let (object, action) = deed.rsplit_once(' ').unwrap();
        let (topic, label) = object.split_once(' ').unwrap();
        let mut diary = self.0.lock().unwrap();
        diary.entry((topic.to_owned(), label.to_owned())).or_default().push((action.to_owned(), actor.to_owned()));
    }

    /// Whether `changes` names as many actors as there were actions.
    async fn is_named_in(&self, server: &Server) -> bool {
        let rows = json_lines(&server.run(&["changes", "--source=prod", "--json"]).await.ok());
        rows.iter().filter(|row| named(row)).count() >= self.0.lock().unwrap().values().map(Vec::len).sum()
    }

    /// Checks that `changes` has every action, in at most twice as many rows, and never a wrong actor. Returns the
    /// actions whose actor it does not name.
    async fn check(&self, server: &Server) -> Vec<String> {
        let rows = json_lines(&server.run(&["changes", "--source=prod", "--json"]).await.ok());
        let table = server.run(&["changes", "--source=prod"]).await.ok();
        let diary = self.0.lock().unwrap();
        let mut unmatched = Vec::from_iter(&rows);
        let mut unnamed = Vec::new();
        for ((topic, label), actions) in diary.iter() {
            for (action, actor) in actions {
                let wanted = format!("{topic} {label} {action}");
                let place = unmatched.iter().position(|row| deed(row) == wanted);
                let row = unmatched.remove(place.unwrap_or_else(|| panic!("{wanted} is missing:\n{table}")));
                match named(row) {
                    true => assert_eq!(text(row, "Actor"), actor, "{wanted}:\n{table}"),
                    false => unnamed.push(wanted),
                }
            }
        }
        let actions = rows.len() - unmatched.len();
        println!("{table}{actions} actions in {} rows, {} of them without a name", rows.len(), unnamed.len());
        assert!(rows.len() <= 2 * actions, "{table}");
        assert_eq!(Vec::from_iter(unmatched.into_iter().filter(|row| named(row)).map(deed)), [""; 0], "{table}");
        unnamed
    }
}

impl Incident {
    async fn why(&self, server: &Server, more: &[&str]) -> Output {
        let arguments = ["why"].into_iter().chain(self.about.split(' ')).chain(more.iter().copied());
        server.run(&Vec::from_iter(arguments)).await
    }

    async fn until_seen(&self, server: &Server) {
        until(&format!("{} has a {}", self.about, self.problem), async || {
            let answer = self.why(server, &["--json"]).await;
            answer.success
                && json_lines(&answer.stdout)[0]["Problems"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|it| it["Kind"] == self.problem)
        })
        .await;
    }

    /// Checks that the true cause is among the first three suspects, on one screen.
    async fn check(&self, server: &Server) {
        self.until_seen(server).await;
        let Output { stdout, stderr, .. } = self.why(server, &[]).await;
        let why = json_lines(&self.why(server, &["--json"]).await.ok()).remove(0);
        let place = why["Suspects"].as_array().unwrap().iter().position(|it| deed(it) == self.cause);
        println!("{stdout}{stderr}-> {} is suspect {:?}\n", self.cause, place.map(|place| place + 1));
        assert!(place.is_some_and(|place| place < 3), "{} is not among the first three:\n{stdout}", self.cause);
        assert!(stdout.lines().count() + stderr.lines().count() <= 30, "{stdout}{stderr}");
    }
}
