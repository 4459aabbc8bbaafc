//! Reads the keys of one mapping, and explains those that do not belong.

use std::sync::LazyLock;

use super::values::{self, Read};
use crate::model::text::{nearest, quoted};
use crate::policy::spec::{
    BanSpec, Descriptors, FileSpec, HeaderNames, KeySpec, LimitSpec, Named, NodeSpec, Places,
    ReplacesSpec,
};
use crate::policy::yaml::{Kind, Yaml};
use crate::policy::{Diagnostics, Position};

/// envoyproxy/ratelimit accepts these at any level, and ignores them where they mean nothing.
const UPSTREAM_KEYS: [&str; 16] = [
    "domain",
    "descriptors",
    "key",
    "value",
    "rate_limit",
    "shadow_mode",
    "quota_mode",
    "detailed_metric",
    "value_to_metric",
    "share_threshold",
    "metadata",
    "unit",
    "requests_per_unit",
    "unlimited",
    "name",
    "replaces",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    Limit,
    Descriptor,
    File,
    Replaced,
    Ban,
    Headers,
    Key,
}

impl Section {
    /// Those that a stray key may have been meant for.
    const USUAL: [Self; 4] = [Self::Descriptor, Self::Limit, Self::File, Self::Replaced];

    fn keys(self) -> impl Iterator<Item = &'static str> {
        fn keys_of<T: schemars::JsonSchema>() -> Vec<String> {
            let schema = schemars::schema_for!(T);
            schema
                .get("properties")
                .and_then(|keys| keys.as_object())
                .into_iter()
                .flat_map(|keys| keys.keys().cloned())
                .collect()
        }
        static KEYS: LazyLock<[Vec<String>; 7]> = LazyLock::new(|| {
            [
                keys_of::<LimitSpec>(),
                keys_of::<NodeSpec>(),
                keys_of::<FileSpec>(),
                keys_of::<ReplacesSpec>(),
                keys_of::<BanSpec>(),
                keys_of::<HeaderNames>(),
                keys_of::<KeySpec>(),
            ]
        });
        KEYS[self as usize].iter().map(String::as_str)
    }

    fn place(self) -> &'static str {
        [
            "inside `rate_limit`",
            "beside `key`",
            "at the top of the file",
            "inside `replaces`",
            "inside `ban`",
            "inside `headers`",
            "inside `keys`",
        ][self as usize]
    }

    fn example(self) -> &'static str {
        [
            "{unit: minute, requests_per_unit: 60}",
            "- key: NAME",
            "domain: NAME",
            "- name: NAME",
            "{after: 3, for: [1m, 15m]}",
            "{remaining: x-ratelimit-remaining-tokens}",
            "{from: \"header:x-api-key\"}",
        ][self as usize]
    }
}

pub(super) struct Fields<'d> {
    unread: Vec<(Yaml, Yaml)>,
    section: Section,
    places: Places,
    diagnostics: &'d mut Diagnostics,
}

impl<'d> Fields<'d> {
    pub(super) fn new(
        yaml: &Yaml,
        section: Section,
        diagnostics: &'d mut Diagnostics,
    ) -> Option<Self> {
        if yaml.kind != Kind::Map {
            let list = section == Section::Limit && yaml.kind == Kind::List;
            let fix = format!("write it like `{}`", section.example());
            let fix = if list {
                "several limits go under `rate_limits`"
            } else {
                &fix
            };
            diagnostics.error(
                yaml.at,
                format!("expected a mapping, but found {}", values::describe(yaml)),
                fix,
            );
            return None;
        }
        let pairs: Vec<_> = yaml.pairs().collect();
        let places = Places {
            start: yaml.at,
            keys: Vec::with_capacity(pairs.len()),
        };
        Some(Self {
            unread: pairs,
            section,
            places,
            diagnostics,
        })
    }

    /// A null value counts as an absent key, except where that would widen a rule to every value.
    fn take(&mut self, key: &'static str) -> Option<Yaml> {
        let index = self
            .unread
            .iter()
            .position(|(written, _)| written.text() == Some(key))?;
        let (written, value) = self.unread.swap_remove(index);
        if value.kind == Kind::Null && !matches!(key, "cidr" | "regex") {
            return None;
        }
        self.places.keys.push((key, written.at));
        Some(value)
    }

