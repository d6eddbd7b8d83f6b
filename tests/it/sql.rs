//! `POST /v1/sql`, `annals sql` and `annals psql`.

use serde_json::{Value, json};

use crate::support::*;

async fn ask(server: &Server, question: Value) -> Answer {
    server.post("/v1/sql", question.to_string()).await
}

#[tokio::test]
async fn answers_keep_their_types_in_every_format() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    let query = r#"SELECT 9007199254740993 AS n, -1.50 AS n, true AS b, NULL::text AS nothing, ARRAY['a', 'b'] AS list,
                          '{"k": [1]}'::jsonb AS j, timestamptz '2026-12-25 06:00+01' AS t, '=1+1' AS "@f", E'a\n\033[0m' AS s; -- done"#;
    let answer = ask(&server, json!({"Query": query})).await;
    assert_contains(
        answer.text(),
        r#""Rows":[[9007199254740993,-1.50,true,null,["a","b"],{"k":[1]},"2026-12-25T05:00:00+00:00","=1+1","#,
    );
    let kinds: Vec<_> =
        answer.ok()["Columns"].as_array().unwrap().iter().map(|column| column["Type"].clone()).collect();
    assert_eq!(kinds, ["int8", "numeric", "bool", "text", "text[]", "jsonb", "timestamptz", "text", "text"]);

    let print = async |format| server.run(&["sql", "--format", format, query]).await.ok();
    assert!(print("json").await.starts_with("[\n{\"n\":9007199254740993,\"n_2\":-1.50,\"b\":true,\"nothing\":null,"));
    let csv = "n,n,b,nothing,list,j,t,'@f,s\n9007199254740993,-1.50,true,,\"[\"\"a\"\",\"\"b\"\"]\",\"{\"\"k\"\":[1]}\",2026-12-25T05:00:00+00:00,'=1+1,\"a\n\x1b[0m\"\n";
    assert_eq!(print("csv").await, csv);
    assert_eq!(ask(&server, json!({"Query": query, "Format": "csv"})).await.text(), csv);
    assert_contains(&print("table").await, r"=1+1  a\n\u{1b}[0m");
    for query in
        ["SELECT", "VALUES (';')", "SELECT ';--'", "TABLE jobs;;", "WITH a AS (SELECT 1) SELECT * FROM a -- end"]
    {
        server.run(&["sql", "--format=csv", query]).await.ok();
    }
    server.stop().await;
}

#[tokio::test]
async fn a_query_can_only_read_the_views_within_its_limits() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &["--sql-timeout=1h"]).await;
    server.append(event("a")).await;
    for (query, status, cause) in [
        ("SELECT * FROM annals.objects", 403, "permission denied for table objects"),
        ("SELECT * FROM log", 403, "permission denied"),
        ("SELECT set_config('role', 'annals', true)", 403, "permission denied"),
        ("SELECT * FROM events FOR UPDATE", 403, "can only read the views"),
        ("DELETE FROM jobs", 400, "only a query that reads"),
        ("WITH gone AS (DELETE FROM jobs RETURNING id) SELECT * FROM gone", 400, "only a query that reads"),
        ("SET statement_timeout = 0", 400, "only a query that reads"),
        ("SELECT 1; SELECT 2", 400, "one statement at a time"),
        ("SELECT 1) a, (SELECT 2", 400, "syntax error"),
        ("SELECT $1::int", 400, "parameters"),
        ("SELECT 1,\n  kei FROM events", 400, r#"line 2: column \"kei\" does not exist. Perhaps"#),
        ("SELECT 1 / 0", 400, "division by zero"),
        (" ", 400, "must be one SQL query"),
    ] {
        ask(&server, json!({"Query": query})).await.refused(status, cause);
    }
    let endless = "SELECT set_config('statement_timeout', '0', false), pg_sleep(600)";
    ask(&server, json!({"Query": endless, "Timeout": "200ms"})).await.refused(400, "time limit of 200ms");
    ask(&server, json!({"Sql": "SELECT 1"})).await.refused(400, "unknown field `Sql`");

    // A query ends with its asker.
    let sleeping = async |count: &str| {
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        until("the query is counted", async || server.run(&["sql", "--format=csv", sql]).await.ok().ends_with(count))
            .await;
    };
    let asker = server.command(&["sql", "SELECT pg_sleep(600)"]).spawn().unwrap();
    sleeping("\n1\n").await;
    drop(asker);
    sleeping("\n0\n").await;

    let cut = server.run(&["sql", "--format=csv", "--limit=2", "SELECT generate_series(1, 3) AS n"]).await;
    assert_contains(&cut.stderr, "cut after 2 rows");
    assert_eq!(cut.ok(), "n\n1\n2\n");
    assert_eq!(
        ask(&server, json!({"Query": "SELECT generate_series(1, 2)", "Limit": 2})).await.ok()["Truncated"],
        false
    );
    let wide = ask(&server, json!({"Query": "SELECT repeat('x', 40000000)"})).await;
    assert_eq!((wide.header("annals-truncated"), &wide.ok()["Rows"]), (Some("true"), &json!([])));
    server.stop().await;
}

#[tokio::test]
async fn on_another_database_it_needs_a_login_without_rights() {
    let cluster = OwnCluster::start().await;
    let (url, question) = (&cluster.database.url, json!({"Query": "SELECT count(*) FROM events, jobs"}));
    ask(&Server::on(url, &[]).await, question.clone()).await.refused(403, "--sql-database-url");

    let as_role = |role: &str| format!("--sql-database-url={}", url.as_str().replace("annals@", &format!("{role}@")));
    cluster
        .database
        .execute("CREATE ROLE \"Reader\" LOGIN; CREATE ROLE heir LOGIN NOINHERIT IN ROLE pg_read_all_data")
        .await;
    for role in ["annals", "heir"] {
        let mut serve = annals(&["serve", "--listen=127.0.0.1:0", "--database-url", url.as_str(), &as_role(role)]);
        assert_contains(&run(&mut serve, b"").await.failed(), "can reach more than the views");
    }
    assert_eq!(ask(&Server::on(url, &[&as_role("Reader")]).await, question).await.ok()["Rows"], json!([[0]]));
}

#[tokio::test]
async fn psql_opens_the_private_postgres() {
    let folder = open_temp_dir();
    let directory = folder.path().join("too-long-for-a-socket-".repeat(5));
    let psql =
        async |arguments: &[&str]| run(annals(&["psql"]).env("ANNALS_DATA_DIR", &directory).args(arguments), b"").await;
    assert_contains(&psql(&[]).await.failed(), "start `annals serve`");

    let mut server = Server::in_directory(&directory, &[]).await;
    server.append(event("a")).await;
    assert_eq!(psql(&["-Atc", "SELECT current_user, key FROM events"]).await.ok(), "annals_sql|a\n");
    assert_eq!(psql(&["--owner", "-Atc", "SELECT count(*) FROM objects"]).await.ok(), "0\n");
    server.stop().await;
}
