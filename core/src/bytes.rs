//! Bytes that may or may not be text, written so that they can be handed back.

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};

/// Text that would be taken for hex is written as hex too.
pub fn text_or_hex(bytes: &[u8]) -> String {
    str::from_utf8(bytes).ok().filter(|text| !looks_like_hex(text)).map_or_else(|| hex(bytes), String::from)
}

pub fn bytes_of(text: &str) -> Vec<u8> {
    unhex(text).unwrap_or_else(|| text.into())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    format!("\\x{}", HEXLOWER.encode(bytes))
}

pub(crate) fn looks_like_hex(text: &str) -> bool {
    unhex(text).is_some()
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    HEXLOWER_PERMISSIVE.decode(text.strip_prefix("\\x")?.as_bytes()).ok()
}
