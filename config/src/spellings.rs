//! How libpq, JDBC and SQLAlchemy write a connection, put in terms of Gaterook's own URL.

use crate::address::COMPONENT;
use crate::{Invalid, Product};
use percent_encoding::utf8_percent_encode;
use std::collections::BTreeMap;

/// They tune some other driver, and say nothing of where a connection leads or how safely.
const IDLE_OPTIONS: &str = "allowpublickeyretrieval autoreconnect cacheprepstmts characterencoding charset \
    client_encoding connection_limit connecttimeout driver keepalives logintimeout parsetime pgbouncer pool_timeout \
    preparethreshold rewritebatchedinserts rewritebatchedstatements servertimezone serverversion sockettimeout tcpkeepalive \
    useserverprepstmts useunicode zerodatetimebehavior \
    appname compressors connecttimeoutms journal maxidletimems maxpoolsize minpoolsize retryreads retrywrites \
    serverselectiontimeoutms sockettimeoutms uuidrepresentation w wtimeoutms";

/// SQL Server's properties whose values may hold an `@`.
const FREE_TEXT: [&str; 6] = ["user", "username", "password", "database", "databasename", "applicationname"];

pub(crate) fn as_url(text: &str) -> Result<String, Invalid> {
    let has_plus = |option: &str| option.starts_with("password=") && option.contains('+');
    if text.starts_with("jdbc:") && text.split(['?', '&']).any(has_plus) {
        return Err(Invalid::new(
            "JDBC drivers differ on a + in the URL's password; write %2B for a plus, or %20 for a space",
        ));
    }
    let text = text.strip_prefix("jdbc:").unwrap_or(text);
    if let Some(rest) = text.strip_prefix("oracle:thin:") {
        return thin_oracle(rest);
    }
    match (text.split_once(';'), text.split_once('=')) {
        (Some((server, properties)), _) if server.starts_with("sqlserver://") && !server.contains('@') => {
            if server.contains('\\') {
                return Err(Invalid::new("a named instance is not looked up; give its port instead"));
            }
            let options = query(properties, ';', ('{', '}'))?;
            // In sqlserver://app:12;a=b@host, the password would pass for a port and a property.
            let is_free_text = |key: &str| FREE_TEXT.iter().any(|known| key.eq_ignore_ascii_case(known));
            let has_stray_at = |pair: &str| pair.contains("%40") && !pair.split('=').next().is_some_and(is_free_text);
            if server.matches(':').count() > 1 && options.split('&').any(has_stray_at) {
                return Err(Invalid::new("the URL is ambiguous, as @ follows a ;. Write a ; in the password as %3B"));
            }
            Ok(format!("{server}?{options}"))
        }
        (_, Some((key, _))) if key.trim().bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') => {
            Ok(format!("postgres://?{}", query(text, ' ', ('\'', '\''))?))
        }
        _ => Ok(text.into()),
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, COMPONENT).to_string()
}

/// `key=value` pairs as a URL's query. In libpq's quotes a backslash escapes; in JDBC's braces, a doubled `}`.
fn query(text: &str, separator: char, (open, close): (char, char)) -> Result<String, Invalid> {
    let (mut pairs, mut rest) = (Vec::new(), text.trim_matches([separator, ' ']));
    while !rest.is_empty() {
        let pair = rest.split_once('=').filter(|(key, _)| !key.trim().contains(separator));
        let (key, after) =
            pair.ok_or_else(|| Invalid::new("a setting has no = and value; quote a value that holds a separator"))?;
        let (mut letters, mut value) = (after.trim_start().chars(), String::new());
        let is_quoted = letters.as_str().starts_with(open) && letters.next().is_some();
        loop {
            match letters.next() {
                Some('\\') if open == '\'' => value.extend(letters.next()),
                Some('}') if is_quoted && open == '{' && letters.as_str().starts_with('}') => {
                    value.extend(letters.next())
                }
                Some(c) if c != if is_quoted { close } else { separator } => value.push(c),
                None if is_quoted => return Err(Invalid::new("a quoted setting is never closed")),
                _ => break,
            }
        }
        pairs.push(format!("{}={}", encode(key.trim()), encode(&value)));
        rest = letters.as_str().trim_start_matches([separator, ' ']);
    }
    Ok(pairs.join("&"))
}

