//! The Pods of `KubeTask`, `MultiContainerRun` and `PrepareData`, as Kanister would make them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::or;
use crate::actions::kanister::kube_call::{KubeTask, MultiContainerRun, PodArgs, PrepareData};
use crate::kubernetes::control::merge;

const CONTAINER: &str = "container";
const OUTPUT: &str = "output";
const JOB_PREFIX: &str = "kanister-job-";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// A Pod before its overrides.
pub struct Draft {
    /// How its name starts.
    pub prefix: &'static str,
    /// The container whose log has the outputs.
    pub main: &'static str,
    spec: Value,
}

pub struct Mount {
    pub claim: String,
    pub path: String,
    pub is_read_only: bool,
}

fn container(name: &str, image: &str, command: &[String]) -> Value {
    json!({"name": name, "image": image.trim(), "command": command})
}

impl Draft {
    fn single(prefix: &'static str, image: &str, command: &[String]) -> Self {
        let mut container = container(CONTAINER, image, command);
        container["imagePullPolicy"] = "IfNotPresent".into();
        Self { prefix, main: CONTAINER, spec: json!({"restartPolicy": "Never", "containers": [container]}) }
    }

    pub fn of_task(call: &KubeTask) -> Self {
        Self::single(JOB_PREFIX, &call.image, &call.command)
    }

    pub fn of_data(call: &PrepareData, mounts: &[Mount]) -> Self {
        let mut draft = Self::single("prepare-data-job-", &call.image, &call.command);
        let (volumes, mounts): (Vec<_>, Vec<_>) = (0..)
            .zip(mounts)
            .map(|(number, Mount { claim, path, is_read_only })| {
                let (name, source) = (format!("vol-{number}"), json!({"claimName": claim, "readOnly": is_read_only}));
                let mount = json!({"name": name, "mountPath": path, "readOnly": is_read_only});
                (json!({"name": name, "persistentVolumeClaim": source}), mount)
            })
            .unzip();
        draft.spec["volumes"] = volumes.into();
        draft.spec["containers"][0]["volumeMounts"] = mounts.into();
        if !call.serviceaccount.is_empty() {
            draft.spec["serviceAccountName"] = json!(call.serviceaccount);
        }
        draft
    }

    pub fn of_containers(call: &MultiContainerRun) -> Self {
        let sharing = |name, image, command| {
            let mut container = container(name, image, command);
            container["volumeMounts"] = json!([{"name": "shared", "mountPath": or(&call.shared_volume_dir, "/tmp/")}]);
            container
        };
        let given = [("medium", &call.shared_volume_medium), ("sizeLimit", &call.shared_volume_size_limit)];
        let empty_dir = BTreeMap::from_iter(given.into_iter().filter(|(_, value)| !value.is_empty()));
        let init = (!call.init_image.trim().is_empty()).then(|| sharing("init", &call.init_image, &call.init_command));
        let spec = json!({
            "restartPolicy": "Never",
            "volumes": [{"name": "shared", "emptyDir": empty_dir}],
            "initContainers": Vec::from_iter(init),
            "containers": [
                sharing(OUTPUT, &call.output_image, &call.output_command),
                sharing("background", &call.background_image, &call.background_command),
            ],
        });
        Self { prefix: JOB_PREFIX, main: OUTPUT, spec }
    }

