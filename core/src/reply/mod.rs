//! The only way from a connector's output, or from any message, to a client: mask, then bound.

mod page;
mod relayed;

use crate::mask::scan;
use crate::mask::{Given, Pass};
use crate::output::{Cut, Form, Slot};
use crate::{Fault, Masker, Output, Stage, Step, Table};
use serde_json::{Map, Value};

/// Room that a result leaves for the status and handle that go in front of it.
const HEADING_BYTES: usize = 400;
const MAX_MESSAGE_BYTES: usize = 600;

pub struct Reply {
    pub text: Masked,
    pub is_error: bool,
    /// The stored request that it tells of.
    pub request: Option<Stage>,
}

/// One JSON object in which all that must be hidden is. Only this module can make one.
#[derive(Debug, Clone)]
pub struct Masked {
    json: String,
    /// How many values were masked.
    pub(crate) count: usize,
    pub(crate) given: Given,
    /// Its member `relayed` is the result of another MCP server.
    is_relayed: bool,
}

impl Masked {
    fn of(json: String, pass: Pass<'_>) -> Self {
        Self { json, count: pass.count, given: pass.given, is_relayed: false }
    }

    /// For text that holds nothing to mask, or that was masked before it was stored.
    fn fixed(json: String) -> Self {
        Self { is_relayed: json.starts_with(r#"{"relayed":"#), json, count: 0, given: Given::default() }
    }

    pub fn as_str(&self) -> &str {
        &self.json
    }

    pub fn is_relayed(&self) -> bool {
        self.is_relayed
    }

    pub fn into_string(self) -> String {
        self.json
    }

    /// A short object of the gateway's own, such as a status or a refusal. Long strings in it are cut.
    pub(crate) fn notice(masker: &Masker, mut object: Value) -> Self {
        let masker = masker.clone().with_fields(None);
        let mut pass = Pass::new(&masker);
        pass.value(&mut object);
        for member in object.as_object_mut().into_iter().flat_map(Map::values_mut) {
            if let Value::String(text) = member {
                shorten(text, MAX_MESSAGE_BYTES);
            }
        }
        Self::of(object.to_string(), pass)
    }

    /// Fails only for a result that cannot be cut down to the limit. A committed change never fails here.
    pub fn result(masker: &Masker, output: Output, max_bytes: u32) -> Result<Self, Fault> {
        let limit = Limit { stated: max_bytes, room: max_bytes as usize - HEADING_BYTES };
        match output {
            Output::Rows(table) => or_withheld(|| Self::table(masker, table, limit)),
            Output::Document(document) => or_withheld(|| {
                let (mut document, mut pass) = (Value::Object(document), Pass::new(masker));
                pass.value(&mut document);
                Self::document(pass, document, limit)
            }),
            Output::Reviewed(tools) => Self::document(Pass::new(masker), masker.secrets_only_in(tools.into()), limit),
            Output::Relayed(result) => Ok(or_withheld(|| Ok(Self::relayed(masker, result, limit)))
                .unwrap_or_else(|why| Self::cut_short(&why.to_string()))),
            Output::Page(page) => or_withheld(|| Self::page(masker, page, limit)),
            Output::Excerpt(excerpt) => or_withheld(|| Self::excerpt(masker, &excerpt, limit)),
            Output::Report(report) => Ok(or_withheld(|| Ok(Self::report(masker, report, limit)))
                .unwrap_or_else(|why| Self::cut_short(&why.to_string()))),
            Output::Changed(steps) => Ok(Self::changed(masker, steps, limit)),
        }
    }

    fn count_changed(rows: Option<u64>) -> Self {
        Self::fixed(rows.map_or("{}".into(), |rows| format!(r#"{{"rows_changed":{rows}}}"#)))
    }

    /// The steps that return rows share the room.
    fn changed(masker: &Masker, steps: Vec<Step>, limit: Limit) -> Self {
        const STEP_BYTES: usize = 40;
        let (total, tables) =
            (Self::count_changed(Step::total(&steps)), steps.iter().flat_map(|step| &step.returned).count());
        let each = Limit { room: limit.room.saturating_sub(STEP_BYTES * steps.len()) / tables.max(1), ..limit };
        let left_out = |why: Fault| total.clone().and(&Self::cut_short(&format!("the rows are left out: {why}")));
        let shown = steps.into_iter().map(|Step { rows_changed, returned }| {
            let rows = returned.map(|table| or_withheld(|| Self::table(masker, table, each))).transpose()?;
            let heading = Self::count_changed(rows_changed);
            Ok(rows.map_or(heading.clone(), |rows| Self { given: rows.given.clone(), ..heading.and(&rows) }))
        });
        match shown.collect::<Result<Vec<_>, _>>() {
            Ok(mut shown) if shown.len() <= 1 => shown.pop().unwrap_or(total),
            Ok(shown) => {
                let list = shown.iter().map(Self::as_str).collect::<Vec<_>>().join(",");
                let mut all = total.clone().and(&Self::fixed(format!(r#"{{"statements":[{list}]}}"#)));
                for step in &shown {
                    all.count += step.count;
                    all.given.extend(&step.given);
                }
                if all.json.len() <= limit.room { all } else { left_out(limit.too_wide()) }
            }
            Err(fault) => left_out(fault),
        }
    }

    /// One object with the members of both.
    pub(crate) fn and(mut self, more: &Self) -> Self {
        if more.json != "{}" {
            self.json.pop();
            if self.json != "{" {
                self.json.push(',');
            }
            self.json.push_str(&more.json[1..]);
        }
        self.count += more.count;
        self.is_relayed |= more.is_relayed;
        self
    }

    fn cut_short(why: &str) -> Self {
        Self::fixed(serde_json::json!({"truncated": true, "truncated_reason": why}).to_string())
    }

    fn table(masker: &Masker, mut table: Table, limit: Limit) -> Result<Self, Fault> {
        /// Room for the end of the object, with the reason for a cut.
        const ENDING_BYTES: usize = 200;
        let mut pass = Pass::new(masker);
        pass.table(&mut table);
        let (width, room) = (table.columns.len(), limit.room.saturating_sub(ENDING_BYTES));
        let mut json = Vec::with_capacity(table.text.len().min(room) + table.cells.len() * 3 + 256);
        json.extend(br#"{"columns":"#);
        write_json(&mut json, &table.columns);
        json.extend(br#","types":"#);
        write_json(&mut json, &table.types);
        json.extend(br#","rows":["#);
        if json.len() > room {
            return Err(limit.too_wide());
        }

        let mut why = table.cut.map(|cut| match cut {
            Cut::Rows => format!("only the first {} rows are shown; narrow the query, or raise `limit`", table.rows),
            Cut::Bytes => limit.reached(),
        });
        for row in 0..table.rows {
            let (start, cells) = (json.len(), &table.cells[row * width..][..width]);
            json.extend((row > 0).then_some(b','));
            // No cell longer than the room can fit, so there is no need to write more of one than that.
            write_row(&mut json, &table.text, cells, room);
            if json.len() <= room {
                continue;
            }
            why = Some(limit.reached());
            if row == 0 {
                // Some of a wide row says more than no row.
                let mut longest = room;
                while json.len() > room {
                    longest = Some(longest * 7 / 8).filter(|bytes| *bytes >= 32).ok_or_else(|| limit.too_wide())?;
                    json.truncate(start);
                    write_row(&mut json, &table.text, cells, longest);
                }
                why =
                    Some(format!("{}. Only the first row is shown, and values ending in … were cut", limit.reached()));
            } else {
                json.truncate(start);
            }
            break;
        }
        json.extend(b"]}");
        let json = String::from_utf8(json).map_err(|_| Fault::Rejected("the result is not valid text".into()))?;
        let whole = || Self::fixed(r#"{"truncated":false}"#.into());
        Ok(Self::of(json, pass).and(&why.as_deref().map_or_else(whole, Self::cut_short)))
    }

    /// Drops items from the end of its longest list until the document fits.
    fn document(pass: Pass<'_>, mut document: Value, limit: Limit) -> Result<Self, Fault> {
        let mut whole = true;
        loop {
            let mut masked = Self::fixed(document.to_string());
            if !whole {
                masked = masked.and(&Self::cut_short(&format!("the limit is {} bytes; lists were cut", limit.stated)));
            }
            if masked.json.len() <= limit.room {
                return Ok(Self::of(masked.json, pass));
            }
            let members = document.as_object_mut().into_iter().flat_map(Map::values_mut);
            let lists = members.filter_map(Value::as_array_mut).filter(|list| !list.is_empty());
            let longest = lists.max_by_key(|list| list.len()).ok_or_else(|| limit.too_wide())?;
            longest.truncate(longest.len() * 7 / 8);
            whole = false;
        }
    }
}

/// A fault in masking must cost the result, and not the call's answer or its record.
fn or_withheld(mask: impl FnOnce() -> Result<Masked, Fault>) -> Result<Masked, Fault> {
    let masked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(mask));
    masked.unwrap_or_else(|_| Err(Fault::Rejected("the result could not be masked, and is withheld".into())))
}

#[derive(Clone, Copy)]
struct Limit {
    stated: u32,
    room: usize,
}

impl Limit {
    fn reached(self) -> String {
        format!("the limit of {} bytes was reached; select fewer columns or rows", self.stated)
    }

    fn too_wide(self) -> Fault {
        Fault::Invalid(format!("the result is too wide for the limit of {} bytes; select fewer columns", self.stated))
    }
}

fn write_row(json: &mut Vec<u8>, text: &str, cells: &[Slot], longest: usize) {
    json.push(b'[');
    for (i, Slot { range, form }) in cells.iter().enumerate() {
        json.extend((i > 0).then_some(b','));
        let cell = &text[range.clone()];
        match form {
            Form::Null => json.extend(b"null"),
            Form::Bool | Form::Number => json.extend(cell.as_bytes()),
            Form::Quoted if cell.len() <= longest && scan::is_plain_json(cell.as_bytes()) => {
                json.push(b'"');
                json.extend(cell.as_bytes());
                json.push(b'"');
            }
            Form::Quoted if cell.len() <= longest => write_json(json, cell),
            Form::Quoted => write_json(json, &format!("{}…", &cell[..cell.floor_char_boundary(longest)])),
        }
    }
    json.push(b']');
}

fn write_json<T: serde::Serialize + ?Sized>(json: &mut Vec<u8>, strings: &T) {
    serde_json::to_writer(json, strings).expect("strings can be written to memory");
}

/// Cuts text that is already masked.
pub(crate) fn shorten(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
}

/// Lets a sealed request hold its outcome, without giving `Masked` a public way in.
pub(crate) mod stored {
    use super::Masked;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(outcome: &Option<Masked>, serializer: S) -> Result<S::Ok, S::Error> {
        outcome.as_ref().map(Masked::as_str).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Masked>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(Masked::fixed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cell;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    const SECRET: &str = "tr0ub4dor&3/\"é";

    fn render(rows: &[Vec<Cell>], max_rows: usize, max_bytes: u32) -> Value {
        let mut table = Table::new(max_rows, max_bytes as usize);
        (0..rows.first().map_or(0, Vec::len)).for_each(|i| table.add_column(format!("c{i}"), "text"));
        for row in rows {
            if table.start_row() {
                row.iter().for_each(|cell| table.push(*cell));
            }
        }
        let masked = Masked::result(
            &Masker::new(&[SECRET.into()], &Default::default(), [0; 16]).unwrap(),
            Output::Rows(table),
            max_bytes,
        )
        .unwrap();
        assert!(masked.as_str().len() + HEADING_BYTES <= max_bytes as usize);
        serde_json::from_str(masked.as_str()).unwrap()
    }

    #[test]
    fn only_integers_that_every_client_reads_exactly_are_numbers() {
        let row = [1 << 53, (1 << 53) + 1, i64::MIN].map(Cell::Integer).to_vec();
        let exact = json!([[9007199254740992_i64, "9007199254740993", "-9223372036854775808"]]);
        assert_eq!(render(&[row], 9, 9999)["rows"], exact);
    }

    #[test]
    fn a_result_that_cannot_be_masked_is_withheld() {
        let mut table = Table::new(9, 9999);
        table.add_column("c", "text");
        assert!(table.start_row());
        table.push(Cell::Text(SECRET));
        table.cells[0].range.end -= 1;
        let masker = Masker::new(&[], &Default::default(), [0; 16]).unwrap();
        assert!(Masked::result(&masker, Output::Rows(table), 9999).unwrap_err().to_string().contains("withheld"));
    }

    #[test]
    fn a_result_of_exactly_the_row_limit_is_not_cut() {
        let rows = vec![vec![Cell::Null, Cell::Bool(true), Cell::Bytes(b"\0\xff")]; 3];
        assert_eq!(render(&rows, 3, 9999)["truncated"], false);
        let cut = render(&rows, 2, 9999);
        assert_eq!((&cut["truncated"], &cut["rows"]), (&json!(true), &json!(vec![json!([null, true, "\\x00ff"]); 2])));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_cut_shows_the_start_of_a_secret(before in 0..900_usize, rows in 1..4_usize, filler in "[a\"é\n]") {
            let cell = format!("{}{SECRET}{}", filler.repeat(before), filler.repeat(300));
            let result = render(&vec![vec![Cell::Integer(1), Cell::Text(&cell)]; rows], 9, 1200);
            let shown = result["rows"].as_array().unwrap();
            let whole = cell.replace(SECRET, "‹secret›");
            prop_assert!(!shown.is_empty());
            prop_assert!(shown.iter().all(|row| whole.starts_with(row[1].as_str().unwrap().trim_end_matches('…'))));
            prop_assert_eq!(&result["truncated"], &json!(shown.len() < rows || shown[0][1] != whole));
        }
    }
}
