//! Splits URLs as Talos does. A library that follows the browsers' rules would rewrite them, and refuse others.

use std::fmt;

/// Each part keeps its delimiter, so that they join up to the text again.
#[derive(Default)]
pub struct Url<'a> {
    scheme: &'a str,
    authority: &'a str,
    pub path: &'a str,
    query: &'a str,
    fragment: &'a str,
}

fn split_before(text: &str, delimiter: char) -> (&str, &str) {
    text.split_at(text.find(delimiter).unwrap_or(text.len()))
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (rest, fragment) = split_before(text, '#');
        let (rest, query) = split_before(rest, '?');
        let colon = split_before(rest, '/').0.find(':');
        let (scheme, rest) = rest.split_at(colon.map_or(0, |colon| colon + 1));
        let end = rest.strip_prefix("//").map_or(0, |rest| 2 + split_before(rest, '/').0.len());
        let (authority, path) = rest.split_at(end);
        let url = Self { scheme, authority, path, query, fragment };

        let scheme_is_valid = scheme.is_empty()
            || scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:".contains(c));
        let is_valid = scheme_is_valid
            && !text.contains(char::is_control)
            && !authority.contains([' ', '{', '}', '\\', '^', '`', '|'])
            && url.port().bytes().all(|byte| byte.is_ascii_digit());
        is_valid.then_some(url)
    }

    pub fn has_scheme(&self, schemes: &[&str]) -> bool {
        schemes.iter().any(|scheme| self.scheme.trim_end_matches(':').eq_ignore_ascii_case(scheme))
    }

    fn host_and_port(&self) -> (&'a str, &'a str) {
        let address = self.authority.rsplit(['@', '/']).next().unwrap_or_default();
        address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""))
    }

    pub fn host(&self) -> &'a str {
        self.host_and_port().0.trim_matches(['[', ']'])
    }

    pub fn port(&self) -> &'a str {
        self.host_and_port().1
    }

    pub fn has_path(&self) -> bool {
        self.path.len() > 1 && self.path.starts_with('/')
    }

    /// Whether it has a user or a query, which is where credentials go.
    pub fn may_hold_secrets(&self) -> bool {
        self.authority.contains('@') || !self.query.is_empty()
    }

    /// Takes the parts that it lacks from `earlier`, as a URL in a patch does.
    pub fn over(self, earlier: &Self) -> Self {
        let or = |part: &'a str, earlier| if part.is_empty() { earlier } else { part };
        Self {
            scheme: or(self.scheme, earlier.scheme),
            authority: or(self.authority, earlier.authority),
            path: or(self.path, earlier.path),
            query: or(self.query, earlier.query),
            fragment: or(self.fragment, earlier.fragment),
        }
    }
}

impl fmt::Display for Url<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, authority, path, query, fragment } = self;
        let slash = if authority.is_empty() || path.is_empty() || path.starts_with('/') { "" } else { "/" };
        write!(f, "{}{authority}{slash}{}{query}{fragment}", scheme.to_lowercase(), path.replace(' ', "%20"))
    }
}
