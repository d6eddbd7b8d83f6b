//! Work that must not grow with what is stored.

use reqwest::Method;
use serde_json::{Value, json};

use super::rights::{bind, login, with_login};
use crate::support::*;

/// How many rows and index entries of the objects have been read so far. A session reports that when it ends, so
/// the servers must have stopped.
async fn rows_read(database: &TestDatabase) -> u64 {
    let others = "SELECT count(*) FROM pg_stat_activity
                  WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    until("all sessions have ended", async || database.query(others).await == "0").await;
    let sql = "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
               FROM pg_stat_user_tables t WHERE relid = 'annals.objects'::regclass";
    database.query(sql).await.parse().unwrap()
}

/// Stores ConfigMaps with the numbers 1 to `count`. The last has the label `last`. `namespace` is SQL over `n`.
async fn fill(database: &TestDatabase, count: usize, namespace: &str) {
    let sql = format!(
        "INSERT INTO annals.objects
         SELECT 'Resource/ConfigMap', namespace, name, 1, 1, 1, json_build_object(
             'apiVersion', 'v1', 'kind', 'ConfigMap', 'metadata', json_build_object(
                 'name', name, 'namespace', namespace,
                 'labels', json_build_object('app', 'web', CASE n WHEN {count} THEN 'last' ELSE 'other' END, '')))
         FROM generate_series(1, {count}) n, lpad(n::text, 6, '0') name, concat({namespace}) namespace;
         ANALYZE annals.objects"
    );
    database.execute(&sql).await;
}

