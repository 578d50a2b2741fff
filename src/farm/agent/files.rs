//! A task's files: those that stand in for its streams, and those copied to and from scratch.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;

use super::Agent;
use crate::atomic_file::AtomicFile;
use crate::farm::recipe::{Recipe, name_of_copy};
use crate::launch::has_folder;

/// A copy can be given up after each piece of this size.
const PIECE: u64 = 16 << 20;

/// Describes an error as `cannot VERB PATH: ERROR`.
fn cannot<'a>(verb: &'a str, path: &'a OsStr) -> impl Fn(io::Error) -> String + 'a {
    move |error| format!("cannot {verb} {}: {error}", path.to_string_lossy())
}

pub(super) fn open_stdin(recipe: &Recipe) -> Result<Stdio, String> {
    let open = |path| File::open(path).map(Stdio::from).map_err(cannot("read", path));
    recipe.stdin.as_deref().map_or(Ok(Stdio::null()), open)
}

/// The files for a task's stdout and stderr, where it has any.
pub(super) struct Streams<'a>([Option<(File, &'a OsStr)>; 2]);

impl<'a> Streams<'a> {
    pub(super) fn create(recipe: &'a Recipe) -> Result<Self, String> {
        let mut files = [None, None];
        for (stream, path) in recipe.streams.iter().enumerate() {
            let Some(path) = path.as_deref() else { continue };
            let file = match &files[0] {
                Some((file, same)) if *same == path => File::try_clone(file),
                _ => make_parent(path.as_ref()).and_then(|()| File::create(path)),
            };
            files[stream] = Some((file.map_err(cannot("write", path))?, path));
        }
        Ok(Self(files))
    }

    pub(super) fn has_file(&self, stream: usize) -> bool {
        self.0[stream].is_some()
    }

    pub(super) fn write(&mut self, stream: usize, bytes: &[u8]) -> Result<(), String> {
        let Some((file, path)) = &mut self.0[stream] else { return Ok(()) };
        file.write_all(bytes).map_err(cannot("write", path))
    }

    /// A file server may say only now that it is full.
    pub(super) fn close(self) -> Result<(), String> {
        self.0.into_iter().flatten().try_for_each(|(file, path)| {
            let has_content = file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
            if has_content { file.sync_data().map_err(cannot("write", path)) } else { Ok(()) }
        })
    }
}

/// The folder in which one attempt runs. It goes when this does.
pub(super) struct Scratch(TempDir);

impl Scratch {
    /// Makes the folder, and turns the recipe's mentions of copied files to their copies.
    pub(super) fn new(root: &Path, recipe: &mut Recipe, folder: &Path) -> Result<Self, String> {
        let scratch = Self(tempfile::tempdir_in(root).map_err(cannot("write in", root.as_ref()))?);
        let mut originals = HashMap::new();
        for path in recipe.inputs.iter().chain(&recipe.outputs).map(Path::new) {
            let copy = scratch.copy_of(path);
            make_parent(&copy).map_err(cannot("write", copy.as_ref()))?;
            let absolute = folder.join(path);
            if let Some(other) =
                originals.insert(copy, absolute.clone()).filter(|it| *it != absolute)
            {
                return Err(format!(
                    "{} and {} would have one name in scratch",
                    other.display(),
                    path.display()
                ));
            }
        }
        let copy_of = |text: &OsStr| {
            let copy = scratch.copy_of(text.as_ref());
            (originals.get(&copy) == Some(&folder.join(text))).then_some(copy)
        };
        for path in recipe.streams.iter_mut().flatten().chain(&mut recipe.stdin) {
            *path = copy_of(path).map_or_else(|| path.clone(), Into::into);
        }
        let (program, arguments) = recipe.words.split_first_mut().expect("a task has a program");
        if has_folder(program.as_ref()) {
            *program = copy_of(program).unwrap_or_else(|| folder.join(&program)).into();
        }
        for word in arguments.iter_mut().filter(|word| has_folder(word.as_ref())) {
            if copy_of(word).is_some() {
                *word = name_of_copy(word.as_ref()).into();
            }
        }
        Ok(scratch)
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    fn copy_of(&self, path: &Path) -> PathBuf {
        self.path().join(name_of_copy(path))
    }

    pub(super) fn fetch(&self, inputs: &[OsString], agent: &Agent) -> Result<(), String> {
        inputs.iter().try_for_each(|path| {
            let fetch = || {
                let (source, destination) =
                    (File::open(path)?, File::create(self.copy_of(path.as_ref()))?);
                // Some file servers have no permissions to set.
                let _ = destination.set_permissions(source.metadata()?.permissions());
                copy(&source, &destination, agent)
            };
            fetch().map_err(cannot("copy the input", path))
        })
    }

    /// Copies each output to a temporary file, and replaces the destinations once all are on disk.
    pub(super) fn deliver(&self, outputs: &[OsString], agent: &Agent) -> Result<(), String> {
        let mut synced_files = Vec::new();
        for path in outputs {
            let source = File::open(self.copy_of(path.as_ref()));
            let source = source.map_err(cannot("find the output", path))?;
            let write = || {
                make_parent(path.as_ref())?;
                let destination = AtomicFile::create(path.as_ref(), source.metadata()?.mode())?;
                copy(&source, destination.as_file(), agent)?;
                destination.sync()
            };
            synced_files.push((write().map_err(cannot("write", path))?, path));
        }
        synced_files
            .into_iter()
            .try_for_each(|(file, path)| file.commit().map_err(cannot("write", path)))
    }
}

fn copy(from: &File, mut to: &File, agent: &Agent) -> io::Result<()> {
    while io::copy(&mut from.take(PIECE), &mut to)? > 0 {
        if agent.is_stopping() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    Ok(())
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
