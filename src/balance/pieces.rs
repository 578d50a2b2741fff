//! Puts together the pieces in which a loop keeps its items.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::group::Collective;
use crate::pages;
use crate::wire::{ValueBuffer, encode_body};

pub(super) fn join<T>(pieces: Vec<Vec<T>>) -> Vec<T> {
    let len: usize = pieces.iter().map(Vec::len).sum();
    let mut pieces = pieces.into_iter();
    let mut whole = pieces.next().unwrap_or_default();
    let missing_count = len - whole.len();
    pages::reserve_capacity(&mut whole, missing_count);
    pieces.for_each(|mut piece| whole.append(&mut piece));
    whole
}

/// Gives all `len` items to `root`, or to every rank if that is `None`. Each part is freed as soon
/// as it is in the whole, so only one is ever held twice.
pub(super) fn gather_pieces<T: Serialize + DeserializeOwned>(
    call: &Collective,
    root: Option<usize>,
    pieces: Vec<Vec<T>>,
    len: usize,
) -> Result<Vec<T>> {
    let (mut own, sends) = (join(pieces), root != Some(call.rank()));
    let body = if sends { encode_body(call.route.operation, &own)? } else { Cow::default() };
    let mut parts = ValueBuffer::<Vec<T>>::create_many(call.size());
    match root {
        Some(root) => call.gather(root, &body, &mut parts)?,
        None => call.all_gather(&body, &mut parts)?,
    }
    drop(body);
    if sends && root.is_some() {
        return Ok(Vec::new());
    }
    let mut whole = pages::with_room(len);
    for (from, part) in parts.into_iter().enumerate() {
        match from == call.rank() {
            true => whole.append(&mut std::mem::take(&mut own)),
            false => whole.append(&mut call.decode_body(from, part)?),
        }
    }
    Ok(whole)
}
