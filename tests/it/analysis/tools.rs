//! What analysts' tools need: parameters, plans, a login of their own, a dashboard and a guide.

use rcgen::CertifiedKey;
use rustix::process::Signal;
use url::Url;

use super::*;

#[tokio::test]
async fn a_query_takes_parameters_and_can_be_explained() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    let odd = r"'); \' $2 --";
    server.append(payment(odd, json!({"amount": 5})) + &payment("b", json!({"amount": 1}))).await;
    let ask = async |query: &str, values: Value| {
        server.post("/v1/sql", json!({"Query": query, "Parameters": values}).to_string()).await
    };
    for (query, values, rows) in [
        ("SELECT key FROM events WHERE key = $1", json!([odd]), json!([[odd]])),
        (
            "SELECT count(*) FROM events_between($1, $2) WHERE key = ANY ($3)",
            json!(["2026-01-01", null, [odd, "\"", null]]),
            json!([[1]]),
        ),
        ("SELECT position FROM all_events WHERE payload @> $1 LIMIT $2;", json!([{"amount": 1}, 5]), json!([[2]])),
        ("SELECT '$1', $1::numeric::text", json!([9007199254740993_u64]), json!([["$1", "9007199254740993"]])),
    ] {
        assert_eq!(ask(query, values).await.ok()["Rows"], rows, "{query}");
    }
    assert_eq!(server.run(&["sql", "--format=csv", "-p", "-1", "SELECT $1 + 1 AS n"]).await.ok(), "n\n0\n");

    let plan = ask("-- why?\nexplain analyze SELECT * FROM events WHERE key = $1", json!(["b"])).await.ok();
    assert_eq!(plan["Columns"][0]["Name"], "QUERY PLAN");
    assert_contains(&plan["Rows"].to_string(), "Execution Time");
    let plan = ask("EXPLAIN (FORMAT JSON, COSTS off) (SELECT 1)", json!([])).await.ok();
    assert_eq!(plan["Rows"][0][0][0]["Plan"]["Node Type"], "Result");

    for (query, values, status, cause) in [
        ("SELECT $1::int", json!(["x"]), 400, "invalid input syntax"),
        ("SELECT $1::text", json!(["\0"]), 400, "NUL"),
        ("SELECT 1", json!([1]), 400, "need 0 values, and it has 1"),
        ("EXPLAIN ANALYZE DELETE FROM jobs", json!([]), 400, "only a query that reads"),
        ("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1", json!([]), 400, "only a query that reads"),
        ("EXPLAIN SELECT * FROM objects", json!([]), 403, "permission denied"),
        ("EXPLAIN SELECT 1; SELECT 2", json!([]), 400, "one statement"),
    ] {
        ask(query, values).await.refused(status, cause);
    }
    let wide = ask("SELECT repeat($1, 20000000) FROM generate_series(1, 2)", json!(["x"])).await.ok();
    assert_eq!((&wide["Truncated"], wide["Rows"].as_array().unwrap().len()), (&json!(true), 1));
    server.stop().await;
}

fn login(user: &str, password: &str, port: u16, options: &str) -> Url {
    format!("postgres://{user}:{password}@127.0.0.1:{port}/annals?{options}").parse().unwrap()
}

#[tokio::test]
async fn sql_listen_lets_one_login_read_the_views_and_nothing_else() {
    let (folder, port) = (open_temp_dir(), free_ports());
    let listen = format!("--sql-listen=127.0.0.1:{port}");
    let mut server = Server::in_directory(folder.path(), &[&listen]).await;
    let password = std::fs::read_to_string(folder.path().join("sql.password")).unwrap().trim().to_owned();
    server.append(payment("a", json!({"amount": 5}))).await;
    server.apply(&payments(json!([column("amount", "numeric", "Payload.amount")]))).await.ok();
    until_listed(&server, "views.payments", is_current).await;

    let analyst = TestDatabase::at(login("analyst", &password, port, ""));
    assert_eq!(
        analyst.query("SELECT amount, (SELECT count(*) FROM events_between(NULL, NULL)) FROM views.payments").await,
        "5|2"
    );
    let connection = analyst.connect().await;
    connection.batch_execute("SET default_transaction_read_only = off").await.unwrap();
    for sql in [
        "TABLE annals.objects",
        "DELETE FROM views.payments",
        "CREATE TABLE public.t ()",
        "CREATE TEMPORARY TABLE t ()",
        "SELECT lo_create(0)",
        "SET ROLE annals",
        "BEGIN; LOCK annals.events",
    ] {
        let refusal = connection.batch_execute(sql).await.unwrap_err();
        assert_contains(refusal.as_db_error().unwrap().message(), "permission denied");
    }
    for (user, password) in [("analyst", "wrong"), ("annals", &password), ("annals_sql", &password)] {
        assert!(try_connect(&login(user, password, port, "")).await.is_err(), "{user}");
    }
    run(annals(&["psql", "--data-dir"]).arg(folder.path()).args(["-c", "SELECT 1"]), b"").await.ok();
    assert!(!(server.log() + &server.banner).contains(&password));

    // Without the flag the port is closed again, whichever way the last server ended.
    server.kill().await;
    let mut server = Server::in_directory(folder.path(), &[]).await;
    assert!(try_connect(&analyst.url).await.is_err());
    assert_eq!(server.sql("SELECT amount FROM views.payments").await["Rows"], json!([[5]]));
    server.stop().await;

    let short = format!("--sql-password-file={}", write_file(&folder, "short", "secret"));
    for (flags, cause) in [
        (&["--sql-listen=0.0.0.0:5432"][..], "without TLS"),
        (&[&listen, "--database-url=postgres://localhost/x"], "opens the private Postgres"),
        (&[&listen, &short], "at least 8 characters"),
    ] {
        assert_contains(
            &run(annals(&["serve", "--check"]).env("HOME", folder.path()).args(flags), b"").await.failed(),
            cause,
        );
    }
}

