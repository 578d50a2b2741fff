//! Frames, and the decoder that cuts a byte stream into them.
//!
//! A frame is an 88-byte header and up to [`MAX_CHUNK`] bytes of one message's body. A longer
//! message goes on in further frames with the same `sequence`, and other frames may come between
//! them, so a heartbeat or a steal never waits behind a large message.
//!
//! | bytes | field, little-endian |
//! |---|---|
//! | 0–4 | version, class, flags, operation, operator |
//! | 8–15 | bytes in this frame; the sender's sequence number for the message |
//! | 16–31 | context; tag |
//! | 32–47 | type code; bytes in the whole message |
//! | 48–63 | the call's count; its argument |
//! | 64–87 | three digests of the partitions that were made before the call |

use byteorder::{ByteOrder, LittleEndian as Order};
use serde::{Deserialize, Serialize};

use super::{
    Call, Operation, OperatorCode, PROTOCOL_VERSION, PartitionDigest, PartitionDigests, Shape,
    TypeCode,
};

pub(crate) const HEADER_LEN: usize = 88;
pub(crate) const MAX_CHUNK: usize = 256 << 10;

const FIRST: u8 = 1;
const BIG_ENDIAN_BODY: u8 = 2;
const HAS_COUNT: u8 = 4;
const HAS_ARGUMENT: u8 = 8;

/// Kinds of traffic. They never match each other's receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Class {
    /// Between endpoints, about the job itself.
    #[default]
    Control,
    /// The user's own.
    Message,
    /// Part of a collective call, and sure to be received if the ranks agree.
    Collective,
    /// Part of a stealing loop, and of no use once that has ended.
    Steal,
}

/// What a receive matches on, besides the sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) class: Class,
    /// The group.
    pub(crate) context: u64,
    /// The user's tag, or the number of the collective call.
    pub(crate) tag: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) key: Key,
    pub(crate) sequence: u32,
    pub(crate) is_first: bool,
    /// How many bytes of the body follow this header.
    pub(crate) chunk: u32,
    /// Outside collectives only `element` is set.
    pub(crate) call: Call,
    pub(crate) length: u64,
    pub(crate) big_endian: bool,
}

/// What is wrong with a peer's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub(crate) &'static str);

impl Header {
    pub(crate) fn shape(&self) -> Shape {
        Shape { element: self.call.element, length: self.length, big_endian: self.big_endian }
    }

    #[inline]
    pub(crate) fn encode(&self) -> [u8; HEADER_LEN] {
        let Self { key, call, .. } = self;
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        let flags = flag(self.is_first, FIRST)
            | flag(self.big_endian, BIG_ENDIAN_BODY)
            | flag(call.count.is_some(), HAS_COUNT)
            | flag(call.argument.is_some(), HAS_ARGUMENT);
        let (count, argument) = (call.count.unwrap_or(0), call.argument.unwrap_or(0));
        let mut bytes = [0; HEADER_LEN];
        let (operation, operator) = (call.operation as u8, call.operator as u8);
        bytes[..5].copy_from_slice(&[
            PROTOCOL_VERSION,
            key.class as u8,
            flags,
            operation,
            operator,
        ]);
        Order::write_u32_into(&[self.chunk, self.sequence], &mut bytes[8..16]);
        let words = [key.context, key.tag, call.element.0, self.length, count, argument];
        Order::write_u64_into(&words, &mut bytes[16..64]);
        let digests = call.partitions.0.map(|PartitionDigest { line, origin, cuts }| {
            u64::from(line) | u64::from(origin) << 16 | u64::from(cuts) << 32
        });
        Order::write_u64_into(&digests, &mut bytes[64..]);
        bytes
    }

    #[inline]
    fn decode(bytes: &[u8; HEADER_LEN]) -> Result<Self, Malformed> {
        Self::decode_up_to(bytes, MAX_CHUNK)
    }

    /// Reads a header whose chunk may have `longest` bytes.
    #[inline]
    pub(crate) fn decode_up_to(
        bytes: &[u8; HEADER_LEN],
        longest: usize,
    ) -> Result<Self, Malformed> {
        let [version, class, flags, operation, operator, ..] = *bytes;
        let word = |index: usize| Order::read_u64(&bytes[8 * index..]);
        let (chunk, length) = (Order::read_u32(&bytes[8..]), word(5));
        if version != PROTOCOL_VERSION {
            return Err(Malformed("a frame of another protocol version"));
        }
        if u64::from(chunk) > length.min(longest as u64) {
            return Err(Malformed("a frame that is too long"));
        }
        let unknown = Malformed("a frame of an unknown kind");
        let classes = [Class::Control, Class::Message, Class::Collective, Class::Steal];
        let class = *classes.get(usize::from(class)).ok_or(unknown)?;
        Ok(Self {
            key: Key { class, context: word(2), tag: word(3) },
            sequence: Order::read_u32(&bytes[12..]),
            is_first: flags & FIRST != 0,
            chunk,
            call: Call {
                operation: Operation::from_byte(operation).ok_or(unknown)?,
                operator: OperatorCode::from_byte(operator).ok_or(unknown)?,
                element: TypeCode(word(4)),
                count: (flags & HAS_COUNT != 0).then(|| word(6)),
                argument: (flags & HAS_ARGUMENT != 0).then(|| word(7)),
                partitions: PartitionDigests([8, 9, 10].map(word).map(|digest| PartitionDigest {
                    line: digest as u16,
                    origin: (digest >> 16) as u16,
                    cuts: (digest >> 32) as u32,
                })),
            },
            length,
            big_endian: flags & BIG_ENDIAN_BODY != 0,
        })
    }
}

