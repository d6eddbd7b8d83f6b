//! Reads a database URL once, and configures both drivers alike. Left to themselves they disagree
//! about parameters, variables and TLS.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio_postgres::config::{ChannelBinding, SslMode};

use super::parameters::{self, Values};
use super::passfile;
use super::tls::{Connector, Tls, TlsMode};
use crate::error::{Error, Result, excerpt};
use crate::event::limits;

const MAX_HOSTS: usize = 16;
const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE_IDLE: Duration = Duration::from_secs(15);

/// Where a database is and how to log in. It has no `Debug`, and prints without its password.
#[derive(Clone)]
pub struct Settings {
    /// At least one. Of several, the primary is used.
    pub(super) hosts: Vec<Host>,
    /// Whether any of them will do.
    pub(super) takes_standby: bool,
    user: String,
    password: Option<String>,
    /// The text of a password file, which counts if there is no password.
    passfile: String,
    dbname: String,
    options: Option<String>,
    application_name: String,
    pub(super) connect_timeout: Duration,
    keepalive: Keepalive,
    pub(super) tls: Tls,
}

/// How TCP finds that a peer is gone. What is absent is left to the system. sqlx has no such settings, so its pool
/// asks a connection for an answer instead.
#[derive(Clone)]
struct Keepalive {
    is_on: bool,
    idle: Duration,
    interval: Option<Duration>,
    count: Option<u32>,
    user_timeout: Option<Duration>,
}

impl Keepalive {
    fn take(values: &mut Values) -> Result<Self> {
        let is_on = values.remove("keepalives").is_none_or(|value| value != "0");
        let mut number = |name| take_number(values, name);
        let seconds = |number: u32| Duration::from_secs(number.into());
        Ok(Self {
            is_on,
            idle: number("keepalives_idle")?.map_or(KEEPALIVE_IDLE, seconds),
            interval: number("keepalives_interval")?.map(seconds),
            count: number("keepalives_count")?,
            user_timeout: number("tcp_user_timeout")?.map(|millis| Duration::from_millis(millis.into())),
        })
    }

    fn configure(&self, config: &mut tokio_postgres::Config) {
        config.keepalives(self.is_on).keepalives_idle(self.idle);
        if let Some(interval) = self.interval {
            config.keepalives_interval(interval);
        }
        if let Some(count) = self.count {
            config.keepalives_retries(count);
        }
        if let Some(timeout) = self.user_timeout {
            config.tcp_user_timeout(timeout);
        }
    }
}

