//! Gets each program ready on each node, and checks that it can run there, before any rank starts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

use super::build::{self, Kinds};
use super::conflicts::{self, Comparison};
use super::fit::{choose_agent, judge};
use super::fleet::Fleet;
use super::job_directory::JobDirectory;
use super::script::Script;
use super::stage::{self, Packer, Parcel};
use crate::error::notice;
use crate::launch::program::{Executable, fill_in, has_folder};
use crate::launch::{Context, Failure, random_bytes};

/// A program as one machine runs it.
pub(super) struct Install {
    /// Its path as the user knows it.
    pub(super) path: PathBuf,
    /// The copy to run instead, if there is one.
    pub(super) parcel: Option<Parcel>,
    /// Whether it is ragtag itself, which writes to no staged file and so can run from the cache.
    is_agent: bool,
}

/// Parcels by machine.
type Parcels = BTreeMap<usize, Vec<Parcel>>;

/// Where and what each machine runs.
pub(super) struct Setup {
    /// By machine and program.
    pub(super) installs: BTreeMap<(usize, usize), Install>,
    /// By machine, where it has one.
    pub(super) job_directories: BTreeMap<usize, JobDirectory>,
    job_id: String,
    launch_folder: PathBuf,
    forwarded: Vec<(OsString, OsString)>,
}

impl Setup {
    pub(super) fn new(fleet: &mut Fleet) -> Result<Self, Failure> {
        let mut setup = Self {
            installs: BTreeMap::new(),
            job_directories: BTreeMap::new(),
            job_id: blake3::Hash::from(random_bytes()?).to_hex()[..12].into(),
            launch_folder: launch_folder()?,
            forwarded: std::env::vars_os().filter(|(name, _)| is_forwarded(name)).collect(),
        };
        let mut packer = Packer::default();
        let kinds = Kinds::survey(fleet)?;
        setup.choose_programs(fleet, &mut packer, &kinds)?;
        setup.stage_files(fleet, &mut packer)?;
        let _products = build::build(fleet, &mut setup, &mut packer, &kinds)?;
        setup.stage_programs(fleet)?;
        let comparisons = setup.list_comparisons(fleet, &mut packer)?;
        conflicts::reject_stale_hosts(fleet, comparisons)?;
        setup.inspect(fleet)?;
        Ok(setup)
    }

    /// The start of a script that runs as a program's ranks do, in their folder and environment.
    pub(super) fn surroundings(&self, fleet: &Fleet, machine: usize, program: usize) -> Script {
        let mut script = self.build_cd_script(fleet.context, machine);
        let stack_limit = getrlimit(Resource::Stack).current;
        let stack_kib = stack_limit.map_or("unlimited".into(), |bytes| (bytes >> 10).to_string());
        script.code(format!("ulimit -Ss {stack_kib} 2>/dev/null || ulimit -Ss $(ulimit -Hs)\n"));
        script.code("export HWLOC_PLUGINS_PATH=\"${HWLOC_PLUGINS_PATH-}\"\n");
        script.export(&self.forwarded).export(&fleet.context.plan.programs[program].env);
        script
    }

    /// Changes to the ranks' working directory, and sets `rt_astray` if the host lacks it.
    fn build_cd_script(&self, context: &Context, machine: usize) -> Script {
        let directory = self.job_directories.get(&machine);
        let mut script = Script::default();
        match directory.filter(|directory| directory.has_files) {
            Some(directory) => script.code("cd ").code(directory.get_word()),
            None => script.code("cd ").text(&self.launch_folder),
        };
        script.code(" 2>/dev/null || rt_astray=1\n");
        if let Some(directory) = directory.filter(|_| context.options.stage.is_some()) {
            script.code("[ -z \"$rt_astray\" ] || cd ").code(directory.get_word()).code("\n");
        }
        script
    }

    /// The file to run, as a shell word.
    pub(super) fn get_program_word(&self, machine: usize, program: usize) -> Script {
        let install = &self.installs[&(machine, program)];
        match (&install.parcel, self.job_directories.get(&machine)) {
            (Some(parcel), _) if install.is_agent => parcel.word(),
            (Some(parcel), Some(directory)) => directory.get_program_word(parcel),
            _ => Script::default().text(&install.path).clone(),
        }
    }

    /// A machine's installs, each with its program's index.
    fn get_installs(&self, machine: usize) -> impl Iterator<Item = (usize, &Install)> {
        self.installs.range((machine, 0)..(machine + 1, 0)).map(|(key, install)| (key.1, install))
    }

    /// The user's programs that are copied to a machine.
    fn list_staged_programs(&self, machine: usize) -> Vec<Parcel> {
        let installs = self.get_installs(machine).filter(|(_, install)| !install.is_agent);
        installs.filter_map(|(_, install)| install.parcel.clone()).collect()
    }

