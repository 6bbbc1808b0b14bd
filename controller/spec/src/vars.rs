//! Declares vars and fills in `${name}` throughout the tree.

use crate::report::{Mistake, Quoted, Report, Span};
use crate::yaml::{Entry, Kind, Map, Node, Style};
use crate::{limits, suggest};
use std::collections::BTreeMap;
use std::sync::Arc;
use steading_model::Size;

const ESCAPE_HELP: &str = "write `$${` for a literal `${`";

pub struct Vars<'a> {
    source: &'a str,
    /// Each is a scalar, or invalid.
    values: BTreeMap<Arc<str>, Kind>,
    /// False if the declarations could not be read, so that any name may be among them.
    all_known: bool,
    expanded_bytes: u64,
}

impl<'a> Vars<'a> {
    /// A var may use those above it. An override is taken as it is.
    pub fn declare(source: &'a str, node: Option<&Node>, overrides: &[(String, String)], report: &mut Report) -> Self {
        let mut vars = Self { source, values: BTreeMap::new(), all_known: true, expanded_bytes: 0 };
        let overrides: BTreeMap<_, _> = overrides.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let span = node.map(|node| node.span).unwrap_or_default();
        match node.map(|node| &node.kind) {
            None => {}
            Some(Kind::Map(declared)) => {
                for (name, entry) in declared.iter() {
                    let value = vars.value_of(name, entry, overrides.get(&**name).copied(), report);
                    vars.values.insert(name.clone(), report.check(entry.key_span, value).unwrap_or(Kind::Invalid));
                }
            }
            Some(Kind::Invalid) => vars.all_known = false,
            Some(_) => {
                report.add(span, Mistake::new("`vars` must be a map of names to values"));
                vars.all_known = false;
            }
        }
        for name in overrides.keys().filter(|name| vars.all_known && !vars.values.contains_key(**name)) {
            let mistake = Mistake::new(format!("--var sets {}, which the spec does not declare", Quoted(name)));
            report.add_unknown(span, mistake.help("declare it under `vars`"), name, vars.names());
        }
        vars
    }

    fn value_of(
        &mut self,
        name: &str,
        entry: &Entry,
        given: Option<&str>,
        report: &mut Report,
    ) -> Result<Kind, Mistake> {
        if !is_var_name(name) {
            let mistake = Mistake::new(format!("{} cannot name a var", Quoted(name)));
            return Err(mistake.help("use letters, digits, `_` and `-`, and start with a letter"));
        }
        match (&entry.value.kind, given) {
            (Kind::List(_) | Kind::Map(_), _) => {
                Err(Mistake::new(format!("var `{name}` must be one value, not a list or a map")))
            }
            (Kind::Scalar(_, style), Some(given)) => Ok(Kind::Scalar(given.into(), *style)),
            (_, Some(given)) => Ok(Kind::Scalar(given.into(), Style::Plain)),
            (Kind::Null, None) => {
                Err(Mistake::new(format!("var `{name}` has no value")).help(format!("pass --var {name}=VALUE")))
            }
            (_, None) => Ok(self.fill(&entry.value, report).kind),
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(|name| &**name)
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        let text = |kind: &Kind| if let Kind::Scalar(text, _) = kind { text.to_string() } else { String::new() };
        self.values.iter().map(|(name, kind)| (name.to_string(), text(kind))).collect()
    }

    /// Fills in values, never keys. A scalar that cannot be filled in becomes invalid.
    pub fn fill(&mut self, node: &Node, report: &mut Report) -> Node {
        let kind = match &node.kind {
            Kind::Scalar(text, style) if text.contains("${") => self.fill_scalar(text, *style, node.span, report),
            Kind::List(items) => Kind::List(items.iter().map(|item| self.fill(item, report)).collect()),
            Kind::Map(map) => {
                let entries = map.iter().map(|(key, Entry { key_span, value })| {
                    (key.clone(), Entry { key_span: *key_span, value: self.fill(value, report) })
                });
                Kind::Map(Arc::new(entries.collect::<Map>()))
            }
            other => other.clone(),
        };
        Node { span: node.span, kind }
    }

    fn fill_scalar(&mut self, text: &str, mut style: Style, span: Span, report: &mut Report) -> Kind {
        let (mut filled, mut rest, mut is_valid) = (String::new(), text, true);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = after;
                continue;
            }
            let Some((name, after)) = after.split_once('}') else {
                report.add(span, Mistake::new("`${` has no closing `}`").help(ESCAPE_HELP));
                return Kind::Invalid;
            };
            rest = after;
            let Some((value, value_style)) = self.take(name, span, report) else {
                is_valid = false;
                continue;
            };
            filled.extend([before, &value]);
            // A var declared as "0123" stays text wherever it is used.
            if style == Style::Plain {
                style = value_style;
            }
        }
        if is_valid { Kind::Scalar((filled + rest).into(), style) } else { Kind::Invalid }
    }

    /// A var's value, charged against the limit of expansion.
    fn take(&mut self, name: &str, span: Span, report: &mut Report) -> Option<(Arc<str>, Style)> {
        match self.values.get(name) {
            Some(Kind::Scalar(value, style)) if self.expanded_bytes <= limits::EXPANSION_BYTES => {
                self.expanded_bytes += value.len() as u64;
                if self.expanded_bytes <= limits::EXPANSION_BYTES {
                    return Some((value.clone(), *style));
                }
                let limit = Size(limits::EXPANSION_BYTES);
                report.add(span, Mistake::new(format!("vars expand to more than the limit of {limit}")));
            }
            None if self.all_known => self.report_undeclared(name, span, report),
            _ => {}
        }
        None
    }

    fn report_undeclared(&self, name: &str, scalar: Span, report: &mut Report) {
        let written = format!("${{{name}}}");
        let mistake = Mistake::new(format!("{} is not a declared var", Quoted(&written)));
        if report.is_full() {
            return report.add(scalar, mistake);
        }
        // A script may be long, so point at the use itself.
        let found = self.source.get(scalar.start..scalar.end).and_then(|text| text.find(&written));
        let span = found.map_or(scalar, |at| Span { start: scalar.start + at, end: scalar.start + at + written.len() });
        let help = match suggest::nearest(name, self.names()) {
            Some(near) => format!("{} Or {ESCAPE_HELP}", suggest::did_you_mean(&format!("${{{near}}}"))),
            None => format!("declare it under `vars`, or {ESCAPE_HELP}"),
        };
        report.add(span, mistake.help(help));
    }
}

fn is_var_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}
