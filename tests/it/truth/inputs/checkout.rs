//! A checkout has the same bytes on every system.

use std::fs;
use std::path::Path;

use crate::support::*;

#[tokio::test]
async fn autocrlf_changes_no_migration_script_or_test_data() {
    let (source, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), open_temp_dir());
    let copied = [".gitattributes", "migrations", "scripts", ".ci", "tests/scripts", "tests/data"];
    run(piped("cp").current_dir(source).arg("-R").args(copied).arg(folder.path()), b"").await.ok();
    let originals = files_in(folder.path());
    assert!(originals.len() > 50);
    for arguments in [&["init"][..], &["add", "."], &["checkout-index", "--all", "--prefix=checkout/"]] {
        let mut git = piped("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&folder);
        run(git.args(["-c", "core.autocrlf=true"]).args(arguments), b"").await.ok();
    }
    for original in originals {
        let checked_out = folder.path().join("checkout").join(original.strip_prefix(&folder).unwrap());
        assert!(fs::read(checked_out).unwrap() == fs::read(&original).unwrap(), "{}", original.display());
    }
}

#[tokio::test]
async fn a_database_that_was_migrated_with_crlf_opens() {
    let (mut server, database) = Server::fresh().await;
    server.append(event("a")).await;
    server.stop().await;
    let text = include_str!("../../../../migrations/0001_log.sql").replace('\n', "\r\n");
    let sql = "UPDATE annals.migrations SET checksum = sha384($1) WHERE version = 1";
    assert_eq!(database.connect().await.execute(sql, &[&text.as_bytes()]).await.unwrap(), 1);
    assert_eq!(keys(&Server::on(&database.url, &[]).await.replay("").await), ["a"]);
}