/// Follows `Next` to the end. Returns each item as `KIND NAMESPACE/NAME`, and the number of pages.
async fn list(server: &Server, query: &str) -> (Vec<String>, usize) {
    let mut names = Vec::new();
    let mut next = String::new();
    for pages in 1.. {
        let page = server.get(&format!("/v1/resources?{query}{next}")).await.ok();
        let name = |it: &Value| format!("{} {}/{}", it["kind"], it["metadata"]["namespace"], it["metadata"]["name"]);
        names.extend(page["Items"].as_array().unwrap().iter().map(|item| name(item).replace('"', "")));
        match page["Next"].as_str() {
            Some(cursor) => next = format!("&next={cursor}"),
            None => return (names, pages),
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_page_of_resources_reads_no_more_rows_when_there_are_more() {
    let (mut server, database) = Server::fresh().await;
    server.stop().await;
    fill(&database, 40_000, "'n', n / 10000").await;

    let mut before = rows_read(&database).await;
    for (query, items, most_rows) in [
        ("", 1000, 1200),
        ("kind=ConfigMap&namespace=n2", 1000, 1200),
        ("namespace=n4", 1, 200),
        ("name=020000", 1, 200),
        ("labels=last", 0, 10_200),
        ("labels=!app", 0, 10_200),
    ] {
        let mut server = Server::on(&database.url, &[]).await;
        assert_eq!(server.get(&format!("/v1/resources?{query}")).await.ok()["Items"].as_array().unwrap().len(), items);
        server.stop().await;
        let read = rows_read(&database).await - before;
        assert!((items as u64..most_rows).contains(&read), "{query}: {read} rows");
        before += read;
    }

    let mut server = Server::on(&database.url, &[]).await;
    assert_eq!(list(&server, "labels=last").await, (vec!["ConfigMap n4/040000".to_owned()], 5));
    let (names, pages) = list(&server, "").await;
    assert!(names.is_sorted_by(|a, b| a < b));
    assert_eq!((names.len(), pages), (40_000, 41));
    server.stop().await;
    let read = rows_read(&database).await - before;
    assert!(read < 2 * 45_000, "{read} rows for two listings");
}

#[tokio::test]
async fn pages_leave_out_nothing_and_name_nothing_hidden() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    fill(&database, 24_000, "CASE WHEN n <= 1500 THEN 'many-' || n WHEN n <= 12000 THEN 'open' ELSE 'secret' END")
        .await;
    // Three of these fill a step of the scan, and ten a page.
    for number in 0..12 {
        let metadata = json!({"namespace": (["open", "secret"][number / 11]), "name": format!("{number:06}")});
        let large = json!({"apiVersion": "v1", "kind": "Large", "metadata": metadata, "text": "x".repeat(900_000)});
        server.post("/v1/resources", large.to_string()).await.ok();
    }
    for (query, count) in [("namespace=open", 10_511), ("kind=Large", 12), ("name=000007", 2), ("kind=Absent", 0)] {
        let (names, _) = list(&server, query).await;
        assert!(names.len() == count && names.is_sorted_by(|a, b| a < b), "{query}: {}", names.len());
    }

    server.token =
        server.token_with(r#"namespace "*" { policy = "read" } namespace "secret" { policy = "deny" }"#).await;
    assert_eq!(list(&server, "kind=ConfigMap").await.0.len(), 12_000);
    assert_eq!(list(&server, "labels=last").await, (Vec::new(), 2));
    let next = server.get("/v1/resources?labels=last").await.ok()["Next"].take();
    assert_contains(&String::from_utf8(hex::decode(next.as_str().unwrap()).unwrap()).unwrap(), "\"open\"");
}

async fn issue(server: &Server) -> Value {
    server.post("/v1/acl/token", r#"{"Type":"management"}"#).await.ok()
}

async fn status_for(server: &Server, token: &Value) -> u16 {
    Answer::of(server.request_as(token["SecretID"].as_str().unwrap(), Method::GET, "/v1/status")).await.status
}

async fn revoke(server: &Server, token: &Value) {
    assert_eq!(server.delete(&format!("/v1/acl/token/{}", token["AccessorID"].as_str().unwrap())).await.status, 200);
}

#[tokio::test]
async fn an_acl_change_or_a_login_reads_only_what_changed_on_every_server() {
    const TOKENS: u64 = 5000;
    let database = TestDatabase::new().await;
    let issuer = Issuer::generate();
    let mut first = with_login(&database, &issuer).await;
    bind(&first, "", "management", "").await;
    first.stop().await;
    let copies = format!(
        "INSERT INTO annals.objects
         SELECT kind, '', id, 1, 1, 1, jsonb_set(value::jsonb, '{{AccessorID}}', to_jsonb(id)), sha256(id::bytea)
         FROM annals.objects, (SELECT gen_random_uuid()::text AS id FROM generate_series(1, {TOKENS})) ids
         WHERE kind = 'ACLToken';
         ANALYZE annals.objects"
    );
    database.execute(&copies).await;
    let before = rows_read(&database).await;

    let mut servers =
        [Server::listed(&database.url, &["--acl"]).await, Server::listed(&database.url, &["--acl"]).await];
    servers.iter_mut().for_each(|server| server.token.clone_from(&first.token));
    let [a, b] = &servers;
    for _ in 0..5 {
        let token = login(a, &issuer, json!({})).await.ok();
        assert_eq!(status_for(b, &token).await, 200);
        revoke(b, &token).await;
        assert_eq!(status_for(a, &token).await, 403);
        a.token_with("node { policy = \"read\" }").await;
    }
    assert_eq!(b.get("/v1/acl/policies").await.ok().as_array().unwrap().len(), 5);
    for server in &mut servers {
        server.stop().await;
    }
    // Each server has read all tokens once.
    let read = rows_read(&database).await - before;
    assert!((2 * TOKENS..3 * TOKENS).contains(&read), "{read} rows");
}

#[tokio::test]
async fn a_server_that_follows_the_changes_agrees_with_one_that_has_just_started() {
    let database = TestDatabase::new().await;
    let issuer = Issuer::generate();
    let writer = with_login(&database, &issuer).await;
    let start = async || {
        let mut server = Server::on(&database.url, &["--acl"]).await;
        server.token.clone_from(&writer.token);
        server
    };
    let follower = start().await;
    let token = issue(&writer).await;
    writer.post("/v1/acl/policy/p", r#"{"Name":"p"}"#).await;
    let role = writer.post("/v1/acl/role", r#"{"Name":"old","Policies":[{"Name":"p"}]}"#).await.ok();
    bind(&writer, "", "role", "new").await;
    follower.get("/v1/acl/role/name/old").await.ok();

    let renamed = json!({"ID": role["ID"], "Name": "new", "Policies": [{"Name": "p"}]});
    writer.post("/v1/acl/role", renamed.to_string()).await.ok();
    assert_eq!(follower.get("/v1/acl/role/name/old").await.status, 404);
    assert_eq!(login(&follower, &issuer, json!({})).await.ok()["Roles"][0]["Name"], "new");
    writer.delete("/v1/acl/auth-method/sso").await;
    assert_eq!(status_for(&follower, &token).await, 200);

    // Retention takes the event of this revocation before the follower has seen it, and leaves a later one.
    revoke(&writer, &token).await;
    let floor = position(writer.replay("").await.last().unwrap());
    issue(&writer).await;
    writer.complete(&format!("log prune -o through={floor}")).await;
    assert_eq!(status_for(&follower, &token).await, 403);

    let fresh = start().await;
    for list in ["tokens", "policies", "roles", "auth-methods", "binding-rules"] {
        let path = format!("/v1/acl/{list}");
        let answers = [follower.get(&path).await, fresh.get(&path).await];
        let [followed, read] = answers.each_ref().map(|answer| (answer.ok(), answer.header("x-nomad-index")));
        assert_eq!(followed, read);
    }
}

#[tokio::test]
async fn a_token_that_a_failover_has_lost_is_refused() {
    let mut pair = Pair::start(Replication::Asynchronous).await;
    let url = any_of([&pair.standby.database.url, &pair.primary.database.url]);
    let a = Server::guarded(&url).await;
    let b = Server::on(&url, &["--acl"]).await;
    pair.until_replayed().await;
    pair.standby.stop();
    let lost = issue(&a).await;
    assert_eq!(status_for(&b, &lost).await, 200);
    let term = pair.primary.database.query("SELECT term FROM annals.lease").await;

    // The new log passes the lost position before the other server looks. Even the term may be the same.
    pair.fail_over().await;
    until("the server writes again", async || a.post("/v1/events", event("a")).await.status == 200).await;
    let later = [issue(&a).await, issue(&a).await];
    pair.primary.database.execute(&format!("UPDATE annals.lease SET term = {term}")).await;
    until("the other server answers", async || status_for(&b, &later[1]).await == 200).await;
    assert_eq!([status_for(&b, &lost).await, status_for(&b, &later[0]).await], [403, 200]);
}

#[tokio::test]
async fn a_list_of_acl_objects_is_paged_within_its_prefix_and_what_the_token_holds() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    for name in ["a", "b-1", "b-2", "b-3", "c"] {
        server.post(&format!("/v1/acl/policy/{name}"), json!({"Name": name}).to_string()).await;
    }
    let page = async |server: &Server, query: &str| {
        let answer = server.get(&format!("/v1/acl/policies?{query}")).await;
        let policies = answer.ok();
        let names = Vec::from_iter(policies.as_array().unwrap().iter().map(|it| it["Name"].as_str().unwrap()));
        format!("{}, then {}", names.join(" "), answer.header("x-nomad-nexttoken").unwrap_or("none"))
    };
    assert_eq!(page(&server, "prefix=b&per_page=2").await, "b-1 b-2, then b-3");
    assert_eq!(page(&server, "prefix=b&per_page=2&next_token=b-3").await, "b-3, then none");
    assert_eq!(page(&server, "prefix=b&next_token=c").await, ", then none");

    let token = json!({"Type": "client", "Policies": ["c", "b-3", "b-1", "b-0", "a"]});
    server.token = server.post("/v1/acl/token", token.to_string()).await.ok()["SecretID"].as_str().unwrap().to_owned();
    assert_eq!(page(&server, "prefix=b&per_page=1").await, "b-1, then b-3");
    assert_eq!(page(&server, "next_token=b-2").await, "b-3 c, then none");
}
