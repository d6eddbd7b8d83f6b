//! Programs that read the OpenAPI document. Schemathesis makes up requests from it, valid ones and not.

use crate::support::*;

#[tokio::test]
#[ignore = "needs Schemathesis: make test-peers"]
async fn no_request_gets_a_server_error() {
    let python = std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers");
    let folder = open_temp_dir();
    // The server must call no address that is made up: it runs no Sink, and its proxy leads nowhere.
    let mut serve = annals(&["serve", "--acl", "--no-upkeep", "--data-dir"]);
    serve.arg(folder.path().join("data")).env("ALL_PROXY", format!("http://127.0.0.1:{}", free_ports()));
    let mut server = Server::start(&mut serve).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    server.run(&["import", KUBERNETES_CAPTURE, "--source=demo"]).await.ok();

    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.to_owned());
    let mut command = piped(std::path::Path::new(&python).with_file_name("schemathesis"));
    command.args(["--config-file", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/schemathesis.toml")]);
    command.args(["run", &format!("{}/v1/openapi.json", server.url), "--url", &server.url]);
    command.args(["--seed", &setting("SEED", "1"), "--max-examples", &setting("CASES", "20")]);
    let output = command.env("ANNALS_TOKEN", &server.token).current_dir(&folder).output().await.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    println!("{report}");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    // The token has lasted, so the requests have come past the door.
    server.run(&["verify"]).await.ok();
    server.stop().await;
}

#[tokio::test]
#[ignore = "needs openapi-spec-validator: make test-peers"]
async fn the_openapi_document_is_valid() {
    let python = std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers");
    let folder = open_temp_dir();
    let (server, _database) = Server::fresh().await;
    let validate = async |document: &serde_json::Value| {
        let file = write_file(&folder, "openapi.json", &document.to_string());
        run(piped(&python).args(["-m", "openapi_spec_validator", &file]), b"").await
    };
    let mut document = server.get("/v1/openapi.json").await.ok();
    assert_contains(&validate(&document).await.ok(), "OK");

    // The validator can fail.
    document["paths"]["/v1/sql"]["post"]["operationId"] = "append".into();
    let refusal = validate(&document).await;
    assert!(!refusal.success && refusal.stdout.contains("not unique"), "{refusal:?}");
}
