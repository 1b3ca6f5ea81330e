//! Filters. A tag that is compared for equality is replaced by its value, as data.

use super::{Forbidden, Marks, Walk, members};
use crate::json::is_scalar;
use gaterook_core::Concealment;
use serde_json::{Map, Value, json};

impl Walk<'_> {
    pub fn filter(&mut self, marks: &Marks, filter: &mut Value) -> Result<(), Forbidden> {
        for (key, condition) in filter.as_object_mut().into_iter().flatten() {
            match key.as_str() {
                "$and" | "$or" | "$nor" => {
                    condition.as_array_mut().into_iter().flatten().try_for_each(|part| self.filter(marks, part))?;
                }
                "$expr" => {
                    let used = self.expression(marks, condition);
                    self.probes(&used, "filters on");
                }
                "$comment" | "$sampleRate" => {}
                // Such as $text and $jsonSchema, which can look at any field.
                _ if key.starts_with('$') => self.probes(marks, "could filter on"),
                _ => self.condition(&marks.at(key), condition)?,
            }
        }
        Ok(())
    }

    pub(super) fn condition(&mut self, marks: &Marks, condition: &mut Value) -> Result<(), Forbidden> {
        let has_operators =
            !is_scalar(condition) && members(condition).next().is_some_and(|(key, _)| key.starts_with('$'));
        if !has_operators {
            if let Some(values) = self.operand(marks, condition)? {
                *condition = json!({"$in": values});
            }
            return Ok(());
        }
        let (given, mut operators) = (condition.as_object().cloned().unwrap_or_default(), Map::new());
        let is_alone = given.len() == 1;
        for (mut operator, mut operand) in given {
            match (operator.as_str(), &mut operand) {
                ("$eq" | "$ne", _) if is_alone => {
                    if let Some(values) = self.operand(marks, &operand)? {
                        (operator, operand) = (if operator == "$eq" { "$in" } else { "$nin" }.into(), values.into());
                    }
                }
                ("$in" | "$nin", Value::Array(items)) => {
                    for item in std::mem::take(items) {
                        items.extend(self.operand(marks, &item)?.unwrap_or_else(|| vec![item]));
                    }
                }
                ("$not", _) => self.condition(marks, &mut operand)?,
                ("$elemMatch", Value::Object(inner))
                    if inner
                        .keys()
                        .any(|key| !key.starts_with('$') || ["$and", "$or", "$nor"].contains(&key.as_str())) =>
                {
                    self.filter(marks, &mut operand)?;
                }
                ("$elemMatch", _) => self.condition(marks, &mut operand)?,
                // A result shows as much of a field that is only renamed.
                ("$exists" | "$type", _) if marks.own() != Concealment::Derived => {}
                ("$size", _) if marks.own() == Concealment::None => {}
                _ => self.probes(marks, "filters on"),
            }
            operators.insert(operator, operand);
        }
        *condition = operators.into();
        Ok(())
    }

    /// For a tag, each value that it may stand for.
    fn operand(&mut self, marks: &Marks, operand: &Value) -> Result<Option<Vec<Value>>, Forbidden> {
        let text = operand.as_str().unwrap_or_default();
        let tags: Vec<_> = self.tags.iter().filter(|tag| text.contains(&tag.marker)).collect();
        match (tags.iter().find_map(|tag| Some((tag, tag.rule.as_ref()?))), marks.own()) {
            (Some((tag, rule)), Concealment::Field(own)) if *rule == own && text == tag.marker => {
                // A tag is of the value's text, whatever its type.
                let typed = serde_json::from_str::<Value>(&tag.value)
                    .ok()
                    .filter(is_scalar)
                    .filter(|it| !it.is_string() && !it.is_null());
                return Ok(Some(typed.into_iter().chain([json!(tag.value)]).collect()));
            }
            (Some((tag, _)), _) => {
                return Err(format!("{} can be compared only with the field that it came from", tag.marker));
            }
            // Nobody guesses a whole credential.
            (None, Concealment::Credential) if is_scalar(operand) => {}
            (None, Concealment::Field(_)) if operand.is_null() => {}
            // These cannot equal a value that holds a masked one. Text can, as JSON.
            (None, Concealment::None) if *operand == json!([]) || (is_scalar(operand) && !operand.is_string()) => {}
            (None, _) => self.probes(marks, "filters on"),
        }
        let bound = tags.iter().fold(text.to_owned(), |text, tag| text.replace(&tag.marker, &tag.value));
        // A phone or a card may be stored as a number.
        let number = bound.parse::<i64>().ok().filter(|number| number.to_string() == bound);
        Ok((!tags.is_empty()).then(|| number.map(Value::from).into_iter().chain([bound.into()]).collect()))
    }

    /// Returns the marks of what it sorts by.
    pub fn sort(&mut self, marks: &Marks, sort: &Value) -> Marks {
        let keys = members(sort).filter(|(key, _)| *key != "$natural");
        let used = keys
            .fold(Marks::default(), |used, (key, order)| used.and(marks.at(key)).and(self.expression(marks, order)));
        self.probes(&used, "sorts by");
        used
    }
}
