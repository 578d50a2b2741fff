//! A thread that waits in a worker's place.

use std::thread::JoinHandle;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::build_user_thread;
use crate::error::{Error, Result};

/// It is a Rayon pool of one thread, because a worker that waits for another pool keeps running its
/// own pool's jobs, and Rayon offers no other wait that does.
pub(crate) struct Deputy {
    pool: Option<ThreadPool>,
    thread: Option<JoinHandle<()>>,
}

impl Deputy {
    /// `workers` is the size of the rank's pool.
    pub(crate) fn start(workers: usize) -> Result<Self> {
        let mut thread = None;
        let builder = ThreadPoolBuilder::new().num_threads(1).spawn_handler(|body| {
            thread = Some(build_user_thread("ragtag-deputy", workers).spawn(|| body.run())?);
            Ok(())
        });
        let pool = builder.build().map_err(|error| Error::Io(std::io::Error::other(error)))?;
        Ok(Self { pool: Some(pool), thread })
    }

    pub(crate) fn run<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        self.pool.as_ref().expect("only `drop` takes the pool").install(f)
    }
}

impl Drop for Deputy {
    fn drop(&mut self) {
        self.pool = None;
        // Rayon hands a job's panic to whoever waits for the job.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
