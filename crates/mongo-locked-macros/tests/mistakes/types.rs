//! Mistakes that the compiler finds in the expansion. The messages are those of Rust 1.95 without `rust-src`.

#[test]
fn each_gives_its_message() {
    trybuild::TestCases::new().compile_fail("tests/mistakes/types/*.rs");
}
