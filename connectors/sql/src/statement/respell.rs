//! Forms that the parser refuses or misreads, put in terms that it knows. Only the parser sees the
//! result; the server gets the agent's own text.

use super::Dialect;
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

/// Each form, and what the parser is given in its place. `_` is the name of a character set.
const POSTGRES: &[(&str, &str)] = &[
    ("FOR NO KEY UPDATE", "FOR UPDATE"),
    ("FOR KEY SHARE", "FOR SHARE"),
    ("BETWEEN SYMMETRIC", "BETWEEN"),
    ("GROUP BY DISTINCT", "GROUP BY"),
    ("COLLATION FOR (", "pg_collation_for ("),
    ("VARIADIC", ""),
];
const POSTGRES_AND_SQLITE: &[(&str, &str)] = &[
    ("EXCLUDE CURRENT ROW )", ")"),
    ("EXCLUDE GROUP )", ")"),
    ("EXCLUDE TIES )", ")"),
    ("EXCLUDE NO OTHERS )", ")"),
    ("ISNULL", "IS NULL"),
];
const SQLITE: &[(&str, &str)] = &[("AS MATERIALIZED (", "AS ("), ("AS NOT MATERIALIZED (", "AS (")];
const MYSQL: &[(&str, &str)] = &[
    ("LOCK IN SHARE MODE", "FOR SHARE"),
    ("SOUNDS LIKE", "LIKE"),
    ("MOD (", "MOD ("),
    ("MOD", "DIV"),
    ("!", "NOT"),
    ("CHARACTER SET _ )", ")"),
    (") CHARSET _", ")"),
    ("CHAR CHARSET _", "CHAR"),
    ("USING _ )", ", CHAR )"),
    ("LEADING FROM", "LEADING 0 FROM"),
    ("TRAILING FROM", "TRAILING 0 FROM"),
    ("BOTH FROM", "BOTH 0 FROM"),
    ("YEAR_MONTH", "YEAR"),
    ("DAY_HOUR", "DAY"),
    ("DAY_MINUTE", "DAY"),
    ("DAY_SECOND", "DAY"),
    ("HOUR_MINUTE", "HOUR"),
    ("HOUR_SECOND", "HOUR"),
    ("MINUTE_SECOND", "MINUTE"),
    ("DAY_MICROSECOND", "DAY"),
    ("HOUR_MICROSECOND", "HOUR"),
    ("MINUTE_MICROSECOND", "MINUTE"),
    ("SECOND_MICROSECOND", "SECOND"),
    ("UPDATE LOW_PRIORITY", "UPDATE"),
    ("UPDATE IGNORE", "UPDATE"),
    ("DELETE LOW_PRIORITY", "DELETE"),
    ("DELETE IGNORE", "DELETE"),
];
/// How their names start. No keyword that can follow an alias does.
const CHARACTER_SETS: &str = "utf latin ascii binary ucs2 cp gb euc big5 sjis ujis koi8 greek hebrew mac tis620";
const ORACLE: &[(&str, &str)] =
    &[("SELECT UNIQUE", "SELECT DISTINCT"), ("AS OF TIMESTAMP (", "WITH ("), ("AS OF SCN (", "WITH (")];

/// None if a name's escapes cannot be decoded.
pub fn for_the_parser(mut tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Option<Vec<TokenWithSpan>> {
    let forms: &[&[_]] = match dialect {
        Dialect::Postgres => {
            tokens = postgres(tokens)?;
            &[POSTGRES, POSTGRES_AND_SQLITE]
        }
        Dialect::Sqlite => &[SQLITE, POSTGRES_AND_SQLITE],
        Dialect::MySql => &[MYSQL],
        Dialect::Oracle => &[ORACLE],
        Dialect::SqlServer => return Some(tokens),
    };
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let (mut out, mut rest) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), tokens.as_slice());
    while let [first, after @ ..] = rest {
        let is_qualified = out.last().is_some_and(|last| last.token == Token::Period);
        let fits = |(form, _): &&(&str, &str)| {
            form.split(' ').enumerate().all(|(i, word)| rest.get(i).is_some_and(|token| spells(token, word)))
        };
        let Some((form, instead)) = forms.iter().copied().flatten().find(fits).filter(|_| !is_qualified) else {
            out.push(match &first.token {
                // With ANSI_QUOTES, MySQL takes this for a name.
                Token::DoubleQuotedString(name)
                    if is_qualified || after.first().is_some_and(|next| spells(next, ".") || spells(next, "(")) =>
                {
                    TokenWithSpan::wrap(Token::make_word(name, Some('`')))
                }
                _ => first.clone(),
            });
            rest = after;
            continue;
        };
        rest = &rest[form.split(' ').count()..];
        out.extend(instead.split_whitespace().map(|word| {
            TokenWithSpan::wrap(match word {
                "(" => Token::LParen,
                ")" => Token::RParen,
                "," => Token::Comma,
                "0" => Token::Number(word.into(), false),
                _ => Token::make_word(word, None),
            })
        }));
    }

    if dialect == Dialect::MySql && out.first().is_some_and(|first| is(first, "UPDATE")) {
        out = with_joins_for_commas(out);
    }
    // It knows this shorthand only as a subquery.
    if out.first().is_some_and(|first| is(first, "TABLE")) {
        out.insert(0, TokenWithSpan::wrap(Token::LParen));
        out.push(TokenWithSpan::wrap(Token::RParen));
    }
    Some(out)
}

