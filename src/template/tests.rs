use serde_json::json;
use tokio::sync::oneshot;

use super::*;
use crate::error::ErrorKind;

fn render(text: &str, parameters: &Value) -> Result<String> {
    let rendered = on_own_stack(|| Parameters::new(parameters)?.render_all(&json!(text)))?;
    Ok(rendered.as_str().unwrap().to_owned())
}

#[test]
fn renders_as_kanister_does() {
    let parameters = json!({"Options": {"a": "x-y"}, "Time": "2026-12-25T05:00:00.5Z", "List": [1, {"k": null}]});
    let render = |text| render(text, &parameters).map_err(|error| error.to_string());
    for (text, expected) in [
        (r#"{{ .Options.a | upper | replace "-" "_" | quote }}"#, Ok(r#""X_Y""#)),
        (r#"[{{ index .Options "b" }}{{ index .Options "b" | default "z" }}]"#, Ok("[z]")),
        (r#"{{ toDate "2006-01-02T15:04:05.999999999Z07:00" .Time | date "15-04" }}"#, Ok("05-00")),
        ("{{ toJson .List }} {{ b64enc .Options.a | b64dec }}", Ok(r#"[1,{"k":null}] x-y"#)),
        ("{{ .Options.b }}", Err("map has no entry for key: b")),
        ("{{ b64dec .Options.a }}", Err("execution error: b64dec cannot take that")),
        (r#"{{ range 99999 }}{{ $.Time }}{{ end }}"#, Err("renders to over 1 MiB")),
    ] {
        assert_eq!(render(text), expected.map(str::to_owned).map_err(str::to_owned), "{text}");
    }
}

#[test]
fn a_condition_is_in_either_of_kanisters_styles() {
    let object = json!({"status": {"phase": "a\"b", "done": ["x"]}});
    for (condition, expected) in [
        (r#"{{ if eq "{ $.status.phase }" "a\"b" }} true {{ end }}"#, true),
        (r#"{{ if "{$.status.done[]}" }}true{{ end }}"#, true),
        (r#"{{ if "{$.status.other}" }}true{{ end }}"#, false),
        (r#"{{ eq (index $.status.done 0) "x" }}"#, true),
        ("{{ $.status.other }}", false),
    ] {
        assert_eq!(holds(condition, &object, &Abandoned::default()), Ok(expected), "{condition}");
    }
}

#[test]
fn counting_steps_changes_no_result() {
    let parameters = json!({"n": 3, "f": 1.5, "s": "a<b c", "none": null, "list": [1, "x", null], "map": {"k": "v"}});
    for text in [
        r#"{{ printf "%5d|%-6s|%.2f|%q|%v|%[1]*[1]d" .n .s .f .s .list }} {{ print .n .n .s .none }}{{ println .map }}"#,
        "{{ html .s }} {{ js .s }} {{ urlquery .s }} {{ html .none }} {{ .s | printf \"%s!\" | len }}",
        "{{ eq .none nil }} {{ .n | eq 1 2 3 }} {{ lt .f 2.0 }} {{ slice .s 1 3 }} {{ slice .list 1 | len }}",
        "{{ range $i, $v := .list }}{{ if eq $i 0 }}{{ continue }}{{ else if not $v }}{{ break }}{{ end }}{{ $v }}{{ end }}",
        r#"{{ define "f" }}{{ if . }}{{ . }}{{ template "f" slice . 1 }}{{ end }}{{ end }}{{ template "f" .s }}"#,
        r#"{{ block "b" .map }}{{ .k }}{{ end }}{{ with .none }}a{{ else with $x := .n }}{{ $x }}{{ end }}"#,
        r#" {{ define "unused" }}x{{ end }} {{/* nothing */}}"#,
        "{{ or .none (and .n (.map).k) }}",
    ] {
        let plain = gotmpl::execute(text, &gotmpl::to_value(&parameters).unwrap()).unwrap();
        assert_eq!(render(text, &parameters), Ok(plain), "{text}");
    }
}

#[test]
fn each_way_to_spend_without_end_meets_a_limit() {
    let wide = r#"{{ $a := printf "%65535d" 1 }}"#;
    let twice =
        r#"{{ define "f" }}{{ if . }}{{ template "f" slice . 1 }}{{ template "f" slice . 1 }}{{ end }}{{ end }}"#;
    let chain = |links| format!("{{{{ if false }}}}{}{{{{ end }}}}", "{{ else if false }}".repeat(links));
    for (text, limit) in [
        (chain(3000), "over 1000 of else if"),
        (chain(3000).replace("if", "with"), "over 1000 of else if"),
        ("{{ if 1 }}".repeat(98) + &chain(1000) + &"{{ end }}".repeat(98), "deeper than the limit of 200"),
        (format!("{{{{ {}1{} }}}}", "(".repeat(9999), ")".repeat(9999)), "nesting depth exceeded 100"),
        ("{{ 1 }}".repeat(40_000), "over 256 KiB"),
        (r#"{{ $a := "x" }}"#.to_owned() + &"{{ $a = print $a $a }}".repeat(40), "print works on over 4 MiB"),
        (format!(r#"{{{{ "\\" {} }}}}"#, "| js ".repeat(40)), "js works on over 4 MiB"),
        (format!(r#"{{{{ "\\" {} }}}}"#, "| toJson ".repeat(40)), "toJson works on over 4 MiB"),
        (format!(r#"{{{{ printf "{}" 1 }}}}"#, "%[1]65535d".repeat(20_000)), "printf works on over 4 MiB"),
        (format!(r#"{{{{ printf "{}" 65535 }}}}"#, "%[1]*[1]d".repeat(20_000)), "printf works on over 4 MiB"),
        (format!(r#"{wide}{{{{ printf "{}" $a }}}}"#, "%[1]s".repeat(20_000)), "printf works on over 4 MiB"),
        (format!(r#"{wide}{{{{ replace "" $a $a }}}}"#), "replace works on over 4 MiB"),
        (format!("{wide}{{{{ range 9999 }}}}{{{{ $b := slice $a 1 }}}}{{{{ end }}}}"), "2000000 steps"),
        (format!("{wide}{{{{ range 9999 }}}}{{{{ $b := eq $a $a }}}}{{{{ end }}}}"), "2000000 steps"),
        (format!(r#"{twice}{{{{ template "f" "{}" }}}}"#, "x".repeat(60)), "2000000 steps"),
        ("{{ range 9000000000000 }}{{ end }}".to_owned(), "2000000 steps"),
        (format!("{{{{ range 9999 }}}}{{{{ $a := 1 {} }}}}{{{{ end }}}}", "| not ".repeat(9999)), "2000000 steps"),
    ] {
        let error = render(&text, &json!({})).unwrap_err().to_string();
        assert!(error.contains(limit), "{}: {error}", shorten(&text, 80));
    }
}

#[test]
fn the_strings_of_one_rendering_share_its_limits() {
    let parameters = Parameters::new(&"x".repeat(MIB)).unwrap();
    assert!(parameters.render_all(&json!(vec!["{{ . }}"; 4])).is_ok());
    let error = parameters.render_all(&json!(vec!["{{ . }}"; 5])).unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::TooLarge, "its strings render to over 4 MiB in all"));

    let condition = r#"{{ "{$.a}" }}"#.repeat(10_000);
    let error = holds(&condition, &json!({"a": "x".repeat(MIB)}), &Abandoned::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn a_rendering_stops_when_nobody_waits_for_it() {
    let (start, started) = oneshot::channel();
    let (end, ended) = oneshot::channel();
    let rendering = run(|abandoned| {
        start.send(()).unwrap();
        while !abandoned.is_set() {
            std::thread::yield_now();
        }
        end.send(Parameters::new(&())?.render_until(&json!("{{ range 9000000000000 }}{{ end }}"), abandoned)).unwrap();
        Ok(())
    });
    tokio::select! {
        result = rendering => panic!("it has ended by itself: {result:?}"),
        _ = started => {}
    }
    assert_eq!(ended.await.unwrap(), Err(Error::conflict("the rendering was abandoned")));
}

#[test]
fn a_template_that_is_cut_short_is_refused() {
    let text = r#"{{ define "a" }}{{ block "b" . }}{{ template "c" (len .x) }}{{ end }}{{ end }}"#;
    assert_eq!(check(&json!(text)), Ok(()));
    for cut in ["{{ define", "{{ template", "{{ block", "{{ (", "{{ if 1 }}{{ else"] {
        assert_eq!(check(&json!(cut)).map_err(|error| error.kind()), Err(ErrorKind::Invalid), "{cut}");
    }
}

#[test]
fn the_paths_cover_all_that_a_template_can_see() {
    for (text, expected) in [
        ("{{ .A.b | upper }} {{ index .C \"d\" }}", vec!["A.b", "C"]),
        ("{{ with .A }}{{ .b }}{{ . }}{{ $.C }}{{ else }}{{ .D }}{{ end }}", vec!["A", "C", "D"]),
        ("{{ if .A }}{{ (.B).c }}{{ end }}", vec!["A", "B"]),
        ("{{ $all := . }}", vec![""]),
        ("{{ range .A }}{{ toJson $ }}{{ end }}", vec!["A", ""]),
        (r#"{{ define "f" }}{{ .b }}{{ end }}{{ template "f" .A }}"#, vec!["A"]),
    ] {
        let found = paths_read(&json!({"k": [text]})).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|path| path.join("."))), expected, "{text}");
    }
}

#[test]
fn a_profiles_secret_is_base64_only_in_json() {
    let profile = json!({"Location": {}, "Credential": {"Secret": {"Data": {"key": "word"}}}});
    let template = json!("{{ .Profile.Credential.Secret.Data.key }} {{ toJson .Profile }}");
    let rendered = Parameters::new(&json!({"Profile": profile})).unwrap().render_all(&template).unwrap();
    assert_eq!(rendered, r#"word {"Credential":{"Secret":{"Data":{"key":"d29yZA=="}}},"Location":{}}"#);
}
