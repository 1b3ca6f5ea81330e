//! What a change would do, worked out by reading.

use crate::change::{Change, Edit, with_id};
use crate::guard::{Marks, Shape};
use crate::json::from_bson;
use crate::read::parse;
use crate::writer::Writer;
use bson::{Bson, Document, doc};
use gaterook_api::effect::{Count, Field, Preview, Sample, Verb};
use gaterook_core::{Budget, Concealment, Fault, MASKED};
use serde_json::Value;

pub const SAMPLES: usize = 3;
const MAX_FIELDS: usize = 20;
const ABSENT: &str = "absent";

impl Change {
    pub async fn study(&self, budget: &Budget) -> Result<Preview, Fault> {
        let (target, marks) = (&self.target, &self.target.marks);
        let (mut writer, mut preview) = (Writer::new(target, budget, false).await?, Preview::default());
        let mut impact = target.impact(Verb::Insert, 0);
        if let Edit::Insert(documents) = &self.edit {
            impact.count = Count::Exact(documents.len() as u64);
            impact.samples = documents.iter().take(SAMPLES).map(|new| difference(marks, None, Some(new))).collect();
            preview.no_undo =
                (*target.shape == Shape::TimeSeries).then(|| "a time series has no unique _id to delete by".into());
        } else {
            let matched = self.matched(&mut writer, None).await?;
            impact = self.impact(&matched);
            for (id, old) in matched.ids.iter().zip(matched.documents.iter().flatten()).take(SAMPLES) {
                impact.samples.push(self.sample(&mut writer, id, &parse(old)?).await?);
            }
            preview.no_undo = if !matched.is_whole() {
                Some("its documents are more than max_undo_bytes".into())
            } else if self.has_invalid(&mut writer, &matched.ids).await? && !writer.may_skip_validator().await? {
                Some("a document does not meet the validator, and the login lacks bypassDocumentValidation".into())
            } else {
                None
            };
        }
        let total = target.mongo.server.ask(&target.database, doc! {"count": &target.collection}).await.ok();
        impact.out_of = total
            .and_then(|total| total.get("n")?.clone().into_relaxed_extjson().as_u64())
            .map_or(Count::Unknown, Count::Estimate);
        if !target.mongo.collections(&target.database).await?.contains_key(&target.collection) {
            let so = if impact.verb == Verb::Insert {
                ", so it would be created, and an undo would leave it empty"
            } else {
                ""
            };
            preview.warnings.push(format!("there is no such collection{so}"));
        } else if impact.verb != Verb::Insert && !self.is_for_one && self.filter.is_empty() {
            preview.warnings.push("its filter is empty, so it takes EVERY DOCUMENT".into());
        }
        preview.impacts.push(impact);
        Ok(preview)
    }

    async fn has_invalid(&self, writer: &mut Writer<'_>, ids: &[Bson]) -> Result<bool, Fault> {
        let Some(validator) = self.target.shape.validator() else { return Ok(false) };
        let mut is_found = false;
        for ids in ids.chunks(1000) {
            let filter = doc! {"_id": {"$in": ids}, "$nor": [validator]};
            let take = |_: &_| {
                is_found = true;
                Ok(())
            };
            writer.each(doc! {"find": &self.target.collection, "filter": filter, "limit": 1}, take).await?;
        }
        Ok(is_found)
    }