/// MySQL's `UPDATE a, b SET`.
fn with_joins_for_commas(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut depth, mut is_past) = (0_usize, false);
    let each = |token: TokenWithSpan| {
        depth = (depth + usize::from(spells(&token, "("))).saturating_sub(spells(&token, ")").into());
        is_past |= depth == 0 && is(&token, "SET");
        match token.token {
            Token::Comma if depth == 0 && !is_past => TokenWithSpan::wrap(Token::make_keyword("JOIN")),
            _ => token,
        }
    };
    tokens.into_iter().map(each).collect()
}

fn spells(token: &TokenWithSpan, word: &str) -> bool {
    match word {
        "_" => {
            let name = token.token.to_string().to_lowercase();
            CHARACTER_SETS.split(' ').any(|start| name.trim_start_matches(['`', '\'']).starts_with(start))
        }
        "(" => token.token == Token::LParen,
        ")" => token.token == Token::RParen,
        "." => token.token == Token::Period,
        "!" => token.token == Token::ExclamationMark,
        _ => is(token, word),
    }
}

fn postgres(tokens: Vec<TokenWithSpan>) -> Option<Vec<TokenWithSpan>> {
    let mut out: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for mut token in tokens {
        // The parser would take U&"…" for the operator & between two names.
        if let (Token::Word(name), [.., u, ampersand]) = (&mut token.token, out.as_slice())
            && name.quote_style.is_some()
            && is(u, "U")
            && ampersand.token == Token::Ampersand
        {
            name.value = unescape(&name.value)?;
            out.truncate(out.len() - 2);
        }
        out.push(token);
    }
    let (places, solid): (Vec<_>, Vec<_>) =
        out.iter().enumerate().filter(|(_, token)| !matches!(token.token, Token::Whitespace(_))).unzip();
    if solid.iter().any(|token| is(token, "UESCAPE")) {
        return None;
    }
    let (mut unwanted, mut clause_end) = (Vec::<usize>::new(), 0);
    for at in 1..solid.len() {
        if (at == clause_end || solid[at - 1].token == Token::RParen)
            && let Some(length) = recursion_clause(&solid[at..])
        {
            clause_end = at + length;
            unwanted.extend(&places[at..clause_end]);
        }
    }
    for place in unwanted {
        out[place].token = Token::Whitespace(Whitespace::Space);
    }
    Some(out)
}

fn is(token: &TokenWithSpan, word: &str) -> bool {
    matches!(&token.token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// The length of a recursive query's SEARCH or CYCLE clause. Those hold only column names and constants.
fn recursion_clause(tokens: &[&TokenWithSpan]) -> Option<usize> {
    let is_name = |token: &TokenWithSpan| matches!(token.token, Token::Word(_));
    let (mut rest, cycles) = match tokens {
        [search, _, first, by, rest @ ..] if is(search, "SEARCH") && is(first, "FIRST") && is(by, "BY") => {
            (rest, false)
        }
        [cycle, rest @ ..] if is(cycle, "CYCLE") => (rest, true),
        _ => return None,
    };
    while let [column, comma, more @ ..] = rest
        && is_name(column)
        && comma.token == Token::Comma
    {
        rest = more;
    }
    rest = match rest {
        [column, set, mark, rest @ ..] if is_name(column) && is(set, "SET") && is_name(mark) => rest,
        _ => return None,
    };
    if cycles {
        rest = match rest {
            [to, _, default, _, using, _, rest @ ..]
                if is(to, "TO") && is(default, "DEFAULT") && is(using, "USING") =>
            {
                rest
            }
            [using, path, rest @ ..] if is(using, "USING") && is_name(path) => rest,
            _ => return None,
        };
    }
    Some(tokens.len() - rest.len())
}

/// `\\`, `\XXXX` and `\+XXXXXX`.
pub fn unescape(mut escaped: &str) -> Option<String> {
    let mut name = String::new();
    while let Some((plain, escape)) = escaped.split_once('\\') {
        let (code, rest) = match (escape.strip_prefix('\\'), escape.strip_prefix('+')) {
            (Some(rest), _) => ("5c", rest),
            (_, Some(long)) => long.split_at_checked(6)?,
            _ => escape.split_at_checked(4)?,
        };
        name.push_str(plain);
        name.push(char::from_u32(u32::from_str_radix(code, 16).ok()?)?);
        escaped = rest;
    }
    Some(name + escaped)
}
