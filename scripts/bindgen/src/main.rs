//! `mongo-locked-bindgen MODULE DIRECTORY`, for scripts/wasm.mjs. It stands in for the `wasm-bindgen` command, which takes
//! minutes to install and must have exactly the version of the library. Here one lock file sees to that.

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args_os().skip(1);
    let (module, directory) = args.next().zip(args.next()).context("give a module and a directory")?;
    let mut generator = wasm_bindgen_cli_support::Bindgen::new();
    generator
        .input_path(module)
        .out_name("module")
        .nodejs(true)?
        .remove_name_section(true)
        .generate(directory)
}
