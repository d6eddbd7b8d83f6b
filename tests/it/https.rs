//! Serving HTTPS.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn sighup_reads_the_certificate_again_and_keeps_a_good_one() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    // Gives the file of the authority.
    let renew = |name: &str| {
        let (mut authority, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, name);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        write_file(&folder, "cert.pem", &certificate.pem());
        write_file(&folder, "key.pem", &key.serialize_pem());
        write_file(&folder, name, &authority.pem())
    };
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
