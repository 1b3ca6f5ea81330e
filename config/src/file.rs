//! The configuration as a TOML file.

use crate::{Address, Config, Connection, Invalid, Password, suggest};
use std::io::Read;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1 << 20;

impl Config {
    /// Reads a file, and any file that it names. Relative paths start at the file's own directory.
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        let load = || {
            let mut config = Self::parse(&read(path)?)?;
            for (name, connection) in &mut config.connections {
                let directory = path.parent().unwrap_or(path);
                connection.settle(directory).map_err(|e| e.at(format_args!("connections.{name}")))?;
            }
            Ok(config)
        };
        load().map_err(|e: Invalid| e.at(path.display()))
    }

    pub fn to_toml(&self) -> Result<String, Invalid> {
        toml::to_string(self).map_err(|cause| Invalid(cause.to_string()))
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        // The library's own message quotes the line, which may hold a password.
        toml::from_str(text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            let line = before.split('\n').count();
            let column = before.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}').chars().count();
            Invalid(reword(error.message())).at(format_args!("line {line}, column {}", column + 1))
        })
    }
}

impl Connection {
    /// Makes a typed connection self-contained: the password leaves the URL, a file's path becomes absolute, and
    /// certificates are read.
    pub fn settle(&mut self, directory: &Path) -> Result<(), Invalid> {
        self.lift_password()?;
        let file = match &mut self.url {
            Address::Files(path) if self.via.is_some() && path.is_relative() => {
                return Err(Invalid::new("on another host, write the whole path"));
            }
            Address::Sqlite(path) | Address::Files(path) => Some(path),
            _ => None,
        };
        for path in file.into_iter().chain(&mut self.roots) {
            if path.starts_with("~") {
                return Err(Invalid::new("~ is not expanded here; write the whole path"));
            }
            *path = std::path::absolute(directory.join(&path)).map_err(|cause| Invalid(cause.to_string()))?;
        }
        for grants in [&mut self.mcp.read, &mut self.mcp.write] {
            if grants.iter().any(|path| path.starts_with("~")) {
                return Err(Invalid::new("~ is not expanded here; write the whole path"));
            }
            let whole = grants.iter().map(|path| std::path::absolute(directory.join(path)));
            *grants = whole.collect::<Result<_, _>>().map_err(|cause| Invalid(cause.to_string()))?;
        }
        let Some(server) = self.url.server_mut() else { return Ok(()) };
        if server.options.get("sslrootcert").is_some_and(|file| file == "system") {
            server.options.remove("sslrootcert");
            server.options.entry("sslmode".into()).or_insert_with(|| "verify-full".into());
        }
        let mut take =
            |key| server.options.remove(key).map(|file| read(&directory.join(file)).map_err(|e| e.at(key))).transpose();
        self.ca = take("sslrootcert")?.or(self.ca.take());
        self.client_cert = take("sslcert")?.or(self.client_cert.take());
        self.client_key =
            take("sslkey")?.or(take("identityfile")?).map(|key| Password::Given(key.into())).or(self.client_key.take());
        Ok(())
    }
}

fn read(path: &Path) -> Result<String, Invalid> {
    read_text(std::fs::File::open(path))
}

/// Up to 1 MiB of UTF-8.
pub fn read_text(file: std::io::Result<std::fs::File>) -> Result<String, Invalid> {
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| Invalid(format!("cannot read the file: {cause}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Invalid::new("the file is larger than 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        Invalid(format!("line {line} is not valid UTF-8; save the file as that"))
    })
}

/// A secret without the byte order mark and final line break that an editor or `echo` adds.
pub fn bare(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])
}

/// Adds a suggestion to serde's message, and takes out any value that it repeats.
fn reword(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    if let Some(key) = found.strip_prefix("unknown field `").and_then(|rest| rest.strip_suffix('`')) {
        let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
        let shown = if key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) { key } else { "…" };
        return match suggest(key, known.iter().copied()) {
            hint if hint.is_empty() => format!("unknown key `{shown}`; the keys here are {}", known.join(", ")),
            hint => format!("unknown key `{shown}`{hint}"),
        };
    }
    if !found.starts_with("invalid type: ") && !found.starts_with("invalid value: ") {
        return message.into();
    }
    let expected = match expected {
        "u32" => "a whole number from 0 to 4294967295, without quotes",
        "a string" => "text in quotes",
        "a boolean" => "true or false, without quotes",
        "a sequence" => "a list in square brackets",
        table if table == "a map" || table.starts_with("struct ") => "a table",
        other => other,
    };
    format!("expected {expected}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../examples/gaterook.toml");

    #[test]
    fn the_example_is_valid_and_survives_an_export() {
        let config = Config::parse(EXAMPLE).unwrap();
        config.validate().unwrap();
        assert_eq!(Config::parse(&config.to_toml().unwrap()).unwrap(), config);
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
        assert_eq!(Config::parse(&saved).unwrap(), Config::parse(EXAMPLE).unwrap());
    }

    #[test]
    fn errors_give_the_place_and_cause_but_no_value() {
        for (text, message) in [
            ("[policies.dev]\n  max_row = 1", "line 2, column 3: unknown key `max_row`; did you mean `max_rows`?"),
            ("[policies.production]", "line 1, column 11: expected one of dev, stage, prod; did you mean `prod`?"),
            ("[policies.dev]\ntimeout = \"30\"", "line 2, column 11: expected a length of time"),
            ("[policies.dev]\ntimeout = \"3M\"", "line 2, column 11: write minutes with a small m"),
            ("[policies.dev]\nmax_rows = \"canary\"", "line 2, column 12: expected a whole number"),
            ("[connections]\nshop = \"postgres://a:canary@h/d\"", "line 2, column 8: expected a table"),
            ("[connections.shop]\npassword = 7777", "line 2, column 12: a password must be in quotes"),
            ("[connections.shop]\npassword = canary", "line 2, column 12: "),
            ("[connections.shop]\nurl = \"a:canary@h\"", "line 2, column 7: the URL must start with"),
            ("[connections.shop]\npassword = \"env:canary!\"", "line 2, column 12: expected a reference like"),
            ("[endpoints.e.modes]\nshop.sql_query = \"off\"", "line 2, column 1: expected CONNECTION.TOOL"),
        ] {
            let error = Config::parse(text).expect_err(text).to_string();
            assert!(error.starts_with(message), "{error}");
            assert!(!error.contains("canary") && !error.contains("7777"), "{error}");
        }
    }
}
