//! Runs `tests/scripts/*`: requests, and below `---` what they gave. `UPDATE_GOLDENFILES=1` records.
//!
//! ```text
//! > GET PATH [Header:value]…
//! > POST PATH [Header:value]… BODY     ⏎ in the body is a newline
//! > SQL QUERY
//! > PRUNE POSITION
//! ```

use std::error::Error;

use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::{Answer, Server, TestDatabase, events, frames};

struct Runner {
    server: Server,
    database: TestDatabase,
    runtime: Runtime,
}

impl goldenscript::Runner for Runner {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &Self::Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        let (verb, rest) = command.name.split_once(' ').ok_or("expected a verb and more")?;
        self.runtime.block_on(async {
            match verb {
                "SQL" => return Ok(self.database.query(rest).await),
                "PRUNE" => self.database.prune(rest.parse()?).await,
                method => {
                    let (path, mut rest) = rest.split_once(' ').unwrap_or((rest, ""));
                    let mut request = self.server.request(method.parse()?, path);
                    while rest.starts_with(char::is_uppercase) {
                        let header;
                        (header, rest) = rest.split_once(' ').unwrap_or((rest, ""));
                        let (name, value) = header.split_once(':').ok_or("expected Header:value")?;
                        request = request.header(name, value);
                    }
                    return Ok(describe(&Answer::of(request.body(rest.replace('⏎', "\n"))).await));
                }
            }
            Ok("pruned".to_owned())
        })
    }
}

/// One line an answer, without the times and hashes that change from run to run.
fn describe(answer: &Answer) -> String {
    let (status, text) = (answer.status, answer.text());
    let list = |frames: &[Value]| format!("[{}]", frames.iter().map(describe_frame).collect::<Vec<_>>().join(", "));
    match serde_json::from_str::<Value>(text) {
        _ if text.starts_with("{}\n") => list(&frames(text)),
        Ok(page) if page["Batches"].is_array() => {
            let batches = list(page["Batches"].as_array().unwrap());
            format!("{batches} next={} head={} more={}", page["Next"], page["Head"], page["More"])
        }
        Ok(problem) if answer.header("content-type") == Some("application/problem+json") => {
            format!("{status} {}: {}", problem["code"].as_str().unwrap(), problem["detail"].as_str().unwrap())
        }
        _ => {
            format!("{status} {text}{}", if answer.header("idempotent-replayed").is_some() { " replayed" } else { "" })
        }
    }
}

/// `position source/epoch/index key+key`
fn describe_frame(frame: &Value) -> String {
    let keys: Vec<_> = events(frame).iter().map(|event| event["Key"].as_str().unwrap()).collect();
    let source = frame["Source"].as_str().unwrap();
    format!("{} {source}/{}/{} {}", frame["Position"], frame["Epoch"], frame["Index"], keys.join("+"))
}

fn run(name: &str) {
    let runtime = Runtime::new().unwrap();
    let (server, database) = runtime.block_on(Server::fresh());
    let path = format!("{}/tests/scripts/{name}", env!("CARGO_MANIFEST_DIR"));
    goldenscript::run(&mut Runner { server, database, runtime }, path).unwrap();
}

macro_rules! scripts {
    ($($name:ident),*) => { $(#[test] fn $name() { run(stringify!($name)) })* };
}

scripts!(indexes, retries, epochs, bad_frames, bad_parameters, filters, paging, retention, view);
