//! Paths, made normal before they are compared or sent, and the operator's rules on them.

use gaterook_api::Class;
use gaterook_config::Invalid;
use gaterook_config::http::Http;
use percent_encoding::percent_decode_str;
use reqwest::Method;

/// Decoded, with no empty, `.` or `..` segment. Whatever servers read in different ways is refused.
#[derive(Debug, Clone, PartialEq)]
pub struct Path {
    pub segments: Vec<String>,
    pub ends_in_slash: bool,
}

impl Path {
    pub fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') || text.starts_with("//") {
            return Err("a path starts with one /, and lies under the connection's URL".into());
        }
        let mut segments = Vec::new();
        for segment in text.split('/') {
            match &*percent_decode_str(segment).decode_utf8().map_err(|_| "the path is not UTF-8")? {
                "" | "." => {}
                ".." => _ = segments.pop().ok_or("the path leads above the connection's URL")?,
                segment => segments.push(Self::segment(segment)?),
            }
        }
        Ok(Self { ends_in_slash: text.ends_with('/') && !segments.is_empty(), segments })
    }

    /// As a server reads it that takes an encoded slash for a slash.
    pub fn decoded(&self) -> Self {
        Self { segments: self.segments.iter().flat_map(|it| it.split('/')).map(Into::into).collect(), ..*self }
    }

    pub fn segment(text: &str) -> Result<String, String> {
        let is_encoded_twice = percent_decode_str(text).decode_utf8_lossy() != text;
        if is_encoded_twice
            || text.contains(|c: char| c.is_control() || "/\\;".contains(c))
            || text.trim_matches(['.', ' ']).is_empty()
            || text.trim() != text
        {
            return Err("part of the path is empty or only dots, or holds an encoded /, a \\, a ;, a control character or a second encoding".into());
        }
        Ok(text.into())
    }
}

/// `*` matches within a segment, and a last `**` any number of segments.
struct Rule {
    method: Option<Method>,
    pattern: Vec<String>,
}

impl Rule {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let malformed = || Invalid(format!("`{text}` is not a rule such as \"GET /orders/*\" or \"* /admin/**\""));
        let (method, path) = text.trim().split_once(' ').ok_or_else(malformed)?;
        let pattern = Path::parse(path.trim()).map_err(|_| malformed())?.segments;
        if pattern.iter().rev().skip(1).any(|part| part == "**") || path.contains(['{', '?']) {
            return Err(malformed());
        }
        Ok(Self { method: (method != "*").then(|| method_of(method).ok_or_else(malformed)).transpose()?, pattern })
    }

    /// A rule that restricts is loose about case and a suffix such as `.json`, as some servers are.
    fn matches(&self, method: &Method, path: &Path, is_loose: bool) -> bool {
        let (fixed, is_open) =
            self.pattern.strip_suffix(&["**".to_owned()]).map_or((&*self.pattern, false), |fixed| (fixed, true));
        let glob = gaterook_config::Path::matches_in_case;
        let fits = |(pattern, segment): (&String, &String)| match is_loose {
            true => [segment, segment.split('.').next().unwrap_or(segment)]
                .iter()
                .any(|it| glob(&pattern.to_lowercase(), &it.to_lowercase())),
            false => glob(pattern, segment),
        };
        self.method.as_ref().is_none_or(|own| own == method || own == Method::GET && method == Method::HEAD)
            && (path.segments.len() == fixed.len() || is_open && path.segments.len() > fixed.len())
            && fixed.iter().zip(&path.segments).all(fits)
    }
}

pub const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub fn method_of(text: &str) -> Option<Method> {
    METHODS.iter().find(|method| method.eq_ignore_ascii_case(text))?.parse().ok()
}

/// Any other might change who a request is from, or which method or path it is for.
const AGENTS_HEADERS: [&str; 7] =
    ["accept", "accept-language", "content-type", "idempotency-key", "if-match", "if-none-match", "prefer"];

pub struct Rules {
    allow: Vec<Rule>,
    deny: Vec<Rule>,
    reads: Vec<Rule>,
    writes: Vec<Rule>,
    /// In lower case.
    pub agent_headers: Vec<String>,
    pub encoded_slashes: bool,
}

impl Rules {
    pub fn new(http: &Http) -> Result<Self, Invalid> {
        let parse = |rules: &[String]| rules.iter().map(|rule| Rule::parse(rule)).collect::<Result<Vec<_>, _>>();
        Ok(Self {
            allow: parse(&allowed(http))?,
            deny: parse(&http.deny)?,
            reads: parse(&http.reads)?,
            writes: parse(&http.writes)?,
            agent_headers: AGENTS_HEADERS
                .map(String::from)
                .into_iter()
                .chain(http.agent_headers.iter().map(|it| it.to_lowercase()))
                .collect(),
            encoded_slashes: http.encoded_slashes,
        })
    }

    /// An operation that the operator chose needs no rule to allow it.
    pub fn class(&self, method: &Method, path: &Path, is_chosen: bool) -> Class {
        let matches = |rule: &Rule, is_loose| {
            rule.matches(method, path, is_loose) || is_loose && rule.matches(method, &path.decoded(), true)
        };
        let any = |rules: &[Rule], is_loose| rules.iter().any(|rule| matches(rule, is_loose));
        if any(&self.deny, true) || !(is_chosen || any(&self.allow, false)) {
            Class::Forbidden
        } else if ([Method::GET, Method::HEAD].contains(method) || any(&self.reads, false)) && !any(&self.writes, true)
        {
            Class::Read
        } else {
            Class::Write
        }
    }
}

/// Once operations are chosen, nothing else is open unless a rule says so.
pub fn allowed(http: &Http) -> Vec<String> {
    if http.allow.is_empty() && http.operations.is_empty() { vec!["GET /**".into()] } else { http.allow.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_gets_round_a_rule() {
        let list = |rules: &[&str]| rules.iter().map(|&rule| rule.into()).collect();
        let (allow, deny) = (list(&["GET /api/**", "post /api/*/search"]), list(&["* /api/admin/**"]));
        let rules = Rules::new(&Http {
            allow,
            deny,
            reads: list(&["POST /api/logs/search"]),
            writes: list(&["GET /api/reset"]),
            ..Http::default()
        })
        .unwrap();
        let class = |request: &str| {
            let (method, path) = request.split_once(' ').unwrap();
            Path::parse(path).ok().map(|path| rules.class(&method_of(method).unwrap(), &path, false))
        };
        for (expected, requests) in [
            (Some(Class::Read), "GET /api,HEAD /api/a/../b/,GET /%61pi/administrator,POST /api/logs/search"),
            (Some(Class::Write), "POST /api/users/search,GET /api/RESET/,HEAD /api//reset.json"),
            (
                Some(Class::Forbidden),
                "GET /apix,GET /API,GET /api/../x,GET /api/%2e%2e/x,GET /api/Admin,GET /api/./%61dmin/x,PUT /api",
            ),
            (
                None,
                "GET api,GET //host/api,GET /..,GET /api/a%2f..%2fadmin,GET /api/admin;x,GET /api/%2561dmin,GET /api/a\\b,GET /api/admin%20",
            ),
        ] {
            requests.split(',').for_each(|request| assert_eq!(class(request), expected, "{request}"));
        }
    }
}
