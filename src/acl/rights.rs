//! What a token may do. `docs/reference/acl.md` gives the rules to users.

use std::sync::Arc;

use super::scopes::{self, Rules, Scope};
use crate::api::resource::id::ResourceId;
use crate::api::state::family_names;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::names::topics;
use crate::event::source::{ANNALS, AUDIT_TOPIC, LOCAL, audited_by};
use crate::event::{Event, limits, notices};
use crate::filter::{Filter, ReadRights};
use crate::history::family::Families;

/// The capabilities of every kind of rule. A namespace has Nomad's too.
pub const DENY: &str = "deny";
pub const READ: &str = "read";
pub const WRITE: &str = "write";
/// Our own capabilities in a namespace. No `policy` gives the last.
pub const READ_RESOURCE: &str = "read-resource";
pub const WRITE_RESOURCE: &str = "write-resource";
pub const READ_SECRET: &str = "read-secret";
/// In a `namespace` rule for Nomad's objects, and in a `kubernetes` rule for Kubernetes's. No `policy` gives it.
pub const REVEAL_RECORDED: &str = "reveal-recorded";
/// In an `audit` rule. It can be listed alone, so that an API server's token reads nothing.
pub const SEND: &str = "send";

/// What an auditor has everywhere.
const READING: [&str; 5] = [READ, READ_RESOURCE, "read-job", "host-volume-read", "csi-read-volume"];

/// Of all policies of one token together. A request may have to look at each rule.
const MAX_RULES: usize = 100_000;
/// The stars in the names of those rules. Each event that the token reads may be tried against each.
const MAX_STARS: usize = 10_000;

#[derive(Debug)]
pub enum Rights {
    Management,
    /// Those of the policies, and reading everything but secrets.
    Auditor(Vec<Arc<Rules>>),
    Policies(Vec<Arc<Rules>>),
}

/// A token's rights together with the families, which say what object an event is about.
#[derive(Debug)]
pub struct Reader {
    pub rights: Arc<Rights>,
    pub families: Families,
}

impl ReadRights for Reader {
    fn sees_all(&self) -> bool {
        self.rights.reads_all()
    }

    fn sees_source(&self, source: &str) -> bool {
        self.rights.sees_source(source)
    }

    fn may_read_event(&self, source: &str, event: &Event) -> bool {
        if self.sees_all() {
            return true;
        }
        let family = self.families.of(event);
        let (topic, namespace, key) = (family.topic(event), family.namespace(event), family.key(event));
        // The payload of an erased event may have put it into a namespace, or made it another producer's.
        let is_known = match event.erased {
            None => true,
            Some(_) if family.name() == family_names::KUBERNETES => self.rights.may_read(source, topic, namespace),
            Some(_) => !namespace.is_empty() || self.may_read_everywhere(family.name(), source, topic),
        };
        is_known && self.may_read_version(family.name(), source, topic, namespace, key)
    }

    fn may_read_object(&self, family: &str, source: &str, topic: &str, namespace: &str) -> bool {
        self.rights.may_read_object(family, source, topic, namespace) && self.rights.passes_guard(source, topic, None)
    }

    fn may_read_version(&self, family: &str, source: &str, topic: &str, namespace: &str, key: &str) -> bool {
        self.rights.may_read_object(family, source, topic, namespace)
            && self.rights.passes_guard(source, topic, Some(key))
    }

    fn may_read_everywhere(&self, family: &str, source: &str, topic: &str) -> bool {
        self.sees_all() || self.rights.may_read_everywhere(family, source, topic)
    }

    fn require_for(&self, filter: &Filter) -> Result<()> {
        self.rights.require_for(filter)
    }

    fn require_kind(&self, topic: &str, namespace: Option<&str>) -> Result<()> {
        self.rights.require_kind(topic, namespace)
    }

