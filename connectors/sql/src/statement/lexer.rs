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

    /// Whether these words follow one another anywhere among the tokens.
    pub fn has_phrase(&self, tokens: &[Token], phrase: &str) -> bool {
        let mut runs = tokens.windows(phrase.split(' ').count());
        runs.any(|run| run.iter().zip(phrase.split(' ')).all(|(token, word)| self.is(token, word)))
    }

    pub fn is_any(&self, token: &Token, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(token, word))
    }
}

/// The piece that `text` starts with, and its length.
fn next(text: &str, dialect: Dialect) -> Result<(Piece, usize), String> {
    use Dialect::{MySql, Oracle, Postgres, SqlServer, Sqlite};
    let bytes = text.as_bytes();
    let run = |within: &dyn Fn(u8) -> bool| bytes.iter().take_while(|byte| within(**byte)).count();
    let closed = |length: Option<usize>, what: &str| length.ok_or_else(|| format!("{what} is never closed"));
    let quoted = |length, what| Ok((Piece::Quoted, closed(length, what)?));
    match (bytes, dialect) {
        ([b'-', b'-', after, ..], MySql) if *after > b' ' && *after != 0x7f => Ok((Piece::Plain, 1)),
        ([b'-', b'-', ..], Postgres) => Ok((Piece::Comment, run(&|byte| byte != b'\n' && byte != b'\r'))),
        ([b'-', b'-', ..], _) | ([b'#', ..], MySql) => Ok((Piece::Comment, run(&|byte| byte != b'\n'))),
        ([b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..], MySql) => {
            Err("the server would run what is inside a /*! comment; write it out, or leave it out".into())
        }
        ([b'/', b'*', b'+', ..], MySql | Oracle) => {
            Err("an optimizer hint can lift the limits on a call; leave it out".into())
        }
        ([b'/', b'*', ..], _) => Ok((Piece::Comment, closed(block_comment(bytes, dialect), "a comment")?)),
        ([b'\'' | b'"', ..], MySql) => quoted(delimited(bytes, 0, true), "a string"),
        ([b'\'', ..], _) => quoted(delimited(bytes, 0, false), "a string"),
        ([b'"', ..], _) | ([b'`', ..], Sqlite | MySql) => quoted(delimited(bytes, 0, false), "a quoted name"),
        ([b'[', ..], Sqlite) => quoted(text.find(']').map(|end| end + 1), "a [name]"),
        ([b'[', ..], SqlServer) => quoted(delimited(bytes, 0, false), "a [name]"),
        ([b'[', ..], MySql) => Err("write a name in `backticks`, and not in [brackets]".into()),
        ([b'q' | b'Q', b'\'', ..] | [b'n' | b'N', b'q' | b'Q', b'\'', ..], Oracle) => {
            quoted(alternative_quote(text), "a q'…' string")
        }
        ([b'e' | b'E', b'\'', ..], Postgres) => quoted(delimited(bytes, 1, true), "a string"),
        ([b'u' | b'U', b'&', b'\'' | b'"', ..], Postgres) => quoted(delimited(bytes, 2, false), "a U& constant"),
        ([b'$', ..], Postgres) if let Some(tag) = dollar_tag(text) => {
            quoted(text[tag.len()..].find(tag).map(|end| end + 2 * tag.len()), "a dollar-quoted string")
        }
        // An unbound one would be NULL, and `$a(…)` can swallow a quote.
        ([b'$' | b'@' | b':' | b'#' | b'?', ..], Sqlite) | ([b'?', ..], MySql) => Err(NO_PARAMETERS.into()),
        _ if text.starts_with('\u{feff}') => Ok((Piece::Comment, '\u{feff}'.len_utf8())),
        ([first, ..], _) if first.is_ascii_whitespace() => Ok((Piece::Space, run(&|byte| byte.is_ascii_whitespace()))),
        ([b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..], MySql | SqlServer | Oracle) => {
            Ok((Piece::Plain, number(text, dialect)?))
        }
        ([first, ..], _) if first.is_ascii_digit() => Ok((Piece::Plain, run(&|byte| byte.is_ascii_digit()))),
        ([first, ..], _) if starts_name(*first) || (dialect == SqlServer && b"@#".contains(first)) => {
            let length = run(&|byte| continues_name(byte, dialect));
            // To the server these are letters of a name, and to the parser they are spaces.
            match text[..length].chars().find(|c| c.is_whitespace()) {
                Some(c) => Err(format!("U+{:04X} looks like a space and is not one; replace it", u32::from(c))),
                None => Ok((Piece::Plain, length)),
            }
        }
        _ => Ok((Piece::Plain, 1)),
    }
}