/// Takes the frames of one or more peers, in pieces.
pub(crate) trait FrameSink {
    /// A frame starts. `body` is as much of its chunk as came with the header.
    fn begin(&mut self, peer: usize, header: &Header, body: &[u8]) -> Result<(), Malformed>;

    /// More of the frame that `peer` began last.
    fn extend(&mut self, peer: usize, body: &[u8]);
}

/// Cuts one peer's stream into frames. It holds no more than a header.
#[derive(Default)]
pub(crate) struct Decoder {
    partial_header: Vec<u8>,
    body_left: usize,
}

impl Decoder {
    pub(crate) fn feed(
        &mut self,
        peer: usize,
        mut bytes: &[u8],
        sink: &mut (impl FrameSink + ?Sized),
    ) -> Result<(), Malformed> {
        if self.body_left > 0 && !bytes.is_empty() {
            sink.extend(peer, self.take_body(&mut bytes));
        }
        while let Some(header) = self.take_header(&mut bytes) {
            let header = header?;
            self.body_left = header.chunk as usize;
            sink.begin(peer, &header, self.take_body(&mut bytes))?;
        }
        Ok(())
    }

    /// How many bytes the current frame still lacks.
    pub(crate) fn body_left(&self) -> usize {
        self.body_left
    }

    /// Counts body bytes that went straight to their receiver.
    pub(crate) fn skip_body(&mut self, count: usize) {
        self.body_left -= count;
    }

    #[inline]
    fn take_body<'a>(&mut self, bytes: &mut &'a [u8]) -> &'a [u8] {
        let (body, rest) = bytes.split_at(self.body_left.min(bytes.len()));
        self.body_left -= body.len();
        *bytes = rest;
        body
    }

    #[inline]
    fn take_header(&mut self, bytes: &mut &[u8]) -> Option<Result<Header, Malformed>> {
        let (piece, rest) = bytes.split_at(bytes.len().min(HEADER_LEN - self.partial_header.len()));
        *bytes = rest;
        if let Some(whole) = piece.first_chunk() {
            return Some(Header::decode(whole));
        }
        self.partial_header.extend_from_slice(piece);
        let header = Header::decode(self.partial_header.first_chunk()?);
        self.partial_header.clear();
        Some(header)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    type Frames = Vec<(Header, Vec<u8>)>;

    impl FrameSink for Frames {
        fn begin(&mut self, _: usize, header: &Header, body: &[u8]) -> Result<(), Malformed> {
            self.push((*header, body.to_vec()));
            Ok(())
        }

        fn extend(&mut self, _: usize, body: &[u8]) {
            self.last_mut().unwrap().1.extend_from_slice(body);
        }
    }

    fn frame() -> impl Strategy<Value = (Header, Vec<u8>)> {
        let fields = any::<(u64, u64, u32, bool, bool, u64, Option<u64>, Option<u64>)>();
        (fields, prop::collection::vec(any::<u8>(), 0..200)).prop_map(|(fields, body)| {
            let (context, tag, sequence, is_first, big_endian, code, count, argument) = fields;
            let call = Call { count, argument, ..Call::new(Operation::Scan, TypeCode(code)) };
            let key = Key { class: Class::Collective, context, tag };
            let (chunk, length) = (body.len() as u32, code | 1 << 40);
            (Header { key, sequence, is_first, chunk, call, length, big_endian }, body)
        })
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn frames_survive_any_cuts(frames in prop::collection::vec(frame(), 0..6), step in 1..300_usize) {
            let stream: Vec<u8> =
                frames.iter().flat_map(|(header, body)| [&header.encode()[..], body].concat()).collect();
            let (mut decoder, mut decoded) = (Decoder::default(), Frames::new());
            for piece in stream.chunks(step) {
                decoder.feed(0, piece, &mut decoded).unwrap();
            }
            prop_assert_eq!(decoded, frames);
        }
    }

    #[test]
    fn a_chunk_past_its_limits_is_refused() {
        for (chunk, length) in [(9, 8), (MAX_CHUNK as u32 + 1, u64::MAX)] {
            let bytes = Header { chunk, length, ..Header::default() }.encode();
            let outcome = Decoder::default().feed(0, &bytes, &mut Frames::new());
            assert_eq!(outcome, Err(Malformed("a frame that is too long")));
        }
    }
}
