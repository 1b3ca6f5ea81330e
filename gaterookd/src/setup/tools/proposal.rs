//! An agent's change to the set-up. A file is read only for the reviewer and after approval, and must not change between.

use super::SetupTools;
use crate::setup::{Commitment, Document};
use crate::vault::Purpose;
use async_trait::async_trait;
use data_encoding::HEXLOWER;
use gaterook_api::effect::{Count, Field, Impact, Preview, Sample, Verb};
use gaterook_api::routes::Apply;
use gaterook_api::{Failure, FailureKind, show};
use gaterook_config::{Address, Connection, Name, Password, import};
use gaterook_core::{Action, Budget, Fault, Output, Permit};
use ring::hmac;
use serde_json::{Map, json};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// So that the reviewer is shown every one.
const MAX_CONNECTIONS: usize = 20;

pub enum Wish {
    Register { name: Name, url: Address, secret: Option<Name> },
    Import { path: PathBuf, profile: Option<String> },
    Revoke(Name),
}

pub struct Proposal {
    pub tools: SetupTools,
    pub wish: Wish,
}

struct Outcome {
    impact: Impact,
    names: Vec<Name>,
    warnings: Vec<String>,
}

impl Proposal {
    fn carry_out(&self, document: &mut Document) -> Result<Outcome, Failure> {
        let (tools, mut config) = (&self.tools, document.config.clone());
        let (connections, mut warnings) = self.connections(document)?;
        let verb = if matches!(self.wish, Wish::Revoke(_)) { Verb::Delete } else { Verb::Insert };
        let mut impact = Impact::new(0, "connections", verb, Count::Exact(connections.len() as u64));
        for (name, connection) in &connections {
            if verb == Verb::Delete {
                config.remove_connection(name);
            } else if config.connections.insert(name.clone(), connection.clone()).is_some() {
                return Err(FailureKind::Conflict.because(format!("connection `{name}` exists")));
            } else {
                let offering = config.endpoints.values_mut().filter(|it| it.connections.contains(&tools.name));
                offering.for_each(|endpoint| _ = endpoint.connections.insert(name.clone()));
            }
            let offered = if verb == Verb::Delete { &document.config } else { &config };
            let endpoints = offered.endpoints.iter().filter(|(_, it)| it.connections.contains(name));
            impact.samples.push(sample(name, connection, show::list(endpoints.map(|(name, _)| name)), verb));
            // In full, since a sample's values are cut.
            warnings.extend(
                connection
                    .password
                    .as_ref()
                    .zip(connection.url.server())
                    .filter(|_| verb == Verb::Insert)
                    .map(|(_, server)| format!("the password of `{name}` will be sent to the host {}", server.host)),
            );
        }
        // Keyed, as it covers passwords.
        let covered = json!(["proposal", connections, impact.samples]).to_string();
        let mac = hmac::sign(&tools.supplies.keys.signing(Purpose::Setup), covered.as_bytes());
        impact.fingerprint = Some(HEXLOWER.encode(mac.as_ref()));

        let apply = Apply { config, prune: true, dry_run: false, revision: None, confirmed: Default::default() };
        warnings.extend(document.apply(apply, &tools.supplies.keys)?.warnings);
        Ok(Outcome { impact, names: connections.into_keys().collect(), warnings })
    }

    /// Those that it would add or remove, and what was passed over.
    fn connections(&self, document: &Document) -> Result<(BTreeMap<Name, Connection>, Vec<String>), Failure> {
        let tools = &self.tools;
        let (name, connection) = match &self.wish {
            Wish::Register { name, url, secret } => (
                name,
                Connection {
                    password: secret.clone().map(Password::Stored),
                    ..Connection::new(url.clone(), tools.env)
                },
            ),
            Wish::Revoke(name) => {
                let connection = document.config.connections.get(name).filter(|it| tools.reaches(it));
                let missing =
                    || FailureKind::NotFound.because(format!("there is no {} connection `{name}`", tools.env));
                (name, connection.ok_or_else(missing)?.clone())
            }
            Wish::Import { path, profile } => {
                // No variables: the daemon's own are not for a file to name.
                let findings =
                    import::from_file(path, profile.as_slice(), &Default::default(), |it| tools.roots.read(it))?;
                if !(1..=MAX_CONNECTIONS).contains(&findings.found.len()) {
                    return Err(
                        FailureKind::Invalid.because(format!("it must hold 1 to {MAX_CONNECTIONS} database URLs"))
                    );
                }
                let confine = |mut found: import::Found| {
                    if let Address::Sqlite(file) = &mut found.url {
                        *file = path.with_file_name(&file);
                    }
                    found.url = tools.confine(found.url).map_err(|e| e.at(&found.place))?;
                    Ok((found.name.clone(), found.connection(tools.env)))
                };
                return Ok((findings.found.into_iter().map(confine).collect::<Result<_, Failure>>()?, findings.notes));
            }
        };
        Ok(([(name.clone(), connection)].into(), Vec::new()))
    }
}

fn sample(name: &Name, connection: &Connection, endpoints: String, verb: Verb) -> Sample {
    let password = match &connection.password {
        Some(Password::Given(_)) => "from the file".into(),
        other => show::source(other.as_ref()),
    };
    let field = |(name, value): (&str, String)| {
        let (before, after) = if verb == Verb::Delete { (Some(value), None) } else { (None, Some(value)) };
        Field { name: name.into(), before, after }
    };
    let fields = [
        ("url", connection.url.to_string()),
        ("env", connection.env.to_string()),
        ("password", password),
        ("endpoints", endpoints),
    ];
    Sample { key: Some(name.to_string()), fields: fields.map(field).into() }
}

#[async_trait]
impl Action for Proposal {
    async fn preview(&self, _: &Budget) -> Result<Preview, Fault> {
        let outcome = self.tools.setup()?.edit(Commitment::DryRun, |document| self.carry_out(document)).await;
        let (Outcome { impact, warnings, .. }, _) = outcome.map_err(|failure| Fault::Invalid(failure.message))?;
        let no_undo = Some("the operator changes the set-up back by hand".into());
        Ok(Preview { impacts: vec![impact], warnings, no_undo, ..Preview::default() })
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let as_reviewed = |document: &mut Document| {
            let outcome = self.carry_out(document)?;
            match permit.terms.binds(0) && permit.terms.tally(0).admit(&outcome.impact).is_ok() {
                true => Ok(outcome.names),
                false => {
                    Err(FailureKind::Refused.because("it is not exactly what was reviewed; send it with again: true"))
                }
            }
        };
        let (names, _) = self.tools.setup()?.edit(Commitment::Recorded, as_reviewed).await.map_err(|failure| {
            Fault::Rejected(match (&self.wish, failure.kind) {
                // The cause would tell of what the file holds.
                (Wish::Import { .. }, FailureKind::Invalid) => {
                    "the file cannot be imported; `gaterook import` tells the operator why".into()
                }
                _ => failure.message,
            })
        })?;
        let verb = if matches!(self.wish, Wish::Revoke(_)) { "removed" } else { "added" };
        Ok(Output::Document(Map::from_iter([(verb.into(), json!(names))])))
    }
}
