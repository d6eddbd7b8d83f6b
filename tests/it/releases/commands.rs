//! The command line as facts, read from the help of each command.
//!
//! The names of values do not matter, and an argument is known by its place. A default counts only if it is one word,
//! such as `30s`: a longer one is a description.

use std::sync::LazyLock;

use clap::{Arg, ArgAction, ArgGroup, Command};
use regex::Regex;

use super::interface::{Facts, assert_breaks};
use crate::support::*;

/// Flags, and other names for them that the help does not show.
const HIDDEN_ALIASES: [(&str, &str); 1] = [("--source", "--region")];

pub async fn facts(program: &str) -> Facts {
    let (mut facts, mut commands) = (Facts::default(), vec!["annals".to_owned()]);
    while let Some(command) = commands.pop() {
        let words: Vec<_> = command.split(' ').skip(1).collect();
        let help_after = async |flags: &[&str]| run(annals_at(program, &words).args(flags).arg("-h"), b"").await;
        let help = help_after(&[]).await.ok();
        commands.extend(read_help(&mut facts, &command, &help));
        for (flag, alias) in HIDDEN_ALIASES {
            if help.contains(flag) && help_after(&[alias, "value"]).await.success {
                facts.add(&format!("{command} {flag}"), format!("has the alias {alias}"));
            }
        }
    }
    facts
}

/// One command, argument or flag in the help.
struct Entry<'a> {
    heading: &'a str,
    /// Such as `-t, --topic <TOPIC>`.
    syntax: &'a str,
    /// The description, on one line.
    text: String,
}

fn entries(help: &str) -> Vec<Entry<'_>> {
    let (mut entries, mut heading) = (Vec::<Entry>::new(), "");
    for line in help.lines().skip_while(|line| !line.starts_with("Usage:")).skip_while(|line| !line.is_empty()) {
        let text = line.trim_start();
        match line.len() - text.len() {
            0 => heading = text,
            indent if indent == 2 || (indent == 6 && text.starts_with("--")) => {
                let (syntax, text) = text.split_once("  ").unwrap_or((text, ""));
                entries.push(Entry { heading, syntax, text: text.to_owned() });
            }
            _ => entries.last_mut().unwrap().text += &format!(" {text}"),
        }
    }
    entries
}

/// Adds the facts of one command, and gives its subcommands.
fn read_help(facts: &mut Facts, command: &str, help: &str) -> Vec<String> {
    facts.add(command, "is a command");
    read_usage(facts, command, help.lines().find(|line| line.starts_with("Usage:")).unwrap());
    let (mut subcommands, mut arguments) = (Vec::new(), 0);
    for entry in entries(help) {
        if entry.heading == "Commands:" {
            subcommands.extend((entry.syntax != "help").then(|| format!("{command} {}", entry.syntax)));
        } else if entry.syntax.starts_with('-') {
            read_flag(facts, command, &entry);
        } else {
            arguments += 1;
            if entry.syntax.starts_with('<') {
                facts.add(command, format!("requires argument {arguments}"));
            }
            let subject = format!("{command} argument {arguments}");
            facts.add(&subject, "takes a value");
            read_values(facts, &subject, &entry);
        }
    }
    subcommands
}

/// Adds what the line of usage demands: a subcommand, flags, or one flag of a group such as `<--a <A>|--b <B>>`.
fn read_usage(facts: &mut Facts, command: &str, usage: &str) {
    static FLAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([ <|])(--[\w-]+)").unwrap());
    if usage.ends_with("<COMMAND>") {
        facts.add(command, "requires a subcommand");
    }
    for (_, [before, flag]) in FLAG.captures_iter(usage).map(|found| found.extract()) {
        if before == " " {
            facts.add(command, format!("requires {flag}"));
        } else {
            facts.add(command, "requires one flag of a group");
        }
    }
}

