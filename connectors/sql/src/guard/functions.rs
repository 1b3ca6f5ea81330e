//! Whether what a statement calls, itself or through a view, is known to be harmless.

use super::{Known, Standing, World};
use crate::engine::{Pool, Question};
use crate::statement::{Dialect, LOADS_CODE, Name, NameKind, Rollback, Statement};
use gaterook_api::{Class, Routine};
use gaterook_core::Recent;
use gaterook_core::{Fault, Freshness, sha256};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Functions {
    /// Each routine that the operator vouches for, and the digest of its definition.
    trusted: BTreeMap<String, String>,
    suspects: Recent<Name, Arc<[Suspect]>>,
    routines: Recent<Name, Option<Arc<Defined>>>,
}

/// A function that is not known to be harmless.
#[derive(Clone, Deserialize)]
struct Suspect {
    schema: Option<String>,
    name: String,
    reads_anything: bool,
}

#[derive(Deserialize)]
struct Defined {
    schema: String,
    name: String,
    /// None if this login may not see it.
    definition: Option<String>,
}

impl Functions {
    pub fn new(trusted: BTreeMap<String, String>) -> Self {
        Self { trusted, suspects: Recent::default(), routines: Recent::default() }
    }

    pub fn forget(&self) {
        self.suspects.clear();
        self.routines.clear();
    }

    pub async fn judge(
        &self,
        pool: &Pool,
        statement: &mut Statement,
        world: &World,
        freshness: Freshness,
    ) -> Result<(), Fault> {
        let mut doubts = Vec::new();
        let suspects = match pool.dialect() {
            Dialect::Postgres => self.by_catalogue(pool, &statement.names, freshness).await?,
            Dialect::Sqlite => {
                let loads = |name: &&Name| name.kind == NameKind::Function && LOADS_CODE.contains(&name.name.as_str());
                if let Some(name) = statement.names.iter().find(loads) {
                    statement.reclassify(Class::Forbidden, format!("{}() loads code", name.name));
                }
                return Ok(());
            }
            Dialect::MySql | Dialect::SqlServer | Dialect::Oracle => {
                let views =
                    || world.iter().filter(|(_, known)| known.relation.definition.is_some() && !statement.describes);
                doubts.extend(views().filter(|(_, known)| !known.is_understood).map(|(name, known)| {
                    (unreadable(name, known), is_hidden(known) && known.standing >= Standing::Allowed)
                }));
                let beneath = views().flat_map(|(view, known)| known.uses.iter().map(move |name| (view, name)));
                self.by_list(pool, statement.names.iter().map(|name| (name, name)).chain(beneath).collect(), freshness)
                    .await?
            }
        };
        let mut is_vouched_for = false;
        for (via, suspect) in suspects {
            let call = explain(&via, &suspect);
            match self.is_as_trusted(pool, &suspect, freshness).await? {
                Some(true) => {
                    statement.takes_on_trust = true;
                    is_vouched_for |= statement.calls.as_ref() == Some(&via);
                }
                Some(false) => {
                    doubts.push((format!("{call}, which has changed since it was trusted"), suspect.reads_anything))
                }
                None if suspect.schema.is_none() => doubts.push((
                    format!("{call}, which is neither a harmless function of this server's nor a routine that this login can see"),
                    suspect.reads_anything,
                )),
                None => doubts.push((format!("{call}, which may have effects"), suspect.reads_anything)),
            }
        }
        if is_vouched_for && doubts.is_empty() {
            statement.reclassify(Class::Write, "it calls a procedure that the operator lists as a write");
            (statement.opaque, statement.rollback) = (None, Rollback::Whole);
        }
        for (why, reads_anything) in doubts {
            if reads_anything {
                statement.opaque = Some(why.clone().into());
            }
            if statement.class == Class::Read {
                statement.reclassify(Class::Unverified, why);
            }
        }
        Ok(())
    }

    async fn by_catalogue(
        &self,
        pool: &Pool,
        names: &BTreeSet<Name>,
        freshness: Freshness,
    ) -> Result<Vec<(Name, Suspect)>, Fault> {
        let ask = |names: Vec<Name>| async move {
            Ok(pool.ask::<Vec<Suspect>>(Question::Suspects(&names)).await?.into_iter().map(Arc::from).collect())
        };
        let answers = self.suspects.recall(names.iter().cloned(), freshness, ask).await?;
        Ok(answers.iter().flat_map(|(name, all)| all.iter().map(|suspect| (name.clone(), suspect.clone()))).collect())
    }

