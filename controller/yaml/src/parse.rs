//! Builds the tree from the parser's events. No other module uses the YAML library.

use super::{Entry, Kind, Map, Node, Style};
use crate::limits;
use crate::report::{Mistake, Quoted, Report, Span, position};
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Parses a spec. There is no tree if a mistake leaves the rest of the text without meaning.
pub fn parse(text: &str, report: &mut Report) -> Option<Node> {
    Builder::new(text, report, true).document()
}

/// Parses a referenced file or a secret. The mistake gives its line and none of its text.
pub fn parse_content(text: &str) -> Result<Node, Mistake> {
    discreetly(text, |builder| builder.document()).map(|root| root.unwrap_or_else(|| super::INVALID.clone()))
}

/// Like [`parse_content`], for text that may hold several documents. Empty ones are left out.
pub fn parse_documents(text: &str) -> Result<Vec<Node>, Mistake> {
    discreetly(text, |mut builder| std::iter::from_fn(|| builder.next_document()?).map(|(root, _)| root).collect())
}

fn discreetly<T>(text: &str, build: impl FnOnce(Builder) -> T) -> Result<T, Mistake> {
    let mut report = Report::default();
    let built = build(Builder::new(text, &mut report, false));
    match report.mistakes.into_iter().next() {
        Some((span, mistake)) => Err(mistake.within(format_args!("line {}", position(text, span.start).0))),
        None => Ok(built),
    }
}

/// What a node amounts to once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Weight {
    nodes: u64,
    bytes: u64,
    depth: usize,
}

impl Weight {
    fn hold(&mut self, child: Self) {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

/// Its methods return `None` to give up, after reporting why.
struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    report: &'a mut Report,
    may_quote: bool,
    anchors: HashMap<usize, (Node, Weight)>,
    aliased: Weight,
}

impl<'a> Builder<'a> {
    fn new(text: &'a str, report: &'a mut Report, may_quote: bool) -> Self {
        let events = Parser::new_from_str(text);
        Self { text, events, report, may_quote, anchors: HashMap::new(), aliased: Weight::default() }
    }

    fn document(mut self) -> Option<Node> {
        let Some((root, _)) = self.next_document()? else {
            return Some(Node { span: Span::default(), kind: Kind::Null });
        };
        match self.next_document()? {
            Some((_, span)) => self.give_up(span, Mistake::new("a second YAML document starts here").help("keep one")),
            None => Some(root),
        }
    }

