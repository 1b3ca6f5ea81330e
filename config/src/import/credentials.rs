//! Tells a credential from a setting. In doubt it is one, as a setting in the vault still works.

use super::words;
use std::ops::Range;

/// Anywhere in a name, as in `PGPASSWORD`.
const STEMS: &str =
    "apikey authorization cookie credential keydata passhash passphrase passwd password pwd secret tokenhash";
const ENDINGS: &str = "key pass signature token";
const WORDS: &str = "auth bearer cvc cvv dsn pat sig";
/// A name that ends so says something about a credential, as `AUTH_MODE` does.
const ABOUT: &str = "dir directory enabled file method mode name path scheme timeout ttl type";
/// Their keys open nothing.
const KEYED: &str = "board cache issue partition project sort space";
const SCHEMES: &str = "basic bearer token";
/// Before the program that one of these runs, `-p` names a package, a project or a Python.
const RUNNERS: &str = "bunx cargo compose dlx docker exec npm npx pnpm run tool uv uvx yarn";

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

pub fn is_named(name: &str) -> bool {
    let words = words(name);
    let (whole, before) = (words.concat(), std::iter::once("").chain(words.iter().map(String::as_str)));
    let says_so = |(before, word): (&str, &String)| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_harmless = word == "bypass" || word == "key" && has(KEYED, before);
        !is_harmless && (has(WORDS, word) || ENDINGS.split(' ').any(|ending| word.ends_with(ending)))
    };
    !words.last().is_some_and(|last| has(ABOUT, last))
        && (STEMS.split(' ').any(|stem| whole.contains(stem)) || before.zip(&words).any(says_so))
}

pub fn is_token(value: &str) -> bool {
    value.len() >= 20
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+=".contains(c))
        && value.split(['-', '_', '.']).any(|run| run.len() >= 12 && run.contains(|c: char| c.is_ascii_digit()))
}

/// Whoever has such a URL can use it.
pub fn is_private_url(name: &str, value: &str) -> bool {
    let is_a_hook = |text: &str| words(text).iter().any(|word| has("hook hooks webhook webhooks", word));
    value.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '=']) || is_a_hook(name) || is_a_hook(rest))
}

/// What follows a scheme such as `Bearer`, so that the token is masked by itself.
pub fn without_scheme(value: &str) -> &str {
    value.split_once(' ').filter(|(scheme, _)| has(SCHEMES, scheme)).map_or(value, |(_, token)| token.trim_start())
}

/// Whether this is a password, if it follows `-p` after these words.
pub fn is_short_password(earlier: &[String], value: &str) -> bool {
    let is_a_port = value.trim_end_matches("/tcp").split([':', '.']).all(|part| part.parse::<u16>().is_ok());
    let program = earlier.first().and_then(|path| path.rsplit('/').next());
    let mut operands = earlier.array_windows().filter(|[flag, word]| flag != "-p" && !word.starts_with('-'));
    let is_a_runners = program.is_some_and(|it| has(RUNNERS, it)) && operands.all(|[_, word]| has(RUNNERS, word));
    !is_a_port && !is_a_runners
}

/// The credentials in a text of names and values, such as JSON, a header or a connection string, with their names.
pub fn inside(text: &str) -> Vec<(&str, Range<usize>)> {
    let (mut found, mut from) = (Vec::new(), 0);
    for (at, separator) in text.match_indices(['=', ':']) {
        let Some(before) = text.get(from..at).map(|it| it.trim_end_matches([' ', '"', '\''])) else { continue };
        let lead = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c));
        let (name, rest) = (&before[lead.len()..], text[at + 1..].trim_start());
        let is_first = from == 0 && lead.is_empty();
        let (is_quoted, ends): (_, &[char]) = match rest.chars().next() {
            Some('"') => (true, &['"']),
            Some('\'') => (true, &['\'']),
            Some('{') if separator == "=" => (true, &['}']),
            // A URL's host and port, or a nested object, whose members come next.
            _ if separator == ":" && (lead.ends_with('/') || rest.starts_with(['{', '/'])) => continue,
            _ if separator == ":" => (false, if is_first { &['\n'] } else { &['\n', ',', '}', '"', '\''] }),
            _ if lead.trim_end().ends_with(';') || is_first && rest.contains(';') => (false, &[';']),
            _ => (false, &[';', ' ', '\n']),
        };
        let value = &rest[usize::from(is_quoted)..];
        let (rest, mut is_escaped) = (without_scheme(value), false);
        let length = rest.find(|c| {
            let was_escaped = is_escaped;
            is_escaped = is_quoted && c == '\\' && !was_escaped;
            ends.contains(&c) && !was_escaped
        });
        let (token, start) = (&rest[..length.unwrap_or(rest.len())], text.len() - rest.len());
        let is_one = is_named(name) || value.starts_with("Bearer ") || is_quoted && is_token(token);
        if is_one && !is_plain(token) {
            from = start + token.len();
            found.push((name, start..from));
        }
    }
    found
}

/// No credential, whatever it is called.
pub fn is_plain(value: &str) -> bool {
    ["", "true", "false"].contains(&value)
        || value.contains("${")
        || value.starts_with('/') && std::path::Path::new(value).exists()
}
