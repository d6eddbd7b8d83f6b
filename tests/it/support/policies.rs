//! Ways to write a policy, and what a token may read by it.

use reqwest::Method;

use super::{Answer, Server};

/// The policies that Nomad 1.6.3 accepts, each with what it may read.
pub fn layouts() -> Vec<(&'static str, &'static str)> {
    let cases = include_str!("../../data/policy-layouts.txt").split("=== ").skip(1);
    cases.map(|case| case.split_once('\n').map(|(readable, rules)| (rules, readable)).unwrap()).collect()
}

/// Which of `a`, `b` and `node` the token may read: the jobs in those two namespaces, and the nodes.
pub async fn readable(server: &Server, token: &str) -> String {
    let mut readable = Vec::new();
    for (name, query) in [("a", "Job&namespace=a"), ("b", "Job&namespace=b"), ("node", "Node")] {
        let route = format!("/v1/event/stream?follow=false&topic={query}");
        let status = Answer::of(server.request_as(token, Method::GET, &route)).await.status;
        assert!([200, 403].contains(&status), "{status}");
        readable.extend((status == 200).then_some(name));
    }
    readable.join(" ")
}
