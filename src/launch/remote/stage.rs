//! Copies files to nodes, into a cache in which each is named by its content.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::fleet::Fleet;
use super::script::Script;
use super::session::Session;
use crate::launch::{Failure, name_of_copy};

/// Where files are written until they are whole. Hosts may share the cache.
const PARTIAL: &str = r#""$rt_cache/partial.$RAGTAG_NODE""#;

/// The most files that one name may stand for.
const MAX_FILES: usize = 10_000;

/// Few enough for one command line, however long they are.
pub(super) const NAMES_AT_ONCE: usize = 200;

/// A local file, and what it is called on the nodes.
#[derive(Clone)]
pub(super) struct Parcel {
    pub(super) source: PathBuf,
    /// Its path within a rank's working folder.
    pub(super) name: PathBuf,
    pub(super) hash: blake3::Hash,
    executable: bool,
}

impl Parcel {
    /// Its directory in the cache. Those with 32 digits are from 0.1.1, whose ranks could write to
    /// them, and are not used.
    pub(super) fn key(&self) -> String {
        format!("{}{}", &self.hash.to_hex()[..30], if self.executable { "x" } else { "" })
    }

    /// Its path among the cache's files. It keeps its name, which a program may look at.
    pub(super) fn place(&self) -> PathBuf {
        Path::new(&self.key()).join(self.name.file_name().unwrap_or_default())
    }

    /// Its path on a node, as a shell word.
    pub(super) fn word(&self) -> Script {
        Script::default().code(r#""$rt_cache"/files/"#).text(self.place()).clone()
    }
}

/// Reads each local file once, however many nodes it goes to.
#[derive(Default)]
pub(super) struct Packer(HashMap<PathBuf, Vec<Parcel>>);

impl Packer {
    /// A file, or all the files in a folder. What lies outside the working folder loses its path.
    pub(super) fn pack(&mut self, path: &Path) -> io::Result<&[Parcel]> {
        if !self.0.contains_key(path) {
            let mut parcels = Vec::new();
            collect(path, name_of_copy(path), &mut parcels)?;
            self.0.insert(path.into(), parcels);
        }
        Ok(&self.0[path])
    }
}

fn collect(source: &Path, name: PathBuf, parcels: &mut Vec<Parcel>) -> io::Result<()> {
    let metadata = fs::metadata(source)?;
    if metadata.is_dir() {
        let entries = fs::read_dir(source)?.map(|entry| Ok(entry?.file_name()));
        let mut entries: Vec<OsString> = entries.collect::<io::Result<_>>()?;
        entries.sort();
        return entries
            .iter()
            .try_for_each(|entry| collect(&source.join(entry), name.join(entry), parcels));
    }
    if !metadata.is_file() {
        return Err(io::Error::other(format!("{} is not a regular file", source.display())));
    }
    if parcels.len() == MAX_FILES {
        return Err(io::Error::other(format!("it holds more than {MAX_FILES} files")));
    }
    let hash = blake3::Hasher::new().update_reader(File::open(source)?)?.finalize();
    let executable = metadata.permissions().mode() & 0o111 != 0;
    parcels.push(Parcel { source: source.into(), name, hash, executable });
    Ok(())
}

/// Sends each machine those of its parcels that it does not have. They have arrived when it answers
/// the next question.
pub(super) fn deliver(
    fleet: &mut Fleet,
    parcels: &BTreeMap<usize, Vec<Parcel>>,
) -> Result<(), Failure> {
    let questions = parcels.iter().map(|(&machine, parcels)| {
        let mut script = Script::default();
        for (index, parcel) in parcels.iter().enumerate() {
            // A crash of the host can leave a recently written file empty.
            let test = if parcel.hash == blake3::hash(&[]) { "[ -f " } else { "[ -s " };
            script.code(test).code(parcel.word()).code(format!(" ] || echo {index}\n"));
        }
        // A file's folder tells when it was last used.
        script.code(
            "(umask 077; mkdir -p \"$rt_cache/files\") && cd \"$rt_cache/files\" && touch -c",
        );
        for parcel in parcels {
            script.code(format!(" {}", parcel.key()));
        }
        (machine, script)
    });
    for (machine, answer) in fleet.ask(questions)? {
        let text = String::from_utf8_lossy(&answer.output);
        if !answer.succeeded {
            let cause = text.lines().last().unwrap_or_default();
            fleet.reject(
                machine,
                format!("cannot stage files: {cause}; set XDG_CACHE_HOME there"),
            )?;
            continue;
        }
        let missing: HashSet<usize> = text.lines().filter_map(|line| line.parse().ok()).collect();
        let missing = missing.iter().filter_map(|&index| parcels[&machine].get(index));
        let missing: BTreeMap<_, _> = missing.map(|it| (it.place(), it)).collect();
        if !missing.is_empty() {
            send(&fleet.members[&machine].session, &missing);
        }
    }
    Ok(())
}

/// Each file costs the node one process. All else is done for many files at once.
fn send(session: &Session, parcels: &BTreeMap<PathBuf, &Parcel>) {
    let keys = String::from_iter(parcels.values().map(|it| format!(" {}", it.key())));
    let mut script = Script::default();
    script.code(format!("(mkdir {PARTIAL} && cd {PARTIAL} && mkdir -p{keys}) || exit\n"));
    // An order is one line, so it cannot hold a name itself.
    for (number, place) in parcels.keys().enumerate() {
        script.code(format!("rt_place_{number}={PARTIAL}/")).text(place);
        script.code(format!("\n: >\"$rt_place_{number}\"\n"));
    }
    session.run(&script);
    for (number, parcel) in parcels.values().enumerate() {
        session.put_file(parcel.source.clone(), parcel.hash, format!("\"$rt_place_{number}\""));
    }
    session.run(&put_in_place(parcels));
}

fn put_in_place(parcels: &BTreeMap<PathBuf, &Parcel>) -> Script {
    let mut script = Script::default();
    script.code(format!("(\nset -e\ncd {PARTIAL}\n"));
    for (executable, mode) in [(true, 500), (false, 400)] {
        let alike = parcels.iter().filter(|(_, it)| it.executable == executable);
        for some in Vec::from_iter(alike).chunks(NAMES_AT_ONCE) {
            script.code(format!("chmod {mode}"));
            some.iter().for_each(|(place, _)| _ = script.code(" ").text(place));
            script.code("\n");
        }
    }
    // A folder stays behind if the cache has the same content under another name.
    script.code("mv * ../files 2>/dev/null || :\n");
    for place in parcels.keys() {
        script.code("[ ! -e ").text(place).code(" ] || mv -f ").text(place);
        script.code(" ../files/").text(place).code("\n");
    }
    // On the left of `||` the subshell would ignore its `set -e`.
    script.code(format!("cd ..\nrm -r {PARTIAL}\n)\n[ $? = 0 ] || exit\n"));
    script.code(r#"find "$rt_cache/files" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} +"#);
    script.code(" >/dev/null 2>&1 &\n");
    script
}
