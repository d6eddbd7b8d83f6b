//! Peers that are too large to install on every change. `make test-heavy` installs them and runs these.

use crate::support::*;

fn python() -> tokio::process::Command {
    piped(std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-heavy"))
}

#[tokio::test]
#[ignore = "needs Spark: make test-heavy"]
async fn spark_reads_the_files_of_a_time_in_place_and_agrees_with_all_events() {
    let (server, shelved) = Shelved::start(&["--retain-views=1y"]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let status = server.client().status().await.unwrap();
    for sixth in 1..=6 {
        server.complete(&format!("log prune -p disk -o through={}", status.head * sixth / 6)).await;
    }
    let (since, until) = ("2026-12-25T05:27:55Z", "2026-12-25T05:28:15Z");
    let sql = format!(
        "SELECT payload #>> '{{Allocation,JobID}}', payload #>> '{{Allocation,ClientStatus}}', count(*)
         FROM annals.all_events WHERE topic = 'Allocation' AND time >= '{since}' AND time < '{until}' GROUP BY 1, 2 ORDER BY 1, 2"
    );
    let expected = shelved.database.query(&sql).await;
    assert!(expected.lines().count() > 5, "{expected}");

    // Spark cannot have opened the files of later times.
    let files = files_in(&shelved.root());
    for later in [&files[files.len() - 3], &files[files.len() - 1]] {
        std::fs::write(later, "no Parquet").unwrap();
    }
    let mut spark = python();
    spark.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/spark.py")).current_dir(shelved.folder.path());
    spark.arg(shelved.root().join("archive").join(&status.log_id)).args([since, until]);
    // By default it listens on the machine's own address, and serves a page on every one.
    spark.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "localhost");
    spark.env("PYSPARK_SUBMIT_ARGS", "--master local[2] --conf spark.ui.enabled=false pyspark-shell");
    let output = run(&mut spark, b"").await;
    assert_contains(&output.stderr, "reading 4 of 6 files");
    assert_eq!(output.ok().trim_end(), expected);
}

#[tokio::test]
#[ignore = "needs pandas: make test-heavy"]
async fn pandas_reads_a_view_as_the_guide_shows() {
    let (folder, port) = (open_temp_dir(), free_ports());
    let mut server = Server::in_directory(folder.path(), &[&format!("--sql-listen=127.0.0.1:{port}")]).await;
    let fields = ["--key-field=order", "--type-field=status", "--time-field=time"];
    server.run(&[&["import", "--topic=Payment", "examples/payments.csv"], &fields[..]].concat()).await.ok();
    server.run(&["apply", "-f", "examples/payments-view.yaml"]).await.ok();
    TestDatabase::in_directory(folder.path()).until_projected().await;

    let guide = include_str!("../../docs/guides/own-events.md");
    let block = |language: &str| guide.rsplit_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0;
    let password = std::fs::read_to_string(folder.path().join("sql.password")).unwrap();
    let script = block("python").replace(":5433/", &format!(":{port}/"));
    assert_eq!(run(python().env("PGPASSWORD", password.trim()), script.as_bytes()).await.ok(), block("text"));
    server.stop().await;
}
