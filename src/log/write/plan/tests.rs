use super::*;
use crate::event::frame::{Append, Frame};
use crate::event::{Event, notices};
use crate::json::payload::Payload;
use crate::log::objects::{Change, OWN_INDEX};

/// Its time is in the future, so the planner takes that for now and hashes are repeatable.
fn start() -> Head {
    Head {
        cursor: Cursor { position: 40, hash: Hash::of(b"before") },
        recorded_at: "2200-01-01T00:00:00Z".parse().unwrap(),
    }
}

fn frame(key: &str) -> Frame {
    Event::new("Job", "Changed", key).into()
}

fn one(key: &str) -> Append {
    Append::new([frame(key)]).source("a")
}

fn at(index: u64, key: &str) -> Append {
    Append::new([frame(key).with_index(index)]).source("a")
}

fn ready<const N: usize>(appends: [Append; N]) -> [Request; N] {
    appends.map(|append| Request::from_append(append).unwrap())
}

fn change(event: Event, operations: Vec<Operation>) -> Request {
    let operations = operations.into_iter().map(|it| (ObjectId::new("Thing", "x"), it)).collect();
    Request::from_change(Change { events: vec![event], operations, ..Change::by("") }, source::LOCAL, None).unwrap()
}

fn put() -> Operation {
    Operation::Put { value: "{}".to_owned(), private: None }
}

/// Plans one group, and describes each answer as `index@position` or by its error's kind.
fn answers(known: Known, requests: &[Request]) -> Vec<String> {
    let mut plan = Plan::new(start(), known);
    let describe = |answer: Result<Receipt>| match answer {
        Ok(it) if it.replayed => format!("{}@{} replayed", it.index, it.position),
        Ok(it) if it.duplicates > 0 => format!("{}@{} duplicate", it.index, it.position),
        Ok(it) => format!("{}@{}", it.index, it.position),
        Err(error) => format!("{:?}", error.kind()),
    };
    requests.iter().map(|request| describe(plan.add(request))).collect()
}

#[test]
fn an_index_may_skip_and_repeat_but_not_fall() {
    let requests = ready([one("x"), at(7, "y"), at(7, "z"), at(6, "w"), one("x")]);
    assert_eq!(answers(Known::default(), &requests), ["1@41", "7@42", "7@43", "Conflict", "8@44"]);
}

#[test]
fn a_frame_that_is_stored_at_its_index_is_a_duplicate() {
    let requests = ready([at(3, "stored"), at(5, "x"), at(6, "y"), at(5, "x")]);
    let last = Mark { epoch: 1, index: 3 };
    let known = Known {
        sources: [("a".into(), SourceHead { kind: SourceKind::Direct, last })].into(),
        batches: [(("a".into(), last, frame("stored").digest()), 12)].into(),
        ..Known::default()
    };
    assert_eq!(answers(known, &requests), ["3@12 duplicate", "5@41", "6@42", "5@41 duplicate"]);
}

#[test]
fn a_key_gets_its_first_receipt_and_is_refused_for_other_events() {
    let keyed = |key| one(key).idempotency_key("k");
    let deduped = |key| Append::new([Frame { dedupe_key: Some("k".to_owned()), ..frame(key) }]).source("a");
    let elsewhere = keyed("y").source("b");
    let requests = ready([keyed("x"), keyed("x"), keyed("y"), elsewhere, deduped("x"), deduped("x"), deduped("y")]);
    assert_eq!(
        answers(Known::default(), &requests),
        ["1@41", "1@41 replayed", "Conflict", "1@42", "2@43", "2@43 duplicate", "Conflict"]
    );
}

#[test]
fn cas_sees_earlier_requests_of_the_group_and_does_not_refuse_a_retry() {
    let first = one("x").cas(0).idempotency_key("k");
    let requests = ready([first.clone(), one("y").cas(0), one("y").cas(1), first]);
    assert_eq!(answers(Known::default(), &requests), ["1@41", "Conflict", "2@42", "1@41 replayed"]);
}

