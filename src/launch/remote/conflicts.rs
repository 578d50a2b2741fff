//! Finds names under which two ranks would read different files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::fleet::Fleet;
use super::script::Script;
use super::stage::{NAMES_AT_ONCE, Parcel};
use crate::launch::Failure;
use crate::launch::program::header_of;

/// Refuses a name that stands for two different files, or for a file and a directory.
/// Programs are not compared with each other, since each runs from a directory of its own.
pub(super) fn check_staged_names(files: &[Parcel], programs: &[Parcel]) -> Result<(), Failure> {
    let mut by_name = HashMap::new();
    for file in files {
        by_name.entry(&*file.name).or_insert(file);
    }
    let is_different =
        |first: &Parcel, second: &Parcel| first.name != second.name || first.key() != second.key();
    let same_name = programs.iter().filter_map(|it| Some((*by_name.get(&*it.name)?, it)));
    let same_name_or_parent = files.iter().flat_map(|file| {
        file.name.ancestors().filter_map(|name| by_name.get(name)).map(move |&other| (other, file))
    });
    match same_name.chain(same_name_or_parent).find(|(first, second)| is_different(first, second)) {
        None => Ok(()),
        Some((first, second)) => Err(Failure::new(format!(
            "cannot stage both {} and {}: both need the name {} on the hosts; rename one",
            first.source.display(),
            second.source.display(),
            first.name.display()
        ))),
    }
}

/// Refuses a staged file whose name leads local ranks, which use the originals, to other content.
pub(super) fn check_local_name(file: &Parcel) -> Result<(), Failure> {
    let has_other_content = || {
        let mut hasher = blake3::Hasher::new();
        let hash = File::open(&file.name).and_then(|it| Ok(hasher.update_reader(it)?.finalize()));
        hash.is_ok_and(|hash| hash != file.hash)
    };
    if !is_same_inode(&file.name, &file.source) && file.name.is_file() && has_other_content() {
        return Err(Failure::new(format!(
            "cannot stage {} as {1}: on this machine, {1} is a different file; rename one",
            file.source.display(),
            file.name.display()
        )));
    }
    Ok(())
}

fn is_same_inode(first: &Path, second: &Path) -> bool {
    let get_inode = |path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    get_inode(first) == get_inode(second)
}

/// The local files that a word of a command names by a relative path, as `PATH` or `OPTION=PATH`.
/// Compiled programs are left out, since each host can need its own build.
pub(super) fn find_named_files(word: &OsStr) -> impl Iterator<Item = PathBuf> {
    let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1).map(OsStr::from_bytes);
    let paths = [word].into_iter().chain(value).map(PathBuf::from);
    paths.filter(|it| it.is_relative() && it.is_file() && !header_of(it).starts_with(b"\x7fELF"))
}

/// The local files to compare with those at the same paths on one host.
pub(super) struct Comparison {
    /// A script that changes to the ranks' working directory.
    pub(super) prelude: Script,
    pub(super) paths: BTreeSet<PathBuf>,
}

/// Rejects each machine that has one of its paths with other content than the local file's.
pub(super) fn reject_stale_hosts(
    fleet: &mut Fleet,
    mut comparisons: BTreeMap<usize, Comparison>,
) -> Result<(), Failure> {
    // Files of equal size and modification time are not read, so a shared filesystem costs little.
    let stat_answers = fleet.ask(build_scripts(&comparisons, |script, paths| {
        for paths in paths.chunks(NAMES_AT_ONCE) {
            script.code(r"stat -L --printf '%s %.9Y %n\0' --");
            paths.iter().for_each(|path| _ = script.code(" ").text(path));
            script.code(" 2>/dev/null\n");
        }
    }))?;
    let mut local_stamps = HashMap::new();
    for (machine, comparison) in &mut comparisons {
        let output = stat_answers.get(machine).map_or(&[][..], |answer| &answer.output);
        let suspects = output.split(|&byte| byte == 0).filter_map(|record| {
            let path = Path::new(OsStr::from_bytes(record.splitn(3, |&it| it == b' ').nth(2)?));
            let stamp = local_stamps.entry(path).or_insert_with(|| read_stamp(path)).as_ref()?;
            (!record.starts_with(stamp.as_bytes())).then(|| path.to_owned())
        });
        comparison.paths = suspects.collect();
    }
    let checksum_answers = fleet.ask(build_scripts(&comparisons, |script, paths| {
        for path in paths {
            script.code("echo $({ [ -f ").text(path).code(" ] && cksum <").text(path);
            script.code("; } 2>/dev/null)\n");
        }
    }))?;
    let mut local_checksums = HashMap::new();
    for (machine, answer) in checksum_answers {
        let output = String::from_utf8_lossy(&answer.output);
        for (path, remote) in comparisons[&machine].paths.iter().zip(output.lines()) {
            let local = local_checksums.entry(path).or_insert_with(|| compute_checksum(path));
            // A rank that cannot read the file gets an error of its own. A shared file that is being
            // written, such as a log, changes between the two checksums.
            if !remote.is_empty()
                && local.as_ref().is_some_and(|local| local != remote)
                && local_stamps.get(path.as_path()) == Some(&read_stamp(path))
            {
                let reason = format!(
                    "{} there differs from the file on this machine; update or remove it, or \
                     stage it with --stage=PATH and use its relative name",
                    path.display()
                );
                fleet.reject(machine, reason)?;
            }
        }
    }
    Ok(())
}

/// A local file's size and modification time, as the hosts' `stat` prints them.
fn read_stamp(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    Some(format!("{} {}.{:09} ", metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}

/// A script for each machine that has paths to compare.
fn build_scripts(
    comparisons: &BTreeMap<usize, Comparison>,
    append_commands: impl Fn(&mut Script, &[&PathBuf]),
) -> impl Iterator<Item = (usize, Script)> {
    comparisons.iter().filter(|(_, it)| !it.paths.is_empty()).map(move |(&machine, comparison)| {
        let mut script = comparison.prelude.clone();
        append_commands(&mut script, &Vec::from_iter(&comparison.paths));
        (machine, script)
    })
}

/// Runs `cksum`, the one checksum that every host has.
fn compute_checksum(path: &Path) -> Option<String> {
    let output = Command::new("cksum").stdin(File::open(path).ok()?).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