    /// What Nomad keeps outside its namespaces, such as its tokens, is for management.
    fn require_reveal(&self, family: &str, namespace: &str) -> Result<()> {
        let scope = if family == family_names::KUBERNETES { Scope::Kubernetes } else { Scope::Namespace };
        if scope == Scope::Namespace && namespace.is_empty() {
            return self.rights.require_management();
        }
        if self.rights.has(scope, namespace, REVEAL_RECORDED) {
            return Ok(());
        }
        Err(denied_because(format!("the token lacks {REVEAL_RECORDED} in {} {}", scope.keyword(), excerpt(namespace))))
    }
}

/// What reading a topic takes.
enum Need {
    Nothing,
    InNamespace(&'static str),
    Read(Scope),
    Management,
}

fn need(topic: &str) -> Need {
    use topics::*;
    match topic {
        // Whoever reads a source must hear of its gaps.
        notices::SOURCE => Need::Nothing,
        JOB | EVALUATION | ALLOCATION | DEPLOYMENT | SERVICE | CSI_PLUGIN => Need::InNamespace("read-job"),
        HOST_VOLUME => Need::InNamespace("host-volume-read"),
        CSI_VOLUME => Need::InNamespace("csi-read-volume"),
        notices::RESOURCE => Need::InNamespace(READ_RESOURCE),
        NODE => Need::Read(Scope::Node),
        OPERATOR | notices::MEMBER | notices::SNAPSHOT | notices::RETENTION => Need::Read(Scope::Operator),
        NODE_POOL | VARIABLE | ACL_TOKEN | ACL_POLICY | ACL_ROLE | ACL_AUTH_METHOD | ACL_BINDING_RULE => {
            Need::Management
        }
        _ => Need::Read(Scope::Topic),
    }
}

/// The scope that guards what annals's own events of this topic show, where [`need`] asks only for a `topic` rule.
/// Other producers may use these topics for anything.
fn guard(source: &str, topic: &str) -> Option<Scope> {
    match (source, topic) {
        (ANNALS, notices::CONSUMER) => Some(Scope::Consumer),
        (ANNALS, notices::PROJECTION | notices::RETIREMENT | notices::REVEAL | notices::ERASURE) => {
            Some(Scope::Operator)
        }
        (ANNALS, notices::ACCESS | notices::ALERT) => Some(Scope::Auditor),
        _ => None,
    }
}

/// False for the topics of the server's own changes.
fn may_be_a_kind(topic: &str) -> bool {
    topic != notices::RESOURCE && !matches!(need(topic), Need::Management | Need::Read(Scope::Operator))
}

/// In the words that Nomad's clients look for.
pub fn denied() -> Error {
    Error::new(ErrorKind::Forbidden, "Permission denied")
}

fn denied_because(reason: String) -> Error {
    Error::new(ErrorKind::Forbidden, format!("{}: {reason}", denied()))
}

impl Rights {
    /// Refuses policies that are too costly to apply. Leaving some out could lose a `deny`.
    pub(super) fn of(policies: Vec<Arc<Rules>>) -> Result<Self> {
        let names: usize = policies.iter().map(|rules| rules.names).sum();
        let stars: usize = policies.iter().map(|rules| rules.stars).sum();
        if names > MAX_RULES || stars > MAX_STARS {
            return Err(denied_because(format!(
                "the token's policies have {names} rules with {stars} stars, and the limits are {MAX_RULES} and {MAX_STARS}"
            )));
        }
        // SQL and the chain of hashes can leave nothing out, so an auditor cannot be denied a part.
        let is_auditor = scopes::says(&policies, Scope::Auditor, "", READ)
            && !Scope::ALL.into_iter().any(|scope| scopes::denies_somewhere(&policies, scope));
        Ok(if is_auditor { Self::Auditor(policies) } else { Self::Policies(policies) })
    }

    fn reads_all(&self) -> bool {
        matches!(self, Self::Management | Self::Auditor(_))
    }

