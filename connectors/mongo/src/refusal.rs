//! The server's errors, whose words can quote a masked value.

use crate::guard::sources;
use crate::json::{from_bson, to_document};
use crate::tools::Mongo;
use bson::Document;
use gaterook_core::{Fault, random, sha256};
use mongodb::error::{Error, ErrorKind};

/// What an error must not quote.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
    Nothing,
    Documents,
    /// The query too, which holds a tag's value or one for a masked field.
    Everything,
}

impl Mongo {
    /// Why a `find` or an `aggregate` failed. If it fails in the same way with no documents to read, those words quote none.
    pub async fn refusal(&self, database: &str, query: &Document, error: &Error, secrecy: Secrecy) -> Fault {
        let fault = self.server.fault(error, secrecy != Secrecy::Nothing);
        if secrecy == Secrecy::Documents
            && matches!(fault, Fault::Rejected(_))
            && let Some(again) = self.rehearse(database, query).await
            && code(&again) == code(error)
        {
            return self.server.fault(&again, false);
        }
        fault
    }

    async fn rehearse(&self, database: &str, query: &Document) -> Option<Error> {
        let (mut query, nowhere) = (from_bson(query.clone().into()), sha256(&random::<16>()));
        sources(&mut query, &mut |name| name.clone_from(&nowhere));
        *query.as_object_mut()?.values_mut().next()? = nowhere.into();
        let query = to_document("query", &query).ok()?;
        self.server.database(database).await.ok()?.run_cursor_command(query).await.err()
    }
}

fn code(error: &Error) -> Option<i32> {
    if let ErrorKind::Command(refusal) = &*error.kind { Some(refusal.code) } else { None }
}

/// `name` is the code's, which the server leaves out of a write's errors.
pub fn rejected(code: i32, name: &str, message: &str, is_discreet: bool) -> Fault {
    let cause = match code {
        _ if !is_discreet => return Fault::Rejected(format!("{message} (error {code})")),
        2 => "an operator or a value is not valid there",
        9 => "it does not parse",
        14 => "a value is of the wrong type",
        28 => "a path leads through a value that has no fields",
        40 => "two operators change the same path",
        66 => "_id cannot change",
        121 => "a document does not meet the collection's validator",
        11000 => "a unique index already has that value",
        _ if name.is_empty() || name.starts_with("Location") => "the server refused it",
        _ => name,
    };
    Fault::Rejected(format!(
        "{cause} (error {code}); the server's words are withheld, as they may quote a masked field"
    ))
}
