use super::Document;

#[derive(Default)]
pub(crate) struct Markdown(String);

impl Document for Markdown {
    fn title(&mut self, text: &str) {
        self.0 += &format!("# {}\n\n", escaped(text));
    }

    fn heading(&mut self, text: &str) {
        self.0 += &format!("## {}\n\n", escaped(text));
    }

    fn list(&mut self, items: impl IntoIterator<Item = String>) {
        let list: String = items
            .into_iter()
            .map(|item| format!("- {}\n", escaped(&item)))
            .collect();
        if !list.is_empty() {
            self.0 += &(list + "\n");
        }
    }

    fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let line =
            |cells: [String; N]| format!("| {} |\n", cells.map(|cell| escaped(&cell)).join(" | "));
        let head = [header, ["---"; N]].map(|cells| cells.map(str::to_owned));
        self.0.extend(head.into_iter().chain(rows).map(line));
        self.0.push('\n');
    }

    /// Unlike a fence, indenting cannot be ended by the text.
    fn code(&mut self, text: &str) {
        self.0
            .extend(text.lines().map(|line| format!("    {line}\n")));
        self.0.push('\n');
    }

    fn finish(self) -> String {
        self.0.trim_end().to_owned()
    }
}

/// Web addresses too, which would become links.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for (index, character) in text.char_indices() {
        let (before, after) = (&text[..index], &text[index + character.len_utf8()..]);
        let is_markup = match character {
            // Inside a word it is not emphasis.
            '_' => {
                !(before.ends_with(char::is_alphanumeric)
                    && after.starts_with(char::is_alphanumeric))
            }
            ':' => after.starts_with("//"),
            '.' => before.ends_with("www"),
            _ => r"\`*[]<>|&~#@$".contains(character),
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([character]));
    }
    escaped
}
