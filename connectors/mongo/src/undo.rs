//! Puts documents back byte for byte, if each is still as the change left it.

use crate::preview::{SAMPLES, difference, key};
use crate::read::parse;
use crate::writer::{State, Target, Writer, backwards, encode};
use async_trait::async_trait;
use bson::{Bson, RawDocumentBuf, doc, rawdoc};
use gaterook_api::effect::{Preview, Verb};
use gaterook_api::show;
use gaterook_core::{Action, Budget, Fault, Output, Permit, sha256};

/// Stored as BSON documents end to end: one that names the collection, and then one for each that was written, with its
/// `id`, what it was `before`, and a digest of what it was `after`. This is a stored format.
pub struct Image {
    pub database: String,
    pub collection: String,
    ids: Vec<Bson>,
    before: Vec<State>,
    after: Vec<String>,
}

fn digest(state: &State) -> String {
    state.as_ref().map_or(String::new(), |document| sha256(document.as_bytes()))
}

impl Image {
    /// What it keeps for each document, roughly, besides the document.
    pub const OVERHEAD: usize = 120;

    pub fn write(target: &Target, ids: &[Bson], before: &[State], after: &[State]) -> Result<Vec<u8>, Fault> {
        let mut bytes =
            rawdoc! {"database": target.database.as_str(), "collection": target.collection.as_str()}.into_bytes();
        for (id, (before, after)) in ids.iter().zip(before.iter().zip(after)) {
            let mut entry = encode(&doc! {"id": id, "after": digest(after)})?;
            before.iter().for_each(|before| entry.append(bson::cstr!("before"), before.clone()));
            bytes.extend(entry.as_bytes());
        }
        Ok(bytes)
    }

    pub fn read(mut bytes: &[u8]) -> Option<Self> {
        let heading = RawDocumentBuf::from_reader(&mut bytes).ok()?;
        let (database, collection) =
            (heading.get_str("database").ok()?.into(), heading.get_str("collection").ok()?.into());
        let mut image = Self { database, collection, ids: Vec::new(), before: Vec::new(), after: Vec::new() };
        while !bytes.is_empty() {
            let entry = RawDocumentBuf::from_reader(&mut bytes).ok()?;
            image.ids.push(entry.get("id").ok()??.try_into().ok()?);
            image.before.push(entry.get_document("before").ok().map(ToOwned::to_owned));
            image.after.push(entry.get_str("after").ok()?.into());
        }
        Some(image)
    }
}

pub struct Undo {
    pub target: Target,
    pub image: Image,
}

impl Undo {
    async fn check(&self, writer: &mut Writer<'_>) -> Result<Vec<State>, Fault> {
        let now = writer.states(&self.image.ids).await?;
        let changed: Vec<_> = (0..now.len()).filter(|i| digest(&now[*i]) != self.image.after[*i]).collect();
        let Some(first) = changed.first() else { return Ok(now) };
        let key = key(&self.target.marks, &doc! {"_id": &self.image.ids[*first]}).unwrap_or_default();
        Err(Fault::Rejected(format!("{} changed since, such as {key}", show::count(changed.len(), "document"))))
    }
}

#[async_trait]
impl Action for Undo {
    async fn preview(&self, budget: &Budget) -> Result<Preview, Fault> {
        let now = self.check(&mut Writer::new(&self.target, budget, false).await?).await?;
        let verb = match (now.first(), self.image.before.first()) {
            (Some(None), _) => Verb::Insert,
            (_, Some(None)) => Verb::Delete,
            _ => Verb::Update,
        };
        let mut impact = self.target.impact(verb, now.len());
        for (now, before) in now.iter().zip(&self.image.before).take(SAMPLES) {
            let [now, before] = [now, before].map(|state| state.as_deref().map(parse).transpose());
            impact.samples.push(difference(&self.target.marks, now?.as_ref(), before?.as_ref()));
        }
        Ok(Preview { impacts: vec![impact], ..Preview::default() })
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let mut writer = Writer::new(&self.target, &permit, true).await?;
        let now = self.check(&mut writer).await?;
        writer.skips_validator = writer.may_skip_validator().await?;
        let documents = self.image.ids.iter().zip(now.iter().zip(&self.image.before));
        let statements = documents.filter_map(|(id, (now, before))| writer.between(id, now, before).transpose());
        let statements = backwards(statements.collect::<Result<_, _>>()?, |it| it.verb == Verb::Insert);
        let written = async {
            writer.send(statements).await?;
            writer.commit().await
        };
        match written.await {
            Ok(()) => Ok(Output::changed(self.image.ids.len() as u64)),
            Err(fault) => Err(writer.take_back(fault).await),
        }
    }
}
