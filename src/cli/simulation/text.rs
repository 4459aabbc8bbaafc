//! A report for the terminal.

use crate::cli::output::table;
use crate::simulator::document::Document;

#[derive(Default)]
pub(super) struct Text(String);

impl Document for Text {
    /// The command that was typed is title enough.
    fn title(&mut self, _: &str) {}

    fn heading(&mut self, text: &str) {
        self.0 = format!("{}\n\n{text}:\n", self.0.trim_end());
    }

    fn list(&mut self, items: impl IntoIterator<Item = String>) {
        self.0.extend(items.into_iter().map(|item| item + "\n"));
    }

    fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let header = header.map(str::to_uppercase);
        self.0 += &format!(
            "\n{}\n\n",
            table(header.each_ref().map(String::as_str), rows)
        );
    }

    fn code(&mut self, text: &str) {
        self.0 += &format!("\n{text}\n\n");
    }

    fn finish(self) -> String {
        self.0.trim_end().to_owned()
    }
}
