//! Blueprints and ActionSets on one server. `takeover` has them on several.

use serde_json::{Value, json};

use crate::support::log_tables::sql;
use crate::support::*;

const HEAD: &str = "apiVersion: cr.kanister.io/v1alpha1";

/// A phase that runs a script of `sh` with these arguments.
fn script(name: &str, script: &str, arguments: &[&str]) -> Value {
    json!({"name": name, "func": "Exec", "args": {"command": ([&["sh", "-c", script, "sh"], arguments].concat())}})
}

/// A phase whose output `k` is this template.
fn echo(name: &str, template: &str) -> Value {
    script(name, r#"echo noise; echo "at ###Phase-output###: {\"key\":\"k\",\"value\":\"$1\"}""#, &[template])
}

fn wait(name: &str, duration: &str) -> Value {
    json!({"name": name, "func": "Wait", "args": {"duration": duration}})
}

#[tokio::test]
async fn templates_see_every_parameter_and_a_sequel_gets_the_artifacts() {
    let (server, _shelved) = Shelved::start(&["--allow-exec"]).await;
    let others = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {word: abc}}\n---\n\
                  {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {colour: blue}}\n---\n\
                  {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 3}}";
    server.apply(others).await.ok();
    let mut second = echo("two", "{{ .Phases.one.Output.k }} {{ .Phases.two.ConfigMaps.own.Data.colour }}");
    second["objects"] = json!({"own": {"kind": "ConfigMap", "name": "{{ .Options.map }}"}});
    let first = "{{ .Secrets.x.Data.word | toString | upper }} {{ .ConfigMaps.y.Data.colour }} {{ .Deployment.Name }} \
                 {{ .Object.spec.replicas }} {{ .Profile.Location.Type }} {{ index .ArtifactsIn \"out\" | len }}";
    let artifact = json!({"keyValue": {"condition": "{{ .Phases.two.Output.k }} {{ .DeferPhase.Output.k }}"}});
    let action = json!({"phases": [echo("one", first), second], "deferPhase": echo("", "end"), "outputArtifacts": {"out": artifact}});
    server.apply(&blueprint(action)).await.ok();

    let status =
        server.act("b a --name=r -p disk --secret x=s --config-map y=c -o map=c --object deployment/web").await;
    assert_eq!(
        status["actions"][0]["artifacts"],
        json!({"out": {"keyValue": {"condition": "ABC blue web 3 file 0 blue end"}}})
    );
    assert_eq!(status["progress"]["percentCompleted"], "100");
    assert_eq!(server.complete("b a --from=r").await["k"], "ABC blue web 3 file 2 blue");

    let mut story: Vec<_> = server
        .replay("topic=Resource:ActionSet/r")
        .await
        .iter()
        .map(|frame| {
            let status = &events(frame)[0]["Payload"]["status"];
            format!("{} {}", status["state"].as_str().unwrap_or("new"), phases(status).join(" "))
        })
        .collect();
    story.dedup();
    let expected = [
        "new ",
        "running pending/0 pending/0 pending/0",
        "running running/1 pending/0 pending/0",
        "running complete/1 pending/0 pending/0",
        "running complete/1 running/1 pending/0",
        "running complete/1 complete/1 pending/0",
        "running complete/1 complete/1 running/1",
        "running complete/1 complete/1 complete/1",
        "complete complete/1 complete/1 complete/1",
    ];
    assert_eq!(story, expected);
}

