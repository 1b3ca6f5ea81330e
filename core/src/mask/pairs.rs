//! Values that the name before them gives away: `password=…`, `"token": "…"`, a header, or a URL's user and password.
//!
//! This reads text and not syntax, so it works at any depth of JSON, escaped any number of times, and on fragments.

use super::names::{Meaning, may_have_meaning, meaning};
use super::personal::is_phone_number;
use super::{Kind, Masker, Span, before, byte_at, run_end, run_start};
use std::ops::Range;

/// How far back from a separator its name is looked for.
const MAX_NAME_BYTES: usize = 80;

pub(super) fn find(text: &[u8], masker: &Masker, spans: &mut Vec<Span>) {
    let mut from = 0;
    for at in memchr::memchr3_iter(b'=', b':', b'>', text) {
        if at < from || (before(text, at, 1).is_ascii_digit() && !before(text, at, 2).is_ascii_alphabetic()) {
            continue;
        }
        let found = match text[at..].starts_with(b"://") || text[at..].starts_with(br":\/\/") {
            true => url_password(text, at).map(|range| Span { range, kind: Kind::Secret }),
            false if masker.fields.is_some() && masker.is_field(name_before(text, at)) => {
                field(text, at).map(|range| Span { range, kind: Kind::Field })
            }
            false if text[at] == b'>' => element(text, at).map(|range| Span { range, kind: Kind::Secret }),
            false => pair(text, at, masker.personal_data),
        };
        if let Some(span) = found {
            from = span.range.end;
            spans.push(span);
        }
    }
}

