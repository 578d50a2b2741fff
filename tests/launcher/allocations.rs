//! Schedulers' variables and files, as samples. `tests/cluster` has real Slurm and Grid Engine.

use std::process::Command;

use crate::mock::Hosts;
use crate::support::{Finished, Run};

/// `ragtag WORDS` with these `NAME=VALUE` variables, and with `nodes` in the file of that name.
fn ragtag_in(hosts: &Hosts, words: &str, variables: &[&str], nodes: &str) -> Command {
    hosts.write("nodes", nodes);
    let mut command = hosts.ragtag(words);
    command.envs(variables.iter().map(|variable| variable.split_once('=').unwrap()));
    command
}

/// Each rank's host, login and cores.
#[track_caller]
fn plan(options: &str, variables: &[&str], nodes: &str) -> String {
    let words = format!("run --dry-run {options} app");
    let done = ragtag_in(&Hosts::new(), &words, variables, nodes).finish().ok();
    let row = |line: &str| {
        let words = line.split_whitespace().skip(1);
        Vec::from_iter(words.filter(|word| !["at", "most", "app"].contains(word))).join(" ")
    };
    Vec::from_iter(done.stdout.lines().skip(1).filter(|line| line.ends_with("app")).map(row))
        .join(", ")
}

fn cores(done: Finished) -> Vec<u64> {
    let table: serde_json::Value = serde_json::from_str(&done.ok().stdout).unwrap();
    table["nodes"].as_array().unwrap().iter().map(|it| it["cores"].as_u64().unwrap()).collect()
}

#[test]
fn slurm_s_lists_are_expanded() {
    let nodes = "SLURM_JOB_NODELIST=b04-[09-10],c[1-2]";
    assert_eq!(
        plan("", &[nodes], ""),
        "b04-09 srun all, b04-10 srun all, c1 srun all, c2 srun all"
    );
    let job = ["SLURM_JOB_NODELIST=n[1-3]", "SLURM_JOB_CPUS_PER_NODE=8(x2),40"];
    assert_eq!(plan("", &job, ""), "n1 srun 8, n2 srun 8, n3 srun 40");
    assert_eq!(plan("--host n3,n1:2,other", &job, ""), "n3 srun 40, n1 srun 2, other ssh all");
}

#[test]
fn grid_engine_s_queues_on_one_host_add_up() {
    let file = "a 6 x.q@a UNDEFINED\nb 1 x.q@b <NULL>\na 10 y.q@a 0,1:1,0\n";
    let saved_on_windows = format!("\u{feff}{}", file.replace('\n', "\r\n\r\n").replace(' ', "\t"));
    for file in [file, file.trim_end(), &saved_on_windows] {
        assert_eq!(plan("", &["PE_HOSTFILE=nodes", "NSLOTS=17"], file), "a qrsh 16, b qrsh 1");
    }
}

#[test]
fn pbs_and_lsf_list_slots_and_use_ssh() {
    assert_eq!(plan("", &["PBS_NODEFILE=nodes"], "a\nb\na\n"), "a ssh 2, b ssh 1");
    assert_eq!(plan("", &["PBS_NODEFILE=nodes", "NCPUS=8"], "a\nb\n"), "a ssh 8, b ssh 8");
    assert_eq!(plan("", &["LSB_MCPU_HOSTS=a 4 b 2 "], ""), "a ssh 4, b ssh 2");
    assert_eq!(plan("", &["LSB_DJOB_HOSTFILE=nodes"], "a\na\nb"), "a ssh 2, b ssh 1");
}

#[test]
fn ranks_behind_a_mock_ssh_take_only_their_slots() {
    for variable in ["PBS_NODEFILE=nodes", "LSB_MCPU_HOSTS=a 3"] {
        let hosts = Hosts::new();
        let mut info =
            ragtag_in(&hosts, "info --json -x HWLOC_SYNTHETIC", &[variable], "a\na\na\n");
        assert_eq!(cores(info.env("HWLOC_SYNTHETIC", "core:8 pu:2").finish()), [3]);
        assert_eq!(hosts.logins(), ["a"]);
    }
}