    /// Management passes too.
    pub fn require_auditor(&self) -> Result<()> {
        match self.reads_all() {
            true => Ok(()),
            false if self.says(Scope::Auditor, "", READ) => {
                Err(denied_because("a token with a deny is no auditor".to_owned()))
            }
            false => Err(denied()),
        }
    }

    pub fn require_management(&self) -> Result<()> {
        if matches!(self, Self::Management) { Ok(()) } else { Err(denied()) }
    }

    pub fn require_operator(&self, capability: &str) -> Result<()> {
        if self.has(Scope::Operator, "", capability) { Ok(()) } else { Err(denied()) }
    }

    pub fn require_consumer(&self, name: &str, capability: &str) -> Result<()> {
        if self.has(Scope::Consumer, name, capability) {
            return Ok(());
        }
        Err(denied_because(format!("the token may not {capability} the consumer {}", excerpt(name))))
    }

    pub fn sees_source(&self, source: &str) -> bool {
        audited_by(source).map_or_else(|| !self.denies(Scope::Source, source), |it| self.has_for_audit(it, READ))
    }

    pub fn require_audit_sender(&self, audited: &str) -> Result<()> {
        if self.has_for_audit(audited, SEND) {
            return Ok(());
        }
        let audited = excerpt(audited);
        Err(denied_because(format!("the token lacks {SEND} in audit {audited}, or is denied that source")))
    }

    /// Only an `audit` rule grants an audit log, but a `deny` on its cluster covers it.
    fn has_for_audit(&self, audited: &str, capability: &str) -> bool {
        self.has(Scope::Audit, audited, capability) && !self.denies(Scope::Source, audited)
    }

    /// The bodies of audit events hold objects, so what denies those denies these.
    fn may_read_in_companion(&self, companion: &str, topic: &str, namespace: &str) -> bool {
        let is_denied = || {
            self.denies(Scope::Topic, topic)
                || self.denies(Scope::Kubernetes, namespace)
                || !namespace.is_empty() && self.denies(Scope::Namespace, namespace)
        };
        self.sees_source(companion) && (topic == notices::SOURCE || !is_denied())
    }

    pub fn may_read(&self, source: &str, topic: &str, namespace: &str) -> bool {
        if self.reads_all() {
            return true;
        }
        let is_granted = match need(topic) {
            _ if audited_by(source).is_some() => return self.may_read_in_companion(source, topic, namespace),
            Need::Nothing => return self.sees_source(source),
            Need::InNamespace(capability) => {
                self.has(Scope::Namespace, if namespace.is_empty() { "default" } else { namespace }, capability)
            }
            Need::Read(scope) => self.has(scope, if scope == Scope::Topic { topic } else { "" }, READ),
            Need::Management => false,
        };
        is_granted && !self.is_barred(source, topic, namespace)
    }

    /// Kubernetes's objects and resources have rules of their own. A grant for Nomad's Jobs does not cover
    /// Kubernetes's, but a `deny` does. The objects of any other family go by their topic.
    fn may_read_object(&self, family: &str, source: &str, topic: &str, namespace: &str) -> bool {
        match family {
            _ if audited_by(source).is_some() => self.may_read(source, topic, namespace),
            family_names::RESOURCE => self.may_read(source, notices::RESOURCE, namespace),
            family_names::KUBERNETES => {
                self.has(Scope::Kubernetes, namespace, READ) && !self.is_barred(source, topic, namespace)
            }
            _ => self.may_read(source, topic, namespace),
        }
    }

    /// Whether [`may_read_object`](Self::may_read_object) holds in every possible namespace, and for every key.
    fn may_read_everywhere(&self, family: &str, source: &str, topic: &str) -> bool {
        let everywhere = |scope, capability| scopes::grants_everywhere(self.policies(), scope, capability);
        let is_granted = match (family, need(topic)) {
            (family_names::RESOURCE, _) => everywhere(Scope::Namespace, READ_RESOURCE),
            (family_names::KUBERNETES, _) => everywhere(Scope::Kubernetes, READ),
            (_, Need::InNamespace(capability)) => everywhere(Scope::Namespace, capability),
            (_, Need::Nothing) => return self.sees_source(source),
            _ => true,
        };
        is_granted
            && self.may_read_object(family, source, topic, "")
            && self.passes_guard(source, topic, None)
            && !scopes::denies_somewhere(self.policies(), Scope::Namespace)
    }

