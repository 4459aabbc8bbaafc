//! Where one file has the fields that are wanted.

use std::borrow::Cow;

use super::field::{Field, Shape};
use super::format::Format;
use super::row::Row;

pub(super) struct Layout<'a> {
    fields: &'a [Field],
    /// For each field, the columns that may have it. Only in JSON, whose lines differ, are there several.
    columns: Vec<Vec<(usize, Shape)>>,
    /// How many columns the row had. Lines of JSON may bring further ones.
    pub width: usize,
    method: Option<usize>,
    request_line: Option<usize>,
    level: Option<usize>,
    caddys_logger: Option<usize>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(fields: &'a [Field], row: &Row, format: &Format) -> Self {
        let most_columns = if matches!(format, Format::Json(..)) {
            usize::MAX
        } else {
            1
        };
        let locate = |field: &Field| {
            let columns = field.names.iter().filter_map(|name| row.find(&[name]));
            let with_shape = |column| (column, field.shape_of(row.name(column)));
            columns.map(with_shape).take(most_columns).collect()
        };
        // Only a proxy's log, which no CSV is, has lines that stand for no request.
        let find = |names: &[&str]| row.find(names).filter(|_| format.is_of_a_proxy());
        Self {
            fields,
            columns: fields.iter().map(locate).collect(),
            width: row.width(),
            method: find(&["method", "request_method"]),
            request_line: find(&["remote_addr", "client_and_port"]).and(find(&["request"])),
            level: find(&["level"]),
            caddys_logger: find(&["request.uri"]).and(find(&["logger"])),
        }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        let of_fields = self.columns.iter().flatten().map(|(column, _)| *column);
        let others = [
            self.method,
            self.request_line,
            self.level,
            self.caddys_logger,
        ];
        of_fields.chain(others.into_iter().flatten())
    }

    /// The one that is preferred.
    pub(super) fn column(&self, field: usize) -> Option<usize> {
        self.columns[field].first().map(|(column, _)| *column)
    }

    fn cell<'r>(&self, field: usize, row: &'r Row) -> Option<(&'r [u8], Shape)> {
        let (column, shape) = self.columns[field]
            .iter()
            .find(|(column, _)| row.has(*column))?;
        let cell = row.cell(Some(*column));
        (!cell.is_empty()).then_some((cell, *shape))
    }

    /// It is empty if the line has none.
    pub(super) fn value<'r>(
        &self,
        field: usize,
        row: &'r Row,
        trusted_hops: usize,
    ) -> Result<Cow<'r, [u8]>, String> {
        match self.cell(field, row) {
            Some((cell, shape)) => self.fields[field].read(cell, shape, trusted_hops),
            None => Ok(Cow::default()),
        }
    }

    /// Proxies also log their own messages, TCP connections, and connections that sent no request.
    pub(super) fn is_a_request(&self, row: &Row) -> bool {
        let has = |column: Option<usize>| column.is_some_and(|column| row.has(column));
        let logger = row.cell(self.caddys_logger);
        if logger.starts_with(b"http.") {
            // Caddy repeats a request in the message about its error.
            return logger.starts_with(b"http.log.access");
        }
        if has(self.method) {
            return !row.cell(self.method).is_empty();
        }
        if has(self.request_line) {
            let line = row.cell(self.request_line);
            return line.contains(&b' ') && line[0].is_ascii_alphabetic();
        }
        let has_a_value = (0..self.fields.len()).any(|field| self.cell(field, row).is_some());
        has_a_value || row.cell(self.level).is_empty()
    }
}
