fn main() -> Result<(), Box<dyn std::error::Error>> {
    napi_build::setup();

    // `#[napi]` describes each export in this directory, and scripts/binding.mjs makes the TypeScript
    // declarations from that. If the script set the variable instead, cargo would compile the addon again
    // whenever a command ran without it.
    println!("cargo::rustc-env=NAPI_TYPE_DEF_TMP_FOLDER={}", std::env::var("OUT_DIR")?);
    Ok(())
}
