//! Where Nomad's events hold secrets. `docs/guides/nomad.md` lists the paths for users.

use crate::secrets::SecretPath;

/// Those of release 0.1.0. A new path goes in [`WHOLE_LATER`], or that release's imports would not be recognised.
const WHOLE: [&str; 14] = [
    "**.Tasks.*.Env",
    "**.SidecarTask.Env",
    "**.EmbeddedTmpl",
    "**.Job.Payload",
    "**.GetterOptions",
    "**.GetterHeaders",
    "**.Config.auth",
    "**.OIDCClientSecret",
    "**.PemKey",
    "**.SecretID",
    "**.ConsulToken",
    "**.VaultToken",
    "**.SignedIdentities",
    "Volume.Secrets",
];
const WHOLE_LATER: [&str; 6] = [
    "**.Tasks.*.Secrets.*.Env",
    "**.Tasks.*.Secrets.*.Config",
    "**.MountFlags",
    "**.Checks.*.Header",
    "**.Lock.ID",
    "**.OIDCClientAssertion.ClientSecret",
];
/// A task's events quote the URL of an artifact that could not be fetched.
const IN_URLS: [&str; 2] = ["**.GetterSource", "**.TaskStates"];

pub fn paths() -> Vec<SecretPath> {
    let in_urls = IN_URLS.map(|path| SecretPath::new(path).only_in_urls());
    let released = WHOLE.map(SecretPath::new).into_iter().chain(in_urls).map(SecretPath::in_first_release);
    released.chain(WHOLE_LATER.map(SecretPath::new)).collect()
}

#[cfg(test)]
mod tests {
    use crate::api::marker::PLAIN;
    use crate::event::Event;
    use crate::history::family::Families;
    use crate::json::payload::Payload;
    use crate::nomad::family::Nomad;
    use crate::secrets::Redactor;

    fn redacted(redactor: &Redactor, text: &str) -> String {
        let mut events = [Event::new("Job", "", "").with_payload(Payload::from_stored(text.to_owned()).unwrap())];
        redactor.redact(&mut events);
        events[0].payload.as_str().to_owned()
    }

    #[test]
    fn replaces_the_secrets_and_nothing_else() {
        let paths = ["Payload.Job.Meta.pin", "**.args.1"].map(|path| path.parse().unwrap());
        let redactor = Redactor::new(None, Families::new(Nomad), &paths);
        // What stands between the bars is the secret.
        for case in [
            r#"{"Job":{"TaskGroups":[{"Tasks":[{"Env":{"A":"|x\"y|","B":""},"n":1.0},{"Env":null}]}],"Payload":"|eA==|"}}"#,
            r#"{"Env":{"Stage":"prod"},"Payload":"kept","a":[[],{},"\u0000",{"Secret\u0049D":"|s|"}]}"#,
            r#"{"Config":{"image":"i","auth":[{"password":"|p|","soft":true}],"args":["-p","|p|","-v"]}}"#,
            r#"{"GetterSource":"git::https://|me:p@ss/w|@host/a.git?ref=v1&sshkey=|abc=|"}"#,
            r#"{"GetterSource":["https://|me:/pw|@h/x?|bare|&a%5B%5D=|v|","|me:p w|@h/x","git@h:org/x.git"]}"#,
            r#"{"GetterSource":"http://host:8081/pkg@1.2.tgz","Note":"http://a:b@c"}"#,
            r#"{"TaskStates":{"t":{"Events":[{"Time":5,"M":"failed \"http://|u:p|@h/x\": s3.example/b?secret=|k| 404"}]}}}"#,
        ] {
            let parts = || case.split('|').enumerate();
            let expected: String = parts().map(|(at, part)| if at % 2 == 1 { PLAIN } else { part }).collect();
            assert_eq!(redacted(&redactor, &case.replace('|', "")), expected);
        }
        assert_eq!(redacted(&redactor, r#"{"Job":{"Meta":{"pin":1234}}}"#), r#"{"Job":{"Meta":{"pin":"redacted"}}}"#);
    }
}
