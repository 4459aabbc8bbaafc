//! Whom an operator means, by the policy in force.

use std::net::IpAddr;

use super::caller::Caller;
use crate::model::Entry;
use crate::model::text::{choices, quoted};
use crate::policy::{Domain, Node, Policy, parse_range};

const MOST_ENTRIES: usize = 32;

#[derive(Clone, Debug)]
pub enum Who {
    /// The domain may be left out if the policy has only one.
    Entries {
        domain: Option<String>,
        entries: Vec<Entry>,
    },
    /// One that the service has named before, and whose values the operator need not know.
    Named(Caller),
}

pub(crate) struct Subject<'p> {
    pub domain: &'p Domain,
    /// Whose counters these are, which is whom a plan or a count is for. The error says why nobody's.
    pub counted: Result<Caller, String>,
    /// The rule of that caller. One that was named may have left the policy since.
    pub node: Option<&'p Node>,
    /// Whom a block or an allow is for.
    pub covered: Caller,
}

impl Who {
    /// Refuses values that are surely not meant as they are written, since a grant to them would do nothing.
    pub(super) fn check(&self) -> Result<(), String> {
        let Self::Entries { entries, .. } = self else {
            return Ok(());
        };
        for Entry { key, value } in entries {
            let value = String::from_utf8_lossy(value);
            let is_a_fingerprint = value.len() == 9
                && value
                    .strip_prefix('#')
                    .is_some_and(|digits| u32::from_str_radix(digits, 16).is_ok());
            let is_meant_as_a_range = value.split_once('/').is_some_and(|(address, prefix)| {
                address.parse::<IpAddr>().is_ok() && prefix.parse::<u32>().is_ok()
            });
            let fault = if is_a_fingerprint {
                "a fingerprint; give the value itself, or find the caller in the console, or keep an export's `id`"
            } else if is_meant_as_a_range && parse_range(&value).is_none() {
                "a range whose prefix is too long"
            } else if value.contains("E+") && value.replace(',', ".").parse::<f64>().is_ok() {
                "a number as a spreadsheet shortens it; format that column as text"
            } else {
                continue;
            };
            return Err(format!("the value of {} is {fault}", quoted(key)));
        }
        Ok(())
    }

    pub(crate) fn find<'p>(&self, policy: &'p Policy) -> Result<Subject<'p>, String> {
        let (domain, entries) = match self {
            Self::Entries { domain, entries } => (find_domain(policy, domain.as_deref())?, entries),
            Self::Named(caller) => {
                let has_no_rule = || "it was named for a block, an allow or an override".to_owned();
                return Ok(Subject {
                    domain: find_domain(policy, Some(&caller.domain))?,
                    counted: (caller.node != 0)
                        .then(|| caller.clone())
                        .ok_or_else(has_no_rule),
                    node: policy.node_with_id(caller.node),
                    covered: caller.clone(),
                });
            }
        };
        if !(1..=MOST_ENTRIES).contains(&entries.len()) {
            return Err(format!(
                "a caller has 1 to {MOST_ENTRIES} entries, each a key and a value"
            ));
        }
        let entries = &domain.keys.respell_all(entries);
        let path = policy.walk(domain, entries);
        let node = path.end().filter(|node| node.has_limits() && !node.exempt);
        let counted = match node {
            Some(_) => Ok(Caller::of_path(&path)),
            None => Err(path
                .stop()
                .map_or_else(|| "it is exempt".to_owned(), |stop| stop.to_string())),
        };
        Ok(Subject {
            domain,
            counted,
            node,
            covered: Caller::of_ranges(domain, entries),
        })
    }
}

impl Subject<'_> {
    /// The one caller, or the two where counters and blocks tell callers apart differently.
    pub(crate) fn callers(&self) -> impl Iterator<Item = &Caller> {
        let counted = self.counted.as_ref().ok();
        let is_another = counted.is_none_or(|counted| counted.id() != self.covered.id());
        counted
            .into_iter()
            .chain(is_another.then_some(&self.covered))
    }

    pub(crate) fn caller(&self) -> &Caller {
        self.counted.as_ref().unwrap_or(&self.covered)
    }
}

pub(crate) fn find_domain<'p>(
    policy: &'p Policy,
    name: Option<&str>,
) -> Result<&'p Domain, String> {
    let names = policy.domains().iter().map(|domain| &*domain.name);
    match (name, policy.domains()) {
        (None, [only]) => Ok(only),
        (None, _) => Err(format!("no domain is named; {}", choices("", names))),
        (Some(name), _) => policy.domain(name.as_bytes()).ok_or_else(|| {
            format!(
                "the policy has no domain {}; {}",
                quoted(name),
                choices(name, names)
            )
        }),
    }
}