#[tokio::test]
async fn the_first_error_is_kept_and_other_actions_go_on() {
    let (server, shelved) = Shelved::start(&["--allow-exec"]).await;
    // Each of the two actions waits for the other's file, so they must run at once.
    let meet = script(
        "meet",
        r#"cd "$1"; touch "$2"; until [ -e x ] && [ -e y ]; do sleep 0.05; done; [ "$2" = y ]"#,
        &[shelved.root().to_str().unwrap(), "{{ .Options.me }}"],
    );
    let clean_up = script("clean", r#"[ "$1" = y ] || exit 7"#, &["{{ .Options.me }}"]);
    let artifacts = json!({"out": {"keyValue": {"k": "{{ .Phases.then.Output.k }}"}}});
    let action = json!({"phases": [meet, echo("then", "done")], "deferPhase": clean_up, "outputArtifacts": artifacts});
    server.apply(&blueprint(action)).await.ok();
    let actions = ["x", "y"]
        .map(|me| json!({"name": "a", "blueprint": "b", "options": {"me": me}, "preferredVersion": "v9.1.0"}));
    let set =
        format!("{HEAD}\nkind: ActionSet\nmetadata: {{generateName: pair-}}\nspec: {}", json!({"actions": actions}));
    let created = server.apply(&set).await.ok();
    let name = created.strip_prefix("ActionSet default/").unwrap().strip_suffix(" created\n").unwrap();
    assert!(name.starts_with("pair-") && name.len() > 5);

    let status = server.until_ended(name).await;
    assert_eq!(status["error"]["message"], r#"action "a": phase "meet": the command has ended with exit status: 1"#);
    assert_eq!(phases(&status), ["failed/1", "pending/0", "failed/1"]);
    assert_contains(status["actions"][0]["deferPhase"]["error"]["message"].as_str().unwrap(), "exit status: 7");
    assert_eq!(
        [&status["actions"][0]["artifacts"], &status["actions"][1]["artifacts"]["out"]["keyValue"]["k"]],
        [&Value::Null, &json!("done")]
    );
    assert_contains(&server.run(&["describe", "ActionSet", name]).await.ok(), "exit status: 1");
    server.until_metric("annals_runs_failed_total", 1.0).await;
}

#[tokio::test]
async fn a_run_ends_at_a_cancel_or_a_timeout_and_cleans_up() {
    let (server, shelved) = Shelved::start(&["--allow-exec"]).await;
    let root = shelved.root().to_str().unwrap().to_owned();
    let mut sleeper =
        script("sleep", r#"sleep 600 & echo $! > "$1.new"; mv "$1.new" "$1"; wait"#, &["{{ .Options.file }}"]);
    let clean_up = script("clean", r#"mv "$1" "$1.cleaned""#, &["{{ .Options.file }}"]);
    server.apply(&blueprint(json!({"phases": [sleeper], "deferPhase": clean_up}))).await.ok();
    server.act(&format!("b a --detach --name=c -o file={root}/c")).await;
    until("it has started", async || shelved.root().join("c").exists()).await;
    let edit = format!("{HEAD}\nkind: ActionSet\nmetadata: {{name: c}}\nspec: {{actions: []}}");
    assert_contains(&server.apply(&edit).await.failed(), "cannot change while they run");
    assert_contains(&server.run(&["delete", "ActionSet/c"]).await.failed(), "is running: cancel it first");
    server.run(&["cancel", "c"]).await.ok();
    let stat = format!("/proc/{}/stat", std::fs::read_to_string(shelved.root().join("c.cleaned")).unwrap().trim());
    let is_dead = || std::fs::read_to_string(&stat).ok().is_none_or(|it| it.contains(") Z"));
    until("what it started is dead", async || is_dead()).await;
    let status = server.until_ended("c").await;
    assert_contains(status["error"]["message"].as_str().unwrap(), "the run was cancelled");
    assert_eq!(phases(&status), ["failed/1", "complete/1"]);
    assert_contains(&server.run(&["cancel", "c"]).await.failed(), "has ended already");

    sleeper["timeout"] = "300ms".into();
    server.apply(&blueprint(json!({"phases": [sleeper]}))).await.ok();
    assert_contains(&server.fail(&format!("b a -o file={root}/t")).await, "it timed out after 300ms");
}

#[tokio::test]
async fn progress_moves_without_flooding_the_log() {
    let (server, _database) = Server::fresh().await;
    server.apply(&blueprint(json!({"phases": [wait("first", "0s"), wait("long", "1m")]}))).await.ok();
    server.act("b a --detach --name=r").await;
    let percent = |status: &Value| status["progress"]["percentCompleted"].as_str().map_or(0, |it| it.parse().unwrap());
    let status = server.until_run("r", |status| percent(status) > 53).await;
    assert_eq!(status["progress"]["runningPhase"], "long");
    assert!(status["progress"]["estimatedTimeSeconds"].as_u64() > Some(0), "{status}");
    let frames = server.replay("topic=Resource:ActionSet/r").await;
    let time = |frame: &Value| frame["Time"].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    let seconds = (time(frames.last().unwrap()) - time(&frames[0])).num_seconds();
    assert!(frames.len() as i64 <= 6 + seconds, "{} events in {seconds} s", frames.len());
}

#[tokio::test]
async fn wait_looks_at_resources() {
    let (server, _database) = Server::fresh().await;
    let condition = json!({"condition": r#"{{ eq .data.go "yes" }}"#, "objectReference": {"resource": "configmaps", "name": "{{ .Options.map }}"}});
    let args = json!({"timeout": "{{ .Options.timeout }}", "conditions": {"allOf": [condition]}});
    server.apply(&blueprint(json!({"phases": [{"name": "w", "func": "WaitV2", "args": args}]}))).await.ok();
    server.act("b a --detach --name=r -o map=m -o timeout=").await;
    server.client().applier().apply(config_map("m", json!({"go": "no"}))).run().await.unwrap();
    assert_contains(&server.fail("b a -o map=m -o timeout=1ms").await, "not met within its timeout");
    assert_eq!(server.until_run("r", |status| phases(status) == ["running/1"]).await["state"], "running");
    server.client().applier().apply(config_map("m", json!({"go": "yes"}))).run().await.unwrap();
    assert_eq!(server.until_ended("r").await["state"], "complete");
}

#[tokio::test]
async fn what_cannot_run_says_why_before_any_phase() {
    let (server, _shelved) = Shelved::start(&[]).await;
    for (phase, cause) in [
        (json!({"func": "Snapshot", "args": {"paht": "x"}}), "unknown field `paht`"),
        (json!({"func": "Restore"}), "missing field `path`"),
        (json!({"func": "Verify", "args": {"path": "{{ .a "}}), "path: "),
        (json!({"func": "Verify", "args": {"path": "{{ uuidv4 }}"}}), "uuidv4"),
        (json!({"func": "Verify", "timeout": "soon"}), "timeout: must be a duration"),
        (json!({"fun": "Verify"}), "actions.a.phases[0].fun: unknown field"),
    ] {
        assert_contains(&server.apply(&blueprint(json!({"phases": [phase]}))).await.failed(), cause);
    }
    for (last, words, cause) in [
        (
            json!({"func": "BackupData", "args": {"x": "{{ uuidv4 }}"}}),
            "b a --object=Pod/none",
            r#"the function "BackupData" is not"#,
        ),
        (json!({"func": "KubeTask", "args": {"image": "i", "command": "c"}}), "b a", "give every server --act-on"),
        (wait("w", "0s"), "b a --cluster=prod", r#"runs may not act on the cluster "prod""#),
        (echo("e", ""), "b a", "give every server --allow-exec"),
        (wait("w", "0s"), "b a --object=Pod/none", r#"default/none of the kind "Pod" does not exist"#),
        (wait("w", "0s"), "b a --object=Source/none", r#"there is no source "none""#),
        (wait("w", "0s"), "b a -p none", "Profile default/none does not exist"),
        (wait("w", "0s"), "b a --secret k=none", "Secret default/none does not exist"),
        (json!({"func": "Snapshot"}), "b a", "it needs the action to have a profile"),
        (wait("w", "0s"), "log prune -o older=1d", r#"the built-in log has no option "older""#),
        (wait("w", "0s"), "b other", r#"has no action "other", only a"#),
        (wait("w", "0s"), "none a", "the built-in ones are export, log, snapshot"),
        (wait("w", "0s"), "snapshot restore -p disk", "with --from"),
    ] {
        server
            .apply(&blueprint(json!({"phases": [wait("first", "0s"), last], "deferPhase": wait("d", "0s")})))
            .await
            .ok();
        let status = server.act(words).await;
        assert_contains(status["error"]["message"].as_str().unwrap(), cause);
        assert!(phases(&status).iter().all(|phase| phase.ends_with("/0")), "{status}");
    }
    for (words, cause) in [
        ("snapshot backup -p disk -o path=../out", "no part that is empty, . or .."),
        ("log prune -o keepSize=1GB -o discard=true", "keepSize does not count the archive"),
        ("export export -p disk -o query=since=x", "query: its since is not one that a replay takes"),
        ("export export -p disk -o query=tpoic=Job", "query: takes only the parameters topic,"),
        ("log prune", "it needs olderThan, through or keepSize"),
        ("log prune -o olderThan=30", "olderThan: must be a duration"),
        ("log archive", "there is no archive yet"),
    ] {
        assert_contains(&server.fail(words).await, cause);
    }
}

#[tokio::test]
async fn apply_warns_of_what_this_server_cannot_run() {
    let (server, _database) = Server::fresh().await;
    for (phase, cause) in [
        (json!({"func": "BackupData"}), r#"the function "BackupData" is not one that annals runs"#),
        (json!({"func": "ScaleWorkload", "args": {"replicas": 0}}), "ScaleWorkload needs a cluster"),
        (json!({"func": "KubeTask", "args": {"image": "i"}}), "missing field `command`"),
        (echo("e", ""), "Exec is off"),
    ] {
        let Output { success, stderr, .. } = server.apply(&blueprint(json!({"phases": [phase]}))).await;
        assert!(success && stderr.contains(r#"the action "a" cannot run"#) && stderr.contains(cause), "{stderr}");
    }
    assert_eq!(server.apply(&blueprint(json!({"phases": [wait("w", "0s")]}))).await.stderr, "");
    let set =
        |cluster| format!("{HEAD}\nkind: ActionSet\nmetadata: {{name: r, annotations: {{annals/cluster: {cluster}}}}}");
    assert_contains(&server.apply(&set("7")).await.failed(), "must be a string");
    assert_contains(&server.apply(&set("prod")).await.stderr, r#"may not act on the cluster "prod""#);
}

#[tokio::test]
async fn acting_on_a_cluster_needs_namespaces_and_access_control_and_a_run_that_names_it() {
    let folder = open_temp_dir();
    let config = "{current-context: c, contexts: [{name: c, context: {cluster: c}}], \
                  clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]}";
    let (flag, token) =
        (format!("--act-on=prod={}", write_file(&folder, "kube", config)), write_file(&folder, "token", "word"));
    let file =
        write_file(&folder, "annals.toml", "[[act_on]]\nname = 'prod'\nkubeconfig = 'kube'\nnamespaces = ['b', 'a']");
    let check = async |flags: &[&str]| {
        run(annals(&["serve", "--check", "--database-url=postgres://a@localhost/a"]).args(flags), b"").await
    };
    assert_contains(&check(&["--config", &file]).await.ok(), "acting on       prod at http://127.0.0.1:1, in b, a");
    for (flags, cause) in [
        (&[&*flag][..], "give the namespaces in --act-in"),
        (&["--act-in=a"], "--act-in needs a cluster"),
        (&["--config", &file, "--act-in=*"], "has no namespaces of its own"),
        (&[&flag, "--act-in=a/b"], "a namespace must be"),
        (&[&flag, "--act-in=a", "--listen=0.0.0.0:0", "--insecure"], "--act-on needs --acl"),
        (&["--bootstrap-token-file", &token], "needs --acl"),
        (&["--bootstrap-token-file", &token, "--acl"], "must hold a UUID"),
    ] {
        assert_contains(&check(flags).await.failed(), cause);
    }

    let (database, secret) = (TestDatabase::new().await, uuid::Uuid::new_v4().to_string());
    let token = write_file(&folder, "token", &format!("\u{feff}{secret}\r\n"));
    let flags = ["--config", &file, "--acl", "--bootstrap-token-file", &token];
    let (mut server, other) = tokio::join!(Server::on(&database.url, &flags), Server::on(&database.url, &flags));
    other.post("/v1/acl/bootstrap", "").await.refused(400, "already done");
    server.token = secret;
    server.apply(&blueprint(json!({"phases": [{"func": "ScaleWorkload", "args": {"replicas": 0}}]}))).await.ok();
    assert_contains(&server.fail("b a").await, "it needs the run to name a cluster");
    assert!(!server.log().contains(&server.token));
    server.token = server.token_with(r#"namespace "*" { policy = "write" }"#).await;
    assert_contains(&server.run(&["run", "b", "a", "--cluster=prod"]).await.failed(), "Permission denied");
}

#[tokio::test]
async fn a_failed_command_keeps_the_end_of_its_standard_error_without_secrets() {
    let (server, _shelved) = Shelved::start(&["--allow-exec"]).await;
    server.apply("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: pw1}}").await.ok();
    let phase = script(
        "p",
        r#"echo unseen; seq 100000 >&2; printf 'no \033[2J %s' "$1" >&2; exit 4"#,
        &["{{ .Secrets.x.Data.k }}"],
    );
    server.apply(&blueprint(json!({"phases": [phase]}))).await.ok();
    let error = server.run(&["run", "b", "a", "--secret=x=s"]).await.failed();
    assert_contains(&error, "exit status: 4. It printed last:\n  | 99992\n");
    assert!(error.ends_with("  | 100000\n  | no \\u{1b}[2J [secret]\n"), "{error}");
}

#[tokio::test]
async fn no_rendered_argument_is_stored_or_logged() {
    let (server, _shelved) = Shelved::start(&["--allow-exec"]).await;
    server.apply("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: hunter2-hunter2}}").await.ok();
    let (secret, altered) = ("{{ .Secrets.x.Data.k }}", "{{ .Secrets.x.Data.k | upper }}");
    for (func, args) in [
        ("Exec", json!({"command": ["sh", "-xc", r#"echo "$1" "$V"; ls "$1""#, "sh", altered], "env": {"V": secret}})),
        ("Exec", json!({"command": [altered]})),
        ("Exec", json!({"command": ["echo", "###Phase-output###:", altered]})),
        ("Verify", json!({"path": altered})),
        ("Snapshot", json!({"path": format!("{altered}//")})),
        ("Export", json!({"query": format!("since={altered}")})),
        ("Prune", json!({"through": altered})),
        ("Wait", json!({"duration": altered})),
        ("Wait", json!({"duration": "{{ range $a, $b := len .Secrets.x.Data.k }}{{ end }}{{ .Secrets.x.Data.k.z }}"})),
        ("Wait", json!({"duration": "{{ range .Secrets.x.Data.k }}{{ end }}"})),
    ] {
        server.apply(&blueprint(json!({"phases": [{"func": func, "args": args}]}))).await.ok();
        server.fail("b a -p disk --secret x=s").await;
    }
    let mut phase = wait("w", "0s");
    phase["objects"] = json!({"o": {"kind": "Secret", "name": altered}});
    server.apply(&blueprint(json!({"phases": [phase]}))).await.ok();
    assert_contains(&server.fail("b a --secret x=s").await, "objects: a Secret does not exist");
    let all = format!("{}{}", json!(server.replay("source=*").await), server.log());
    assert!(!all.to_lowercase().contains("hunter2"), "{all}");

    server.apply(&blueprint(json!({"phases": [script("env", r#"! env | grep -q ANNALS"#, &[])]}))).await.ok();
    server.complete("b a").await;
}

#[tokio::test]
async fn only_management_writes_them_and_only_the_engine_their_status() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    let forged = format!(
        "{HEAD}\nkind: ActionSet\nmetadata: {{name: r}}\nspec: {{actions: [{{name: x, blueprint: x}}]}}\nstatus: {{state: complete}}"
    );
    server.apply(&forged).await.ok();
    assert_eq!(server.until_ended("r").await["state"], "failed");
    assert_contains(&server.apply(&forged).await.ok(), "unchanged");

    server.token = server.token_with(r#"namespace "*" { policy = "write" } operator { policy = "write" }"#).await;
    for kind in ["Blueprint", "ActionSet", "Profile", "Schedule"] {
        let manifest = format!("{HEAD}\nkind: {kind}\nmetadata: {{name: x}}");
        assert_contains(&server.apply(&manifest).await.failed(), "needs a management token");
    }
    assert_contains(&server.run(&["delete", "ActionSet/r"]).await.failed(), "needs a management token");
    assert_contains(&server.run(&["profile", "check", "x"]).await.failed(), "Permission denied");
    // Another group's kind of the same name is nothing to the engine, and cannot become something.
    server.apply("{apiVersion: velero.io/v1, kind: Schedule, metadata: {name: v}, spec: {schedule: x}}").await.ok();
    server.apply("{apiVersion: annals/v1, kind: Schedule, metadata: {name: v}}").await.failed();
}

#[tokio::test]
async fn the_scheduler_configuration_holds_and_refuses_runs() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.run(&["operator", "scheduler", "set", "PauseEvalBroker=true", "RejectJobRegistration=true"]).await.ok();
    for name in ["held", "dropped"] {
        server.act(&format!("log verify --detach --name={name}")).await;
        let status = server.until_run(name, |status| status["message"].is_string()).await;
        assert_eq!(status["state"], "pending");
        assert_contains(status["message"].as_str().unwrap(), "PauseEvalBroker");
    }
    assert_contains(&server.run(&["cancel", "dropped"]).await.ok(), "verify: not run");
    let open = Server::on(&database.url, &[]).await;
    assert_contains(&open.run(&["run", "log", "verify"]).await.failed(), "RejectJobRegistration");

    server.run(&["operator", "scheduler", "set", "PauseEvalBroker=false"]).await.ok();
    let status = server.until_ended("held").await;
    assert_eq!([&status["state"], &status["message"]], [&json!("complete"), &Value::Null]);
}

#[tokio::test]
async fn the_built_in_blueprints_back_up_restore_export_and_delete() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let colour =
        async |colour| server.client().applier().apply(config_map("c", json!({"k": colour}))).run().await.unwrap();
    colour("old").await;
    let status = server.act("snapshot backup -p disk --name=backup").await;
    let (artifact, progress) = (&status["actions"][0]["artifacts"]["snapshot"]["keyValue"], &status["progress"]);
    let file = shelved.root().join(artifact["path"].as_str().unwrap());
    let size = json!(file.metadata().unwrap().len());
    assert_eq!(
        [&progress["sizeUploadedB"], &progress["sizeDownloadedB"], &progress["estimatedUploadSizeB"]],
        [&size; 3]
    );

    colour("new").await;
    server.complete("snapshot restore --from=backup").await;
    assert_eq!(server.resources("ConfigMap").await[0]["data"]["k"], "old");
    // The snapshot has the backup as running, and knows nothing of the restore.
    assert_eq!(server.resources("ActionSet").await.len(), 2);
    assert_eq!(server.until_ended("backup").await, status);

    let exported =
        server.complete("export export -p disk --name=e --object=Source/demo -o query=topic=Job -o path=j.csv").await;
    let expected = server.run(&["export", "--source=demo", "--topic=Job", "--format=csv"]).await.ok();
    assert_eq!(std::fs::read_to_string(shelved.root().join("j.csv")).unwrap(), expected);
    assert_eq!(exported["events"], "141");

    let mut bytes = std::fs::read(&file).unwrap();
    bytes[1000] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    assert_contains(&server.fail("snapshot verify --from=backup").await, "the snapshot is damaged");
    for (words, deleted) in
        [("snapshot delete --from=backup", "1"), ("export delete --from=e", "1"), ("export delete --from=e", "0")]
    {
        assert_eq!(server.complete(words).await["deleted"], deleted);
    }
    assert!(files_in(&shelved.root()).is_empty());

    shelved.database.tamper(&sql::update("key = 'other'", "position = 300")).await;
    assert_contains(&server.fail("log verify").await, "breaks at position 300");
}
