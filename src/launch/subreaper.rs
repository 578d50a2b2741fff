//! Adopts the job's orphans, and tells them from the launcher's other children.
//!
//! The launcher can have children that are no part of the job: those of the shell that it replaced,
//! such as the `gzip` of `> >(gzip)`, and their orphans. A process of the job can change its process
//! group, session and environment, so none of these identifies it. It does keep its resource limits.
//! So where such children can exist, the launcher tags itself with a value of `RLIMIT_LOCKS`, which
//! Linux does not enforce, and only what it starts afterwards inherits the tag.

use std::io;

use procfs::process::{LimitValue, Process, all_processes};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, WaitId, WaitIdOptions};

pub(super) struct Subreaper {
    /// The soft `RLIMIT_LOCKS` of the job's processes, or `None` if every child is the job's.
    tag: Option<u64>,
}

impl Subreaper {
    /// To be called before the job's first process starts.
    pub(super) fn register() -> io::Result<Self> {
        let pid = process::getpid();
        process::set_child_subreaper(Some(pid))?;
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_childless = matches!(process::waitid(WaitId::All, options), Err(Errno::CHILD));
        // Process 1 of a container adopts all of the container's orphans.
        if is_childless && !pid.is_init() {
            return Ok(Self { tag: None });
        }
        let limit = process::getrlimit(Resource::Locks);
        if limit.current == Some(0) {
            // No value is left for a tag. This one matches no child, so none is wrongly killed.
            return Ok(Self { tag: Some(u64::MAX) });
        }
        // The tag is below the inherited value, and depends on the pid, since an inherited child
        // can be another launcher.
        let inherited = limit.current.unwrap_or(1 << 30);
        let tag = Some(inherited - 1 - u64::from(std::process::id()) % inherited);
        process::setrlimit(Resource::Locks, Rlimit { current: tag, ..limit })?;
        Ok(Self { tag })
    }

    /// The launcher's children that belong to the job, including those that are not yet reaped.
    pub(super) fn list_job_children(&self) -> Vec<Pid> {
        let is_child =
            |process: &Process| process.stat().is_ok_and(|it| it.ppid as u32 == std::process::id());
        let has_tag = |process: &Process, tag| {
            let limit = process.limits().map(|limits| limits.max_file_locks.soft_limit);
            matches!(limit, Ok(LimitValue::Value(value)) if value == tag)
        };
        let processes = all_processes().into_iter().flatten().flatten();
        processes
            .filter(|process| is_child(process) && self.tag.is_none_or(|tag| has_tag(process, tag)))
            .filter_map(|process| Pid::from_raw(process.pid))
            .collect()
    }
}