    /// The next document that is not empty and where it starts, or `Some(None)` at the end of the text.
    fn next_document(&mut self) -> Option<Option<(Node, Span)>> {
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Some(None),
                (Event::DocumentStart { .. }, span) => {
                    let first = self.next()?;
                    let (node, _) = self.node(first, 0)?;
                    if !node.is_null() {
                        return Some(Some((node, span)));
                    }
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Option<(Event<'a>, Span)> {
        match self.events.next()? {
            Ok((event, span)) => {
                let range = span.byte_range().unwrap_or_default();
                Some((event, Span { start: range.start, end: range.end }))
            }
            Err(error) => {
                let start = self.text.floor_char_boundary(error.marker().byte_offset().unwrap_or_default());
                let mistake = self.syntax_mistake(&error, start);
                self.give_up(Span { start, end: self.text.ceil_char_boundary(start + 1) }, mistake)
            }
        }
    }

    fn syntax_mistake(&self, error: &ScanError, offset: usize) -> Mistake {
        let mistake = Mistake::new(format!("not valid YAML: {}", error.info()));
        match error.kind() {
            ErrorKind::RecursionLimitExceeded => too_deep(),
            ErrorKind::UnexpectedCharacter { .. } if !self.may_quote => {
                Mistake::new("not valid YAML: unexpected character")
            }
            ErrorKind::TabNotAllowed | ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation => {
                mistake.help("indent with spaces")
            }
            _ if self.text.contains('\u{a0}') => {
                let (line, column) = position(self.text, self.text.find('\u{a0}').unwrap_or_default());
                mistake.help(format!("line {line} has a no-break space in column {column}; use an ordinary one"))
            }
            ErrorKind::MappingValueNotAllowed => mistake.help("check the indentation, and quote text that holds `: `"),
            _ if self.text[..offset].ends_with('$') => {
                mistake.help("inside `{…}` and `[…]`, a value with a var needs quotes: \"${name}\"")
            }
            _ => mistake,
        }
    }

    fn give_up<T>(&mut self, span: Span, mistake: Mistake) -> Option<T> {
        self.report.add(span, mistake);
        None
    }

    /// `depth` counts the lists and maps around the node.
    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Option<(Node, Weight)> {
        let anchor = event.anchor_id();
        let tagged = event.tag().map(|tag| self.style_of_tag(tag, span));
        let mut weight = Weight { nodes: 1, ..Weight::default() };
        let kind = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, span, depth),
            Event::Scalar { value, style, .. } => {
                weight.bytes = value.len() as u64;
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let is_block = matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. });
                match tagged.unwrap_or(Some(if is_plain { Style::Plain } else { Style::Text })) {
                    Some(Style::Plain) if matches!(&*value, "" | "~" | "null" | "Null" | "NULL") => Kind::Null,
                    Some(style) if self.lacks_last_break(span) => {
                        Kind::Scalar(value.strip_suffix('\n').filter(|_| is_block).unwrap_or(&value).into(), style)
                    }
                    Some(style) => Kind::Scalar(value.into(), style),
                    None => Kind::Invalid,
                }
            }
            _ if depth >= limits::NESTING => return self.give_up(span, too_deep()),
            Event::SequenceStart { .. } => self.list(depth + 1, &mut weight)?,
            Event::MappingStart { .. } => self.map(depth + 1, &mut weight)?,
            _ => return self.give_up(span, Mistake::new("not valid YAML: expected a value")),
        };
        let node = Node { span, kind };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (node.clone(), weight));
        }
        Some((node, weight))
    }

    /// The library ends a block with a line break even if the text does not. Talos and cloud-init add none.
    fn lacks_last_break(&self, span: Span) -> bool {
        span.end == self.text.len() && !self.text.trim_end_matches(' ').ends_with('\n')
    }

    fn style_of_tag(&mut self, tag: &Tag, span: Span) -> Option<Style> {
        match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
            Some("str") => Some(Style::Text),
            Some("binary") => Some(Style::Binary),
            Some("int" | "float" | "bool" | "null" | "seq" | "map") => Some(Style::Plain),
            _ => {
                let mistake = Mistake::new("this YAML tag has no meaning here");
                self.report.add(span, mistake.help("quote text that starts with `!`"));
                None
            }
        }
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Option<(Node, Weight)> {
        let Some((node, weight)) = self.anchors.get(&anchor).cloned() else {
            return self.give_up(span, Mistake::new("this alias is inside the value that it stands for"));
        };
        self.aliased.hold(weight);
        if self.aliased.nodes > limits::ALIAS_NODES || self.aliased.bytes > limits::EXPANSION_BYTES {
            let (nodes, mebibytes) = (limits::ALIAS_NODES, limits::EXPANSION_BYTES >> 20);
            let message = format!("aliases expand to more than the limit of {nodes} values or {mebibytes}MiB");
            return self.give_up(span, Mistake::new(message));
        }
        if depth + weight.depth > limits::NESTING {
            return self.give_up(span, too_deep());
        }
        Some((node, weight))
    }

    /// The next node of a list or map, or `Some(None)` at its end.
    fn child(&mut self, depth: usize, parent: &mut Weight) -> Option<Option<Node>> {
        let next = self.next()?;
        if matches!(next.0, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
            return Some(None);
        }
        let (node, weight) = self.node(next, depth)?;
        parent.hold(weight);
        Some(Some(node))
    }

    fn list(&mut self, depth: usize, weight: &mut Weight) -> Option<Kind> {
        let mut items = Vec::new();
        while let Some(item) = self.child(depth, weight)? {
            items.push(item);
        }
        Some(Kind::List(items.into()))
    }

    fn map(&mut self, depth: usize, weight: &mut Weight) -> Option<Kind> {
        let mut map = Map::default();
        let mut merged = HashSet::new();
        while let Some(key) = self.child(depth, weight)? {
            let mut value = self.child(depth, weight)??;
            if value.as_str().is_none() {
                value.span = key.span;
            }
            match key.kind {
                Kind::Scalar(name, Style::Plain) if &*name == "<<" => self.merge(&value, &mut map, &mut merged),
                Kind::Scalar(name, _) => match map.get(&name) {
                    Some(first) if !merged.remove(&name) => self.duplicate(&name, key.span, first.key_span),
                    _ => drop(map.insert(name, Entry { key_span: key.span, value })),
                },
                Kind::Invalid => {}
                _ => self.report.add(key.span, Mistake::new("a key must be text").help("put it in quotes")),
            }
        }
        Some(Kind::Map(Arc::new(map)))
    }

    /// Adds the keys that `map` lacks, and notes in `merged` that a later key may replace them.
    fn merge(&mut self, sources: &Node, map: &mut Map, merged: &mut HashSet<Arc<str>>) {
        for source in sources.items() {
            let Kind::Map(source) = &source.kind else {
                return self.report.add(sources.span, Mistake::new("`<<` takes a map or a list of maps"));
            };
            for (name, entry) in source.iter() {
                map.entry(name.clone()).or_insert_with(|| {
                    merged.insert(name.clone());
                    entry.clone()
                });
            }
        }
    }

    fn duplicate(&mut self, name: &str, span: Span, first: Span) {
        let key = if self.may_quote { Quoted(name).to_string() } else { "a key".into() };
        let mut mistake = Mistake::new(format!("{key} is given twice"));
        if !self.report.is_full() {
            mistake = mistake.help(format!("the first is on line {}", position(self.text, first.start).0));
        }
        self.report.add(span, mistake);
    }
}

fn too_deep() -> Mistake {
    Mistake::new(format!("lists and maps are nested deeper than the limit of {}", limits::NESTING))
}
