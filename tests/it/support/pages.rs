//! Runs the commands in a page of the docs.

use std::path::Path;

use super::{Server, annals, annals_at, run, until};

impl Server {
    /// A reader's server begins its log by joining and by becoming the leader.
    pub async fn as_a_reader_has_it(data_dir: &Path) -> Self {
        let server = Self::start(annals(&["serve", "--data-dir"]).arg(data_dir).env_remove("ANNALS_UNLISTED")).await;
        until("the server leads", async || server.client().status().await.unwrap().head == 2).await;
        server
    }

    /// Runs each command of the page's `console` blocks, and returns how many there were.
    pub async fn check_page(&self, page: &str) -> usize {
        let blocks = page.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let examples = Vec::from_iter(blocks.flat_map(|block| block.split("$ annals ").skip(1)));
        for example in &examples {
            let (arguments, expected) = example.split_once('\n').unwrap();
            let mut shell = annals_at("sh", &["-c", &format!("\"$0\" {arguments}"), env!("CARGO_BIN_EXE_annals")]);
            let printed = run(shell.env("ANNALS_ADDR", &self.url), b"").await.ok();
            // Today's rows have no line with the date.
            let today = format!("{}\n", chrono::Utc::now().date_naive());
            assert_eq!(printed.trim_end(), expected.trim_start_matches(&today).trim_end(), "{arguments}");
        }
        examples.len()
    }
}
