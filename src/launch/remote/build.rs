//! `--build`: one node of each kind compiles, and the launcher hands its product to the others.
//!
//! Ranks run that copy, not the file that the build wrote, so kinds that share a folder cannot
//! overwrite each other's program.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::fleet::{Answer, Fleet};
use super::prepare::{Setup, pack_program};
use super::script::Script;
use super::stage::Packer;
use crate::error::notice;
use crate::launch::Failure;
use crate::launch::program::{fill_in, has_folder};

/// Prints the CPU's features, under any architecture's name for them, and the C library's version.
const FINGERPRINT: &str =
    "grep -E '^(flags|[Ff]eatures|facilities|isa|cpu)[[:space:]]*:' /proc/cpuinfo | sort -u
getconf GNU_LIBC_VERSION 2>/dev/null || ldd --version 2>&1 | head -n 2";

const NEEDS_SOURCES: &str = r#"[ -z "$rt_astray" ] ||
{ echo "the working folder is not on this host; name the sources with --stage=PATH"; exit 1; }
"#;

/// By machine, a name that those share which can run each other's native builds.
pub(super) struct Kinds(BTreeMap<usize, String>);

impl Kinds {
    /// Asks the nodes, if anything depends on it.
    pub(super) fn survey(fleet: &mut Fleet) -> Result<Self, Failure> {
        let asked = fleet.members.keys().filter(|_| fleet.context.needs_kinds());
        let scripts: Vec<_> =
            asked.map(|&machine| (machine, Script::default().code(FINGERPRINT).clone())).collect();
        let kinds = fleet.ask(scripts)?.into_iter().map(|(machine, answer)| {
            let digest = blake3::hash(&answer.output).to_hex();
            (machine, format!("{}-{}", fleet.members[&machine].arch, &digest[..8]))
        });
        Ok(Self(kinds.collect()))
    }

    pub(super) fn fill_in(&self, text: impl AsRef<OsStr>, machine: usize) -> PathBuf {
        fill_in(text, "{kind}", self.0.get(&machine).map_or("", String::as_str))
    }
}

/// Builds, and gives the installs their products as parcels. Those lie in the returned folder.
pub(super) fn build(
    fleet: &mut Fleet,
    setup: &mut Setup,
    packer: &mut Packer,
    kinds: &Kinds,
) -> Result<Option<TempDir>, Failure> {
    let Some(command) = &fleet.context.options.build else { return Ok(None) };
    let folder = tempfile::tempdir()?;
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for &(machine, program) in setup.installs.keys() {
        by_kind.entry(&kinds.0[&machine]).or_default().push((machine, program));
    }
    let mut built_for = HashMap::new();
    // One kind after another, since they may share a folder.
    for (kind, keys) in by_kind {
        let (machine, program) = keys[0];
        let Some(member) = fleet.members.get(&machine) else { continue };
        let command = kinds.fill_in(fill_in(command, "{arch}", &member.arch), machine);
        let surroundings = setup.surroundings(fleet, machine, program);
        let mut builder = Builder { fleet, machine, surroundings };
        builder.compile(command.as_os_str(), kind)?;
        let mut parcels = HashMap::new();
        for key in keys {
            let Some(install) = setup.installs.get_mut(&key).filter(|it| has_folder(&it.path))
            else {
                continue;
            };
            if !parcels.contains_key(&install.path) {
                let (identity, content) = builder.fetch(&install.path)?;
                let other = *built_for.entry(identity).or_insert(kind);
                if other != kind && !content.starts_with(b"#!") {
                    return Err(builder.failure(format!(
                        "the build for {kind} kept the {} that was built for {other}; put {{kind}} in \
                         the build's folder and the program's path",
                        install.path.display()
                    )));
                }
                let copy = tempfile::tempdir_in(&folder)?
                    .keep()
                    .join(install.path.file_name().unwrap_or_default());
                fs::write(&copy, content)?;
                fs::set_permissions(&copy, Permissions::from_mode(0o700))?;
                parcels.insert(
                    install.path.clone(),
                    pack_program(packer, &copy).map_err(Failure::new)?,
                );
            }
            install.parcel = parcels.get(&install.path).cloned();
        }
    }
    Ok(Some(folder))
}

/// The node that builds for its kind.
struct Builder<'a, 'b> {
    fleet: &'a mut Fleet<'b>,
    machine: usize,
    surroundings: Script,
}

impl Builder<'_, '_> {
    fn compile(&mut self, command: &OsStr, kind: &str) -> Result<(), Failure> {
        notice(format!("building for {kind} on {}", self.host()));
        let answer =
            self.ask(Script::default().code(NEEDS_SOURCES).code("sh -c ").text(command))?;
        if !answer.succeeded {
            io::stderr().write_all(&answer.output)?;
            return Err(self.failure(format!("the build for {kind} failed")));
        }
        Ok(())
    }

    /// A product's content, after a hash that only the very same file, untouched, would give again.
    fn fetch(&mut self, path: &Path) -> Result<(blake3::Hash, Vec<u8>), Failure> {
        let mut script = Script::default();
        script.code("PATH=$rt_path\nstat -Lc '%i %y' -- ").text(path).code(" && cat <").text(path);
        let Answer { succeeded, mut output } = self.ask(&script)?;
        let stamp = memchr::memchr(b'\n', &output).filter(|_| succeeded);
        let stamp =
            stamp.ok_or_else(|| self.failure(format!("the build made no {}", path.display())))?;
        Ok((blake3::hash(&output), output.split_off(stamp + 1)))
    }

    fn ask(&mut self, script: &Script) -> Result<Answer, Failure> {
        let script = self.surroundings.clone().code(script).clone();
        let answer = self.fleet.ask([(self.machine, script)])?.remove(&self.machine);
        answer.ok_or_else(|| self.failure("it was lost during the build".into()))
    }

    fn host(&self) -> &str {
        &self.fleet.context.plan.machines[self.machine].name
    }

    fn failure(&self, problem: String) -> Failure {
        Failure::new(format!("{}: {problem}", self.host()))
    }
}
