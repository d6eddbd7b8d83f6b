//! Times in the forms that people give, in their own zones, and durations as they were given.

use chrono::{TimeDelta, Utc};
use serde_json::json;

use crate::support::*;

/// A version of the job `web`.
fn version(time: &str, version: u32) -> String {
    let payload = json!({"Job": {"ID": "web", "Version": version}});
    format!("{}\n", json!({"Time": time, "Topic": "Job", "Type": "JobRegistered", "Key": "web", "Payload": payload}))
}

#[tokio::test]
async fn a_time_is_taken_as_it_is_printed_or_typed() {
    let (server, _database) = Server::fresh().await;
    server.append(version("2025-12-27T13:03Z", 1) + &version("2025-12-27 14:04:30+01", 2)).await;
    for time in ["2025-12-27 13:04:20", "2025-12-27T13:04Z", "2025-12-27 13:04", "2025/12/27 2:04 PM +01:00"] {
        assert_contains(&server.run(&["get", "Job", "web", "--at", time]).await.ok(), "\"Version\": 1");
        let replayed = frames(&server.run(&["replay", "--json", "--since", time]).await.ok());
        assert_eq!(Vec::from_iter(replayed.iter().map(position)), [2], "{time}");
        assert_eq!(server.run(&["history", "Job", "web", "--json", "--until", time]).await.ok().lines().count(), 1);
        let page = server.get(&format!("/v1/events?until={time}")).await.ok();
        assert_eq!(Vec::from_iter(page["Batches"].as_array().unwrap().iter().map(position)), [1], "{time}");
    }
    assert_contains(&server.run(&["replay", "--since=2025-27-12"]).await.failed(), "give year, month and day");
}

#[tokio::test]
async fn a_time_of_day_is_its_most_recent_occurrence() {
    let (server, _database) = Server::fresh().await;
    let hours_ago = |hours| Utc::now() - TimeDelta::hours(hours);
    for (number, hours) in [(1, 30), (2, 20), (3, 1)] {
        server.append(version(&hours_ago(hours).to_rfc3339(), number)).await;
    }
    // The second is two hours ahead on the clock.
    for (hours, expected) in [(2, "\"Version\": 2"), (22, "\"Version\": 1")] {
        let clock = hours_ago(hours).format("%H:%M").to_string();
        assert_contains(&server.run(&["get", "Job", "web", "--at", &clock]).await.ok(), expected);
    }
}

#[tokio::test]
async fn a_zone_is_for_people_and_json_and_csv_stay_in_utc() {
    let (server, _database) = Server::fresh().await;
    server.append(version("2025-07-01T10:00:00Z", 1) + &version("2025-12-27T13:04:20Z", 2)).await;
    let in_berlin = async |arguments: &[&str]| {
        let rule = "CET-1CEST,M3.5.0,M10.5.0/3";
        run(server.command(arguments).env("ANNALS_TIME_ZONE", "local").env("TZ", rule), b"").await
    };
    for command in [&["replay"][..], &["history", "Job", "web"]] {
        let text = in_berlin(command).await.ok();
        assert_contains(&text, "2025-07-01T12:00:00.000+02:00");
        assert_contains(&text, "2025-12-27T14:04:20.000+01:00");
        assert_eq!(server.run(&[&["--time-zone=europe/berlin"], command].concat()).await.ok(), text);
    }
    for command in [&["status"][..], &["get", "Job"]] {
        assert_contains(&in_berlin(command).await.ok(), "2025-12-27T14:04:20+01:00");
    }
    for command in [&["replay", "--json"][..], &["export", "--format=csv"], &["get", "Job", "--json"]] {
        assert_eq!(in_berlin(command).await.ok(), server.run(command).await.ok());
    }

    assert_contains(&in_berlin(&["get", "Job", "web", "--at=2025-12-27 14:04"]).await.ok(), "\"Version\": 1");
    assert_contains(&in_berlin(&["get", "Job", "web", "--at=2025-12-27 14:04Z"]).await.ok(), "\"Version\": 2");
    assert_contains(
        &in_berlin(&["get", "Job", "--at=2025-10-26 02:30"]).await.failed(),
        "give 2025-10-26T02:30:00+02:00 or 2025-10-26T02:30:00+01:00",
    );
    assert_contains(&in_berlin(&["replay", "--since=2025-03-30 02:30"]).await.failed(), "does not occur");
    assert_contains(&server.run(&["replay", "--time-zone=IST"]).await.failed(), "such as Europe/Berlin");
}

#[tokio::test]
async fn a_long_duration_is_printed_in_days() {
    let database = TestDatabase::new().await;
    assert_contains(&Server::on(&database.url, &["--retain=90d"]).await.banner, "retaining       90d\n");
}
