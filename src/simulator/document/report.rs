//! What a report says, apart from the format that it is shown in.

pub(crate) trait Report {
    fn write(&self, document: &mut impl Document);
}

pub(crate) trait Document: Default {
    fn of(report: &impl Report) -> String {
        let mut document = Self::default();
        report.write(&mut document);
        document.finish()
    }

    fn title(&mut self, text: &str);

    fn heading(&mut self, text: &str);

    /// Nothing, if there are no items.
    fn list(&mut self, items: impl IntoIterator<Item = String>);

    fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    );

    /// Lines of YAML, to be copied as they are.
    fn code(&mut self, text: &str);

    /// `draw` makes an SVG that holds no text from users. A format without pictures leaves it undrawn.
    fn picture(&mut self, _draw: impl FnOnce() -> String) {}

    fn finish(self) -> String;
}
