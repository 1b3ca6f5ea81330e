//! What the name of a key or column says of its values. Only its end counts, so `token_count` is not a token.

use serde_json::Value;
use std::sync::LazyLock;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Credential,
    /// A header whose credential runs to the end of its line.
    Header,
    Phone,
}

const CREDENTIALS: &str = "password passwords passwd passphrase pwd secret secrets token credential credentials \
    apikey apikeys accesskey accountkey appkey authkey encryptionkey hmackey licensekey masterkey privatekey secretkey \
    sessionkey signingkey secretkeybase keydata passwordhash passworddigest passwordsalt passhash pwdhash tokenhash \
    adminpass dbpass smtppass userpass requirepass masterauth rootpass storepass keypass amzsignature cvv cvc";
const HEADERS: &str = "authorization cookie";
const PHONES: &str = "phone phones phonenumber phoneno mobile mobilenumber mobileno msisdn";
/// These, and digits, can follow a name without changing what it means.
const SUFFIXES: [&str; 8] = ["confirmation", "confirm", "prod", "production", "staging", "dev", "old", "new"];
/// These mean something only as the whole name.
const WHOLE: [(&str, Meaning); 3] =
    [("pass", Meaning::Credential), ("sig", Meaning::Credential), ("tel", Meaning::Phone)];
/// These open nothing. An agent needs the tokens to ask for the next page, and the last is a list of names.
const HARMLESS: [&str; 6] =
    ["pagetoken", "nexttoken", "continuationtoken", "synctoken", "idempotencytoken", "imagepullsecrets"];
const LONGEST: usize = 32;

struct Endings {
    all: Vec<(&'static [u8], Meaning)>,
    /// By the last three letters, so that most names are dismissed with one look.
    likely: Vec<bool>,
}

static ENDINGS: LazyLock<Endings> = LazyLock::new(|| {
    let lists = [(CREDENTIALS, Meaning::Credential), (HEADERS, Meaning::Header), (PHONES, Meaning::Phone)];
    let words =
        |(list, meaning): (&'static str, _)| list.split_whitespace().map(move |word| (word.as_bytes(), meaning));
    let (all, mut likely): (Vec<_>, _) = (lists.into_iter().flat_map(words).collect(), vec![false; 1 << 15]);
    let others = SUFFIXES.into_iter().chain(WHOLE.map(|(word, _)| word)).chain(["value"]).map(str::as_bytes);
    all.iter().map(|(word, _)| *word).chain(others).filter_map(last_three).for_each(|i| likely[i] = true);
    Endings { all, likely }
});

fn last_three(name: &[u8]) -> Option<usize> {
    name.last_chunk::<3>().map(|letters| letters.iter().fold(0, |index, letter| index << 5 | usize::from(letter & 31)))
}

/// Whether text that ends so could be a name with a meaning.
pub(super) fn may_have_meaning(text: &[u8]) -> bool {
    last_three(text).is_some_and(|i| ENDINGS.likely[i])
}

pub(super) fn meaning(name: &[u8]) -> Option<Meaning> {
    let starts = |word: &[u8]| {
        let next = name.get(word.len()).copied().unwrap_or(b'a');
        name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
            && (next == b'_' || (next.is_ascii_uppercase() && name[0].is_ascii_lowercase()))
    };
    let is_flag = [&b"is"[..], b"has", b"needs", b"requires"].into_iter().any(starts);
    let (mut buffer, mut start) = ([0; LONGEST], LONGEST);
    for letter in name
        .iter()
        .rev()
        .skip_while(|byte| byte.is_ascii_digit())
        .filter(|byte| byte.is_ascii_alphanumeric())
        .take(LONGEST)
    {
        start -= 1;
        buffer[start] = letter.to_ascii_lowercase();
    }
    let letters = &buffer[start..];
    if is_flag || !may_have_meaning(letters) || HARMLESS.iter().any(|word| letters.ends_with(word.as_bytes())) {
        return None;
    }
    let letters = SUFFIXES.iter().find_map(|suffix| letters.strip_suffix(suffix.as_bytes())).unwrap_or(letters);
    let whole = WHOLE.into_iter().find(|(word, _)| word.as_bytes() == letters).map(|(_, meaning)| meaning);
    let ending = ENDINGS.all.iter().find(|(word, _)| word.last() == letters.last() && letters.ends_with(word));
    ending.map(|(_, meaning)| *meaning).or(whole)
}

/// Whether values under this key or in this column are credentials.
pub fn is_sensitive_name(name: &str) -> bool {
    matches!(meaning(name.as_bytes()), Some(Meaning::Credential | Meaning::Header))
}

/// Whether it is a Kubernetes volume's `secret`, which says which one to mount and holds nothing of it.
pub(super) fn is_a_mount(key: &str, value: &Value) -> bool {
    let has_only = |value: &Value, keys: &[&str]| {
        value.as_object().is_some_and(|members| members.keys().all(|key| keys.contains(&key.as_str())))
    };
    let are_paths = |items: &Vec<Value>| items.iter().all(|item| has_only(item, &["key", "path", "mode"]));
    key == "secret"
        && has_only(value, &["secretName", "name", "items", "optional", "defaultMode"])
        && value.get("items").is_none_or(|items| items.as_array().is_some_and(are_paths))
}

/// For a server to match with: every sensitive name, and also the flags and cursors that end as one does.
pub fn sensitive_name_pattern() -> &'static str {
    static PATTERN: LazyLock<String> = LazyLock::new(|| {
        const GAP: &str = "[^a-z0-9]*";
        let any = |words: Vec<&str>| {
            let spread = |word: &str| word.chars().map(|letter| format!("{letter}{GAP}")).collect::<String>();
            words.into_iter().map(spread).collect::<Vec<_>>().join("|")
        };
        let endings = any([CREDENTIALS, HEADERS].into_iter().flat_map(str::split_whitespace).collect());
        let whole = any(WHOLE.into_iter().map(|(word, _)| word).filter(|word| is_sensitive_name(word)).collect());
        format!("(?i)(?:{endings}|^{GAP}(?:{whole}))(?:{})?[0-9]*$", any(SUFFIXES.into()))
    });
    &PATTERN
}

/// A long number under such a name is no card, though one in ten would pass for one.
pub(super) fn names_an_id(name: &[u8]) -> bool {
    const NUMBERED: [&str; 8] =
        ["order", "invoice", "tracking", "serial", "ticket", "receipt", "sequence", "reference"];
    let name = name.strip_suffix(b"s").unwrap_or(name);
    let starts = |word: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
    matches!(
        name,
        [b'i' | b'I', b'd' | b'D']
            | [.., b'_' | b'-' | b'.', b'i' | b'I', b'd' | b'D']
            | [.., b'a'..=b'z', b'I', b'd' | b'D']
    ) || NUMBERED
        .iter()
        .any(|word| starts(word) && name.len() <= word.len() + "_number".len() && !name.ends_with(b"card"))
}

/// In a table of settings, such a column holds the value of what the one before it names.
pub(super) fn names_a_value(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with("value") || ["val", "v", "setting"].contains(&name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_agrees_with_the_names() {
        let pattern = regex::Regex::new(sensitive_name_pattern()).unwrap();
        for word in [CREDENTIALS, HEADERS, PHONES, "pass sig tel name"].into_iter().flat_map(str::split_whitespace) {
            for shape in ["@", "db_@", "@_count", "X-@-Old2", "_@_", "@Confirmation"] {
                let name = shape.replace('@', word);
                assert_eq!(pattern.is_match(&name), is_sensitive_name(&name), "{name}");
            }
        }
    }
}
