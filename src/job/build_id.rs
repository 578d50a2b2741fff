//! Detects ranks that run different builds at the same path, as when one host has a stale copy.
//!
//! Two ELF objects are compared: the executable, and the shared library that contains ragtag, if
//! any. Other libraries, and interpreters in `/usr/bin`, differ between hosts by design.

#![allow(unsafe_code, reason = "this is the boundary to the dynamic loader")]

use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, slice};

use serde::{Deserialize, Serialize};

use crate::bootstrap::hash_parts;
use crate::error::{Error, Peer, Result};
use crate::wire::BIG_ENDIAN;

const NT_GNU_BUILD_ID: usize = 3;
const MAX_NAMED_HOSTS: usize = 8;

/// A hash of an architecture and a path, and a hash of the build at that path. Every rank receives
/// every rank's, so they are short.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct BuildId(u64, u64);

/// This process's objects, once for each of their paths.
static OWN_BUILDS: LazyLock<io::Result<Vec<(BuildId, PathBuf)>>> = LazyLock::new(|| {
    let mut builds = Vec::new();
    for object in find_objects(find_objects as *const () as usize) {
        let paths = object.list_paths();
        if object.library_path.is_none() && !object.has_address && is_system_program(&paths) {
            continue;
        }
        let build_hash = object.hash_build()?;
        builds.extend(paths.into_iter().map(|path| {
            let architecture = [env::consts::ARCH.as_bytes(), &[BIG_ENDIAN.into()]].concat();
            (BuildId(hash_parts([&architecture, path.as_os_str().as_bytes()]), build_hash), path)
        }));
    }
    Ok(builds)
});

fn is_system_program(paths: &BTreeSet<PathBuf>) -> bool {
    paths.iter().any(|path| path.starts_with("/usr/bin") || path.starts_with("/bin"))
}

pub(super) fn list_build_ids() -> Result<Vec<BuildId>> {
    let builds = OWN_BUILDS.as_ref().map_err(|error| {
        Error::startup(format!(
            "the program has no ELF build id and cannot be read: {error}; link it with \
             --build-id, or set RAGTAG_MIXED_BUILDS=1"
        ))
    })?;
    Ok(builds.iter().map(|(id, _)| *id).collect())
}

/// Fails if two ranks have different builds at one path. `ranks` has each rank's host and ids.
pub(super) fn check_build_ids(ranks: &[(&str, &[BuildId])]) -> Result<()> {
    let entries = || {
        let ranks = ranks.iter().enumerate();
        ranks.flat_map(|(rank, (_, ids))| ids.iter().map(move |id| (rank, *id)))
    };
    let mut first_by_path = HashMap::new();
    for (rank, BuildId(path_hash, build_hash)) in entries() {
        let (first_rank, first_hash) =
            *first_by_path.entry(path_hash).or_insert((rank, build_hash));
        if build_hash == first_hash {
            continue;
        }
        let [first, second] =
            [first_rank, rank].map(|rank| Peer { rank, host: ranks[rank].0.into() });
        let differing = entries().filter(|(_, id)| id.0 == path_hash && id.1 != first_hash);
        let hosts = BTreeSet::from_iter(differing.map(|(rank, _)| ranks[rank].0));
        let mut named_hosts =
            Vec::from_iter(hosts.iter().copied().take(MAX_NAMED_HOSTS)).join(", ");
        if hosts.len() > MAX_NAMED_HOSTS {
            named_hosts += &format!(" and {} more", hosts.len() - MAX_NAMED_HOSTS);
        }
        let own_build = OWN_BUILDS.iter().flatten().find(|(id, _)| id.0 == path_hash);
        let path = own_build.map_or("one path".into(), |(_, path)| path.display().to_string());
        return Err(Error::startup(format!(
            "{first} and {second} run different builds of {path}; put rank {first_rank}'s build \
             on {named_hosts} or the reverse, use --stage, or set RAGTAG_MIXED_BUILDS=1 if they \
             are meant to differ"
        )));
    }
    Ok(())
}

struct LoadedObject {
    /// `None` for the executable.
    library_path: Option<PathBuf>,
    /// Whether it contains the address that was given to [`find_objects`].
    has_address: bool,
    build_id: Option<Vec<u8>>,
    /// The parts of its file that are loaded, which exclude debug information.
    file_ranges: Vec<Range<u64>>,
}

