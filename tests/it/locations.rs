//! Profiles. GCS and Azure are a mock here, which knows only the requests that annals makes, and
//! checks no signature. `peers::s3` has the real thing.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::*;

const MODIFIED: &str = "Fri, 25 Dec 2026 05:00:00 GMT";

#[derive(Default)]
pub struct Bucket {
    pub files: BTreeMap<String, Vec<u8>>,
    /// The parts so far of each unfinished upload.
    pub uploads: HashMap<String, Vec<u8>>,
    pub refuses_second_parts: bool,
    /// The answer to every request, if it is set.
    pub status: Option<StatusCode>,
}

fn name_in(path: &str) -> String {
    percent_decode_str(path).decode_utf8().unwrap().trim_start_matches("/bucket").trim_start_matches('/').to_owned()
}

async fn answer(
    State(bucket): State<Arc<Mutex<Bucket>>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    Query(query): Query<HashMap<String, String>>,
    body: Bytes,
) -> Response {
    let Bucket { files, uploads, refuses_second_parts, status } = &mut *bucket.lock().unwrap();
    if let Some(status) = status {
        return status.into_response();
    }
    let name = name_in(uri.path());
    let (has, step) = (|key| query.contains_key(key), query.get("comp").map_or("", String::as_str));
    let tags = [("etag", "\"1\""), ("last-modified", MODIFIED)];
    let listed = || files.iter().filter(|(name, _)| name.starts_with(query.get("prefix").map_or("", String::as_str)));
    let text = match method.as_str() {
        "GET" if step == "list" => {
            let about = format!("<Last-Modified>{MODIFIED}</Last-Modified><Content-Type>a/b</Content-Type>");
            let blob = |(name, bytes): (_, &Vec<u8>)| {
                format!(
                    "<Blob><Name>{name}</Name><Properties>{about}<Content-Length>{}</Content-Length></Properties></Blob>",
                    bytes.len()
                )
            };
            format!(
                "<EnumerationResults><Blobs>{}</Blobs></EnumerationResults>",
                listed().map(blob).collect::<String>()
            )
        }
        "GET" if has("list-type") => {
            let entry = |(name, bytes): (_, &Vec<u8>)| {
                format!(
                    "<Contents><Key>{name}</Key><Size>{}</Size><LastModified>2026-12-25T05:00:00Z</LastModified></Contents>",
                    bytes.len()
                )
            };
            format!("<ListBucketResult>{}</ListBucketResult>", listed().map(entry).collect::<String>())
        }
        "GET" | "HEAD" => {
            let Some(bytes) = files.get(&name) else { return StatusCode::NOT_FOUND.into_response() };
            let Some(range) = headers.get("range") else { return (tags, bytes.clone()).into_response() };
            let (first, last) = range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap();
            let [first, last] = [first, last].map(|number| number.parse::<usize>().unwrap());
            if first >= bytes.len() {
                return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
            }
            let last = last.min(bytes.len() - 1);
            let told = [("content-range", format!("bytes {first}-{last}/{}", bytes.len()))];
            return (StatusCode::PARTIAL_CONTENT, tags, told, bytes[first..=last].to_vec()).into_response();
        }
        "POST" if has("uploads") => {
            "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>".to_owned()
        }
        "PUT" if *refuses_second_parts && uploads.contains_key(&name) => return StatusCode::FORBIDDEN.into_response(),
        "PUT" if has("partNumber") || step == "block" => {
            uploads.entry(name).or_default().extend(body);
            String::new()
        }
        "POST" if step == "batch" => {
            let requests = str::from_utf8(&body).unwrap().lines().filter_map(|line| line.strip_prefix("DELETE "));
            requests.for_each(|request| _ = files.remove(&name_in(request.split(' ').next().unwrap())));
            let parts = "--b\r\nContent-ID: 0\r\n\r\nHTTP/1.1 202 Accepted\r\n\r\n\r\n--b--\r\n";
            return ([("content-type", "multipart/mixed; boundary=b")], parts).into_response();
        }
        "PUT" | "POST" => {
            files.insert(name.clone(), uploads.remove(&name).unwrap_or_else(|| body.to_vec()));
            "<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>".to_owned()
        }
        _ => {
            _ = (files.remove(&name), uploads.remove(&name));
            String::new()
        }
    };
    (tags, text).into_response()
}

pub async fn mock() -> (String, Arc<Mutex<Bucket>>) {
    let (listener, bucket) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
    let router =
        axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(Arc::clone(&bucket));
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    (url, bucket)
}

/// The Profile `p` with these fields, and the Secret `keys`.
fn profile(mut fields: Value, keys: Value) -> String {
    json_patch::merge(
        &mut fields,
        &json!({"apiVersion": "cr.kanister.io/v1alpha1", "kind": "Profile", "metadata": {"name": "p"}}),
    );
    json!([fields, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys}])
        .to_string()
}

