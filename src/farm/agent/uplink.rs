//! The agent's stdout, which all of its slots share.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use parking_lot::Mutex;

use crate::farm::protocol::{News, encode};

/// No more than this gathers before it is sent.
const MOST_GATHERED: usize = 32 << 10;

pub(super) struct Uplink {
    stdout: File,
    gathered: Mutex<Vec<u8>>,
}

impl Uplink {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            stdout: io::stdout().as_fd().try_clone_to_owned()?.into(),
            gathered: Mutex::default(),
        })
    }

    /// Adds news that can wait for the next tick.
    pub(super) fn add(&self, news: &News) {
        let mut gathered = self.gathered.lock();
        encode(news, &mut gathered);
        if gathered.len() > MOST_GATHERED {
            self.write(&mut gathered);
        }
    }

    pub(super) fn send(&self, news: &News) {
        self.add(news);
        self.flush();
    }

    pub(super) fn flush(&self) {
        self.write(&mut self.gathered.lock());
    }

    fn write(&self, gathered: &mut Vec<u8>) {
        // It fails only when the farm is gone, and then the launcher's stand-in ends this process.
        let _ = (&self.stdout).write_all(gathered);
        gathered.clear();
    }
}
