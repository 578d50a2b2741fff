//! Typed slices as message bodies. The layers above move bytes through [`Source`] and [`Target`],
//! a piece at a time, so that no element type needs a second copy of a large message.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use super::{BIG_ENDIAN, Element, TypeCode};
use crate::pages;

/// What a message holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) element: TypeCode,
    /// In bytes.
    pub(crate) length: u64,
    pub(crate) big_endian: bool,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element.primitive_size() {
            Some(size) => write!(f, "{} × {}", self.length / size, self.element),
            None => write!(f, "{} bytes of {}", self.length, self.element),
        }
    }
}

/// The body of an outgoing message.
pub(crate) trait Source {
    fn shape(&self) -> Shape;

    /// These bytes of the body, straight from memory or else encoded into `scratch`.
    fn bytes<'a>(&'a self, range: Range<u64>, scratch: &'a mut Vec<u8>) -> &'a [u8];

    /// The whole body, if it lies in memory as it travels and may be lent to the transport.
    fn memory(&self) -> Option<&[u8]> {
        None
    }
}

impl<T: Element> Source for &[T] {
    fn shape(&self) -> Shape {
        let length = self.len() as u64 * T::WIRE_SIZE as u64;
        Shape { element: T::CODE, length, big_endian: BIG_ENDIAN }
    }

    fn bytes<'a>(&'a self, range: Range<u64>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        element_bytes(self, range, scratch)
    }

    fn memory(&self) -> Option<&[u8]> {
        T::wire_bytes(self)
    }
}

impl<T: Element> Source for Vec<T> {
    fn shape(&self) -> Shape {
        self.as_slice().shape()
    }

    fn bytes<'a>(&'a self, range: Range<u64>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        element_bytes(self, range, scratch)
    }
}

fn element_bytes<'a, T: Element>(
    items: &'a [T],
    range: Range<u64>,
    scratch: &'a mut Vec<u8>,
) -> &'a [u8] {
    let size = T::WIRE_SIZE as u64;
    let items = &items[(range.start / size) as usize..range.end.div_ceil(size) as usize];
    let bytes = T::wire_bytes(items).unwrap_or_else(|| {
        scratch.resize(items.len() * T::WIRE_SIZE, 0);
        for (item, mut out) in items.iter().zip(scratch.chunks_exact_mut(T::WIRE_SIZE)) {
            item.write_to(&mut out, false);
        }
        scratch
    });
    &bytes[(range.start % size) as usize..][..(range.end - range.start) as usize]
}

/// Where the body of an incoming message goes. An `Err` says what was expected instead.
pub(crate) trait Target {
    /// Checks the message's length, and makes room for it.
    fn open(&mut self, shape: Shape) -> Result<(), String>;

    /// Takes the next bytes.
    fn write(&mut self, bytes: &[u8]);

    /// The memory that the next bytes may be read straight into.
    fn space(&mut self) -> Option<&mut [u8]>;

    /// Counts bytes that were read into [`Self::space`].
    fn filled(&mut self, count: usize);

    /// Checks the values, once all have come.
    fn close(&mut self) -> Result<(), String>;
}

/// Somewhere to receive elements. A `Vec` takes the length of what arrives, and keeps its memory
/// from call to call. A slice or an array must already have the right length.
pub trait Buffer<T: Element>: AsRef<[T]> + AsMut<[T]> {
    /// Takes the length `len`, if it can.
    #[doc(hidden)]
    fn fit(&mut self, len: usize) -> bool {
        self.as_ref().len() == len
    }

    /// What would have fitted.
    #[doc(hidden)]
    fn expectation(&self) -> String {
        self.as_ref().shape().to_string()
    }
}

impl<T: Element> Buffer<T> for [T] {}

impl<T: Element, const N: usize> Buffer<T> for [T; N] {}

impl<T: Element, B: Buffer<T> + ?Sized> Buffer<T> for &mut B {
    fn fit(&mut self, len: usize) -> bool {
        (**self).fit(len)
    }

    fn expectation(&self) -> String {
        (**self).expectation()
    }
}

impl<T: Element> Buffer<T> for Vec<T> {
    fn fit(&mut self, len: usize) -> bool {
        if len <= self.capacity() {
            self.resize(len, T::BLANK);
            return true;
        }
        // A peer chose `len`, and allocating aborts where `try_reserve` reports.
        let is_modest = len.saturating_mul(size_of::<T>()) < 64 << 20;
        let fits = is_modest || Self::new().try_reserve_exact(len).is_ok();
        if fits {
            *self = blanks(len);
        }
        fits
    }

    fn expectation(&self) -> String {
        format!("no more {} than it can allocate", T::CODE)
    }
}

/// Whether `vec!` gets blank elements as zeroed pages, without writing to them.
pub(crate) fn comes_zeroed<T: Element>() -> bool {
    T::wire_bytes(&[]).is_some() && size_of::<T>() <= 16
}

/// A new vector that is about to be filled.
pub(crate) fn blanks<T: Element>(len: usize) -> Vec<T> {
    pages::retain_freed_memory(len.saturating_mul(size_of::<T>()));
    let mut items = if comes_zeroed::<T>() { vec![T::BLANK; len] } else { pages::with_room(len) };
    pages::prefer_huge_pages(&mut items);
    items.resize(len, T::BLANK);
    items
}