fn read_flag(facts: &mut Facts, command: &str, entry: &Entry) {
    static SYNTAX: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(?:(-\w), )?(--?[\w-]+)(.*)").unwrap());
    let found = SYNTAX.captures(entry.syntax).unwrap();
    let subject = format!("{command} {}", &found[2]);
    if let Some(short) = found.get(1) {
        facts.add(&subject, format!("has the short form {}", short.as_str()));
    }
    let value = match found[3].trim_start().chars().next() {
        Some('<') => "takes a value",
        Some('[') => "takes an optional value",
        _ => "takes no value",
    };
    facts.add(&subject, value);
    read_values(facts, &subject, entry);
}

/// Adds what flags and arguments have in common.
fn read_values(facts: &mut Facts, subject: &str, entry: &Entry) {
    static NOTE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[([a-z ]+): ([^\]]*)\]").unwrap());
    static CHOICES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"<([a-z]+(?:\|[a-z]+)+)>").unwrap());
    if entry.syntax.ends_with("...") {
        facts.add(subject, "takes several values");
    }
    if let Some(found) = CHOICES.captures(entry.syntax) {
        found[1].split('|').for_each(|value| facts.add(subject, format!("can be {value}")));
    }
    for (_, [name, text]) in NOTE.captures_iter(&entry.text).map(|found| found.extract()) {
        match name {
            "env" => facts.add(subject, format!("has the variable {}", text.split('=').next().unwrap())),
            "default" if !text.contains(' ') => facts.add(subject, format!("has the default {text}")),
            "possible values" => text.split(", ").for_each(|value| facts.add(subject, format!("can be {value}"))),
            "alias" | "aliases" => text.split(", ").for_each(|it| facts.add(subject, format!("has the alias {it}"))),
            _ => {}
        }
    }
}

#[test]
fn a_command_or_a_flag_that_is_removed_or_changed_is_found() {
    fn describe(facts: &mut Facts, name: &str, command: &mut Command) {
        for subcommand in read_help(facts, name, &command.render_help().to_string()) {
            describe(facts, &subcommand, command.find_subcommand_mut(subcommand.rsplit(' ').next().unwrap()).unwrap());
        }
    }
    let facts = |mut command: Command| {
        let mut facts = Facts::default();
        describe(&mut facts, "a", &mut command);
        facts
    };
    let flag = |name| Arg::new(name).long(name);
    let format = flag("format").short('f').env("FORMAT").default_value("csv").value_parser(["csv", "json"]);
    let released =
        Command::new("a").term_width(60).args([format, flag("key"), Arg::new("file")]).subcommand(Command::new("b"));
    let check = |now: Command, expected: &[&str]| assert_breaks(&facts(now), &facts(released.clone()), expected);
    let with = |name, change: fn(Arg) -> Arg| released.clone().mut_arg(name, change);

    check(
        with("format", |it| it.help("Other words, and so many that they take more than one line").value_name("F")),
        &[],
    );
    check(with("format", |it| it.value_parser(["table", "json", "csv"]).help_heading("Output")), &[]);
    check(released.clone().arg(flag("new")).subcommand(Command::new("c").arg(flag("new").required(true))), &[]);

    check(
        released.clone().mut_subcommand("b", |it| it.name("c")),
        &[
            "no longer true: a b --help: has the short form -h",
            "no longer true: a b --help: takes no value",
            "no longer true: a b: is a command",
        ],
    );
    check(with("key", |it| it.long("name")), &["no longer true: a --key: takes a value"]);
    check(with("key", |it| it.action(ArgAction::SetTrue)), &["no longer true: a --key: takes a value"]);
    check(with("file", |it| it.long("file")), &["no longer true: a argument 1: takes a value"]);
    check(with("format", |it| it.short('o')), &["no longer true: a --format: has the short form -f"]);
    check(with("format", |it| it.env("OTHER")), &["no longer true: a --format: has the variable FORMAT"]);
    check(with("format", |it| it.default_value("json")), &["no longer true: a --format: has the default csv"]);
    check(with("format", |it| it.value_parser(["csv"])), &["no longer true: a --format: can be json"]);
    check(with("file", |it| it.required(true)), &["new demand: a: requires argument 1"]);
    check(released.clone().arg(flag("new").required(true)), &["new demand: a: requires --new"]);
    let group = ArgGroup::new("either").args(["key", "format"]).required(true);
    check(released.clone().group(group), &["new demand: a: requires one flag of a group"]);
}
