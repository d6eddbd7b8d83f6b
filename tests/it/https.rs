//! Serving HTTPS.

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn sighup_reads_the_certificate_again_and_keeps_a_good_one() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let renew = |name: &str| certify(&folder, name);
    let (old, config) =
        (renew("old"), write_file(&folder, "annals.toml", "tls_cert = 'cert.pem'\ntls_key = 'key.pem'"));
    let mut server = Server::on(&database.url, &["--config", &config]).await;
    assert!(server.url.starts_with("https://"));
    // A client that never finishes its handshake holds up no other.
    let _stalled = tokio::net::TcpStream::connect(server.url.trim_start_matches("https://")).await.unwrap();
    server.run(&["import", "--ca-cert", &old, CAPTURE]).await.ok();

    let new = renew("new");
    assert_contains(&server.run(&["status", "--ca-cert", &new]).await.failed(), "ANNALS_CACERT");
    server.signal(Signal::HUP);
    until("the new one is served", async || server.run(&["status", "--ca-cert", &new]).await.success).await;

    write_file(&folder, "key.pem", &KeyPair::generate().unwrap().serialize_pem());
    server.signal(Signal::HUP);
    until("the bad key is refused", async || server.log().contains("the last certificate stays in use")).await;
    assert_eq!(server.run(&["replay", "--json", "--ca-cert", &new]).await.ok().lines().count(), 637);
    server.stop().await;
}

#[tokio::test]
async fn a_command_says_how_to_mend_each_mistake_with_tls() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let refusal = async |name: &str, spoil: fn(&mut CertificateParams), scheme: &str| {
        let (mut certificate, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        spoil(&mut certificate);
        let certificate = write_file(&folder, "cert.pem", &certificate.self_signed(&key).unwrap().pem());
        let key = write_file(&folder, "key.pem", &key.serialize_pem());
        let server = Server::on(&database.url, &["--tls-cert", &certificate, "--tls-key", &key]).await;
        let address = server.url.replace("https", scheme);
        server.run(&["status", "--ca-cert", &certificate, "--addr", &address]).await.failed()
    };
    assert_contains(&refusal("127.0.0.1", |_| {}, "http").await, "starts with https://");
    assert_contains(&refusal("elsewhere", |_| {}, "https").await, "use a name that");
    let as_authority = |it: &mut CertificateParams| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    assert_contains(&refusal("127.0.0.1", as_authority, "https").await, "CA:FALSE");
    let expired = |it: &mut CertificateParams| it.not_after = rcgen::date_time_ymd(2020, 1, 1);
    assert_contains(&refusal("127.0.0.1", expired, "https").await, "renew");

    let plain = Server::on(&database.url, &[]).await;
    let address = plain.url.replace("http", "https");
    assert_contains(&plain.run(&["status", "--addr", &address]).await.failed(), "starts with http://");
}
