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
        let (name, path) = match (text.strip_prefix("$$"), text.strip_prefix('$')) {
            (Some(variable), _) => variable.split_once('.').map_or((variable, None), |(name, path)| (name, Some(path))),
            (None, Some(path)) => ("CURRENT", Some(path)),
            (None, None) => return Marks::default(),
        };
        // One that $let or $reduce binds is not here, but then that operator's input counts.
        let bound = self.variables.iter().rfind(|(bound, _)| bound == name).map(|(_, marks)| marks.clone());
        let whole = if ["ROOT", "CURRENT"].contains(&name) { marks.clone() } else { Marks::default() }
            .and(bound.unwrap_or_default());
        path.map_or(whole.clone(), |path| whole.at(path))
    }

    fn operator(&mut self, marks: &Marks, operator: &str, operand: &Value) -> Marks {
        let operands = operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice);
        let used =
            match (operator, operands) {
                ("$literal", _) => return Marks::default(),
                ("$first" | "$last" | "$push", _) if !operand.is_array() => return self.expression(marks, operand),
                ("$arrayElemAt" | "$slice", [array, places @ ..]) if places.iter().all(Value::is_number) => {
                    return self.expression(marks, array);
                }
                ("$mergeObjects" | "$concatArrays" | "$ifNull", _) => {
                    let merged = self.all(marks, operands.iter());
                    if merged.own() == Concealment::None {
                        return merged.mixed();
                    }
                    merged
                }
                ("$size" | "$isArray", _) => Some(self.all(marks, operands.iter()))
                    .filter(|it| it.own() != Concealment::None)
                    .unwrap_or_default(),
                ("$map" | "$filter", _) => {
                    let list = self.expression(marks, &operand["input"]);
                    self.variables.push((operand["as"].as_str().unwrap_or("this").into(), list.clone()));
                    let each = self.expression(marks, &operand[if operator == "$map" { "in" } else { "cond" }]);
                    self.variables.pop();
                    let limit = self.expression(marks, &operand["limit"]);
                    match (list.own(), operator) {
                        (Concealment::None, "$map") => return each,
                        (Concealment::None, _) if each.is_empty() && limit.is_empty() => return list,
                        _ => list.and(each).and(limit),
                    }
                }
                ("$objectToArray", _) => {
                    let object = self.all(marks, operands.iter());
                    match self.pairs(&object) {
                        Some(pairs) => return pairs,
                        None => object,
                    }
                }
                // An index key holds the fields' own values, even once they have been dropped.
                ("$meta", _)
                    if !matches!(operand.as_str(), Some("textScore" | "searchScore" | "vectorSearchScore")) =>
                {
                    if self.is_near_masks { Marks::derived() } else { Marks::default() }
                }
                ("$getField", _) => {
                    let input = self.expression(marks, operand.get("input").unwrap_or(&"$$CURRENT".into()));
                    let field = operand.get("field").unwrap_or(operand);
                    match field.as_str().filter(|name| !name.starts_with('$')).or(field["$literal"].as_str()) {
                        Some(name) => input.at(name),
                        // A name that is worked out could be a credential's.
                        None => {
                            self.probes(&Marks::derived(), "has a $getField that could pick");
                            Marks::derived()
                        }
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
