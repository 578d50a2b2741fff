//! The head of a CBOR data item: its major type, and a number that is its value or its length.
//!
//! `minicbor` does not inline across crates, which makes a vector of small structs three times as
//! slow. The items that those consist of are therefore written and read here.

pub(super) const UNSIGNED: u8 = 0x00;
pub(super) const TEXT: u8 = 0x60;
pub(super) const ARRAY: u8 = 0x80;
pub(super) const MAP: u8 = 0xa0;
/// Added to `ARRAY` or `MAP`, says that the entries end with [`BREAK`].
pub(super) const INDEFINITE: u8 = 31;
pub(super) const FLOAT64: u8 = 0xfb;
pub(super) const BREAK: u8 = 0xff;

#[inline(always)]
pub(super) fn write_head(bytes: &mut Vec<u8>, major_type: u8, number: u64) {
    match number {
        0..24 => bytes.push(major_type | number as u8),
        24..0x100 => write_item(bytes, major_type | 24, [number as u8]),
        0x100..0x1_0000 => write_item(bytes, major_type | 25, (number as u16).to_be_bytes()),
        0x1_0000..0x1_0000_0000 => {
            write_item(bytes, major_type | 26, (number as u32).to_be_bytes())
        }
        _ => write_item(bytes, major_type | 27, number.to_be_bytes()),
    }
}

#[inline(always)]
pub(super) fn write_item<const N: usize>(bytes: &mut Vec<u8>, first_byte: u8, rest: [u8; N]) {
    let mut item = [first_byte; 9];
    item[1..=N].copy_from_slice(&rest);
    bytes.extend_from_slice(&item[..=N]);
}

/// The number and the byte count of the head that `bytes` starts with, if it has `major_type`.
#[inline(always)]
pub(super) fn read_head(bytes: &[u8], major_type: u8) -> Option<(u64, usize)> {
    let (&first_byte, rest) = bytes.split_first()?;
    Some(match first_byte ^ major_type {
        number @ 0..24 => (number.into(), 1),
        24 => ((*rest.first()?).into(), 2),
        25 => (u16::from_be_bytes(*rest.first_chunk()?).into(), 3),
        26 => (u32::from_be_bytes(*rest.first_chunk()?).into(), 5),
        27 => (u64::from_be_bytes(*rest.first_chunk()?), 9),
        _ => return None,
    })
}