#[tokio::test]
async fn sql_listen_has_the_servers_certificate_and_follows_its_renewal() {
    let (folder, port) = (open_temp_dir(), free_ports());
    let renew = |name: &str| {
        let CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        write_file(&folder, "cert.pem", &cert.pem());
        write_file(&folder, "key.pem", &signing_key.serialize_pem());
        login(
            "analyst",
            "pass%20word",
            port,
            &format!("sslmode=verify-full&sslrootcert={}", write_file(&folder, name, &cert.pem())),
        )
    };
    let old = renew("old");
    write_file(&folder, "password", "\u{feff}pass word\r\n");
    let settings = format!(
        "tls_cert = 'cert.pem'\ntls_key = 'key.pem'\nsql_listen = '127.0.0.1:{port}'\nsql_password_file = 'password'"
    );
    let config = write_file(&folder, "annals.toml", &settings);
    let mut server = Server::in_directory(&folder.path().join("data"), &["--config", &config]).await;
    assert_eq!(TestDatabase::at(old).query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await, "t");
    let new = renew("new");
    server.signal(Signal::HUP);
    until("Postgres has the new certificate", async || try_connect(&new).await.is_ok()).await;
    server.stop().await;
}

/// A query of the dashboard as Grafana sends it, for a day and all sources.
fn expand(query: &str) -> String {
    let macros = [
        ("$__timeFrom()", "'2026-12-25T00:00:00Z'"),
        ("$__timeTo()", "'2026-12-26T00:00:00Z'"),
        ("$__timeFilter(time)", "time BETWEEN '2026-12-25T00:00:00Z' AND '2026-12-26T00:00:00Z'"),
        ("$__timeGroupAlias(time, $__interval)", r#"floor(extract(epoch from time)/60)*60 AS "time""#),
        ("${source:sqlstring}", "'demo','cluster'"),
    ];
    macros.iter().fold(query.to_owned(), |query, (name, text)| query.replace(name, text))
}

#[tokio::test]
async fn each_query_of_the_grafana_dashboard_finds_rows() {
    let (folder, port) = (open_temp_dir(), free_ports());
    let password = format!("--sql-password-file={}", write_file(&folder, "password", "a-password"));
    let mut server =
        Server::in_directory(&folder.path().join("data"), &[&format!("--sql-listen=127.0.0.1:{port}"), &password])
            .await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let status = json!({"containerStatuses": [{"name": "c", "restartCount": 2}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "n", "uid": "u"}, "status": status});
    let gap = json!({"FromIndex": 1, "Since": "2026-12-25T04:00:00Z", "Reason": "away"});
    let more = json!([{"Topic": "Pod", "Type": "Added", "Key": "p", "Namespace": "n", "Time": "2026-12-25T05:00:00Z", "Payload": pod},
                      {"Topic": "Source", "Type": "PossibleGap", "Key": "cluster", "Time": "2026-12-25T05:00:00Z", "Payload": gap}]);
    server.post("/v1/events?source=cluster", more.to_string()).await.ok();
    TestDatabase::in_directory(&folder.path().join("data")).until_projected().await;

    let dashboard: Value = include_str!("../../../deploy/grafana-dashboard.json").parse().unwrap();
    let list = |pointer| dashboard.pointer(pointer).unwrap().as_array().unwrap();
    let panels = list("/panels").iter().flat_map(|panel| panel["targets"].as_array().unwrap()).map(|it| &it["rawSql"]);
    let annotations = list("/annotations/list").iter().map(|it| &it["target"]["rawSql"]);
    let variables = list("/templating/list").iter().filter(|it| it["type"] == "query").map(|it| &it["query"]);
    let queries =
        Vec::from_iter(panels.chain(annotations).chain(variables).map(|query| expand(query.as_str().unwrap())));
    assert_eq!(queries.len(), 8);
    let analyst = TestDatabase::at(login("analyst", "a-password", port, ""));
    for query in queries {
        assert_ne!(analyst.query(&query).await, "", "{query}");
    }
    server.stop().await;
}

#[tokio::test]
async fn the_guide_to_own_events_is_as_printed() {
    let folder = open_temp_dir();
    let mut server = Server::as_a_reader_has_it(folder.path()).await;
    assert_eq!(server.check_page(include_str!("../../../docs/guides/own-events.md")).await, 6);
    server.stop().await;
}