    /// Whether it passes the topic's [`guard`], if there is one. A consumer's events have its name as their key.
    fn passes_guard(&self, source: &str, topic: &str, key: Option<&str>) -> bool {
        match (guard(source, topic), key) {
            (None, _) => true,
            (Some(Scope::Consumer), Some(name)) => self.has(Scope::Consumer, name, READ),
            (Some(Scope::Consumer), None) | (Some(Scope::Auditor), _) => self.reads_all(),
            (Some(scope), _) => self.has(scope, "", READ),
        }
    }

    pub fn require_resource_reader(&self, namespace: &str) -> Result<()> {
        self.require_for_resources(namespace, READ_RESOURCE)
    }

    pub fn require_resource_writer(&self, id: &ResourceId) -> Result<()> {
        self.require_for_resources(id.namespace(), WRITE_RESOURCE)
    }

    pub fn require_secret_reader(&self, namespace: &str) -> Result<()> {
        self.require_for_resources(namespace, READ_SECRET)
    }

    /// Refuses a token that can write none, before its request is read.
    pub fn require_some_resource_writer(&self) -> Result<()> {
        if self.has_somewhere(Scope::Namespace, WRITE_RESOURCE) {
            return Ok(());
        }
        Err(denied_because(format!("the token has {WRITE_RESOURCE} in no namespace")))
    }

    fn require_for_resources(&self, namespace: &str, capability: &str) -> Result<()> {
        if !self.has(Scope::Namespace, namespace, capability) {
            return Err(denied_because(format!(
                "the token lacks {capability} in the namespace {}",
                excerpt(namespace)
            )));
        }
        if self.is_barred(LOCAL, notices::RESOURCE, namespace) {
            return Err(denied_because(format!("the token is denied the source {LOCAL} or the topic Resource")));
        }
        Ok(())
    }

    /// Like [`require_topic`](Self::require_topic), for a topic that may also be a resource's kind.
    fn require_kind(&self, topic: &str, namespace: Option<&str>) -> Result<()> {
        match self.require_topic(topic, namespace) {
            Err(_) if may_be_a_kind(topic) && self.require_topic(notices::RESOURCE, namespace).is_ok() => Ok(()),
            result => result,
        }
    }

    /// Refuses a filter that names what the token cannot see, so that this does not look like silence.
    fn require_for(&self, Filter { source, topics, namespace, .. }: &Filter) -> Result<()> {
        if let Some(source) = source.as_ref().filter(|source| !self.sees_source(source)) {
            return Err(denied_because(format!("the token may not read the source {source}")));
        }
        if let Some(name) = namespace.as_deref().filter(|_| topics.iter().all(|it| it.topic.is_none())) {
            let kinds = [
                topics::JOB,
                topics::CSI_VOLUME,
                topics::HOST_VOLUME,
                topics::NODE,
                topics::OPERATOR,
                notices::RESOURCE,
            ];
            if kinds.iter().all(|topic| self.require_topic(topic, Some(name)).is_err())
                && !self.has_somewhere(Scope::Topic, READ)
                && !self.has_somewhere(Scope::Audit, READ)
            {
                return Err(denied_because(format!("the token may read nothing in the namespace {}", excerpt(name))));
            }
        }
        let mut named = topics.iter().filter_map(|it| it.topic.as_deref()).filter(|topic| *topic != notices::RECONCILE);
        named.try_for_each(|topic| match guard(source.as_deref().unwrap_or_default(), topic) {
            Some(scope) if !self.reads_all() && (scope == Scope::Auditor || !self.has_somewhere(scope, READ)) => {
                Err(denied_because(format!("the token may not read the topic {topic} in the source {ANNALS}")))
            }
            _ => self.require_topic(topic, namespace.as_deref()),
        })
    }

