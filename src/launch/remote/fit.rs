//! Decides whether a program fits a node, and which build of ragtag does.

use std::path::{Path, PathBuf};

use crate::launch::program::{fill_in, foreign_architecture, has_folder, header_of, misfit};

/// The problem, if any, in what `inspect` in node.sh printed.
pub(super) fn judge(findings: &str, path: &Path, arch: &str) -> Option<String> {
    let file = path.display();
    let field = |name| findings.lines().find_map(|line| line.strip_prefix(name));
    if field("missing").is_some() {
        return Some(match has_folder(path) {
            true => format!("{file} is not there; use --stage to copy it"),
            false => format!("{file} is not on the PATH there; give its path, or use -x PATH"),
        });
    }
    if field("inert").is_some() {
        return Some(format!("{file} is not an executable file"));
    }
    let header: Vec<u8> =
        field("header")?.split_whitespace().filter_map(|byte| byte.parse().ok()).collect();
    if let Some(foreign) = foreign_architecture(&header, arch) {
        let emulated = field("emulators")?.contains(&format!("qemu-{foreign}"));
        return (!emulated).then(|| misfit(path, foreign, arch));
    }
    // glibc's ldd prints `libx.so => not found`, or `FILE: LIB: version `V' not found (required…)`.
    let line = findings.lines().find(|line| {
        line.contains("=> not found")
            || line.contains("' not found (") && !line.contains("weak version")
    })?;
    let missing = line.split_once(" =>").or(line.split_once(" (required"))?.0;
    let missing = missing.split_once(": ").map_or(missing, |(_, library)| library).trim();
    Some(format!(
        "{file} needs a library that is not there ({missing}); install it, or use -x LD_LIBRARY_PATH or --build"
    ))
}

/// Whether to copy the agent, and its path.
pub(super) fn choose_agent(others: Option<&Path>, arch: &str) -> Result<(bool, PathBuf), String> {
    let own = std::env::current_exe().map_err(|error| error.to_string())?;
    let foreign = |path: &Path| foreign_architecture(&header_of(path), arch);
    let other = others.map(|pattern| (fill_in(pattern, "{arch}", arch), pattern));
    match (other, foreign(&own)) {
        (Some((path, _)), _) if path.is_file() && foreign(&path).is_none() => Ok((true, path)),
        // A path that is not on this machine is taken to be on the node.
        (Some((path, pattern)), unfit) if unfit.is_some() || path == pattern && !path.exists() => {
            Ok((false, path))
        }
        (_, None) => Ok((true, own)),
        (_, Some(built_for)) => Err(format!(
            "{} is built for {built_for}, but the host is {arch}; name a build for it with --agent",
            own.display()
        )),
    }
}
