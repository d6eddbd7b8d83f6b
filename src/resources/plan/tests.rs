use super::*;
use crate::api::resource::apply::Deletion;

fn thing(name: &str, spec: Value) -> Resource {
    Resource::new(&json!({"apiVersion": "example/v1", "kind": "Thing", "metadata": {"name": name}, "spec": spec}))
        .unwrap()
}

fn id(name: &str) -> ResourceId {
    thing(name, json!({})).id().clone()
}

fn delete(name: &str, version: Option<&str>) -> Operation {
    Operation::Delete(Deletion { id: id(name), resource_version: version.map(str::to_owned) })
}

/// Stands in for the log's objects.
#[derive(Clone, Default)]
struct Store {
    stored: Stored,
    index: u64,
}

impl Store {
    /// Plans one request, going on past refusals, and commits its change as the writer would.
    fn run(&mut self, operations: &[Operation]) -> (Vec<Result<Outcome, ErrorKind>>, Change) {
        let before = self.stored.clone();
        let vault = Err(Error::conflict("there is no key"));
        let restrictions = Restrictions::default();
        let mut plan = Plan::new(&before, &Rights::Management, &vault, false, &restrictions);
        let add = |operation| match plan.add(operation) {
            Ok(()) => Ok(plan.effects.last().unwrap().outcome),
            Err(error) => Err(error.kind()),
        };
        let outcomes = operations.iter().map(add).collect();
        let mut change = Change::by("");
        plan.write(&mut change, &operations.iter().map(|it| it.id().clone()).collect()).unwrap();

        self.index += u64::from(!change.events.is_empty());
        for (object, operation) in &change.operations {
            let id = id(&object.name);
            match operation {
                objects::Operation::Expect(version) => {
                    assert_eq!(before.get(&id).and_then(Resource::version).unwrap_or("0"), version.to_string());
                }
                objects::Operation::Put { value, .. } => {
                    let resource = serde_json::from_str::<Resource>(value).unwrap();
                    self.stored.insert(id, resource.with_version(Some(&self.index.to_string())));
                }
                objects::Operation::Delete => _ = self.stored.remove(&id),
            }
        }
        (outcomes, change)
    }

    fn one(&mut self, operation: Operation) -> Result<Outcome, ErrorKind> {
        self.run(&[operation]).0[0]
    }

    /// Each name with its version and fields. The uids are random, and so are left out.
    fn contents(&self) -> Value {
        self.stored.values().map(|it| json!([it.id().name(), it.version(), it.fields])).collect()
    }
}

#[test]
fn apply_merges_and_replace_does_not() {
    let mut store = Store::default();
    assert_eq!(store.one(Operation::Replace(thing("a", json!({})))), Err(ErrorKind::NotFound));
    assert_eq!(store.one(Operation::Create(thing("a", json!({"x": 1, "y": 2})))), Ok(Outcome::Created));
    assert_eq!(store.one(Operation::Create(thing("a", json!({})))), Err(ErrorKind::Conflict));
    let uid = store.stored[&id("a")].uid().unwrap().to_owned();

    assert_eq!(store.one(Operation::Apply(thing("a", json!({"y": null, "z": 3})))), Ok(Outcome::Modified));
    assert_eq!(store.contents(), json!([["a", "2", {"spec": {"x": 1, "z": 3}}]]));
    assert_eq!(store.one(Operation::Replace(thing("a", json!({"w": 4})))), Ok(Outcome::Modified));
    assert_eq!(store.contents(), json!([["a", "3", {"spec": {"w": 4}}]]));
    assert_eq!(store.stored[&id("a")].uid(), Some(&*uid));
}

