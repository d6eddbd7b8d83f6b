//! Kubernetes's API, on a recording that was appended.

use reqwest::Method;
use serde_json::{Value, json};

use super::{at, occurrence, places, pod, server_with_night, version};
use crate::support::*;

fn route(clock: &str, path: &str) -> String {
    format!(
        "/v1/kubernetes/prod/{}/{path}",
        if clock.contains(':') && clock.len() == 5 { at(clock) } else { clock.to_owned() }
    )
}

async fn table(server: &Server, route: &str) -> Value {
    let accept = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
    Answer::of(server.request(Method::GET, route).header("Accept", accept)).await.ok()
}

/// The type of the next change, and its object's name and phase.
async fn change(watch: &mut Lines) -> String {
    let line: Value = watch.line().await.unwrap().unwrap().parse().unwrap();
    let parts = [&line["type"], &line["object"]["metadata"]["name"], &line["object"]["status"]["phase"]];
    Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join(" ")
}

#[tokio::test]
async fn a_list_has_the_objects_of_its_moment_in_kubernetess_order() {
    let (server, _database) = server_with_night().await;
    for (moment, path, expected) in [
        ("02:59", "pods", "bank/vault shop-eu/web shop/cart shop/web"),
        ("03:00", "pods", "bank/vault shop-eu/web shop/web"),
        ("2", "pods", "shop/cart shop/web"),
        ("02:00", "namespaces/shop/pods", "shop/cart shop/web"),
        ("02:00", "pods?labelSelector=app+in+(web,vault)", "bank/vault shop-eu/web shop/web"),
        ("01:30", "pods?fieldSelector=status.phase!=Running", "shop/web"),
        ("now", "pods?fieldSelector=spec.nodeName=one,status.phase!=Failed", "bank/vault shop-eu/web"),
        ("now", "pods?fieldSelector=metadata.name=web", "shop-eu/web shop/web"),
        ("now", "namespaces", "/bank /shop /shop-eu"),
        // The hour before, and at the present of an import, all.
        ("02:09", "events", "shop/early"),
        ("02:10", "events", ""),
        ("03:00", "events?fieldSelector=involvedObject.name=web,involvedObject.fieldPath=", "shop/repeated"),
        ("now", "events", "shop/early shop/repeated"),
    ] {
        assert_eq!(
            places(&server.get(&route(moment, &format!("api/v1/{path}"))).await.ok()),
            expected,
            "{path} at {moment}"
        );
    }
    let then = server.get(&route("03:00", "api/v1/namespaces/shop/events/repeated")).await.ok();
    assert_eq!(then["count"], 1);
    let cells = &table(&server, &route("01:30", "api/v1/namespaces/shop/pods/web")).await["rows"][0]["cells"];
    assert_eq!(*cells, json!(["web", "0/1", "Pending", "0", "90m", "<none>", "one", "<none>", "<none>"]));
}

#[tokio::test]
async fn the_pages_of_a_list_are_of_one_moment() {
    let (server, _database) = Server::fresh().await;
    let place = |number: usize| format!("n{}/p{number:04}", number / 900);
    let app = |number: usize| if number.is_multiple_of(700) { "rare" } else { "web" };
    server.append(String::from_iter((0..2200).map(|it| pod("01:00", "Added", &place(it), app(it), "Running")))).await;
    let all = |numbers: &mut dyn Iterator<Item = usize>| Vec::from_iter(numbers.map(place)).join(" ");
    assert_eq!(places(&server.get(&route("now", "api/v1/pods")).await.ok()), all(&mut (0..2200)));

    for (query, expected) in
        [("limit=1&labelSelector=app=rare", all(&mut (0..2200).step_by(700))), ("limit=1100", all(&mut (0..2200)))]
    {
        let (mut pages, mut next) = (Vec::new(), Some(String::new()));
        while let Some(token) = next {
            let page = server.get(&route("now", &format!("api/v1/pods?{query}&continue={token}"))).await.ok();
            next = page["metadata"]["continue"].as_str().map(str::to_owned);
            pages.push(places(&page));
            if query == "limit=1100" {
                server.append(pod("02:00", "Deleted", &place(2199), "web", "Running")).await;
            }
        }
        assert_eq!(pages.join(" ").trim(), expected, "{query}");
    }
}

