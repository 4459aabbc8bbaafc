//! The argument of `--descriptor`.

use std::str::FromStr;

use bytes::Bytes;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Field(String),
    Constant(Bytes),
}

/// The keys of one descriptor, and where the value of each comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DescriptorFields(pub(super) Vec<(Bytes, Source)>);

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
