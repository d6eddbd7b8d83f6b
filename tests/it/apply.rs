//! `annals apply`, `delete`, `get` and `describe` on manifests.

use crate::support::*;

fn manifest(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  v: {value}\n")
}

#[tokio::test]
async fn takes_files_folders_and_standard_input_in_every_form() {
    let ((server, _database), folder) = (Server::fresh().await, open_temp_dir());
    let json = |name: &str| format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"{name}"}}}}"#);
    for inner in ["inner", ".git"] {
        std::fs::create_dir(folder.path().join(inner)).unwrap();
    }
    write_file(
        &folder,
        "a.yaml",
        &format!("---\n# nothing\n---\n{}---\n{}---\n", manifest("a", "on"), manifest("b", "0644")),
    );
    write_file(&folder, "b.JSON", &format!("{}\n[{}]", json("c"), json("d")));
    write_file(&folder, "inner/c.yml", &format!("kind: List\nmetadata: {{name: all}}\nitems:\n- {}\n", json("e")));
    write_file(&folder, "notes.txt", "no manifest");
    write_file(&folder, ".git/x.yaml", "no manifest");
    let flow = b"{apiVersion: v1, kind: AllowList, metadata: {name: f, namespace: own}, items: [1]}";
    let printed =
        run(&mut server.command(&["apply", "-n", "shop", "-f", folder.path().to_str().unwrap(), "-f", "-"]), flow)
            .await
            .ok();
    let expected: String = "abcde".chars().map(|name| format!("ConfigMap shop/{name} created\n")).collect();
    assert_eq!(printed, expected + "AllowList own/f created\n");
    assert_eq!(server.get("/v1/resources/shop/ConfigMap/a").await.ok()["data"]["v"], "on");
    assert_eq!(server.get("/v1/resources/shop/ConfigMap/b").await.ok()["data"]["v"], 0o644);

    let changed = manifest("a", "off").replace("\ndata:", "\n  labels: {app: web}\ndata:");
    let apply = async |flags: &[&str]| {
        run(server.command(&["apply", "-n", "shop", "-f", "-"]).args(flags), changed.as_bytes()).await.ok()
    };
    assert_eq!(
        apply(&["--dry-run"]).await,
        "ConfigMap shop/a modified (dry run)\n    metadata.labels.app: + \"web\"\n    data.v: \"on\" -> \"off\"\n"
    );
    assert_eq!(apply(&[]).await, "ConfigMap shop/a modified\n");
    for kind in ["ConfigMap", "Resource"] {
        assert_eq!(server.run(&["get", kind, "-l", "app=web"]).await.ok().lines().count(), 2);
    }
    assert_contains(&server.run(&["history", "ConfigMap", "a"]).await.ok(), "data.v: \"on\" -> \"off\"");
    assert_contains(&server.run(&["describe", "ConfigMap/a"]).await.ok(), "Status     active since");
    let deleted = server.run(&["delete", "-n", "shop", "ConfigMap", "a", "z"]).await.ok();
    assert_eq!(deleted, "ConfigMap shop/a deleted\nConfigMap shop/z did not exist\n");
    assert_contains(&server.run(&["get", "ConfigMap/a", "--at=1"]).await.ok(), r#""v": "on""#);
}

#[tokio::test]
async fn errors_name_the_file_the_document_and_the_field() {
    let ((server, _database), folder) = (Server::fresh().await, open_temp_dir());
    let stale = manifest("b", "x").replace("\ndata:", "\n  resourceVersion: '9'\ndata:");
    let refusal = async |second: &str, flags: &[&str]| {
        let file = write_file(&folder, "m.yaml", &format!("{}---\n{second}", manifest("a", "x")));
        let error = run(server.command(&["apply", "-f", &file]).args(flags), b"").await.failed();
        error.split_once("m.yaml: document 2: ").unwrap_or_else(|| panic!("{error}")).1.to_owned()
    };
    for (second, cause) in [
        (&*manifest("", "x"), "metadata.name: is required"),
        ("kind: List\nitems: [{apiVersion: v1}]", "items[0]: kind: is required"),
        ("just words", "must be an object"),
        ("a: 1\n- b", "line 9"),
        ("password: \"hunter2\nb: [", "line 8"),
        ("password: !hunter2", "a value at line 8 starts with `!`: put it in quotes"),
        ("password: .inf", "a value at line 8 reads as a number that JSON lacks"),
        (
            "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: &hunter2 }}",
            "stringData.k: has no value",
        ),
        (&stale, "ConfigMap default/b: metadata.resourceVersion: is \"9\""),
    ] {
        let error = refusal(second, &[]).await;
        assert_contains(&error, cause);
        assert!(!error.contains("hunter2"), "{error}");
    }
    assert_contains(&server.run(&["apply", "-f", "-"]).await.failed(), "holds no resource");
    assert_contains(&server.run(&["apply", "-f", "missing.yaml"]).await.failed(), "missing.yaml: No such file");
    assert!(server.replay("").await.is_empty());
    assert_contains(&refusal(&stale, &["--no-rollback"]).await, "1 resource before it applied");
    assert_eq!(keys(&server.replay("").await), ["a"]);
}

#[tokio::test]
async fn a_set_prunes_only_its_own_members() {
    let (server, _database) = Server::fresh().await;
    let apply = async |flags: &[&str], names: &[&str]| {
        let input = names.iter().map(|name| manifest(name, "x")).collect::<Vec<_>>().join("---\n");
        run(server.command(&["apply", "-f", "-"]).args(flags), input.as_bytes()).await
    };
    let existing = async || {
        let all = server.client().resources("ConfigMap", "*", "").await.unwrap();
        all.iter().map(|it| it.id().name()).collect::<String>()
    };
    apply(&[], &["x"]).await.ok();
    apply(&["--set=one"], &["a", "b", "c"]).await.ok();
    apply(&["--set=two"], &["c"]).await.ok();
    assert_contains(&apply(&["--set=one", "--dry-run"], &["a"]).await.ok(), "ConfigMap default/b deleted (dry run)");
    assert_contains(&apply(&["--set=one"], &[]).await.failed(), "--allow-empty");
    apply(&["--set=one", "--no-rollback"], &["d", "e\n  resourceVersion: '1'"]).await.failed();
    assert_eq!(existing().await, "abcdx");

    apply(&["--set=one"], &["a"]).await.ok();
    assert_eq!(existing().await, "acx");
    let head = server.client().status().await.unwrap().head;
    apply(&["--set=one"], &["a"]).await.ok();
    assert_eq!(server.client().status().await.unwrap().head, head);
    apply(&["--set=one", "--allow-empty"], &[]).await.ok();
    assert_eq!(existing().await, "cx");
}
