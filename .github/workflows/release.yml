# A tag such as v0.2.0 publishes the npm packages and the crates. A manual run tests, builds and stages them, and
# publishes nothing. docs/releasing.md has the setup, and how to finish a release that failed halfway.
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
  long-tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          # A test builds the last release from the history.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup update stable --no-self-update && rustup default stable
      - name: Install what skews clocks and stalls journals
        run: |
          sudo apt-get update
          sudo apt-get install --yes libfaketime strace
          sudo sysctl kernel.yama.ptrace_scope=0
      - run: npm run test:long

  build:
    strategy:
      fail-fast: false
      matrix:
        # These are the `napi.targets` of package.json, and staging fails if the two differ.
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
          name: addon-${{ matrix.platform }}
          path: npm/mongo-locked.${{ matrix.platform }}.node
          if-no-files-found: error
          overwrite: true

  # This is apart from publishing, so that no build tool runs with the right to publish.
  stage:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/download-artifact@v4
        with:
          pattern: addon-*
          path: ${{ runner.temp }}/binaries
          merge-multiple: true
      - run: rustup update stable --no-self-update && rustup default stable

      - name: Check the versions against the tag
        if: github.ref_type == 'tag'
        run: |
          test "v$(jq -r .version package.json)" = "$GITHUB_REF_NAME"
          test "v$(cargo pkgid mongo-locked | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"

      - name: Build the WebAssembly fallback and stage the npm packages
        run: |
          node scripts/stage-release.mjs "$RUNNER_TEMP/binaries" "$RUNNER_TEMP/packages" \
            --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"

      - name: Check that the crates build from their packages
        run: cargo publish --workspace --locked --dry-run

      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: ${{ runner.temp }}/packages
          if-no-files-found: error
          overwrite: true

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: [long-tests, stage]
    runs-on: ubuntu-24.04
    environment: release
    concurrency: publish
    permissions:
      contents: read
      # npm's trusted publishing exchanges this for a short-lived token.
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Install an npm that has trusted publishing
        run: npm install --global 'npm@^11.5.1'
      - run: rustup update stable --no-self-update && rustup default stable
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: ${{ runner.temp }}/packages

      - name: Publish to npm
        env:
          # This is only for a package that has no trusted publisher yet.
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          if [ -n "$NPM_TOKEN" ]; then
            registry=$(npm config get registry)
            npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          fi
          node scripts/publish.mjs npm "$RUNNER_TEMP/packages"

      - name: Publish the crates
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
        run: node scripts/publish.mjs crates crates-io
