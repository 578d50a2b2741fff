//! The flags that subcommands share: where the ranks run, and with which settings.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use ragtag::hosts;
use ragtag::launch::{Failure, Group, MAX_RANKS, MAX_SIMULATED_CORES, Nodes, Program};
use ragtag::settings::{DEFINITIONS, Definition, Settings};

/// Variables, in the order that they are set.
pub type Environment = Vec<(OsString, OsString)>;

/// Where ranks run.
#[derive(Args)]
#[command(next_help_heading = "Where")]
pub struct Where {
    /// A file of hosts, in Open MPI's or MPICH's form.
    #[arg(
        long,
        short_alias = 'f',
        visible_alias = "machinefile",
        value_name = "FILE",
        group = "nodes"
    )]
    hostfile: Option<PathBuf>,

    /// Hosts, such as a,b:4,me@n[01-16]. A count above 1 caps the host's cores.
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "LIST", group = "nodes")]
    host: Vec<String>,

    /// Start local ranks on modelled nodes with these numbers of cores, such as 4,8,12,16.
    #[arg(long, value_name = "CORES", value_delimiter = ',', group = "nodes")]
    #[arg(value_parser = up_to(MAX_SIMULATED_CORES))]
    simulate: Vec<usize>,

    /// Start N ranks instead of one per node. Ranks on one node split its cores.
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = up_to(MAX_RANKS))]
    ranks: Option<usize>,

    /// Start one rank per node, which is the default.
    #[arg(long)]
    pernode: bool,
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}

impl Where {
    /// The group of ranks that runs `program` in this place.
    pub fn group(&self, program: Program) -> Result<Group, Failure> {
        let nodes = match &self.hostfile {
            Some(path) => Nodes::Hosts(hosts::from_file(path)?),
            None if !self.host.is_empty() => Nodes::Hosts(hosts::from_lists(&self.host)?),
            None if !self.simulate.is_empty() => Nodes::Simulated(self.simulate.clone()),
            None => Nodes::Unstated,
        };
        Ok(Group { nodes, ranks: self.ranks, program })
    }
}

/// One flag for each row of the settings table, and `-x`.
pub struct SettingFlags {
    given: Vec<(&'static Definition, String)>,
    exports: Vec<OsString>,
}

impl SettingFlags {
    /// Checks the flags and stores them in `settings`. Returns them as variables for the ranks.
    pub fn apply(&self, settings: &mut Settings) -> Result<Environment, Failure> {
        let mut env =
            self.exports.iter().map(|text| export(text)).collect::<Result<Vec<_>, _>>()?;
        for (name, value) in env.iter().filter(|(_, value)| !value.is_empty()) {
            if let Some(definition) = DEFINITIONS.iter().find(|row| name == row.variable) {
                definition.apply(settings, definition.variable, &value.to_string_lossy())?;
            }
        }
        for (definition, text) in &self.given {
            definition.apply(settings, &format!("--{}", definition.flag), text)?;
            env.push((definition.variable.into(), text.into()));
        }
        Ok(env)
    }
}

/// Reads `NAME=VALUE`, or `NAME` for the launcher's own value.
fn export(text: &OsStr) -> Result<(OsString, OsString), Failure> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    let problem = |what| Failure::new(format!("-x {}: {what}", name.to_string_lossy()));
    if !ragtag::launch::is_variable_name(name) {
        return Err(problem("a name is made of letters, digits and _, and starts with no digit"));
    }
    let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
    Ok((name.into(), value.ok_or_else(|| problem("no such variable is set here"))?))
}

impl Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        let export = Arg::new("export")
            .short('x')
            .value_name("NAME[=VALUE]")
            .value_parser(clap::value_parser!(OsString))
            .action(ArgAction::Append)
            .help("Pass a variable on to the ranks");
        let settings = DEFINITIONS.iter().map(|definition| {
            let help = format!("{} [{}]", definition.help, definition.variable);
            let flag = Arg::new(definition.flag).long(definition.flag).help(help);
            if definition.is_switch {
                flag.action(ArgAction::Set).num_args(0).default_missing_value("1")
            } else {
                flag.value_name("VALUE").allow_negative_numbers(true)
            }
        });
        command.next_help_heading("Settings").arg(export).args(settings)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let text = |definition: &Definition| matches.get_one::<String>(definition.flag).cloned();
        Ok(Self {
            given: DEFINITIONS.iter().filter_map(|row| Some((row, text(row)?))).collect(),
            exports: matches.get_many("export").into_iter().flatten().cloned().collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
