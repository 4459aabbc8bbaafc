//! How a log is to be read and reported on.

use jiff::tz::TimeZone;

use super::descriptor_fields::DescriptorFields;
use crate::algorithm::Period;
use crate::model::files::time::TimeFormat;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "replay")]
pub(crate) struct Options {
    /// The policy's domain, if it has several
    #[arg(long)]
    pub domain: Option<String>,
    /// A descriptor that each line sends; may be repeated [default: the policy's keys, from fields
    /// of the same name]
    ///
    /// Each entry is KEY=FIELD, or KEY for a field of that name, or KEY:=VALUE for a constant.
    #[arg(long = "descriptor", value_name = "KEY=FIELD,...")]
    pub descriptors: Vec<DescriptorFields>,
    /// The field with each request's cost [default: 1]
    #[arg(long, value_name = "FIELD")]
    pub cost: Option<String>,
    /// The field with the time [default: timestamp, start_time, datetime, time, ts or date]
    #[arg(long, value_name = "FIELD")]
    pub time: Option<String>,
    /// For times that could be read two ways: seconds, milliseconds, or a pattern such as '%d/%m/%Y
    /// %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
    /// The zone of times that name none
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = TimeZone::get)]
    pub time_zone: TimeZone,
    /// How far out of order a line may be
    #[arg(long, value_name = "PERIOD", default_value = "1m")]
    pub reorder: Period,
    /// How many of its most refused callers to list for each rule
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    pub top: usize,
    /// Show descriptor values whole; they may be credentials
    #[arg(long)]
    pub reveal: bool,
}
