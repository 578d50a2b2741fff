#!/usr/bin/env bash
# A Linux NFS server in a virtual machine that has no network card. For Debian 12 on x86-64.
#
#   nfs.sh setup                       fetches qemu, a kernel and the server
#   nfs.sh run DIRECTORY COMMAND...    boots, runs COMMAND as root, and exits with its status
#
# The programs in DIRECTORY are on the guest's PATH, beside BusyBox's. The server exports /export to
# 127.0.0.1, as /export with NFS 3 and as / with NFS 4. The packages are unpacked into a cache
# directory, since installing them would add a kernel to this machine and start services on it.
set -euo pipefail

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/ragtag-nfs
readonly tools=$cache/tools
readonly timeout_seconds=300
export PATH=$PATH:/usr/sbin:/sbin

print_usage() {
    sed -n '2,/^set /s/^# \?//p' "$0" >&2
    exit 2
}

# Runs a command that can load the unpacked libraries.
run_with_libraries() {
    LD_LIBRARY_PATH=$tools/usr/lib/x86_64-linux-gnu:$tools/lib/x86_64-linux-gnu "$@"
}

# A subshell, so that the lock is released when it ends.
unpack_tools() (
    mkdir -p "$cache"
    exec 9>"$cache/lock"
    flock 9
    [[ ! -e $tools/.complete ]] || exit 0
    rm -rf "$tools" "$cache/apt"
    mkdir -p "$cache"/apt/{lists,archives}/partial
    # An empty dpkg status makes apt list every dependency, whatever this machine has installed.
    local options=(-qq -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt"
        -o Dir::State::status=/dev/null -o APT::Sandbox::User=root -o Debug::NoLocking=true)
    local packages
    apt-get "${options[@]}" update
    mapfile -t packages < <(
        apt-get "${options[@]}" --simulate --no-install-recommends install \
            linux-image-cloud-amd64 nfs-kernel-server qemu-system-x86 |
            awk '$1 == "Inst" && $2 ~ /^(lib|linux-image|nfs|qemu|rpcbind|seabios|netbase)/ { print $2 }' |
            grep -vxE 'libc6|libpython.*'
    )
    cd "$cache/apt/archives"
    apt-get "${options[@]}" download busybox-static "${packages[@]}"
    find . -name '*.deb' -exec dpkg-deb --extract {} "$tools" \;
    "$tools/bin/busybox" depmod -b "$tools" "$(ls "$tools/lib/modules")"
    rm -r "$cache/apt"
    touch "$tools/.complete"
)

# Usage: add_programs PROGRAM...
# Copies them without their symbols, which the emulated CPU would be slow to unpack.
add_programs() {
    local program
    for program; do strip -o "$guest/sbin/${program##*/}" "$program"; done
    run_with_libraries ldd "$@" | awk '$2 == "=>" { print $3 }' | sort -u |
        xargs cp --dereference --target-directory "$guest/lib"
}

# The kernel modules of the server and the clients, with their dependencies.
add_modules() {
    local modules
    modules=lib/modules/$(ls "$tools/lib/modules")
    mkdir -p "$guest/$modules"
    cd "$tools/$modules"
    grep -E '^[^:]*/(nfsd|nfsv3|nfsv4)\.ko:' modules.dep | tr -d : |
        xargs -n 1 | sort -u | xargs cp --parents --target-directory "$guest/$modules" modules.dep
}

# Usage: write_init COMMAND...
# The second serial port carries the command's output, and the third its exit status.
write_init() {
    cat >"$guest/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/sbin:/bin
(
    set -e
    mount -t devtmpfs none /dev
    exec >/dev/ttyS1 2>&1
    mount -t proc none /proc
    mount -t sysfs none /sys
    mount -t tmpfs none /export
    ip link set lo up
    modprobe -a nfsd nfsv3 nfsv4
    mount -t nfsd none /proc/fs/nfsd
    rpcbind
    exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/export
    rpc.mountd
    rpc.nfsd --host 127.0.0.1 2
    # No earlier clients have state to reclaim.
    echo Y >/proc/fs/nfsd/v4_end_grace
    ${*@Q}
)
echo \$? >/dev/ttyS2
reboot -f
END
    chmod +x "$guest/init"
}

# Usage: run_guest DIRECTORY COMMAND...
run_guest() {
    work=$(mktemp -d)
    guest=$work/guest
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$guest"/{bin,dev,etc,export,lib,lib64,proc,run/rpcbind,sbin,sys,tmp,var/lib/nfs/v4recovery}
    ln -s /run "$guest/var/run"
    touch "$guest"/var/lib/nfs/{etab,rmtab}
    cp "$tools/bin/busybox" "$guest/bin"
    cp /lib64/ld-linux-x86-64.so.2 "$guest/lib64"
    cp "$tools"/etc/{netconfig,protocols,rpc,services} "$guest/etc"
    printf '%s:x:0:0::/:\n' root _rpc >"$guest/etc/passwd"
    echo '127.0.0.1 localhost' >"$guest/etc/hosts"
    add_programs "$tools/sbin/rpcbind" "$tools"/usr/sbin/{exportfs,rpc.mountd,rpc.nfsd} "$1"/*
    (add_modules)
    write_init "${@:2}"
    (cd "$guest" && find . | "$tools/bin/busybox" cpio -o -H newc >"$work/initrd" 2>/dev/null)

    QEMU_MODULE_DIR=$tools/usr/lib/x86_64-linux-gnu/qemu run_with_libraries \
        timeout --foreground $timeout_seconds "$tools/usr/bin/qemu-system-x86_64" \
        -nodefaults -display none -no-reboot -accel tcg -m 768 \
        -L "$tools/usr/share/qemu" -L "$tools/usr/share/seabios" \
        -kernel "$tools"/boot/vmlinuz-* -initrd "$work/initrd" \
        -append 'console=ttyS0 quiet panic=-1 no_timer_check mitigations=off' \
        -serial "file:$work/console" -serial stdio -serial "file:$work/status" </dev/null ||
        echo "nfs.sh: qemu exited with status $?" >&2
    [[ -s $work/status ]] || { cat "$work/console" >&2; exit 1; }
    exit "$(tr -dc 0-9 <"$work/status")"
}

case ${1-} in
    setup) unpack_tools ;;
    run) (($# >= 3)) || print_usage; unpack_tools; run_guest "${@:2}" ;;
    *) print_usage ;;
esac
