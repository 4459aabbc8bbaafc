//! From log files to requests, in order of time.
//!
//! `container` unwraps a line, a `format` splits it into a `row`, and the `field`s that the `mapping`
//! wants make a `record` of it. `read` puts the records of all files in order.

mod container;
mod csv_header;
mod descriptor_fields;
mod field;
mod file;
mod format;
mod json;
mod lacks;
mod layout;
mod mapping;
mod message;
mod options;
mod presets;
mod read;
mod record;
mod reorder;
mod row;
mod spool;
mod summary;
mod template;
mod time_field;

pub(crate) use descriptor_fields::{DescriptorFields, Source};
pub(crate) use field::usual_source;
pub(crate) use mapping::Mapping;
pub(crate) use options::LogOptions;
pub(crate) use read::{Consumer, Event, read_in_order};
pub(crate) use record::{Place, Record};
pub(crate) use summary::{LineName, Summary};