/// `user/password@//host:port/service`, or `@host:port:SID`.
fn thin_oracle(text: &str) -> Result<String, Invalid> {
    let place = text.rsplit_once('@').filter(|(_, place)| !place.starts_with('('));
    let (login, place) =
        place.ok_or_else(|| Invalid::new("write it as oracle://USER@HOST:PORT/SERVICE; a descriptor is not read"))?;
    let (user, password) = login.split_once('/').unwrap_or((login, ""));
    let (place, options) = place.split_once('?').unwrap_or((place, ""));
    let (protocol, place) = place.split_once("//").unwrap_or(("", place));
    let tls = if protocol == "tcps:" { "&sslmode=verify-full" } else { "" };
    let (place, sid) = match place.rsplit_once(':') {
        Some((server, sid)) if server.contains(':') && !place.contains(['/', ']']) => (server, format!("&sid={sid}")),
        _ => (place, String::new()),
    };
    Ok(format!("oracle://{}:{}@{place}?{options}{tls}{sid}", encode(user), encode(password.trim_matches('"'))))
}

pub(crate) fn in_our_words(
    product: Product,
    mut given: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, Invalid> {
    let mut flag = |key: &str| match given.remove(key).map(|value| value.to_lowercase()).as_deref() {
        None => Ok(None),
        Some("true" | "yes" | "1" | "mandatory") => Ok(Some(true)),
        Some("false" | "no" | "0" | "optional") => Ok(Some(false)),
        Some(_) => Err(Invalid(format!("the URL's {key} must be true or false"))),
    };
    let encrypts =
        [flag("ssl")?, flag("tls")?, flag("usessl")?, flag("requiressl")?.filter(|is| *is), flag("encrypt")?]
            .into_iter()
            .flatten()
            .max();
    let trusts = [flag("trustservercertificate")?, flag("tlsallowinvalidcertificates")?, flag("tlsinsecure")?];
    let verifies = [trusts.into_iter().flatten().max().map(|trusts| !trusts), flag("verifyservercertificate")?];
    let implied = match (encrypts, verifies.into_iter().flatten().max()) {
        // SQL Server still encrypts the login.
        (Some(false), _) if product != Product::SqlServer => Some("disable"),
        (Some(false), _) | (_, Some(false)) => Some("require"),
        (Some(true), _) | (_, Some(true)) => Some("verify-full"),
        (None, None) => None,
    };
    let mut options = BTreeMap::new();
    for (key, value) in given.into_iter().filter(|(key, _)| !IDLE_OPTIONS.split_whitespace().any(|idle| idle == key)) {
        let (key, value) = match key.replace(['_', '-', ' '], "").as_str() {
            "sslmode" => ("sslmode", tls_mode(&value)),
            "sslca" | "tlscafile" => ("sslrootcert", value),
            "sslcert" => ("sslcert", value),
            "sslkey" => ("sslkey", value),
            "applicationname" => ("application_name", value),
            "username" => ("user", value),
            "database" | "databasename" | "servicename" => ("dbname", value),
            "socket" | "unixsocket" => ("host", value),
            "currentschema" | "schema" if product == Product::Postgres => {
                ("options", format!("-c search_path={}", value.replace('\\', "\\\\").replace(' ', "\\ ")))
            }
            _ => (key.as_str(), value),
        };
        if options.insert(key.to_owned(), value).is_some() {
            return Err(Invalid::new("the URL gives one option twice"));
        }
    }
    if let Some(mode) = implied {
        options.entry("sslmode".into()).or_insert(mode.into());
    }
    Ok(options)
}

pub(crate) fn tls_mode(given: &str) -> String {
    match given.to_lowercase().replace('_', "-").as_str() {
        "disabled" => "disable",
        "allow" | "preferred" => "prefer",
        "required" | "trust" => "require",
        "verify-identity" => "verify-full",
        other => other,
    }
    .into()
}
