//! Expressions. A value that is only moved keeps its marks, and anything worked out from a marked one is hidden whole.

use super::{Marks, Walk, members};
use gaterook_core::Concealment;
use serde_json::Value;

impl Walk<'_> {
    pub fn expression(&mut self, marks: &Marks, expression: &Value) -> Marks {
        match expression {
            Value::String(text) => {
                let found = self.reference(marks, text);
                self.is_near_masks |= !found.is_empty();
                found
            }
            Value::Array(items) => self.all(marks, items.iter()).mixed(),
            Value::Object(fields) => {
                fields.iter().fold(Marks::default(), |found, (key, value)| match key.starts_with('$') {
                    true => found.and(self.operator(marks, key, value)),
                    false => found.and(self.expression(marks, value).under(key)),
                })
            }
            _ => Marks::default(),
        }
    }

    fn all<'v>(&mut self, marks: &Marks, expressions: impl Iterator<Item = &'v Value>) -> Marks {
        expressions.fold(Marks::default(), |found, expression| found.and(self.expression(marks, expression)))
    }

    fn reference(&self, marks: &Marks, text: &str) -> Marks {
        let Some(variable) = text.strip_prefix("$$") else {
            return text.strip_prefix('$').map(|path| marks.at(path)).unwrap_or_default();
        };
        let (name, path) = variable.split_once('.').map_or((variable, None), |(name, path)| (name, Some(path)));
        // One that an operator binds is not here, but then that operator's input counts.
        let bound = self.variables.iter().rfind(|(bound, _)| bound == name).map(|(_, marks)| marks.clone());
        let whole = if ["ROOT", "CURRENT"].contains(&name) { marks.clone() } else { Marks::default() }
            .and(bound.unwrap_or_default());
        path.map_or(whole.clone(), |path| whole.at(path))
    }

    fn operator(&mut self, marks: &Marks, operator: &str, operand: &Value) -> Marks {
        let operands = operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice);
        let used = match (operator, operands) {
            ("$literal", _) => return Marks::default(),
            ("$first" | "$last" | "$push", _) if !operand.is_array() => return self.expression(marks, operand),
            ("$arrayElemAt" | "$slice", [array, places @ ..]) if places.iter().all(Value::is_number) => {
                return self.expression(marks, array);
            }
            ("$mergeObjects" | "$concatArrays", _) => {
                let merged = self.all(marks, operands.iter());
                if merged.own() == Concealment::None {
                    return merged.mixed();
                }
                merged
            }
            ("$size" | "$isArray", _) => {
                Some(self.all(marks, operands.iter())).filter(|it| it.own() != Concealment::None).unwrap_or_default()
            }
            // An index key holds the fields' own values.
            ("$meta", _) if !matches!(operand.as_str(), Some("textScore" | "searchScore" | "vectorSearchScore")) => {
                marks.clone()
            }
            ("$getField", _) => {
                let input = operand.get("input").map_or(marks.clone(), |input| self.expression(marks, input));
                match operand.get("field").unwrap_or(operand).as_str().filter(|name| !name.starts_with('$')) {
                    Some(name) => input.at(name),
                    None => input.and(self.expression(marks, operand)),
                }
            }
            // The keys of a `sortBy` are fields, with no $ before them.
            _ => members(&operand["sortBy"])
                .fold(self.expression(marks, operand), |used, (field, _)| used.and(marks.at(field))),
        };
        self.probes(&used, "computes from");
        if used.is_empty() { used } else { Marks::derived() }
    }
}
