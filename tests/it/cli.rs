//! The commands, as a user runs them.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::*;

async fn import(server: &Server, path: &Path, content: impl AsRef<[u8]>) -> Output {
    std::fs::write(path, content).unwrap();
    server.run(&["import", path.to_str().unwrap()]).await
}

#[tokio::test]
async fn importing_frames_without_indexes_is_safe_to_repeat() {
    let (server, _database) = Server::fresh().await;
    let folder = tempfile::tempdir().unwrap();
    let (file, text) = (folder.path().join("events.ndjson"), event("a") + &event("a") + &event("b"));
    assert_contains(&import(&server, &file, &text).await.ok(), "stored 3 frames with 3 events");
    assert_contains(&import(&server, &file, text.replace('\n', "\r\n")).await.ok(), "stored 0 of 3 frames");
    assert_contains(
        &run(&mut server.command(&["import", "--source=local"]), text.as_bytes()).await.ok(),
        "stored 0 of 3",
    );
    let grown = gzip((text + &event("c")).as_bytes());
    assert_contains(&import(&server, &folder.path().join("renamed.gz"), grown).await.ok(), "stored 1 of 4 frames");

    // Other files that happen to start alike lose nothing, and are safe to repeat too.
    let timed = |time| format!(r#"{}{{"Topic":"Test","Key":"d","Time":"2026-01-0{time}T00:00:00Z"}}"#, event("a"));
    for (text, report) in [(timed(1), "stored 2 frames"), (timed(2), "stored 2 frames"), (timed(1), "stored 0 of 2")] {
        assert_contains(&import(&server, &file, text).await.ok(), report);
    }
    assert_eq!(keys(&server.replay("").await), ["a", "a", "b", "c", "a", "d", "a", "d"]);
}

#[tokio::test]
async fn a_large_import_goes_on_after_a_bad_line_is_mended() {
    let (server, database) = Server::fresh().await;
    let folder = tempfile::tempdir().unwrap();
    let (file, good) = (
        folder.path().join("big"),
        (1..=40).map(|number| large_event(number, 300_000 * (number % 7))).collect::<String>(),
    );
    let output = import(&server, &file, format!("{good}{{\"Topic\":7}}\n")).await;
    assert_contains(&output.stdout, "stored 3");
    assert_contains(&output.failed(), "big: line 41: Topic: must be a string");
    import(&server, &file, good + &event("mended")).await.ok();
    assert_eq!(database.query("SELECT count(*), count(DISTINCT key) FROM annals.events").await, "41|41");
}

#[tokio::test]
async fn a_broken_capture_gives_its_whole_frames_and_a_warning() {
    let (server, _database) = Server::fresh().await;
    let capture: String = gunzip(CAPTURE).split_inclusive('\n').take(6).collect();
    let (text, packed) = ("subscription closed by server, client should resubscribe", gzip(capture.as_bytes()));
    let cases: [(Vec<u8>, _, _); _] = [
        (capture[..capture.len() - 100].into(), 4, "line 6: the input is cut short"),
        (format!("{}\r\n", &capture[..capture.len() - 100]).into(), 4, "line 6: the input is cut short"),
        (format!("{capture}{text}").into(), 5, "line 7: Nomad ended the stream with \"subscription closed"),
        (format!("{capture}rpc error: no leader\r\n").into(), 5, "line 7: Nomad ended the stream with \"rpc error"),
        (format!("{capture}event dropped from buffer{capture}").into(), 5, "later events may be missing"),
        (format!("{capture}some newer message").into(), 5, "Nomad ended the stream with \"some newer message"),
        (Vec::new(), 0, "it holds no frame"),
        (packed[..packed.len() - 4].into(), 5, "the compressed data is cut short"),
    ];
    for (number, (input, stored, warning)) in cases.into_iter().enumerate() {
        let output = run(&mut server.command(&["import", "-", &format!("--source=s{number}")]), &input).await;
        assert_contains(&output.stderr, warning);
        output.ok();
        assert_eq!(server.replay(&format!("source=s{number}")).await.len(), stored, "{warning}");
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_own_line() {
    let (server, _database) = Server::fresh().await;
    let folder = tempfile::tempdir().unwrap();
    server.append(r#"{"Topic":"T","Index":10}"#).await;
    for (input, cause) in [
        ("hello", "bad: line 1: expected a frame or an event"),
        ("{\"Topic\":\"T\"}\nnot json\n", "line 2: expected a frame"),
        (
            "{\"Topic\":\"T\"}\n{\"Topic\":\"T\",\"Payload\":\n{\"Topic\":\"T\"}\n{\"Topic\":\"T\"}\n",
            "line 4: invalid JSON",
        ),
        (
            "{}\n\n{\"Topic\":\"T\"}\n\n{\"Topic\":\"T\",\n\"Index\":3}",
            "line 5: Index: 3 is below the last index of local, 11",
        ),
    ] {
        assert_contains(&import(&server, &folder.path().join("bad"), input).await.failed(), cause);
    }
    assert_contains(&server.run(&["import", CAPTURE, "no-such-file"]).await.failed(), "no-such-file: No such file");
    assert_eq!(server.replay("").await.len(), 1);
}

#[tokio::test]
async fn an_export_imports_again() {
    let ((from, _a), (to, _b)) = (Server::fresh().await, Server::fresh().await);
    from.append(r#"{"Topic":"T","Source":"p","Index":9} {"Topic":"T"} {"Topic":"T","Source":"p","Epoch":2,"Index":4}"#)
        .await;
    let export = from.run(&["replay", "--json"]).await.ok();
    let with_membership = format!("{export}{}", r#"{"Source":"annals","Index":1,"Events":[{"Topic":"Server"}]}"#);
    let report = run(&mut to.command(&["import"]), with_membership.as_bytes()).await.ok();
    assert_contains(&report, "stored 3 frames with 3 events; skipped 1 frame of the source annals");

    let kept = |frames: Vec<serde_json::Value>| -> Vec<_> {
        frames
            .iter()
            .map(|frame| ["Source", "Epoch", "Index", "Time", "Events"].map(|name| frame[name].clone()))
            .collect()
    };
    assert_eq!(kept(to.replay("source=*").await), kept(frames(&export)));
    assert_contains(&run(&mut from.command(&["import"]), export.as_bytes()).await.ok(), "stored 0 of 3");
}

#[tokio::test]
async fn a_pipe_is_imported_as_it_comes() {
    let (server, database) = Server::fresh().await;
    let (mut tail, mut child) = (server.stream("").await, server.command(&["import"]).spawn().unwrap());
    let mut pipe = child.stdin.take().unwrap();
    for (key, bytes) in [("small", 1), ("large", 3 << 20)] {
        pipe.write_all(large_event(key, bytes).as_bytes()).await.unwrap();
        assert_eq!(keys(&tail.frames(1).await), [key]);
    }
    // Input that never pauses is not held back either, and a signal loses none of it.
    let mut sent = 2;
    until("a frame of a steady pipe is stored", async || {
        pipe.write_all(event(sent).as_bytes()).await.unwrap();
        sent += 1;
        server.metric("annals_appended_batches_total").await > 2.0
    })
    .await;
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
    assert!(!child.wait().await.unwrap().success());
    assert_eq!(database.query("SELECT count(*) FROM annals.events").await, sent.to_string());

    // Nor does a bad line, since a pipe cannot be read again.
    let output = run(&mut server.command(&["import", "--source=cut"]), b"{\"Topic\":\"T\"}\n<html>\n").await;
    assert_contains(&output.failed(), "standard input: line 2: expected a frame");
    assert_eq!(server.replay("source=cut").await.len(), 1);
}

#[tokio::test]
async fn replay_prints_readable_lines_that_cannot_act_on_a_terminal() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let failed = r#"Payload.Allocation.ClientStatus == "failed""#;
    let lines = server
        .run(&["replay", "--source=demo", "--topic=Allocation", "--filter", failed, "--until-index=200"])
        .await
        .ok();
    assert!(
        lines.lines().count() > 0 && lines.lines().all(|line| line.contains(" Allocation ") && line.contains("): ")),
        "{lines}"
    );

    server.append(r#"{"Time":"2026-12-25T05:00:00Z","Topic":"T","Type":"\u001b[2J","Key":"a\nb","Namespace":"n","Payload":{"x":1}}"#).await;
    assert_eq!(
        server.run(&["replay", "--after=637"]).await.ok(),
        "2026-12-25T05:00:00.000Z local @638  T          \\u{1b}[2J           n/a\\nb: \\u{1b}[2j, {\"x\":1}\n"
    );
    assert_contains(&server.run(&["replay", "--since=soon"]).await.failed(), "--since: must be a time");
    assert_contains(&server.run(&["replay", "--source=dmeo"]).await.stderr, "those that have are demo, local");
}

#[tokio::test]
async fn tail_reconnects_and_ends_with_its_pipe() {
    let (mut server, database) = Server::fresh().await;
    server.append(event("old")).await;
    let mut child = server.command(&["tail", "--json"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    server.until_metric("annals_tails", 1.0).await;
    for key in ["a", "b"] {
        server.append(event(key)).await;
        assert_eq!(keys(&frames(&in_time("a line", lines.next_line()).await.unwrap().unwrap())), [key]);
        server.kill().await;
        server = Server::on(&database.url, &[&server.listen()]).await;
    }
    drop(lines);
    assert!(in_time("tail ends", child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let (server, _database) = Server::fresh().await;
    server.append(large_event("a", 1 << 20)).await;
    for arguments in [&["replay", "--json"][..], &["status"], &["completions", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = run(server.command(arguments).stdout(writer), b"").await;
        assert!(output.success && output.stderr.is_empty(), "{arguments:?}: {output:?}");
    }
}

#[tokio::test]
async fn status_shows_the_sources() {
    let (mut server, _database) = Server::fresh().await;
    server.append(r#"{"Topic":"T","Source":"prod","Index":42,"Time":"2026-12-25T05:00:00Z"}"#).await;
    let text = server.run(&["status"]).await.ok();
    assert_contains(&text, "Positions  1 to 1\n");
    assert_contains(&text, "prod    direct  -      1      42          2026-12-25T05:00:00Z  -    -\n");
    let status: annals::Status = serde_json::from_str(&server.run(&["status", "--json"]).await.ok()).unwrap();
    assert_eq!(status.sources, server.client().status().await.unwrap().sources);

    server.stop().await;
    for command in ["status", "tail", "replay", "import"] {
        assert_contains(&server.run(&[command]).await.failed(), "is `annals serve` running there?");
    }
}

#[tokio::test]
async fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&run(&mut annals(&["completions", shell]), b"").await.ok(), "until-index");
    }
}

#[tokio::test]
async fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let (database, folder) = (TestDatabase::new().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("annals.toml");
    std::fs::write(&path, format!("\u{feff}database_url = '{}'\r\ndefault_source = 'file'\r\n", database.url)).unwrap();
    let serve = || annals(&["serve", "--config", path.to_str().unwrap()]);
    let default_source = async |command: &mut tokio::process::Command| {
        Server::start(command).await.client().status().await.unwrap().default_source
    };
    assert_eq!(default_source(&mut serve()).await, "file");
    assert_eq!(default_source(serve().env("ANNALS_DEFAULT_SOURCE", "variable")).await, "variable");
    assert_eq!(
        default_source(serve().env("ANNALS_DEFAULT_SOURCE", "variable").arg("--default-source=flag")).await,
        "flag"
    );
    // It is stored.
    assert_eq!(default_source(annals(&["serve"]).env("DATABASE_URL", database.url.as_str())).await, "flag");

    std::fs::write(&path, "\ndatabase_uri = 'postgres://u:hunter2@db'").unwrap();
    let error = run(&mut serve(), b"").await.failed();
    assert!(
        error.contains("annals.toml: line 2: unknown field `database_uri`") && !error.contains("hunter2"),
        "{error}"
    );
}
