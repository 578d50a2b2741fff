//! A hash of an encoded value that does not depend on the iteration order of hash tables.

use minicbor::Decoder;
use minicbor::data::Type;

use super::{CodecResult, SET_TAG, visit_nested};

/// Equal for two results of `encode_value` that differ only in the order of maps and sets.
pub(crate) fn compute_value_digest(encoded: &[u8]) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    match hash_item(&mut Decoder::new(encoded), &mut hasher, 0) {
        Ok(()) => hasher.finalize().into(),
        Err(_) => blake3::hash(encoded).into(),
    }
}

fn hash_item(decoder: &mut Decoder, hasher: &mut blake3::Hasher, depth: usize) -> CodecResult {
    let start = decoder.position();
    // An entry of a map is two items. A tag is followed by one.
    let (entry_count, items_per_entry, is_unordered) = match decoder.datatype()? {
        Type::Array | Type::ArrayIndef => (decoder.array()?, 1, false),
        Type::Map | Type::MapIndef => (decoder.map()?, 2, true),
        Type::Tag if decoder.tag()? == SET_TAG => (decoder.array()?, 1, true),
        Type::Tag => (Some(1), 1, false),
        _ => (decoder.skip().map(|()| Some(0))?, 0, false),
    };
    hasher.update(&decoder.input()[start..decoder.position()]);
    let mut entry_digests = Vec::<[u8; 32]>::new();
    for _ in 0..entry_count.unwrap_or(u64::MAX) {
        if entry_count.is_none() && decoder.datatype()? == Type::Break {
            decoder.set_position(decoder.position() + 1);
            break;
        }
        let mut entry_hasher = is_unordered.then(Box::<blake3::Hasher>::default);
        for _ in 0..items_per_entry {
            let hasher = entry_hasher.as_deref_mut().unwrap_or(hasher);
            visit_nested(depth, || hash_item(decoder, hasher, depth + 1))?;
        }
        entry_digests.extend(entry_hasher.map(|hasher| *hasher.finalize().as_bytes()));
    }
    if entry_count != Some(0) {
        entry_digests.sort_unstable();
        hasher.update(entry_digests.as_flattened()).update(&[0xff]);
    }
    Ok(())
}