impl LoadedObject {
    /// One command can resolve to different absolute paths on different hosts, and the reverse.
    fn list_paths(&self) -> BTreeSet<PathBuf> {
        match &self.library_path {
            Some(path) => [path.clone()].into(),
            None => env::args_os().take(1).map(PathBuf::from).chain(env::current_exe()).collect(),
        }
    }

    fn hash_build(&self) -> io::Result<u64> {
        if let Some(build_id) = &self.build_id {
            return Ok(hash_parts([build_id]));
        }
        // The file is read because relocation has changed the copy in memory.
        let mut file =
            File::open(self.library_path.as_deref().unwrap_or("/proc/self/exe".as_ref()))?;
        let mut hasher = blake3::Hasher::new();
        for range in &self.file_ranges {
            file.seek(SeekFrom::Start(range.start))?;
            hasher.update_reader((&file).take(range.end - range.start))?;
        }
        Ok(hash_parts([hasher.finalize().as_bytes()]))
    }
}

/// The executable, followed by the shared library that contains `address`, if there is one.
#[allow(clippy::unnecessary_cast, reason = "the fields have 32 bits on some targets")]
fn find_objects(address: usize) -> Vec<LoadedObject> {
    type Search = (usize, Vec<LoadedObject>);

    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `data` is the `Search` below.
        let (info, (address, objects)) = unsafe { (&*info, &mut *data.cast::<Search>()) };
        // SAFETY: the loader keeps that many program headers mapped.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let select = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let relocate = |offset| info.dlpi_addr.wrapping_add(offset) as usize;
        let is_loaded = |address: usize| {
            select(libc::PT_LOAD)
                .any(|it| address.wrapping_sub(relocate(it.p_vaddr)) < it.p_memsz as usize)
        };
        // The loader lists the executable first.
        let (is_executable, has_address) = (objects.is_empty(), is_loaded(*address));
        if is_executable || has_address {
            let mut notes = select(libc::PT_NOTE).filter(|it| is_loaded(relocate(it.p_vaddr)));
            let build_id = notes.find_map(|header| {
                let start = relocate(header.p_vaddr) as *const u8;
                // SAFETY: the notes lie in a loaded segment, which nothing writes to.
                let bytes = unsafe { slice::from_raw_parts(start, header.p_filesz as usize) };
                find_build_id(bytes, (header.p_align as usize).max(4)).map(Vec::from)
            });
            let library_path = (!is_executable).then(|| {
                // SAFETY: a library's name is a C string.
                OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes()).into()
            });
            let file_ranges = select(libc::PT_LOAD)
                .map(|it| it.p_offset as u64..it.p_offset as u64 + it.p_filesz as u64)
                .collect();
            objects.push(LoadedObject { library_path, has_address, build_id, file_ranges });
        }
        has_address.into()
    }

    let mut search: Search = (address, Vec::new());
    // SAFETY: `search` outlives the call, and has the type that `visit` expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

/// Each ELF note is three 32-bit words (name length, value length, type), a name and a value.
fn find_build_id(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    loop {
        let (words, _) = notes.first_chunk::<12>()?.as_chunks();
        let [name_len, value_len, kind] =
            [0, 1, 2].map(|at| u32::from_ne_bytes(words[at]) as usize);
        let name = notes[12..].get(..name_len)?;
        let value_start = (12 + name_len).next_multiple_of(alignment);
        let value = notes.get(value_start..)?.get(..value_len)?;
        if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
            return Some(value);
        }
        notes = notes.get((value_start + value_len).next_multiple_of(alignment)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_library_is_identified_beside_the_executable() {
        let [executable, library] = &find_objects(libc::getpid as *const () as usize)[..] else {
            panic!("getpid is not in a shared library");
        };
        assert!(!executable.has_address && library.has_address);
        assert!(library.list_paths().iter().all(|it| it.to_string_lossy().contains("libc")));
        assert_ne!(executable.hash_build().unwrap(), library.hash_build().unwrap());
    }

    #[test]
    fn the_error_names_every_host_that_differs() {
        let [new, old, other_path] =
            [BuildId(1, 10), BuildId(1, 11), BuildId(2, 12)].map(|id| [id]);
        let mut ranks: Vec<(_, &[_])> = vec![("a", &new), ("b", &other_path), ("c", &[])];
        check_build_ids(&ranks).unwrap();
        ranks.extend([("d", &old[..]), ("e", &new), ("f", &old)]);
        let message = check_build_ids(&ranks).unwrap_err().to_string();
        assert!(message.contains("rank 0 (a) and rank 3 (d)") && message.contains("on d, f or"));
    }
}
