//! Splits text where the engine's own lexer would, so that the parser and the server cannot disagree on what is a
//! comment, a string or a second statement. Forms that they might still read differently are refused.

use super::Dialect;
use std::ops::Range;

const MAX_NESTING: usize = 40;
pub const NO_PARAMETERS: &str = "parameters are not supported; write the value into the statement";

pub struct Lexed {
    pub dialect: Dialect,
    /// With a space for each character of a comment and of a final semicolon.
    pub text: String,
    pub tokens: Vec<Token>,
}

#[derive(Debug, Clone)]
pub struct Token {
    pub range: Range<usize>,
    /// A string, or a name in quotes.
    pub quoted: bool,
}

enum Piece {
    Space,
    Comment,
    Plain,
    Quoted,
}

impl Lexed {
    pub fn new(sql: &str, dialect: Dialect) -> Result<Self, String> {
        let mut lexed = Self { dialect, text: String::with_capacity(sql.len()), tokens: Vec::new() };
        let (mut rest, mut depth, mut negations, mut after_escape_string) = (sql, 0_usize, 0, false);
        while !rest.is_empty() {
            let (piece, length) = next(rest, dialect)?;
            let text;
            (text, rest) = rest.split_at(length);
            let range = lexed.text.len()..lexed.text.len() + length;
            match piece {
                Piece::Space => lexed.text.push_str(text),
                Piece::Comment => lexed.text.extend(text.chars().map(|c| if c == '\n' { c } else { ' ' })),
                Piece::Plain | Piece::Quoted => {
                    // PostgreSQL would carry the backslash rules on into the second part.
                    if after_escape_string && text.starts_with('\'') {
                        return Err("an E'…' string cannot be continued here; join the parts with ||".into());
                    }
                    let quoted = matches!(piece, Piece::Quoted);
                    after_escape_string = quoted && text.starts_with(['e', 'E']);
                    let among = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
                    depth = (depth + usize::from(among(&["(", "[", "CASE"])))
                        .saturating_sub(among(&[")", "]", "END"]).into());
                    negations = if among(&["NOT"]) { negations + 1 } else { 0 };
                    if depth + negations > MAX_NESTING {
                        return Err(format!("the statement is nested more than {MAX_NESTING} deep"));
                    }
                    lexed.text.push_str(text);
                    lexed.tokens.push(Token { range, quoted });
                }
            }
        }
        while let Some(last) = lexed.tokens.last().filter(|last| lexed.is(last, ";")) {
            lexed.text.replace_range(last.range.clone(), " ");
            lexed.tokens.pop();
        }
        Ok(lexed)
    }

    pub fn text_of(&self, token: &Token) -> &str {
        &self.text[token.range.clone()]
    }

    pub fn is(&self, token: &Token, word: &str) -> bool {
        self.text_of(token).eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, token: &Token, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(token, word))
    }
}

