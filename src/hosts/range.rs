//! Slurm's bracket notation: `n[08-10,15]` is n08, n09, n10 and n15.

use super::{MAX_HOSTS, Parsed};

/// The longest name that DNS allows.
const LONGEST_NAME: usize = 255;

pub(super) fn too_many_hosts() -> String {
    format!("a list can have at most {MAX_HOSTS} hosts")
}

/// Splits at the commas that are outside brackets, and skips empty items.
pub(super) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let items = text.split(move |c| {
        in_brackets = c == '[' || in_brackets && c != ']';
        c == ',' && !in_brackets
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

/// The names that a pattern stands for. Of several brackets, the leftmost varies slowest.
pub(super) fn expand(pattern: &str) -> Parsed<Vec<String>> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while !rest.is_empty() {
        let choices = if let Some(opened) = rest.strip_prefix('[') {
            let inside;
            (inside, rest) = opened.split_once(']').ok_or("a [ has no ]")?;
            numbers(inside)?
        } else {
            let text;
            (text, rest) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
            vec![text.to_owned()]
        };
        if names.len().saturating_mul(choices.len()) > MAX_HOSTS {
            return Err(too_many_hosts());
        }
        let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        if longest(&names) + longest(&choices) > LONGEST_NAME {
            return Err(format!("a host name can have at most {LONGEST_NAME} characters"));
        }
        let joined =
            names.iter().flat_map(|name| choices.iter().map(move |end| format!("{name}{end}")));
        names = joined.collect();
    }
    Ok(names)
}

/// Each number is as wide as the low end of its range was written.
fn numbers(ranges: &str) -> Parsed<Vec<String>> {
    let number = |digits: &str| {
        let plain = digits.len() < 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u64>().ok().filter(|_| plain)
    };
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) =
            number(first).zip(number(last)).filter(|(low, high)| low <= high).ok_or_else(|| {
                format!(
                    "{:?} is no number or rising range, such as 1-4",
                    super::entry::brief(range)
                )
            })?;
        if high - low >= (MAX_HOSTS - numbers.len()) as u64 {
            return Err(too_many_hosts());
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}
