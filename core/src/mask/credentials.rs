//! Credentials that their own first characters give away.

use super::{Kind, Span, byte_at, is_sensitive_name, run_end, run_start, starts_word};
use aho_corasick::{AhoCorasick, Input, MatchKind};
use memchr::{memchr, memmem};
use std::ops::Range;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
enum Form {
    /// At least this many letters and digits.
    Plain(usize),
    /// At least this many, with `-` and `_` too.
    Dashed(usize),
    /// At least this many, with `.` and the rest of Base64 too.
    Dotted(usize),
    /// The token follows the word, which stays.
    Bearer,
    /// A user and password follow, in Base64.
    Basic,
    /// A password follows, up to the next space or URL-encoded `&`.
    Argument,
    /// A flag's name follows. If that is sensitive, so is the next word.
    Flag,
    /// The end of a variable's name. A short value is a row's key or a switch.
    Variable,
    /// `user:password` follows.
    Login,
    /// A quoted password follows the words, as in SQL.
    Quoted,
    JwtPayload,
    Pem,
}

const FORMS: &[(&str, Form)] = &[
    ("AKIA|ASIA", Form::Plain(16)),
    ("ghp_|gho_|ghu_|ghs_|ghr_|npm_|dop_v1_|shpat_|hf_", Form::Plain(30)),
    ("sk_live_|sk_test_|rk_live_|whsec_", Form::Plain(16)),
    ("github_pat_|glpat-|glrt-|glsa_|xoxb-|xoxp-|xoxa-|xoxs-|xapp-|pypi-|GOCSPX-|sk-|grk_|hvs.", Form::Dashed(20)),
    ("AIza", Form::Dashed(35)),
    ("ya29.|SG.|eyJhbGci|hooks.slack.com/services/", Form::Dotted(24)),
    ("Bearer |bearer ", Form::Bearer),
    ("Basic ", Form::Basic),
    ("--password |--token |assword%3D|token%3D|secret%3D", Form::Argument),
    ("--", Form::Flag),
    ("_KEY=|_PASS=", Form::Variable),
    (" -u |--user ", Form::Login),
    ("PASSWORD '|PASSWORD E'|assword '|IDENTIFIED BY '|identified by '|_password USING '", Form::Quoted),
    (".eyJ", Form::JwtPayload),
    ("-----BEGIN ", Form::Pem),
];

/// A private key is shorter than this, even with other columns between its lines.
const MAX_KEY_BYTES: usize = 32 << 10;

static PREFIXES: LazyLock<(AhoCorasick, Vec<Form>)> = LazyLock::new(|| {
    let each = FORMS.iter().flat_map(|(prefixes, form)| prefixes.split('|').map(|prefix| (prefix, *form)));
    let (prefixes, forms): (Vec<_>, _) = each.unzip();
    (AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(prefixes).expect("a fixed list"), forms)
});

pub(super) fn find(text: &[u8], spans: &mut Vec<Span>) {
    let ((prefixes, forms), mut from, mut pem_end) = (&*PREFIXES, 0, 0);
    while let Some(found) = prefixes.find(Input::new(text).range(from..)) {
        let (start, body) = (found.start(), found.end());
        let whole = |end: Option<usize>| end.map(|end| start..end);
        let range = match forms[found.pattern()] {
            // Short prefixes also end ordinary words, as in "disk-".
            _ if found.len() < 4 && !starts_word(text, start) => None,
            Form::Plain(least) => whole(token_end(text, body, least, |byte| byte.is_ascii_alphanumeric())),
            Form::Dashed(least) => whole(token_end(text, body, least, is_dashed)),
            Form::Dotted(least) => whole(token_end(text, body, least, is_dotted)),
            Form::Bearer => token_end(text, body, 16, is_dotted).map(|end| body..end),
            Form::Basic => basic(text, body),
            Form::Argument => argument(text, body),
            Form::Flag => flag(text, body),
            Form::Variable if text[..start].ends_with(b"PUBLIC") => None,
            Form::Variable => argument(text, body).filter(|value| value.len() >= 8),
            Form::Login => {
                let colon = run_end(text, body, is_dashed);
                // As in `-u 1000:1000`.
                let is_login = byte_at(text, colon) == b':' && !byte_at(text, body).is_ascii_digit();
                is_login.then(|| argument(text, colon + 1)).flatten()
            }
            Form::Quoted => Some(body..super::pairs::closing_quote(text, body, b'\'', 0)),
            Form::JwtPayload => jwt(text, start),
            Form::Pem => private_key(text, body, &mut pem_end).map(|end| start..end),
        };
        from = range.as_ref().map_or(start + 1, |range| range.end.max(body));
        spans.extend(range.map(|range| Span { range, kind: Kind::Secret }));
    }
}

