//! "Try again" is only for what can mend.

use annals::ErrorKind;
use axum::http::StatusCode;
use tokio_postgres::types::Type;

use super::{fails, fill};
use crate::locations::mock;
use crate::support::*;

#[tokio::test]
async fn a_conversion_error_is_not_a_database_that_is_unreachable() {
    let database = TestDatabase::new().await;
    let connection = database.connect().await;
    let row = connection.query_one("SELECT 'text', NULL::bigint", &[]).await.unwrap();
    let lasting = [
        row.try_get::<_, i64>(0).unwrap_err(),
        row.try_get::<_, i64>(1).unwrap_err(),
        row.try_get::<_, i64>("absent").unwrap_err(),
        connection.execute_typed("SELECT $1", &[(&"text", Type::INT8)]).await.unwrap_err(),
        connection.execute("SELECT $1::text", &[]).await.unwrap_err(),
        connection.query_one("SELECT WHERE false", &[]).await.unwrap_err(),
        connection.batch_execute("SELECT '\0'").await.unwrap_err(),
        connection.execute_typed("SELECT '\0'", &[]).await.unwrap_err(),
    ];
    let too_large = sqlx::Error::Protocol("message size out of range for protocol: 2147483648".to_owned());
    for error in lasting.into_iter().map(annals::Error::from).chain([too_large.into()]) {
        assert_eq!(error.kind(), ErrorKind::Internal, "{error}");
    }

    connection.batch_execute("SELECT pg_terminate_backend(pg_backend_pid())").await.unwrap_err();
    let closed = annals::Error::from(connection.batch_execute("SELECT").await.unwrap_err());
    assert_eq!(closed.kind(), ErrorKind::Unavailable, "{closed}");
}

#[tokio::test]
async fn a_refusal_by_the_store_is_neither_a_conflict_nor_tried_again() {
    let (endpoint, bucket) = mock().await;
    let (server, _shelved) = Shelved::start(&[]).await;
    server.apply(&s3_profile(&endpoint, "secret").replace("backups", "bucket")).await.ok();
    fill(&server, 30).await;
    server.complete("log prune -p s3 -o through=10").await;
    for status in [StatusCode::FORBIDDEN, StatusCode::UNAUTHORIZED, StatusCode::BAD_REQUEST] {
        bucket.lock().unwrap().status = Some(status);
        let cause = format!("it answers {status}");
        server.post("/v1/profiles/default/s3/check", "").await.refused(500, &cause);
        server.get("/v1/events").await.refused(500, &cause);
        assert_contains(&fails(&server, &["verify"]).await, &cause);
    }
}

/// The replay gives up after a minute of failures, but only if its attempts count as one run of them.
#[tokio::test]
async fn a_replay_that_fails_at_the_same_place_is_not_taken_to_be_well_again() {
    let (endpoint, bucket) = mock().await;
    let (server, _shelved) = Shelved::start(&[]).await;
    server.apply(&s3_profile(&endpoint, "secret").replace("backups", "bucket")).await.ok();
    fill(&server, 30).await;
    server.complete("log prune -p s3 -o through=10").await;
    bucket.lock().unwrap().status = Some(StatusCode::SERVICE_UNAVAILABLE);

    let replay = server.command(&["replay"]).spawn().unwrap();
    until("two attempts have failed", async || server.log().matches("cutting a stream").count() >= 2).await;
    bucket.lock().unwrap().status = None;
    let output = in_time("the replay ends", replay.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    // It warns once for each run of failures.
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("trying again").count(), 1, "{output:?}");
}
