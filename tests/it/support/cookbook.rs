//! The queries of `docs/guides/cookbook.md`, and a plain `jsonb` table to ask them of.

/// Copies the log into the schema `plain`, under views with the names that the cookbook uses.
pub const PLAIN: &str = include_str!("plain.sql");

/// Each question about Nomad, with its query.
pub fn recipes() -> Vec<(&'static str, &'static str)> {
    recipes_of("Nomad")
}

pub fn recipes_of(system: &str) -> Vec<(&'static str, &'static str)> {
    let part = include_str!("../../../docs/guides/cookbook.md").split("\n## ").find(|part| part.starts_with(system));
    let sections = part.unwrap().split("\n### ").skip(1);
    let recipe = |section: &'static str| {
        let (_, sql) = section.split_once("```sql\n").unwrap();
        (section.lines().next().unwrap(), sql.split_once("```").unwrap().0)
    };
    sections.map(recipe).collect()
}
