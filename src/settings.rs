//! Every setting, defined once. The table below gives each its builder method, its `RAGTAG_*`
//! variable and its flag.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use crate::error::{Error, Result};

/// Hands the table of settings to `$define`. A row reads
/// `name: stored type, builder argument, variable, flag, parser`.
macro_rules! with_settings {
    ($define:ident) => {
        $define! {
            /// Use at most this many cores of each node.
            cores: usize, usize, "RAGTAG_CORES", "cores", count;
            /// Start one worker per hardware thread instead of one per core.
            hardware_threads: bool, bool, "RAGTAG_HARDWARE_THREADS", "hardware-threads", switch;
            /// Use only the fastest kind of core on a hybrid CPU.
            fast_cores: bool, bool, "RAGTAG_FAST_CORES", "fast-cores", switch;
            /// Leave the workers unpinned.
            no_pinning: bool, bool, "RAGTAG_NO_PINNING", "no-pinning", switch;
            /// Pin the workers without claiming their cores, and whatever other jobs have claimed.
            no_claims: bool, bool, "RAGTAG_NO_CLAIMS", "no-claims", switch;
            /// This rank's weight in a split, in cores. The default is its number of cores.
            weight: f64, f64, "RAGTAG_WEIGHT", "weight", weight;
            /// Seconds of silence before a rank counts as lost, and the start-up deadline
            /// (default 60).
            timeout: Duration, std::time::Duration, "RAGTAG_TIMEOUT", "timeout", seconds;
            /// Seconds that every rank must have waited before the job says who waits for whom
            /// (default 60).
            stall_notice: Duration, std::time::Duration, "RAGTAG_STALL_NOTICE", "stall-notice", seconds;
            /// The network to use, as an interface name or a subnet.
            interface: Interface, &str, "RAGTAG_INTERFACE", "interface", interface;
            /// The ports to listen on, such as 50000-50099 or 7000,7005.
            ports: Ports, &str, "RAGTAG_PORTS", "ports", ports;
            /// A folder that all nodes share, where ranks meet under plain srun (default: the home
            /// folder).
            rendezvous: PathBuf, &str, "RAGTAG_RENDEZVOUS", "rendezvous", folder;
            /// What carries the messages: tcp, or mpi, which is the default under an MPI launcher
            /// in a build with the feature `mpi`.
            transport: TransportKind, &str, "RAGTAG_TRANSPORT", "transport", transport;
            /// Allow ranks of one architecture to run different builds at the same path.
            mixed_builds: bool, bool, "RAGTAG_MIXED_BUILDS", "mixed-builds", switch;
            /// Write a trace of the job to this file, on rank 0's node.
            trace: std::path::PathBuf, &str, "RAGTAG_TRACE", "trace", path;
            /// The most bytes that a rank holds for receives that it has not yet called (default:
            /// half of its memory, and at least 1 GiB).
            unmatched_limit: u64, u64, "RAGTAG_UNMATCHED_LIMIT", "unmatched-limit", bytes;
        }
    };
}
pub(crate) use with_settings;

macro_rules! define_settings {
    ($($(#[doc = $doc:literal])+
       $name:ident: $stored:ty, $argument:ty, $variable:literal, $flag:literal, $parse:ident;)+) => {
        /// What the user chose. `None` means the default.
        #[derive(Clone, Debug, Default)]
        pub struct Settings {
            $($(#[doc = $doc])+ pub $name: Option<$stored>,)+
        }

        /// The settings, for whoever reads them from text.
        pub const DEFINITIONS: &[Definition] = &[$(Definition {
            variable: $variable,
            flag: $flag,
            help: concat!($($doc),+).trim_ascii(),
            is_switch: matches!(stringify!($parse).as_bytes(), b"switch"),
            store: |settings, text| {
                settings.$name = Some($parse(text)?);
                Ok(())
            },
        }),+];
    };
}

/// Adds the rows that only the launcher reads, and that therefore have no builder method.
macro_rules! define_with_launcher_settings {
    ($($rows:tt)+) => {
        define_settings! {
            $($rows)+
            /// Seconds that ranks get to clean up after a failure or a signal, before they are
            /// killed (default 2).
            grace: Duration, (), "RAGTAG_GRACE", "grace", seconds;
            /// The command that logs in to a host, in place of ssh.
            ssh: Vec<String>, (), "RAGTAG_SSH", "ssh", command;
        }
    };
}
with_settings!(define_with_launcher_settings);

/// One row of the table.
pub struct Definition {
    /// The environment variable.
    pub variable: &'static str,
    /// The long flag, without its dashes.
    pub flag: &'static str,
    /// What the setting does.
    pub help: &'static str,
    /// Whether the flag stands alone, and means that the variable is 1.
    pub is_switch: bool,
    store: fn(&mut Settings, &str) -> Parsed<()>,
}

impl Definition {
    /// Parses `text` into `settings`. An error calls the setting `name`, as the user spelled it.
    pub fn apply(&self, settings: &mut Settings, name: &str, text: &str) -> Result<()> {
        (self.store)(settings, text.trim()).map_err(|expected| Error::Setting {
            name: name.to_owned(),
            value: text.to_owned(),
            expected: expected.to_owned(),
        })
    }
}

const MINUTE: Duration = Duration::from_mins(1);

impl Settings {
    /// Reads the `RAGTAG_*` variables. An empty one counts as unset.
    pub fn from_env() -> Result<Self> {
        let mut settings = Self::default();
        settings.apply_env().map(|()| settings)
    }

    /// Applies every valid variable, and returns the error of the first invalid one.
    pub(crate) fn apply_env(&mut self) -> Result<()> {
        let mut result = Ok(());
        for definition @ Definition { variable, .. } in DEFINITIONS {
            let Some(value) = std::env::var_os(variable).filter(|it| !it.is_empty()) else {
                continue;
            };
            result = result.and(match value.to_str() {
                Some(text) => definition.apply(self, variable, text),
                None => Err(Error::Setting {
                    name: (*variable).to_owned(),
                    value: value.to_string_lossy().into_owned(),
                    expected: "valid UTF-8".to_owned(),
                }),
            });
        }
        result
    }

    /// The silence after which a rank is lost, which is also the start-up deadline.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(MINUTE)
    }

    /// How long ranks may go on after a failure or a signal.
    #[cfg(feature = "cli")]
    pub(crate) fn grace(&self) -> Duration {
        self.grace.unwrap_or(Duration::from_secs(2))
    }

    /// How long every rank must wait before the job says so.
    pub(crate) fn stall_notice(&self) -> Duration {
        self.stall_notice.unwrap_or(MINUTE)
    }
}

/// Which of a node's addresses the job may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interface {
    /// Those of the interface with this name.
    Named(String),
    /// Those inside this subnet.
    Subnet(IpNet),
}

/// The ports that a listener may take.
pub type Ports = Vec<RangeInclusive<u16>>;

/// What carries the messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransportKind {
    /// ragtag's own transport.
    Tcp,
    /// The MPI that the program was built with.
    #[cfg(feature = "mpi")]
    Mpi,
}

