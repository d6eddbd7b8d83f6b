//! Shows that each check of the other workloads can fail. The records of a real run without faults are clean, and
//! each is then doctored as a fault in annals would leave it.

use std::collections::BTreeSet;

use annals::{Batch, Payload};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::cluster::SOURCE;
use super::history::Violation::{self, *};
use super::workloads::{Records, Setting, Workloads};
use crate::support::*;

type Case = (Violation, fn(&mut Records));

const ACCESS: &[Case] = &[
    (TokenRefused, |it| it.access.lives[0].was_refused = true),
    (RevokedTokenWrote, |it| it.access.lives[0].was_accepted_late = true),
    (RevokedTokenWrote, |it| first_of(it, "Test").events[0].key = it.access.lives[0].late_key.clone()),
    (RevokedTokenRead, |it| it.access.lives[0].last_seen = it.history.log.last().unwrap().position),
    (RevocationLost, |it| it.history.log.retain(|batch| batch.events[0].kind != "ACLTokenDeleted")),
    (TokenApartFromEvent, |it| _ = it.access.tokens.insert(it.access.lives[0].accessor.clone())),
    (TokenApartFromEvent, |it| _ = it.access.tokens.pop_first()),
    // A tail whose token may read one topic gets them all.
    (TailDiffers, |it| it.history.tails.last_mut().unwrap().deliveries = it.history.tails[0].deliveries.clone()),
    (WrongAnswer, |it| it.wrong_answers.push("500".to_owned())),
];

const CLUSTER: &[Case] = &[
    (RecordingDiffers, |it| first_of(it, "Job").source = "elsewhere".to_owned()),
    (RecordingDiffers, |it| {
        let events = &mut first_of(it, "Job").events;
        events.push(events[0].clone());
    }),
    (RecordingDiffers, |it| it.cluster.sent.swap(1, 2)),
    (RecordingDiffers, |it| it.cluster.sent.push(it.cluster.sent[0].clone())),
    (NeedlessGap, |it| first_of(it, "Member").source = SOURCE.to_owned()),
];

const DELIVERY: &[Case] = &[
    (PageDiffers, |it| it.delivery.pages[0].frames[0].position += 1),
    (PageDiffers, |it| {
        let frames = &mut it.delivery.pages[0].frames;
        frames.push(frames[0].clone());
    }),
    (ConsumerSkipped, |it| {
        let first = it.delivery.pages[0].frames[0].clone();
        it.delivery.pages.retain(|page| page.frames[0] != first);
    }),
    (ConsumerSkipped, |it| _ = it.delivery.pages.pop()),
    (AcknowledgementLost, |it| it.delivery.pages.push(it.delivery.pages[0].clone())),
    (WebhookDiffers, |it| it.delivery.webhooks[0].frames[0].position += 1),
    (SinkSkipped, |it| {
        let first = it.delivery.webhooks[0].id.clone();
        it.delivery.webhooks.iter_mut().filter(|webhook| webhook.id == first).for_each(|it| it.is_taken = false);
    }),
    (SinkSkipped, |it| _ = it.delivery.webhooks.pop()),
    (WebhookIdDiffers, |it| {
        it.delivery.webhooks.push(it.delivery.webhooks[0].clone());
        it.delivery.webhooks[0].id.push('2');
    }),
    (WebhookIdDiffers, |it| it.delivery.webhooks.last_mut().unwrap().id = it.delivery.webhooks[0].id.clone()),
];

const PROJECTIONS: &[Case] = &[
    (StateDiffers, |it| _ = it.projections.states.last_mut().unwrap().1.pop()),
    // An answer about the past shows the present.
    (StateDiffers, |it| it.projections.states[0].1 = it.projections.jobs.clone()),
    (ViewDiffers, |it| it.projections.jobs[0].version += 1),
    (ViewDiffers, |it| _ = it.projections.job_versions.remove(1)),
    (ViewDiffers, |it| it.projections.job_versions.insert(0, it.projections.job_versions[0].clone())),
    (SetAside, |it| it.projections.set_aside = 1),
];

const RETENTION: &[Case] = &[
    (ArchiveBroken, |it| change_notice(it, "Archived", "/First", json!(2))),
    (ArchiveBroken, |it| change_notice(it, "Archived", "/Last/Hash", json!("0".repeat(64)))),
    (PrunedUnarchived, |it| {
        let last = it.retention.floor;
        change_notice(it, "Pruned", "/Floor/Position", json!(last));
    }),
    (PrunedUnarchived, |it| change_notice(it, "Pruned", "/Oldest", json!(2))),
    (FloorApartFromEvent, |it| change_notice(it, "Pruned", "/Floor/Hash", json!("0".repeat(64)))),
    (FloorApartFromEvent, |it| it.retention.floor += 1),
    (FileMissing, |it| _ = it.retention.files.pop_first()),
    (FileLeftOver, |it| _ = it.retention.files.insert("archive/part.parquet#1".to_owned())),
];

fn first_of<'a>(records: &'a mut Records, topic: &str) -> &'a mut Batch {
    records.history.log.iter_mut().find(|batch| batch.events[0].topic == topic).unwrap()
}

/// Changes a field in the first of retention's events of this type.
fn change_notice(records: &mut Records, kind: &str, field: &str, value: Value) {
    let event = &mut records.history.log.iter_mut().find(|batch| batch.events[0].kind == kind).unwrap().events[0];
    let mut notice: Value = event.payload.parse().unwrap();
    *notice.pointer_mut(field).unwrap() = value;
    event.payload = Payload::new(&notice).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_check_finds_what_is_doctored_in_a_clean_run() {
    let database = TestDatabase::new().await;
    let setting = Setting::new().await;
    let flags = Vec::from_iter(setting.flags.iter().map(String::as_str));
    let mut servers = join_all((0..2).map(|_| Server::listed(&database.url, &flags))).await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut workloads = Workloads::start(setting, &mut servers, database.url.clone(), &mut random).await;
    workloads.until_all_advance().await;
    workloads.clients.until_busy().await;
    let clean = workloads.finish(&servers[0], &database).await;
    assert_eq!(clean.violations(), []);

    for (number, (expected, doctor)) in [ACCESS, CLUSTER, DELIVERY, PROJECTIONS, RETENTION].concat().iter().enumerate()
    {
        let mut records = clean.clone();
        doctor(&mut records);
        let found = BTreeSet::from_iter(records.violations().into_iter().map(|(violation, _)| violation));
        assert!(found.contains(expected), "case {number} must show {expected:?}, and shows {found:?}");
    }
}
