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

/// A terminal of the test's own, which ends with it.
struct Terminal(std::path::PathBuf);

impl Terminal {
    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = std::process::Command::new("tmux");
        let output = tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.0).args(arguments).output().unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    async fn until_shown(&self, words: &[&str]) {
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        until(&format!("{words:?} is shown"), async || self.tmux(&["capture-pane", "-p"]).lines().any(has_all)).await;
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the terminal shows:\n{}", self.tmux(&["capture-pane", "-p"]));
        }
        self.tmux(&["kill-server"]);
    }
}

#[tokio::test]
#[ignore = "needs k9s: make test-heavy"]
async fn k9s_shows_a_pod_that_has_since_been_deleted() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", INCIDENT]).await.ok();
    let deleted = json_lines(&server.run(&["get", "pods", "-n", "store", "--deleted", "--json"]).await.ok()).remove(0);
    let name = deleted["Version"]["Key"].as_str().unwrap();
    // Before the rollout that replaced it.
    let at = "2026-12-29T19:33:30Z";
    assert_contains(&server.run(&["get", "pod", name]).await.failed(), "there is no Pod");

    let folder = open_temp_dir();
    let kubeconfig = write_file(&folder, "past", &server.run(&["kubeconfig", "--at", at, "-n", "store"]).await.ok());
    // By default it asks GitHub for its newest release.
    write_file(&folder, "config.yaml", "k9s:\n  skipLatestRevCheck: true\n");
    let home = folder.path().display();
    let k9s = std::env::var("ANNALS_TEST_K9S").expect("run this with make test-heavy");
    let command =
        format!("HOME={home} K9S_CONFIG_DIR={home} {k9s} --kubeconfig {kubeconfig} --logFile {home}/log --splashless");
    let terminal = Terminal(folder.path().join("tmux"));
    terminal.tmux(&["new-session", "-d", "-x", "220", "-y", "60", &command]);
    terminal.until_shown(&[name, "1/1", "Running"]).await;
    for (view, words) in
        [("deployments", ["cart", "/"]), ("events", ["Scheduled", "pod/"]), ("nodes", ["Ready", "<none>"])]
    {
        terminal.tmux(&["send-keys", ":", view, "Enter"]);
        terminal.until_shown(&[&format!("{view}(")]).await;
        terminal.until_shown(&words).await;
    }
}
