//! Parts of any length, bundled so that many small ones can be passed on through other ranks.
//!
//! No rank knows the others' lengths, and asking would cost a round. So every part gets a parcel.
//! A small part travels inside its parcel; a large one's parcel only says that it will follow
//! straight from its owner. Nobody but the addressee unpacks, so the byte order stays the sender's.

use minicbor::bytes::ByteSlice;

use super::wire_size;
use crate::error::{Error, Result};
use crate::group::Collective;
use crate::wire::{BIG_ENDIAN, Buffer, Element, Filler, Shape, Source, Target};

/// About where passing a part on a few times costs as much as one more message.
const MOST_ENCLOSED: u64 = 4 << 10;

struct Parcel<'a> {
    from: usize,
    to: usize,
    big_endian: bool,
    contents: Option<&'a ByteSlice>,
}

/// Whether `part` travels on its own.
fn is_large<T: Element>(part: &[T]) -> bool {
    wire_size(part) > MOST_ENCLOSED
}

impl Collective<'_> {
    /// Adds a parcel for `part` to `bundle`.
    pub(super) fn pack<T: Element>(&self, to: usize, part: &[T], bundle: &mut Vec<u8>) {
        let mut scratch = Vec::new();
        let contents = (!is_large(part))
            .then(|| Source::bytes(&part, 0..wire_size(part), &mut scratch).into());
        let parcel: (_, _, _, Option<&ByteSlice>) = (self.rank(), to, BIG_ENDIAN, contents);
        minicbor::encode(parcel, bundle).expect("a vector takes any number of bytes");
    }

    /// Takes from `bundle` the parcels whose addressee `is_leaving`.
    pub(super) fn take_parcels(
        &self,
        bundle: &mut Vec<u8>,
        is_leaving: impl Fn(usize) -> bool,
    ) -> Result<Vec<u8>> {
        let (mut leaving, mut staying) = (Vec::new(), Vec::new());
        self.each_parcel(bundle, |parcel, bytes| {
            if is_leaving(parcel.to) { &mut leaving } else { &mut staying }
                .extend_from_slice(bytes);
            Ok(())
        })?;
        *bundle = staying;
        Ok(leaving)
    }

    /// Calls `visit` with each parcel of `bundle`, and with its bytes.
    fn each_parcel(
        &self,
        mut bundle: &[u8],
        mut visit: impl FnMut(Parcel, &[u8]) -> Result<()>,
    ) -> Result<()> {
        while !bundle.is_empty() {
            let mut decoder = minicbor::Decoder::new(bundle);
            let fields = decoder.decode().ok();
            let parcel = fields.map(|(from, to, big_endian, contents)| Parcel {
                from,
                to,
                big_endian,
                contents,
            });
            let Some(parcel) = parcel.filter(|parcel| parcel.from.max(parcel.to) < self.size())
            else {
                return Err(Error::invalid(self.route.operation, "a bundle is malformed"));
            };
            let (bytes, rest) = bundle.split_at(decoder.position());
            visit(parcel, bytes)?;
            bundle = rest;
        }
        Ok(())
    }

    /// Unpacks each parcel into the one of `places` that is for its sender. Then it receives the
    /// parts that were too large for that, while it sends such parts of `own_parts`.
    pub(super) fn deliver<'d, T: Element, B: Buffer<T>>(
        &self,
        bundle: &[u8],
        own_parts: impl Iterator<Item = (usize, &'d [T])>,
        places: impl Iterator<Item = (usize, B)>,
    ) -> Result<()> {
        let mut by_sender: Vec<Option<B>> = (0..self.size()).map(|_| None).collect();
        places.for_each(|(from, place)| by_sender[from] = Some(place));
        self.each_parcel(bundle, |Parcel { from, big_endian, contents, .. }, _| {
            let Some((bytes, mut place)) =
                contents.and_then(|it| Some((it, by_sender[from].take()?)))
            else {
                return Ok(());
            };
            let shape = Shape { element: T::CODE, length: bytes.len() as u64, big_endian };
            let mut filler = Filler::new(&mut place);
            let filled =
                filler.open(shape).map(|()| filler.write(bytes)).and_then(|()| filler.close());
            filled.map_err(|expected| self.misfit(from, shape.to_string(), expected))
        })?;
        let receives =
            by_sender.iter_mut().enumerate().filter_map(|(from, it)| Some((from, it.as_mut()?)));
        self.exchange(own_parts.filter(|(_, part)| is_large(part)), receives)
    }
}