#[test]
fn a_higher_epoch_restarts_the_numbering_and_closes_the_one_before() {
    let (old, local) = (at(9, "x").epoch(1), one("x").source(source::LOCAL).epoch(2));
    let requests = ready([at(9, "x"), one("y").epoch(3), one("z"), one("w").epoch(1), old, local]);
    assert_eq!(
        answers(Known::default(), &requests),
        ["9@41", "1@42", "2@43", "Conflict", "9@41 duplicate", "Conflict"]
    );
}

#[test]
fn only_the_leader_of_the_current_term_writes_a_recorded_source() {
    let source = SourceHead { kind: SourceKind::Nomad, last: Mark { epoch: 1, index: 3 } };
    let known = |term| Known { sources: [("a".into(), source)].into(), term, ..Known::default() };
    let by = |term| Request::from_leader(Term(term), one("x")).unwrap();
    let requests = [by(4), by(6), Request::from_append(one("x")).unwrap(), by(5)];
    assert_eq!(answers(known(Some(Term(5))), &requests), ["Conflict", "Conflict", "Forbidden", "4@41"]);
    assert_eq!(answers(known(None), &[by(5)]), ["Conflict"]);
}

#[test]
fn the_limit_on_sources_counts_those_of_the_group() {
    let known = Known { source_count: limits::SOURCES - 1, ..Known::default() };
    let requests = ready([one("x"), one("x").source("b"), one("y")]);
    assert_eq!(answers(known, &requests), ["1@41", "Conflict", "2@42"]);
}

#[test]
fn an_object_has_the_version_of_the_batch_that_put_it() {
    let after = |version, then| change(Event::new("Thing", "", ""), vec![Operation::Expect(version), then]);
    let requests = [after(0, put()), after(0, put()), after(1, Operation::Delete), after(2, put()), after(0, put())];
    assert_eq!(answers(Known::default(), &requests), ["1@41", "Conflict", "2@42", "Conflict", "3@43"]);
}

#[test]
fn a_change_gets_its_own_index_only_where_it_is_meant() {
    for (topic, given, stored) in [
        (
            "Thing",
            r#"{"ModifyIndex":#,"a":[{"CreateIndex":#}],"n":#,"s":"Index\":#","l":["Index",#],"f":1.50}"#,
            r#"{"ModifyIndex":1,"a":[{"CreateIndex":1}],"n":#,"s":"Index\":#","l":["Index",#],"f":1.50}"#,
        ),
        (
            notices::RESOURCE,
            r##"{"metadata":{"resourceVersion":"#"},"spec":{"resourceVersion":"#","Index":#}}"##,
            r##"{"metadata":{"resourceVersion":"1"},"spec":{"resourceVersion":"#","Index":#}}"##,
        ),
    ] {
        let payload = |text: &str| text.replace('#', &OWN_INDEX.to_string()).parse::<Payload>().unwrap();
        let request = change(Event::new(topic, "", "").with_payload(payload(given)), vec![put()]);
        let mut plan = Plan::new(start(), Known::default());
        plan.add(&request).unwrap();
        assert_eq!(plan.finish().2.batches[0].frame.events[0].event.payload, payload(stored));
    }
}

#[test]
fn a_premise_ends_with_the_change_of_its_object() {
    let id = ObjectId::new("Thing", "x");
    let resting = |value: &str| {
        let premise = crate::log::write::Premise { id: id.clone(), value: value.to_owned() };
        Request::from_append(one("k")).unwrap().resting_on(Some(premise))
    };
    let requests = [resting("old"), resting("older"), change(Event::new("Thing", "", ""), vec![put()]), resting("old")];
    let known = Known { values: [(id.clone(), "old".to_owned())].into(), ..Known::default() };
    assert_eq!(answers(known, &requests), ["1@41", "Conflict", "1@42", "Conflict"]);
}

