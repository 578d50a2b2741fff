#!/usr/bin/env bash
# Builds for another architecture and runs the result under qemu. For Debian 12 on x86-64.
#
#   cross.sh ARCH COMMAND [ARGS]...   cargo COMMAND for ARCH, such as: s390x build --example hello
#   cross.sh runner ARCH              prints the words that run one of ARCH's programs
#   cross.sh output ARCH              prints the directory that holds ARCH's debug/ and release/
#   cross.sh setup ARCH...            fetches the tools, which the first form also does
#
# ARCH is s390x (big-endian) or i686 (32-bit). The default toolchain is used if it has the target
# (`rustup target add`). Otherwise the newest compiler of Debian 13's backports, which can be one
# release behind, builds the standard library from source. That compiler and the foreign libraries
# are unpacked into a cache directory, so only the C cross compiler and qemu are installed.
set -euo pipefail

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/ragtag-cross
readonly toolchain=$cache/toolchain
project=$(realpath "$(dirname "$0")/../..")
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$project/target}/cross

print_usage() {
    sed -n '2,/^set /s/^# \?//p' "$0" >&2
    exit 2
}

# Debian, GCC, qemu and Rust each have their own name for an architecture.
select_architecture() {
    case $1 in
        s390x) debian=s390x ;;
        i686) debian=i386 ;;
        *) print_usage ;;
    esac
    gnu=$1-linux-gnu
    target=$1-unknown-linux-gnu
    sysroot=$cache/sysroot-$debian
    libraries=$sysroot/usr/lib/$debian-linux-gnu
    runner="qemu-$debian -L /usr/$gnu -E LD_LIBRARY_PATH=/usr/$gnu/lib:$libraries"
}

has_default_target() {
    [[ -d $(rustc --print target-libdir --target "$target") ]]
}

# Separate package lists let apt see other releases and architectures without changing dpkg's state.
run_private_apt() {
    "$1" -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt/cache" \
        -o "Dir::Etc::SourceList=$cache/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::status=/dev/null -o "APT::Architectures=amd64,$debian" \
        -o APT::Sandbox::User=root -o Acquire::Languages=none \
        -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false "${@:2}"
}

update_package_lists() {
    local mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [[ $mirror ]] || { echo "cross.sh: apt lists no Debian mirror; run apt-get update" >&2; exit 1; }
    printf "deb [signed-by=$keyring] ${mirror//%/%%} %s main\n" bookworm trixie trixie-backports \
        >"$cache/apt/sources.list"
    run_private_apt apt-get -qq update
}

# Usage: unpack_packages DIRECTORY RELEASE PACKAGE...
unpack_packages() {
    local downloads
    downloads=$(mktemp -d "$cache/downloads.XXXXXX")
    mkdir -p "$1"
    (cd "$downloads" && run_private_apt apt-get -qq download --target-release "$2" "${@:3}")
    find "$downloads" -name '*.deb' -exec dpkg-deb --extract {} "$1" \;
    rm -r "$downloads"
}

# The compiler needs Debian 13's C library, so its wrapper starts it with that library's loader.
unpack_compiler() {
    local depends=(run_private_apt apt-cache depends --important --target-release trixie-backports)
    local runtime_package dependencies
    runtime_package=$("${depends[@]}" libstd-rust-dev | awk '$2 ~ /^libstd-rust-[0-9]/ { print $2; exit }')
    mapfile -t dependencies < <("${depends[@]}" --recurse "$runtime_package" | grep -x '[a-z][^:]*')
    unpack_packages "$toolchain" trixie-backports rustc rust-src libstd-rust-dev
    unpack_packages "$toolchain" 'trixie*' "${dependencies[@]}"
    cat >"$toolchain/rustc" <<'END'
#!/bin/sh
libraries=${0%/*}/usr/lib/x86_64-linux-gnu
# smallvec uses the allocator API, which is stable from Rust 1.100.
[ "${CARGO_CRATE_NAME-}" != smallvec ] || set -- "$@" '-Zcrate-attr=feature(allocator_api)'
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "${0%/*}/usr/bin/rustc" "$@"
END
    chmod +x "$toolchain/rustc"
}

# A subshell, so that the lock is released when it ends.
install_tools() (
    mkdir -p "$cache"/apt/{lists,cache/archives}/partial
    exec 9>"$cache/lock"
    flock 9
    make --silent -C "$project" packages \
        PACKAGES="gcc-$gnu libc6-dev-$debian-cross qemu-user pkg-config" >&2
    if [[ ! -e $sysroot/.complete ]]; then
        update_package_lists
        unpack_packages "$sysroot" bookworm {libhwloc15,libhwloc-dev,libudev1,libudev-dev}":$debian"
        touch "$sysroot/.complete"
    fi
    has_default_target || [[ -x $toolchain/rustc ]] || unpack_compiler
)

run_cargo() {
    local name=${target//-/_} options=(--target "$target")
    if ! has_default_target; then
        export RUSTC=$toolchain/rustc RUSTC_BOOTSTRAP=1
        options+=(-Zbuild-std --ignore-rust-version)
    fi
    exec env "CARGO_TARGET_${name^^}_LINKER=$gnu-gcc" \
        "CARGO_TARGET_${name^^}_RUSTFLAGS=-L native=$libraries -C link-arg=-Wl,-rpath-link,$libraries" \
        "CARGO_TARGET_${name^^}_RUNNER=$runner" \
        "PKG_CONFIG_LIBDIR_$name=$libraries/pkgconfig" "PKG_CONFIG_SYSROOT_DIR_$name=$sysroot" \
        cargo "$1" "${options[@]}" "${@:2}"
}

(($# >= 2)) || print_usage
case $1 in
    runner) select_architecture "$2"; echo "$runner" ;;
    output) select_architecture "$2"; echo "$CARGO_TARGET_DIR/$target" ;;
    setup) for arch in "${@:2}"; do select_architecture "$arch"; install_tools; done ;;
    *) select_architecture "$1"; install_tools; run_cargo "${@:2}" ;;
esac
