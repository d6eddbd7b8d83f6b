//! Resources of the kind View.

use super::*;

fn amount() -> Value {
    column("amount", "numeric", "Payload.amount")
}

#[tokio::test]
async fn a_view_types_its_columns_counts_what_does_not_fit_and_stays_current() {
    let folder = open_temp_dir();
    let mut server = Server::in_directory(folder.path(), &[]).await;
    let good =
        json!({"amount": "12.50", "card": {"country": "DE"}, "at": 1_798_174_800, "tags": ["a"], "unit price": 1.5});
    let bad = json!({"amount": {}, "card": {"country": "x".repeat(3000)}, "at": "yesterday", "tags": "a"});
    server.append(payment("good", good) + &payment("bad", bad) + &event("other")).await;
    let mut country = column("country", "text", "Payload.card.country");
    country["index"] = true.into();
    let columns = json!([
        amount(),
        country,
        column("at", "timestamptz", "Payload.at"),
        column("tags", "text[]", "Payload.tags"),
        column("price", "double precision", r#"Payload["unit price"]"#),
        column("source", "text", "Source"),
    ]);
    server.apply(&payments(columns)).await.ok();
    server.append(payment("later", json!({"amount": true}))).await;
    until_listed(&server, "views.payments", is_current).await;

    let answer = server
        .sql("SELECT key, amount::text, country, at, tags, price, source FROM views.payments ORDER BY position")
        .await;
    let expected = json!([
        ["good", "12.50", "DE", "2026-12-25T05:00:00+00:00", ["a"], 1.5, "local"],
        ["bad", null, null, null, null, null, "local"],
        ["later", null, null, null, null, null, "local"],
    ]);
    assert_eq!(answer["Rows"], expected);
    assert_contains(&warnings(&answer), "values of the wrong type");
    let list = server.run(&["view", "list"]).await.ok();
    assert_contains(&list, "amount is NULL for 2 values of the wrong type, the last at position 5");
    assert_contains(&list, "country is NULL for 1 value");

    server.run(&["delete", "View", "payments"]).await.ok();
    until_listed(&server, "views.payments", Value::is_null).await;
    server.post("/v1/sql", r#"{"Query":"TABLE views.payments"}"#).await.refused(400, "does not exist");
    assert_eq!(TestDatabase::in_directory(folder.path()).declared_tables().await, 0);
    server.stop().await;
}

#[tokio::test]
async fn an_edit_fills_beside_the_old_table_which_stays_current_through_a_kill() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    let database = &shelved.database;
    server.append(payment("old", json!({"amount": 1, "fee": 2}))).await;
    server.apply(&payments(json!([amount()]))).await.ok();
    server.complete("log prune -p disk -o through=3").await;
    until_listed(&server, "views.payments", is_current).await;
    database
        .execute("CREATE VIEW mine AS SELECT sum(amount) FROM views.payments; GRANT SELECT ON views.payments TO PUBLIC")
        .await;
    let rows = async || {
        database
            .query("SELECT to_jsonb(p) - '{position,ord,time}'::text[] FROM views.payments p ORDER BY position")
            .await
    };

    // Without the archive's file, the new table cannot fill.
    let file = files_in(&shelved.root()).pop().unwrap();
    let hidden = shelved.folder.path().join("hidden");
    std::fs::rename(&file, &hidden).unwrap();
    let fee = column("fee", "integer", "Payload.fee");
    server.kill().await;
    server = shelved.server(&[]).await;
    assert_contains(&server.apply(&payments(json!([amount(), fee]))).await.stderr, "views.payments is being filled");
    server.append(payment("new", json!({"amount": 3, "fee": 4}))).await;
    until_listed(&server, "views.payments", |it| it["Lag"] == 0 && it["Rebuild"]["Error"].is_string()).await;
    assert_eq!(rows().await, "{\"key\": \"old\", \"amount\": 1}\n{\"key\": \"new\", \"amount\": 3}");
    assert_contains(
        &server.run(&["view", "rebuild", "views.payments", "--cancel"]).await.failed(),
        "apply the earlier",
    );

    server.kill().await;
    std::fs::rename(&hidden, &file).unwrap();
    let server = shelved.server(&[]).await;
    until_listed(&server, "views.payments", is_current).await;
    assert_eq!(database.query("SELECT sum(fee), (TABLE mine) FROM views.payments").await, "6|4");

    // Other edits need the user's own view out of the way.
    server.apply(&payments(json!([fee]))).await.ok();
    let listed = until_listed(&server, "views.payments", |it| it["Rebuild"]["Error"].is_string()).await;
    assert_contains(listed["Rebuild"]["Error"].as_str().unwrap(), "view mine depends on view views.payments");
    database.execute("DROP VIEW mine").await;
    until_listed(&server, "views.payments", is_current).await;
    assert_eq!(rows().await, "{\"fee\": 2, \"key\": \"old\"}\n{\"fee\": 4, \"key\": \"new\"}");
    assert_eq!(database.query("SELECT has_table_privilege('public', 'views.payments', 'SELECT')").await, "t");
    server.run(&["view", "rebuild", "views.payments"]).await.ok();
    assert_eq!(
        (database.declared_tables().await, &*database.query("SELECT sum(fee) FROM views.payments").await),
        (1, "6")
    );
}

#[tokio::test]
async fn a_view_comes_back_after_a_dump_that_left_its_schema_out() {
    let (server, shelved) = Shelved::start(&[]).await;
    let database = &shelved.database;
    server.append(payment("old", json!({"amount": 1}))).await;
    server.apply(&payments(json!([amount()]))).await.ok();
    until_listed(&server, "views.payments", is_current).await;

    database.execute("DROP SCHEMA views CASCADE").await;
    server.append(payment("new", json!({"amount": 2}))).await;
    until("the View is back", async || database.query("SELECT to_regclass('views.payments') IS NULL").await == "f")
        .await;
    until_listed(&server, "views.payments", is_current).await;
    assert_eq!(database.query("SELECT sum(amount) FROM views.payments").await, "3");
}

#[tokio::test]
async fn a_view_follows_a_log_that_a_restore_has_replaced() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.append(payment("gone", json!({"amount": 1}))).await;
    server.apply(&payments(json!([amount()]))).await.ok();
    server.complete("log prune -o through=2").await;
    server.append(payment("saved", json!({"amount": 2}))).await;
    let path = write_file(&shelved.folder, "a.snap", "");
    server.run(&["snapshot", "save", &path]).await.ok();
    server.append(payment("undone", json!({"amount": 3}))).await;
    shelved.database.until_projected().await;
    server
        .run(&["snapshot", "restore", &path, "--replace", "--database-url", shelved.database.url.as_str()])
        .await
        .ok();
    server.append(payment("new", json!({"amount": 4}))).await;
    shelved.database.until_projected().await;
    assert_eq!(shelved.database.query("SELECT key FROM views.payments ORDER BY position").await, "saved\nnew");
}

