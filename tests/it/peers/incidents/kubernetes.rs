//! Eleven incidents on a real control plane, which sends its audit log by its real webhook.

use reqwest::Method;
use serde_json::{Value, json};

use super::super::control_plane::{AuditWebhook, ControlPlane};
use super::kubelet::{Kubelet, Program};
use super::{Diary, Incident, incident};
use crate::support::*;

const BOT: &str = "system:serviceaccount:default:deploy-bot";
const PEOPLE: [&str; 3] = ["oncall", "developer", "platform"];

struct Stage {
    plane: ControlPlane,
    server: Server,
    kubelet: Kubelet,
    bot: Program,
    diary: Diary,
}

impl Stage {
    /// Runs kubectl with this person's certificate, and notes the deed unless that is empty.
    async fn kubectl(&self, person: &str, deed: &str, arguments: &str, input: &str) {
        let file = |ending| format!("{}/{person}.{ending}", self.plane.folder.path().display());
        let login = format!("--client-certificate={} --client-key={}", file("crt"), file("key"));
        self.plane.kubectl(&format!("{login} -n store {arguments}"), input).await;
        let actor = arguments.split(' ').find_map(|argument| argument.strip_prefix("--as=")).unwrap_or(person);
        if !deed.is_empty() {
            self.diary.note(actor, deed);
        }
    }

    /// The pipeline creates an object. `collection` is its path without the namespace, as in `api/v1/services`.
    async fn create(&self, namespace: &str, collection: &str, object: Value) {
        let (prefix, resource) = collection.rsplit_once('/').unwrap();
        let created =
            self.bot.send(Method::POST, &format!("/{prefix}/namespaces/{namespace}/{resource}"), object).await;
        let [kind, name] = [&created["kind"], &created["metadata"]["name"]].map(|it| it.as_str().unwrap());
        self.diary.note(BOT, &format!("{kind} {name} create"));
    }