    pub(super) fn value<T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&Yaml) -> Read<T>,
    ) -> Option<T> {
        let yaml = &self.take(key)?;
        values::read_or_report(key, yaml, read, self.diagnostics)
    }

    pub(super) fn count(&mut self, key: &'static str) -> Option<u64> {
        let (count, octal) = self.value(key, |yaml| {
            Ok((
                values::count(yaml)?,
                yaml.text().is_some_and(values::is_octal),
            ))
        })?;
        if octal && count > 7 {
            let message =
                format!("`{key}` has a leading zero, which makes it octal: it means {count}");
            self.diagnostics
                .warn(self.places.of(key), message, "remove the zero");
        }
        Some(count)
    }

    pub(crate) fn section<T>(
        &mut self,
        key: &'static str,
        read: fn(&Yaml, &mut Diagnostics) -> Option<T>,
    ) -> Option<T> {
        read(&self.take(key)?, self.diagnostics)
    }

    pub(crate) fn list<T>(
        &mut self,
        key: &'static str,
        read: fn(&Yaml, &mut Diagnostics) -> Option<T>,
    ) -> Option<Vec<T>> {
        let items = self.take_list(key)?.items();
        Some(
            items
                .filter_map(|item| read(&item, self.diagnostics))
                .collect(),
        )
    }

    /// Reads a mapping whose keys the author chooses.
    pub(super) fn named<T>(
        &mut self,
        key: &'static str,
        read: fn(&Yaml, &mut Diagnostics) -> Option<T>,
    ) -> Vec<Named<T>> {
        let Some(yaml) = self.take(key) else {
            return Vec::new();
        };
        if yaml.kind != Kind::Map {
            let message = format!(
                "`{key}` must be a mapping, but is {}",
                values::describe(&yaml)
            );
            self.diagnostics
                .error(yaml.at, message, "write each as `NAME: ...`");
            return Vec::new();
        }
        let item = |(name, value): (Yaml, Yaml)| {
            Some(Named {
                name: name.text().unwrap_or_default().to_owned(),
                at: name.at,
                spec: read(&value, self.diagnostics)?,
            })
        };
        yaml.pairs().filter_map(item).collect()
    }

    pub(crate) fn descriptors(
        &mut self,
        read: fn(&Yaml, &mut Diagnostics) -> Option<NodeSpec>,
    ) -> Descriptors {
        let mut items = self.take_list("descriptors").unwrap_or_default().items();
        Descriptors::read_by(move |diagnostics| items.find_map(|item| read(&item, diagnostics)))
    }

    fn take_list(&mut self, key: &'static str) -> Option<Yaml> {
        let yaml = self.take(key)?;
        if yaml.kind != Kind::List {
            let message = format!("`{key}` must be a list, but is {}", values::describe(&yaml));
            self.diagnostics
                .error(yaml.at, message, "start each item with `- `");
            return None;
        }
        Some(yaml)
    }

    /// Reports the keys that nothing has read.
    pub(super) fn finish(mut self) -> Places {
        for (key, _) in std::mem::take(&mut self.unread) {
            self.report_stray(key.text().unwrap_or_default(), key.at);
        }
        self.places
    }

    fn report_stray(&mut self, written: &str, at: Position) {
        let sections = || std::iter::once(self.section).chain(Section::USUAL);
        let meant = nearest(written, sections().flat_map(Section::keys));
        let home = sections().find(|section| section.keys().any(|key| Some(key) == meant));
        let unknown = || format!("unknown key {}", quoted(written));
        let Some((meant, home)) = meant.zip(home) else {
            let keys = self.section.keys().collect::<Vec<_>>().join(", ");
            return self.diagnostics.error(
                at,
                unknown(),
                format!("remove it; the keys here are {keys}"),
            );
        };
        if home == self.section {
            // Its absence needs no second report.
            self.places.keys.push((meant, at));
            return self
                .diagnostics
                .error(at, unknown(), format!("did you mean `{meant}`?"));
        }
        let place = home.place();
        if meant != written {
            self.diagnostics
                .error(at, unknown(), format!("did you mean `{meant}`, {place}?"));
        } else if UPSTREAM_KEYS.contains(&meant) {
            self.diagnostics.warn(
                at,
                format!("`{meant}` has no effect here"),
                format!("move it {place}"),
            );
        } else {
            self.diagnostics.error(
                at,
                format!("`{meant}` does not belong here"),
                format!("move it {place}"),
            );
        }
    }
}
