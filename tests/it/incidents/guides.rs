//! The README and the guides through an incident print what they say that they print.

use crate::support::*;

#[tokio::test]
async fn the_first_steps_and_both_incidents_are_as_printed() {
    let folder = open_temp_dir();
    let mut server = Server::as_a_reader_has_it(folder.path()).await;
    server.run(&["import", INCIDENT]).await.ok();
    assert_eq!(server.check_page(include_str!("../../../README.md")).await, 2);
    assert_eq!(server.check_page(include_str!("../../../docs/guides/incident-kubernetes.md")).await, 6);
    server.stop().await;
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    assert_eq!(server.check_page(include_str!("../../../docs/guides/incident-nomad.md")).await, 3);
}