fn is_dashed(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_'
}

fn is_dotted(byte: u8) -> bool {
    is_dashed(byte) || b"./+=~".contains(&byte)
}

/// Only the first bytes decide, so that a failure costs little. Random text is not all lower-case words.
fn token_end(text: &[u8], start: usize, least: usize, within: impl Fn(u8) -> bool) -> Option<usize> {
    let first = text.get(start..start + least)?;
    let is_random = first.iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
        || first.iter().all(u8::is_ascii_lowercase);
    (is_random && first.iter().all(|byte| within(*byte))).then(|| run_end(text, start, within))
}

fn basic(text: &[u8], start: usize) -> Option<Range<usize>> {
    let range = start..run_end(text, start, is_dotted);
    let login = data_encoding::BASE64.decode(&text[range.clone()]).ok()?;
    (login.contains(&b':') && login.iter().all(|byte| *byte >= b' ') && str::from_utf8(&login).is_ok()).then_some(range)
}

fn flag(text: &[u8], start: usize) -> Option<Range<usize>> {
    const MAX_NAME_BYTES: usize = 64;
    byte_at(text, start).is_ascii_alphabetic().then_some(())?;
    let end = run_end(&text[..text.len().min(start + MAX_NAME_BYTES)], start, |byte| is_dashed(byte) || byte == b'.');
    let name = str::from_utf8(&text[start..end]).ok().filter(|name| !name.starts_with("no-"))?;
    (byte_at(text, end) == b' ' && is_sensitive_name(name)).then_some(())?;
    argument(text, run_end(text, end, |byte| byte == b' '))
}

fn argument(text: &[u8], start: usize) -> Option<Range<usize>> {
    match byte_at(text, start) {
        b'-' => None,
        quote @ (b'"' | b'\'') => Some(start + 1..super::pairs::closing_quote(text, start + 1, quote, 0)),
        _ => {
            let ends =
                |at: &usize| text[*at] <= b' ' || b"\"\\".contains(&text[*at]) || text[*at..].starts_with(b"%26");
            Some(start..(start..text.len()).find(ends).unwrap_or(text.len()))
        }
    }
}

fn jwt(text: &[u8], dot: usize) -> Option<Range<usize>> {
    let header = run_start(text, dot, is_dashed);
    let start = header + memmem::find(&text[header..dot], b"eyJ")?;
    Some(start..run_end(text, dot, |byte| is_dashed(byte) || byte == b'.'))
}

fn is_of_a_key(text: &[u8], label: usize) -> bool {
    memmem::find(&text[label..text.len().min(label + 40)], b"PRIVATE KEY").is_some()
}

/// `next_end` remembers the last search for an END line, so that no text is searched twice.
fn private_key(text: &[u8], label: usize, next_end: &mut usize) -> Option<usize> {
    is_of_a_key(text, label).then_some(())?;
    if *next_end < label {
        *next_end = memmem::find(&text[label..], b"-----END ").map_or(usize::MAX, |at| label + at);
    }
    Some(match *next_end - label < MAX_KEY_BYTES && is_of_a_key(text, *next_end) {
        true => run_end(text, run_end(text, *next_end + 5, |b| b.is_ascii_uppercase() || b == b' '), |b| b == b'-'),
        false => memchr(0, &text[label..]).map_or(text.len(), |at| label + at),
    })
}
