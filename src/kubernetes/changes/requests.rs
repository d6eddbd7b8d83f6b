//! The writes in an audit log, in the form in which they are matched with versions.

use super::managers::is_control_plane;
use crate::history::observation::{Agent, Request, Verb};
use crate::json::Json;
use crate::kubernetes::audit::request::{self as audit, ObjectReference, User};
use crate::kubernetes::kinds::distinct_group;
use crate::views::key_part;

/// The subresources that change what is asked of their object.
const SUBRESOURCES: [&str; 5] = ["", "scale", "eviction", "ephemeralcontainers", "resize"];
/// The API server cuts a user agent to this many bytes to make a field manager of it.
const MANAGER_BYTES: usize = 128;

/// Names an object in the same way by its kind and by its resource, which is all that a request has. The plural is a
/// custom kind's own choice, so this drops the letters at the end in which the two usually differ.
pub fn address(group: &str, kind_or_resource: &str, namespace: &str, name: &str) -> String {
    let lower = kind_or_resource.to_lowercase();
    let stem = lower.trim_end_matches(['s', 'e', 'i', 'y']);
    // A request for a Namespace has that as its namespace too.
    let namespace = if stem == "namespac" && group.is_empty() { "" } else { namespace };
    format!("{}/{stem}/{namespace}/{name}", distinct_group(group))
}

/// Names a version without its kind, so that it is found even if the plural is irregular.
pub fn revision(name: &str, resource_version: &str) -> String {
    format!("{} {}", key_part(resource_version), key_part(name))
}

/// An object is deleted only once, so its uid stands for that version.
pub fn deletion_revision(uid: &str) -> String {
    format!("deleted {}", key_part(uid))
}

/// Returns `None` unless the audit event tells of a write that has succeeded.
pub fn of(source: &str, event: Json<'_>) -> Option<Request> {
    let request = audit::Request::read(event).ok()?;
    let ObjectReference { api_group, resource, subresource, namespace, name } = &request.object_ref;
    let code = request.response_status.code.filter(|code| (200..300).contains(code))?;
    let verb = match (&*request.verb, &**subresource) {
        ("create", "eviction") | ("delete", "") => Verb::Delete,
        ("deletecollection", "") => Verb::DeleteCollection,
        ("create", "") => Verb::Create,
        ("patch" | "update", "") if code == 201 => Verb::Create,
        ("patch" | "update", _) => Verb::Update,
        _ => return None,
    };
    let is_dry_eviction = || event.get("requestObject")?.get("deleteOptions")?.get("dryRun")?.elements().next();
    let is_write = request.stage == "ResponseComplete" && !request.is_dry_run && is_dry_eviction().is_none();
    if !is_write || name.is_empty() != (verb == Verb::DeleteCollection) || !SUBRESOURCES.contains(&&**subresource) {
        return None;
    }

    let text = |path: [&str; 3]| Some(key_part(&path.iter().try_fold(event, |json, step| json.get(step))?.as_str()?));
    let removed = text(["responseStatus", "details", "uid"]);
    let (revision, has_written) = match verb {
        Verb::DeleteCollection => (None, false),
        // Only an object that is gone at once is answered with a Status.
        Verb::Delete => {
            let uid = removed.clone().or_else(|| text(["responseObject", "metadata", "uid"]));
            (uid.map(|uid| deletion_revision(&uid)), removed.is_some())
        }
        _ => {
            let version = text(["responseObject", "metadata", "resourceVersion"]);
            let expected = text(["requestObject", "metadata", "resourceVersion"]).filter(|it| !it.is_empty());
            let has_written = verb == Verb::Create || expected.is_some() && expected != version;
            (version.map(|version| revision(name, &version)), has_written)
        }
    };
    let user = request.impersonated_user.as_ref().unwrap_or(&request.user);
    let client = request.user_agent.split('/').next().unwrap_or_default();
    let query = request.request_uri.split_once('?').map_or("", |(_, query)| query);
    let manager = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "fieldManager");
    let program = manager.as_ref().map_or(client, |(_, manager)| manager);
    Some(Request {
        source: source.to_owned(),
        address: address(api_group, resource, namespace, name),
        verb,
        revision,
        has_written,
        may_be_dry: verb == Verb::Delete && request.level == "Metadata",
        received: request.received_at,
        finished: request.time,
        actor: key_part(&user.username),
        impersonator: request.impersonated_user.as_ref().map(|_| key_part(&request.user.username)).unwrap_or_default(),
        program: program[..program.floor_char_boundary(MANAGER_BYTES)].to_owned(),
        agent: agent(&request.user, client),
    })
}

/// A client chooses its user agent, so that counts only for users whom the cluster trusts with everything.
fn agent(User { username, groups }: &User, client: &str) -> Agent {
    let is_trusted =
        username.starts_with("system:serviceaccount:kube-system:") || groups.iter().any(|it| it == "system:masters");
    let is_component =
        matches!(&**username, "system:kube-controller-manager" | "system:kube-scheduler" | "system:apiserver");
    match () {
        () if is_component || username.starts_with("system:node:") || is_trusted && is_control_plane(client) => {
            Agent::Controller
        }
        () if username.starts_with("system:serviceaccount:") && client != "kubectl" => Agent::Program,
        () => Agent::Person,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_and_its_resource_give_one_address() {
        for (kind, resource) in [
            ("Pod", "pods"),
            ("Ingress", "ingresses"),
            ("NetworkPolicy", "networkpolicies"),
            ("Gateway", "gateways"),
            ("Redis", "redis"),
            ("Service", "services"),
        ] {
            assert_eq!(address("apps", kind, "shop", "web"), address("apps", resource, "shop", "web"));
        }
        assert_eq!(address("", "Namespace", "", "shop"), address("", "namespaces", "shop", "shop"));
        assert_ne!(address("", "Service", "shop", "web"), address("", "serviceaccounts", "shop", "web"));
    }
}