/// As in libpq, 0 stands for the default.
fn take_number(values: &mut Values, name: &str) -> Result<Option<u32>> {
    let text = values.remove(name).filter(|text| !text.is_empty());
    let number = text.map(|text| limits::whole_number(&text, 0..=i32::MAX.cast_unsigned())).transpose();
    Ok(number.map_err(|error| error.about(name))?.filter(|number| *number > 0))
}

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an address, or the directory of a socket.
    name: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Host {
    /// Reads three lists. One port serves for all.
    fn list(names: &str, addresses: Option<&str>, ports: &str) -> Result<Vec<Self>> {
        let (names, ports) = (Vec::from_iter(names.split(',')), Vec::from_iter(ports.split(',')));
        let addresses = addresses.map(|addresses| Vec::from_iter(addresses.split(',')));
        if names.len() > MAX_HOSTS || names.contains(&"") {
            return Err(Error::invalid(format!("must name at most {MAX_HOSTS} hosts, and none that is empty")));
        }
        if ![1, names.len()].contains(&ports.len()) || addresses.as_ref().is_some_and(|it| it.len() != names.len()) {
            return Err(Error::invalid("host, port and hostaddr must be lists of the same length"));
        }
        let host = |(number, name): (usize, &&str)| {
            let address = addresses.as_ref().map(|addresses| addresses[number].parse()).transpose();
            // A password with a comma and a slash can end up here, so this is not quoted.
            let port = match ports[number % ports.len()] {
                "" => Some(DEFAULT_PORT),
                port => port.parse().ok().filter(|port| *port > 0),
            };
            Ok(Self {
                name: (*name).to_owned(),
                address: address.map_err(|_| Error::invalid("hostaddr must be an IP address"))?,
                port: port.ok_or_else(|| Error::invalid("port: must be a whole number from 1 to 65535"))?,
            })
        };
        names.iter().enumerate().map(host).collect()
    }

    fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

impl Settings {
    /// Reads a `postgres://` URL, or libpq's `NAME=VALUE` pairs. Errors never quote it, since it may hold a password.
    pub fn from_url(url: &str) -> Result<Self> {
        let read = || {
            let mut values = parameters::from_environment();
            values.extend(parameters::parse(url)?);
            let named = values.remove("passfile").filter(|path| !path.is_empty());
            let mut settings = Self::from_values(values)?;
            if settings.password.is_none() {
                settings.passfile = passfile::read(named.as_deref());
            }
            Ok(settings)
        };
        read().map_err(|error: Error| error.about("the database URL"))
    }

    /// A database behind the socket in `directory`, which needs no password.
    pub(super) fn socket(directory: &Path, user: &str, dbname: &str) -> Result<Self> {
        let values = [("host", &*directory.to_string_lossy()), ("user", user), ("dbname", dbname)];
        Self::from_values(values.into_iter().map(|(name, value)| (name, value.to_owned())).collect())
    }

    /// For a database that is only read.
    pub(crate) fn or_standby(self) -> Self {
        Self { takes_standby: true, ..self }
    }

    /// The same login, at the hosts of `other`, which says how far those are trusted.
    pub(crate) fn at_hosts_of(&self, other: &Self) -> Self {
        let tls = Tls { identity: self.tls.identity.clone(), ..other.tls.clone() };
        Self { hosts: other.hosts.clone(), takes_standby: other.takes_standby, tls, ..self.clone() }
    }

    fn from_values(mut values: Values) -> Result<Self> {
        let keepalive = Keepalive::take(&mut values)?;
        let connect_timeout = take_number(&mut values, "connect_timeout")?;
        let mut take = |name| values.remove(name).filter(|value| !value.is_empty());
        let mut only = |name, allowed: &[&str]| match take(name) {
            Some(value) if !allowed.contains(&value.as_str()) => {
                Err(Error::invalid(format!("{name}={value} is not supported: use {}", allowed.join(" or "))))
            }
            value => Ok(value),
        };
        let channel_binding = match only("channel_binding", &["prefer", "disable", "require"])?.as_deref() {
            Some("disable") => ChannelBinding::Disable,
            Some("require") => ChannelBinding::Require,
            _ => ChannelBinding::Prefer,
        };
        only("gssencmode", &["prefer", "disable"])?;
        only("target_session_attrs", &["any", "read-write", "primary"])?;

        // sqlx knows where this system keeps its sockets, and who the user is.
        let defaults = PgConnectOptions::new_without_pgpass();
        let names = take("host").unwrap_or_else(|| defaults.get_host().to_owned());
        let hosts = Host::list(&names, take("hostaddr").as_deref(), &take("port").unwrap_or_default())?;
        let user = take("user").unwrap_or_else(|| defaults.get_username().to_owned());
        let root = take("sslrootcert");
        let mode = match take("sslmode").as_deref() {
            _ if hosts.iter().all(Host::is_socket) => TlsMode::Disable,
            Some("disable" | "allow") => TlsMode::Disable,
            // Anyone can get a certificate from a public authority, so its issuer alone proves nothing.
            None | Some("require" | "verify-ca") if root.as_deref() == Some("system") => TlsMode::VerifyFull,
            None | Some("prefer") => TlsMode::Prefer,
            // As in libpq, a root certificate that is given is used.
            Some("require") if root.is_none() => TlsMode::Require,
            Some("require" | "verify-ca") => TlsMode::VerifyCa,
            Some("verify-full") => TlsMode::VerifyFull,
            Some(other) => {
                let modes = "disable, prefer, require, verify-ca or verify-full";
                return Err(Error::invalid(format!("sslmode must be {modes}, not {}", excerpt(other))));
            }
        };
        if channel_binding == ChannelBinding::Require && (mode == TlsMode::Disable || hosts.iter().any(Host::is_socket))
        {
            return Err(Error::invalid(
                "channel_binding=require needs TLS: give sslmode=require, and no socket as host",
            ));
        }
        let sends_name = take("sslsni").is_none_or(|value| value != "0");
        let identity = match (take("sslcert"), take("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => return Err(Error::invalid("sslcert and sslkey must be given together")),
        };
        Ok(Self {
            takes_standby: false,
            password: take("password"),
            passfile: String::new(),
            dbname: take("dbname").unwrap_or_else(|| user.clone()),
            options: take("options"),
            application_name: take("application_name")
                .or(take("fallback_application_name"))
                .unwrap_or_else(|| "annals".to_owned()),
            connect_timeout: connect_timeout.map_or(CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
            keepalive,
            tls: Tls {
                mode,
                root: root.filter(|root| root != "system").map(PathBuf::from),
                identity,
                channel_binding,
                sends_name,
            },
            hosts,
            user,
        })
    }

    fn tls_mode(&self, host: &Host) -> TlsMode {
        if host.is_socket() { TlsMode::Disable } else { self.tls.mode }
    }

    fn password_at(&self, host: &Host) -> Option<String> {
        let port = host.port.to_string();
        let find = |name: &str| passfile::find(&self.passfile, [name, &port, &self.dbname, &self.user]);
        self.password.clone().or_else(|| find(&host.name)).or_else(|| find("localhost").filter(|_| host.is_socket()))
    }

    pub(super) fn for_tokio_postgres(&self, host: &Host) -> tokio_postgres::Config {
        let mut config = tokio_postgres::Config::new();
        config.host(&host.name).port(host.port).user(&self.user).dbname(&self.dbname);
        config.application_name(&self.application_name).connect_timeout(self.connect_timeout);
        self.keepalive.configure(&mut config);
        config.channel_binding(self.tls.channel_binding).ssl_mode(match self.tls_mode(host) {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull => SslMode::Require,
        });
        if let Some(address) = host.address {
            config.hostaddr(address);
        }
        if let Some(password) = self.password_at(host) {
            config.password(password);
        }
        if let Some(options) = &self.options {
            config.options(options);
        }
        config
    }

    /// `tls` is the configuration that tokio-postgres has.
    pub(super) fn for_sqlx(&self, host: &Host, tls: &ClientConfig) -> Connector {
        // Only its URL parser takes `options` as one string.
        let mut url = url::Url::parse("postgres://").expect("a valid URL");
        url.query_pairs_mut().extend_pairs(self.options.iter().map(|options| ("options", options)));
        let mut options = PgConnectOptions::from_url(&url).expect("only known parameters");
        options = options.host(&host.name).port(host.port).username(&self.user).database(&self.dbname);
        let password = self.password_at(host).unwrap_or_default();
        options = options.password(&password);
        options = options.application_name(&self.application_name).extra_float_digits(None).disable_statement_logging();
        options = options.ssl_mode(match self.tls_mode(host) {
            TlsMode::Disable => PgSslMode::Disable,
            TlsMode::Prefer => PgSslMode::Prefer,
            TlsMode::Require => PgSslMode::Require,
            TlsMode::VerifyCa => PgSslMode::VerifyCa,
            TlsMode::VerifyFull => PgSslMode::VerifyFull,
        });
        if let Some(address) = host.address {
            options = options.hostaddr(address);
        }
        // Without this, sqlx would read the file that PGSSLROOTCERT names.
        options = options.ssl_root_cert_from_pem(Vec::new());
        if let Some((certificate, key)) = &self.tls.identity {
            options = options.ssl_client_cert(certificate).ssl_client_key(key);
        }
        let bound_login = (self.tls.channel_binding == ChannelBinding::Require).then_some(password);
        let mode = self.tls_mode(host);
        let needs_relay = bound_login.is_some()
            || self.tls.root.is_some() && mode.checks_issuer()
            || !self.tls.sends_name && !matches!(mode, TlsMode::Disable | TlsMode::Prefer);
        let needs_relay = Arc::new(needs_relay.into());
        Connector { options, tls: Arc::new(tls.clone()), needs_relay, bound_login, address: host.address }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            name if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            name => write!(f, "{}:{}", name.replace('/', "%2F"), self.port),
        }
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, dbname, .. } = self;
        match &self.hosts[..] {
            [host] if host.is_socket() => write!(f, "postgres://{user}@:{}/{dbname}?host={}", host.port, host.name),
            hosts => {
                let hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
                write!(f, "postgres://{user}@{}/{dbname}", hosts.join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Settings> {
        Settings::from_values(parameters::parse(url)?)
    }

    #[test]
    fn reads_urls_as_libpq_does() {
        for (url, printed, password) in [
            ("postgres://u:p%40ss+#@db:6432/log", "postgres://u@db:6432/log", Some("p@ss+#")),
            ("postgresql://u@[::1]/log?password=a+b", "postgres://u@[::1]:5432/log", Some("a+b")),
            ("postgres://u@/log?host=/run/pg", "postgres://u@:5432/log?host=/run/pg", None),
            ("postgres://u:p@a:1,[::1],c:3/log", "postgres://u@a:1,[::1]:5432,c:3/log", Some("p")),
            ("postgres://u@/log?host=a,/run/pg&port=7", "postgres://u@a:7,%2Frun%2Fpg:7/log", None),
            ("postgres:///log?host=/pg@17&user=u@corp", "postgres://u@corp@:5432/log?host=/pg@17", None),
            ("postgres://u:a?b@db/log?port=1", "postgres://u@db:1/log", Some("a?b")),
            ("postgres://db?user=u@corp&dbname=log", "postgres://u@corp@db:5432/log", None),
            (r"host = db user=u password='a \' b\\' dbname=a\ b options=", "postgres://u@db:5432/a b", Some(r"a ' b\")),
            ("postgres://u@%2Frun%2Fpg:5433", "postgres://u@:5433/u?host=/run/pg", None),
        ] {
            let settings = parse(url).unwrap();
            assert_eq!((settings.to_string().as_str(), settings.password.as_deref()), (printed, password));
        }
    }

    #[test]
    fn a_local_login_reaches_a_standby_with_the_standbys_tls() {
        let standby = parse("postgres://u@db2/log?sslmode=verify-full&sslrootcert=ca.pem&sslcert=u.pem&sslkey=u.key");
        let moved = parse("postgres://sql@/log?host=/run/pg").unwrap().at_hosts_of(&standby.unwrap());
        assert_eq!(moved.to_string(), "postgres://sql@db2:5432/log");
        assert_eq!(
            (moved.tls.mode, moved.tls.root, moved.tls.identity),
            (TlsMode::VerifyFull, Some("ca.pem".into()), None)
        );
    }

    #[test]
    fn a_root_certificate_is_used_when_tls_is_required() {
        let mode = |query: &str| parse(&format!("postgres://u@db/log?{query}")).unwrap().tls.mode;
        assert_eq!(mode(""), TlsMode::Prefer);
        assert_eq!(mode("sslmode=require"), TlsMode::Require);
        assert_eq!(mode("sslmode=require&sslrootcert=ca.pem"), TlsMode::VerifyCa);
        assert_eq!(mode("sslrootcert=system"), TlsMode::VerifyFull);
        assert_eq!(mode("sslmode=verify-ca&sslrootcert=system"), TlsMode::VerifyFull);
    }

    #[test]
    fn errors_name_the_cause_and_never_the_password() {
        for (url, cause) in [
            ("mysql://u:hunter2@db/log", "must look like"),
            ("postgres://u:hunter2@a,b,c/log?port=1,2", "the same length"),
            ("postgres://u:hunter2@a,/log", "none that is empty"),
            ("postgres://u:hunter2/x@db/log", "percent-encoded"),
            ("postgres://u@db/log?password=a&hunter2=b", "a parameter is not one of"),
            ("postgres://u:?host=hunter2@db", "percent-encoded"),
            ("postgres://u:1?sslmode=hunter2@db/log", "percent-encoded"),
            ("postgres://u:1?hunter2=@db/log", "a parameter is not one of"),
            ("host=db password=a hunter2=b", "a parameter is not one of"),
            ("host=db password=a hunter2", "single quotes"),
            ("host=db password='hunter2", "single quotes"),
            ("host=db sslpassword=hunter2", "openssl pkey"),
            ("postgres://u:hunter2@db/log?sslmod=require", "\"sslmod\" is not one of"),
            ("postgres://u:hunter2@db/log?sslmode=on", "sslmode must be"),
            ("postgres://u:hunter2@db/log?channel_binding=require&sslmode=disable", "needs TLS"),
        ] {
            let message = parse(url).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
