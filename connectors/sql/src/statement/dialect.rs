//! Where the engines' rules for names differ.

use sqlparser::ast::Ident;
use sqlparser::dialect::{MsSqlDialect, MySqlDialect, OracleDialect, PostgreSqlDialect, SQLiteDialect};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
    MySql,
    SqlServer,
    Oracle,
}

impl Dialect {
    pub(super) fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Self::Postgres => &PostgreSqlDialect {},
            Self::Sqlite => &SQLiteDialect {},
            Self::MySql => &MySqlDialect {},
            Self::SqlServer => &MsSqlDialect {},
            Self::Oracle => &OracleDialect {},
        }
    }

    /// The form in which two names of a table are equal only if the server takes them to be.
    pub fn fold_table(self, name: &Ident) -> String {
        match self {
            Self::Postgres => {
                let kept = &name.value[..name.value.floor_char_boundary(63)];
                if name.quote_style.is_some() { kept.into() } else { kept.to_ascii_lowercase() }
            }
            Self::Sqlite => name.value.to_ascii_lowercase(),
            Self::Oracle if name.quote_style.is_none() => name.value.to_uppercase(),
            Self::MySql | Self::SqlServer | Self::Oracle => name.value.clone(),
        }
    }

    /// Here it is safe to fold too much: a name that could mean two columns is taken to mean both.
    pub fn fold_column(self, name: &Ident) -> String {
        match self {
            Self::Postgres | Self::Sqlite => self.fold_table(name),
            Self::MySql | Self::SqlServer | Self::Oracle => {
                name.value.trim_matches(|c: char| c.is_whitespace() || c.is_control()).to_lowercase()
            }
        }
    }

    /// Whether two names that differ could still be one to the server, as its settings and collation decide.
    pub fn might_confuse(self, one: &str, other: &str) -> bool {
        matches!(self, Self::MySql | Self::SqlServer | Self::Oracle)
            && (!one.is_ascii() || !other.is_ascii() || one.trim_end().eq_ignore_ascii_case(other.trim_end()))
    }

    /// Whether a WITH query can name itself, and whether it can name those that follow it.
    pub fn common_table_sight(self, recursive: bool) -> (bool, bool) {
        match self {
            Self::Postgres | Self::MySql => (recursive, recursive),
            Self::SqlServer | Self::Oracle => (true, false),
            Self::Sqlite => (true, true),
        }
    }

    /// Whether a bare name in a view's definition is looked up in the view's own schema.
    pub fn views_have_a_home(self) -> bool {
        matches!(self, Self::MySql | Self::SqlServer | Self::Oracle)
    }

    /// A name from the catalogue, as it would be typed.
    pub fn spell(self, name: &str) -> String {
        let is_plain =
            name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_plain && self.fold_table(&Ident::new(name)) == name { name.into() } else { self.quote(name) }
    }

    pub fn quote(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            Self::SqlServer => format!("[{}]", name.replace(']', "]]")),
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// Text as a constant, whatever the session's settings. On PostgreSQL it holds no `;`, so a query with it still
    /// plainly is one statement.
    pub fn literal(self, text: &str) -> String {
        match self {
            Self::Postgres => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace(';', "\\073")),
            Self::MySql => format!("_utf8mb4 X'{}'", data_encoding::HEXLOWER.encode(text.as_bytes())),
            Self::SqlServer => format!("N'{}'", text.replace('\'', "''")),
            Self::Sqlite | Self::Oracle => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// Stands for the nth bound value, which is sent as text, where it is compared with something of this type.
    pub(super) fn placeholder(self, n: usize, type_name: Option<&str>) -> String {
        let has =
            |words: &[&str]| words.iter().any(|word| type_name.is_some_and(|name| name.to_lowercase().contains(word)));
        match (self, has(&["blob", "binary", "raw"])) {
            (Self::Postgres, _) => format!("CAST(${n} AS {})", type_name.unwrap_or("text")),
            (Self::Sqlite, true) => format!("unhex(substr(?{n}, 3))"),
            (Self::Sqlite, false) => format!("?{n}"),
            (Self::MySql, true) => "unhex(substr(?, 3))".into(),
            (Self::MySql, false) => "?".into(),
            (Self::SqlServer, true) => format!("CONVERT(varbinary(max), SUBSTRING(@P{n}, 3, 4000), 2)"),
            // Some languages would read these as year, day and month.
            (Self::SqlServer, false) if matches!(type_name, Some("datetime" | "smalldatetime")) => {
                format!("CONVERT(datetime, @P{n}, 121)")
            }
            (Self::SqlServer, false) => format!("@P{n}"),
            (Self::Oracle, true) => format!("HEXTORAW(SUBSTR(:{n}, 3))"),
            (Self::Oracle, false) if has(&["date"]) => format!("TO_DATE(:{n}, 'YYYY-MM-DD HH24:MI:SS')"),
            (Self::Oracle, false) if has(&["with time zone"]) => {
                format!("TO_TIMESTAMP_TZ(:{n}, 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM')")
            }
            (Self::Oracle, false) if has(&["timestamp"]) => format!("TO_TIMESTAMP(:{n}, 'YYYY-MM-DD HH24:MI:SS.FF')"),
            (Self::Oracle, false) => format!(":{n}"),
        }
    }
}
