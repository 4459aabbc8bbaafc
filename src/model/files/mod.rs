//! Lines, rows and times, as people and their programs save them.

pub(crate) mod csv;
pub(crate) mod lines;
pub(crate) mod time;
