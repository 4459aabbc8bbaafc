//! One replay, from its logs to its findings.

use anyhow::{Result, anyhow};

use super::findings::Findings;
use super::options::Options;
use super::tally::Tally;
use crate::grants::find_domain;
use crate::policy::Policy;
use crate::simulator::log::{Event, LogOptions, Mapping, read_in_order};

pub(crate) fn replay(
    policy: &Policy,
    logs: &LogOptions,
    options: &Options,
    tell: impl FnMut(Event),
) -> Result<Findings> {
    let domain = find_domain(policy, options.domain.as_deref())
        .map_err(|reason| anyhow!("--domain: {reason}"))?;
    let mapping = Mapping::new(policy, domain, logs)?;
    let (tally, summary) = read_in_order(
        &mapping,
        logs,
        || Tally::new(policy, domain, &mapping),
        tell,
    )?;
    Ok(tally.finish(summary, options))
}
