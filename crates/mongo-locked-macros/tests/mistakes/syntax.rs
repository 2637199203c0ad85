//! Mistakes that the macro itself finds. `TRYBUILD=overwrite` records a new message.

#[test]
fn each_gives_its_message() {
    trybuild::TestCases::new().compile_fail("tests/mistakes/syntax/*.rs");
}

#[test]
fn every_recorded_message_is_one_error_and_nothing_else() {
    let mistakes = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mistakes");
    for case in ["syntax", "types"].iter().flat_map(|kind| mistakes.join(kind).read_dir().unwrap()) {
        let path = case.unwrap().path().with_extension("stderr");
        let text = std::fs::read_to_string(&path).unwrap();
        let messages = text.lines().filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert_eq!(messages.count(), 1, "{}", path.display());
    }
}
