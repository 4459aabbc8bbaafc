//! Where one file has the fields that are wanted.

use std::borrow::Cow;

use super::field::{Field, Shape};
use super::row::Row;

pub(super) struct Layout<'a> {
    fields: &'a [Field],
    /// For each field, its column if there is one.
    columns: Vec<Option<(usize, Shape)>>,
    /// How many columns the row had. Lines of JSON may bring further ones.
    pub width: usize,
    method: Option<usize>,
    method_is_in_a_request_line: bool,
    level: Option<usize>,
    logger: Option<usize>,
}

impl<'a> Layout<'a> {
    /// Only a proxy's log, which no CSV is, has lines that stand for no request.
    pub(super) fn new(fields: &'a [Field], row: &Row, is_of_a_proxy: bool) -> Self {
        let locate = |field: &Field| {
            let column = row.find(&field.names)?;
            Some((column, field.shape_of(row.name(column))))
        };
        let find = |names: &[&str]| row.find(names).filter(|_| is_of_a_proxy);
        let method = find(&["method", "request_method"]);
        Self {
            fields,
            columns: fields.iter().map(locate).collect(),
            width: row.width(),
            method: method.or(find(&["request"]).filter(|_| row.find(&["remote_addr"]).is_some())),
            method_is_in_a_request_line: method.is_none(),
            level: find(&["level"]),
            logger: find(&["logger"]),
        }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        let of_fields = self.columns.iter().flatten().map(|(column, _)| *column);
        of_fields.chain([self.method, self.level, self.logger].into_iter().flatten())
    }

    pub(super) fn column(&self, field: usize) -> Option<usize> {
        self.columns[field].map(|(column, _)| column)
    }

    /// It is empty if the line has none.
    pub(super) fn value<'r>(&self, field: usize, row: &'r Row) -> Result<Cow<'r, [u8]>, String> {
        match (self.columns[field], row.cell(self.column(field))) {
            (Some((_, shape)), cell @ [_, ..]) => self.fields[field].read(cell, shape),
            _ => Ok(Cow::default()),
        }
    }

    /// Proxies also log their own messages, TCP connections, and connections that sent no request.
    pub(super) fn is_a_request(&self, row: &Row) -> bool {
        let logger = row.cell(self.logger);
        if logger.starts_with(b"http.") {
            // Caddy repeats a request in the message about its error.
            return logger.starts_with(b"http.log.access");
        }
        if self.method.is_some_and(|column| row.has(column)) {
            let method = row.cell(self.method);
            let is_whole = !self.method_is_in_a_request_line || method.contains(&b' ');
            return is_whole && method.first().is_some_and(u8::is_ascii_alphabetic);
        }
        let has_a_value =
            (0..self.fields.len()).any(|field| !row.cell(self.column(field)).is_empty());
        has_a_value || row.cell(self.level).is_empty()
    }
}
