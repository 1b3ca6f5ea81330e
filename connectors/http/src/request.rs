//! One request, before the gateway's own headers are added.

use crate::rules::Path;
use gaterook_api::show;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use url::Url;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub path: Path,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Option<String>,
}

impl Request {
    pub fn new(method: Method, path: Path) -> Self {
        Self { method, path, query: Vec::new(), headers: HeaderMap::new(), body: None }
    }

    pub fn header(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(joined(value)).ok());
        let (name, value) = pair.ok_or_else(|| format!("the header {name} holds a line break or the like"))?;
        self.headers.insert(name, value);
        Ok(())
    }

    pub fn set_body(&mut self, body: String, kind: &'static str) {
        self.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        self.body = Some(body);
    }

    pub fn url(&self, base: &Url) -> Url {
        let mut url = base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(&self.path.segments).extend(self.path.ends_in_slash.then_some(""));
        }
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        url
    }

    /// Frameworks take such a parameter for the method itself.
    pub fn overrides_its_method(&self) -> bool {
        let body = self.body.as_deref().unwrap_or_default();
        let form = url::form_urlencoded::parse(body.as_bytes()).map(|(name, _)| name.into_owned());
        self.query
            .iter()
            .map(|(name, _)| name.clone())
            .chain(form)
            .any(|name| name.trim().eq_ignore_ascii_case("_method"))
            || body.contains("\"_method\"")
    }
}

/// A plain list repeats its name. Members of an object, and of a list of objects, are `name[member]`.
pub fn pairs(name: &str, value: &Value) -> Vec<(String, String)> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) if items.iter().any(|item| item.is_object() || item.is_array()) => {
            items.iter().enumerate().flat_map(|(i, item)| pairs(&format!("{name}[{i}]"), item)).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| pairs(name, item)).collect(),
        Value::Object(members) if name.is_empty() => members.iter().flat_map(|(key, it)| pairs(key, it)).collect(),
        Value::Object(members) => members.iter().flat_map(|(key, it)| pairs(&format!("{name}[{key}]"), it)).collect(),
        other => vec![(name.into(), show::plain(other))],
    }
}

pub fn joined(value: &Value) -> String {
    value
        .as_array()
        .map_or_else(|| show::plain(value), |items| items.iter().map(show::plain).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const PATH: &str = r"(/(a|b|é|\.|\.\.|%2e|%2E|%2f|%5c|%25|%61|%20|%09|%|2e|[?#@:;\\ ]){0,3}){1,4}";

    proptest! {
        #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_path_that_is_sent_is_the_one_that_was_judged_and_lies_under_the_base(text in PATH) {
            let Ok(path) = Path::parse(&text) else {
                let is_plain = !text.starts_with("//") && text.chars().all(|c| "/abé?#@:".contains(c));
                prop_assert!(!is_plain, "it was refused");
                return Ok(());
            };
            let url = Request::new(Method::GET, path.clone()).url(&"https://api.test/v1".parse()?);
            // As the server reads it.
            let url: Url = url.as_str().parse()?;
            prop_assert_eq!((url.host_str(), url.query(), url.fragment()), (Some("api.test"), None, None));
            let slash = if path.ends_in_slash { "/" } else { "" };
            let judged: String = path.segments.iter().map(|segment| format!("/{segment}")).collect();
            prop_assert_eq!(percent_decode_str(url.path()).decode_utf8()?, format!("/v1{judged}{slash}"));
            prop_assert!(judged.split('/').all(|segment| ![".", ".."].contains(&segment)));
        }
    }
}
