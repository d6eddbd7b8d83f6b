//! The columns of Events, and of the kinds for settings, storage and rights.

use super::{Row, or, text, words};
use crate::json::Json;
use crate::kubernetes::occurrence::Occurrence;

const UNSET: &str = "<unset>";
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];

pub(super) fn columns_of(kind: &str) -> Option<fn(&mut Row<'_>)> {
    Some(match kind {
        "Event" => event,
        "Namespace" => |row| {
            row.add_common();
            row.add_age();
        },
        "ConfigMap" => |row| {
            row.add("Data", members(row, "data") + members(row, "binaryData"));
            row.add_age();
        },
        "Secret" => |row| {
            row.add("Type", row.text("type"));
            row.add("Data", members(row, "data"));
            row.add_age();
        },
        "ServiceAccount" => |row| {
            row.add("Secrets", row.list("secrets").count() as i64);
            row.add_age();
        },
        "Lease" => |row| {
            row.add("Holder", row.text("spec.holderIdentity"));
            row.add_age();
        },
        "Role" | "ClusterRole" | "LimitRange" | "CustomResourceDefinition" => {
            |row| row.add("Created At", row.text("metadata.creationTimestamp"))
        }
        "RoleBinding" | "ClusterRoleBinding" => binding,
        "ResourceQuota" => quota,
        "PriorityClass" => priority_class,
        "PersistentVolumeClaim" => claim,
        "PersistentVolume" => volume,
        "StorageClass" => storage_class,
        _ => return None,
    })
}

fn members(row: &Row<'_>, path: &str) -> i64 {
    row.json.at(path).into_iter().flat_map(Json::members).count() as i64
}

/// Its name comes last.
fn event(row: &mut Row<'_>) {
    let name = row.columns.pop();
    let event = Occurrence::read(row.json);
    let about = [event.involved_object.kind.to_lowercase(), event.involved_object.name.clone()];
    let component = or(row.text("source.component"), &row.text("reportingComponent"));
    let host = or(row.text("source.host"), &row.text("reportingInstance"));
    row.add("Last Seen", row.age_of(event.last()));
    row.add("Type", event.r#type.clone());
    row.add("Reason", event.reason.clone());
    row.add("Object", about.join("/").trim_end_matches('/').to_owned());
    row.add_wide("Subobject", row.text("involvedObject.fieldPath"));
    row.add_wide("Source", if host.is_empty() { component } else { format!("{component}, {host}") });
    row.add("Message", event.message.trim().to_owned());
    row.add_wide("First Seen", row.age_of(event.first()));
    row.add_wide("Count", i64::from(event.count()));
    row.columns.extend(name.map(|(heading, cell)| (super::Heading { priority: 1, ..heading }, cell)));
}

fn binding(row: &mut Row<'_>) {
    row.add("Role", format!("{}/{}", row.text("roleRef.kind"), row.text("roleRef.name")));
    row.add_age();
    for kind in ["User", "Group", "ServiceAccount"] {
        let name = |subject: Json<'_>| match kind {
            "ServiceAccount" => format!("{}/{}", text(subject, "namespace"), text(subject, "name")),
            _ => text(subject, "name"),
        };
        let subjects = row.list("subjects").filter(|subject| text(*subject, "kind") == kind);
        row.add_wide(&format!("{kind}s"), Vec::from_iter(subjects.map(name)).join(", "));
    }
}

fn quota(row: &mut Row<'_>) {
    let [hard, used] = ["status.hard", "status.used"].map(|path| words::sorted(row.json.at(path)));
    for (name, is_limit) in [("Request", false), ("Limit", true)] {
        let own = hard.iter().filter(|(resource, _)| resource.starts_with("limits.") == is_limit);
        let shares =
            own.map(|(resource, all)| format!("{resource}: {}/{all}", used.get(resource).map_or("0", |it| it)));
        row.add(name, Vec::from_iter(shares).join(", "));
    }
    row.add_age();
}

fn priority_class(row: &mut Row<'_>) {
    row.add("Value", row.count("value"));
    row.add("Global-Default", row.text("globalDefault") == "true");
    row.add_age();
    row.add("PreemptionPolicy", row.text("preemptionPolicy"));
}

fn claim(row: &mut Row<'_>) {
    let is_bound = !row.text("spec.volumeName").is_empty();
    let if_bound = |text: String| if is_bound { text } else { String::new() };
    row.add_common();
    row.add("Volume", row.text("spec.volumeName"));
    row.add("Capacity", if_bound(or(row.text("status.capacity.storage"), "0")));
    row.add("Access Modes", if_bound(access_modes(row, "status")));
    add_classes(row);
    row.add_age();
    row.add_wide("VolumeMode", or(row.text("spec.volumeMode"), UNSET));
}

fn volume(row: &mut Row<'_>) {
    let claim = ["namespace", "name"].map(|field| row.text(&format!("spec.claimRef.{field}")));
    row.add("Capacity", row.text("spec.capacity.storage"));
    row.add("Access Modes", access_modes(row, "spec"));
    row.add("Reclaim Policy", row.text("spec.persistentVolumeReclaimPolicy"));
    row.add_common();
    row.add("Claim", claim.join("/").trim_end_matches('/').to_owned());
    add_classes(row);
    row.add("Reason", row.text("status.reason"));
    row.add_age();
    row.add_wide("VolumeMode", or(row.text("spec.volumeMode"), UNSET));
}

fn add_classes(row: &mut Row<'_>) {
    row.add("StorageClass", row.text("spec.storageClassName"));
    row.add("VolumeAttributesClass", or(row.text("spec.volumeAttributesClassName"), UNSET));
}

fn access_modes(row: &Row<'_>, part: &str) -> String {
    let modes = row.texts(&format!("{part}.accessModes"), "");
    Vec::from_iter(ACCESS_MODES.iter().filter(|(mode, _)| modes.iter().any(|it| it == mode)).map(|it| it.1)).join(",")
}

fn storage_class(row: &mut Row<'_>) {
    let annotations = row.json.at("metadata.annotations");
    let flag = annotations.and_then(|it| it.get("storageclass.kubernetes.io/is-default-class")?.as_str());
    if let Some(name) = row.last_text().filter(|_| flag.as_deref() == Some("true")) {
        *name += " (default)";
    }
    row.add("Provisioner", row.text("provisioner"));
    row.add("ReclaimPolicy", row.text("reclaimPolicy"));
    row.add("VolumeBindingMode", row.text("volumeBindingMode"));
    row.add("AllowVolumeExpansion", row.text("allowVolumeExpansion") == "true");
    row.add_age();
}
