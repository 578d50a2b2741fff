//! The two habits of mpirun's command line that clap does not know: `:` between programs, and long
//! options with one dash.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Rewrites the words as one ordinary command line per group of ranks.
pub fn command_lines(cli: &Command, words: Vec<OsString>) -> Vec<Vec<OsString>> {
    let Some(subcommand) = words.get(1).and_then(|name| cli.find_subcommand(name)) else {
        return vec![words];
    };
    let (head, rest) = words.split_at(2);
    rest.split(|word| word == ":" && subcommand.get_name() == "run")
        .map(|group| [head, &with_two_dashes(subcommand, group)].concat())
        .collect()
}

/// Turns `-np` into `--np`, up to the program, whose own arguments stay as they are.
fn with_two_dashes(command: &Command, words: &[OsString]) -> Vec<OsString> {
    let mut words = words.to_vec();
    let mut rest = words.iter_mut();
    while let Some(word) = rest.next() {
        let text = word.to_string_lossy().into_owned();
        let Some(name) = text.strip_prefix('-').filter(|name| !matches!(*name, "" | "-")) else {
            break;
        };
        let Some(option) = find_option(command, name.trim_start_matches('-')) else { continue };
        if name.len() > 1 && !name.starts_with('-') {
            *word = format!("--{name}").into();
        }
        if option.get_action().takes_values() && !option.is_require_equals_set() {
            rest.next();
        }
    }
    words
}

fn find_option<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| {
        let mut shorts =
            option.get_all_short_aliases().into_iter().flatten().chain(option.get_short());
        option.get_long() == Some(name)
            || option.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
            || shorts.any(|short| name.chars().eq([short]))
    })
}
