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
            for page in files_under(root.join("docs")) {
                let has_rust = std::fs::read_to_string(&page).is_ok_and(|text| text.contains("```rust"));
                assert!(!has_rust || listed.contains(&page), "add {} to {}", page.display(), file!());
            }
        }
    };
}

pages! {
    readme: "README.md",
    elect_a_leader: "docs/guides/elect-a-leader.md",
    fence_a_payment: "docs/guides/fence-a-payment.md",
    fill_a_cache: "docs/guides/fill-a-cache.md",
    guard_a_request: "docs/guides/guard-a-request.md",
    hand_over_a_lock: "docs/guides/hand-over-a-lock.md",
    keep_your_scheduler: "docs/guides/keep-your-scheduler.md",
    migrate_at_boot: "docs/guides/migrate-at-boot.md",
    schedule_a_job: "docs/guides/schedule-a-job.md",
    share_a_token: "docs/guides/share-a-token.md",
    shut_down: "docs/guides/shut-down.md",
    test_in_rust: "docs/guides/test-in-rust.md",
    fixed_leases: "docs/reference/fixed-leases.md",
    attribute: "docs/reference/macro.md",
    rust: "docs/reference/rust.md",
}

#[cfg(test)]
fn files_under(path: std::path::PathBuf) -> Vec<std::path::PathBuf> {
    if !path.is_dir() {
        return vec![path];
    }
    path.read_dir().unwrap().flat_map(|entry| files_under(entry.unwrap().path())).collect()
}

/// Cargo finds tests by itself only in a directory named `tests`.
#[test]
fn every_suite_is_listed() {
    for entry in std::fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let is_suite = entry.path().is_dir() || entry.path().extension().is_some_and(|it| it == "rs");
        let is_program = include_str!("Cargo.toml").contains(&format!("path = \"{name}"));
        let is_module = include_str!("main.rs").contains(&format!("mod {};", name.trim_end_matches(".rs")));
        assert!(!is_suite || is_program || is_module, "add {name} to tests/rust/main.rs");
    }
}