#[tokio::test]
async fn gcs_and_azure_hold_backups_and_archives() {
    // The address in the account's JSON must not count.
    let account = json!({"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true, "gcs_base_url": "http://127.0.0.1:1"});
    let pair = json!({"idField": "a", "secretField": "b", "secret": {"name": "keys"}});
    for (store, credential, keys) in [
        (
            "gcs",
            json!({"type": "secret", "secret": {"name": "keys"}}),
            json!({"gcp_project_id": "p", "gcp_service_key": account.to_string()}),
        ),
        ("azure", json!({"type": "keyPair", "keyPair": pair}), json!({"a": "account", "b": "a2V5\n"})),
    ] {
        let ((server, _shelved), (endpoint, bucket)) = (Shelved::start(&[]).await, mock().await);
        let location = json!({"type": store, "bucket": "bucket", "prefix": "/in/here/", "endpoint": endpoint});
        server.apply(&profile(json!({"location": location, "credential": credential}), keys)).await.ok();
        assert_contains(&server.run(&["profile", "check", "p"]).await.ok(), "://bucket/in/here");
        server.append(noise("large", 12 << 20) + &event("small")).await;

        bucket.lock().unwrap().refuses_second_parts = true;
        assert_contains(&server.fail("snapshot backup -p p").await, "it answers 403 Forbidden");
        assert!(bucket.lock().unwrap().files.is_empty(), "{store}");
        // Azure has no request to abort with, and drops the parts by itself.
        until("the upload is aborted", async || store == "azure" || bucket.lock().unwrap().uploads.is_empty()).await;
        *bucket.lock().unwrap() = Bucket::default();

        server.complete("snapshot backup -p p --name=b").await;
        assert_eq!(server.complete("snapshot delete --from=b").await["deleted"], "1");
        server.complete("log prune -p p -o through=4").await;
        assert_eq!(self::keys(&server.replay("topic=Test").await), ["small"]);
        let files = Vec::from_iter(bucket.lock().unwrap().files.keys().cloned());
        assert!(files.len() == 2 && files.iter().all(|name| name.starts_with("in/here/archive/")), "{files:?}");
    }
}

#[tokio::test]
async fn a_profile_that_cannot_work_says_why() {
    let ((server, shelved), (endpoint, _bucket)) = (Shelved::start(&[]).await, mock().await);
    let (s3, secret) = (
        json!({"type": "s3Compliant", "bucket": "bucket", "endpoint": endpoint}),
        json!({"type": "secret", "secret": {"name": "keys"}}),
    );
    for (fields, cause) in [
        (
            json!({"location": {"type": "kopia"}, "credential": {"type": "kopia", "kopiaServerSecret": {}}}),
            "kopia is not supported",
        ),
        (json!({"location": {"type": "s3"}}), "location.type: unknown variant `s3`"),
        (json!({"location": {"type": "gcs"}}), "location.bucket: is required"),
        (json!({"location": s3}), "credential: is required"),
        (json!({"location": s3, "credential": {"type": "keyPair"}}), "credential.keyPair.secret.name: is required"),
        (
            json!({"location": {"type": "azure", "bucket": "b", "endpoint": "http://a:b@127.0.0.1"}}),
            "must hold no login",
        ),
    ] {
        assert_contains(&server.apply(&profile(fields, json!({}))).await.failed(), cause);
    }
    for (fields, keys, cause) in [
        (json!({"location": {"type": "file", "prefix": "../out"}}), json!({}), "no part that is empty, . or .."),
        (
            json!({"location": s3, "credential": secret}),
            json!({"id": "x"}),
            "Secret default/keys has no key aws_access_key_id",
        ),
        (
            json!({"location": s3, "credential": secret}),
            json!({"aws_access_key_id": "a\nb", "aws_secret_access_key": "x"}),
            "an odd character",
        ),
        (json!({"location": s3, "credential": secret}), json!({"role": "arn"}), "assumes no role"),
    ] {
        server.run(&["delete", "Profile/p", "Secret/keys"]).await.ok();
        server.apply(&profile(fields, keys)).await.ok();
        assert_contains(&server.run(&["profile", "check", "p"]).await.failed(), cause);
    }
    let without_root = Server::on(&shelved.database.url, &[]).await;
    assert_contains(&without_root.run(&["profile", "check", "disk"]).await.failed(), "give every server --file-root");
}

#[tokio::test]
async fn a_certificate_is_checked_unless_the_profile_says_otherwise() {
    let (server, shelved) = Shelved::start(&[]).await;
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = write_file(&shelved.folder, "cert.pem", &own.cert.pem());
    let key = write_file(&shelved.folder, "key.pem", &own.signing_key.serialize_pem());
    // Any HTTPS server will do: its 404 shows that the handshake went through.
    let store = shelved.server(&["--tls-cert", &certificate, "--tls-key", &key]).await;
    let location = json!({"type": "s3Compliant", "bucket": "b", "endpoint": store.url.trim_start_matches("https://")});
    for (skips, cause) in [(false, "certificate"), (true, "it answers 404")] {
        let fields = json!({"location": location, "credential": {"type": "secret", "secret": {"name": "keys"}}, "skipSSLVerify": skips});
        server.apply(&profile(fields, json!({"aws_access_key_id": "a", "aws_secret_access_key": "b"}))).await.ok();
        assert_contains(&server.run(&["profile", "check", "p"]).await.failed(), cause);
    }
}
