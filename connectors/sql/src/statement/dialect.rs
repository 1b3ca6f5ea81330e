//! Where the engines' rules for names differ.

use sqlparser::ast::Ident;
use sqlparser::dialect::{PostgreSqlDialect, SQLiteDialect};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    pub(super) fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Self::Postgres => &PostgreSqlDialect {},
            Self::Sqlite => &SQLiteDialect {},
        }
    }

    /// The form in which two names of a table are equal if the server takes them to be.
    pub fn fold_table(self, name: &Ident) -> String {
        match self {
            Self::Postgres => {
                let kept = &name.value[..name.value.floor_char_boundary(63)];
                if name.quote_style.is_some() { kept.into() } else { kept.to_ascii_lowercase() }
            }
            Self::Sqlite => name.value.to_ascii_lowercase(),
        }
    }

    pub fn fold_column(self, name: &Ident) -> String {
        self.fold_table(name)
    }

    /// Whether a WITH query can name itself, and whether it can name those that follow it.
    pub fn common_table_sight(self, recursive: bool) -> (bool, bool) {
        match self {
            Self::Postgres => (recursive, recursive),
            Self::Sqlite => (true, true),
        }
    }

    /// Stands for the nth bound value, which is sent as text, where it is compared with something of this type.
    pub(super) fn placeholder(self, n: usize, type_name: Option<&str>) -> String {
        match (self, type_name) {
            (Self::Postgres, _) => format!("CAST(${n} AS {})", type_name.unwrap_or("text")),
            (Self::Sqlite, Some("blob")) => format!("unhex(substr(?{n}, 3))"),
            (Self::Sqlite, _) => format!("?{n}"),
        }
    }
}
