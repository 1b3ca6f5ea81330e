//! A result's columns, as the server describes them.

use gaterook_core::Cell;

pub struct Column {
    pub name: String,
    pub type_name: String,
    form: Form,
}

enum Form {
    Integer,
    Text,
    Bytes,
}

impl Column {
    /// Six strings, of which the fifth is the name, and then the character set, length, type and flags.
    pub fn parse(mut packet: &[u8]) -> Option<Self> {
        const BINARY_CHARSET: u16 = 63;
        const UNSIGNED: u16 = 1 << 5;
        const ZEROFILL: u16 = 1 << 6;
        const ENUM: u16 = 1 << 8;
        const SET: u16 = 1 << 11;
        let mut strings = [&[][..]; 6];
        for string in &mut strings {
            let (length, rest) = length_encoded(packet)?;
            (*string, packet) = rest.split_at_checked(length as usize)?;
        }
        let [_, charset_a, charset_b, _, _, _, _, code, flags_a, flags_b] = *packet.first_chunk()?;
        let (is_binary, flags) =
            (u16::from_le_bytes([charset_a, charset_b]) == BINARY_CHARSET, u16::from_le_bytes([flags_a, flags_b]));
        let integer = |name| (name, if flags & ZEROFILL == 0 { Form::Integer } else { Form::Text });
        let either = |text, bytes| if is_binary { (bytes, Form::Bytes) } else { (text, Form::Text) };
        let (name, form) = match code {
            1 => integer("tinyint"),
            2 => integer("smallint"),
            3 => integer("int"),
            8 => integer("bigint"),
            9 => integer("mediumint"),
            0 | 246 => ("decimal", Form::Text),
            4 => ("float", Form::Text),
            5 => ("double", Form::Text),
            6 => ("null", Form::Text),
            7 => ("timestamp", Form::Text),
            10 => ("date", Form::Text),
            11 => ("time", Form::Text),
            12 => ("datetime", Form::Text),
            13 => ("year", Form::Text),
            245 => ("json", Form::Text),
            16 => ("bit", Form::Bytes),
            242 => ("vector", Form::Bytes),
            255 => ("geometry", Form::Bytes),
            _ if flags & ENUM != 0 => either("enum", "enum"),
            _ if flags & SET != 0 => either("set", "set"),
            249..=252 => either("text", "blob"),
            254 => either("char", "binary"),
            _ => either("varchar", "varbinary"),
        };
        let sign = if flags & UNSIGNED != 0 && name.ends_with("int") { " unsigned" } else { "" };
        Some(Self { name: String::from_utf8_lossy(strings[4]).into(), type_name: format!("{name}{sign}"), form })
    }

    pub fn cell<'a>(&self, value: Option<&'a [u8]>) -> Cell<'a> {
        let Some(bytes) = value else { return Cell::Null };
        match (&self.form, str::from_utf8(bytes)) {
            (Form::Bytes, _) | (_, Err(_)) => Cell::Bytes(bytes),
            (Form::Integer, Ok(text)) => text.parse().map_or(Cell::Text(text), Cell::Integer),
            (Form::Text, Ok(text)) => Cell::Text(text),
        }
    }
}

/// A number in the protocol's variable length, and what follows it.
pub fn length_encoded(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = match bytes.split_first()? {
        (0xfc, rest) => rest.split_at_checked(2)?,
        (0xfd, rest) => rest.split_at_checked(3)?,
        (0xfe, rest) => rest.split_at_checked(8)?,
        _ => bytes.split_at(1),
    };
    Some((digits.iter().rev().fold(0, |number, digit| number << 8 | u64::from(*digit)), rest))
}
