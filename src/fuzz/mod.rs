//! Feeds the parsers good input that has been damaged at random. None may panic, and what one accepts
//! must hold together. `CASES` and `SEED` make another run.

mod events;
mod mutate;
mod snapshots;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use self::mutate::{mutants, texts};
use crate::acl::rights::Rights;
use crate::event::parse::{BodyParser, parse_body};
use crate::filter::Filter;
use crate::filter::expression::Expression;
use crate::postgres::Settings;
use crate::{Event, Frame, Query, acl};

/// `property` says whether the parser took the input. Unless some are taken and some not, the run has
/// tried only one side of it.
fn fuzz<S: Strategy>(inputs: S, property: impl Fn(S::Value) -> bool) {
    fuzz_cases(2000, inputs, property);
}

/// Like [`fuzz`], with another number of cases unless `CASES` is set.
fn fuzz_cases<S: Strategy>(cases: u32, inputs: S, property: impl Fn(S::Value) -> bool) {
    let setting = |name| std::env::var(name).ok().and_then(|value| value.parse().ok());
    let (cases, seed) = (setting("CASES").unwrap_or(cases), setting("SEED").unwrap_or(1));
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(seed.into()), failure_persistence: None, ..Config::default() };
    let taken = std::cell::Cell::new(0);
    let result = TestRunner::new(config).run(&inputs, |input| {
        taken.set(taken.get() + u32::from(property(input)));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!((1..cases).contains(&taken.get()), "{} of {cases} were taken", taken.get());
}

const PAYLOAD: &str = r#"{"Status":"failed","N":[0,-1.50e+3,true,null],"Tasks":{"a/b":{"Events":[{"Code":137}]}},"é":"\u0000\ud83d\ude00\""}"#;

#[test]
fn frames() {
    let seeds = [
        format!(r#"{{"Index":7,"Events":[{{"Topic":"Job","Key":"é","FilterKeys":["a"],"Payload":{PAYLOAD}}}]}}"#),
        format!(
            "\u{feff}[{{\"topic\":\"T\",\"payload\": {PAYLOAD}}} ,\r\n{{}}, {{\"Topic\":\"U\",\"Index\":5.0}}]\n{{}}\n"
        ),
        r#"{"Topic":"T","Source":"s","Epoch":2,"Time":"2026-12-25T05:00:00.5+01:00","DedupeKey":"k"}{"Topic":"T"}"#
            .into(),
        r#"{"type":"ADDED","object":{"kind":"Pod"}}"#.into(),
    ];
    let words = r#"{ } [ ] , : " \ \u \ud800 \u0000 null 0 - . e 1e999999999999 9007199254740993 "Events":[ "Payload": "Topic":"T", 60 9999"#;
    fuzz((mutants(&seeds, words), any::<prop::sample::Index>()), |(body, cut)| {
        let frames = parse_body(&body.0).ok();
        assert_eq!(in_two_pieces(&body.0, cut.index(body.0.len() + 1)).ok(), frames);
        let Some(frames) = frames else { return false };
        for frame in frames {
            let again = parse_body(&serde_json::to_vec(&frame).unwrap()).unwrap();
            assert_eq!(again, [Frame { line: Some(1), ..frame.clone() }]);
            frame.events.iter().for_each(check_payload);
            assert_eq!(again[0].digest(), frame.digest());
        }
        true
    });
}

fn in_two_pieces(body: &[u8], cut: usize) -> crate::Result<Vec<Frame>> {
    let (mut parser, mut rest) = (BodyParser::default(), &body[..cut]);
    let first = parser.take(&mut rest, false)?;
    Ok([first, parser.take(&mut &body[cut - rest.len()..], true)?].concat())
}

/// serde_json's tree is the judge, wherever it can hold the value.
fn check_payload(Event { payload, .. }: &Event) {
    assert!(!payload.as_str().contains('\n'));
    let cleaned = payload.cleaned_for_jsonb();
    if cleaned.as_ref().is_none_or(|text| !text.starts_with("\"too large")) {
        assert_eq!(cleaned, crate::json::payload::with_stand_ins(payload.as_str()));
    }
    assert!(cleaned.is_none_or(|text| text.parse::<crate::Payload>().unwrap().cleaned_for_jsonb().is_none()));
    if let Ok(tree) = payload.parse::<Value>() {
        let indented = crate::json::indented(payload.json()).to_string();
        assert_eq!(serde_json::from_str::<Value>(&indented).unwrap(), tree);
        assert_eq!(payload.json().elements().count(), tree.as_array().map_or(0, Vec::len));
        assert!(payload.json().members().all(|(key, _)| tree.get(&*key).is_some()));
    }
}

#[test]
fn filter_expressions() {
    let seeds = [
        r#"Payload.Status == "failed" and not (Index != 42 or Key matches `^\w+$`)"#,
        r#"any Payload.Tasks as _, task { all task.Events as e { e.Code == 137 } }"#,
        r#""/Payload/Tasks/a~1b" is not empty or -1500 in Payload["N"]"#,
        r#"FilterKeys not contains "\u00e9" or Payload.N.3 is nil"#,
    ];
    let words =
        r#"( ) { } [ ] . , " ` \ ~ / == != not and or any all as in is matches Payload _ 0 1e999999999999 é \ud800"#;
    let event = Event::new("Job", "Registered", "web").with_filter_keys(["é"]).with_payload(PAYLOAD.parse().unwrap());
    fuzz(texts(&seeds, words), |text| {
        let Ok(expression) = text.parse::<Expression>() else { return false };
        let negated: Expression = format!("not ({text})").parse().unwrap();
        assert_ne!(expression.matches(&event).unwrap(), negated.matches(&event).unwrap());
        for expression in [expression, negated].into_iter().filter(|it| it.matches(&event).unwrap()) {
            let sieve = Filter { expression: Some(expression), ..Filter::default() }.sieve();
            assert!(sieve.is_none_or(|sieve| sieve.may_pass(["web", "é"].into_iter(), PAYLOAD)));
        }
        true
    });
}

#[test]
fn queries() {
    let seeds = [
        "topic=Job:web&topic=*:a:b&type=X&namespace=*&source=demo&index=7&epoch=2&until_index=9".to_owned(),
        format!("after=7&after_hash={}&filter=Key+%3D%3D+%22%C3%A9%22", "0f".repeat(32)),
        "since=2026-12-25T05:00:00%2B02:00&until=1h30m&after=now&region=global".to_owned(),
    ];
    let words = "& = : * % %00 %ff + 0 18446744073709551615 9007199254740993 99999y topic= since= after=";
    fuzz(texts(&seeds, words), |text| {
        let Ok(query) = text.parse::<Query>() else { return false };
        let sent = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query.to_parameters()).finish();
        assert_eq!(sent.parse::<Query>().unwrap(), query);
        true
    });
}

#[test]
fn policies() {
    let seeds = [
        "# ours\nnamespace \"prod-*\" {\n  policy = \"read\"\n  variables {\n path \"*\" { capabilities = [\"list\"] }\n}\n}\n",
        r#"namespace { "policy" = "write", capabilities = ["read-job"] } node = { policy = "read" } /* all */"#,
        r#"{"namespace":[{"default":[{"policy":"read"}]}],"topic":{"*":{"policy":"write"}}}"#,
    ];
    let words = r#"{ } [ ] ( ) = , . : " \ \u # // /* */ ${ %{ <<E * null true for if 1e999 99999999999999999999 policy deny é"#;
    let denial = std::sync::Arc::new(acl::rules::parse(r#"namespace "closed" { policy = "deny" }"#).unwrap());
    fuzz(texts(&seeds, words), |text| {
        let Ok(rules) = acl::rules::parse(&text) else { return false };
        assert!(!Rights::Policies(vec![rules.into(), denial.clone()]).may_read("local", "Job", "closed"));
        true
    });
}

#[test]
fn database_urls() {
    let seeds = [
        "postgres://u:p%40@a:1,[::1],c:3/log?sslmode=verify-full&sslrootcert=system&connect_timeout=2",
        "postgresql://u@/log?host=/run/pg,b&port=7&hostaddr=::1,127.0.0.1&options=-c%20a=b",
    ];
    fuzz(texts(&seeds, "@ : / ? & = , [ ] % %00 %ff %2C # host= port= 0 65536 é"), |url| {
        // This configures both drivers, and connects to nothing.
        Settings::from_url(&url).inspect(|settings| _ = crate::postgres::Database::new(settings)).is_ok()
    });
}

/// People paste passwords without encoding them, and what is printed goes to the log.
#[test]
fn passwords() {
    let words = "@ : / ? & = , [ ] % # 5432 host= sslmode= connect_timeout= gssencmode= hunter2";
    let ends = prop::sample::select(&["db", "db/log", "a:1,b/log?sslmode=require", "/log?host=/run/pg"]);
    fuzz((texts(&["hunter2", "1hunter2"], words), ends), |(password, end)| {
        let settings = Settings::from_url(&format!("postgres://u:{password}@{end}"));
        let printed = settings.as_ref().map_or_else(ToString::to_string, ToString::to_string);
        // With that, it is a proper URL of a socket.
        assert!(!printed.contains("hunter2") || password.contains("host=/"), "{printed}");
        settings.is_ok()
    });
}
