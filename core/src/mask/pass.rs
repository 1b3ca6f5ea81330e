//! One piece of masking: it replaces what the finders found, and what names and field rules say to hide.

use super::names::{Meaning, is_a_mount, meaning, names_a_value, names_an_id};
use super::{Given, Kind, MASKED, Masker, SECRET, Span, json, personal, tags};
use crate::bytes::{hex, looks_like_hex, text_or_hex};
use crate::output::{Concealment, Form, Slot, Table};
use crate::{Entry, Excerpt};
use gaterook_config::Path;
use regex::{Captures, Regex};
use serde_json::Value;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

pub(crate) struct Pass<'a> {
    masker: &'a Masker,
    /// How many values it has changed.
    pub count: usize,
    pub given: Given,
}

impl<'a> Pass<'a> {
    pub fn new(masker: &'a Masker) -> Self {
        Self { masker, count: 0, given: Given::default() }
    }

    pub fn text<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let spans = self.masker.find(text);
        if spans.is_empty() {
            return text.into();
        }
        let mut masked = String::with_capacity(text.len());
        self.replace(text, 0..text.len(), &spans, &mut masked);
        self.count += 1;
        masked.into()
    }

    pub fn text_with_binary(&mut self, text: &str) -> String {
        static BINARY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"\\+x((?:[0-9a-f]{2})+)|"base64":"([A-Za-z0-9+/=]+)""#).expect("the pattern is valid")
        });
        let text = BINARY.replace_all(text, |found: &Captures<'_>| {
            let mut forms =
                [(found.get(1), data_encoding::HEXLOWER), (found.get(2), data_encoding::BASE64)].into_iter();
            let bytes = forms.find_map(|(digits, encoding)| encoding.decode(digits?.as_str().as_bytes()).ok());
            if bytes.is_some_and(|bytes| self.hides_in(&bytes)) { MASKED.into() } else { found[0].to_owned() }
        });
        self.text(&text).into_owned()
    }

    /// Masks keys and values at any depth.
    pub fn value(&mut self, value: &mut Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => {
                if let Cow::Owned(masked) = self.text(&number.to_string()) {
                    *value = masked.into();
                }
            }
            Value::String(text) if self.hides_in_binary(text) => (*text, self.count) = (MASKED.into(), self.count + 1),
            Value::String(text) => self.string(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                // As in a table of settings, the member before a value may hold its name.
                let mut named = None;
                for (mut key, mut member) in std::mem::take(members) {
                    let holds = member.as_str().filter(|text| !text.contains(' ') && super::is_sensitive_name(text));
                    let name = std::mem::replace(&mut named, holds.map(String::from)).filter(|_| names_a_value(&key));
                    self.member(name.as_ref().unwrap_or(&key), &mut member);
                    self.string(&mut key);
                    members.insert(key, member);
                }
            }
        }
    }

    /// What its key says of a value counts too.
    fn member(&mut self, key: &str, value: &mut Value) {
        let holds_phones = self.masker.personal_data && meaning(key.as_bytes()) == Some(Meaning::Phone);
        let decoded = |text: &str| data_encoding::BASE64.decode(text.as_bytes()).unwrap_or_default();
        let mut masked = String::new();
        let phone =
            holds_phones.then(|| spelling(value)).flatten().filter(|it| personal::is_phone_number(it.as_bytes()));
        let is_sensitive = super::is_sensitive_name(key) && !is_a_mount(key, value);
        match (&mut *value, phone) {
            (Value::Null, _) => return,
            _ if self.masker.is_field(key.as_bytes()) => masked.push_str(MASKED),
            (Value::Bool(_), _) => return,
            _ if is_sensitive => masked.push_str(SECRET),
            (_, Some(phone)) => self.mark(Kind::Phone, &phone, &mut masked),
            (Value::Array(items), _) if holds_phones => {
                return items.iter_mut().for_each(|item| self.member(key, item));
            }
            (Value::String(text), _) if key == "base64" && self.hides_in(&decoded(text)) => masked.push_str(MASKED),
            _ => return self.value(value),
        }
        (*value, self.count) = (masked.into(), self.count + 1);
    }

    pub fn entry(&mut self, Entry { value, concealed, .. }: &mut Entry) {
        for (pointer, concealment) in concealed {
            let Some(hidden) = value.pointer_mut(pointer) else { continue };
            if !hidden.is_null() || *concealment == Concealment::Derived {
                *hidden = self.conceal(concealment, &gaterook_api::show::plain(hidden)).into();
            }
        }
        self.value(value);
    }

    fn conceal(&mut self, concealment: &Concealment, value: &str) -> String {
        let mut masked = String::new();
        match concealment {
            Concealment::Field(rule) => self.field(rule, value, &mut masked),
            Concealment::Credential => masked.push_str(SECRET),
            _ => masked.push_str(MASKED),
        }
        self.count += 1;
        masked
    }

    /// Up to `length` bytes of it, and where in the whole value they end.
    pub fn excerpt(&mut self, excerpt: &Excerpt, length: usize) -> (String, usize) {
        let Excerpt { window, window_start, concealment, .. } = excerpt;
        let is_whole = window.len() == excerpt.length;
        if *concealment != Concealment::None {
            let concealment = if is_whole { concealment } else { &Concealment::Derived };
            return (self.conceal(concealment, &text_or_hex(window)), excerpt.length);
        }
        // The window's own edges may run through a character.
        let is_inside = |at: usize| window.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
        let edge = |at: usize| (at..at + 3).find(|at| !is_inside(*at)).unwrap_or(at + 3).min(window.len());
        let start = excerpt.start.saturating_sub(*window_start).min(window.len());
        let first = if *window_start > 0 { edge(0) } else { 0 };
        let last = if window_start + window.len() < excerpt.length {
            edge(window.len().saturating_sub(4))
        } else {
            window.len()
        };
        let Some(text) =
            window.get(first..last).and_then(|bytes| str::from_utf8(bytes).ok()).filter(|text| !looks_like_hex(text))
        else {
            let end = (start + length / 2).min(window.len());
            let shown =
                if self.hides_in(window) { self.conceal(&Concealment::Derived, "") } else { hex(&window[start..end]) };
            return (shown, window_start + end);
        };
        let start = text.ceil_char_boundary(start.saturating_sub(first));
        let (mut shown, mut from, end) = (String::new(), start, text.floor_char_boundary(start + length));
        for Span { range, kind } in
            self.masker.find(text).into_iter().filter(|it| it.range.end > start && it.range.start < end)
        {
            shown.push_str(&text[from..range.start.max(from)]);
            // A tag of a part could be guessed.
            if range.start < start || range.end > end {
                shown.push_str(MASKED)
            } else {
                self.mark(kind, &text[range.clone()], &mut shown)
            }
            (from, self.count) = (range.end.min(end), self.count + 1);
        }
        (shown + &text[from..end], window_start + first + end)
    }

    fn string(&mut self, text: &mut String) {
        if let Cow::Owned(masked) = self.text(text) {
            *text = masked;
        }
    }

    /// Searches all of a table's text at once.
    pub fn table(&mut self, table: &mut Table) {
        let rule = |(i, name): (usize, &String)| {
            let meaning = meaning(name.as_bytes());
            let concealment = match table.concealment(i) {
                Concealment::None if super::is_sensitive_name(name) => Concealment::Credential,
                concealment => concealment.clone(),
            };
            let holds_phones = meaning == Some(Meaning::Phone) && self.masker.personal_data;
            (concealment, holds_phones, names_an_id(name.as_bytes()), i > 0 && names_a_value(name))
        };
        let columns: Vec<_> = table.columns.iter().enumerate().map(rule).collect();
        table.columns.iter_mut().chain(&mut table.types).for_each(|name| self.string(name));

        let spans = self.masker.find(&table.text);
        // The masked text goes after the rest, so that no other cell moves.
        let (mut spans, mut out, text) = (spans.as_slice(), String::new(), table.text.as_str());
        let mut cell = "";
        for (slot, (concealment, holds_phones, holds_ids, holds_values)) in
            table.cells.iter_mut().zip(columns.iter().cycle())
        {
            spans = &spans[spans.iter().take_while(|span| span.range.end <= slot.range.start).count()..];
            let inside = &spans[..spans.iter().take_while(|span| span.range.start < slot.range.end).count()];
            let (previous, start) = (std::mem::replace(&mut cell, &text[slot.range.clone()]), out.len());
            match (concealment, inside) {
                (Concealment::Derived, _) => out.push_str(MASKED),
                _ if slot.form == Form::Null => continue,
                (Concealment::Credential, _) if slot.form == Form::Bool || cell.is_empty() => continue,
                (Concealment::Credential, _) => out.push_str(SECRET),
                (Concealment::Field(rule), _) => self.field(rule, cell, &mut out),
                (Concealment::Within(rules), _) => self.within(rules, cell, &mut out),
                _ if *holds_values && !previous.contains(' ') && super::is_sensitive_name(previous) => {
                    out.push_str(SECRET)
                }
                (_, []) if self.hides_in_binary(cell) => out.push_str(MASKED),
                (_, []) if *holds_phones && personal::is_phone_number(cell.as_bytes()) => {
                    self.mark(Kind::Phone, cell, &mut out)
                }
                (_, []) => continue,
                (_, [Span { kind: Kind::Card, .. }]) if *holds_ids && cell.bytes().all(|b| b.is_ascii_digit()) => {
                    continue;
                }
                _ => self.replace(text, slot.range.clone(), inside, &mut out),
            }
            *slot = Slot { range: text.len() + start..text.len() + out.len(), form: Form::Quoted };
            self.count += 1;
        }
        table.text.push_str(&out);
    }

    /// Hex would carry past the finders whatever text the bytes hold.
    fn hides_in_binary(&self, cell: &str) -> bool {
        let bytes = cell.strip_prefix("\\x").and_then(|hex| data_encoding::HEXLOWER.decode(hex.as_bytes()).ok());
        bytes.is_some_and(|bytes| self.hides_in(&bytes))
    }

    fn hides_in(&self, bytes: &[u8]) -> bool {
        !self.masker.find(&String::from_utf8_lossy(bytes)).is_empty()
    }

    /// Appends `text[within]` with a marker for each span.
    pub(super) fn replace(&mut self, text: &str, within: Range<usize>, spans: &[Span], out: &mut String) {
        let mut from = within.start;
        for Span { range, kind } in spans {
            let found = range.start.max(from)..range.end.min(within.end);
            out.push_str(&text[from..found.start]);
            from = found.end;
            self.mark(*kind, &text[found], out);
        }
        out.push_str(&text[from..within.end]);
    }

    fn mark(&mut self, kind: Kind, value: &str, out: &mut String) {
        let rules = &self.masker.rules;
        let label = match kind {
            Kind::Secret => return out.push_str(SECRET),
            Kind::Field => return out.push_str(MASKED),
            Kind::Pattern(i) => rules.patterns[i].0.as_str(),
            Kind::Iban => "iban",
            Kind::Card => "card",
            Kind::Email => "email",
            Kind::Phone => "phone",
        };
        // Any other spelling has its own tag, or handing one back could compare with a value that the row does not have.
        let value = match kind {
            Kind::Email => &*percent_encoding::percent_decode_str(value).decode_utf8_lossy(),
            _ => value,
        };
        let hash = tags::hash(&rules.tag_key, label, None, value.as_bytes());
        self.given.add(hash, value, None);
        tags::write(label, hash, out);
    }

    fn field(&mut self, rule: &Path, value: &str, out: &mut String) {
        let is_plain = |name: &&String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let label = rule.parts().last().filter(is_plain).map_or("field", String::as_str);
        let hash = tags::hash(&self.masker.rules.tag_key, label, Some(rule), value.as_bytes());
        self.given.add(hash, value, Some(rule));
        tags::write(label, hash, out);
    }

    fn within(&mut self, rules: &[(Path, Vec<String>)], cell: &str, out: &mut String) {
        let mut text = cell.to_owned();
        for (rule, path) in rules {
            let Some(values) = json::values_at(&text, path) else { return out.push_str(MASKED) };
            let (mut masked, mut from) = (String::new(), 0);
            for range in values {
                let json = &text[range.clone()];
                masked.push_str(&text[from..range.start]);
                masked.push('"');
                self.field(rule, &serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()), &mut masked);
                masked.push('"');
                from = range.end;
            }
            text = masked + &text[from..];
        }
        out.push_str(&self.text(&text));
    }
}

/// Text as it is, or a number's digits, in Extended JSON too.
fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string().trim_end_matches(".0").into()),
        Value::Object(members) if members.len() == 1 => {
            members.iter().find(|(key, _)| key.starts_with("$number")).and_then(|(_, digits)| spelling(digits))
        }
        _ => None,
    }
}
