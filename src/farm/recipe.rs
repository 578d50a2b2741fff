//! How a task's value becomes a command and its files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::tasks::Tasks;
use crate::launch::fill_in;
pub(super) use crate::launch::name_of_copy;

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish"];

/// What all tasks have in common. Words and paths may hold `{}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recipe {
    /// The program and its arguments. If there are none, each value is a shell command.
    pub words: Vec<OsString>,
    /// The file to read as stdin.
    pub stdin: Option<OsString>,
    /// The files to write stdout and stderr to.
    pub streams: [Option<OsString>; 2],
    /// Files to copy to scratch first.
    pub inputs: Vec<OsString>,
    /// Files to copy back after a success.
    pub outputs: Vec<OsString>,
    /// Where scratch folders go, if not in the node's `TMPDIR`.
    pub scratch: Option<OsString>,
    /// How long an attempt may run.
    pub timeout: Option<Duration>,
}

impl Recipe {
    /// Gives a list's values to a command that has no `{}`, and refuses what would go wrong.
    pub(super) fn fit_to(&mut self, tasks: &Tasks) -> Result<(), String> {
        let is_shared =
            |path: &&OsString| !has_braces(path) && !path.as_bytes().starts_with(b"/dev/");
        let mut written = self.streams.iter().flatten().chain(&self.outputs);
        if let Some(path) = written.find(is_shared).filter(|_| tasks.count() > 1) {
            let path = path.to_string_lossy();
            return Err(format!("every task would overwrite {path}; put {{}} in its name"));
        }
        let (Tasks::List(list), false) = (tasks, self.words.is_empty()) else { return Ok(()) };
        if !self.words.iter().chain(&self.stdin).chain(&self.inputs).any(|it| has_braces(it)) {
            self.words.push("{}".into());
        }
        let is_inert =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+.,/:@%".contains(byte) || *byte > 127;
        if self.shell_script().is_some_and(has_braces)
            && let Some(value) = list.values().find(|it| !it.as_bytes().iter().all(is_inert))
        {
            return Err(format!(
                "the shell would take {value:?} for code; in its script, write \"$RAGTAG_TASK\" \
                     in place of {{}}"
            ));
        }
        Ok(())
    }

    /// The script in a command such as `nice sh -c SCRIPT`.
    fn shell_script(&self) -> Option<&OsStr> {
        let is_shell = |word: &OsString| {
            Path::new(word).file_name().is_some_and(|name| SHELLS.iter().any(|it| name == *it))
        };
        let takes_script = |word: &OsString| matches!(word.as_bytes(), [b'-', flags @ ..] if flags.contains(&b'c') && flags[0] != b'-');
        let rest = self.words.iter().skip_while(|it| !is_shell(it));
        let mut rest = rest.skip_while(|it| !takes_script(it));
        rest.find(|word| !word.as_bytes().starts_with(b"-")).map(OsString::as_os_str)
    }

    /// Adds what tells this work from any other. Limits and scratch are no part of that.
    pub(super) fn identify(&self, mut add: impl FnMut(&[u8])) {
        let [stdout, stderr] = self.streams.each_ref().map(Option::as_slice);
        for part in
            [&self.words, self.stdin.as_slice(), stdout, stderr, &self.inputs, &self.outputs]
        {
            add(part.len().to_string().as_bytes());
            part.iter().for_each(|text| add(text.as_bytes()));
        }
    }

    /// Fills in `{arch}`. It comes before `{}`, so that a value stays as it is.
    pub(super) fn localise(&mut self, arch: &str) {
        for path in self.words.iter_mut().take(1).chain(&mut self.inputs) {
            *path = fill_in(&path, "{arch}", arch).into();
        }
    }

    /// The recipe of one task, in which `{}` is `value`.
    pub(super) fn for_task(&self, value: &OsStr) -> Self {
        let mut recipe = self.clone();
        let Self { words, stdin, streams, inputs, outputs, .. } = &mut recipe;
        let paths = streams.iter_mut().flatten().chain(stdin).chain(inputs).chain(outputs);
        for text in words.iter_mut().chain(paths) {
            *text = fill_in(&text, "{}", value).into();
        }
        recipe
    }

    pub(super) fn uses_scratch(&self) -> bool {
        !self.inputs.is_empty() || !self.outputs.is_empty()
    }
}

pub(super) fn has_braces(text: &OsStr) -> bool {
    memchr::memmem::find(text.as_bytes(), b"{}").is_some()
}

/// The words that run a line from a file of commands, with `{arch}` filled in in its program.
pub(super) fn shell_words(line: &OsStr, arch: &str) -> Vec<OsString> {
    let line = line.as_bytes();
    let end = line.iter().position(|byte| b" \t$".contains(byte)).unwrap_or(line.len());
    let mut script = fill_in(OsStr::from_bytes(&line[..end]), "{arch}", arch).into_os_string();
    script.push(OsStr::from_bytes(&line[end..]));
    vec!["/bin/sh".into(), "-c".into(), script]
}
