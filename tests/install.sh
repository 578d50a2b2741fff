#!/usr/bin/env bash
# Does what a new user would, outside the checkout: installs `ragtag` and builds the README's program,
# once from the packaged crate and once from the git URL of this repository's last commit.
set -euo pipefail
project=$(realpath "$(dirname "$0")/..")
# One folder for all four builds, which then share their dependencies.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$project/target}/install
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Usage: block LANGUAGE. Prints the README's first code block in that language.
block() {
    awk -v fence='```'"$1" 'inside && /^```/ { exit } inside; $0 == fence { inside = 1 }' \
        "$project/README.md"
}

# Usage: try NAME SOURCE..., where SOURCE is how cargo names it.
try() {
    local root=$scratch/$1 promised printed
    cargo install --quiet --debug --locked --root "$root" "${@:2}" ragtag
    cargo new --quiet --vcs none "$root/sum"
    cd "$root/sum"
    cargo add --quiet ragtag "${@:2}" --no-default-features
    block rust >src/main.rs
    cargo build --quiet
    promised=$(block text | tail -n 2)
    printed=$(timeout 60 "$root/bin/ragtag" run --simulate 4,8,12,16 "$CARGO_TARGET_DIR/debug/sum")
    diff <(echo "$promised") <(tail -n 2 <<<"$printed")
    echo "from the $1: ${promised//$'\n'/; }"
}

cd "$project"
# The builds below verify the package, but cargo only warns of missing metadata.
said=$(cargo package --locked --allow-dirty --no-verify 2>&1) || { echo "$said" >&2; exit 1; }
if grep '^warning: manifest' <<<"$said"; then exit 1; fi
name=ragtag-$(cargo pkgid | sed 's/.*[#@]//')
tar -xzf "$CARGO_TARGET_DIR/package/$name.crate" -C "$scratch"

try package --path "$scratch/$name"
try repository --git "file://$project" --rev "$(git -C "$project" rev-parse HEAD)"