/// A value, or what it should have been.
type Parsed<T> = std::result::Result<T, &'static str>;

fn count(text: &str) -> Parsed<usize> {
    text.parse().ok().filter(|&count| count > 0).ok_or("a whole number, 1 or more")
}

fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("1 or 0"),
    }
}

fn number_in(text: &str, range: RangeInclusive<f64>) -> Option<f64> {
    text.parse().ok().filter(|number| range.contains(number))
}

fn weight(text: &str) -> Parsed<f64> {
    number_in(text, 0.001..=1e6).ok_or("a number from 0.001 to 1000000")
}

fn seconds(text: &str) -> Parsed<Duration> {
    number_in(text, 0.1..=1e8)
        .map(Duration::from_secs_f64)
        .ok_or("a number of seconds from 0.1 to 100000000")
}

fn bytes(text: &str) -> Parsed<u64> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok()
        .filter(|&bytes| bytes > 0)
        .ok_or("a size such as 1000000, 512M or 4G")
}

fn path(text: &str) -> Parsed<std::path::PathBuf> {
    Some(text).filter(|text| !text.is_empty()).map(Into::into).ok_or("the name of a file")
}

fn interface(text: &str) -> Parsed<Interface> {
    let address = || text.parse::<std::net::IpAddr>().map(IpNet::from);
    match text.parse().or_else(|_| address()) {
        Ok(subnet) => Ok(Interface::Subnet(subnet)),
        Err(_) if !text.is_empty() && !text.contains(['/', ' ', ',']) => {
            Ok(Interface::Named(text.to_owned()))
        }
        Err(_) => Err("an interface name such as eth0, or a subnet such as 192.168.1.0/24"),
    }
}

fn ports(text: &str) -> Parsed<Ports> {
    let range = |item: &str| {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        let (low, high) = (low.trim().parse().ok()?, high.trim().parse().ok()?);
        (0 < low && low <= high).then_some(low..=high)
    };
    let ranges: Option<Ports> = text.split(',').map(range).collect();
    ranges.ok_or("ports from 1 to 65535, such as 50000-50099 or 7000,7005")
}

fn command(text: &str) -> Parsed<Vec<String>> {
    shlex::split(text).filter(|words| !words.is_empty()).ok_or("a command, with its quotes closed")
}

fn folder(text: &str) -> Parsed<PathBuf> {
    (!text.is_empty()).then(|| text.into()).ok_or("a folder")
}

fn transport(text: &str) -> Parsed<TransportKind> {
    match text.to_ascii_lowercase().as_str() {
        "tcp" => Ok(TransportKind::Tcp),
        #[cfg(feature = "mpi")]
        "mpi" => Ok(TransportKind::Mpi),
        _ if cfg!(feature = "mpi") => Err("tcp or mpi"),
        _ => Err("tcp, the only transport in a build without the feature `mpi`"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_book_has_a_row_for_every_setting() {
        for super::Definition { variable, .. } in super::DEFINITIONS {
            let row = format!("| `{variable}` |");
            assert!(include_str!("../book/src/settings.md").contains(&row), "{variable}");
        }
    }
}
