//! Kubeconfigs that the real kubectl takes, on a real API server.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::control_plane::ControlPlane;
use crate::support::*;
use crate::truth::input;

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn annals_logs_in_wherever_kubectl_does() {
    let certificates = open_temp_dir();
    run(piped("sh").arg(input("make-certs.sh")).current_dir(&certificates), b"").await.ok();
    let flag = format!("--client-ca-file={}/ca.crt", certificates.path().display());
    let mut plane = ControlPlane::start_with(false, &[&flag]).await;
    let database = TestDatabase::new().await;
    plane.kubectl("create clusterrolebinding admin --clusterrole=cluster-admin --user=admin", "").await;
    let read = |name: &str| std::fs::read_to_string(plane.folder.path().join(name)).unwrap();
    let token = read("token");
    write_file(&certificates, "kubeconfig-token-file.token", &token);
    let sample = |name: &str| {
        let text = std::fs::read_to_string(input(&format!("kubeconfig-{name}.yaml"))).unwrap();
        text.replace("https://127.0.0.1:26100", &plane.url()).replace("test-token", token.trim())
    };
    let authority = BASE64_STANDARD.encode(read("ca.crt"));
    let lines = authority.as_bytes().chunks(76).map(|line| format!("      {}\n", str::from_utf8(line).unwrap()));
    let wrapped = sample("wrapped-base64");
    let foreign_authority = &wrapped[wrapped.find("      LS0t").unwrap()..wrapped.find("users:").unwrap()];
    let config = |kubeconfig: &str| {
        write_file(&certificates, "kubeconfig", kubeconfig);
        let text = "[[kubernetes]]\nname = 'k8s'\nkubeconfig = 'kubeconfig'\nkinds = ['no']";
        format!("--config={}", write_file(&certificates, "annals.toml", text))
    };

    for kubeconfig in [
        sample("empty-fields"),
        sample("token-file"),
        sample("token-file").replace("    tokenFile:", "    token: stale\n    tokenFile:"),
        sample("v1-client-cert"),
        wrapped.replace(foreign_authority, &String::from_iter(lines)),
    ] {
        let flag = config(&kubeconfig);
        plane.kubectl(&format!("--kubeconfig={}/kubeconfig get nodes", certificates.path().display()), "").await;
        let mut server = Server::listed(&database.url, &[&flag]).await;
        until("it has come to follow", async || server.log().contains("following")).await;
        server.stop().await;
    }
    for (kubeconfig, cause) in [
        (sample("empty-fields").replace("https://", ""), "an HTTP request to an HTTPS server"),
        (wrapped.clone(), "give the cluster's certificate-authority"),
        (sample("v1-client-cert").replace("v1-admin.crt", "self.crt"), "the key of another certificate"),
    ] {
        let mut server = Server::listed(&database.url, &[&config(&kubeconfig)]).await;
        server.until_source("k8s", "LastError", |it| it.as_str().is_some_and(|it| it.contains(cause))).await;
        server.stop().await;
    }
    plane.stop().await;
}
