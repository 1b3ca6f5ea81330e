//! A change: the documents that it matches are read, held against the review, and written by `_id`.

use crate::guard::Shape;
use crate::json::from_bson;
use crate::undo::Image;
use crate::writer::{State, Statement, Target, Writer, id_of};
use async_trait::async_trait;
use bson::oid::ObjectId;
use bson::{Bson, Document, RawDocument, doc};
use gaterook_api::effect::{Impact, MAX_BOUND_ROWS, Preview, Verb};
use gaterook_core::{Action, Budget, Capture, Fault, Output, Permit, Prepared, Step, Tally, beyond, digest, sha256};

/// Every matching `_id` is held in memory.
pub const MAX_DOCUMENTS: usize = 1_000_000;

pub struct Change {
    pub target: Target,
    pub filter: Document,
    /// Only the first match, in the order of `_id`.
    pub is_for_one: bool,
    pub edit: Edit,
}

pub enum Edit {
    Insert(Vec<Document>),
    Update { operators: Document, array_filters: Option<Bson> },
    Compute(Vec<Bson>),
    Replace(Document),
    Delete,
}

#[derive(Default)]
pub struct Matched {
    pub ids: Vec<Bson>,
    /// Fewer than `ids`, if they outgrew `max_undo_bytes`.
    pub documents: Vec<State>,
    pub bytes: usize,
    digests: Vec<String>,
}

impl Matched {
    pub fn is_whole(&self) -> bool {
        self.documents.len() == self.ids.len()
    }
}

impl Change {
    pub fn verb(&self) -> Verb {
        match self.edit {
            Edit::Insert(_) => Verb::Insert,
            Edit::Delete => Verb::Delete,
            _ => Verb::Update,
        }
    }

    /// With a tally, it stops as soon as there are too many.
    pub async fn matched(&self, writer: &mut Writer<'_>, mut tally: Option<&mut Tally<'_>>) -> Result<Matched, Fault> {
        let mut find = doc! {"find": &self.target.collection, "filter": &self.filter};
        if self.is_for_one {
            find.extend(doc! {"sort": {"_id": 1}, "limit": 1});
        }
        let (mut matched, most_bytes, written) =
            (Matched::default(), writer.budget.limits.max_undo_bytes as usize, self.written());
        let take = |document: &RawDocument| {
            matched.ids.push(id_of(document)?);
            matched.bytes += document.as_bytes().len() + Image::OVERHEAD;
            matched.documents.extend((matched.bytes <= most_bytes).then(|| Some(document.to_owned())));
            match matched.ids.len() {
                count if count <= MAX_BOUND_ROWS as usize => {
                    matched.digests.push(digest_of(document, written.as_deref()))
                }
                count if count > MAX_DOCUMENTS => {
                    return Err(Fault::Rejected("it matches over a million documents; narrow it".into()));
                }
                count if count % 1000 == 1 => {
                    tally.iter_mut().try_for_each(|tally| tally.admit(&self.target.impact(self.verb(), count)))?
                }
                _ => {}
            }
            Ok(())
        };
        writer.each(find, take).await?;
        matched.digests.sort();
        Ok(matched)
    }

    pub fn impact(&self, matched: &Matched) -> Impact {
        let impact = self.target.impact(self.verb(), matched.ids.len());
        Impact { fingerprint: impact.is_few().then(|| sha256(matched.digests.concat().as_bytes())), ..impact }
    }

    /// The top-level fields that it can change, where that is not all of them.
    fn written(&self) -> Option<Vec<&str>> {
        let Edit::Update { operators, .. } = &self.edit else { return None };
        let paths = operators.iter().flat_map(|(operator, fields)| {
            let fields = fields.as_document().into_iter().flatten();
            fields
                .flat_map(move |(path, value)| [Some(path.as_str()), value.as_str().filter(|_| operator == "$rename")])
        });
        Some(paths.flatten().filter_map(|path| path.split('.').next()).chain(["_id"]).collect())
    }

