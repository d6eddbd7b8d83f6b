//! The columns of Services, and of what leads to them or from them.

use std::collections::BTreeSet;

use super::{Row, list, or, text, words};
use crate::json::Json;
use crate::kubernetes::columns::NONE;

/// How many hosts, addresses or ports a cell names.
const SHOWN: usize = 3;
/// Each address of an Endpoints is paired with each port, and only so many pairs are counted.
const MAX_ENDPOINTS: usize = 100_000;

pub(super) fn columns_of(kind: &str) -> Option<fn(&mut Row<'_>)> {
    Some(match kind {
        "Service" => service,
        "Endpoints" => endpoints,
        "EndpointSlice" => endpoint_slice,
        "Ingress" => ingress,
        "NetworkPolicy" => |row| {
            row.add("Pod-Selector", or(words::selector(row.json.at("spec.podSelector")), NONE));
            row.add_age();
        },
        _ => return None,
    })
}

fn service(row: &mut Row<'_>) {
    let r#type = row.text("spec.type");
    let given = row.texts("spec.externalIPs", "");
    let external = match r#type.as_str() {
        "ExternalName" => row.text("spec.externalName"),
        "LoadBalancer" => or([balancers(row), given].concat().join(","), "<pending>"),
        _ => or(given.join(","), NONE),
    };
    let port = |port: Json<'_>| {
        let numbers = ["port", "nodePort"].map(|field| text(port, field));
        format!("{}/{}", numbers.join(":").trim_end_matches(':'), text(port, "protocol"))
    };
    row.add("Type", r#type);
    row.add("Cluster-IP", row.text_or_none("spec.clusterIP"));
    row.add("External-IP", external);
    row.add("Port(s)", or(Vec::from_iter(row.list("spec.ports").map(port)).join(","), NONE));
    row.add_age();
    row.add_wide("Selector", words::labels(row.json.at("spec.selector")));
}

/// The addresses or names of its load balancers.
fn balancers(row: &Row<'_>) -> Vec<String> {
    let all = row.list("status.loadBalancer.ingress").map(|it| or(text(it, "ip"), &text(it, "hostname")));
    BTreeSet::from_iter(all.filter(|name| !name.is_empty())).into_iter().collect()
}

fn endpoints(row: &mut Row<'_>) {
    let all = row.list("subsets").flat_map(|subset| {
        let addresses = Vec::from_iter(list(subset, "addresses").map(|address| text(address, "ip")));
        let mut ports = Vec::from_iter(list(subset, "ports").map(|port| format!(":{}", text(port, "port"))));
        ports.resize(ports.len().max(1), String::new());
        ports.into_iter().flat_map(move |port| {
            let is_bracketed = |address: &str| address.contains(':') && !port.is_empty();
            let joined = |it: &String| {
                if is_bracketed(it) { format!("[{it:.64}]{port:.8}") } else { format!("{it:.64}{port:.8}") }
            };
            Vec::from_iter(addresses.iter().map(joined))
        })
    });
    let words = words::some_of(all.take(MAX_ENDPOINTS).collect(), SHOWN, ",");
    row.add("Endpoints", if row.list("subsets").next().is_none() { NONE.to_owned() } else { words });
    row.add_age();
}

fn endpoint_slice(row: &mut Row<'_>) {
    let ports = row.list("ports").map(|port| or(or(text(port, "port"), &text(port, "name")), "*"));
    let addresses = row.list("endpoints").flat_map(|it| list(it, "addresses")).map(|address| text(address, ""));
    row.add("AddressType", row.text("addressType"));
    row.add("Ports", or(words::some_of(ports.collect(), SHOWN, ","), "<unset>"));
    row.add("Endpoints", or(words::some_of(addresses.collect(), SHOWN, ","), "<unset>"));
    row.add_age();
}

fn ingress(row: &mut Row<'_>) {
    let mut hosts = row.texts("spec.rules", "host");
    hosts.retain(|host| !host.is_empty());
    row.add("Class", row.text_or_none("spec.ingressClassName"));
    row.add("Hosts", or(words::some_of(hosts, SHOWN, ","), "*"));
    row.add("Address", balancers(row).join(","));
    row.add("Ports", if row.list("spec.tls").next().is_some() { "80, 443" } else { "80" }.to_owned());
    row.add_age();
}
