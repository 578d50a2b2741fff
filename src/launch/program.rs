//! What a group of ranks runs, and whether a node can run it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

/// A command and its environment.
#[derive(Clone, Debug)]
pub struct Program {
    /// The file to run.
    pub executable: Executable,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Variables to set. A later one replaces an earlier one.
    pub env: Vec<(OsString, OsString)>,
}

/// The file that a rank runs.
#[derive(Clone, Debug)]
pub enum Executable {
    /// A path, which may hold `{arch}` and `{kind}`, or a name on `PATH`.
    Named(PathBuf),
    /// ragtag itself, copied to the nodes. The path, which may hold `{arch}`, gives other builds.
    Agent(Option<PathBuf>),
}

impl Executable {
    /// Its path on the launcher's machine, or as it was typed.
    pub(super) fn path(&self) -> io::Result<PathBuf> {
        match self {
            Self::Named(path) => Ok(path.clone()),
            Self::Agent(_) => std::env::current_exe(),
        }
    }
}

/// What `{arch}` is on this machine.
pub(crate) fn architecture() -> String {
    rustix::system::uname().machine().to_string_lossy().into_owned()
}

/// Replaces each `placeholder` in `text`.
pub fn fill_in(text: impl AsRef<OsStr>, placeholder: &str, value: impl AsRef<OsStr>) -> PathBuf {
    let (mut rest, mut filled) = (text.as_ref().as_bytes(), Vec::new());
    while let Some(at) = memchr::memmem::find(rest, placeholder.as_bytes()) {
        filled.extend_from_slice(&rest[..at]);
        filled.extend_from_slice(value.as_ref().as_bytes());
        rest = &rest[at + placeholder.len()..];
    }
    filled.extend_from_slice(rest);
    OsString::from_vec(filled).into()
}

/// Whether a shell would take this as a path, not as a name to look up.
pub(crate) fn has_folder(path: &Path) -> bool {
    path.as_os_str().as_bytes().contains(&b'/')
}

/// What a copy is called: its relative path, or its last name if it lies outside the working folder.
pub(crate) fn name_of_copy(path: &Path) -> PathBuf {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    match parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        true => parts.collect(),
        false => path.file_name().unwrap_or_default().into(),
    }
}

/// How much of an ELF file it takes to know its architecture.
pub(super) const HEADER_BYTES: u64 = 20;

/// The start of a file, or nothing if it cannot be read.
pub(super) fn header_of(path: &Path) -> Vec<u8> {
    let mut header = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header));
    header
}

/// The architecture of a program that a node cannot run, where `node` is from `uname -m`. Scripts
/// and unknown architectures get the benefit of the doubt.
pub(super) fn foreign_architecture(header: &[u8], node: &str) -> Option<&'static str> {
    let &[0x7f, b'E', b'L', b'F', class, order, .., first, second] =
        header.get(..HEADER_BYTES as usize)?
    else {
        return None;
    };
    let (wide, little) = (class == 2, order == 1);
    let machine = if little { u16::from_le_bytes } else { u16::from_be_bytes }([first, second]);
    // The numbers are e_machine in the System V ABI; a 64-bit kernel also runs its 32-bit kin.
    let (name, nodes): (_, &[&str]) = match machine {
        3 => ("i686", &["i386", "i486", "i586", "i686", "x86_64"]),
        20 => ("ppc", &["ppc"]),
        21 if little => ("ppc64le", &["ppc64le"]),
        21 if node != "ppc64" => return Some("ppc64"),
        22 => ("s390x", &["s390"]),
        40 => ("arm", &["arm", "aarch64"]),
        43 => ("sparc64", &["sparc64"]),
        62 => ("x86_64", &["x86_64"]),
        183 => ("aarch64", &["aarch64", "armv8"]),
        243 if wide => ("riscv64", &["riscv64"]),
        258 => ("loongarch64", &["loongarch64"]),
        _ => return None,
    };
    (!nodes.iter().any(|family| node.starts_with(family))).then_some(name)
}

/// The problem with a program of another architecture, to follow the host's name.
pub(super) fn misfit(path: &Path, program: &str, node: &str) -> String {
    format!(
        "{} is built for {program}, but the host is {node}; put {{arch}} in its path, or use --build",
        path.display()
    )
}
