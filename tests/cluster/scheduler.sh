#!/usr/bin/env bash
# Starts a real scheduler on the hosts of a running rig.sh, with node1 as its master. It ends with
# the rig.
#
#   scheduler.sh slurm DIR         needs slurmctld, slurmd, slurm-client, munge and libpmix-dev
#   scheduler.sh grid-engine DIR   needs gridengine-master, gridengine-exec and gridengine-client
#
# Slurm counts the cores of a modelled node2, and the hardware threads of the other hosts.
# Grid Engine has 16 slots on each host, and the parallel environments `rr` (round robin) and `fill`.
set -euo pipefail

(($# == 2)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
dir=$(realpath "$2")
own=$dir/$1
mapfile -t hosts < <(cd "$dir" && printf '%s\n' node*)

# Usage: on HOST COMMAND...
on() {
    "$(dirname "$0")/rig.sh" root "$dir" "$@"
}

# Usage: await COMMAND...
await() {
    until "$@" >"$own/awaited" 2>&1; do
        ((SECONDS < 80)) || { tail "$own/awaited" "$own"/*.log >&2; exit 1; }
        sleep 0.1
    done
}

slurm_is_ready() {
    [[ $(on node1 sinfo --noheader --states=idle --format=%D) == "${#hosts[@]}" ]]
}

start_slurm() {
    # Binding fails on CPUs that exist only in a model.
    local host binder=task/none
    [[ -e $dir/node1/topology.xml ]] || binder=task/affinity
    mkdir "$own/state"
    (umask 077 && head -c 128 /dev/urandom >"$own/munge.key")
    echo CgroupPlugin=cgroup/v1 >"$own/cgroup.conf"
    printf '%s\n' ClusterName=rig SlurmctldHost=node1 SlurmUser=root MailProg=/bin/true \
        "StateSaveLocation=$own/state" SlurmdSpoolDir=/run/slurmd \
        "SlurmctldLogFile=$own/master.log" "SlurmdLogFile=$own/%n.log" \
        ProctrackType=proctrack/linuxproc "TaskPlugin=$binder" \
        SelectType=select/cons_tres SelectTypeParameters=CR_Core \
        SchedulerParameters=batch_sched_delay=0 SlurmdParameters=config_overrides \
        ReturnToService=2 MessageTimeout=60 'PartitionName=all Nodes=ALL Default=YES' >"$own/slurm.conf"
    for host in "${hosts[@]}"; do
        on "$host" mount --bind "$own" /etc/slurm
        on "$host" slurmd -C | sed -n '1s/ RealMemory.*//p' >>"$own/slurm.conf"
        on "$host" mkdir /run/munge /run/slurmd
        on "$host" munged --force "--key-file=$own/munge.key" --log-file=/run/munge/log \
            --seed-file=/run/munge/seed
    done
    # Clusters differ in whether a CPU is a hardware thread or a core.
    [[ $binder != task/none ]] || sed -i '/^NodeName=node2 /s/CPUs=16/CPUs=8/' "$own/slurm.conf"
    on node1 slurmctld
    for host in "${hosts[@]}"; do on "$host" slurmd; done
    await slurm_is_ready
}

master() {
    on node1 SGE_ROOT=/var/lib/gridengine SGE_CELL=default "$@"
}

# Copies a configuration from stdin, with other values for some keys. Usage: amend 'KEY VALUE'...
amend() {
    local line edits=()
    for line; do edits+=(-e "s|^${line%% *} .*|$line|"); done
    sed "${edits[@]}"
}

grid_engine_is_ready() {
    # A queue that is not ready has letters in its last column, the sixth.
    (($(master qstat -f | awk '/^all.q@/ && NF == 5' | wc -l) == ${#hosts[@]}))
}

start_grid_engine() {
    local host rule share=/usr/share/gridengine tools=/usr/lib/gridengine
    local spools='/var/lib/gridengine/default/common;/var/spool/gridengine/qmaster'
    mkdir -p "$own/cell/common" "$own"/spool/{qmaster/job_scripts,execd}
    echo node1 >"$own/cell/common/act_qmaster"
    amend 'admin_user none' 'ignore_fqdn true' 'spooling_method classic' 'spooling_lib libspoolc' \
        "spooling_params $spools" <$share/default-bootstrap >"$own/cell/common/bootstrap"
    amend 'mailer /bin/true' 'load_report_time 00:00:02' 'login_shells none' \
        <$share/default-configuration >"$own/configuration"
    for host in "${hosts[@]}"; do
        on "$host" mount --bind "$own/cell" /var/lib/gridengine/default
        on "$host" mount --bind "$own/spool" /var/spool/gridengine
        on "$host" mkdir /run/gridengine
    done
    master $tools/spoolinit classic libspoolc "$spools" init
    master $tools/spooldefaults configuration "$own/configuration"
    master $tools/spooldefaults complexes $share/util/resources/centry
    master $tools/spooldefaults usersets $share/util/resources/usersets
    master $tools/spooldefaults managers root
    master sge_qmaster
    await master qconf -sh
    for host in "${hosts[@]}"; do
        [[ $host == node1 ]] || master qconf -ah "$host"
    done
    master qconf -as node1
    for rule in rr:round_robin fill:fill_up; do
        printf '%s\n' "pe_name ${rule%:*}" "allocation_rule \$${rule#*:}" 'slots 999' \
            'control_slaves TRUE' 'job_is_first_task FALSE' 'urgency_slots min' \
            'accounting_summary FALSE' {user_lists,xuser_lists,{start_proc,stop_proc,qsort}_args}' NONE' \
            >"$own/environment"
        master qconf -Ap "$own/environment"
    done
    master qconf -sq | amend 'qname all.q' "hostlist ${hosts[*]}" 'pe_list rr fill' 'slots 16' \
        'load_thresholds NONE' 'shell /bin/sh' >"$own/queue"
    master qconf -Aq "$own/queue"
    master qconf -ssconf | amend 'schedule_interval 0:0:1' 'flush_submit_sec 1' \
        'job_load_adjustments NONE' >"$own/policy"
    master qconf -Msconf "$own/policy"
    for host in "${hosts[@]}"; do on "$host" sge_execd & done
    wait
    await grid_engine_is_ready
}

mkdir "$own"
"start_${1/-/_}"
