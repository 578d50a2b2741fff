#!/usr/bin/env bash
# A cluster of real ssh hosts on one machine. It needs root, iproute2, openssh-server and hwloc.
#
#   rig.sh serve DIR COUNT            runs node1..nodeCOUNT, prints "ready", ends when stdin does
#   rig.sh user DIR HOST COMMAND...   runs a command on a host as the user hpc, in its home
#   rig.sh root DIR HOST COMMAND...   the same as root; the host "switch" has nodeN's link as portN
#   rig.sh emulate DIR HOST ARCH      makes logins to a host find that architecture, under qemu
#
# DIR is an empty folder outside /tmp, and DIR/home is the home that all hosts share. Each host has
# its own name, processes, /tmp, /run and network, at 10.77.0.N with no route to anywhere else.
# The namespaces have no names outside the rig, so any number of rigs can run at once.
#
# Hosts model 4, 8, 12 and 16 cores in turn; with RIG_CORES=real they see the machine's own. The
# users sh, tcsh and fish are hpc with another login shell. sshd admits ten unfinished logins.
# RIG_SHARE names a folder that hpc can read on every host, wherever it lies.
set -euo pipefail

readonly uid=4242
self=$(realpath "$0")

usage() {
    sed -n '2,/^set /s/^# \?//p' "$self" >&2
    exit 2
}

make_accounts() {
    local ssh=$dir/home/.ssh name shell
    mkdir -p "$ssh" "$dir/etc"
    ssh-keygen -q -t ed25519 -N '' -f "$dir/host_key"
    ssh-keygen -q -t ed25519 -N '' -f "$ssh/id_ed25519"
    cp "$ssh/id_ed25519.pub" "$ssh/authorized_keys"
    echo "* $(<"$dir/host_key.pub")" >"$ssh/known_hosts"
    printf '%s\n' 'BatchMode yes' 'KexAlgorithms curve25519-sha256' 'UpdateHostKeys no' >"$ssh/config"
    chown -R $uid:$uid "$dir/home"
    chmod 755 "$dir"
    cp /etc/passwd /etc/group "$dir/etc"
    echo "hpc:x:$uid:" >>"$dir/etc/group"
    for name in hpc sh tcsh fish; do
        shell=/usr/bin/${name/hpc/bash}
        echo "$name:*:$uid:$uid::$dir/home:$shell" >>"$dir/etc/passwd"
    done
    printf '%s: files\n' passwd group hosts services protocols >"$dir/etc/nsswitch.conf"
}

