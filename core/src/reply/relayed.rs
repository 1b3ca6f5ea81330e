//! Masks and bounds another MCP server's result, and keeps its shape.

use super::{Limit, Masked};
use crate::mask::Pass;
use crate::{Concealment, Excerpt, Masker};
use data_encoding::{BASE64_MIME, BASE64_NOPAD, Encoding};
use serde_json::{Map, Value, json};
use std::sync::LazyLock;

/// For all of one result's images, sounds and other files, in Base64.
const MAX_MEDIA_BYTES: usize = 5 << 20;
const STRUCTURED: &str = "structuredContent";
const WITHHELD: &str = "‹masked›: this file holds something that is masked";
/// How images and sounds start.
const MEDIA: [&[u8]; 10] = [
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"GIF87a",
    b"GIF89a",
    b"RIFF",
    b"OggS\0",
    b"fLaC",
    b"ID3\x03",
    b"ID3\x04",
    b"\xff\xfb",
];

/// Base64 in either alphabet, padded or not.
static ANY_BASE64: LazyLock<Encoding> = LazyLock::new(|| {
    let mut form = BASE64_NOPAD.specification();
    (form.translate.from, form.translate.to) = ("-_".into(), "+/".into());
    (form.ignore, form.check_trailing_bits) = ("\r\n=".into(), false);
    form.encoding().expect("the form is valid")
});

struct Relay<'a> {
    masker: &'a Masker,
    pass: Pass<'a>,
    room: usize,
    media_room: usize,
    is_cut: bool,
}

impl Masked {
    /// A client shows the model either the content or the structured content, so each has the whole limit.
    pub(super) fn relayed(masker: &Masker, mut result: Map<String, Value>, limit: Limit) -> Self {
        let mut relay =
            Relay { masker, pass: Pass::new(masker), room: limit.room, media_room: MAX_MEDIA_BYTES, is_cut: false };
        let mut structured = result.remove(STRUCTURED);
        let text = structured.iter_mut().next().map(|structured| {
            relay.value(structured);
            structured.to_string()
        });
        let mut shown = Map::new();
        for (key, member) in result {
            match member {
                Value::Array(items) => {
                    shown.insert(key, items.into_iter().filter_map(|item| relay.item(item)).collect())
                }
                Value::Bool(_) => shown.insert(key, member),
                other => relay.item(other).and_then(|other| shown.insert(key, other)),
            };
        }
        if let Some(mut text) = text {
            relay.is_cut |= text.len() > limit.room;
            // Whoever reads only the structure would not see that anything is missing.
            shown.extend(structured.filter(|_| !relay.is_cut).map(|structured| (STRUCTURED.into(), structured)));
            if shown.get("content").and_then(Value::as_array).is_none_or(Vec::is_empty) {
                super::shorten(&mut text, limit.room);
                shown.insert("content".into(), json!([{"type": "text", "text": text}]));
            }
        }
        let mut masked = Self::fixed(format!(r#"{{"relayed":{}}}"#, Value::Object(shown)));
        if relay.is_cut {
            masked = masked
                .and(&Self::cut_short(&format!("the limit is {} bytes of text, and 5 MiB of files", limit.stated)));
        }
        Self { is_relayed: true, ..Self::of(masked.json, relay.pass) }
    }
}

impl Relay<'_> {
    /// A block of content, a message or an entry of a list. None if there is no room for it.
    fn item(&mut self, item: Value) -> Option<Value> {
        let shown = (self.room > 0).then(|| self.block(item)).flatten();
        self.is_cut |= shown.is_none();
        shown
    }

    fn block(&mut self, mut block: Value) -> Option<Value> {
        let mut take = |keys: &[&'static str]| {
            keys.iter().find_map(|key| Some((*key, block.as_object_mut()?.shift_remove(*key)?)))
        };
        let (_, payload) = (take(&["_meta"]), take(&["text", "data", "blob", "resource", "content"]));
        self.value(&mut block);
        let size = block.to_string().len();
        self.room = self.room.checked_sub(size).or_else(|| {
            self.room = 0;
            None
        })?;
        match payload {
            Some(("text", Value::String(text))) => block["text"] = self.text(text).into(),
            Some((key @ ("data" | "blob"), Value::String(base64))) => {
                self.media_room = self.media_room.checked_sub(base64.len())?;
                if !BASE64_MIME.decode(base64.as_bytes()).is_ok_and(|bytes| self.may_show(&bytes)) {
                    self.pass.count += 1;
                    let text = format!("{WITHHELD}, or is not Base64");
                    return Some(if key == "blob" {
                        json!({"uri": block["uri"], "text": text})
                    } else {
                        json!({"type": "text", "text": text})
                    });
                }
                block[key] = base64.into();
            }
            Some((key, inner)) => block[key] = self.block(inner)?,
            None => {}
        }
        Some(block)
    }

    fn value(&mut self, value: &mut Value) {
        self.withhold_files(value);
        self.pass.value(value);
    }

    /// A server can put a file under any key, so every string that decodes is taken for one. True if any was withheld.
    fn withhold_files(&mut self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => {
                let base64 = text.split_once(";base64,").map_or(text.as_str(), |(_, data)| data).as_bytes();
                let file = BASE64_MIME.decode(base64).or_else(|_| ANY_BASE64.decode(base64));
                let is_withheld = file.is_ok_and(|bytes| !self.may_show(&bytes));
                if is_withheld {
                    (*text, self.pass.count) = (WITHHELD.into(), self.pass.count + 1);
                }
                is_withheld
            }
            Value::Array(items) => items.iter_mut().fold(false, |any, item| self.withhold_files(item) | any),
            Value::Object(members) => members.values_mut().fold(false, |any, it| self.withhold_files(it) | any),
            _ => false,
        }
    }

    fn text(&mut self, mut text: String) -> String {
        // Servers repeat their structured content as text.
        let mut value = serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text.as_str()));
        if self.withhold_files(&mut value) {
            text = gaterook_api::show::plain(&value);
        }
        if text.len() <= self.room {
            text = self.pass.text(&text).into_owned();
        } else {
            let (length, mut window) = (text.len(), text.into_bytes());
            window.truncate(self.room + Excerpt::MARGIN);
            let excerpt = Excerpt {
                about: Map::new(),
                window,
                window_start: 0,
                start: 0,
                length,
                concealment: Concealment::None,
            };
            (text, self.is_cut) = (self.pass.excerpt(&excerpt, self.room).0, true);
        }
        self.is_cut |= text.len() > self.room;
        text.truncate(text.floor_char_boundary(self.room));
        self.room -= text.len();
        text
    }

    fn may_show(&self, file: &[u8]) -> bool {
        let is_clean = |text: &str| self.masker.text(text) == text;
        // In the noise of an image only a known secret is looked for, as a pattern would match by chance.
        let is_noise = MEDIA.iter().any(|start| file.starts_with(start)) && str::from_utf8(file).is_err();
        let reads_clean = || {
            let text = String::from_utf8_lossy(file);
            // Without its NULs, UTF-16 reads as text.
            is_clean(&text) && (!text.contains('\0') || is_clean(&text.replace('\0', "")))
        };
        !self.masker.holds_a_secret(file) && (is_noise || reads_clean())
    }
}
