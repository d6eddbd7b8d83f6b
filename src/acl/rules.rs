//! Reads a policy's rules: Nomad's HCL or JSON, with two blocks of our own, `source` and `topic`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use crate::error::{Error, Result, excerpt};
use crate::model::rights::{DENY, READ, Rule, Rules, Scope, WRITE};

const RULES_BYTES: usize = 64 * 1024;
/// The parser calls itself at each bracket and operator.
const NESTING: usize = 16;

/// Blocks of Nomad's that mean nothing here. They are taken, so that one policy can serve both.
const IGNORED: [&str; 6] = ["agent", "quota", "plugin", "host_volume", "node_pool", "sentinel"];
/// What the policy `read` gives in a namespace, as far as it matters here.
const READING: [&str; 3] = ["read-job", "csi-read-volume", "host-volume-read"];

/// Texts and comments, with the tokens between them that the first HCL allows on one line.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?s)(?:,\s*)?"?(?<name>[\w-]+)"?\s*=\s*(?<opens>\{)?|"(?:[^"\\]|\\.)*"|#[^\n]*|//[^\n]*|/\*.*?\*/|(?<brace>[{}])"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// Blocks of one name come as a list, and JSON may write even one so.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected blocks that hold policy = \"…\" or capabilities = […]")]
enum Blocks {
    One(Block),
    Labelled(BTreeMap<String, Blocks>),
    Several(Vec<Blocks>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    policy: Option<String>,
    capabilities: Option<Vec<String>>,
    #[serde(rename = "variables")]
    _variables: Option<serde::de::IgnoredAny>,
}

pub fn parse(text: &str) -> Result<Rules> {
    let text = text.trim_start_matches('\u{feff}');
    check_size(text)?;
    let document: BTreeMap<String, serde_json::Value> = if text.trim_start().starts_with('{') {
        serde_json::from_str(text).map_err(|error| Error::invalid(error.to_string()))?
    } else {
        let parsed = hcl::from_str(text).or_else(|error| hcl::from_str(&as_second_hcl(text)).map_err(|_| error));
        parsed.map_err(|error| match error {
            hcl::Error::Parse(error) => {
                Error::invalid(format!("line {}: {}", error.location().line(), error.message()))
            }
            other => Error::invalid(other.to_string()),
        })?
    };
    let mut rules = Vec::new();
    for (name, blocks) in document.into_iter().filter(|(name, _)| !IGNORED.contains(&name.as_str())) {
        let scope = match name.as_str() {
            "namespace" => Scope::Namespace,
            "node" => Scope::Node,
            "operator" => Scope::Operator,
            "source" => Scope::Source,
            "topic" => Scope::Topic,
            // To pass over a misspelt deny would grant what it was to refuse.
            _ => {
                return Err(Error::invalid(format!(
                    "{} is not namespace, node, operator, source or topic",
                    excerpt(&name)
                )));
            }
        };
        let blocks = serde_json::from_value(blocks).map_err(|error| Error::invalid(error.to_string()));
        blocks.and_then(|blocks| collect(scope, None, blocks, &mut rules)).map_err(|error| error.about(name))?;
    }
    Ok(Rules(rules))
}

fn check_size(text: &str) -> Result<()> {
    if text.len() > RULES_BYTES {
        return Err(Error::invalid(format!("they are past the limit of {} KiB", RULES_BYTES / 1024)));
    }
    let bare = TOKEN.replace_all(text, "$opens$brace");
    let depths = bare.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(b"{[(".contains(&byte))).saturating_sub(b"}])".contains(&byte).into());
        Some(*depth)
    });
    if depths.max().unwrap_or(0) > NESTING
        || bare.contains(['!', '?', '-', '<', '+', '*'])
        || text.contains("${")
        || text.contains("%{")
    {
        return Err(Error::invalid("they may hold only blocks, texts and lists"));
    }
    Ok(())
}

/// Nomad reads the first HCL, which has quoted names, and several items on a line.
fn as_second_hcl(text: &str) -> String {
    let rewrite = |found: &Captures<'_>| match (found.name("name"), found.name("brace")) {
        (Some(name), _) if found.name("opens").is_some() => format!("\n{} {{\n", name.as_str()),
        (Some(name), _) => format!("\n{} = ", name.as_str()),
        (_, Some(brace)) if brace.as_str() == "{" => "{\n".to_owned(),
        (_, Some(_)) => "\n}\n".to_owned(),
        _ => found[0].to_owned(),
    };
    TOKEN.replace_all(text, rewrite).into_owned()
}

