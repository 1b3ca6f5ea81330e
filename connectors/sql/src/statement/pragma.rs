//! SQLite's pragmas. Many act as they are prepared, so only those known to read are let through.

use super::lexer::{Lexed, Token};
use super::{Statement, show};
use gaterook_api::Class;

pub const LOADS_CODE: [&str; 2] = ["load_extension", "fts3_tokenizer"];

/// These take a table or a count, and still only read.
const INSPECTING: &str = "foreign_key_check foreign_key_list index_info index_list index_xinfo integrity_check \
    quick_check table_info table_list table_xinfo";

/// These read if they are given no value.
const REPORTING: &str = "application_id auto_vacuum automatic_index busy_timeout cache_size collation_list \
    compile_options data_version database_list encoding foreign_keys freelist_count function_list journal_mode \
    journal_size_limit locking_mode max_page_count mmap_size module_list page_count page_size pragma_list query_only \
    recursive_triggers schema_version secure_delete synchronous temp_store user_version wal_autocheckpoint";

pub fn is_reading_pragma(name: &str, has_value: bool) -> bool {
    let among = |names: &str| names.split_whitespace().any(|known| known.eq_ignore_ascii_case(name));
    among(INSPECTING) || (!has_value && among(REPORTING))
}

/// `tokens` follow the word PRAGMA.
pub(super) fn classify(lexed: &Lexed, tokens: &[Token]) -> Statement {
    let has_schema = tokens.get(1).is_some_and(|dot| lexed.is(dot, "."));
    let tokens = match tokens {
        [_schema, dot, rest @ ..] if lexed.is(dot, ".") => rest,
        _ => tokens,
    };
    match tokens {
        [name, value @ ..] if lexed.is_any(name, &["table_info", "table_xinfo", "index_list"]) && !has_schema => {
            show::describing(lexed, value)
        }
        [name, value @ ..] if is_reading_pragma(lexed.text_of(name), !value.is_empty()) => Statement {
            sweeps: is_reading_pragma(lexed.text_of(name), true),
            ..Statement::of(Class::Read, "this pragma only reads")
        },
        _ => Statement::of(Class::Forbidden, "this pragma can change the file's or the connection's settings"),
    }
}
