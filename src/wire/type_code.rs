//! A number for each element type that is the same on every architecture and compiler.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Identifies a type on the wire. The low byte is its kind, which lets an error name the type of
/// another rank; the rest is a hash of its make-up.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeCode(pub(crate) u64);

/// Codes are stored in files, so this list only ever grows at its end.
const KINDS: [&str; 20] = [
    "nothing", "bool", "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64",
    "i128", "isize", "f32", "f64", "array", "tuple", "struct", "value",
];

impl TypeCode {
    /// The code of a primitive, or the start of a compound one.
    pub const fn of_kind(name: &str) -> Self {
        let mut kind = 0;
        while Self(0).with_text(KINDS[kind]).0 != Self(0).with_text(name).0 {
            kind += 1;
        }
        Self(kind as u64)
    }

    /// Adds a length to the hash.
    pub const fn with_number(self, number: u64) -> Self {
        let mixed = (self.0.rotate_left(23) ^ number).wrapping_add(1);
        let mixed = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self((mixed ^ (mixed >> 29)) << 8 | (self.0 & 0xff))
    }

    /// Adds a member's type to the hash.
    pub const fn with_member(self, member: Self) -> Self {
        self.with_number(member.0)
    }

    /// Adds a name to the hash.
    pub const fn with_text(mut self, text: &str) -> Self {
        let mut at = 0;
        while at < text.len() {
            self = self.with_number(text.as_bytes()[at] as u64);
            at += 1;
        }
        self
    }

    /// The code of a serde value. Without it, a `Vec<u64>` would be received as a
    /// `Vec<f64>`. Module paths and lifetimes are left out: compilers differ in them.
    pub(crate) fn of_value<T>() -> Self {
        Self::of_type_name(std::any::type_name::<T>())
    }

    fn of_type_name(name: &str) -> Self {
        let bare = name.contains('\'').then(|| name.replace("'_, ", "").replace("<'_>", ""));
        let pieces =
            bare.as_deref().unwrap_or(name).split_inclusive(|c: char| "<>,;([:".contains(c));
        let names = pieces.filter(|piece| !piece.ends_with(':'));
        names.fold(const { Self::of_kind("value") }, |code, name| code.with_text(name.trim()))
    }

    pub(crate) fn is_value(self) -> bool {
        self.0 & 0xff == const { Self::of_kind("value").0 }
    }

    /// How many bytes one element takes, where the code alone tells.
    pub(crate) fn primitive_size(self) -> Option<u64> {
        match *KINDS.get(usize::try_from(self.0).ok()?)? {
            "bool" => Some(1),
            "usize" | "isize" => Some(8),
            name => name[1..].parse::<u64>().ok().map(|bits| bits / 8),
        }
    }
}

impl fmt::Display for TypeCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS.get((self.0 & 0xff) as usize).unwrap_or(&"unknown"))?;
        match self.0 >> 8 {
            0 => Ok(()),
            hash => write!(f, " type #{:04x}", hash & 0xffff),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Element;

    #[test]
    fn unlike_types_have_unlike_codes() {
        let codes = [
            u64::CODE,
            usize::CODE,
            f64::CODE,
            <[f64; 1]>::CODE,
            <[f64; 2]>::CODE,
            <[[f64; 2]; 3]>::CODE,
            <[[f64; 3]; 2]>::CODE,
            <(f64, u64)>::CODE,
            <(u64, f64)>::CODE,
            TypeCode::of_value::<u64>(),
            TypeCode::of_value::<i64>(),
            TypeCode::of_value::<Vec<u64>>(),
            TypeCode::of_value::<Vec<(u64, String)>>(),
        ];
        for (at, code) in codes.iter().enumerate() {
            assert!(!codes[..at].contains(code), "{code} repeats");
        }
    }

    #[test]
    fn it_does_not_matter_whether_a_compiler_spells_lifetimes() {
        let code = TypeCode::of_type_name;
        assert_eq!(code("(Cow<'_, str>, Pair<'_, '_>)"), code("(Cow<str>, Pair)"));
    }

    #[test]
    fn a_value_is_known_by_its_name_and_not_its_module() {
        mod elsewhere {
            pub struct Sample;
        }
        struct Sample;
        assert_eq!(
            TypeCode::of_value::<(u8, Vec<Sample>)>(),
            TypeCode::of_value::<(u8, Vec<elsewhere::Sample>)>()
        );
    }
}
