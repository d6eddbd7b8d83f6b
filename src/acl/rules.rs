//! Reads a policy's rules: Nomad's HCL or JSON, with blocks of our own: `source`, `topic`, `kubernetes`,
//! `consumer` and `audit`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::hcl::{self, Item, Repeats, Value};
use super::rights::{DENY, READ, READ_RESOURCE, READ_SECRET, REVEAL_RECORDED, SEND, WRITE, WRITE_RESOURCE};
use super::scopes::{Rules, Scope};
use crate::error::{Error, Result, excerpt};

const RULES_BYTES: usize = 64 * 1024;

/// Blocks of Nomad's that mean nothing here. They are taken, so that one policy can serve both.
const IGNORED: [&str; 6] = ["agent", "quota", "plugin", "host_volume", "node_pool", "sentinel"];
/// What the policy `write` gives in a namespace, as far as it matters here. `read` gives all but the first.
pub(super) const WRITING: [&str; 5] =
    [WRITE_RESOURCE, READ_RESOURCE, "read-job", "csi-read-volume", "host-volume-read"];

/// The name of an attribute, which release 0.1.0 took with a quote on only one side too.
static QUOTED_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""?([\w-]+)"?(\s*=)"#).expect("a valid pattern"));

/// One block of a policy, as it is written.
pub(super) struct Block {
    pub scope: Scope,
    /// It is empty in the scopes that have no names.
    pub name: String,
    pub line: usize,
    /// Each value of `policy`. As in Nomad, the last counts.
    pub policies: Vec<String>,
    /// What `capabilities` lists.
    pub listed: Vec<String>,
    /// The capabilities that both come to.
    pub given: BTreeSet<String>,
}

/// Reads a policy that is stored.
pub fn parse(text: &str) -> Result<Rules> {
    let read = |text: &str| blocks(text, Repeats::LastCounts);
    let blocks = read(text).or_else(|error| read(&QUOTED_NAME.replace_all(text, "$1$2")).map_err(|_| error))?;
    Ok(merge(&blocks))
}

/// Reads a policy that is to be stored. It refuses too what would not do what its author meant.
pub(super) fn check(text: &str) -> Result<Vec<Block>> {
    let hides_lines = |line: &str| {
        let comment = line.find('#').into_iter().chain(line.find("//")).min();
        comment.is_some_and(|start| line[start..].trim_end().contains('\r'))
    };
    if text.lines().any(hides_lines) {
        return Err(Error::invalid("a carriage return alone does not end a comment: save the file with LF or CRLF"));
    }
    let blocks = blocks(text, Repeats::Refused)?;
    let is_odd = |name: &str| name.contains("${") || name.contains("%{") || name.contains('\n');
    match blocks.iter().find(|block| is_odd(&block.name)) {
        Some(Block { name, line, .. }) => Err(Error::invalid(format!(
            "line {line}: the name {} must be plain text on one line: no template is filled in",
            excerpt(name)
        ))),
        None => Ok(blocks),
    }
}

/// Blocks of the same name add up, so that no deny is lost.
pub(super) fn merge(blocks: &[Block]) -> Rules {
    let mut rules = Rules::default();
    blocks.iter().for_each(|block| rules.add(block.scope, &block.name, block.given.clone()));
    rules
}

fn blocks(text: &str, repeats: Repeats) -> Result<Vec<Block>> {
    let text = text.trim_start_matches('\u{feff}');
    if text.len() > RULES_BYTES {
        return Err(Error::invalid(format!("they are past the limit of {} KiB", RULES_BYTES / 1024)));
    }
    let mut blocks = Vec::new();
    for Item { key, labels, value, line } in hcl::parse(text, repeats)? {
        let at_line = |error: Error| error.about(format_args!("line {line}"));
        let Some(scope) = scope(&key).map_err(at_line)? else { continue };
        let read = match labels.as_slice() {
            [_, _, ..] => Err(Error::invalid("has a name too many")),
            label => collect(scope, label.first().map(String::as_str), &value, line, &mut blocks),
        };
        read.map_err(|error| at_line(error.about(key)))?;
    }
    Ok(blocks)
}

/// Returns `None` for a block that is ignored. As in Nomad, keys match in any case.
fn scope(key: &str) -> Result<Option<Scope>> {
    let key = key.to_ascii_lowercase();
    match Scope::ALL.into_iter().find(|scope| scope.keyword() == key) {
        // To pass over a misspelt deny would grant what it was to refuse.
        None if !IGNORED.contains(&key.as_str()) => Err(Error::invalid(format!(
            "{} is not namespace, node, operator, source, topic, kubernetes, consumer or audit",
            excerpt(&key)
        ))),
        scope => Ok(scope),
    }
}

/// After `=` and in JSON, blocks may stand in lists, and their names as keys.
fn collect(scope: Scope, label: Option<&str>, value: &Value, line: usize, blocks: &mut Vec<Block>) -> Result<()> {
    match value {
        Value::List(values) => values.iter().try_for_each(|value| collect(scope, label, value, line, blocks)),
        Value::Object(items) if label.is_none() && !items.is_empty() && items.iter().all(is_named_block) => {
            items.iter().try_for_each(|item| collect(scope, Some(&item.key), &item.value, item.line, blocks))
        }
        Value::Object(items) | Value::Block(items) => block(scope, label, items, line).map(|it| blocks.push(it)),
        _ => Err(Error::invalid("must be a block in braces")),
    }
}

