//! Scope, masked fields and functions, for every engine. An engine only says what its catalogue holds.

mod change;
mod functions;
mod json;
mod lineage;
mod rules;
mod shape;
mod uses;
mod verdict;

pub use functions::routine;
pub use shape::Shape;

use crate::engine::{Pool, Question};
use crate::statement::{self, Dialect, Name, NameKind, Rollback, Statement};
use functions::Functions;
use gaterook_api::Class;
use gaterook_config::Connection;
use gaterook_core::Recent;
use gaterook_core::{Concealment, Fault, Freshness, Recalled};
use lineage::Lineage;
use rules::{Relation, Rules, Standing};
use serde::Deserialize;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub struct Guard {
    rules: Arc<Rules>,
    relations: Recent<Name, Option<Arc<Known>>>,
    functions: Functions,
}

/// A relation, and what the rules make of it.
pub struct Known {
    relation: Relation,
    standing: Standing,
    /// For each column.
    concealments: Vec<Concealment>,
    /// What its definition names.
    uses: BTreeSet<Name>,
    /// False if it has a definition that could not be parsed.
    is_understood: bool,
    /// The schema in which its definition's bare names are looked up, if not the session's.
    home: Option<String>,
}

/// A table or view in the server's list of them.
#[derive(Deserialize)]
pub struct Listed {
    path: Vec<String>,
    pub shown: String,
    pub kind: String,
    pub rows: Option<i64>,
    pub comment: Option<String>,
}

/// The relations that a statement names, and all beneath them.
type World = HashMap<Name, Arc<Known>>;

impl Guard {
    pub fn new(connection: &Connection) -> Self {
        Self {
            rules: Arc::new(Rules::of(connection)),
            relations: Recent::default(),
            functions: Functions::new(connection.trust.clone()),
        }
    }

    pub fn has_rules(&self) -> bool {
        self.rules.exist()
    }

    pub fn has_scope(&self) -> bool {
        self.rules.has_scope()
    }

    /// After a change of schema.
    pub fn forget(&self) {
        self.relations.clear();
        self.functions.forget();
    }

    /// Reclassifies the statement as the rules require, and says what to mask in its result.
    pub async fn apply(
        &self,
        pool: &Pool,
        mut statement: Statement,
        is_change: bool,
        tags: &[Recalled],
        freshness: Freshness,
    ) -> Result<Statement, Fault> {
        let world = self.world(pool, &statement.names, freshness).await?;
        if statement.parsed {
            self.functions.judge(pool, &mut statement, &world, freshness).await?;
        }
        if is_change {
            statement.offer_as_change();
        }
        if world.values().any(|known| known.relation.cannot_roll_back) && statement.class.changes() {
            statement.rollback = statement.rollback.max(Rollback::Partly);
        }
        if let Some(why) = statement.unchecked(self.rules.has_scope()).filter(|_| self.rules.exist()) {
            statement
                .reclassify(Class::Forbidden, format!("{why}, so this connection's scope and masks cannot be checked"));
            return Ok(statement);
        } else if !tags.is_empty() && world.values().any(|known| known.relation.system) {
            return Err(Fault::Invalid("a query that holds a tag cannot read the server's own tables too".into()));
        }
        let masks_anything =
            world.values().flat_map(|known| &known.concealments).any(|hides| *hides != Concealment::None);
        if !self.rules.exist() && !masks_anything && !statement.names_a_credential && tags.is_empty() {
            return Ok(statement);
        }
        let (rules, tags, dialect) = (self.rules.clone(), tags.to_vec(), pool.dialect());
        statement::with_stack_for(statement.text.len() + definition_bytes(&world), move || {
            let mut views = HashMap::new();
            let mut lineage = Lineage::new(dialect, &rules, &world, &tags, &mut views);
            let shape = match statement.tree(dialect) {
                _ if statement.describes => {
                    lineage.named(&statement.names);
                    lineage.found.near_masked = false;
                    Shape::default()
                }
                Some(tree) => lineage.statement(tree),
                None => {
                    let named = lineage.named(&statement.names);
                    lineage.lose(&named);
                    lineage.found.stored = named.clone().filter(|_| statement.may_move_data);
                    Shape::unknown(named)
                }
            };
            verdict::conclude(&mut statement, shape, lineage.found, &tags, dialect).map(|()| statement)
        })
        .await
    }

    pub async fn are_visible(&self, pool: &Pool, tables: &[Listed]) -> Result<Vec<bool>, Fault> {
        // Only PostgreSQL has plain tables that share rows, so elsewhere the name is enough.
        let by_name = |table: &Listed| match self.rules.has_scope() {
            false => Some(true),
            true => (table.kind == "table" && pool.dialect() != Dialect::Postgres)
                .then(|| self.rules.standing(&table.relation()) >= Standing::Allowed),
        };
        let others =
            tables.iter().filter(|table| by_name(table).is_none()).map(|table| table.relation().to_name()).collect();
        let mut others = self.in_scope(pool, others).await?.into_iter();
        Ok(tables.iter().map(|table| by_name(table).or_else(|| others.next()).unwrap_or(false)).collect())
    }

