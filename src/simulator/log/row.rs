//! One line, split into named columns. Only the cells that are wanted are kept.

use crate::model::text::quoted;

#[derive(Default)]
pub(super) struct Row {
    columns: Vec<Column>,
    wanted: Vec<usize>,
}

struct Column {
    name: String,
    plain_name: String,
    is_wanted: bool,
    is_in_this_line: bool,
    cell: Vec<u8>,
}

/// A name without its letter case and punctuation, so that `API Key` is `api_key`.
pub(super) fn plain(name: &str) -> String {
    let letters = name.chars().filter(|letter| letter.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

impl Row {
    pub(super) fn of<'n>(names: impl Iterator<Item = &'n str>) -> Self {
        let mut row = Self::default();
        for name in names {
            row.add_column(name.to_owned());
        }
        row
    }

    /// It is wanted until [`Self::want_only`] says otherwise.
    pub(super) fn add_column(&mut self, name: String) -> usize {
        self.wanted.push(self.columns.len());
        self.columns.push(Column {
            plain_name: plain(&name),
            name,
            is_wanted: true,
            is_in_this_line: false,
            cell: Vec::new(),
        });
        self.columns.len() - 1
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn name(&self, column: usize) -> &str {
        &self.columns[column].name
    }

    /// The column with the first of these names that there is.
    pub(super) fn find(&self, names: &[impl AsRef<str>]) -> Option<usize> {
        names
            .iter()
            .find_map(|name| self.namesakes(name.as_ref()).first().copied())
    }

    /// The columns with exactly this name, or else those with one like it.
    pub(super) fn namesakes(&self, name: &str) -> Vec<usize> {
        let plain_name = plain(name);
        let alike = (0..self.width()).filter(|index| self.columns[*index].plain_name == plain_name);
        let (exact, others): (Vec<_>, Vec<_>) = alike.partition(|index| self.name(*index) == name);
        if exact.is_empty() { others } else { exact }
    }

    /// For a message.
    pub(super) fn listed(&self) -> String {
        let names = self.columns.iter().filter(|column| !column.name.is_empty());
        let names: indexmap::IndexSet<_> =
            names.take(60).map(|column| quoted(&column.name)).collect();
        Vec::from_iter(names).join(", ")
    }

    pub(super) fn want_only(&mut self, wanted: Vec<usize>) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.is_wanted = wanted.contains(&index);
        }
        self.wanted = wanted;
    }

    pub(super) fn wanted(&self) -> &[usize] {
        &self.wanted
    }

    pub(super) fn wants(&self, column: usize) -> bool {
        self.columns[column].is_wanted
    }

    pub(super) fn clear(&mut self) {
        for index in &self.wanted {
            self.columns[*index].is_in_this_line = false;
        }
    }

    /// Returns the cell, empty, for the caller to fill.
    pub(super) fn begin_cell(&mut self, column: usize) -> &mut Vec<u8> {
        let column = &mut self.columns[column];
        column.is_in_this_line = true;
        column.cell.clear();
        &mut column.cell
    }

    pub(super) fn has(&self, column: usize) -> bool {
        self.columns[column].is_in_this_line
    }

    /// It is empty if the line has no value there, for which proxies write a hyphen.
    pub(super) fn cell(&self, column: Option<usize>) -> &[u8] {
        let column = column.map(|index| &self.columns[index]);
        match column.filter(|column| column.is_in_this_line) {
            Some(Column { cell, .. }) if cell != b"-" => cell,
            _ => &[],
        }
    }
}
