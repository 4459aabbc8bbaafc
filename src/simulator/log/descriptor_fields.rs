//! The argument of `--descriptor`.

use std::str::FromStr;

use bytes::Bytes;

use crate::model::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Field(String),
    Constant(Bytes),
}

/// The keys of one descriptor, and where the value of each comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DescriptorFields(pub(crate) Vec<(Bytes, Source)>);

impl DescriptorFields {
    pub(super) fn keys(&self) -> impl Iterator<Item = &Bytes> {
        self.0.iter().map(|(key, _)| key)
    }

    pub(super) fn quoted_keys(&self) -> String {
        quoted(
            self.keys()
                .map(|key| &key[..])
                .collect::<Vec<_>>()
                .join(&b','),
        )
    }
}

impl FromStr for DescriptorFields {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entry = |entry: &str| {
            let (key, source) = entry.split_once('=').unwrap_or((entry, entry));
            let (key, source) = match (key.trim(), source.trim()) {
                ("" | ":", _) | (_, "") => {
                    return Err("write each entry as KEY=FIELD, KEY or KEY:=VALUE");
                }
                (key, source) => match key.strip_suffix(':') {
                    Some(key) => (key, Source::Constant(source.to_owned().into())),
                    None => (key, Source::Field(source.to_owned())),
                },
            };
            Ok((key.to_owned().into(), source))
        };
        text.split(',')
            .map(entry)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}