#[tokio::test]
async fn an_imported_recording_is_discovered_from_its_objects() {
    let (server, _database) = server_with_night().await;
    let listable = async |path: &str| {
        let list = server.get(&route("now", path)).await.ok();
        let resources = list["resources"].as_array().unwrap().iter().filter(|it| it["verbs"] != json!([]));
        Vec::from_iter(resources.map(|it| it["name"].as_str().unwrap())).join(" ")
    };
    assert_eq!(
        [listable("api/v1").await, listable("apis/example.com/v1").await],
        ["events namespaces pods", "widgets"]
    );
    assert_contains(server.get(&route("now", "apis")).await.text(), "example.com/v1");
    let widgets = table(&server, &route("02:00", "apis/example.com/v1/widgets")).await;
    assert_eq!(widgets["rows"][0]["cells"], json!(["classified", "120m"]));

    // An Event is served in either of its groups.
    let fields =
        json!({"apiVersion": "events.k8s.io/v1", "regarding": {"kind": "Pod", "name": "cart"}, "note": "hello"});
    server.append(version("05:00", "Added", "Event", "shop/newer", fields)).await;
    let list = server.get(&route("now", "api/v1/events?fieldSelector=involvedObject.name=cart")).await.ok();
    assert_eq!([&list["items"][0]["apiVersion"], &list["items"][0]["message"]], ["v1", "hello"]);
    let list = server.get(&route("now", "apis/events.k8s.io/v1/events?fieldSelector=regarding.name=web")).await.ok();
    assert_eq!([&list["items"][0]["apiVersion"], &list["items"][0]["note"]], ["events.k8s.io/v1", "early"]);
}

