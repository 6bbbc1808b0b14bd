//! Changes only the lines of a file that must change, so that its comments and layout survive.

use crate::value::{Value, map};
use crate::write::{indented, write};
use std::ops::Range;
use steading_yaml::{Entry, Kind, Node};

/// `wanted` is `root` with entries added or changed. The result is read back, and if the file's style defeated the
/// editing, as JSON does, it is written anew.
pub fn rewrite(text: &str, root: &Node, wanted: &Value) -> String {
    let text = if text.is_empty() || text.ends_with('\n') { text.into() } else { format!("{text}\n") };
    let mut editor = Editor { text: &text, edits: Vec::new() };
    editor.update_map(root, wanted);
    let mut edited = text.clone();
    editor.edits.sort_by_key(|(range, _)| range.start);
    let is_orderly = editor.edits.is_sorted_by(|(first, _), (second, _)| first.end <= second.start);
    for (range, replacement) in editor.edits.into_iter().rev().filter(|_| is_orderly) {
        edited.replace_range(range, &replacement);
    }
    let is_right = steading_yaml::parse_content(&edited).is_ok_and(|root| Value::of(&root) == *wanted);
    if is_right { edited } else { write(wanted) }
}

struct Editor<'a> {
    text: &'a str,
    edits: Vec<(Range<usize>, String)>,
}

/// The indentation and the rest of a line, unless it is empty or a comment.
fn content(line: &str) -> Option<(usize, &str)> {
    let rest = line.trim_start();
    (!rest.is_empty() && !rest.starts_with('#')).then_some((line.len() - rest.len(), rest))
}

impl Editor<'_> {
    fn update_map(&mut self, node: &Node, wanted: &Value) {
        let (mut end, mut column, mut missing) = (self.text.len(), 0, wanted.clone());
        if let Kind::Map(entries) = &node.kind {
            for (key, entry) in entries.iter() {
                (end, column) = (self.end_of(entry), self.column_of(entry));
                self.update_entry(key, entry, &missing.as_map().shift_remove(key).unwrap_or_default());
            }
        }
        self.insert(end, column, &missing);
    }

    fn update_entry(&mut self, key: &str, entry: &Entry, wanted: &Value) {
        let (start, end) = (entry.key_span.start, self.end_of(entry));
        let mut lines_below = self.text[start..end].lines().skip(1);
        match (&entry.value.kind, lines_below.find_map(content)) {
            _ if Value::of(&entry.value) == *wanted => {}
            (Kind::Map(_), Some(_)) => self.update_map(&entry.value, wanted),
            (Kind::List(items), Some((column, _))) if items.iter().all(|item| matches!(item.kind, Kind::Map(_))) => {
                items.iter().zip(wanted.items()).for_each(|(item, wanted)| self.update_map(item, wanted));
                self.insert(end, column, &Value::List(wanted.items().iter().skip(items.len()).cloned().collect()));
            }
            (kind, _) => {
                let lines = indented(&map([(key, wanted.clone())]), self.column_of(entry));
                match kind {
                    // A comment may follow.
                    Kind::Scalar(..) if !wanted.has_children() && start < entry.value.span.end => {
                        self.edits.push((start..entry.value.span.end, lines.trim_end().into()));
                    }
                    _ => self.edits.push((start..end, lines)),
                }
            }
        }
    }

    fn insert(&mut self, at: usize, column: usize, value: &Value) {
        if value.has_children() {
            self.edits.push((at..at, format!("{:column$}{}", "", indented(value, column))));
        }
    }

    fn column_of(&self, entry: &Entry) -> usize {
        self.text[..entry.key_span.start].rsplit('\n').next().map_or(0, str::len)
    }

    /// The end of the entry's last line that has content.
    fn end_of(&self, entry: &Entry) -> usize {
        let column = self.column_of(entry);
        let (mut offset, mut end) = (entry.key_span.start, entry.key_span.start);
        for (index, line) in self.text[offset..].split_inclusive('\n').enumerate() {
            offset += line.len();
            match content(line) {
                Some((indent, rest)) if index == 0 || indent > column || indent == column && rest.starts_with("- ") => {
                    end = offset
                }
                Some(_) => break,
                None => {}
            }
        }
        end
    }
}
