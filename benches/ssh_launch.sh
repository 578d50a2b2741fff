#!/usr/bin/env bash
# Times launch, allgather and exit on real ssh hosts in namespaces, beside `mpirun -pernode` and
# beside the bare logins. It needs root, Open MPI and the packages of `make test-cluster`.
#
#   ssh_launch.sh [HOSTS [ROUNDS]]     4 hosts and 15 rounds by default
#
# PROFILE=dev uses a debug build, which only shows that the script runs.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly hosts=${1:-4} rounds=${2:-15} profile=${PROFILE:-release}
readonly built=${CARGO_TARGET_DIR:-target}/${profile/dev/debug}
cargo build --quiet --locked --profile "$profile" --bin ragtag --example hello

dir=$(mktemp -d /var/tmp/ragtag-rig.XXXXXX)
coproc rig { tests/cluster/rig.sh serve "$dir" "$hosts"; }
trap 'exec {rig[1]}>&-; wait; rm -rf "$dir"' EXIT
read -r _ <&"${rig[0]}"

cp "$built/ragtag" "$built/examples/hello" "$dir/home"
mpicc -O3 -o "$dir/home/twin" benches/twins/launch.c
seq -f 'node%.0f' "$hosts" >"$dir/home/hosts"

# The launcher is on node1, which needs no login. The sides take turns.
time_sides() {
    local -A sides=(
        [ragtag]='./ragtag run --hostfile hosts ./hello'
        [mpirun]='mpirun --hostfile hosts -pernode --bind-to none --mca pml ob1 --mca btl tcp,self ./twin'
        [logins]='tail -n +2 hosts | xargs -P 0 -I HOST ssh HOST true'
    )
    local side start
    for _ in $(seq "$1"); do
        for side in "${!sides[@]}"; do
            start=${EPOCHREALTIME/./}
            eval "${sides[$side]}" >/dev/null </dev/null
            echo $((${EPOCHREALTIME/./} - start)) >>"$side.times"
        done
    done
}
tests/cluster/rig.sh user "$dir" node1 bash -ec "$(declare -f time_sides); time_sides $rounds"

median() {
    sort -n "$dir/home/$1.times" | sed -n "$(((rounds + 1) / 2))p"
}
awk -v hosts="$hosts" -v ragtag="$(median ragtag)" -v mpirun="$(median mpirun)" \
    -v logins="$(median logins)" 'BEGIN {
    printf "%d hosts in namespaces: ragtag %.3f s, mpirun -pernode %.3f s, bare logins %.3f s\n",
        hosts, ragtag / 1e6, mpirun / 1e6, logins / 1e6
    printf "speed-up over mpirun %.2f, time over the logins %.2f\n", mpirun / ragtag, ragtag / logins
}'