#[tokio::test]
async fn what_is_not_known_or_not_possible_is_said_as_kubernetes_says_it() {
    let (server, _database) = server_with_night().await;
    server.append(version("05:00", "Added", "Secret", "shop/key", json!({"data": {"a": "redacted"}}))).await;
    for (moment, path, status, warning) in [
        ("00:30", "pods", 200, "the recording of prod begins at 2026-01-01T01:00:00Z"),
        ("00:30", "namespaces/shop/pods/web", 404, "the recording of prod begins"),
        ("now", "services", 200, "no Service was imported into prod"),
        ("now", "namespaces/shop/secrets/key", 200, "Secret key has markers"),
    ] {
        let answer = server.get(&route(moment, &format!("api/v1/{path}"))).await;
        assert_eq!(answer.status, status);
        assert_contains(answer.header("warning").unwrap_or_default(), &format!("299 - \"{warning}"));
    }
    assert_eq!(server.get(&route("02:00", "api/v1/pods")).await.header("warning"), None);

    for (method, path, reason, cause) in [
        (Method::DELETE, route("now", "api/v1/namespaces/shop/pods/web"), "MethodNotAllowed", "cannot be changed"),
        (Method::GET, route("now", "api/v1/namespaces/shop/pods/web/log"), "MethodNotAllowed", "not the logs"),
        (
            Method::POST,
            route("now", "api/v1/namespaces/shop/pods/web/exec"),
            "MethodNotAllowed",
            "exec needs a cluster",
        ),
        (Method::GET, route("now", "api/v1/namespaces/shop/pods/cart"), "NotFound", r#"pods "cart" not found"#),
        (Method::GET, route("now", "api/v1/pods/web"), "NotFound", "not found"),
        (Method::GET, route("now", "api/v1/gadgets"), "NotFound", "could not find"),
        (Method::GET, route("now", "api/v1/pods?fieldSelector=status.phas=Failed"), "BadRequest", "is not one of"),
        (Method::GET, route("now", "api/v1/pods?fieldSelector=spec.nodeName=%00"), "BadRequest", "NUL"),
        (Method::GET, route("now", "api/v1/pods?continue=x"), "BadRequest", "of an earlier answer"),
        (Method::GET, route("now", "api/v1/pods?watch=1&resourceVersion=100"), "Expired", "too old"),
        (Method::GET, route("dawn", "version"), "BadRequest", "the moment: must be"),
        (Method::GET, route("2h,0x", "version"), "BadRequest", "the speed: must be"),
        (Method::GET, "/v1/kubernetes/prd/now/version".to_owned(), "NotFound", "there is no source"),
    ] {
        let answer = Answer::of(server.request(method, &path)).await;
        let status: Value = answer.text().parse().unwrap();
        assert_eq!(
            (&status["kind"], &status["reason"], &status["code"]),
            (&json!("Status"), &json!(reason), &json!(answer.status)),
            "{path}"
        );
        assert_contains(status["message"].as_str().unwrap(), cause);
    }
}

#[tokio::test]
async fn a_watch_follows_the_present_and_keeps_to_its_selector() {
    let (server, _database) = server_with_night().await;
    let path = "api/v1/namespaces/shop/pods?fieldSelector=status.phase=Running";
    let listed = server.get(&route("now", path)).await.ok()["metadata"]["resourceVersion"].take();
    server.append(pod("05:00", "Modified", "shop/web", "web", "Running")).await;
    let from_list = format!("{path}&watch=true&resourceVersion={}", listed.as_str().unwrap());
    let mut watch = Lines::of(server.request(Method::GET, &route("now", &from_list))).await;
    let later = [
        pod("05:01", "Modified", "shop-eu/web", "web", "Running"),
        occurrence("05:01", "web", "05:01", 1),
        pod("05:02", "Modified", "shop/web", "other", "Running"),
        pod("05:03", "Modified", "shop/web", "other", "Failed"),
        pod("05:04", "Modified", "shop/web", "web", "Failed"),
        pod("05:05", "Added", "shop/new", "web", "Running"),
    ];
    server.append(later.concat()).await;
    for expected in ["ADDED web Running", "MODIFIED web Running", "DELETED web Failed", "ADDED new Running"] {
        assert_eq!(change(&mut watch).await, expected);
    }

    // A moment that stands still has its objects, and then nothing.
    let initial = "api/v1/namespaces/shop/pods?watch=true&sendInitialEvents=true&timeoutSeconds=1";
    let mut watch = Lines::of(server.request(Method::GET, &route("01:00", initial))).await;
    assert_eq!([change(&mut watch).await, change(&mut watch).await], ["ADDED cart Running", "ADDED web Pending"]);
    let (rest, is_clean) = watch.rest().await;
    assert!(is_clean && rest.lines().count() == 1 && rest.contains("initial-events-end"), "{rest}");
}

#[tokio::test]
async fn a_watch_plays_history_and_goes_on_from_its_bookmark() {
    let (server, _database) = server_with_night().await;
    let open = async |speed: &str, query: &str| {
        let path =
            route(&format!("{},{speed}", at("01:59")), &format!("api/v1/namespaces/shop/pods?watch=true&{query}"));
        Lines::of(server.request(Method::GET, &path)).await
    };
    let brief = route(&format!("{},600x", at("01:59")), "api/v1/namespaces/shop/pods?watch=true&timeoutSeconds=1");
    assert_eq!(server.get(&brief).await.header("warning"), None);
    // The first change is due after a tenth of a second, and the next only after six.
    let (played, _) = open("600x", "allowWatchBookmarks=true&timeoutSeconds=2").await.rest().await;
    let played = json_lines(&played);
    let types = Vec::from_iter(played.iter().map(|line| line["type"].as_str().unwrap()));
    assert!(
        types == ["ADDED", "ADDED", "MODIFIED", "BOOKMARK"] || types == ["ADDED", "ADDED", "BOOKMARK"],
        "{types:?}"
    );

    let bookmark = played[played.len() - 1]["object"]["metadata"]["resourceVersion"].as_str().unwrap();
    let mut watch = open("100000x", &format!("resourceVersion={bookmark}")).await;
    for expected in &["MODIFIED web Running", "DELETED cart Running", "MODIFIED web Failed"][played.len() - 3..] {
        assert_eq!(change(&mut watch).await, *expected);
    }
}
