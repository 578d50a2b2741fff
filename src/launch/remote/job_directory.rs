//! A job's own copies of its staged files on one host.
//!
//! Ranks never see the cache, so nothing that they write can reach another job. When the job ends,
//! `prune_job_directory` in node.sh removes whatever they did not create or change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::script::Script;
use super::stage::{NAMES_AT_ONCE, Parcel};

/// `work/NAME` in the host's cache directory, and `work/NAME.programs` beside it.
pub(super) struct JobDirectory {
    name: String,
    /// Whether it holds files that `--stage=` names.
    pub(super) has_files: bool,
    /// Its absolute path, as the host reported it.
    pub(super) path: String,
}

impl JobDirectory {
    pub(super) fn new(name: String) -> Self {
        Self { name, has_files: false, path: String::new() }
    }

    /// Its path, as a shell word.
    pub(super) fn get_word(&self) -> Script {
        get_work_word(self.name.as_ref())
    }

    /// The path of the job's copy of a program, as a shell word.
    pub(super) fn get_program_word(&self, program: &Parcel) -> Script {
        get_work_word(&self.get_program_path(program))
    }

    fn get_program_path(&self, program: &Parcel) -> PathBuf {
        Path::new(&format!("{}.programs", self.name)).join(program.place())
    }

    /// A script that creates it, copies these from the cache, and prints its path.
    pub(super) fn build_copy_script(&self, files: &[Parcel], programs: &[Parcel]) -> Script {
        let root = Path::new(&self.name);
        let files = files.iter().map(|file| (root.join(&file.name), file));
        let programs = programs.iter().map(|program| (self.get_program_path(program), program));
        let roots = [root.into(), format!("{}.programs", self.name).into()];
        let mut by_directory = BTreeMap::from(roots.map(|root: PathBuf| (root, BTreeMap::new())));
        for (path, parcel) in files.chain(programs) {
            by_directory.entry(path.with_file_name("")).or_default().insert(path, parcel);
        }
        let mut script = self.build_state_script("staging");
        script.code("set -e\n");
        for directories in Vec::from_iter(by_directory.keys()).chunks(NAMES_AT_ONCE) {
            script.code("mkdir -p");
            directories.iter().for_each(|path| _ = script.code(" ").code(get_work_word(path)));
            script.code("\n");
        }
        for (directory, parcels) in &by_directory {
            for parcels in Vec::from_iter(parcels.values()).chunks(NAMES_AT_ONCE) {
                script.code("cp");
                parcels.iter().for_each(|parcel| _ = script.code(" ").code(parcel.word()));
                script.code(" ").code(get_work_word(directory)).code("\n");
            }
        }
        script.code("cd ").code(self.get_word()).code("\npwd\n");
        script
    }

    /// A script that records its content, to be run just before the ranks start.
    pub(super) fn build_snapshot_script(&self) -> Script {
        let mut script = self.build_state_script("running");
        script.code("list_job_files ").code(self.get_word()).code(" >\"$rt_desk/before\"\n");
        script
    }

    fn build_state_script(&self, state: &str) -> Script {
        let mut script = Script::default();
        script.code(format!("echo {state} ")).text(&self.name);
        script.code(" >\"$rt_desk/job\" || exit\n");
        script
    }
}

fn get_work_word(path: &Path) -> Script {
    Script::default().code("\"$rt_cache\"/work/").text(path).clone()
}
