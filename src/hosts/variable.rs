//! Reads the variables that schedulers and launchers set. An error names the variable.

use std::str::FromStr;

use super::entry::brief;
use crate::error::{Error, Result};

/// An empty variable counts as unset.
pub(crate) fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

pub(crate) fn number<T: FromStr>(name: &str) -> Result<Option<T>> {
    text(name).map(|_| required(name)).transpose()
}

pub(crate) fn required<T: FromStr>(name: &str) -> Result<T> {
    text(name).and_then(|text| text.parse().ok()).ok_or_else(|| invalid(name, "a whole number"))
}

pub(crate) fn count(name: &str) -> Result<Option<usize>> {
    match number(name)? {
        Some(0) => Err(invalid(name, "1 or more")),
        count => Ok(count),
    }
}

pub(crate) fn rank_and_size(rank_name: &str, size_name: &str) -> Result<(usize, usize)> {
    let (rank, size) = (required(rank_name)?, required(size_name)?);
    if !(1..=super::MAX_MENTIONS).contains(&size) {
        return Err(invalid(size_name, format!("from 1 to {}", super::MAX_MENTIONS)));
    }
    if rank >= size {
        return Err(invalid(rank_name, format!("less than {size_name}, which is {size}")));
    }
    Ok((rank, size))
}

pub(crate) fn invalid(name: &str, expected: impl Into<String>) -> Error {
    let value = brief(&text(name).unwrap_or_default());
    Error::Setting { name: name.to_owned(), value, expected: expected.into() }
}
