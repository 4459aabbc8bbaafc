//! Reports, written once and shown in any format. Whatever text they are given stays text.

mod html;
mod markdown;
mod report;

pub(crate) use html::{Html, THEME};
pub(crate) use markdown::Markdown;
pub(crate) use report::{Document, Report};
