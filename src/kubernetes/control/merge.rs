//! Kubernetes's strategic merge patch, for the spec of a Pod that does not exist yet.

use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";

/// The field by which the elements of a list are matched. Any other list is replaced.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "resourceClaims"
        | "schedulingGates" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "volumeDevices" => Some("devicePath"),
        "ports" => Some("containerPort"),
        "hostAliases" => Some("ip"),
        "topologySpreadConstraints" => Some("topologyKey"),
        _ => None,
    }
}

fn says(patch: &Value, directive: &str) -> bool {
    patch[DIRECTIVE] == directive
}

/// A null deletes, and so does `$patch: delete`. With `$patch: replace`, nothing is merged.
pub fn apply(target: &mut Value, patch: &Map<String, Value>) {
    if !target.is_object() || patch.get(DIRECTIVE).is_some_and(|it| it == "replace") {
        *target = Map::new().into();
    }
    let Value::Object(fields) = target else { unreachable!("it was just made one") };
    for (name, patch) in patch.iter().filter(|(name, _)| *name != DIRECTIVE) {
        if patch.is_null() || says(patch, "delete") {
            fields.remove(name);
            continue;
        }
        let field = fields.entry(name).or_insert(Value::Null);
        match (patch, merge_key(name)) {
            (Value::Object(patch), _) => apply(field, patch),
            (Value::Array(patches), Some(key)) => apply_to_list(field, patches, key),
            _ => *field = patch.clone(),
        }
    }
}

fn apply_to_list(target: &mut Value, patches: &[Value], key: &str) {
    let replaces_all = |patch: &Value| says(patch, "replace") && patch.get(key).is_none();
    let mut list = match target.take() {
        Value::Array(list) if !patches.iter().any(replaces_all) => list,
        _ => Vec::new(),
    };
    for patch in patches.iter().filter(|patch| !replaces_all(patch)) {
        let found = list.iter().position(|element| patch.get(key).is_some() && element.get(key) == patch.get(key));
        match (found, patch) {
            _ if says(patch, "delete") => drop(found.map(|at| list.remove(at))),
            (Some(at), Value::Object(patch)) => apply(&mut list[at], patch),
            (None, Value::Object(patch)) => {
                let mut element = Value::Null;
                apply(&mut element, patch);
                list.push(element);
            }
            // The API server says what is wrong with it.
            _ => list.push(patch.clone()),
        }
    }
    *target = list.into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(mut target: Value, patch: Value) -> Value {
        apply(&mut target, patch.as_object().unwrap());
        target
    }

    #[test]
    fn lists_merge_by_their_keys_or_are_replaced() {
        let target = json!({"tolerations": [{"key": "a"}], "containers": [{
            "name": "c", "command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            "volumeMounts": [{"name": "v", "mountPath": "/a"}]}]});
        let patch = json!({"tolerations": [{"key": "b"}], "containers": [{"name": "side"}, {
            "name": "c", "command": ["c"], "env": [{"name": "B", "value": "3"}],
            "volumeMounts": [{"name": "v", "mountPath": "/b"}, {"mountPath": "/a", "readOnly": true}]}]});
        let expected = json!({"tolerations": [{"key": "b"}], "containers": [{
            "name": "c", "command": ["c"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "3"}],
            "volumeMounts": [{"name": "v", "mountPath": "/a", "readOnly": true}, {"name": "v", "mountPath": "/b"}]},
            {"name": "side"}]});
        assert_eq!(merged(target, patch), expected);
    }

    #[test]
    fn directives_delete_and_replace() {
        let target = json!({"a": 1, "b": {"x": 1}, "c": {"x": 1}, "env": [{"name": "A"}, {"name": "B"}], "volumes": [{"name": "v"}]});
        let patch = json!({"a": null, "b": {"$patch": "delete"}, "c": {"$patch": "replace", "y": 2},
            "env": [{"name": "A", "$patch": "delete"}], "volumes": [{"$patch": "replace"}, {"name": "w"}]});
        assert_eq!(merged(target, patch), json!({"c": {"y": 2}, "env": [{"name": "B"}], "volumes": [{"name": "w"}]}));
    }
}
