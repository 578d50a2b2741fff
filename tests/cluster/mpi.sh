#!/usr/bin/env bash
# The MPIs that tests and benchmarks run under, and ragtag programs that link them.
#
#   mpi.sh prepare                                fills target/mpi for tests/cluster
#   mpi.sh build PREFIX PROFILE FOLDER PROGRAM... builds programs of mpi_rank/ with the MPI in PREFIX
#
# `prepare` needs the system's Open MPI and libclang. Where micromamba is on PATH, it also installs
# Open MPI 5 and MPICH from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

build() {
    local prefix=$1 profile=$2 folder=$3 program number
    # Cargo does not see that MPICC has changed. It does see this setting, which changes no code,
    # and so keeps a build for each MPI.
    number=$(realpath "$prefix" | cksum | cut -c1-8)
    mkdir -p "$folder"
    for program in "${@:4}"; do
        # A packaged wrapper may name a compiler that is not installed. Without -L, the linker may
        # find the system's libmpi beside hwloc.
        MPICC=$prefix/bin/mpicc OMPI_CC=cc MPICH_CC=cc "${CARGO:-cargo}" rustc --locked \
            --package mpi-rank --features mpi --bin "$program" --profile "$profile" \
            --config "profile.$profile.package.mpi-sys.codegen-units=$number" \
            -- "-L$prefix/lib" "-Clink-arg=-Wl,-rpath,$prefix/lib"
        cp --remove-destination "$target/${profile/dev/debug}/$program" "$folder"
    done
}

# Usage: install NAME PACKAGE
install() {
    if [[ ! -e $target/mpi/$1/bin/mpirun ]] && command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$target/mpi/$1" --override-channels \
            --channel conda-forge "$2"
    fi
}

case ${1:-} in
    prepare)
        install openmpi5 'openmpi=5'
        install mpich 'mpich>=4'
        # Open MPI 5 has the binary interface of Open MPI 4, and runs the same build.
        build /usr dev "$target/mpi/for-openmpi" mpi-rank embed_in_mpi
        if [[ -e $target/mpi/mpich ]]; then
            build "$target/mpi/mpich" dev "$target/mpi/for-mpich" mpi-rank embed_in_mpi
        fi
        ;;
    build) build "${@:2}" ;;
    *) sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2 ;;
esac