    async fn write(&self, writer: &mut Writer<'_>, matched: &Matched) -> Result<(), Fault> {
        if self.verb() == Verb::Update {
            writer.check_sizes(&matched.documents)?;
        }
        let is_positional =
            matches!(&self.edit, Edit::Update { operators, .. } if operators.to_string().contains(".$"));
        for (batch, ids) in matched.ids.chunks(100).enumerate() {
            let statement = |(i, id)| {
                let (before, verb) = (matched.documents.get(i), self.verb());
                // The filter is needed again only to say which item `$` means, or where nothing else would hold it.
                let filter =
                    Some(&self.filter).filter(|_| is_positional || !writer.is_in_transaction && before.is_none());
                let pin = || writer.pin(id, before.and_then(Option::as_ref), filter);
                let body = match &self.edit {
                    Edit::Insert(documents) => with_id(id, &documents[i]),
                    Edit::Update { operators, array_filters: Some(filters) } => {
                        doc! {"q": pin()?, "u": operators, "arrayFilters": filters}
                    }
                    Edit::Update { operators: new, .. } | Edit::Replace(new) => doc! {"q": pin()?, "u": new},
                    Edit::Compute(pipeline) => doc! {"q": pin()?, "u": pipeline},
                    Edit::Delete => doc! {"q": pin()?, "limit": 1},
                };
                Ok(Statement { id, before, verb, body })
            };
            let statements = (batch * 100..).zip(ids).map(statement).collect::<Result<_, Fault>>()?;
            writer.send(statements).await?;
        }
        Ok(())
    }

    /// The image, if one is to be kept.
    async fn capture(
        &self,
        writer: &mut Writer<'_>,
        matched: &Matched,
        permit: &Permit,
    ) -> Result<Option<Vec<u8>>, Fault> {
        if permit.terms.capture == Capture::No || matched.ids.is_empty() || !matched.is_whole() {
            return Ok(None);
        }
        let after = match self.edit {
            Edit::Delete => vec![None; matched.ids.len()],
            _ if writer.is_in_transaction => writer.states(&matched.ids).await?,
            // Read now, they could hold someone else's writes, which an undo would erase.
            _ => writer.written.iter().map(|written| written.after.clone()).collect(),
        };
        Image::write(&self.target, &matched.ids, &matched.documents, &after).map(Some)
    }
}

/// With its `_id` first, as the server stores it.
pub fn with_id(id: &Bson, document: &Document) -> Document {
    doc! {"_id": id}.into_iter().chain(document.clone()).collect()
}

fn digest_of(document: &RawDocument, only: Option<&[&str]>) -> String {
    let Some(only) = only else { return sha256(document.as_bytes()) };
    let fields = only.iter().map(|name| {
        let value = document.get(name).ok().flatten().and_then(|value| Bson::try_from(value).ok());
        value.and_then(|value| doc! {"": value}.to_vec().ok()).unwrap_or_default()
    });
    digest(&fields.collect::<Vec<_>>().iter().map(Vec::as_slice).collect::<Vec<_>>())
}

#[async_trait]
impl Action for Change {
    async fn preview(&self, budget: &Budget) -> Result<Preview, Fault> {
        self.study(budget).await
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let (mut writer, mut tally) =
            (Writer::new(&self.target, &permit, true).await?, permit.terms.tally(permit.limits.max_rows_changed));
        let matched = match &self.edit {
            Edit::Insert(documents) => {
                let ids: Vec<_> = documents
                    .iter()
                    .map(|it| it.get("_id").cloned().unwrap_or_else(|| ObjectId::new().into()))
                    .collect();
                tally.admit(&self.target.impact(Verb::Insert, ids.len()))?;
                // A time series has no unique `_id` to find them by again.
                let known = if *self.target.shape == Shape::TimeSeries { 0 } else { ids.len() };
                Matched { documents: vec![None; known], ids, ..Matched::default() }
            }
            _ => {
                let matched = self.matched(&mut writer, Some(&mut tally)).await?;
                tally.admit(&self.impact(&matched)).map(|()| matched)?
            }
        };
        if !matched.is_whole() && permit.terms.capture == Capture::Promised {
            return Err(beyond("its documents have outgrown max_undo_bytes"));
        }
        let written = async {
            self.write(&mut writer, &matched).await?;
            let image = self.capture(&mut writer, &matched, &permit).await?;
            permit.prepare(Prepared { image, transaction: None }).await?;
            writer.commit().await
        };
        if let Err(fault) = written.await {
            return Err(writer.take_back(fault).await);
        }
        let ids = matched.ids.iter().map(|id| from_bson(id.clone()).to_string());
        let returned = (self.verb() == Verb::Insert).then(|| permit.column("_id", ids));
        Ok(Output::Changed(vec![Step { rows_changed: Some(matched.ids.len() as u64), returned }]))
    }
}