    fn stage_files(&mut self, fleet: &mut Fleet, packer: &mut Packer) -> Result<(), Failure> {
        let context = fleet.context;
        let mut parcels = Parcels::new();
        let mut checked_architectures = BTreeSet::new();
        for (&machine, member) in &fleet.members {
            let mut files = Vec::new();
            for file in context.options.stage.iter().flatten() {
                let path = fill_in(file, "{arch}", &member.arch);
                files.extend_from_slice(pack_files(packer, &path)?);
            }
            if !is_remote(context, machine) || files.is_empty() {
                continue;
            }
            conflicts::check_staged_names(&files, &self.list_staged_programs(machine))?;
            if has_local_ranks(context) && checked_architectures.insert(&member.arch) {
                let is_data =
                    |file: &&Parcel| !is_task_program(context, &file.source, &member.arch);
                files.iter().filter(is_data).try_for_each(conflicts::check_local_name)?;
            }
            parcels.insert(machine, files);
        }
        stage::deliver(fleet, &parcels)?;
        let scripts = Vec::from_iter(parcels.iter().map(|(&machine, files)| {
            let directory = self.assign_job_directory(context, machine);
            directory.has_files = true;
            (machine, directory.build_copy_script(files, &[]))
        }));
        self.run_copy_scripts(fleet, scripts)?;
        if let Some((&machine, directory)) =
            self.job_directories.iter().find(|(machine, _)| fleet.members.contains_key(machine))
        {
            let (host, path) = (&context.plan.machines[machine].name, &directory.path);
            notice(format!("ranks run beside their staged files, on {host} in {path}"));
        }
        Ok(())
    }

    fn stage_programs(&mut self, fleet: &mut Fleet) -> Result<(), Failure> {
        let context = fleet.context;
        let mut parcels = Parcels::new();
        for (&(machine, _), install) in &self.installs {
            if let Some(parcel) = &install.parcel {
                parcels.entry(machine).or_default().push(parcel.clone());
            }
        }
        stage::deliver(fleet, &parcels)?;
        let mut scripts = Vec::new();
        for &machine in fleet.members.keys() {
            let programs = self.list_staged_programs(machine);
            let needs_directory = context.options.stage.is_some()
                && is_remote(context, machine)
                && !self.job_directories.contains_key(&machine);
            if needs_directory || !programs.is_empty() {
                let directory = self.assign_job_directory(context, machine);
                scripts.push((machine, directory.build_copy_script(&[], &programs)));
            }
        }
        self.run_copy_scripts(fleet, scripts)
    }

    fn assign_job_directory(&mut self, context: &Context, machine: usize) -> &mut JobDirectory {
        // Cargo and `PATH` cannot use a directory whose path has the colons of an IPv6 address.
        let host = context.plan.machines[machine].name.replace(':', "-");
        // Hosts can share a home directory, and two logins can share a host name.
        let name = format!("{}.{machine}.{host}", self.job_id);
        self.job_directories.entry(machine).or_insert_with(|| JobDirectory::new(name))
    }

    fn run_copy_scripts(
        &mut self,
        fleet: &mut Fleet,
        scripts: Vec<(usize, Script)>,
    ) -> Result<(), Failure> {
        for (machine, answer) in fleet.ask(scripts)? {
            let text = String::from_utf8_lossy(&answer.output);
            let last_line = text.lines().last().unwrap_or_default();
            if answer.succeeded {
                self.job_directories.entry(machine).and_modify(|it| it.path = last_line.into());
            } else {
                fleet.reject(machine, format!("cannot stage files: {last_line}"))?;
            }
        }
        Ok(())
    }

    /// For each remote machine, the local files of which its ranks might read a stale copy.
    fn list_comparisons(
        &self,
        fleet: &Fleet,
        packer: &mut Packer,
    ) -> Result<BTreeMap<usize, Comparison>, Failure> {
        let context @ Context { plan, options, .. } = fleet.context;
        let mut comparisons = BTreeMap::new();
        // Without either, no rank reads a local file, and each host may well have its own.
        if options.stage.is_none() && !has_local_ranks(context) {
            return Ok(comparisons);
        }
        for (&machine, member) in fleet.members.iter().filter(|it| is_remote(context, *it.0)) {
            let mut words = Vec::from_iter(options.task_words.iter().map(OsString::as_os_str));
            for (program, install) in self.get_installs(machine).filter(|it| !it.1.is_agent) {
                words.extend(install.parcel.is_none().then_some(install.path.as_os_str()));
                words.extend(plan.programs[program].args.iter().map(OsString::as_os_str));
            }
            let mut paths = BTreeSet::new();
            if !self.job_directories.get(&machine).is_some_and(|it| it.has_files) {
                paths.extend(words.iter().flat_map(|word| conflicts::find_named_files(word)));
            }
            // A rank that opens a staged file by its absolute path gets the host's own.
            for file in options.stage.iter().flatten().filter(|file| file.is_absolute()) {
                let path = PathBuf::from_iter(&fill_in(file, "{arch}", &member.arch));
                let finder = memchr::memmem::Finder::new(path.as_os_str().as_bytes());
                let is_named = words.iter().any(|word| finder.find(word.as_bytes()).is_some());
                if (is_named || has_local_ranks(context))
                    && !is_task_program(context, &path, &member.arch)
                {
                    paths.extend(pack_files(packer, &path)?.iter().map(|it| it.source.clone()));
                }
            }
            let prelude = self.build_cd_script(context, machine);
            comparisons.insert(machine, Comparison { prelude, paths });
        }
        Ok(comparisons)
    }

