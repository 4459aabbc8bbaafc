//! The smallest part of a request.

use bytes::Bytes;

/// One key and value of a descriptor. Either may hold any bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

impl Entry {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self {
            key: Bytes::copy_from_slice(key.as_ref()),
            value: Bytes::copy_from_slice(value.as_ref()),
        }
    }

    /// Reads `tenant=acme user=Ann Lee`. A word without `=` belongs to the value before it, and so does
    /// one that only ends with that, as base64 may.
    pub(crate) fn read_all(text: &str) -> Option<Vec<Self>> {
        let mut pairs: Vec<(&str, String)> = Vec::new();
        for word in text.trim().split(' ') {
            let starts_an_entry =
                |(_, value): &(&str, &str)| pairs.is_empty() || !value.trim_matches('=').is_empty();
            match word.split_once('=').filter(starts_an_entry) {
                Some((key, value)) => pairs.push((key, value.to_owned())),
                None => pairs.last_mut()?.1 += &format!(" {word}"),
            }
        }
        Some(
            pairs
                .iter()
                .map(|(key, value)| Self::new(key, value.trim_end()))
                .collect(),
        )
    }
}
