//! Each release's public items still compile. The `library.rs` in a release's folder states those that it added.

use super::Release;
use crate::support::*;

#[path = "../../data/releases/0.1.0/library.rs"]
mod release_0_1_0;
#[path = "../../data/releases/0.2.0/library.rs"]
mod release_0_2_0;

#[test]
fn the_items_of_each_release_are_compiled() {
    for release in Release::all() {
        let attribute = format!("#[path = \"../../data/releases/{}/library.rs\"]", release.name());
        assert!(include_str!("library.rs").contains(&attribute), "state its new items, and add {attribute} here");
    }
}

#[tokio::test]
async fn an_item_that_is_removed_or_retyped_does_not_compile() {
    const LIBRARY: &str = r#"
        #[derive(Clone)]
        pub struct Event { pub key: String }
        impl Event { pub fn new(_: impl Into<String>) -> Option<Self> { None } }
        pub enum Phase { Active, Blocked }
        pub const JOB: &str = "Job";"#;
    const ITEMS: &str = r#"
        use library::{Event, Phase};
        implements! { Event: [Clone + Send]; }
        fields! { Event { key: String } }
        functions! { Event::new(key: impl Into<String>) -> Option<Event>; }
        variants! { Phase { Active, Blocked } }
        constants! { library { JOB = b"Job" } }"#;
    let folder = tempfile::tempdir().unwrap();
    let compile = async |from: &str, to: &str| {
        let source =
            format!("{}\npub mod library {{ {} }} {ITEMS}", include_str!("items.rs"), LIBRARY.replace(from, to));
        let mut rustc = piped("rustc");
        rustc.args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "--out-dir"]).arg(folder.path());
        run(&mut rustc, source.as_bytes()).await
    };
    compile("pub key: String", "pub key: String, pub new: u8").await.ok();
    compile("Blocked", "Blocked, New").await.ok();
    for (from, to, complaint) in [
        ("pub enum", "enum", "enum `Phase` is private"),
        ("#[derive(Clone)]", "", "Event: Clone` is not satisfied"),
        ("pub key: String", "pub key: String, shared: std::rc::Rc<u8>", "cannot be sent between threads"),
        ("pub key", "key", "field `key` of struct"),
        ("key: String", "key: Box<String>", "mismatched types"),
        ("fn new", "fn make", "named `new` found"),
        ("impl Into<String>", "&str", "mismatched types"),
        ("Option<Self>", "Option<u8>", "mismatched types"),
        ("Blocked", "Stuck", "named `Blocked` found"),
        ("\"Job\"", "\"job\"", "assertion failed"),
    ] {
        assert_contains(&compile(from, to).await.failed(), complaint);
    }
}