/// The piece that `text` starts with, and its length.
fn next(text: &str, dialect: Dialect) -> Result<(Piece, usize), String> {
    use Dialect::{Postgres, Sqlite};
    let bytes = text.as_bytes();
    let run = |within: &dyn Fn(u8) -> bool| bytes.iter().take_while(|byte| within(**byte)).count();
    let closed = |length: Option<usize>, what: &str| length.ok_or_else(|| format!("{what} is never closed"));
    let quoted = |length, what| Ok((Piece::Quoted, closed(length, what)?));
    match (bytes, dialect) {
        ([b'-', b'-', ..], Postgres) => Ok((Piece::Comment, run(&|byte| byte != b'\n' && byte != b'\r'))),
        ([b'-', b'-', ..], Sqlite) => Ok((Piece::Comment, run(&|byte| byte != b'\n'))),
        ([b'/', b'*', ..], _) => Ok((Piece::Comment, closed(block_comment(bytes, dialect), "a comment")?)),
        ([b'\'', ..], _) => quoted(delimited(bytes, 0, false), "a string"),
        ([b'"', ..], _) | ([b'`', ..], Sqlite) => quoted(delimited(bytes, 0, false), "a quoted name"),
        ([b'[', ..], Sqlite) => quoted(text.find(']').map(|end| end + 1), "a [name]"),
        ([b'e' | b'E', b'\'', ..], Postgres) => quoted(delimited(bytes, 1, true), "a string"),
        ([b'u' | b'U', b'&', b'\'' | b'"', ..], Postgres) => quoted(delimited(bytes, 2, false), "a U& constant"),
        ([b'$', ..], Postgres) if let Some(tag) = dollar_tag(text) => {
            quoted(text[tag.len()..].find(tag).map(|end| end + 2 * tag.len()), "a dollar-quoted string")
        }
        // An unbound one would be NULL, and `$a(…)` can swallow a quote.
        ([b'$' | b'@' | b':' | b'#' | b'?', ..], Sqlite) => Err(NO_PARAMETERS.into()),
        _ if text.starts_with('\u{feff}') => Ok((Piece::Comment, '\u{feff}'.len_utf8())),
        ([first, ..], _) if first.is_ascii_whitespace() => Ok((Piece::Space, run(&|byte| byte.is_ascii_whitespace()))),
        ([first, ..], _) if first.is_ascii_digit() => Ok((Piece::Plain, run(&|byte| byte.is_ascii_digit()))),
        ([first, ..], _) if starts_name(*first) => {
            let length = run(&|byte| starts_name(byte) || byte.is_ascii_digit() || byte == b'$');
            // To the server these are letters of a name, and to the parser they are spaces.
            match text[..length].chars().find(|c| c.is_whitespace()) {
                Some(c) => Err(format!("U+{:04X} looks like a space and is not one; replace it", u32::from(c))),
                None => Ok((Piece::Plain, length)),
            }
        }
        _ => Ok((Piece::Plain, 1)),
    }
}

fn starts_name(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

/// The length up to the closing quote. A doubled quote does not close.
fn delimited(bytes: &[u8], opening: usize, backslash_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (bytes[opening], opening + 1);
    loop {
        match *bytes.get(at)? {
            b'\\' if backslash_escapes => at += 2,
            byte if byte == quote && bytes.get(at + 1) == Some(&quote) => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

fn block_comment(bytes: &[u8], dialect: Dialect) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" if dialect == Dialect::Postgres => (depth, at) = (depth + 1, at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

/// `$$` or `$name$`, if the text starts with one.
fn dollar_tag(text: &str) -> Option<&str> {
    let name = text.bytes().skip(1).enumerate().take_while(|(i, b)| starts_name(*b) || (*i > 0 && b.is_ascii_digit()));
    text.get(..name.count() + 2).filter(|tag| tag.ends_with('$'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(sql: &str, dialect: Dialect) -> Vec<String> {
        let lexed = Lexed::new(sql, dialect).unwrap();
        assert_eq!(lexed.text.chars().count(), sql.chars().count());
        lexed.tokens.iter().map(|token| lexed.text_of(token).to_owned()).collect()
    }

    #[test]
    fn each_engine_has_its_own_quoting_and_comments() {
        let postgres = |sql| tokens(sql, Dialect::Postgres);
        assert_eq!(
            postgres(r"'a\' E'b\';' $t$;$$$t$ x$a$ $1;; "),
            [r"'a\'", r"E'b\';'", "$t$;$$$t$", "x$a$", "$", "1"]
        );
        assert_eq!(postgres("1 /* é /* */ ; */ 2 -- x\r3"), ["1", "2", "3"]);
        assert_eq!(tokens("[a'] `b``` /* /* */ 1 -- x\r2", Dialect::Sqlite), ["[a']", "`b```", "1"]);
    }

    #[test]
    fn what_is_left_open_or_ambiguous_is_refused() {
        for sql in ["'a", "\"a", "/* /* */", "$a$ b", r"E'a\'", "E'a' -- c\n '\\' x '", "a\u{a0}b"] {
            assert!(Lexed::new(sql, Dialect::Postgres).is_err(), "{sql}");
        }
    }
}