    /// A Deployment with a Service and a mounted ConfigMap, all of which compete as suspects. `more` is merged into
    /// the Pods' spec and into their container.
    async fn deploy(&self, namespace: &str, app: &str, more: [Value; 2]) {
        let (labels, config) = (json!({"app": app}), format!("{app}-config"));
        let data = json!({format!("{app}.toml"): "[server]\nport = 8080\n\n[backend]\ntimeout = 30\nretries = 2\n"});
        self.create(namespace, "api/v1/configmaps", json!({"metadata": {"name": config}, "data": data})).await;
        let service = json!({"metadata": {"name": app}, "spec": {"selector": labels, "ports": [{"port": 80}]}});
        self.create(namespace, "api/v1/services", service).await;
        let mut container =
            json!({"name": "app", "image": format!("{app}:2.7"), "resources": {"limits": {"memory": "256Mi"}}});
        json_patch::merge(&mut container, &more[1]);
        let volumes = json!([{"name": "config", "configMap": {"name": config}}]);
        let mut spec = json!({"containers": [container], "volumes": volumes, "nodeSelector": {"pool": "main"}});
        json_patch::merge(&mut spec, &more[0]);
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let deployment =
            json!({"metadata": {"name": app}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
        self.create(namespace, "apis/apps/v1/deployments", deployment).await;
        self.kubelet.ready_pod(app).await;
    }

    async fn add_namespace(&self, name: &str) {
        self.kubectl("platform", &format!("Namespace {name} create"), &format!("create namespace {name}"), "").await;
    }

    async fn edited_config(&self) -> Incident {
        self.deploy("store", "cart", plain()).await;
        let data = json!({"data": {"cart.toml": "[server]\nport = 8080\n\n[backend]\ntimeout = 3\nretries = 2\n"}});
        let patch = "patch configmap cart-config --patch-file=/dev/stdin";
        self.kubectl("developer", "", &format!("{patch} --dry-run=server"), &data.to_string()).await;
        self.kubectl("oncall", "ConfigMap cart-config update", patch, &data.to_string()).await;
        // It changes nothing, and is answered with the other's version.
        self.kubectl("developer", "", patch, &data.to_string()).await;
        self.kubectl("developer", "Deployment cart update", "annotate deployment cart team=shop", "").await;
        self.kubelet.crash("cart", "starting\nfatal: deadline exceeded").await;
        incident("deployment cart", "crash", "ConfigMap cart-config update")
    }

    async fn bad_image(&self) -> Incident {
        self.deploy("store", "search", plain()).await;
        self.kubectl("oncall", "Deployment search scale", "scale deployment search --replicas=3", "").await;
        let patch = json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "search:typo"}]}}}});
        self.bot.send(Method::PATCH, "/apis/apps/v1/namespaces/store/deployments/search", patch).await;
        self.diary.note(BOT, "Deployment search update");
        incident("deployment search", "cannot_start", "Deployment search update")
    }

    async fn less_memory(&self) -> Incident {
        self.deploy("store", "ranker", plain()).await;
        self.kubectl(
            "developer",
            "Deployment ranker update",
            "set resources deployment ranker --limits=memory=16Mi",
            "",
        )
        .await;
        incident("deployment ranker", "oom_kill", "Deployment ranker update")
    }

    async fn rotated_secret(&self) -> Incident {
        self.create("store", "api/v1/secrets", json!({"metadata": {"name": "bank"}, "stringData": {"key": "one"}}))
            .await;
        self.deploy("store", "payments", [json!({}), json!({"envFrom": [{"secretRef": {"name": "bank"}}]})]).await;
        self.kubectl("platform", "Secret bank update", r#"patch secret bank -p {"stringData":{"key":"two"}}"#, "")
            .await;
        self.kubelet.crash("payments", "401 from upstream").await;
        incident("deployment payments", "crash", "Secret bank update")
    }

    async fn narrowed_role(&self) -> Incident {
        self.create("store", "api/v1/serviceaccounts", json!({"metadata": {"name": "indexer"}})).await;
        self.kubectl("platform", "Role reader create", "create role reader --verb=get,list --resource=pods", "").await;
        let binding = "create rolebinding reads --role=reader --serviceaccount=store:indexer";
        self.kubectl("platform", "RoleBinding reads create", binding, "").await;
        self.deploy("store", "indexer", [json!({"serviceAccountName": "indexer"}), json!({})]).await;
        let patch = r#"patch role reader --type=json -p [{"op":"remove","path":"/rules/0/verbs/1"}]"#;
        self.kubectl("platform", "Role reader update", &format!("--as=security --as-group=system:masters {patch}"), "")
            .await;
        self.kubelet.crash("indexer", "pods is forbidden").await;
        incident("deployment indexer", "crash", "Role reader update")
    }

    /// This control plane runs no controller for EndpointSlices either.
    async fn wrong_selector(&self) -> Incident {
        self.deploy("store", "front", plain()).await;
        let slices = "/apis/discovery.k8s.io/v1/namespaces/store/endpointslices";
        let metadata = json!({"name": "front-1", "labels": {"kubernetes.io/service-name": "front", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}});
        let slice = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}]});
        self.kubelet.0.send(Method::POST, slices, slice).await;
        self.kubectl("developer", "Service front update", "set selector service front app=frontend", "").await;
        self.kubelet.0.send(Method::PATCH, &format!("{slices}/front-1"), json!({"endpoints": []})).await;
        incident("service front", "no_endpoints", "Service front update")
    }

    async fn drained_node(&self) -> Incident {
        self.deploy("store", "trainer", [json!({"nodeSelector": {"pool": "gpu"}}), json!({})]).await;
        self.kubectl("platform", "Node gpu-1 cordon", "drain gpu-1", "").await;
        incident("deployment trainer", "unplaced", "Node gpu-1 cordon")
    }

    async fn deleted_account(&self) -> Incident {
        self.create("store", "api/v1/serviceaccounts", json!({"metadata": {"name": "postman"}})).await;
        self.deploy("store", "mailer", [json!({"serviceAccountName": "postman"}), json!({})]).await;
        self.kubectl("developer", "", "delete serviceaccount postman --dry-run=server", "").await;
        self.kubectl("oncall", "ServiceAccount postman delete", "delete serviceaccount postman", "").await;
        self.kubectl("developer", "Deployment mailer restart", "rollout restart deployment mailer", "").await;
        incident("deployment mailer", "cannot_create", "ServiceAccount postman delete")
    }

    async fn new_limit(&self) -> Incident {
        self.add_namespace("reports").await;
        self.deploy("reports", "exporter", plain()).await;
        let limit = json!({"metadata": {"name": "frugal"}, "spec": {"limits": [{"type": "Container", "max": {"memory": "64Mi"}}]}});
        self.create("reports", "api/v1/limitranges", limit).await;
        let pod = self.kubelet.ready_pod("exporter").await;
        let pod = pod["metadata"]["name"].as_str().unwrap();
        self.kubectl("oncall", &format!("Pod {pod} delete"), &format!("-n reports delete pod {pod}"), "").await;
        incident("deployment exporter", "cannot_create", "LimitRange frugal create")
    }

    async fn closed_network(&self) -> Incident {
        self.deploy("store", "checkout", plain()).await;
        let spec =
            json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["checkout"]}]}});
        let policy = json!({"metadata": {"name": "lockdown"}, "spec": spec});
        self.create("store", "apis/networking.k8s.io/v1/networkpolicies", policy).await;
        self.kubelet.fail_probe("checkout", "Readiness probe failed: i/o timeout").await;
        incident("deployment checkout", "unhealthy", "NetworkPolicy lockdown create")
    }

    /// No rule knows this kind.
    async fn custom_kind(&self) -> Incident {
        self.create("store", "api/v1/configmaps", json!({"metadata": {"name": "tuning"}, "data": {"shards": "4"}}))
            .await;
        let spec = json!({"settings": {"configMapRef": {"name": "tuning"}}, "size": 1});
        let cache = json!({"apiVersion": "example.com/v1", "kind": "Cache", "metadata": {"name": "hot"}, "spec": spec});
        self.create("store", "apis/example.com/v1/caches", cache).await;
        self.kubectl("oncall", "ConfigMap tuning update", r#"patch configmap tuning -p {"data":{"shards":"0"}}"#, "")
            .await;
        self.kubectl("developer", "Cache hot update", "label cache hot tier=gold", "").await;
        let status =
            json!({"status": {"conditions": [{"type": "Ready", "status": "False", "message": "division by zero"}]}});
        self.kubelet.0.send(Method::PATCH, "/apis/example.com/v1/namespaces/store/caches/hot", status).await;
        incident("cache hot", "unhealthy", "ConfigMap tuning update")
    }

    /// Changes that harm nothing, in the incidents' namespace and in another.
    async fn churn(&self) {
        self.add_namespace("preview").await;
        self.deploy("preview", "demo", plain()).await;
        self.deploy("store", "blog", plain()).await;
        for (round, person) in PEOPLE.iter().cycle().take(6).enumerate() {
            self.create("store", "api/v1/configmaps", json!({"metadata": {"generateName": "note-"}})).await;
            self.kubectl(person, "Deployment blog update", &format!("set image deployment/blog app=blog:{round}"), "")
                .await;
            let scale = format!("-n preview scale deployment demo --replicas={}", 4 - round % 2 * 3);
            self.kubectl(person, "Deployment demo scale", &scale, "").await;
        }
        self.kubectl("platform", "Node worker-1 update", "label node worker-1 rack=7", "").await;
        self.kubectl("oncall", "Deployment blog pause", "rollout pause deployment blog", "").await;
        self.kubectl(
            "oncall",
            "ConfigMap blog-config update",
            r#"patch configmap blog-config -p {"metadata":{"finalizers":["example.com/keep"]}}"#,
            "",
        )
        .await;
        self.kubectl("developer", "Deployment blog delete", "delete deployment blog", "").await;
        self.kubectl("platform", "Namespace preview delete", "delete namespace preview", "").await;
    }
}