/// These servers end a number at a letter, so `1FROM` is two words to them and one name to the parser.
fn number(text: &str, dialect: Dialect) -> Result<usize, String> {
    let bytes = text.as_bytes();
    let over =
        |from: usize, within: &dyn Fn(&u8) -> bool| from + bytes[from..].iter().take_while(|byte| within(byte)).count();
    let whole = over(0, &u8::is_ascii_digit);
    let mut end = if bytes.get(whole) == Some(&b'.') { over(whole + 1, &u8::is_ascii_digit) } else { whole };
    end = match &bytes[end..] {
        [b'x' | b'X' | b'b', ..] if &text[..end] == "0" => over(end + 1, &u8::is_ascii_hexdigit),
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            over(end + 2, &u8::is_ascii_digit)
        }
        [b'f' | b'F' | b'd' | b'D', ..] if dialect == Dialect::Oracle => end + 1,
        _ => end,
    };
    match over(end, &|byte| continues_name(*byte, dialect)) {
        word if word == end => Ok(end),
        word if dialect == Dialect::MySql && end == whole && text[..word].is_ascii() => Ok(word),
        _ => Err("a number runs into a word; put a space between them, or quote the name".into()),
    }
}

/// `q'[…]'`, with any mark in place of the brackets.
fn alternative_quote(text: &str) -> Option<usize> {
    let inside = text.find('\'')? + 1;
    let mark = text[inside..].chars().next()?;
    let closing = format!("{}'", "[{(<".find(mark).map_or(mark, |pair| char::from(b"]})>"[pair])));
    let start = inside + mark.len_utf8();
    text[start..].find(&closing).map(|end| start + end + closing.len())
}

fn continues_name(byte: u8, dialect: Dialect) -> bool {
    let marks: &[u8] = match dialect {
        Dialect::SqlServer => b"$#@",
        Dialect::Oracle => b"$#",
        _ => b"$",
    };
    starts_name(byte) || byte.is_ascii_digit() || marks.contains(&byte)
}

fn starts_name(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

/// The length up to the closing quote. A doubled quote does not close.
fn delimited(bytes: &[u8], opening: usize, backslash_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (if bytes[opening] == b'[' { b']' } else { bytes[opening] }, opening + 1);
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
            b"/*" if matches!(dialect, Dialect::Postgres | Dialect::SqlServer) => (depth, at) = (depth + 1, at + 2),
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
        assert_eq!(
            tokens("'a\\'' # '\n1--2 -- x\n2fa 1.5e-3", Dialect::MySql),
            [r"'a\''", "1", "-", "-", "2", "2fa", "1.5e-3"]
        );
        assert_eq!(tokens("[a]]'] /* /* */ */ @x#y 0xFF", Dialect::SqlServer), ["[a]]']", "@x#y", "0xFF"]);
        assert_eq!(tokens("q'[']' Nq'é'é' v$a#b 1f", Dialect::Oracle), ["q'[']'", "Nq'é'é'", "v$a#b", "1f"]);
    }

    #[test]
    fn what_is_left_open_or_ambiguous_is_refused() {
        for sql in ["'a", "\"a", "/* /* */", "$a$ b", r"E'a\'", "E'a' -- c\n '\\' x '", "a\u{a0}b"] {
            assert!(Lexed::new(sql, Dialect::Postgres).is_err(), "{sql}");
        }
        for sql in ["1e1FROM t", "1.FROM t", ".5FROM t"] {
            assert!(
                [Dialect::MySql, Dialect::SqlServer, Dialect::Oracle].iter().all(|d| Lexed::new(sql, *d).is_err()),
                "{sql}"
            );
        }
        assert!(
            ["1eDELETE t", "0xUPDATE t", "1DROP TABLE t"]
                .iter()
                .all(|sql| Lexed::new(sql, Dialect::SqlServer).is_err())
        );
    }
}
