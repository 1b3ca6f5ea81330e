//! The vault's own secrets, in each form that they commonly turn up in.

use super::{Kind, Span, before, run_end, run_start};
use aho_corasick::{AhoCorasick, AhoCorasickKind, Anchored, BuildError, Input, MatchKind, StartKind};
use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Each secret has dozens of forms, too many for a vectorised search. But all are long, so it is enough to sample
/// the text: four bytes at every `stride`, looked up among the fours that forms start with.
pub(super) struct KnownSecrets {
    forms: AhoCorasick,
    stride: usize,
    fours: Vec<u64>,
}

/// Secrets that were fetched from outside. Every masker shares these, so even the call that fetched one hides it.
#[derive(Clone, Default)]
pub struct Learnt(Arc<RwLock<(Vec<SecretString>, Option<KnownSecrets>)>>);

impl Learnt {
    pub fn add(&self, secret: &SecretString) -> Result<(), BuildError> {
        const KEPT: usize = 256;
        let (all, known) = &mut *self.0.write();
        let (mut latest, count) = (all.clone(), all.len());
        latest.retain(|other| other.expose_secret() != secret.expose_secret());
        latest.push(secret.clone());
        if latest.len() > count {
            latest.drain(..latest.len().saturating_sub(KEPT));
            *known = Some(KnownSecrets::new(&latest)?);
        }
        *all = latest;
        Ok(())
    }

    pub(super) fn find(&self, text: &[u8], spans: &mut Vec<Span>) {
        self.0.read().1.iter().for_each(|known| known.find(text, spans));
    }
}

const FILTER_BITS: u32 = 18;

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
        let strong = secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| !is_weak_secret(secret));
        let forms: BTreeSet<_> = strong.flat_map(forms).collect();
        let stride = forms.iter().map(|form| form.len() - 3).min().unwrap_or(usize::MAX).min(16);
        let mut fours = vec![0; 1 << (FILTER_BITS - 6)];
        for four in forms.iter().flat_map(|form| form.as_bytes().array_windows().take(stride)) {
            fours[place(four) / 64] |= 1 << (place(four) % 64);
        }
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).start_kind(StartKind::Anchored);
        Ok(Self { forms: builder.kind(Some(AhoCorasickKind::ContiguousNFA)).build(forms)?, stride, fours })
    }

    pub fn find(&self, text: &[u8], spans: &mut Vec<Span>) {
        self.find_unbroken(text, spans);
        let mut from = 0;
        for at in memchr::memchr2_iter(b'\n', b'\\', text) {
            if at >= from
                && let Some((joined, places)) = unwrapped(text, at)
            {
                let mut found = Vec::new();
                self.find_unbroken(&joined, &mut found);
                let place = |at: usize| {
                    let (in_joined, in_text) = places[places.partition_point(|(start, _)| *start <= at) - 1];
                    in_text + at - in_joined
                };
                spans.extend(
                    found
                        .into_iter()
                        .map(|Span { range, kind }| Span { range: place(range.start)..place(range.end - 1) + 1, kind }),
                );
                from = place(joined.len()) + 2;
            }
        }
    }

    fn find_unbroken(&self, text: &[u8], spans: &mut Vec<Span>) {
        for (at, four) in text.array_windows().enumerate().step_by(self.stride) {
            if self.fours[place(four) / 64] >> (place(four) % 64) & 1 == 1 {
                let starts = (at + 1).saturating_sub(self.stride)..=at;
                let found =
                    starts.filter_map(|at| self.forms.find(Input::new(text).range(at..).anchored(Anchored::Yes)));
                spans.extend(found.map(|found| Span { range: found.range(), kind: Kind::Secret }));
            }
        }
    }
}

/// For each line: where it starts once they are joined, and in the text.
type Places = Vec<(usize, usize)>;

/// Encoders wrap Base64 at 60 to 76 columns. If this line break ends such a line, joins it to those that follow.
fn unwrapped(text: &[u8], line_break: usize) -> Option<(Vec<u8>, Places)> {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(&byte);
    let mut end = line_break - usize::from(before(text, line_break, 1) == b'\r');
    text.get(end.checked_sub(60)?..end)?.iter().rev().all(|byte| is_base64(*byte)).then_some(())?;
    let (mut start, mut joined, mut places) = (run_start(text, end, is_base64), Vec::new(), Vec::new());
    loop {
        places.push((joined.len(), start));
        joined.extend(&text[start..end]);
        let mut breaks = [&b"\n"[..], b"\r\n", br"\n", br"\r\n"].into_iter().filter(|_| end - start >= 60);
        let Some(line_break) = breaks.find(|line_break| text[end..].starts_with(line_break)) else {
            return Some((joined, places));
        };
        start = run_end(text, end + line_break.len(), |byte| byte == b' ');
        end = run_end(text, start, is_base64);
    }
}

fn place(four: &[u8; 4]) -> usize {
    (u32::from_le_bytes(*four).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS)) as usize
}

fn forms(secret: &str) -> Vec<String> {
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let mut forms = vec![
        secret.to_owned(),
        secret.replace('\'', "''"),
        secret.replace('"', "\"\""),
        json.to_owned(),
        json.replace('/', "\\/"),
        // JSON inside a JSON string.
        json.replace('\\', "\\\\").replace('"', "\\\""),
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