    /// These servers' catalogues do not list built-in functions, and a user's can have the name of one.
    async fn by_list(
        &self,
        pool: &Pool,
        mut names: Vec<(&Name, &Name)>,
        freshness: Freshness,
    ) -> Result<Vec<(Name, Suspect)>, Fault> {
        let dialect = pool.dialect();
        names.retain(|(_, name)| {
            name.kind == NameKind::Function || (name.kind == NameKind::Field && dialect == Dialect::Oracle)
        });
        let routines = self.routines(pool, names.iter().map(|(_, name)| (*name).clone()).collect(), freshness).await?;
        let suspect = |(via, name): (&Name, &Name)| {
            // A bare name in a view was given the view's schema.
            let is_bare = name.schema.is_none() || via != name;
            let (schema, name) = match routines.get(name)? {
                Some(routine) => (Some(routine.schema.clone()), routine.name.clone()),
                None if name.kind == NameKind::Field || is_built_in(dialect, name, is_bare) => return None,
                None => (name.schema.clone(), name.name.clone()),
            };
            Some((via.clone(), Suspect { schema, name, reads_anything: true }))
        };
        Ok(names.into_iter().filter_map(suspect).collect())
    }

    async fn routines(
        &self,
        pool: &Pool,
        names: BTreeSet<Name>,
        freshness: Freshness,
    ) -> Result<BTreeMap<Name, Option<Arc<Defined>>>, Fault> {
        let ask = |names: Vec<Name>| async move {
            Ok(pool
                .ask::<Option<Defined>>(Question::Routines(&names))
                .await?
                .into_iter()
                .map(|found| found.map(Arc::new))
                .collect())
        };
        Ok(self.routines.recall(names.into_iter(), freshness, ask).await?.into_iter().collect())
    }

    /// None if the operator does not vouch for it.
    async fn is_as_trusted(&self, pool: &Pool, suspect: &Suspect, freshness: Freshness) -> Result<Option<bool>, Fault> {
        let schema = suspect.schema.as_deref().unwrap_or_default();
        let Some(digest) = self.trusted.get(&format!("{schema}.{}", suspect.name)) else { return Ok(None) };
        let found = self.routines(pool, [Name::exactly(schema, &suspect.name)].into(), freshness).await?;
        let definition = found.values().flatten().find_map(|routine| routine.definition.as_ref());
        Ok(Some(definition.is_some_and(|text| sha256(text.as_bytes()) == *digest)))
    }
}

pub async fn routine(pool: &Pool, name: &str) -> Result<Routine, Fault> {
    let missing = || {
        Fault::Invalid(
            "there is no function or procedure of that name; write it as in SQL, such as public.total".into(),
        )
    };
    let name = Name::typed(name.trim_end_matches("()"), pool.dialect()).ok_or_else(missing)?;
    let Defined { schema, name, definition } =
        pool.ask::<Option<_>>(Question::Routines(&[name])).await?.pop().flatten().ok_or_else(missing)?;
    let definition = definition
        .ok_or_else(|| Fault::Invalid("this login may not see its definition, so it cannot be pinned".into()))?;
    Ok(Routine { name: format!("{schema}.{name}"), digest: sha256(definition.as_bytes()), definition })
}

fn is_built_in(dialect: Dialect, name: &Name, is_bare: bool) -> bool {
    let list = match dialect {
        Dialect::MySql => include_str!("harmless/mysql.txt"),
        Dialect::SqlServer => include_str!("harmless/sqlserver.txt"),
        _ => include_str!("harmless/oracle.txt"),
    };
    let qualified = format!("{}.{}", name.schema.as_deref().unwrap_or_default(), name.name);
    list.split_whitespace()
        .any(|known| (is_bare && known.eq_ignore_ascii_case(&name.name)) || known.eq_ignore_ascii_case(&qualified))
}

fn is_hidden(view: &Known) -> bool {
    view.relation.definition.as_deref() == Some("")
}

fn unreadable(view: &Name, known: &Known) -> String {
    match is_hidden(known) {
        true => format!("this login may not see the definition of the view {}, which could call anything", view.name),
        false => format!("the view {} uses syntax that Gaterook cannot analyse", view.name),
    }
}

fn explain(via: &Name, Suspect { schema, name, .. }: &Suspect) -> String {
    let function = match schema.as_deref() {
        None | Some("pg_catalog") => format!("{name}()"),
        Some(schema) => format!("{schema}.{name}()"),
    };
    match via.kind {
        NameKind::Function => format!("it calls {function}"),
        NameKind::Field | NameKind::RowField => format!("{} can call {function}", via.name),
        NameKind::Relation => format!("the view {} calls {function}", via.name),
    }
}
