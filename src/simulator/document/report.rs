//! What a report says, apart from the format that it is shown in.

use crate::simulator::timeline::Timeline;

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

    /// A format without pictures leaves it undrawn.
    fn timeline(&mut self, _draw: impl FnOnce() -> Timeline) {}

    fn finish(self) -> String;
}
