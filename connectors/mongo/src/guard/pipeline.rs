//! The stages that are known to only read, and what each does to the marks.

use super::{Forbidden, Marks, Walk, members};
use crate::json::is_scalar;
use gaterook_core::Concealment;
use serde_json::Value;

/// Counted through views and nested pipelines.
const MAX_STAGES: usize = 1000;

impl Walk<'_> {
    pub fn pipeline(&mut self, mut marks: Marks, pipeline: &mut Value) -> Result<Marks, Forbidden> {
        let stages = match pipeline {
            Value::Null => return Ok(marks),
            other => other.as_array_mut().ok_or("a pipeline is an array of stages")?,
        };
        for stage in stages {
            self.steps += 1;
            let only = stage.as_object_mut().filter(|stage| stage.len() == 1).and_then(|stage| stage.iter_mut().next());
            let (name, body) = only.ok_or("a stage is an object with exactly one key")?;
            if self.steps > MAX_STAGES {
                return Err(format!("it has more than {MAX_STAGES} stages"));
            }
            marks = self.stage(marks, name, body)?;
        }
        Ok(marks)
    }

    fn stage(&mut self, marks: Marks, name: &str, body: &mut Value) -> Result<Marks, Forbidden> {
        let text = |body: &Value, key: &str| body[key].as_str().unwrap_or_default().to_owned();
        Ok(match name {
            "$limit" | "$skip" | "$sample" | "$collStats" => marks,
            "$unset" => {
                let names = body.as_array().map_or(std::slice::from_ref(&*body), Vec::as_slice);
                names.iter().filter_map(Value::as_str).fold(marks, Marks::without)
            }
            "$indexStats" => Marks::derived().under("spec.partialFilterExpression"),
            "$count" => Marks::default(),
            "$match" => self.filter(&marks, body).map(|()| marks)?,
            "$sort" => {
                self.sort(&marks, body);
                marks
            }
            "$project" => self.project(&marks, marks.clone(), "", body, true)?,
            "$set" | "$addFields" => self.project(&marks, marks.clone(), "", body, false)?,
            "$replaceRoot" => self.expression(&marks, &body["newRoot"]),
            "$replaceWith" | "$documents" => self.expression(&marks, body),
            "$unwind" => {
                let list = self.expression(&marks, body.get("path").unwrap_or(body));
                if list.own() == Concealment::Derived {
                    self.probes(&list, "unwinds");
                }
                body["includeArrayIndex"]
                    .as_str()
                    .iter()
                    .fold(marks, |marks, index| marks.assign(index, Marks::default()))
            }
            "$group" | "$sortByCount" => {
                let key = self.expression(&marks, if name == "$group" { &body["_id"] } else { body });
                // Groups of a field's own values tell no more than their tags do.
                if !key.are_all_fields() {
                    self.probes(&key, "groups by");
                }
                if name == "$group" { self.expression(&marks, body) } else { key.under("_id") }
            }
            "$bucket" | "$bucketAuto" => {
                let key = self.expression(&marks, &body["groupBy"]);
                self.probes(&key, "groups by");
                self.expression(&marks, &body["output"]).and(if key.is_empty() {
                    key
                } else {
                    Marks::derived().under("_id")
                })
            }
            "$facet" => {
                body.as_object_mut().into_iter().flatten().try_fold(Marks::default(), |all, (name, pipeline)| {
                    Ok::<_, Forbidden>(all.and(self.pipeline(marks.clone(), pipeline)?.under(name)))
                })?
            }
            "$unionWith" => {
                let other = self.source(body.get("coll").or(Some(&*body).filter(|it| !it.is_object())), body)?;
                let other = self.pipeline(other, body.get_mut("pipeline").unwrap_or(&mut Value::Null))?;
                marks.and(other).mixed()
            }
            "$lookup" => {
                let other = self.source(body.get("from"), body)?;
                if body.get("localField").is_some() {
                    self.join(&marks.at(&text(body, "localField")), &other.at(&text(body, "foreignField")));
                }
                let bound: Vec<_> =
                    members(&body["let"]).map(|(name, value)| (name.clone(), self.expression(&marks, value))).collect();
                let outer = self.variables.len();
                self.variables.extend(bound);
                let found = self.pipeline(other, body.get_mut("pipeline").unwrap_or(&mut Value::Null))?;
                self.variables.truncate(outer);
                marks.assign(&text(body, "as"), found)
            }
            "$graphLookup" => {
                let mut other = self.source(Some(&body["from"]), body)?;
                let (start, to) =
                    (self.expression(&marks, &body["startWith"]), other.at(&text(body, "connectToField")));
                self.join(&start, &to);
                self.join(&other.at(&text(body, "connectFromField")), &to);
                self.filter(&other, body.get_mut("restrictSearchWithMatch").unwrap_or(&mut Value::Null))?;
                if let Some(depth) = body["depthField"].as_str() {
                    other = other.assign(depth, Marks::default());
                }
                marks.assign(&text(body, "as"), other)
            }
            "$setWindowFields" => {
                let partition = self.expression(&marks, &body["partitionBy"]);
                self.probes(&partition, "groups by");
                let is_plain = self.sort(&marks, &body["sortBy"]).and(partition).is_empty();
                members(&body["output"]).fold(marks.clone(), |output, (path, window)| {
                    let value = self.expression(&marks, window);
                    output.assign(path, if is_plain { value } else { Marks::derived() })
                })
            }
            // These only read, and are not followed field by field.
            "$redact" | "$geoNear" | "$densify" | "$fill" | "$search" | "$searchMeta" | "$vectorSearch" => {
                let used = marks.and(self.expression(&Marks::default(), body));
                self.probes(&used, &format!("has {name}, which could show"));
                if used.is_empty() { used } else { Marks::derived() }
            }
            _ => return Err(format!("{name} is not a stage that is known to only read")),
        })
    }

    /// Another collection, which must be in the same database. With none, a pipeline makes its own documents.
    fn source(&mut self, name: Option<&Value>, stage: &Value) -> Result<Marks, Forbidden> {
        match name {
            _ if stage.get("db").is_some() => Err("a stage cannot read another database".into()),
            Some(Value::String(name)) => self.collection(name),
            Some(_) => Err("a stage must name its collection as a string, in the same database".into()),
            None => Ok(Marks::default()),
        }
    }

    fn join(&mut self, one: &Marks, other: &Marks) {
        if !matches!(one.own(), Concealment::Field(_)) || one != other {
            self.probes(&one.clone().and(other.clone()), "joins on");
        }
    }

    /// A projection or `$set`.
    pub fn project(
        &mut self,
        input: &Marks,
        mut output: Marks,
        within: &str,
        fields: &mut Value,
        has_flags: bool,
    ) -> Result<Marks, Forbidden> {
        if has_flags && within.is_empty() {
            output = kept(output, fields);
        }
        for (name, value) in fields.as_object_mut().into_iter().flatten() {
            let path = format!("{within}{name}");
            let is_flag = is_scalar(value)
                && !value.is_string()
                && !value.is_null()
                && members(value).all(|(key, _)| key.starts_with("$number"));
            let is_sliced = value.get("$slice").is_some_and(|it| it.is_number() || it[0].is_number());
            let is_nested = members(value).next().is_some_and(|(key, _)| !key.starts_with('$'));
            if let Some(condition) = value.get("$elemMatch") {
                let mut condition = serde_json::json!({"$elemMatch": condition});
                self.condition(&input.at(&path), &mut condition)?;
            } else if is_nested {
                output = self.project(input, output, &format!("{path}."), value, has_flags)?;
            } else if !(has_flags && (is_flag || is_sliced)) && (path.contains('.') || *value != format!("${path}")) {
                output = output.assign(&path, self.expression(input, value));
            }
        }
        Ok(output)
    }
}

/// What a projection leaves of the marks. Where its kind is not plain to see, that is all of them.
fn kept(marks: Marks, projection: &Value) -> Marks {
    let flag = |value: &Value| value.as_bool().or(value.as_f64().map(|number| number != 0.0));
    if members(projection).any(|(name, value)| name != "_id" && (flag(value) == Some(true) || value.is_string())) {
        let names = members(projection).filter_map(|(path, _)| path.split('.').next());
        return marks.only(&names.chain(["_id"]).collect::<Vec<_>>());
    }
    members(projection)
        .filter(|(_, value)| flag(value) == Some(false))
        .fold(marks, |marks, (name, _)| marks.without(name))
}
