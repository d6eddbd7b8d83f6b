//! The time machine without other programs: its routes, `get`, `recover`, and sealed values. `peers/past` has the real
//! clients.

mod commands;
mod isolation;
mod kubernetes;
mod nomad;
mod sealed;

use serde_json::{Value, json};

use crate::support::*;

/// A time on the day of these tests, by its hour and minute.
fn at(clock: &str) -> String {
    format!("2026-01-01T{clock}:00Z")
}

/// A frame with a version of one of Kubernetes's objects. `place` is `NAMESPACE/NAME`, and `more` is merged in.
fn version(clock: &str, change: &str, kind: &str, place: &str, more: Value) -> String {
    let (namespace, name) = place.split_once('/').unwrap();
    let api_version = match kind {
        "Deployment" | "ReplicaSet" => "apps/v1",
        "Widget" => "example.com/v1",
        _ => "v1",
    };
    let metadata = json!({
        "name": name, "namespace": namespace, "uid": format!("{kind}-{place}"), "resourceVersion": clock.replace(':', ""),
        "creationTimestamp": at("00:00"),
    });
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, &more);
    let event = json!({"Topic": kind, "Type": change, "Key": name, "Namespace": namespace, "Payload": object});
    format!("{}\n", json!({"Time": at(clock), "Source": "prod", "Events": [event]}))
}

fn pod(clock: &str, change: &str, place: &str, app: &str, phase: &str) -> String {
    let spec = json!({"nodeName": "one", "containers": [{"name": "app", "image": app}]});
    version(
        clock,
        change,
        "Pod",
        place,
        json!({"metadata": {"labels": {"app": app}}, "spec": spec, "status": {"phase": phase}}),
    )
}

/// An Event about the Pod `shop/web`, as it was when it had happened so often.
fn occurrence(clock: &str, name: &str, first: &str, count: u32) -> String {
    let about = json!({"kind": "Pod", "namespace": "shop", "name": "web", "uid": "Pod-shop/web"});
    let fields = json!({
        "involvedObject": about, "type": "Warning", "reason": "BackOff", "message": name, "count": count,
        "firstTimestamp": at(first), "lastTimestamp": at(clock),
    });
    version(clock, "Modified", "Event", &format!("shop/{name}"), fields)
}

/// A night in three namespaces.
fn night() -> String {
    [
        pod("01:00", "Added", "shop/web", "web", "Pending"),
        pod("01:00", "Added", "shop/cart", "cart", "Running"),
        pod("01:00", "Added", "shop-eu/web", "web", "Running"),
        pod("01:00", "Added", "bank/vault", "vault", "Running"),
        version("01:00", "Added", "Widget", "bank/classified", json!({})),
        occurrence("01:10", "early", "01:10", 1),
        pod("02:00", "Modified", "shop/web", "web", "Running"),
        occurrence("02:30", "repeated", "02:30", 1),
        pod("03:00", "Deleted", "shop/cart", "cart", "Running"),
        occurrence("03:20", "repeated", "02:30", 7),
        pod("04:00", "Modified", "shop/web", "web", "Failed"),
    ]
    .concat()
}

async fn server_with_night() -> (Server, TestDatabase) {
    let (server, database) = Server::fresh().await;
    server.append(night()).await;
    (server, database)
}

/// `NAMESPACE/NAME` of each item of a list.
fn places(list: &Value) -> String {
    let place =
        |it: &Value| ["namespace", "name"].map(|field| it["metadata"][field].as_str().unwrap_or_default()).join("/");
    Vec::from_iter(list["items"].as_array().unwrap().iter().map(place)).join(" ")
}