#[tokio::test]
async fn names_and_paths_stay_text_and_a_bad_manifest_is_refused() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &[r#"--view-schema=my "views"; --"#]).await;
    let odd = r#"x"; DROP TABLE annals.turn; -- '\ $1 annals.projected_jobs"#;
    server.append(payment("a", json!({odd: 7}))).await;
    let query = "topic=Payment&filter=Key != `'; --`";
    server.apply(&view("a-b.c", query, json!([column(odd, "bigint", &format!("Payload[{}]", json!(odd)))]))).await.ok();
    until_listed(&server, r#"my "views"; --.a-b.c"#, is_current).await;
    let row: Value = database.query(r#"SELECT to_json(v) FROM "my ""views""; --"."a-b.c" v"#).await.parse().unwrap();
    assert_eq!(row[odd], 7);

    for (manifest, cause) in [
        (payments(json!([])), "from 1 to 100 columns"),
        (payments(json!([amount(), amount()])), r#"spec.columns[1].name: "amount" is given twice"#),
        (payments(json!([column("time", "text", "Key")])), "every View has a column"),
        (payments(json!([column(&"n".repeat(64), "text", "Key")])), "63 bytes"),
        (payments(json!([column("n", "text); DROP", "Key")])), "spec.columns[0].type: unknown variant"),
        (payments(json!([column("n", "text", "amount")])), "is not a field of an event"),
        (payments(json!([column("n", "text", "Payload.unit price")])), r#"Payload["unit price"]"#),
        (view("v", "since=1h", json!([amount()])), "spec.query"),
        (view(&"v".repeat(64), "", json!([amount()])), "metadata.name"),
        (
            payments(json!([amount()])).replace(r#""name":"payments""#, r#""name":"v","namespace":"n""#),
            "metadata.namespace",
        ),
    ] {
        assert_contains(&server.apply(&manifest).await.failed(), cause);
    }
    let many = Vec::from_iter((0..32).map(|number| view(&format!("v{number}"), "", json!([amount()]))));
    assert_contains(&server.apply(&many.join("\n")).await.failed(), "at most 32 Views");
}

#[tokio::test]
async fn a_schema_that_cannot_be_had_is_named_with_the_way_out() {
    let cluster = OwnCluster::start().await;
    let database = &cluster.database;
    database.execute("CREATE ROLE server LOGIN; CREATE SCHEMA annals AUTHORIZATION server").await;
    let url = database.url.as_str().replace("annals@", "server@").parse().unwrap();
    let (server, manifest) = (Server::on(&url, &[]).await, payments(json!([amount()])));
    let refusal = server.apply(&manifest).await.failed();
    assert_contains(
        &refusal,
        r#"CREATE SCHEMA "views" AUTHORIZATION server, or name another schema with --view-schema"#,
    );

    for theirs in ["CREATE SCHEMA views", "ALTER SCHEMA views OWNER TO server; CREATE TABLE views.theirs ()"] {
        database.execute(theirs).await;
        assert_contains(&server.apply(&manifest).await.failed(), "is somebody else's");
    }
    database.execute("DROP TABLE views.theirs").await;
    server.apply(&manifest).await.ok();
    until_listed(&server, "views.payments", is_current).await;
    database.execute("CREATE TABLE views.theirs ()").await;
    assert_contains(
        &server.apply(&view("theirs", "", json!([amount()]))).await.failed(),
        "exists in Postgres, and is no View",
    );
}

#[tokio::test]
async fn a_view_needs_management_and_one_that_a_release_stored_waits_to_be_applied_again() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    let (manifest, management) = (payments(json!([amount()])), server.token.clone());
    // Release 0.1.0 took any status, and chose the uid itself.
    server.apply(&manifest.replace("annals/v1", "example/v1")).await.ok();
    server.stop().await;
    database.replace_in_objects("example/v1", "annals/v1").await;
    let mut server = Server::listed(&database.url, &["--acl"]).await;
    server.token = management.clone();
    server.apply(&view("other", "", json!([amount()]))).await.ok();
    until_listed(&server, "views.other", is_current).await;
    assert_eq!(until_listed(&server, "views.payments", Value::is_object).await["Inactive"], true);
    assert_contains(&server.run(&["view", "list"]).await.ok(), "apply it again");
    assert_eq!(database.declared_tables().await, 1);

    server.token = server.token_with(r#"namespace "*" { policy = "write" }"#).await;
    assert_contains(&server.apply(&manifest).await.failed(), "needs a management token");
    server.token = management;
    assert_contains(&server.apply(&manifest).await.ok(), "modified");
    until_listed(&server, "views.payments", is_current).await;
    assert_contains(&server.apply(&manifest).await.ok(), "unchanged");
}

#[tokio::test]
async fn a_suggested_view_applies_as_it_is_printed() {
    let (server, database) = Server::fresh().await;
    assert_contains(&server.run(&["view", "suggest", "--topic=Payment"]).await.failed(), "there is no event");
    let fields = json!({"amount": 1, "zip": "01234", "createdAt": 1_798_174_800, "id": 1_798_174_800, "key": true,
                        "a: b\n#": {"no": [1]}, "items": [{"n": 1}], "unit.price": 1, "unit_price": 2});
    server.append(payment("a", fields) + &payment("b", json!({"amount": 1.5, "zip": null}))).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    for topic in ["Payment", "Allocation"] {
        server.apply(&server.run(&["view", "suggest", "--topic", topic]).await.ok()).await.ok();
        let listed = until_listed(&server, &format!("views.{}", topic.to_lowercase()), is_current).await;
        assert_eq!((&listed["WrongTypes"], &listed["SetAside"]), (&json!([]), &json!(0)));
    }
    let sql = "SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attname) FROM pg_attribute
               WHERE attrelid = 'views.payment'::regclass AND attnum > 4";
    let expected = "a_b_no text[], amount numeric, created_at timestamp with time zone, id bigint, items jsonb, \
                    payload_key boolean, unit_price bigint, unit_price_2 bigint, zip text";
    assert_eq!(database.query(sql).await, expected);
    assert_eq!(database.query("SELECT count(job_id), count(DISTINCT key) FROM views.allocation").await, "429|74");
}
