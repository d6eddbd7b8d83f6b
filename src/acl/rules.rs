//! Reads a policy's rules: Nomad's HCL or JSON, with blocks of our own: `source`, `topic`, `kubernetes`
//! and `consumer`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use hcl::Structure;
use regex::{Captures, Regex};
use serde::Deserialize;

use super::rights::{DENY, READ, READ_RESOURCE, READ_SECRET, WRITE, WRITE_RESOURCE};
use super::scopes::{Rules, Scope};
use crate::error::{Error, Result, excerpt};
use crate::json::payload::Payload;
use crate::json::{Json, Kind};

const RULES_BYTES: usize = 64 * 1024;
/// The parser calls itself at each bracket and operator.
const NESTING: usize = 16;

/// Blocks of Nomad's that mean nothing here. They are taken, so that one policy can serve both.
const IGNORED: [&str; 6] = ["agent", "quota", "plugin", "host_volume", "node_pool", "sentinel"];
/// What the policy `write` gives in a namespace, as far as it matters here. `read` gives all but the first.
const WRITING: [&str; 5] = [WRITE_RESOURCE, READ_RESOURCE, "read-job", "csi-read-volume", "host-volume-read"];

/// Texts and comments, with the tokens between them that the first HCL allows on one line.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?s)(?:,\s*)?"?(?<name>[\w-]+)"?\s*=\s*(?<opens>\{)?|"(?:[^"\\]|\\.)*"|#[^\n]*|//[^\n]*|/\*.*?\*/|(?<brace>[{}])"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// Texts, comments and names, exactly as the parser sees them. [`TOKEN`] takes `"a=` for a quoted name, and from
/// there on mistakes what is inside quotes for what is outside.
static TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|#[^\n]*|//[^\n]*|/\*.*?\*/|\d+|\w[\w-]*"#).expect("a valid pattern")
});

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    policy: Option<String>,
    capabilities: Option<Vec<String>>,
    #[serde(rename = "variables")]
    _variables: Option<serde::de::IgnoredAny>,
}

/// Both forms are walked item by item. Read into a map, blocks of one name would overwrite each
/// other, and a deny could be lost.
pub fn parse(text: &str) -> Result<Rules> {
    let text = text.trim_start_matches('\u{feff}');
    let mut rules = Rules::default();
    check_size(text)?;
    if text.trim_start().starts_with('{') {
        for (name, value) in text.parse::<Payload>()?.json().members() {
            add(&name, &mut rules, |scope, rules| from_json(scope, None, value, rules))?;
        }
        return Ok(rules);
    }
    let body = hcl::parse(text).or_else(|error| {
        let second = as_second_hcl(text);
        check_shape(&second, &TEXT).ok().and_then(|()| hcl::parse(&second).ok()).ok_or(error)
    });
    let body = body.map_err(|error| match error {
        hcl::Error::Parse(error) => Error::invalid(format!("line {}: {}", error.location().line(), error.message())),
        other => Error::invalid(other.to_string()),
    })?;
    for structure in body {
        match structure {
            Structure::Attribute(it) => {
                add(it.key(), &mut rules, |scope, rules| from_json(scope, None, to_json(it.expr())?.json(), rules))?;
            }
            Structure::Block(it) => add(it.identifier(), &mut rules, |scope, rules| from_hcl(scope, &it, rules))?,
        }
    }
    Ok(rules)
}

fn add(name: &str, rules: &mut Rules, read: impl FnOnce(Scope, &mut Rules) -> Result<()>) -> Result<()> {
    let scope = match name {
        "namespace" => Scope::Namespace,
        "node" => Scope::Node,
        "operator" => Scope::Operator,
        "source" => Scope::Source,
        "topic" => Scope::Topic,
        "kubernetes" => Scope::Kubernetes,
        "consumer" => Scope::Consumer,
        _ if IGNORED.contains(&name) => return Ok(()),
        // To pass over a misspelt deny would grant what it was to refuse.
        _ => {
            return Err(Error::invalid(format!(
                "{} is not namespace, node, operator, source, topic, kubernetes or consumer",
                excerpt(name)
            )));
        }
    };
    read(scope, rules).map_err(|error| error.about(name))
}

fn to_json(expression: &hcl::Expression) -> Result<Payload> {
    Payload::new(&hcl::Value::from(expression.clone()))
}