    fn choose_programs(
        &mut self,
        fleet: &mut Fleet,
        packer: &mut Packer,
        kinds: &Kinds,
    ) -> Result<(), Failure> {
        let (plan, options) = (fleet.context.plan, fleet.context.options);
        for rank in &plan.ranks {
            let Some(member) = fleet.members.get(&rank.machine) else { continue };
            if self.installs.contains_key(&(rank.machine, rank.program)) {
                continue;
            }
            let is_remote = is_remote(fleet.context, rank.machine);
            let executable = &plan.programs[rank.program].executable;
            let choice = match executable {
                Executable::Named(path) => {
                    let path = kinds.fill_in(fill_in(path, "{arch}", &member.arch), rank.machine);
                    let staged = options.stage.is_some() && options.build.is_none();
                    Ok((staged && is_remote && has_folder(&path), path))
                }
                Executable::Agent(others) if is_remote => {
                    choose_agent(others.as_deref(), &member.arch)
                }
                own => Ok((false, own.path()?)),
            };
            let install = choice.and_then(|(staged, path)| {
                let parcel = staged.then(|| pack_program(packer, &path)).transpose()?;
                Ok(Install { path, parcel, is_agent: matches!(executable, Executable::Agent(_)) })
            });
            match install {
                Ok(install) => _ = self.installs.insert((rank.machine, rank.program), install),
                Err(problem) => fleet.reject(rank.machine, problem)?,
            }
        }
        Ok(())
    }

    fn inspect(&self, fleet: &mut Fleet) -> Result<(), Failure> {
        let plan = fleet.context.plan;
        let is_staged = fleet.context.options.stage.is_some();
        let mut astray = None;
        for program in 0..plan.programs.len() {
            let keys = self.installs.keys().filter(|(_, own)| *own == program);
            let scripts = keys.map(|&(machine, _)| {
                let mut script = self.surroundings(fleet, machine, program);
                script.code("[ -z \"$rt_astray\" ] || echo astray\ninspect ");
                script.code(self.get_program_word(machine, program));
                (machine, script)
            });
            for (machine, answer) in fleet.ask(scripts.collect::<Vec<_>>())? {
                let findings = String::from_utf8_lossy(&answer.output);
                let Install { path, is_agent, .. } = &self.installs[&(machine, program)];
                if let Some(problem) = judge(&findings, path, &fleet.members[&machine].arch) {
                    fleet.reject(machine, problem)?;
                } else if findings.starts_with("astray") && (is_staged || !is_agent) {
                    astray.get_or_insert(machine);
                }
            }
        }
        if let Some(machine) = astray {
            let (host, folder) = (&plan.machines[machine].name, self.launch_folder.display());
            notice(match self.job_directories.get(&machine).filter(|_| is_staged) {
                Some(directory) => {
                    format!("{host} has no {folder}; ranks there run in {}", directory.path)
                }
                None => {
                    format!("{host} has no {folder}; ranks on such hosts run in the home folder")
                }
            });
        }
        Ok(())
    }
}

pub(super) fn pack_program(packer: &mut Packer, path: &Path) -> Result<Parcel, String> {
    match packer.pack(path).map_err(|error| cannot_stage(path, error))? {
        [parcel] if path.is_file() => Ok(parcel.clone()),
        _ => Err(format!("{} is a folder, not a program", path.display())),
    }
}

fn pack_files<'a>(packer: &'a mut Packer, path: &Path) -> Result<&'a [Parcel], Failure> {
    packer.pack(path).map_err(|error| Failure::new(cannot_stage(path, error)))
}

fn is_remote(context: &Context, machine: usize) -> bool {
    context.plan.machines[machine].login.is_some()
}

fn has_local_ranks(context: &Context) -> bool {
    context.plan.machines.iter().any(|machine| machine.login.is_none())
}

/// Whether `path` is a farm's program, which the farm itself finds under its staged name.
fn is_task_program(context: &Context, path: &Path, arch: &str) -> bool {
    context.options.task_words.first().is_some_and(|word| fill_in(word, "{arch}", arch) == path)
}

fn cannot_stage(path: &Path, error: std::io::Error) -> String {
    format!("cannot stage {}: {error}", path.display())
}

fn is_forwarded(name: &OsString) -> bool {
    let text = name.to_str().unwrap_or_default();
    let own = ["RAGTAG_SEAT", "RAGTAG_NODE"].contains(&text);
    ["RUST_LOG", "RUST_BACKTRACE", "RUST_MIN_STACK"].contains(&text)
        || text.starts_with("RAGTAG_") && !own && crate::launch::is_variable_name(name)
}

/// The working folder by the name that the shell has for it, which an automounter's path on other
/// hosts is more likely to match than the resolved one.
fn launch_folder() -> std::io::Result<PathBuf> {
    let real = std::env::current_dir()?;
    let named = std::env::var_os("PWD").map(PathBuf::from);
    Ok(named
        .filter(|path| path.is_absolute() && path.canonicalize().is_ok_and(|it| it == real))
        .unwrap_or(real))
}
