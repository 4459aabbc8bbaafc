use super::Document;

/// Colours, tables and the timeline. The console uses it too.
pub(crate) const THEME: &str = include_str!("theme.css");

/// One file, which loads nothing and runs nothing.
#[derive(Default)]
pub(crate) struct Html {
    title: String,
    body: String,
}

impl Document for Html {
    fn title(&mut self, text: &str) {
        self.title = element("title", text);
        self.body += &element("h1", text);
    }

    fn heading(&mut self, text: &str) {
        self.body += &element("h2", text);
    }

    fn list(&mut self, items: impl IntoIterator<Item = String>) {
        let list: String = items.into_iter().map(|item| element("li", &item)).collect();
        if !list.is_empty() {
            self.body += &format!("<ul>{list}</ul>\n");
        }
    }

    fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let head = header.map(|cell| element("th", cell)).concat();
        let row = |cells: [String; N]| {
            format!(
                "<tr>{}</tr>\n",
                cells.map(|cell| element("td", &cell)).concat()
            )
        };
        let rows: String = rows.into_iter().map(row).collect();
        self.body += &format!(
            "<div class=\"card scroll\"><table><thead><tr>{head}</tr></thead>\n<tbody>{rows}</tbody></table></div>\n"
        );
    }

    fn code(&mut self, text: &str) {
        self.body += &format!(
            "<div class=\"card scroll\">{}</div>\n",
            element("pre", text)
        );
    }

    fn picture(&mut self, draw: impl FnOnce() -> String) {
        self.body += &format!("<div class=\"card\">{}</div>\n", draw());
    }

    fn finish(self) -> String {
        let Self { title, body } = self;
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{title}
<style>{THEME}</style>
<main class="report">
{body}</main>
</html>"#
        )
    }
}

fn element(name: &str, text: &str) -> String {
    format!(
        "<{name}>{}</{name}>",
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    )
}