    /// Refuses a topic that the token can read nowhere, or not in this namespace.
    pub fn require_topic(&self, topic: &str, namespace: Option<&str>) -> Result<()> {
        let is_granted = match (need(topic), namespace) {
            (Need::Nothing, _) => return Ok(()),
            (Need::InNamespace(capability), Some(name)) => self.has(Scope::Namespace, name, capability),
            (Need::InNamespace(capability), None) => self.has_somewhere(Scope::Namespace, capability),
            (Need::Read(scope), _) => self.has(scope, if scope == Scope::Topic { topic } else { "" }, READ),
            (Need::Management, _) => self.reads_all(),
        };
        // A custom kind may have any name, such as NodePool or Snapshot.
        let in_kubernetes = match namespace {
            Some(name) => self.has(Scope::Kubernetes, name, READ) || self.has(Scope::Kubernetes, "", READ),
            None => self.has_somewhere(Scope::Kubernetes, READ),
        };
        let in_audit = topic == AUDIT_TOPIC && self.has_somewhere(Scope::Audit, READ);
        if (is_granted || in_audit || in_kubernetes && topic != notices::RESOURCE) && !self.denies(Scope::Topic, topic)
        {
            return Ok(());
        }
        Err(denied_because(format!("the token may not read the topic {} there", excerpt(topic))))
    }

    pub fn require_appender(&self) -> Result<()> {
        if self.has_somewhere(Scope::Source, WRITE) { Ok(()) } else { Err(denied()) }
    }

    pub fn require_append<'e>(
        &self,
        families: &Families,
        source: &str,
        index: Option<u64>,
        events: impl Iterator<Item = &'e Event>,
    ) -> Result<()> {
        if matches!(self, Self::Management) {
            return Ok(());
        }
        // The server's own changes are numbered in `local`, and need room above.
        if source == LOCAL && index.is_some_and(|index| index > limits::INDEX / 2) {
            return Err(denied_because(format!("so high an index in {LOCAL} needs a management token")));
        }
        for (event, topic) in
            events.flat_map(|event| [(event, &*event.topic), (event, families.of(event).topic(event))])
        {
            let is_servers = !may_be_a_kind(topic) && source == LOCAL;
            let is_granted = self.has(Scope::Source, source, WRITE) && self.has(Scope::Topic, topic, WRITE);
            if is_servers || !is_granted || self.is_barred(source, topic, families.of(event).namespace(event)) {
                let needs = if is_servers { "a management token" } else { "write on both" };
                return Err(denied_because(format!(
                    "the topic {} in the source {source} needs {needs}",
                    excerpt(topic)
                )));
            }
        }
        Ok(())
    }

    fn is_barred(&self, source: &str, topic: &str, namespace: &str) -> bool {
        self.denies(Scope::Source, source)
            || self.denies(Scope::Topic, topic)
            || !namespace.is_empty() && self.denies(Scope::Namespace, namespace)
    }

    fn has(&self, scope: Scope, name: &str, capability: &str) -> bool {
        self.always_has(capability) || self.says(scope, name, capability) && !self.denies(scope, name)
    }

    fn always_has(&self, capability: &str) -> bool {
        matches!(self, Self::Management) || self.reads_all() && READING.contains(&capability)
    }

    fn has_somewhere(&self, scope: Scope, capability: &str) -> bool {
        self.always_has(capability) || scopes::grants_somewhere(self.policies(), scope, capability)
    }

    fn denies(&self, scope: Scope, name: &str) -> bool {
        self.says(scope, name, DENY)
    }

    fn says(&self, scope: Scope, name: &str, capability: &str) -> bool {
        scopes::says(self.policies(), scope, name, capability)
    }

    fn policies(&self) -> &[Arc<Rules>] {
        if let Self::Policies(policies) | Self::Auditor(policies) = self { policies } else { &[] }
    }
}
