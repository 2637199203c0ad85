//! Makes the Rust blocks of the manual doctests. Mark one `rust,no_run` if it needs a server.

macro_rules! pages {
    ($($module:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $module {}
        )*

        #[test]
        fn every_page_with_rust_in_it_is_listed() {
            let root = mongo_locked_rig::root();
            let listed = [$(root.join($path)),*];
            for page in root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                let has_rust = std::fs::read_to_string(&page).is_ok_and(|text| text.contains("```rust"));
                assert!(!has_rust || listed.contains(&page), "add {} to {}", page.display(), file!());
            }
        }
    };
}

pages! {
    readme: "README.md",
    jobs: "docs/jobs.md",
    leaders: "docs/leaders.md",
    attribute: "docs/macro.md",
    rust: "docs/rust.md",
    shutdown: "docs/shutdown.md",
    testing: "docs/testing-rust.md",
    travel: "docs/travel.md",
}

/// Cargo finds tests by itself only in a directory named `tests`.
#[test]
fn every_suite_is_listed() {
    for entry in std::fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let is_suite = entry.path().is_dir() || entry.path().extension().is_some_and(|it| it == "rs");
        let is_listed = include_str!("Cargo.toml").contains(&format!("path = \"{name}"));
        assert!(!is_suite || is_listed, "add {name} to tests/rust/Cargo.toml");
    }
}
