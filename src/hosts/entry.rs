//! One line of a hostfile, or one item of `--host`.
//!
//! ```text
//! line = item {"," item} {key "=" value}  |  "rank" N "=" item ...
//! item = ["^"] [user "@"] name [":" count]  |  "ssh://" [user "@"] name [":" port]
//! ```

use std::net::Ipv6Addr;

use super::{Host, Parsed, range};

/// One mention of a host.
pub(super) struct Entry {
    pub(super) host: Host,
    pub(super) count: Count,
    pub(super) excluded: bool,
}

/// What an entry's slots mean if the host is already listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Count {
    /// They are added, as for `a` and `a:2`.
    Additional,
    /// They contradict the earlier entry, as for `a slots=2`.
    Total,
}

/// The `key=value` pairs of a line.
#[derive(Default)]
struct Keys {
    slots: Option<usize>,
    ceiling: Option<usize>,
    port: Option<u16>,
    user: Option<String>,
}

/// Hands each host of a line to `take`. A blank line has none.
pub(super) fn parse_line(line: &str, mut take: impl FnMut(Entry) -> Parsed<()>) -> Parsed<()> {
    let tight = |text: &str, mark| text.split(mark).map(str::trim).collect::<Vec<_>>().join(mark);
    let line = tight(&tight(line, "="), ",");
    let (items, keys) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(()),
        // A rankfile's line counts as a slot. Which cores it names is left to each rank.
        ["rank", assignment, ..] if assignment.starts_with(|c: char| c.is_ascii_digit()) => {
            (assignment.split_once('=').ok_or("expected rank N=HOST")?.1, Keys::default())
        }
        [items, ref pairs @ ..] => (items, parse_keys(pairs)?),
    };
    range::split_list(items).try_for_each(|item| parse_item(item, &keys, &mut take))
}

fn parse_keys(pairs: &[&str]) -> Parsed<Keys> {
    let mut keys = Keys::default();
    for pair in pairs {
        let (key, value) = pair.split_once('=').ok_or_else(|| {
            format!(
                "{:?} is not key=value; write one host a line, as HOST slots=N or HOST:N",
                brief(pair)
            )
        })?;
        let repeated = match &*key.to_ascii_lowercase().replace('-', "_") {
            "slots" | "cpu" | "count" => keys.slots.replace(count(value)?).is_some(),
            "max_slots" | "max_cpu" | "max_count" | "slots_max" | "cpu_max" | "count_max" => {
                keys.ceiling.replace(count(value)?).is_some()
            }
            "port" => keys.port.replace(port(value)?).is_some(),
            "user" | "username" | "user_name" => keys.user.replace(user(value)?).is_some(),
            // MPICH's binding of one process per core, where ragtag pins its own workers.
            "binding" => false,
            _ => {
                return Err(format!(
                    "unknown key {:?}; use slots, max_slots, port or user",
                    brief(key)
                ));
            }
        };
        if repeated {
            return Err(format!("{key} is given twice"));
        }
    }
    match keys.slots.zip(keys.ceiling) {
        Some((slots, most)) if slots > most => {
            Err(format!("slots={slots} exceeds max_slots={most}"))
        }
        _ => Ok(keys),
    }
}

fn parse_item(item: &str, keys: &Keys, take: &mut impl FnMut(Entry) -> Parsed<()>) -> Parsed<()> {
    let (excluded, item) = item.strip_prefix('^').map_or((false, item), |rest| (true, rest));
    let (is_url, item) = item.strip_prefix("ssh://").map_or((false, item), |rest| (true, rest));
    let (login, address) = match item.rsplit_once('@') {
        Some((name, address)) => (Some(user(name)?), address),
        None => (None, item),
    };
    let (names, suffix) = names_and_suffix(address)?;
    let total = keys.slots.or(keys.ceiling);
    let (slots, port) = match suffix {
        None => (total.or(Some(1)), keys.port),
        Some(text) if is_url => (total.or(Some(1)), Some(port(text)?)),
        Some(_) if total.is_some() => return Err("the slots are given twice".into()),
        Some("*" | "auto") => (None, keys.port),
        Some(text) => (Some(count(text)?), keys.port),
    };
    let count = if total.is_some() { Count::Total } else { Count::Additional };
    let user = login.or_else(|| keys.user.clone());
    names.into_iter().try_for_each(|name| {
        take(Entry {
            host: Host { name, user: user.clone(), port, slots, ..Host::localhost() },
            count,
            excluded,
        })
    })
}

/// Splits `name[:suffix]`, where the name may be a bracket pattern or an IPv6 address.
fn names_and_suffix(text: &str) -> Parsed<(Vec<String>, Option<&str>)> {
    let (name, suffix) = match text.rsplit_once(':') {
        Some((name, suffix))
            if ipv6(text).is_none() && (name.ends_with(']') || !name.contains(':')) =>
        {
            (name, Some(suffix))
        }
        _ => (text, None),
    };
    if let Some(address) = ipv6(name) {
        return Ok((vec![address], suffix));
    }
    if name.starts_with('+') {
        return Err(format!(
            "{:?} is relative to an allocation; name the host instead",
            brief(name)
        ));
    }
    let names = range::expand(name)?;
    if names.iter().all(|name| is_plain(name, "._-")) {
        Ok((names, suffix))
    } else {
        Err(format!("{:?} is not a host name or an address", brief(name)))
    }
}

/// The usual spelling of an IPv6 address, which may stand in brackets and have a zone.
fn ipv6(text: &str) -> Option<String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let (address, zone) = bare.split_at(bare.find('%').unwrap_or(bare.len()));
    let address: Ipv6Addr = address.parse().ok()?;
    (zone.is_empty() || is_plain(&zone[1..], "._-")).then(|| format!("{address}{zone}"))
}

/// Whether the text is safe as a word for ssh and for any shell behind it.
fn is_plain(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// A name that a scheduler wrote.
pub(super) fn plain_name(text: &str) -> Parsed<String> {
    let name = is_plain(text, "._-").then(|| text.to_owned());
    name.ok_or_else(|| format!("{:?} is not a host name", brief(text)))
}

fn user(text: &str) -> Parsed<String> {
    let name = is_plain(text, "._-@").then(|| text.to_owned());
    name.ok_or_else(|| format!("{:?} is not a user name", brief(text)))
}

pub(super) fn count(text: &str) -> Parsed<usize> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("the count {:?} is not a whole number, 1 or more", brief(text)))
}

fn port(text: &str) -> Parsed<u16> {
    let port = text.parse().ok().filter(|&port| port > 0);
    port.ok_or_else(|| format!("the port {:?} is not a number from 1 to 65535", brief(text)))
}

/// As much of a word as fits in an error.
pub(super) fn brief(text: &str) -> String {
    text.chars().take(60).collect()
}