#[test]
fn a_lone_program_keeps_to_its_grant() {
    for (variables, count) in [
        (&["SGE_BINDING=0 1 4 5 "][..], 2),
        (&["SGE_JOB_SPOOL_DIR=/", "NSLOTS=3"], 3),
        (&["SLURM_CPUS_ON_NODE=6"], 3),
        // A batch script has these, but is no step.
        (&["SLURM_PROCID=0", "SLURM_NTASKS=4"], 8),
    ] {
        let hosts = Hosts::new();
        let mut table = ragtag_in(&hosts, "agent table --json", variables, "");
        assert_eq!(cores(table.env("HWLOC_SYNTHETIC", "core:8 pu:2").finish()), [count]);
    }
}

#[test]
fn a_malformed_or_inconsistent_variable_is_an_error_that_names_it() {
    let (slurm, step) = ("SLURM_JOB_NODELIST=n[1-3]", "SLURM_STEP_ID=0");
    for (variables, nodes) in [
        (&["SLURM_JOB_NODELIST=n[1-2"][..], ""),
        (&["SLURM_JOB_NODELIST=n[3-1]"], ""),
        (&["SLURM_JOB_NODELIST=n[1-]"], ""),
        (&["SLURM_JOB_NODELIST=n[1-65537]"], ""),
        (&["SLURM_JOB_NODELIST=-oProxyCommand=x"], ""),
        (&["SLURM_JOB_CPUS_PER_NODE=8(x2)", slurm], ""),
        (&["SLURM_JOB_CPUS_PER_NODE=8(x99999999999)", slurm], ""),
        (&["SLURM_JOB_CPUS_PER_NODE=8,0,8", slurm], ""),
        (&["SLURM_CPUS_ON_NODE=many"], ""),
        (&["SLURM_STEP_ID=first"], ""),
        (&["SLURM_STEP_NUM_TASKS=", "SLURM_PROCID=0", step], ""),
        (&["SLURM_PROCID=2", "SLURM_STEP_NUM_TASKS=2", step], ""),
        (&["PE_HOSTFILE=missing"], ""),
        (&["PE_HOSTFILE=nodes"], ""),
        (&["PE_HOSTFILE=nodes"], "a two all.q@a UNDEFINED"),
        (&["NSLOTS=3", "PE_HOSTFILE=nodes"], "a 2 all.q@a UNDEFINED"),
        (&["SGE_BINDING=0,1"], ""),
        (&["SGE_BINDING=99999"], ""),
        (&["PBS_NODEFILE=nodes"], "a b"),
        (&["NCPUS=0", "PBS_NODEFILE=nodes"], "a"),
        (&["LSB_MCPU_HOSTS=a 4 b"], ""),
        (&["PMI_FD=999", "PMI_RANK=0", "PMI_SIZE=2"], ""),
        (&["PMI_RANK=2", "PMI_FD=0", "PMI_SIZE=2"], ""),
    ] {
        let (hosts, name) = (Hosts::new(), variables[0].split('=').next().unwrap());
        let done = ragtag_in(&hosts, "info", variables, nodes).finish().fails_with(&[name]);
        assert_eq!((done.stderr.lines().count(), &*done.stdout), (1, ""), "{variables:?}");
    }
}

#[test]
fn ranks_of_a_launcher_with_no_line_do_not_run_as_separate_jobs() {
    for variable in ["OMPI_COMM_WORLD_SIZE=2", "PMI_SIZE=2", "PMI_PORT=here:1"] {
        let hosts = Hosts::new();
        ragtag_in(&hosts, "info", &[variable], "").finish().fails_with(&["PMIX_RANK", "PMI_FD"]);
    }
}