fn collect(scope: Scope, label: Option<&str>, blocks: Blocks, rules: &mut Vec<Rule>) -> Result<()> {
    let has_names = !matches!(scope, Scope::Node | Scope::Operator);
    match blocks {
        Blocks::Several(all) => all.into_iter().try_for_each(|blocks| collect(scope, label, blocks, rules)),
        Blocks::Labelled(all) if has_names && label.is_none() => {
            all.into_iter().try_for_each(|(label, blocks)| collect(scope, Some(&label), blocks, rules))
        }
        Blocks::Labelled(_) => Err(Error::invalid("has a name too many")),
        Blocks::One(block) => {
            let pattern = match (label, scope) {
                (Some(label), _) => label,
                (None, Scope::Namespace) => "default",
                (None, _) if has_names => return Err(Error::invalid("needs a name, such as \"*\"")),
                (None, _) => "",
            };
            rules.push(Rule { scope, pattern: pattern.to_owned(), capabilities: capabilities(scope, block)? });
            Ok(())
        }
    }
}

fn capabilities(scope: Scope, Block { policy, capabilities, .. }: Block) -> Result<BTreeSet<String>> {
    let is_namespace = scope == Scope::Namespace;
    let given: &[&str] = match policy.as_deref().unwrap_or_default() {
        DENY => &[DENY],
        READ | WRITE if is_namespace => &READING,
        "" | "scale" if is_namespace => &[],
        READ => &[READ],
        WRITE => &[READ, WRITE],
        other => return Err(Error::invalid(format!("policy must be read, write or deny, not {}", excerpt(other)))),
    };
    // Nomad's list grows with each version, and those that mean nothing here grant nothing.
    let listed = capabilities.into_iter().flatten().filter(|capability| is_namespace || capability == DENY);
    Ok(given.iter().map(|capability| (*capability).to_owned()).chain(listed).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::rights::Rights;

    fn rights(policies: &[&str]) -> Rights {
        Rights::Policies(policies.iter().map(|text| Arc::new(parse(text).unwrap())).collect())
    }

    #[test]
    fn reads_each_way_to_write_a_policy() {
        for text in [
            "# ours\nnamespace \"default\" {\n  policy = \"read\"\n  variables {\n path \"*\" { capabilities = [\"list\"] }\n}\n}\nnode {\n policy = \"write\" // all\n}\nagent { policy = \"read\" }\n",
            r#"namespace "default" { policy = "scale" capabilities = ["submit-job", "read-job"] } node { policy = "read" }"#,
            r#"namespace { "policy" = "write", capabilities = [] } node = { policy = "read" }"#,
            "namespace \"default\" { capabilities = [\n\"list-jobs\",\n\"read-job\",\n] } node { policy = \"read\" }",
            r#"{"namespace":{"default":{"policy":"read"}},"node":{"policy":"read"}}"#,
            r#"{"namespace":[{"default":[{"policy":"read"}]}],"node":[{"policy":"read"}]}"#,
        ] {
            let rights = rights(&[text]);
            let may = [("Job", "default"), ("Node", ""), ("Job", "other"), ("Operator", "")]
                .map(|(topic, name)| rights.may_read("a", topic, name));
            assert_eq!(may, [true, true, false, false], "{text}");
        }
    }

    #[test]
    fn the_closest_rule_decides_and_deny_wins_among_equals() {
        let rights = rights(&[
            "namespace \"*\" { policy = \"read\" }\nnamespace \"prod-*\" { policy = \"deny\" }\nnamespace \"both\" { policy = \"read\" }",
            "namespace \"prod-*-eu\" { policy = \"read\" }\nnamespace \"prod-api\" { policy = \"read\" }\nnamespace \"both\" { policy = \"deny\" }",
        ]);
        let may = ["dev", "prod-db", "prod-db-eu", "prod-eu", "prod-api", "both"]
            .map(|name| rights.may_read("a", "Job", name));
        assert_eq!(may, [true, false, true, false, true, false]);
    }

    #[test]
    fn a_topic_rule_grants_only_topics_that_are_not_nomads() {
        let rights = rights(&[r#"topic "*" { policy = "read" } source "secret" { policy = "deny" }"#]);
        let may = [
            ("a", "Deploy"),
            ("a", "Source"),
            ("a", "ACLToken"),
            ("a", "Job"),
            ("secret", "Deploy"),
            ("secret", "Source"),
        ];
        assert_eq!(
            may.map(|(source, topic)| rights.may_read(source, topic, "")),
            [true, true, false, false, false, false]
        );
    }

    #[test]
    fn refuses_what_it_cannot_honour() {
        let deep = format!("a = {}", "[".repeat(5000));
        for text in [
            "namespace {",
            r#"node { policy = "x" }"#,
            r#"namespce "a" {}"#,
            r#"source { policy = "read" }"#,
            r#"node { polcy = "deny" }"#,
            &deep,
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(parse("").unwrap().0.is_empty());
    }
}
