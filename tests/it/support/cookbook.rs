//! The queries of `docs/cookbook.md`, and a plain `jsonb` table to ask them of.

/// Copies the log into the schema `plain`, under views with the names that the cookbook uses.
pub const PLAIN: &str = include_str!("plain.sql");

/// Each question, with its query.
pub fn recipes() -> Vec<(&'static str, &'static str)> {
    let sections = include_str!("../../../docs/cookbook.md").split("\n## ").skip(1);
    let recipe = |section: &'static str| {
        let (_, sql) = section.split_once("```sql\n").unwrap();
        (section.lines().next().unwrap(), sql.split_once("```").unwrap().0)
    };
    sections.map(recipe).collect()
}
