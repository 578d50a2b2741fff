//! Cleans up after an agent, however that ends.
//!
//! Each task leads a process group, whose id its slot writes into a table. The warden is a shell
//! that sleeps until the agent's end closes its stdin. It then kills the groups in the table and
//! removes the scratch folder. Its environment is empty, so the launcher's sweep spares it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;

use crate::farm::recipe::Recipe;
use crate::launch::{PrivateFolder, WARDEN_NAME};

/// The table is its stdout, as that is a descriptor which any child can be given. A task that is
/// dying, or was started too late for the table, can add files until its folder has gone.
const SCRIPT: &str = r#"trap '' HUP INT QUIT TERM
read -r nothing
while read -r group; do [ -z "$group" ] || kill -s KILL -- "-$group"; done <&1
[ -z "$1" ] || for round in 1 2 3 4 5 6 7 8; do rm -rf "$1" && break; done"#;

const ROW: usize = 12;

pub(super) struct Warden {
    shell: Child,
    table: File,
    scratch: Option<PrivateFolder>,
}

impl Warden {
    /// Makes the node's scratch folder too, if the tasks need one.
    pub(super) fn start(recipe: &Recipe) -> Result<Self, String> {
        let parent = recipe.scratch.as_ref().map_or_else(env::temp_dir, PathBuf::from);
        let no_scratch =
            |error| format!("cannot make a scratch folder in {}: {error}", parent.display());
        let scratch = recipe.uses_scratch().then(|| PrivateFolder::name(&parent, "ragtag-scratch"));
        let scratch = scratch.transpose().map_err(no_scratch)?;
        let start = || {
            let table = File::from(memfd_create("tasks", MemfdFlags::CLOEXEC)?);
            let shell = Command::new("/bin/sh")
                .args(["-c", SCRIPT, WARDEN_NAME])
                .args(scratch.as_ref().map(PrivateFolder::path))
                .env_clear()
                .envs(env::var_os("PATH").map(|path| ("PATH", path)))
                .stdin(Stdio::piped())
                .stdout(table.try_clone()?)
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            io::Result::Ok(Self { shell, table, scratch })
        };
        let warden = start().map_err(|error| format!("cannot start /bin/sh: {error}"))?;
        warden.scratch.iter().try_for_each(PrivateFolder::make).map_err(no_scratch)?;
        Ok(warden)
    }

    pub(super) fn scratch(&self) -> Option<&Path> {
        self.scratch.as_ref().map(PrivateFolder::path)
    }

    /// Records which group a slot runs now.
    pub(super) fn note(&self, slot: usize, group: Option<Pid>) {
        let id = group.map(|group| group.as_raw_nonzero().to_string()).unwrap_or_default();
        // Without its row a task is still found by the launcher's sweep.
        let _ =
            self.table.write_all_at(format!("{id:0$}\n", ROW - 1).as_bytes(), (slot * ROW) as u64);
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.shell.wait();
    }
}
