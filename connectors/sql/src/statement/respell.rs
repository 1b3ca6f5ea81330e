//! Forms of PostgreSQL's that the parser refuses or misreads, put in terms that it knows. Only the parser sees the
//! result; the server gets the agent's own text.

use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

/// None if a name's escapes cannot be decoded.
pub fn postgres(tokens: Vec<TokenWithSpan>) -> Option<Vec<TokenWithSpan>> {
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

    // It knows this shorthand only as a subquery.
    if out.first().is_some_and(|first| is(first, "TABLE")) {
        out.insert(0, TokenWithSpan::wrap(Token::LParen));
        out.push(TokenWithSpan::wrap(Token::RParen));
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