    /// In the spec the ActionSet wins, and in labels and annotations the Blueprint. Neither changes `own_labels`.
    pub fn finish(
        mut self,
        name: &str,
        [blueprint, set]: [&PodArgs; 2],
        own_labels: BTreeMap<String, String>,
    ) -> Value {
        let for_each = self.for_each_container(&set.pod_override);
        for patch in [&blueprint.pod_override, &for_each] {
            merge::apply(&mut self.spec, patch);
        }
        let mut labels = BTreeMap::from([("createdBy".to_owned(), "kanister".to_owned())]);
        labels.extend([set.pod_labels.clone(), blueprint.pod_labels.clone(), own_labels].into_iter().flatten());
        let mut annotations = set.pod_annotations.clone();
        annotations.extend(blueprint.pod_annotations.clone());
        if self.main == OUTPUT {
            annotations.insert(DEFAULT_CONTAINER.to_owned(), OUTPUT.to_owned());
        }
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec})
    }

    /// An ActionSet's override is for all the phases. So in a Pod of several containers, its entry `container` stands
    /// for each that has none of its own. A Pod that lacks `init`, `background` or `output` passes over their entries.
    fn for_each_container(&self, patch: &Map<String, Value>) -> Map<String, Value> {
        let entries = |object: Option<&Value>| object.and_then(Value::as_array).cloned().unwrap_or_default();
        let common = entries(patch.get("containers")).into_iter().find(|entry| entry["name"] == CONTAINER);
        let mut patch = patch.clone();
        for list in ["initContainers", "containers"] {
            let (own, mut patches) = (entries(self.spec.get(list)), entries(patch.get(list)));
            let has = |list: &[Value], entry: &Value| list.iter().any(|other| other["name"] == entry["name"]);
            let is_usual =
                |entry: &Value| [CONTAINER, OUTPUT, "background", "init"].iter().any(|it| entry["name"] == *it);
            patches.retain(|entry| has(&own, entry) || !is_usual(entry));
            for container in &own {
                if let Some(mut entry) = common.clone().filter(|_| !has(&patches, container)) {
                    entry["name"] = container["name"].clone();
                    patches.push(entry);
                }
            }
            if patch.get(list).is_some_and(Value::is_array) || !patches.is_empty() {
                patch.insert(list.to_owned(), patches.into());
            }
        }
        patch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::typed;

    fn finish(draft: Draft, blueprint: Value, set: Value) -> Value {
        let own = BTreeMap::from([("annals/run".to_owned(), "r".to_owned())]);
        draft.finish("p", [&typed(blueprint).unwrap(), &typed(set).unwrap()], own)
    }

    #[test]
    fn the_set_wins_in_the_spec_and_the_blueprint_in_labels() {
        let draft = Draft::single(JOB_PREFIX, "first", &["true".to_owned()]);
        let args = |who: &str| {
            let spec = json!({"containers": [{"name": "container", "image": who, "env": [{"name": who}]}]});
            json!({"podOverride": spec, "podLabels": {"who": who, "annals/run": who}})
        };
        let pod = finish(draft, args("blueprint"), args("set"));
        assert_eq!(pod["metadata"]["labels"], json!({"annals/run": "r", "createdBy": "kanister", "who": "blueprint"}));
        let expected = json!([{"name": "container", "image": "set", "imagePullPolicy": "IfNotPresent", "command": ["true"],
            "env": [{"name": "blueprint"}, {"name": "set"}]}]);
        assert_eq!(pod["spec"]["containers"], expected);
    }

    #[test]
    fn the_sets_container_stands_for_those_that_exist_and_have_no_entry() {
        let call = json!({"backgroundImage": "b", "backgroundCommand": "b", "outputImage": "o", "outputCommand": "o"});
        let containers = json!([{"name": "container", "workingDir": "/all"}, {"name": "output", "workingDir": "/own"}]);
        let set = json!({"podOverride": {"containers": containers}});
        let pod = finish(Draft::of_containers(&typed(call).unwrap()), json!({}), set.clone());
        let folders = pod["spec"]["containers"].as_array().unwrap().iter().map(|it| [&it["name"], &it["workingDir"]]);
        assert_eq!(json!(Vec::from_iter(folders)), json!([["output", "/own"], ["background", "/all"]]));
        assert_eq!(pod["spec"]["initContainers"], json!([]));

        let pod = finish(Draft::single(JOB_PREFIX, "i", &[]), json!({}), set);
        assert_eq!(
            (pod["spec"]["containers"][0]["workingDir"].as_str(), pod["spec"]["containers"].get(1)),
            (Some("/all"), None)
        );
    }
}
