//! Makes a call's `:authority` one that h2 accepts.
//!
//! Envoy sends its cluster's name there, which under Istio is `outbound|8081||NAME`, and some gRPC
//! clients send a socket's path. h2 resets every call whose authority is not that of a URL.
//!
//! Penstock has no use for the authority, so such a value is replaced by as many zeros. HPACK
//! (RFC 7541) lets later calls refer to it in a table, whose entries leave by their size. Since the
//! length is kept, h2's table stays in step with the client's, and those calls need no change.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Buf;
use httlib_huffman::DecoderSpeed;
use http::uri::Authority;

/// The authority is among a block's first four fields, after at most two changes of table size.
const MOST_FIELDS: usize = 6;
/// The index of the name `:authority` in HPACK's static table.
const AUTHORITY_INDEX: usize = 1;
/// The field `:authority: 0`, in the form that stays out of the table.
const UNKEPT_AUTHORITY: [u8; 3] = [1, 1, b'0'];
/// This bit of a string's first byte says that it has the Huffman code.
const IS_CODED: u8 = 0x80;
/// `0` is five zero bits in that code. No character is shorter, so a replacement is never longer.
const BITS_PER_ZERO: usize = 5;

pub(super) struct Edit {
    pub replaced: Range<usize>,
    pub replacement: Vec<u8>,
}

/// `None` if the header block can stay as it is. What is malformed is left for h2 to refuse.
pub(super) fn edit(block: &[u8]) -> Option<Edit> {
    let mut rest = block;
    for _ in 0..MOST_FIELDS {
        // The leading bits give the field's kind, and the others begin a number.
        let name_index = match rest.first()?.leading_zeros() {
            0 => {
                let start = block.len() - rest.len();
                if integer(&mut rest, 7)? != AUTHORITY_INDEX {
                    continue;
                }
                // The static table has this name with an empty value.
                return Some(Edit {
                    replaced: start..start + 1,
                    replacement: UNKEPT_AUTHORITY.to_vec(),
                });
            }
            2 => {
                let _table_size = integer(&mut rest, 5)?;
                continue;
            }
            1 => integer(&mut rest, 6)?,
            _ => integer(&mut rest, 4)?,
        };
        let is_authority = match name_index {
            0 => Text::read(&mut rest)?.is(b":authority"),
            index => index == AUTHORITY_INDEX,
        };
        let start = block.len() - rest.len();
        let value = Text::read(&mut rest)?;
        if is_authority {
            let value = value.decode()?;
            return Authority::try_from(&*value).is_err().then(|| Edit {
                replaced: start..block.len() - rest.len(),
                replacement: zeros(value.len().max(1)),
            });
        }
    }
    None
}

/// Reads a number that starts in the low `bits` of the next byte.
fn integer(rest: &mut &[u8], bits: u32) -> Option<usize> {
    let largest = (1 << bits) - 1;
    let mut number = usize::from(rest.try_get_u8().ok()?) & largest;
    if number < largest {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = rest.try_get_u8().ok()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// A string as it was sent.
struct Text<'a> {
    is_coded: bool,
    bytes: &'a [u8],
}

impl<'a> Text<'a> {
    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let is_coded = rest.first()? & IS_CODED != 0;
        let length = integer(rest, 7)?;
        let bytes = rest.split_off(..length)?;
        Some(Self { is_coded, bytes })
    }

    fn is(self, name: &[u8]) -> bool {
        // Most other names are too long to be worth decoding.
        self.bytes.len() <= name.len() && self.decode().is_some_and(|decoded| decoded == name)
    }

    fn decode(self) -> Option<Cow<'a, [u8]>> {
        if !self.is_coded {
            return Some(self.bytes.into());
        }
        let mut decoded = Vec::with_capacity(2 * self.bytes.len());
        httlib_huffman::decode(self.bytes, &mut decoded, DecoderSpeed::FourBits).ok()?;
        Some(decoded.into())
    }
}

/// A string of so many zeros, in the Huffman code.
fn zeros(count: usize) -> Vec<u8> {
    let bits = BITS_PER_ZERO * count;
    let length = bits.div_ceil(8);
    let in_first_byte = u8::try_from(length).unwrap_or(u8::MAX).min(0x7f);
    let mut text = vec![IS_CODED | in_first_byte];
    if in_first_byte == 0x7f {
        // HPACK writes the rest of a number as protobuf writes a whole one.
        prost::encoding::encode_varint(length as u64 - 0x7f, &mut text);
    }
    text.resize(text.len() + length - 1, 0);
    // The last byte is padded with ones.
    text.push((1 << (8 * length - bits)) - 1);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_of_any_length_read_back() {
        for count in (1..300).chain([16_000]) {
            let written = zeros(count);
            let mut rest = &written[..];
            let text = Text::read(&mut rest).unwrap().decode().unwrap();
            assert_eq!((&*text, rest.len()), (&vec![b'0'; count][..], 0));
        }
    }

    #[test]
    fn no_bytes_cause_a_panic_or_an_edit_outside_the_block() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut edits = 0;
        for _ in 0..100_000 {
            let mut byte = || [rng.u8(..), rng.u8(..6), 0x41][rng.usize(..3)];
            let block: Vec<u8> = (0..12).map(|_| byte()).collect();
            if let Some(edit) = edit(&block) {
                assert!(edit.replaced.end <= block.len());
                assert!(edit.replacement.len() <= edit.replaced.len() + 2);
                edits += 1;
            }
        }
        assert!(edits > 100);
    }
}