fn plain() -> [Value; 2] {
    [json!({}), json!({})]
}

/// All that is made here exists before the recording begins, and so must be no change.
async fn prepare(plane: &ControlPlane, kubelet: &Kubelet) {
    for person in PEOPLE {
        let script = format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=system:masters/CN={person} \
             -addext basicConstraints=CA:FALSE -keyout {person}.key -out {person}.crt -CA ca.crt -CAkey ca.key"
        );
        run(piped("sh").current_dir(plane.folder.path()).args(["-c", &script]), b"").await.ok();
    }
    for (node, pool) in [("worker-1", "main"), ("worker-2", "main"), ("gpu-1", "gpu")] {
        kubelet.add_node(node, json!({"pool": pool})).await;
    }
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "caches", "kind": "Cache"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let definition = json!({"metadata": {"name": "caches.example.com"}, "spec": spec});
    kubelet.0.send(Method::POST, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    plane.kubectl("create namespace store", "").await;
    plane.kubectl("create serviceaccount deploy-bot", "").await;
    plane
        .kubectl("create clusterrolebinding bot --clusterrole=cluster-admin --serviceaccount=default:deploy-bot", "")
        .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes: make test-peers"]
async fn kubernetes_incidents_have_their_actors_and_their_causes() {
    let (mut first, database) = Server::fresh().await;
    let webhook = AuditWebhook { url: &first.url, source: "prod", ..AuditWebhook::default() };
    let plane = ControlPlane::start_audited(true, webhook, &["--client-ca-file=ca.crt"]).await;
    let kubelet = Kubelet(Program::new(&plane, "kubelet/v1.34.3", None));
    prepare(&plane, &kubelet).await;
    let bot = Program::new(&plane, "pipeline/1.0", Some(plane.kubectl("create token deploy-bot", "").await));

    first.stop().await;
    let folder = open_temp_dir();
    let key = master_key(&folder, "7");
    let cluster = format!("--kubernetes=prod={}", plane.kubeconfig());
    let server = Server::on(
        &database.url,
        &[&first.listen(), &key, &cluster, "--kubernetes-kind=*", "--kubernetes-kind=Secret"],
    )
    .await;
    until("all kinds are listed", async || {
        let notices = server.replay("region=prod&namespace=*&topic=Recording").await;
        let count = |kind: &str| notices.iter().flat_map(events).filter(|event| event["Type"] == kind).count();
        keys(&notices).contains(&"Cache.example.com") && count("RecordingStarted") == count("RecordingComplete")
    })
    .await;
    assert_eq!(server.run(&["changes", "--source=prod"]).await.ok(), "");

    let stage = Stage { plane, server, kubelet, bot, diary: Diary::default() };
    // Four actors work at once, each through several incidents.
    let script = Box::pin(async {
        let (one, two, three, ()) = tokio::join!(
            Box::pin(async {
                vec![
                    stage.edited_config().await,
                    stage.less_memory().await,
                    stage.deleted_account().await,
                    stage.custom_kind().await,
                ]
            }),
            Box::pin(async {
                vec![
                    stage.bad_image().await,
                    stage.narrowed_role().await,
                    stage.wrong_selector().await,
                    stage.closed_network().await,
                ]
            }),
            Box::pin(async { vec![stage.rotated_secret().await, stage.new_limit().await, stage.drained_node().await] }),
            Box::pin(stage.churn()),
        );
        one.into_iter().chain(two).chain(three).collect::<Vec<_>>()
    });
    let incidents = tokio::select! {
        incidents = script => incidents,
        () = Box::pin(stage.kubelet.run()) => unreachable!(),
    };

    // Each kind's watch, and the audit log, may be behind by another amount.
    until("every action has a name", async || stage.diary.is_named_in(&stage.server).await).await;
    assert_eq!(stage.diary.check(&stage.server).await, [""; 0]);
    for incident in &incidents {
        incident.check(&stage.server).await;
    }
    let problems = stage.server.run(&["problems"]).await.ok();
    assert_eq!(problems.lines().count(), incidents.len(), "{problems}");
    let role = json_lines(&stage.server.run(&["changes", "--json", "--topic=Role", "--type=update"]).await.ok());
    assert_eq!((&role[0]["Actor"], &role[0]["Impersonator"]), (&json!("security"), &json!("platform")));
}
