//! The families that annals comes with.

use crate::history::family::Families;
use crate::kubernetes::audit::family::Audit;
use crate::kubernetes::changes::{intent_fields, short_path};
use crate::kubernetes::family::Kubernetes;
use crate::nomad::family::Nomad;
use crate::resources::family::ResourceFamily;

/// The built-in families. Each is asked before those above it, so Nomad's gets the events that no other owns.
#[rustfmt::skip]
pub fn built_in() -> Families {
    Families::new(Nomad)
        .with(Audit)
        .with(ResourceFamily { style: Kubernetes, intent_fields, short_path })
        .with(Kubernetes)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::event::Event;
    use crate::history::family::Family;
    use crate::json::payload::Payload;
    use crate::secrets::{Redactor, SecretPath};

    struct Toy;

    impl Family for Toy {
        fn name(&self) -> &'static str {
            "toy"
        }

        fn owns(&self, event: &Event) -> bool {
            event.topic == "Toy"
        }

        fn secret_paths(&self) -> Vec<SecretPath> {
            vec![SecretPath::new("pin")]
        }
    }

    fn event(topic: &str, kind: &str, payload: &Value) -> Event {
        Event::new(topic, kind, "k").with_payload(Payload::new(payload).unwrap())
    }

    #[test]
    fn an_event_belongs_to_the_first_family_that_owns_it() {
        let families = built_in().with(Toy);
        for (topic, kind, object_kind, expected) in [
            ("Job", "Added", "Job", ("kubernetes", "Job")),
            ("Job", "JobRegistered", "Job", ("plain", "Job")),
            ("Job", "Added", "Pod", ("plain", "Job")),
            ("Reconcile", "JobVanished", "", ("plain", "Job")),
            ("Resource", "Added", "Job", ("resource", "Job")),
            ("Resource", "Added", "Resource", ("kubernetes", "Resource")),
            ("Toy", "Added", "Toy", ("toy", "Toy")),
        ] {
            let event = event(topic, kind, &json!({"apiVersion": "v1", "kind": object_kind}));
            let family = families.of(&event);
            assert_eq!((family.name(), family.topic(&event)), expected, "{topic} {kind} {object_kind}");
        }
    }

    #[test]
    fn an_unknown_name_is_refused_with_the_known_ones() {
        let message = built_in().check_name("toy").unwrap_err().to_string();
        assert!(message.starts_with("must be plain, kubernetes, resource or audit, not "), "{message}");
        assert!(built_in().with(Toy).check_name("toy").is_ok());
    }

    #[test]
    fn redaction_takes_the_paths_of_the_family_of_the_fallback_and_of_the_user() {
        let redactor = Redactor::new(None, built_in().with(Toy), &[SecretPath::new("mine")]);
        for (topic, kind, expected) in [
            ("Toy", "Added", "SecretID mine pin"),
            ("Secret", "Added", "SecretID annotations data env mine"),
            ("ConfigMap", "Added", "SecretID annotations env mine"),
            ("Secret", "Rotated", "SecretID mine"),
        ] {
            let payload = json!({
                "apiVersion": "v1", "kind": topic, "SecretID": "s", "mine": "s", "pin": "s", "data": {"a": "s"},
                "env": [{"value": "s"}], "annotations": {"kapp.k14s.io/original": "s"},
            });
            let mut events = [event(topic, kind, &payload)];
            redactor.redact(&mut events);
            let redacted = events[0].payload.json().members().filter(|(_, value)| value.text().contains("redacted"));
            let mut names: Vec<_> = redacted.map(|(name, _)| name).collect();
            names.sort();
            assert_eq!(names.join(" "), expected, "{topic} {kind}");
        }
    }

    fn allocation(status: &str, events: Value) -> Value {
        json!({"Allocation": {"JobID": "web", "ClientStatus": status, "TaskStates": {"app": {"Events": events}}}})
    }

    #[test]
    fn says_what_happened() {
        let exit = json!({"Type": "Terminated", "Time": 2, "ExitCode": 137});
        let then = |kind| json!({"Type": kind, "Time": 3});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "k"}});
        for (topic, kind, payload, expected) in [
            (
                "Allocation",
                "AllocationUpdated",
                allocation("failed", json!([exit])),
                "web: task app exited 137, allocation failed",
            ),
            (
                "Allocation",
                "AllocationUpdated",
                allocation("pending", json!([exit, then("Restarting")])),
                "web: task app exited 137, restarting",
            ),
            (
                "Allocation",
                "AllocationUpdated",
                allocation("running", json!([exit, then("Started")])),
                "web: task app started",
            ),
            ("Allocation", "Odd", json!({"Allocation": {"TaskStates": 1}}), r#"k: odd, {"TaskStates":1}"#),
            ("Job", "JobRegistered", json!({"Job": {"Version": 2, "Status": "running"}}), "k: version 2 registered"),
            ("NodePool", "NodePoolUpserted", json!(null), "k: upserted"),
            ("Deploy", "RolledBack", json!({"to": 1}), r#"k: rolled back, {"to":1}"#),
            ("Pod", "Deleted", pod, "k: Pod deleted"),
            (
                "Source",
                "PossibleGap",
                json!({"FromIndex": 5, "ToIndex": 9}),
                "k: events may be missing from index 5 to 9",
            ),
        ] {
            assert_eq!(built_in().words(&event(topic, kind, &payload)).to_string(), expected);
        }
    }
}
