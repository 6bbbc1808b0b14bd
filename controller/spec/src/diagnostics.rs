//! Mistakes as the user sees them: with file, line, column and an excerpt.

use crate::report::{Mistake, Report, Span, position};
use crate::ssh_keys;
use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};
use std::sync::Arc;
use std::{error, fmt, iter};

/// An excerpt of a longer line would bury the message.
const LONGEST_EXCERPT: usize = 1000;

pub struct Source {
    pub file: String,
    pub text: String,
}

impl Source {
    /// The text with `spans` and any private keys starred out, byte for byte, so that offsets still hold.
    fn concealing(&self, spans: &[Span]) -> String {
        let mut bytes = self.text.clone().into_bytes();
        for span in spans.iter().copied().chain(ssh_keys::private_parts(&self.text)) {
            let secret = bytes.get_mut(span.start..span.end).unwrap_or_default();
            secret.iter_mut().filter(|byte| !byte.is_ascii_whitespace()).for_each(|byte| *byte = b'*');
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The part of `span` that is on its first line, unless that line is too long to show.
    fn highlight(&self, span: Span) -> Option<Span> {
        let start = self.text.floor_char_boundary(span.start);
        let line_start = self.text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = self.text[start..].find('\n').map_or(self.text.len(), |at| start + at);
        (line_end - line_start <= LONGEST_EXCERPT).then(|| Span { start, end: span.end.clamp(start, line_end) })
    }
}

/// Everything that is wrong with a spec, in the order of the file.
#[derive(Debug)]
pub struct Diagnostics {
    items: Vec<Item>,
}

/// One problem.
pub struct Item {
    pub file: String,
    /// From 1. It is 0, as is `column`, where no one line is at fault.
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub help: Option<String>,
    excerpt: Option<(Arc<NamedSource<String>>, Span)>,
}

impl Diagnostics {
    pub(crate) fn new(source: &Source, mut report: Report) -> Self {
        let left_out = report.left_out();
        let shown = Arc::new(NamedSource::new(&source.file, source.concealing(&report.concealed)));
        report.mistakes.sort_by_key(|(span, _)| span.start);
        let placed = report.mistakes.into_iter().map(|(span, mistake)| {
            if span == Span::NOWHERE {
                return Item::unplaced(&source.file, mistake);
            }
            let (line, column) = position(&source.text, span.start);
            let excerpt = source.highlight(span).map(|span| (shown.clone(), span));
            Item { line, column, excerpt, ..Item::unplaced(&source.file, mistake) }
        });
        let more = (left_out > 0).then(|| Item::unplaced(&source.file, Mistake::new(format!("and {left_out} more"))));
        Self { items: placed.chain(more).collect() }
    }

    pub(crate) fn of_file(file: &str, mistake: Mistake) -> Self {
        Self { items: vec![Item::unplaced(file, mistake)] }
    }

    pub fn items(&self) -> &[Item] {
        &self.items
    }
}

impl Item {
    fn unplaced(file: &str, Mistake { message, help }: Mistake) -> Self {
        Self { file: file.into(), line: 0, column: 0, message, help, excerpt: None }
    }

    fn write_placed(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(f, "{}:{}:{}: ", self.file, self.line, self.column)?;
        }
        f.write_str(&self.message)
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, item) in self.items.iter().enumerate() {
            if index > 0 {
                writeln!(f)?;
            }
            item.write_placed(f)?;
            if let Some(help) = &item.help {
                write!(f, " ({help})")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An excerpt comes with its place.
        if self.excerpt.is_some() { f.write_str(&self.message) } else { self.write_placed(f) }
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_placed(f)
    }
}

impl error::Error for Diagnostics {}
impl error::Error for Item {}

impl Diagnostic for Diagnostics {
    fn related<'a>(&'a self) -> Option<Box<dyn Iterator<Item = &'a dyn Diagnostic> + 'a>> {
        Some(Box::new(self.items.iter().map(|item| item as &dyn Diagnostic)))
    }
}

impl Diagnostic for Item {
    fn help<'a>(&'a self) -> Option<Box<dyn fmt::Display + 'a>> {
        self.help.as_ref().map(|help| Box::new(help) as _)
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.excerpt.as_ref().map(|(source, _)| source.as_ref() as _)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let (_, span) = self.excerpt.as_ref()?;
        Some(Box::new(iter::once(LabeledSpan::new_primary_with_span(None, span.start..span.end))))
    }
}
