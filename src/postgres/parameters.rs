//! Takes libpq's two forms of a connection string apart. No error quotes what may be a password.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::error::{Error, Result, excerpt};

pub type Values = BTreeMap<&'static str, String>;

/// The parameters that have an effect, and the variables that stand in for missing ones.
const USED: [(&str, Option<&str>); 24] = [
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("dbname", Some("PGDATABASE")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslsni", None),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
];

/// Those that are taken with any value, since none changes where annals connects, or how safely.
const UNUSED: [&str; 8] = [
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "load_balance_hosts",
    "max_protocol_version",
    "sslcompression",
    "sslnegotiation",
];

/// libpq's others: the values that ask for nothing more than annals does, and the way out for the rest.
const LIMITED: [(&str, &[&str], &str); 11] = [
    ("min_protocol_version", &["3.0"], "leave it out"),
    ("replication", &["0", "false", "no", "off"], "leave it out"),
    ("require_auth", &[], "channel_binding=require insists on SCRAM"),
    ("requirepeer", &[], "let only Postgres write to the socket's directory"),
    ("service", &[], "copy the service's parameters here"),
    ("ssl_max_protocol_version", &["TLSv1.3"], "set it in Postgres"),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"], "set it in Postgres"),
    ("sslcertmode", &["allow"], "a certificate is sent only if sslcert names one"),
    ("sslcrl", &[], "leave it out, and have sslrootcert name only what you still trust"),
    ("sslcrldir", &[], "leave it out, and have sslrootcert name only what you still trust"),
    ("sslpassword", &[], "decrypt the key with `openssl pkey`"),
];

/// `name = value` or `name = 'a value'`. A backslash escapes the next character.
static PAIR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)^(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|([^'\s\\](?:[^\s\\]|\\.)*|\\.(?:[^\s\\]|\\.)*|$))\s*")
        .expect("a valid pattern")
});
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\\(.)").expect("a valid pattern"));

pub fn from_environment() -> Values {
    USED.iter().filter_map(|(name, variable)| Some((*name, std::env::var((*variable)?).ok()?))).collect()
}

/// Reads a URL, or pairs such as `host=db user=annals`. Of two values for a parameter, the last counts.
pub fn parse(text: &str) -> Result<Values> {
    let text = text.trim();
    match text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
        Some(rest) => from_url(rest),
        None if PAIR.is_match(text) => from_pairs(text),
        None => Err(Error::invalid(
            "must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, or like host=HOST user=USER dbname=DATABASE",
        )),
    }
}

fn from_pairs(text: &str) -> Result<Values> {
    let mut values = Values::new();
    let mut rest = text;
    while !rest.is_empty() {
        let malformed = || Error::invalid("must be NAME=VALUE pairs: put a value that has spaces in single quotes");
        let pair = PAIR.captures(rest).ok_or_else(malformed)?;
        let value = pair.get(2).or(pair.get(3)).map_or("", |value| value.as_str());
        let may_be_password = values.contains_key("password");
        add(&mut values, &pair[1], ESCAPE.replace_all(value, "$1").into_owned(), may_be_password)?;
        rest = &rest[pair[0].len()..];
    }
    Ok(values)
}

/// Takes a URL apart as libpq does. A web URL's rules would refuse `user@/db`, and cut a password at `#`.
fn from_url(rest: &str) -> Result<Values> {
    let (rest, query) = split_off_query(rest);
    let (authority, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = address.split(',').map(host_and_port).unzip();
    let (host, port) = (hosts.join(","), if ports.concat().is_empty() { String::new() } else { ports.join(",") });
    let unencoded = "the password has a '/' or '?' that is not percent-encoded";
    if dbname.contains('@') || !port.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') {
        return Err(Error::invalid(format!("the port is no number, or {unencoded}")));
    }
    // What looks like a parameter may be the rest of a password.
    let may_be_password = query.contains('@') || query.contains("password=");
    let head = [("host", &*host), ("port", &port), ("user", user), ("password", password), ("dbname", dbname)];
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut values = Values::new();
    for (number, (name, value)) in head.into_iter().chain(pairs).enumerate() {
        let decoded = percent_decode_str(value).decode_utf8();
        add(&mut values, name, decoded.as_deref().unwrap_or_default().to_owned(), may_be_password)?;
        if decoded.is_err() {
            return Err(Error::invalid(format!("{name} is not UTF-8")));
        }
        if number >= head.len() && value.contains('@') && !is_free_text(name, value) {
            return Err(Error::invalid(format!("a parameter has an '@': perhaps {unencoded}")));
        }
    }
    Ok(values)
}

/// A `?` is part of the password if nothing but that can follow it up to the `@`.
fn split_off_query(rest: &str) -> (&str, &str) {
    let authority = rest.split('/').next().unwrap_or_default();
    let login = authority.rfind('@').map(|end| &authority[..end]).filter(|login| !login.contains('='));
    let start = login.map_or(0, str::len);
    rest[start..].find('?').map_or((rest, ""), |mark| (&rest[..start + mark], &rest[start + mark + 1..]))
}

fn add(values: &mut Values, name: &str, value: String, may_be_password: bool) -> Result<()> {
    // The first is JDBC's, and the second is what libpq had before `sslmode`.
    let (name, value) = match (name, value.as_str()) {
        ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require".to_owned()),
        ("requiressl", _) => ("sslmode", "prefer".to_owned()),
        ("ssl", _) => return Err(Error::invalid("ssl can only be true: use sslmode")),
        _ => (name, value),
    };
    if let Some((name, _)) = USED.iter().find(|(known, _)| *known == name) {
        values.extend((!value.is_empty()).then_some((*name, value)));
        return Ok(());
    }
    match LIMITED.iter().find(|(known, ..)| *known == name) {
        Some((_, harmless, _)) if value.is_empty() || harmless.contains(&value.as_str()) => Ok(()),
        Some((name, _, way_out)) => Err(Error::invalid(format!("annals's drivers cannot honour {name}: {way_out}"))),
        None if UNUSED.contains(&name) => Ok(()),
        None => {
            let name = if may_be_password { "a parameter".to_owned() } else { excerpt(name) };
            Err(Error::invalid(format!("{name} is not one of {}", USED.map(|(name, _)| name).join(", "))))
        }
    }
}

fn is_free_text(name: &str, value: &str) -> bool {
    let files = ["passfile", "sslrootcert", "sslcert", "sslkey"];
    let names = ["user", "password", "dbname", "options", "application_name", "fallback_application_name"];
    files.contains(&name) || names.contains(&name) || name == "host" && value.starts_with('/')
}

fn host_and_port(address: &str) -> (&str, &str) {
    let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((address, ""));
    (host.trim_start_matches('[').trim_end_matches(']'), port)
}