/// The name that ends before `end`, past any quotes and spaces.
pub(super) fn name_before(text: &[u8], end: usize) -> &[u8] {
    let name = &text[end.saturating_sub(MAX_NAME_BYTES)..end];
    let name = &name[..run_start(name, name.len(), |byte| b"\"'\\ \t]`".contains(&byte))];
    &name[run_start(name, name.len(), |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.'))..]
}

/// A field's value may be several words, so one with no quotes runs to whatever could end it.
fn field(text: &[u8], separator: usize) -> Option<Range<usize>> {
    let (name, start) =
        (separator - name_before(text, separator).len(), run_end(text, separator + 1, |byte| byte == b' '));
    let until = |ends: &[u8]| start..run_end(text, start, |byte| !ends.contains(&byte));
    match text[separator] {
        b'>' => (before(text, name, 1) == b'<').then(|| until(b"<\0")),
        _ if before(text, separator, 1) == b'"' || b"\"'\\{[".contains(&byte_at(text, start)) => {
            value(text, separator, start, Meaning::Credential)
        }
        b':' => line_value(text, name, start).or_else(|| Some(until(b"\n\0"))),
        _ => Some(until(b"&\n\0")),
    }
}

/// What `<password>` holds.
fn element(text: &[u8], close: usize) -> Option<Range<usize>> {
    let name = name_before(text, Some(close).filter(|close| may_have_meaning(&text[..*close]))?);
    let opens = before(text, close, name.len() + 1) == b'<' && meaning(name) == Some(Meaning::Credential);
    let end = opens.then(|| run_end(text, close + 1, |byte| !b"<\n\0".contains(&byte)))?;
    text[end..].starts_with(b"</").then_some(close + 1..end)
}

/// `{"name": "DB_PASSWORD", "value": …}` and its like: the word before `value` says what that is.
fn meaning_of_value(text: &[u8], separator: usize) -> Option<Meaning> {
    let near = &text[separator.saturating_sub(2 * MAX_NAME_BYTES)..separator];
    let value = run_start(near, near.len(), |byte| !byte.is_ascii_alphabetic()).checked_sub("value".len())?;
    let skip = |end| run_start(near, end, |byte| b"\"'\\, \r\n".contains(&byte));
    meaning(name_before(near, if near[..skip(value)].ends_with(br"\n") { skip(skip(value) - 1) } else { skip(value) }))
}

/// As in YAML, where a name starts its line, and the value runs to the end of it or over the indented lines below.
fn line_value(text: &[u8], name: usize, start: usize) -> Option<Range<usize>> {
    let line = run_start(text, name, |byte| byte == b' ');
    let line_end = |from| run_end(text, from, |byte| byte != b'\n' && byte != 0);
    if !matches!(before(text, line, 1), b'\n' | 0) || b"\"'\\{[".contains(&byte_at(text, start)) {
        return None;
    }
    let mut end = line_end(start);
    let is_indented = |next: usize| run_end(text, next, |byte| byte == b' ') - next > name - line;
    while b"|>".contains(&byte_at(text, start)) && byte_at(text, end) == b'\n' && is_indented(end + 1) {
        end = line_end(end + 1);
    }
    Some(start..end - usize::from(before(text, end, 1) == b'\r'))
}

fn pair(text: &[u8], separator: usize, personal_data: bool) -> Option<Span> {
    let last = before(text, separator, 1);
    if (last.is_ascii_alphabetic() && !may_have_meaning(&text[..separator])) || text[separator..].starts_with(b"::") {
        return None;
    }
    let name = name_before(text, separator);
    // In an ARN or a Redis key, `:secret:` is a part of a path.
    let in_path = text[separator] == b':' && last != b'"' && before(text, separator, name.len() + 1) == b':';
    let in_tag =
        text[..separator - name.len()].ends_with("‹".as_bytes()) && byte_at(text, separator + 14) == "›".as_bytes()[0];
    let meaning = if name.eq_ignore_ascii_case(b"value") { meaning_of_value(text, separator) } else { meaning(name) };
    let is_directory = name.ends_with(b"PWD") && name.len() <= "OLDPWD".len() && byte_at(text, separator + 1) == b'/';
    let meaning =
        meaning.filter(|_| !is_directory).filter(|_| !in_tag && (!in_path || byte_at(text, separator + 1) == b' '))?;
    let mut start = run_end(text, separator + 1, |byte| byte == b'=' || byte == b'>');
    // After `password=`, a space means that it is empty.
    if text[separator] == b':'
        || last.is_ascii_whitespace()
        || start > separator + 1
        || matches!(byte_at(text, start + 1), b'"' | b'\'')
    {
        start = run_end(text, start, |byte| byte == b' ' || byte == b'\t');
    }
    if meaning == Meaning::Phone {
        let start = run_end(text, start, |byte| matches!(byte, b'"' | b'\'' | b'\\'));
        let end = run_end(text, start, |byte| byte.is_ascii_digit() || b"+-.() ".contains(&byte));
        let range = start..start + run_start(&text[start..], end - start, |byte| !byte.is_ascii_digit());
        return (personal_data && is_phone_number(&text[range.clone()])).then_some(Span { range, kind: Kind::Phone });
    }
    let range = value(text, separator, start, meaning)?;
    let is_yaml = text[separator] == b':' && start > separator + 1 && last.is_ascii_alphanumeric();
    let range = is_yaml.then(|| line_value(text, separator - name.len(), start)).flatten().unwrap_or(range);
    Some(Span { range, kind: Kind::Secret })
}

fn value(text: &[u8], separator: usize, start: usize, meaning: Meaning) -> Option<Range<usize>> {
    let opening = run_end(text, start, |byte| byte == b'\\');
    let range = match byte_at(text, opening) {
        // CSV and PostgreSQL's records double each quote, the name's included.
        quote @ (b'"' | b'\'') if text[..separator].ends_with(&text[start..=opening].repeat(2)) => {
            let (escapes, inside) = (opening - start, text.len().min(2 * (opening + 1) - start));
            let mut end = closing_quote(text, inside, quote, escapes);
            while before(text, end, 1) == b'\\' && byte_at(text, end) != 0 {
                end = closing_quote(text, text.len().min(end + 2 * (escapes + 1)), quote, escapes);
            }
            inside..end
        }
        quote @ (b'"' | b'\'') => opening + 1..closing_quote(text, opening + 1, quote, opening - start),
        b'{' | b'[' if opening == start => {
            let escapes = (1..).take_while(|back| before(text, separator, back + 1) == b'\\').count();
            start..closing_bracket(text, start, escapes)
        }
        _ => start..bare_end(text, start, meaning),
    };
    let is_bare = range.start == start;
    let says_nothing = |word: &[u8]| text[range.clone()].eq_ignore_ascii_case(word);
    // The rest of these go on from a message such as "invalid token: expired".
    let nothing = "null true false none nil ? [] {} expired invalid missing required not connection";
    (!(is_bare && nothing.split(' ').map(str::as_bytes).any(says_nothing))).then_some(range)
}

/// Where a string ends, given how many backslashes its opening quote had.
pub(super) fn closing_quote(text: &[u8], mut at: usize, quote: u8, escapes: usize) -> usize {
    while let Some(found) = memchr::memchr2(quote, 0, &text[at..]).map(|found| at + found) {
        if text[found] == 0 {
            return found;
        }
        let backslashes = found - run_start(text, found, |byte| byte == b'\\').max(at);
        if quote == b'\'' && byte_at(text, found + 1) == quote {
            at = found + 2;
        } else if backslashes % (2 * escapes + 2) == escapes {
            return found - escapes;
        } else {
            at = found + 1;
        }
    }
    text.len()
}

fn closing_bracket(text: &[u8], mut at: usize, escapes: usize) -> usize {
    let mut depth = 0_usize;
    loop {
        match byte_at(text, at) {
            0 => return at.min(text.len()),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            b'"' => match closing_quote(text, at + 1, b'"', escapes) {
                end if byte_at(text, end) == 0 => return end,
                end => at = end + escapes,
            },
            _ => {}
        }
        at += 1;
    }
}

/// A password may hold any punctuation, so only a space, a quote or the next pair ends it.
fn bare_end(text: &[u8], start: usize, meaning: Meaning) -> usize {
    let is_next_pair = |at| {
        let name_end = run_end(text, at, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b' '));
        name_end > at && byte_at(text, name_end) == b'='
    };
    let ends = |at: &usize| match (text[*at], byte_at(text, at + 1)) {
        (0 | b'\n' | b'\r', _) | (b'\\', b'"' | b'n' | b'r') => true,
        (b'"' | b'\'', next) => {
            meaning != Meaning::Header && !next.is_ascii_alphanumeric()
                || text[at - 1] == b','
                || b",}]".contains(&next)
        }
        _ if meaning == Meaning::Header => false,
        (b'&' | b';' | b',', _) => is_next_pair(at + 1),
        (byte, _) => byte.is_ascii_whitespace(),
    };
    let end = (start..text.len()).find(ends).unwrap_or(text.len());
    run_start(text, end, |byte| matches!(byte, b',' | b';' | b')' | b'}' | b']' | b'\\')).max(start)
}

/// People leave `/`, `#` and `@` unescaped in a password, so this looks as far as the last `@` before the host's end.
fn url_password(text: &[u8], scheme_end: usize) -> Option<Range<usize>> {
    let user = run_end(text, scheme_end + 1, |byte| byte == b'/' || byte == b'\\');
    let is_plain = |byte: u8| byte > b' ' && !matches!(byte, b'"' | b'\'' | b'<' | b'>');
    let colon = run_end(text, user, |byte| is_plain(byte) && !matches!(byte, b':' | b'/' | b'?' | b'['));
    // A user with no password is a token, if it is as long as one.
    let at = run_end(text, user, |byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    if byte_at(text, at) == b'@' && at - user >= 20 && text[user..at].iter().any(u8::is_ascii_digit) {
        return Some(user..at);
    }
    let after_port = run_end(text, colon + 1, |byte| byte.is_ascii_digit());
    if byte_at(text, colon) != b':'
        || (after_port > colon + 1 && matches!(byte_at(text, after_port), b'/' | b'?' | b',' | b'\\'))
    {
        return None;
    }
    let mut end = None;
    for at in (colon + 1..text.len()).take_while(|at| is_plain(text[*at]) && !text[*at..].starts_with(b"://")).take(512)
    {
        match text[at] {
            b'@' => end = Some(at),
            b'/' | b'?' | b',' if end.is_some() => break,
            _ => {}
        }
    }
    end.map(|end| colon + 1..end)
}
