#!/usr/bin/env bash
# Checks that the core compiles for WebAssembly. It fetches a toolchain of its own from conda-forge, because the
# standard library for that target must match the compiler exactly, and not every Rust comes from rustup.
set -euo pipefail
cd "$(dirname "$0")/.."

version=1.96.0
target=wasm32-unknown-unknown
toolchain="${XDG_CACHE_HOME:-$HOME/.cache}/mongo-locked/rust-wasm-$version"

if [[ ! -e $toolchain/complete ]]; then
  rm -rf "$toolchain"
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$toolchain" \
    "rust=$version" "rust-std-$target=$version"
  touch "$toolchain/complete"
fi
PATH="$toolchain/bin:$PATH" cargo check --locked -p mongo-locked-core --target "$target" --target-dir target/wasm