fn from_hcl(scope: Scope, block: &hcl::Block, rules: &mut Rules) -> Result<()> {
    let mut read = Block::default();
    for structure in block.body() {
        match structure {
            Structure::Attribute(it) if it.key() == "policy" => read.policy = to_json(it.expr())?.parse()?,
            Structure::Attribute(it) if it.key() == "capabilities" => {
                read.capabilities = to_json(it.expr())?.parse()?
            }
            Structure::Block(it) if it.identifier() == "variables" => {}
            _ => return Err(Error::invalid("may hold only policy, capabilities and variables")),
        }
    }
    match block.labels() {
        [_, _, ..] => Err(Error::invalid("has a name too many")),
        label => rule(scope, label.first().map(hcl::BlockLabel::as_str), read, rules),
    }
}

/// Blocks may stand in lists, and their names as keys.
fn from_json(scope: Scope, label: Option<&str>, value: Json<'_>, rules: &mut Rules) -> Result<()> {
    let holds_blocks = |(_, inner): (_, Json<'_>)| inner.elements().next().unwrap_or(inner).kind() == Kind::Object;
    if value.kind() == Kind::Array {
        value.elements().try_for_each(|element| from_json(scope, label, element, rules))
    } else if label.is_none() && value.members().next().is_some() && value.members().all(holds_blocks) {
        value.members().try_for_each(|(name, inner)| from_json(scope, Some(&name), inner, rules))
    } else {
        rule(scope, label, Payload::from(value).parse()?, rules)
    }
}

fn check_size(text: &str) -> Result<()> {
    if text.len() > RULES_BYTES {
        return Err(Error::invalid(format!("they are past the limit of {} KiB", RULES_BYTES / 1024)));
    }
    // Earlier releases check with `TOKEN` alone, and must be able to read whatever is stored beside them.
    check_shape(text, &TOKEN).and(check_shape(text, &TEXT))
}

/// Refuses what would take the parser too deep. `skipped` finds the parts in which signs mean nothing.
fn check_shape(text: &str, skipped: &Regex) -> Result<()> {
    let bare = skipped.replace_all(text, "$opens$brace");
    let depths = bare.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(b"{[(".contains(&byte))).saturating_sub(b"}])".contains(&byte).into());
        Some(*depth)
    });
    let is_template = |token: &str| token.starts_with('"') && (token.contains("${") || token.contains("%{"));
    let has_template = skipped.find_iter(text).any(|token| is_template(token.as_str()));
    if depths.max().unwrap_or(0) > NESTING || bare.contains(['!', '?', '-', '<', '+', '*', '$', '%']) || has_template {
        return Err(Error::invalid(format!(
            "they may hold only blocks, plain texts and lists, at most {NESTING} levels deep"
        )));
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

fn rule(scope: Scope, label: Option<&str>, block: Block, rules: &mut Rules) -> Result<()> {
    let pattern = match (scope, label) {
        (Scope::Node | Scope::Operator, Some(_)) => return Err(Error::invalid("takes no name")),
        (Scope::Node | Scope::Operator, None) => "",
        (_, Some(label)) => label,
        (Scope::Namespace, None) => "default",
        (Scope::Source | Scope::Topic | Scope::Kubernetes | Scope::Consumer, None) => {
            return Err(Error::invalid("needs a name, such as \"*\""));
        }
    };
    rules.add(scope, pattern, capabilities(scope, block)?);
    Ok(())
}

fn capabilities(scope: Scope, Block { policy, capabilities, .. }: Block) -> Result<BTreeSet<String>> {
    let is_namespace = scope == Scope::Namespace;
    let given: &[&str] = match policy.as_deref().unwrap_or_default() {
        DENY => &[DENY],
        READ if is_namespace => &WRITING[1..],
        WRITE if is_namespace => &WRITING,
        "" | "scale" if is_namespace => &[],
        READ => &[READ],
        WRITE => &[READ, WRITE],
        other => return Err(Error::invalid(format!("policy must be read, write or deny, not {}", excerpt(other)))),
    };
    let is_plain = |name: &&String| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    if let Some(odd) = capabilities.iter().flatten().find(|name| !is_plain(name)) {
        return Err(Error::invalid(format!("{} is no capability, such as read-job or deny", excerpt(odd))));
    }
    // Nomad's list grows with each version, and those that mean nothing here grant nothing.
    let listed = capabilities.into_iter().flatten().filter(|capability| is_namespace || capability == DENY);
    let mut all: BTreeSet<_> = given.iter().map(|capability| (*capability).to_owned()).chain(listed).collect();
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