    async fn sample(&self, writer: &mut Writer<'_>, id: &Bson, old: &Document) -> Result<Sample, Fault> {
        let marks = &self.target.marks;
        let replaced = |new: &Document| {
            let text = |id: &Bson| id.clone().into_relaxed_extjson().to_string();
            match new.get("_id").is_none_or(|new| text(new) == text(id)) {
                true => Ok(difference(marks, Some(old), Some(&with_id(id, new)))),
                false => Err(Fault::Rejected("it would change a document's _id, which the server refuses".into())),
            }
        };
        Ok(match &self.edit {
            Edit::Insert(_) | Edit::Delete => difference(marks, Some(old), None),
            Edit::Replace(new) => replaced(new)?,
            Edit::Compute(stages) => {
                let (pipeline, mut new) =
                    ([&[doc! {"$match": {"_id": {"$eq": id}}}.into()], stages.as_slice()].concat(), Document::new());
                let command = doc! {"aggregate": &self.target.collection, "pipeline": pipeline, "cursor": {}};
                writer.each(command, |found| parse(found).map(|found| new = found)).await?;
                replaced(&new)?
            }
            Edit::Update { operators, .. } => {
                let edits = operators.iter().flat_map(|(operator, fields)| {
                    fields.as_document().into_iter().flatten().map(move |(path, operand)| (operator, path, operand))
                });
                let field = |(operator, path, operand): (&String, &String, &Bson)| {
                    // Where the path has a placeholder, the whole list is shown.
                    let fixed = path.split(".$").next().unwrap_or(path);
                    let (before, text) = (lookup(old, fixed), |value| shown(marks, path, Some(value)));
                    let after = match (operator.as_str(), before, operand) {
                        _ if fixed != path => format!("{operator} {}", text(operand)),
                        ("$set", ..) => text(operand),
                        ("$unset", ..) => ABSENT.into(),
                        ("$inc", Some(Bson::Int32(old)), Bson::Int32(more)) => {
                            text(&(i64::from(*old) + i64::from(*more)).into())
                        }
                        _ => format!("{operator} {}", text(operand)),
                    };
                    let field = |name: &str, at: &str, after| Field {
                        name: name.into(),
                        before: Some(shown(marks, at, lookup(old, at))),
                        after: Some(after),
                    };
                    match (operator.as_str(), before, operand.as_str()) {
                        ("$rename", None, _) => vec![field(path, path, ABSENT.into())],
                        ("$rename", moved, Some(to)) => {
                            vec![field(path, path, ABSENT.into()), field(to, to, shown(marks, to, moved))]
                        }
                        _ => vec![field(path, fixed, after)],
                    }
                };
                Sample { key: key(marks, old), fields: edits.flat_map(field).collect() }
            }
        })
    }
}

/// The top-level fields that differ.
pub fn difference(marks: &Marks, old: Option<&Document>, new: Option<&Document>) -> Sample {
    let added = new.into_iter().flat_map(Document::keys).filter(|name| old.is_none_or(|old| !old.contains_key(name)));
    let names = old.into_iter().flat_map(Document::keys).chain(added).filter(|name| *name != "_id");
    let mut changed = names.filter(|name| old.map(|old| old.get(name)) != new.map(|new| new.get(name)));
    let side = |side: Option<&Document>, name: &String| side.map(|side| shown(marks, name, side.get(name)));
    let field = |name: &String| Field { name: name.clone(), before: side(old, name), after: side(new, name) };
    let mut fields: Vec<_> = changed.by_ref().take(MAX_FIELDS).map(field).collect();
    if let more @ 1.. = changed.count() {
        fields.push(Field { name: "and".into(), before: None, after: Some(format!("{more} more fields")) });
    }
    Sample { key: old.or(new).and_then(|document| key(marks, document)), fields }
}

pub fn key(marks: &Marks, document: &Document) -> Option<String> {
    document.get("_id").map(|id| format!("_id = {}", shown(marks, "_id", Some(id))))
}

fn shown(marks: &Marks, path: &str, value: Option<&Bson>) -> String {
    let marks = marks.at(path);
    match value.cloned() {
        None => ABSENT.into(),
        Some(_) if marks.own() != Concealment::None => MASKED.into(),
        Some(Bson::Int64(number)) => number.to_string(),
        Some(value) => Value::to_string(&marks.hide(from_bson(value))),
    }
}

fn lookup<'d>(document: &'d Document, path: &str) -> Option<&'d Bson> {
    let mut names = path.split('.');
    let first = document.get(names.next()?)?;
    names.try_fold(first, |value, name| match value {
        Bson::Array(items) => items.get(name.parse::<usize>().ok()?),
        other => other.as_document()?.get(name),
    })
}