    /// A sentence for each rule that matches nothing on the server.
    pub async fn idle_rules(&self, pool: &Pool) -> Result<Vec<String>, Fault> {
        if !self.rules.exist() {
            return Ok(Vec::new());
        }
        let tables: Vec<_> = pool.ask::<Listed>(Question::Tables("%")).await?.iter().map(Listed::relation).collect();
        let mut idle = Vec::new();
        for (key, rule, alone) in self.rules.each() {
            let is_used = if key == "mask" {
                // Only a rule of one part has to look into every table.
                let named = tables
                    .iter()
                    .filter(|table| rule.parts().len() == 1 || rule.parts().iter().any(|part| table.is_called(part)));
                let world = self.world(pool, &named.map(Relation::to_name).collect(), Freshness::Recent).await?;
                world.values().any(|known| alone.masks_any_of(&known.relation))
            } else {
                tables.iter().any(|table| {
                    (alone.standing(table) == Standing::Denied) == (key == "deny")
                        && alone.standing(table) != Standing::Unlisted
                })
            };
            idle.extend((!is_used).then(|| {
                format!("the rule {key} = \"{rule}\" matches nothing that this login can list; check its spelling")
            }));
        }
        Ok(idle)
    }

    /// For each relation, whether it and all that it draws on are in scope.
    pub async fn in_scope(&self, pool: &Pool, names: Vec<Name>) -> Result<Vec<bool>, Fault> {
        let world = self.world(pool, &names.iter().cloned().collect(), Freshness::Recent).await?;
        let (rules, dialect) = (self.rules.clone(), pool.dialect());
        statement::with_stack_for(definition_bytes(&world), move || {
            let is_in_scope = |name| {
                let mut views = HashMap::new();
                let mut lineage = Lineage::new(dialect, &rules, &world, &[], &mut views);
                lineage.table(name);
                lineage.found.out_of_scope.is_none()
            };
            Ok(names.iter().map(is_in_scope).collect())
        })
        .await
    }

    /// The columns of a relation in which something is masked.
    pub async fn masked_columns(&self, pool: &Pool, name: Name) -> Result<Vec<bool>, Fault> {
        let world = self.world(pool, &[name.clone()].into(), Freshness::Recent).await?;
        let (rules, dialect) = (self.rules.clone(), pool.dialect());
        statement::with_stack_for(definition_bytes(&world), move || {
            let shape = Lineage::new(dialect, &rules, &world, &[], &mut HashMap::new()).table(&name);
            Ok(shape.taints().map(Option::is_some).collect())
        })
        .await
    }

    /// The name of every relation that shares rows with one of these, or lies beneath it.
    pub async fn reach(&self, pool: &Pool, names: &BTreeSet<Name>) -> Result<BTreeSet<String>, Fault> {
        let world = self.world(pool, names, Freshness::Recent).await?;
        Ok(world.values().flat_map(|known| known.relation.family()).filter_map(|path| path.last().cloned()).collect())
    }

    /// Whether any word of this text names a relation that is out of scope.
    pub async fn is_mentioned_out_of_scope(&self, pool: &Pool, text: &str) -> Result<bool, Fault> {
        let world = self.world(pool, &statement::words(text, pool.dialect()), Freshness::Recent).await?;
        Ok(world.values().any(|known| known.standing < Standing::Allowed))
    }

    async fn world(&self, pool: &Pool, names: &BTreeSet<Name>, freshness: Freshness) -> Result<World, Fault> {
        let (mut world, mut seen) = (World::new(), BTreeSet::new());
        let mut wanted: Vec<_> = names.iter().cloned().collect();
        while !wanted.is_empty() {
            wanted.retain(|name| name.kind == NameKind::Relation && seen.insert(name.clone()));
            let found = self
                .relations
                .recall(std::mem::take(&mut wanted).into_iter(), freshness, |names| self.look_up(pool, names))
                .await?;
            // Under rules, a table that has just been made must not be refused as missing.
            found
                .iter()
                .filter(|(_, known)| known.is_none() && self.rules.exist())
                .for_each(|(name, _)| self.relations.forget(name));
            for (name, known) in found.into_iter().filter_map(|(name, known)| Some((name, known?))) {
                wanted.extend(known.uses.iter().cloned());
                world.insert(name, known);
            }
        }
        Ok(world)
    }

    async fn look_up(&self, pool: &Pool, names: Vec<Name>) -> Result<Vec<Option<Arc<Known>>>, Fault> {
        let answers: Vec<Option<Relation>> = pool.ask(Question::Relations(&names)).await?;
        let bytes = answers.iter().flatten().filter_map(|relation| relation.definition.as_ref()).map(String::len).sum();
        let (rules, dialect) = (self.rules.clone(), pool.dialect());
        let known = move |mut relation: Relation| {
            let home = relation.to_name().schema.filter(|_| dialect.views_have_a_home());
            let named = relation.definition.as_mut().map_or(Some((BTreeSet::new(), true)), |text| {
                // What cannot even be split into words is as good as hidden.
                statement::names_in(text, dialect).or_else(|| {
                    text.clear();
                    None
                })
            });
            let (uses, is_understood) = named.unwrap_or_default();
            Arc::new(Known {
                standing: rules.standing(&relation),
                concealments: rules.concealments(&relation),
                uses: uses.into_iter().map(|name| name.within(home.as_deref())).collect(),
                is_understood,
                home,
                relation,
            })
        };
        statement::with_stack_for(bytes, move || Ok(answers.into_iter().map(|answer| answer.map(&known)).collect()))
            .await
    }
}

fn definition_bytes(world: &World) -> usize {
    world.values().filter_map(|known| known.relation.definition.as_ref()).map(String::len).sum()
}

impl Listed {
    fn relation(&self) -> Relation {
        Relation { path: self.path.clone(), ..Relation::default() }
    }
}

#[cfg(test)]
mod tests;