#[test]
fn a_version_that_is_given_must_be_the_stored_one() {
    let mut store = Store::default();
    let apply = |x: u8, version| Operation::Apply(thing("a", json!({"x": x})).with_version(version));
    assert_eq!(store.one(apply(1, Some("1"))), Err(ErrorKind::Conflict));
    assert_eq!(store.one(apply(1, None)), Ok(Outcome::Created));
    assert_eq!(store.one(apply(2, Some("1"))), Ok(Outcome::Modified));
    assert_eq!(store.one(apply(3, Some("1"))), Err(ErrorKind::Conflict));
    assert_eq!(store.one(delete("a", Some("1"))), Err(ErrorKind::Conflict));
    assert_eq!(store.one(delete("a", Some("2"))), Ok(Outcome::Deleted));
    assert_eq!(store.one(delete("a", Some("2"))), Ok(Outcome::Absent));
}

#[test]
fn operations_that_cancel_out_write_nothing() {
    let mut store = Store::default();
    let create = |name| Operation::Create(thing(name, json!({"x": 1})));
    store.one(create("a")).unwrap();
    let (outcomes, change) = store.run(&[delete("a", None), create("a"), create("b"), delete("b", None)]);
    assert_eq!(outcomes, [Outcome::Deleted, Outcome::Created, Outcome::Created, Outcome::Deleted].map(Ok));
    assert!(change.events.is_empty());
}

/// Draws from few names, fields and versions, so that conflicts are common.
fn random_operation(rng: &mut fastrand::Rng) -> Operation {
    let name = ["a", "b", "c"][rng.usize(..3)];
    let version = (rng.u8(..4) == 0).then(|| rng.u8(1..4).to_string());
    let field = ["x", "y"][rng.usize(..2)];
    let resource = thing(name, json!({field: rng.bool().then(|| rng.u8(..2))})).with_version(version.as_deref());
    match rng.u8(..5) {
        0 => Operation::Create(resource),
        1 => Operation::Replace(resource),
        2 => delete(name, version.as_deref()),
        _ => Operation::Apply(resource),
    }
}

/// Calls `check` with a store, the next request for it, and the seed.
fn for_random_requests(check: impl Fn(&Store, &[Operation], u64)) {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut store = Store::default();
        for _ in 0..5 {
            let operations: Vec<_> = (0..rng.u8(1..6)).map(|_| random_operation(&mut rng)).collect();
            check(&store, &operations, seed);
            store.run(&operations);
        }
    }
}

#[test]
fn applying_the_same_again_changes_nothing() {
    for_random_requests(|store, operations, seed| {
        let mut store = store.clone();
        let resources = operations.iter().filter_map(Operation::resource);
        let applies: Vec<_> = resources.map(|it| Operation::Apply(it.clone().with_version(None))).collect();
        assert!(store.run(&applies).0.iter().all(Result::is_ok), "seed {seed}");
        assert!(store.run(&applies).1.events.is_empty(), "seed {seed}");
    });
}

#[test]
fn a_refused_operation_leaves_no_trace() {
    for_random_requests(|store, operations, seed| {
        let mut with_refused = store.clone();
        let (outcomes, _) = with_refused.run(operations);
        let accepted = operations.iter().cloned().zip(outcomes).filter(|(_, outcome)| outcome.is_ok());
        let (accepted, outcomes): (Vec<_>, Vec<_>) = accepted.unzip();
        let mut without = store.clone();
        assert_eq!(without.run(&accepted).0, outcomes, "seed {seed}");
        assert_eq!(with_refused.contents(), without.contents(), "seed {seed}");
    });
}

/// The writer refuses a whole change if one expectation fails, so this makes a request all or nothing.
#[test]
fn one_change_expects_all_that_was_read_and_has_an_event_for_each_difference() {
    for_random_requests(|before, operations, seed| {
        let mut after = before.clone();
        let (_, change) = after.run(operations);
        let expected = change.operations.iter().filter(|(_, it)| matches!(it, objects::Operation::Expect(_)));
        let expected: BTreeSet<_> = expected.map(|(object, _)| id(&object.name)).collect();
        let read: BTreeSet<_> = operations.iter().map(|it| it.id().clone()).collect();
        assert_eq!(expected, read, "seed {seed}");
        let changed = read.iter().filter(|id| differ(before.stored.get(id), after.stored.get(id)));
        assert_eq!(change.events.len(), changed.count(), "seed {seed}");
    });
}
