//! Redaction, policies, and Nomad's ACL and operator routes.

mod policies;
mod redaction;
mod routes;

use serde_json::Value;

use crate::support::Answer;

/// The messages in an answer's header, each after its code.
fn warnings(answer: &Answer) -> Vec<String> {
    assert_eq!(answer.status, 200, "{}", answer.text());
    let warnings: Vec<Value> = serde_json::from_str(answer.header("annals-warnings").unwrap_or("[]")).unwrap();
    warnings.iter().map(|it| format!("{}: {}", it["Code"].as_str().unwrap(), it["Message"].as_str().unwrap())).collect()
}
