//! A [`Header`] is Envoy's `HeaderValue` on the wire, so that a response need not copy it.

use bytes::{Buf, BufMut};
use compact_str::CompactString;
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::api::Header;

const KEY: u32 = 1;
const VALUE: u32 = 2;

impl Header {
    fn fields(&self) -> [(u32, &CompactString); 2] {
        [(KEY, &self.key), (VALUE, &self.value)]
    }
}

impl Message for Header {
    fn encode_raw(&self, out: &mut impl BufMut) {
        for (tag, text) in self.fields() {
            encoding::encode_key(tag, WireType::LengthDelimited, out);
            encoding::encode_varint(text.len() as u64, out);
            out.put_slice(text.as_bytes());
        }
    }

    fn encoded_len(&self) -> usize {
        let length = |(tag, text): (u32, &CompactString)| {
            encoding::key_len(tag) + prost::length_delimiter_len(text.len()) + text.len()
        };
        self.fields().into_iter().map(length).sum()
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let field = match tag {
            KEY => &mut self.key,
            VALUE => &mut self.value,
            _ => return encoding::skip_field(wire_type, tag, input, context),
        };
        let mut text = String::new();
        encoding::string::merge(wire_type, &mut text, input, context)?;
        *field = text.into();
        Ok(())
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