# Usage: describe_host NUMBER
describe_host() {
    local own=$dir/node$1 cores=$((($1 - 1) % 4 * 4 + 4)) variable=RIG_CORES=real
    mkdir "$own"
    cp "$dir"/etc/* "$own"
    if [[ ${RIG_CORES:-} != real ]]; then
        [[ -e $dir/$cores.xml ]] ||
            lstopo-no-graphics --input "package:2 numa:1 core:$((cores / 2)) pu:2" "$dir/$cores.xml"
        ln "$dir/$cores.xml" "$own/topology.xml"
        # One path on every host, because some launchers copy the environment.
        variable=HWLOC_XMLFILE=/run/host/topology.xml
    fi
    echo "$variable" >"$own/variable"
    printf '%s\n' "HostKey $dir/host_key" "SetEnv $variable" 'MaxStartups 10' 'PidFile none' \
        'UsePAM no' 'StrictModes no' 'AuthenticationMethods publickey' >"$own/sshd_config"
}

# Records the id by which the rest of the machine knows this process.
publish_id() {
    local id
    read -r id _ </proc/self/stat
    echo "$id" >"$dir/$1/id"
}

# The first process of the rig. When it ends, the kernel ends all the others.
be_switch() {
    local number
    mkdir "$dir/switch"
    publish_id switch
    echo RIG_CORES=real >"$dir/switch/variable"
    [[ -z ${RIG_SHARE:-} ]] || { mkdir "$dir/share" && mount --bind "$RIG_SHARE" "$dir/share"; }
    mount -t tmpfs none /run
    ip link add bridge up type bridge
    echo '127.0.0.1 localhost' >"$dir/etc/hosts"
    for ((number = 1; number <= $1; number++)); do
        echo "10.77.0.$number node$number" >>"$dir/etc/hosts"
    done
    for ((number = 1; number <= $1; number++)); do
        describe_host "$number"
        ip netns add "node$number"
        ip link add "port$number" master bridge up type veth peer name eth0 netns "node$number"
        unshare --uts --mount --ipc --pid --fork nsenter "--net=/run/netns/node$number" \
            "$self" be-host "$dir" "$number" >"$dir/node$number/log" 2>&1 &
    done
    for ((number = 1; number <= $1; number++)); do
        until grep -qs 'Server listening' "$dir/node$number/log"; do
            ((SECONDS < 80)) || { cat "$dir/node$number/log" >&2; exit 1; }
            sleep 0.02
        done
    done
    echo ready
    cat >/dev/null
}

# Covers the first folder on the way to RIG_SHARE that other users cannot enter, and mounts it again.
expose_share() {
    local above=$RIG_SHARE closed=
    while above=${above%/*} && [[ $above ]]; do
        [[ ! -d $above || $(stat -c %A "$above") == *[xt] ]] || closed=$above
    done
    [[ -z $closed ]] || mount -t tmpfs none "$closed"
    mkdir -p "$RIG_SHARE"
    mount --bind "$dir/share" "$RIG_SHARE"
}

# The first process of a host.
be_host() {
    local own=$dir/node$1 file folder
    publish_id "node$1"
    mount -t proc none /proc
    hostname "node$1"
    ip -batch - <<<"link set lo up
        link set eth0 addrgenmode none
        address add 10.77.0.$1/24 dev eth0
        link set eth0 up"
    for file in "$dir"/etc/*; do mount --bind "$own/${file##*/}" "/etc/${file##*/}"; done
    for folder in /run /tmp /dev/shm; do mount -t tmpfs none $folder; done
    [[ -z ${RIG_SHARE:-} ]] || expose_share
    chmod 755 /run
    mkdir /run/sshd
    ln -s "$own" /run/host
    /usr/sbin/sshd -D -e -f "$own/sshd_config" &
    # Waiting also collects the orphans.
    while true; do sleep 3600 & wait $!; done
}

# Usage: enter NAME ID HOST COMMAND...
enter() {
    exec nsenter --target "$(<"$dir/$3/id")" --net --uts --mount --ipc --pid \
        --setuid "$2" --setgid "$2" env -i --chdir "$dir/home" "HOME=$dir/home" "USER=$1" \
        PATH=/usr/local/bin:/usr/bin:/usr/sbin "$(<"$dir/$3/variable")" "${@:4}"
}

# Each login gets a user namespace with a binfmt_misc of its own (Linux 6.7), so the machine's is
# never touched. The host's own tools stay native, but for `uname`.
emulate() {
    local own=$dir/$1 qemu prefix variable rule accounts
    read -r qemu _ prefix _ variable < <("${self%/*}/cross.sh" runner "$2")
    case $2 in
        s390x) rule='\x00\x16' ;;
        i686) rule='\x03\x00' ;;
    esac
    mkdir "$own/bin"
    cp -a "${variable##*:}" "$own/lib"
    printf '#!/bin/sh\necho %s\n' "$2" >"$own/bin/uname"
    cat >"$own/shell" <<END
#!/bin/sh
export PATH=$own/bin:\$PATH QEMU_LD_PREFIX=$prefix QEMU_SET_ENV=LD_LIBRARY_PATH=$prefix/lib:$own/lib
exec unshare --map-root-user --mount sh -ec '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    printf %s ":$qemu:M:18:$rule::/usr/bin/$qemu:" >/proc/sys/fs/binfmt_misc/register
    exec sh -c "\$0"' "\$2"
END
    chmod +x "$own/bin/uname" "$own/shell"
    # The file is mounted on the host, so it must be rewritten in place.
    accounts=$(sed "/^hpc:/s|[^:]*\$|$own/shell|" "$own/passwd")
    echo "$accounts" >"$own/passwd"
}

(($# >= 3)) || usage
dir=$(realpath "$2")
case $1 in
    serve)
        make_accounts
        exec unshare --net --mount --pid --fork --kill-child "$self" be-switch "$dir" "$3" ;;
    be-switch) be_switch "$3" ;;
    be-host) be_host "$3" ;;
    user) enter hpc $uid "${@:3}" ;;
    root) enter root 0 "${@:3}" ;;
    emulate) emulate "$3" "$4" ;;
    *) usage ;;
esac