/// A [`Target`] that fills a [`Buffer`].
pub(crate) struct Filler<'a, T, B: ?Sized> {
    buffer: &'a mut B,
    swap: bool,
    /// Counts bytes while they go straight to memory, and elements otherwise.
    done: usize,
    /// The start of an element whose end has not come yet.
    partial: Vec<u8>,
    overflowed: bool,
    element: PhantomData<T>,
}

impl<'a, T: Element, B: Buffer<T> + ?Sized> Filler<'a, T, B> {
    pub(crate) fn new(buffer: &'a mut B) -> Self {
        let partial = Vec::new();
        Self { buffer, swap: false, done: 0, partial, overflowed: false, element: PhantomData }
    }

    fn decode(&mut self, whole_elements: &[u8]) {
        let items = &mut self.buffer.as_mut()[self.done..];
        for (item, mut bytes) in items.iter_mut().zip(whole_elements.chunks_exact(T::WIRE_SIZE)) {
            match T::read_from(&mut bytes, self.swap) {
                Some(value) => *item = value,
                None => self.overflowed = true,
            }
        }
        self.done += whole_elements.len() / T::WIRE_SIZE;
    }
}

impl<T: Element, B: Buffer<T> + ?Sized> Target for Filler<'_, T, B> {
    fn open(&mut self, shape: Shape) -> Result<(), String> {
        self.swap = shape.big_endian != BIG_ENDIAN && T::WIRE_SIZE > 1;
        let size = T::WIRE_SIZE as u64;
        let count =
            usize::try_from(shape.length / size).ok().filter(|_| shape.length.is_multiple_of(size));
        match count {
            Some(count) if self.buffer.fit(count) => Ok(()),
            _ => Err(self.buffer.expectation()),
        }
    }

    fn write(&mut self, mut bytes: &[u8]) {
        if let Some(space) = self.space() {
            space[..bytes.len()].copy_from_slice(bytes);
            return self.filled(bytes.len());
        }
        if !self.partial.is_empty() {
            let (end, rest) = bytes.split_at(bytes.len().min(T::WIRE_SIZE - self.partial.len()));
            self.partial.extend_from_slice(end);
            if self.partial.len() < T::WIRE_SIZE {
                return;
            }
            let element = std::mem::take(&mut self.partial);
            self.decode(&element);
            bytes = rest;
        }
        let (whole, start) = bytes.split_at(bytes.len() - bytes.len() % T::WIRE_SIZE);
        self.decode(whole);
        self.partial.extend_from_slice(start);
    }

    fn space(&mut self) -> Option<&mut [u8]> {
        let memory = T::wire_bytes_mut(self.buffer.as_mut()).filter(|_| !self.swap)?;
        Some(&mut memory[self.done..])
    }

    fn filled(&mut self, count: usize) {
        self.done += count;
    }

    fn close(&mut self) -> Result<(), String> {
        match self.overflowed {
            true => Err(format!("sizes that fit in {} bits", usize::BITS)),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Mixed = (u8, [f64; 2], bool, usize);

    fn fill<T: Element>(shape: Shape, pieces: impl Iterator<Item = Vec<u8>>) -> Vec<T> {
        let mut received = Vec::new();
        let mut filler = Filler::new(&mut received);
        filler.open(shape).unwrap();
        pieces.for_each(|piece| filler.write(&piece));
        filler.close().unwrap();
        received
    }

    #[test]
    fn elements_survive_being_cut_anywhere() {
        let items: Vec<Mixed> = (0..9).map(|i| (i, [0.1, -f64::from(i)], i > 4, 77)).collect();
        let shape = items.shape();
        for step in 1..60 {
            let cuts = (0..shape.length).step_by(step);
            let ranges = cuts.map(|start| start..shape.length.min(start + step as u64));
            let pieces = ranges.map(|range| items.bytes(range, &mut Vec::new()).to_vec());
            assert_eq!(fill::<Mixed>(shape, pieces), items);
        }
    }

    #[test]
    fn either_byte_order_reads_the_same() {
        let big = [0x0102_u16.to_be_bytes().to_vec(), 1.5_f32.to_be_bytes().to_vec()];
        let little = [0x0102_u16.to_le_bytes().to_vec(), 1.5_f32.to_le_bytes().to_vec()];
        for (big_endian, pieces) in [(true, big), (false, little)] {
            let shape = Shape { element: <(u16, f32)>::CODE, length: 6, big_endian };
            assert_eq!(fill::<(u16, f32)>(shape, pieces.into_iter()), [(0x0102, 1.5)]);
        }
    }

    #[test]
    fn an_absurd_length_is_refused_before_allocating() {
        let shape = Shape { element: u64::CODE, length: 1 << 62, big_endian: BIG_ENDIAN };
        let expected = Filler::new(&mut Vec::<u64>::new()).open(shape).unwrap_err();
        assert_eq!(expected, "no more u64 than it can allocate");
    }
}
