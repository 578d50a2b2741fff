//! A loop's progress bar. Every rank tells rank 0 its count, and rank 0 draws.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle, TermLike};

const TEMPLATE: &str = "{msg} [{wide_bar}] {percent:>3}%  {elapsed} gone, {eta} left";

pub(super) struct Progress {
    /// Only on rank 0, and only on a terminal.
    bar: Option<ProgressBar>,
    counts: Vec<usize>,
    reported: usize,
    next_report: Instant,
}

impl Progress {
    pub(super) const INTERVAL: Duration = Duration::from_millis(100);

    pub(super) fn new(label: &str, len: usize, rank: usize, size: usize) -> Self {
        // Under the launcher stderr is a pipe, and this says where that leads.
        let is_terminal = io::stderr().is_terminal()
            || std::env::var_os("RAGTAG_TERMINAL").is_some_and(|it| it == "1");
        let bar = (rank == 0 && is_terminal).then(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is fixed");
            ProgressBar::with_draw_target(
                Some(len as u64),
                ProgressDrawTarget::term_like_with_hz(Box::new(OneLine), 10),
            )
            .with_style(style.progress_chars("=> "))
            .with_message(label.replace(char::is_control, " "))
            .with_finish(ProgressFinish::AndClear)
        });
        Self {
            bar,
            counts: vec![0; size],
            reported: 0,
            next_report: Instant::now() + Self::INTERVAL,
        }
    }

    /// This rank's count, if it is time to report one and it has changed.
    pub(super) fn due(&mut self, now: Instant, count: impl FnOnce() -> usize) -> Option<usize> {
        if now < self.next_report {
            return None;
        }
        self.next_report = now + Self::INTERVAL;
        let count = count();
        (std::mem::replace(&mut self.reported, count) != count).then_some(count)
    }

    pub(super) fn update(&mut self, rank: usize, count: usize) {
        let before = std::mem::replace(&mut self.counts[rank], count);
        self.bar.iter().for_each(|bar| bar.inc(count.saturating_sub(before) as u64));
    }
}

/// Redraws with carriage returns alone, which is what passes through a launcher's pipes and ssh.
#[derive(Debug)]
struct OneLine;

impl TermLike for OneLine {
    fn width(&self) -> u16 {
        72
    }

    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        io::stderr().write_all(text.as_bytes())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        self.write_str("\r")
    }
}
