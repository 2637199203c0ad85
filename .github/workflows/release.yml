# A tag such as v0.1.0 publishes the npm packages and the crates. A manual run only builds and tries them.
# It needs the secrets NPM_TOKEN and CARGO_REGISTRY_TOKEN in the environment `release`.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the glibc that it was linked against, and AlmaLinux 8 has 2.28.
          - { platform: linux-x64-gnu, runner: ubuntu-24.04, image: "almalinux:8" }
          - { platform: linux-arm64-gnu, runner: ubuntu-24.04-arm, image: "almalinux:8" }
          - { platform: linux-x64-musl, runner: ubuntu-24.04, image: "rust:alpine" }
          - { platform: linux-arm64-musl, runner: ubuntu-24.04-arm, image: "rust:alpine" }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64-msvc, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ matrix.image }}
      BUILD_AND_TRY: node scripts/build.mjs && MONGO_LOCKED_URI=memory:// node examples/node/three-functions.mjs
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup update stable --no-self-update && rustup default stable

      - name: Build for glibc
        if: endsWith(matrix.platform, '-gnu')
        run: |
          docker run --rm -v "$PWD:/src" -w /src -e BUILD_AND_TRY \
            -v "$(rustc --print sysroot):/rust:ro" -v "$(dirname "$(command -v node)")/..:/node:ro" "$IMAGE" sh -ec '
            dnf install -y gcc gcc-c++ make
            export PATH="/rust/bin:/node/bin:$PATH"
            eval "$BUILD_AND_TRY"'

      - name: Build for musl
        if: endsWith(matrix.platform, '-musl')
        run: |
          docker run --rm -v "$PWD:/src" -w /src -e BUILD_AND_TRY \
            -e RUSTFLAGS=-Ctarget-feature=-crt-static "$IMAGE" sh -ec '
            apk add build-base linux-headers nodejs npm
            eval "$BUILD_AND_TRY"'

      - name: Build
        if: ${{ !matrix.image }}
        env:
          # So that users need no Visual C++ runtime.
          CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -Ctarget-feature=+crt-static
        run: eval "$BUILD_AND_TRY"

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: npm/mongo-locked.${{ matrix.platform }}.node
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/download-artifact@v4
        with:
          path: ${{ runner.temp }}/binaries
          merge-multiple: true
      - run: rustup update stable --no-self-update && rustup default stable

      - name: Check the versions against the tag
        run: |
          test "v$(jq -r .version package.json)" = "$GITHUB_REF_NAME"
          test "v$(cargo pkgid mongo-locked | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"

      - name: Stage everything before publishing anything
        run: |
          node scripts/stage-release.mjs "$RUNNER_TEMP/binaries" "$RUNNER_TEMP/packages"
          cargo publish --workspace --locked --dry-run

      - name: Publish to npm
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        working-directory: ${{ runner.temp }}/packages
        # The binaries go first, so that no install finds the main package without them. Skipping what is
        # there already lets a run that failed halfway be repeated.
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          for package in mongo-locked-* mongo-locked; do
            if [ -z "$(npm view "$package@${GITHUB_REF_NAME#v}" version 2>/dev/null)" ]; then
              npm publish "./$package" --access public
            fi
          done

      - name: Publish the crates
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
        run: cargo publish --workspace --locked --no-verify