/// Draws from few values, so that duplicates and conflicts are common.
fn random_request(rng: &mut fastrand::Rng) -> Request {
    if rng.u8(..6) == 0 {
        return change(Event::new("Thing", "", ""), vec![put(), Operation::Expect(rng.u64(1..4))]);
    }
    let frames = (0..rng.u8(1..4)).map(|_| Frame {
        index: rng.bool().then(|| rng.u64(1..20)),
        epoch: (rng.u8(..8) == 0).then(|| rng.u32(1..4)),
        dedupe_key: (rng.u8(..4) == 0).then(|| rng.u8(..4).to_string()),
        ..frame(&rng.u8(..2).to_string())
    });
    let append = Append::new(frames).source(["a", "b", source::LOCAL][rng.usize(..3)]);
    let cas = (rng.u8(..6) == 0).then(|| rng.u64(..3));
    let idempotency_key = (rng.u8(..4) == 0).then(|| rng.u8(..4).to_string());
    Request::from_append(Append { cas, idempotency_key, ..append }).unwrap()
}

fn random_groups() -> impl Iterator<Item = (u64, Vec<Request>)> {
    (0..100).map(|seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        (seed, (0..30).map(|_| random_request(&mut rng)).collect())
    })
}

#[test]
fn batches_form_one_chain_without_holes_and_no_source_goes_back() {
    for (seed, requests) in random_groups() {
        let mut plan = Plan::new(start(), Known::default());
        let receipts: Vec<_> = requests.iter().filter_map(|request| plan.add(request).ok()).collect();
        let (head, Known { sources, .. }, writes) = plan.finish();

        let mut cursor = start().cursor;
        let mut marks = HashMap::new();
        let mut epochs = Vec::new();
        for PlacedBatch { frame, header, hash } in &writes.batches {
            assert_eq!((header.position, header.prev_hash), (cursor.position + 1, cursor.hash), "seed {seed}");
            let events = frame.events.iter().map(|it| (&it.event, Hash::of(it.event.payload.as_str().as_bytes())));
            assert_eq!(*hash, header.hash(events), "seed {seed}");
            assert_eq!(header.recorded_at, start().recorded_at, "seed {seed}");
            cursor = Cursor { position: header.position, hash: *hash };

            let mark = Mark { epoch: header.epoch, index: header.index };
            let last = marks.insert(header.source, mark);
            assert!(last <= Some(mark), "seed {seed}");
            epochs.extend(last.is_none_or(|last| last.epoch < mark.epoch).then_some((header.source, mark.epoch)));
        }
        assert_eq!(head.cursor, cursor, "seed {seed}");
        assert_eq!(writes.epochs, epochs, "seed {seed}");
        assert_eq!(sources.iter().map(|(name, it)| (&**name, it.last)).collect::<HashMap<_, _>>(), marks);

        let appended: u64 = receipts.iter().filter(|it| !it.replayed).map(|it| it.appended).sum();
        assert_eq!(appended, cursor.position - start().cursor.position, "seed {seed}");
        for receipt in receipts {
            let batch = writes.batches.iter().find(|it| it.header.position == receipt.position).unwrap();
            assert_eq!((batch.header.source, batch.header.index), (&*receipt.source, receipt.index), "seed {seed}");
        }
    }
}

#[test]
fn a_refused_request_leaves_no_trace() {
    let mut refused = 0;
    for (seed, requests) in random_groups() {
        let mut with_refused = Plan::new(start(), Known::default());
        let mut without = Plan::new(start(), Known::default());
        for request in &requests {
            match with_refused.add(request) {
                Ok(receipt) => assert_eq!(without.add(request), Ok(receipt), "seed {seed}"),
                Err(_) => refused += 1,
            }
        }
        let [with_refused, without] = [with_refused, without].map(|plan| {
            let source_count = plan.accepted.known.source_count;
            let (head, _, Writes { batches, epochs, receipts, operations }) = plan.finish();
            (head.cursor, source_count, batches.len(), epochs, receipts.len(), operations.len())
        });
        assert_eq!(with_refused, without, "seed {seed}");
    }
    assert!(refused > 100, "only {refused} requests were refused");
}
