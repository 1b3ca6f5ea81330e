//! The vault's own secrets, in each form that they commonly turn up in.

use aho_corasick::{AhoCorasick, BuildError, Input, MatchKind};
use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Default)]
pub(super) struct KnownSecrets(Option<AhoCorasick>);

/// Whether a password is so short or common that masking it everywhere would shred ordinary results, and by the
/// holes give it away. Such a one is masked only where it stands as a password.
pub fn is_weak_secret(secret: &str) -> bool {
    const COMMON: [&str; 10] = [
        "password",
        "postgres",
        "postgresql",
        "database",
        "changeme",
        "localhost",
        "development",
        "production",
        "administrator",
        "readonly",
    ];
    let only = |class: fn(&char) -> bool| secret.chars().all(|c| class(&c));
    secret.len() < 6
        || (secret.len() < 8 && only(char::is_ascii_alphabetic))
        || (secret.len() < 9 && only(char::is_ascii_digit))
        || COMMON.iter().any(|word| word.eq_ignore_ascii_case(secret))
}

impl KnownSecrets {
    pub fn new(secrets: &[SecretString]) -> Result<Self, BuildError> {
        let forms: BTreeSet<_> = secrets.iter().flat_map(|secret| forms(secret.expose_secret())).collect();
        if forms.is_empty() {
            return Ok(Self(None));
        }
        AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(forms).map(Some).map(Self)
    }

    /// In order. Secrets that overlap make one span, so that no end of either is left showing.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let (mut spans, mut from) = (Vec::<Range<usize>>::new(), 0);
        while let Some(found) = self.0.as_ref().and_then(|all| all.find(Input::new(text).range(from..))) {
            match spans.last_mut() {
                Some(last) if found.start() < last.end => last.end = last.end.max(found.end()),
                _ => spans.push(found.range()),
            }
            from = found.start() + 1;
        }
        spans
    }
}

fn forms(secret: &str) -> Vec<String> {
    if is_weak_secret(secret) {
        return vec![format!(":{secret}@"), format!("password={secret}")];
    }
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let mut forms = vec![
        secret.to_owned(),
        secret.replace('\'', "''"),
        secret.replace('"', "\"\""),
        json.to_owned(),
        json.replace('/', "\\/"),
        escape_json(json, |c| !c.is_ascii()),
        // As Go writes it.
        escape_json(json, |c| "<>&".contains(c)),
        HEXLOWER.encode(secret.as_bytes()),
        HEXUPPER.encode(secret.as_bytes()),
    ];
    // URL encoders differ in which marks they leave alone, and in the case of their digits.
    for unreserved in ["", "-_.", "-_.~", "-_.~/", "-_.*", "-_.~!*'()", "-_.~!$&'()*+,;=", "-_.~!*'();,/?:@&=+$#"] {
        let encode = |lower: bool| -> String {
            let one = |c: char| match utf8_percent_encode(c.encode_utf8(&mut [0; 4]), NON_ALPHANUMERIC).to_string() {
                _ if c.is_ascii_alphanumeric() || unreserved.contains(c) => c.to_string(),
                escape if lower => escape.to_lowercase(),
                escape => escape,
            };
            secret.chars().map(one).collect()
        };
        forms.extend([encode(false), encode(true), encode(false).replace("%20", "+")]);
    }
    // Inside longer Base64, the secret may start at any of three offsets. The characters at each end also hold
    // bits of its neighbours, so they are left out.
    for offset in 0..3_usize {
        let padded = [&[0; 2][..offset], secret.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..padded.len() * 8 / 6;
        forms.extend([&BASE64_NOPAD, &BASE64URL_NOPAD].map(|base| base.encode(&padded)[own.clone()].to_owned()));
    }
    forms
}

fn escape_json(json: &str, escaped: fn(char) -> bool) -> String {
    let one = |c: char| match escaped(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => c.to_string(),
    };
    json.chars().map(one).collect()
}
