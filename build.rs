//! `sqlx::migrate!` embeds the migrations, and cannot tell Cargo about a new file by itself.

fn main() {
    println!("cargo:rerun-if-changed=migrations");
}
