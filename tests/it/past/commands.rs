//! `get` with kubectl's habits, `describe --at`, `recover` and `kubeconfig`.

use serde_json::{Value, json};

use super::nomad::frame;
use super::{at, places, server_with_night, version};
use crate::support::*;

async fn ask(server: &Server, arguments: &str) -> Output {
    server.run(&Vec::from_iter(arguments.split(' '))).await
}

fn yaml(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

#[tokio::test]
async fn get_has_kubectls_habits() {
    let (server, _database) = server_with_night().await;
    server
        .append(version("01:00", "Added", "Service", "shop/front", json!({})) + &frame(1, "Job", "batch", json!({})))
        .await;
    for (arguments, expected) in [
        ("get all", "Pod/vault Pod/web Pod/web Service/front Job/batch"),
        ("get svc,pods -n shop", "Service/front Pod/web"),
        ("get pods -n shop -A --selector=app=vault", "Pod/vault"),
        ("get pod/vault svc/front", "Pod/vault Service/front"),
        ("get pods vault cart --at=2026-01-01T02:00Z", "Pod/vault Pod/cart"),
        ("get pods --field-selector=status.phase=Failed,spec.containers.0.image=web", "Pod/web"),
        ("get pods --deleted", "Pod/cart"),
        ("get pods --deleted --at=2026-01-01T02:59Z", ""),
    ] {
        let names = ask(&server, &format!("{arguments} -o name")).await.ok();
        assert_eq!(Vec::from_iter(names.lines()).join(" "), expected, "{arguments}");
    }
    let all = ask(&server, "get all -n shop").await;
    assert!(all.stderr.is_empty() && all.stdout.contains("Pod/web") && all.stdout.contains("\n\nSOURCE"), "{all:?}");
    assert_contains(&ask(&server, "get pods -o wide").await.ok(), "NOMINATED NODE");

    let list = yaml(&ask(&server, "get pods,svc -n shop -o yaml").await.ok()).remove(0);
    assert_eq!((places(&list).as_str(), &list["kind"]), ("shop/web shop/front", &json!("List")));
    assert_eq!(list, ask(&server, "get pods,svc -n shop -o json").await.ok().parse::<Value>().unwrap());
    assert_eq!(yaml(&ask(&server, "get pod web -n shop -o yaml").await.ok())[0], list["items"][0]);
    assert_eq!(places(&yaml(&ask(&server, "get pod web -o yaml").await.ok())[0]), "shop/web shop-eu/web");
    assert_eq!(places(&ask(&server, "get secrets -o json").await.ok().parse().unwrap()), "");

    let partly = ask(&server, "get pods vault none -o name").await;
    assert!(partly.stdout == "Pod/vault\n" && partly.failed().contains(r#"there is no Pod "none""#));
    assert_contains(&ask(&server, "get pods -l app=none").await.stderr, "no matching Pod");
    assert_contains(&ask(&server, "get pods --field-selector=a").await.failed(), "must be as status.phase");

    // A producer's own topic still means itself.
    server.append(r#"{"Topic":"all","Key":"a"} {"Topic":"pods,svc","Key":"b"}"#).await;
    assert_eq!(
        [ask(&server, "get all -o name").await.ok(), ask(&server, "get pods,svc -o name").await.ok()],
        ["all/a\n", "pods,svc/b\n"]
    );
}

#[tokio::test]
async fn a_deleted_object_is_as_it_last_was_even_if_its_deletion_does_not_hold_it() {
    let (server, _database) = Server::fresh().await;
    let vanished = json!({"Topic": "Reconcile", "Type": "JobVanished", "Key": "web", "Namespace": "default"});
    let gone = json!({"Time": at("02:00"), "Source": "east", "Events": [vanished]});
    server.append(format!("{}{gone}", frame(1, "Job", "web", json!({"Type": "batch"})))).await;
    let found = json_lines(&ask(&server, "get jobs --deleted --field-selector=Type=batch --json").await.ok()).remove(0);
    assert_eq!(
        [&found["Version"]["Deleted"], &found["Version"]["Position"], &found["Object"]["ID"]],
        [&json!(true), &json!(2), &json!("web")]
    );
}

#[tokio::test]
async fn describe_shows_an_object_and_its_events_as_they_were() {
    let (server, _database) = server_with_night().await;
    let describe = async |clock: &str| {
        let described =
            json_lines(&ask(&server, &format!("describe pod/web -n shop --json --at={}", at(clock))).await.ok())
                .remove(0);
        let events = described["Events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!(" {}x{}", it["Message"].as_str().unwrap(), it["Count"]));
        format!("{}{}", described["Object"]["status"]["phase"].as_str().unwrap(), String::from_iter(events))
    };
    assert_eq!(describe("01:00").await, "Pending");
    assert_eq!(describe("03:00").await, "Running earlyx1 repeatedx1");
    assert_eq!(describe("04:00").await, "Failed earlyx1 repeatedx7");
    assert_contains(
        &ask(&server, "describe pod/cart --at=2026-01-01T00:30Z").await.failed(),
        "first recorded after that moment",
    );
    assert_contains(&ask(&server, "describe pod/cart --at=2026-01-01T03:00Z").await.ok(), "deleted");
}

#[tokio::test]
async fn a_namespace_is_recovered_in_order_and_without_what_the_cluster_makes() {
    let (server, _database) = Server::fresh().await;
    let env =
        json!([{"name": "A", "value": "redacted"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "key"}}}]);
    let annotations = json!({"deployment.kubernetes.io/revision": "2", "kubectl.kubernetes.io/last-applied-configuration": "redacted"});
    let objects = [
        (
            "Deployment",
            "shop/web",
            json!({"metadata": {"annotations": annotations}, "spec": {"env": env}, "status": {"replicas": 1}}),
        ),
        ("ReplicaSet", "shop/web-1", json!({"metadata": {"ownerReferences": [{"kind": "Deployment", "name": "web"}]}})),
        ("Widget", "shop/custom", json!({})),
        ("Service", "shop/web", json!({"spec": {"clusterIP": "10.0.0.1", "ports": []}})),
        ("ConfigMap", "shop/kube-root-ca.crt", json!({})),
        ("ConfigMap", "shop/first-to-go", json!({})),
        ("Pod", "shop/done", json!({"status": {"phase": "Succeeded"}})),
        ("Namespace", "/shop", json!({})),
    ];
    let all = |clock, change| {
        String::from_iter(objects.iter().map(|(kind, place, more)| version(clock, change, kind, place, more.clone())))
    };
    let old = |clock, change| version(clock, change, "ConfigMap", "shop/obsolete", json!({}));
    server
        .append(
            [all("01:00", "Added"), old("01:00", "Added"), old("02:00", "Deleted"), all("03:00", "Deleted")].concat(),
        )
        .await;
    server
        .append(
            version("04:00", "Added", "Namespace", "/shop", json!({}))
                + &version("04:00", "Added", "ConfigMap", "shop/later", json!({})),
        )
        .await;
    let names = |manifests: &[Value]| {
        Vec::from_iter(
            manifests
                .iter()
                .map(|it| format!("{}/{}", it["kind"].as_str().unwrap(), it["metadata"]["name"].as_str().unwrap())),
        )
        .join(" ")
    };

    let refused = ask(&server, "recover -n shop --before-deletion").await;
    assert!(
        refused.stdout.is_empty() && refused.stderr.contains("Deployment web: spec.env[A].value was redacted"),
        "{refused:?}"
    );
    assert_contains(&refused.failed(), "lack 1 redacted value");
    let recovered = ask(&server, "recover -n shop --before-deletion --omit-redacted").await;
    assert_contains(&recovered.stderr, "had ended, and are recovered only by their names: Pod done");
    let manifests = yaml(&recovered.ok());
    assert_eq!(names(&manifests), "Namespace/shop ConfigMap/first-to-go Service/web Deployment/web Widget/custom");
    assert_eq!(manifests[2]["spec"], json!({"ports": []}));
    let metadata = json!({"name": "web", "namespace": "shop"});
    assert_eq!(
        manifests[3],
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"env": [env[1]]}})
    );

    for (arguments, expected) in [
        ("-n shop", "Namespace/shop ConfigMap/later"),
        ("cm -n shop --at=2026-01-01T01:30Z", "ConfigMap/first-to-go ConfigMap/obsolete"),
        ("cm/obsolete --before-deletion", "ConfigMap/obsolete"),
        ("pod done --before-deletion", "Pod/done"),
    ] {
        assert_eq!(names(&yaml(&ask(&server, &format!("recover {arguments}")).await.ok())), expected);
    }
    assert_contains(&ask(&server, "recover rs/web-1 --before-deletion").await.stderr, "for an owner");
    for (arguments, cause) in [
        ("--before-deletion", "give a namespace"),
        ("-n shp", "nothing to recover is known in the namespace"),
        ("-n shop --at=2025-01-01", "the recording of prod begins at"),
        ("-n shop --before-deletion --at=2026-01-01T02:00Z", "no deletion of the namespace"),
        ("cm/obsolete", "did not exist then"),
        ("cm/later --before-deletion", "no deletion of ConfigMap"),
    ] {
        assert_contains(&ask(&server, &format!("recover {arguments}")).await.failed(), cause);
    }

    let job =
        |index, id, more| frame(index, "Job", id, json!({"Namespace": "shop", "Status": "running", "ParentID": more}));
    server.append([job(1, "a", ""), job(2, "a/periodic-1", "a"), job(3, "b", "")].concat()).await;
    assert_contains(&ask(&server, "recover -n shop").await.failed(), "--source east --family plain, or --source prod");
    let jobs = json_lines(&ask(&server, "recover -n shop -s east").await.ok());
    assert_eq!(jobs, ["a", "b"].map(|id| json!({"Job": {"ID": id, "Namespace": "shop", "ParentID": ""}})));
}

#[tokio::test]
async fn a_kubeconfig_fixes_its_moment() {
    let (server, _database) = server_with_night().await;
    let url = async |arguments: &str| {
        let config = yaml(&ask(&server, format!("kubeconfig {arguments}").trim()).await.ok()).remove(0);
        config["clusters"][0]["cluster"]["server"].as_str().unwrap().replace(&server.url, "")
    };
    assert_eq!(url("").await, "/v1/kubernetes/prod/now");
    assert_eq!(
        url("--at=2026-01-01T03:10 --time-zone=Europe/Berlin --play=10").await,
        "/v1/kubernetes/prod/2026-01-01T02:10:00.000000Z,10x"
    );
    assert!(url("--at=2h").await.ends_with('Z'));
    server.append(frame(1, "Job", "web", json!({}))).await;
    for (arguments, cause) in
        [("--at=2h", "one of east, prod"), ("-s prd", "there is no source"), ("--play=2x", "--at")]
    {
        assert_contains(&ask(&server, &format!("kubeconfig {arguments}")).await.failed(), cause);
    }
}
