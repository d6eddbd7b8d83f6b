//! The README and the guides through an incident print what they say that they print.

use crate::support::*;

/// Runs each command of the page's `console` blocks, and returns how many there were.
async fn check(server: &Server, page: &str) -> usize {
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let examples = Vec::from_iter(blocks.flat_map(|block| block.split("$ annals ").skip(1)));
    for example in &examples {
        let (arguments, expected) = example.split_once('\n').unwrap();
        let mut shell = annals_at("sh", &["-c", &format!("\"$0\" {arguments}"), env!("CARGO_BIN_EXE_annals")]);
        let printed = run(shell.env("ANNALS_ADDR", &server.url), b"").await.ok();
        // Today's rows have no line with the date.
        let today = format!("{}\n", chrono::Utc::now().date_naive());
        assert_eq!(printed.trim_end(), expected.trim_start_matches(&today).trim_end(), "{arguments}");
    }
    examples.len()
}

#[tokio::test]
async fn the_first_steps_and_both_incidents_are_as_printed() {
    // A reader's server begins its log by joining and by becoming the leader.
    let folder = open_temp_dir();
    let mut server =
        Server::start(annals(&["serve", "--data-dir"]).arg(folder.path()).env_remove("ANNALS_UNLISTED")).await;
    until("the server leads", async || server.client().status().await.unwrap().head == 2).await;
    server.run(&["import", INCIDENT]).await.ok();
    assert_eq!(check(&server, include_str!("../../../README.md")).await, 2);
    assert_eq!(check(&server, include_str!("../../../docs/guides/incident-kubernetes.md")).await, 6);
    server.stop().await;
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    assert_eq!(check(&server, include_str!("../../../docs/guides/incident-nomad.md")).await, 3);
}
