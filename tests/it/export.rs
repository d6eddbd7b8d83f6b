//! `annals export`. `peers::python` has DuckDB read the Parquet.

use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn ndjson_imports_again() {
    let ((server, _database), (copy, _kept), folder) = (Server::fresh().await, Server::fresh().await, open_temp_dir());
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let path = folder.path().join("all.ndjson").to_str().unwrap().to_owned();
    assert_contains(&server.run(&["export", "--output", &path]).await.stderr, "wrote 1,334 events");
    copy.run(&["import", &path]).await.ok();

    let content = async |server: &Server| -> Vec<[Value; 5]> {
        let frames = server.replay("source=*&namespace=*").await;
        frames
            .iter()
            .map(|frame| ["Source", "Epoch", "Index", "Time", "Events"].map(|field| frame[field].clone()))
            .collect()
    };
    assert_eq!(content(&copy).await, content(&server).await);
    assert_eq!(frames(&server.run(&["export", "--topic=Job:ledger"]).await.ok()).len(), 3);
}

#[tokio::test]
async fn no_csv_cell_is_a_formula() {
    let (server, _database) = Server::fresh().await;
    server
        .append(
            r#"{"Topic":"=cmd()","Type":" +1","Key":"a,\"b\"\n","Namespace":"@n","FilterKeys":["-x"],"Payload":-5}"#,
        )
        .await;
    let text = server.run(&["export", "--format=csv"]).await.ok();
    let row: std::collections::HashMap<String, String> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().next().unwrap().unwrap();
    let cells =
        ["position", "topic", "type", "key", "namespace", "filter_keys", "payload"].map(|column| row[column].as_str());
    assert_eq!(cells, ["1", "'=cmd()", "' +1", "a,\"b\"\n", "'@n", "[\"-x\"]", "-5"]);
}

#[tokio::test]
async fn an_export_that_fails_leaves_the_file_as_it_was() {
    let ((server, _database), folder) = (Server::fresh().await, open_temp_dir());
    let path = write_file(&folder, "events.parquet", "earlier");
    assert_contains(&server.run(&["export", "--after=5", "--output", &path]).await.failed(), "past the head");
    assert_eq!(
        (std::fs::read_to_string(&path).unwrap().as_str(), folder.path().read_dir().unwrap().count()),
        ("earlier", 1)
    );

    server.run(&["export", "--output", &path]).await.ok();
    assert!(std::fs::read(&path).unwrap().ends_with(b"PAR1"));
}