fn is_named_block(Item { key, labels, value, .. }: &Item) -> bool {
    let first = if let Value::List(values) = value { values.first() } else { Some(value) };
    let Some(Value::Object(items) | Value::Block(items)) = first else { return false };
    // A namespace may be called `variables` too.
    let is_field =
        |item: &Item| ["policy", "capabilities", "variables"].iter().any(|it| it.eq_ignore_ascii_case(&item.key));
    labels.is_empty() && (key != "variables" || items.iter().all(is_field))
}

fn block(scope: Scope, label: Option<&str>, items: &[Item], line: usize) -> Result<Block> {
    let scope = if (scope, label) == (Scope::Audit, None) { Scope::Auditor } else { scope };
    let name = match (scope, label) {
        (Scope::Node | Scope::Operator, Some(_)) => return Err(Error::invalid("takes no name")),
        (Scope::Node | Scope::Operator | Scope::Auditor, None) => "",
        (_, Some(label)) => label,
        (Scope::Namespace, None) => "default",
        (Scope::Source | Scope::Topic | Scope::Kubernetes | Scope::Consumer | Scope::Audit, None) => {
            return Err(Error::invalid("needs a name, such as \"*\""));
        }
    };
    let mut policies = Vec::new();
    let mut listed = Vec::new();
    for Item { key, value, .. } in items {
        match (key.to_ascii_lowercase().as_str(), value) {
            ("variables", _) | ("policy" | "capabilities", Value::Null) => {}
            ("policy", Value::Text(policy)) => policies.push(policy.clone()),
            ("policy", _) => return Err(Error::invalid("policy must be in double quotes, as in policy = \"read\"")),
            ("capabilities", value) => listed.extend(capabilities(value)?),
            _ => {
                let key = excerpt(key);
                return Err(Error::invalid(format!("may hold only policy, capabilities and variables, not {key}")));
            }
        }
    }
    let given = given(scope, policies.last().map_or("", String::as_str), &listed)?;
    Ok(Block { scope, name: name.to_owned(), line, policies, listed, given })
}

fn capabilities(list: &Value) -> Result<Vec<String>> {
    let misshapen = || Error::invalid("capabilities must be a list of texts, such as [\"read-job\"]");
    let Value::List(values) = list else { return Err(misshapen()) };
    let capability = |value: &Value| match value {
        Value::Text(name) if name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-') => Ok(name.clone()),
        Value::Text(odd) => Err(Error::invalid(format!("{} is no capability, such as read-job or deny", excerpt(odd)))),
        _ => Err(misshapen()),
    };
    values.iter().map(capability).collect()
}

/// Whether the capability has an effect in the list of a block that is no namespace's.
pub(super) fn can_list(scope: Scope, capability: &str) -> bool {
    matches!((scope, capability), (_, DENY) | (Scope::Audit, SEND) | (Scope::Kubernetes, REVEAL_RECORDED))
}

fn given(scope: Scope, policy: &str, listed: &[String]) -> Result<BTreeSet<String>> {
    let is_namespace = scope == Scope::Namespace;
    let of_policy: &[&str] = match policy {
        DENY => &[DENY],
        READ if is_namespace => &WRITING[1..],
        WRITE if is_namespace => &WRITING,
        "" | "scale" if is_namespace => &[],
        "" if matches!(scope, Scope::Operator | Scope::Audit | Scope::Kubernetes) && !listed.is_empty() => &[],
        WRITE | "" if scope == Scope::Auditor => {
            return Err(Error::invalid(
                "without a name it makes an auditor, whose policy is read: to send, name a source",
            ));
        }
        WRITE if scope == Scope::Audit => &[READ, SEND],
        READ => &[READ],
        WRITE => &[READ, WRITE],
        other => return Err(Error::invalid(format!("policy must be read, write or deny, not {}", excerpt(other)))),
    };
    // Nomad's list grows with each version, and those that mean nothing here grant nothing.
    let listed = listed.iter().map(String::as_str).filter(|capability| is_namespace || can_list(scope, capability));
    let mut all: BTreeSet<_> = of_policy.iter().copied().chain(listed).map(str::to_owned).collect();
    // The answer to either shows the resource.
    if all.contains(WRITE_RESOURCE) || all.contains(READ_SECRET) {
        all.insert(READ_RESOURCE.to_owned());
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::acl::rights::Rights;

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
    fn no_deny_is_lost_beside_another_block() {
        for (text, namespace) in [
            (r#"namespace { policy = "deny" } namespace "a" { policy = "read" }"#, "default"),
            (r#"namespace "prod" { policy = "deny" } namespace { policy = "read" } # ${"#, "prod"),
            (r#"namespace "variables" { policy = "deny" }"#, "variables"),
            (r#"{"namespace":{"variables":{"policy":"deny"}},"namespace":{"a":{"policy":"read"}}}"#, "variables"),
        ] {
            let rights = rights(&[text, r#"namespace "*" { policy = "read" }"#]);
            assert_eq!([namespace, "other"].map(|name| rights.may_read("a", "Job", name)), [false, true], "{text}");
        }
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
            r#"namespace "a" { capabilities = ["Deny"] }"#,
            &deep,
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert_eq!(parse("").unwrap().names, 0);
    }
}
