//! Scope and masked fields, for every engine. An engine only says what its catalogue holds.

mod change;
mod json;
mod lineage;
mod rules;
mod shape;
mod uses;

pub use shape::Shape;

use crate::engine::{Engine, Question};
use crate::recent::Recent;
use crate::statement::{self, Binding, Dialect, Name, NameKind, Statement};
use gaterook_api::Class;
use gaterook_config::Connection;
use gaterook_core::{Concealment, Fault, Freshness, Recalled, markers};
use lineage::{Findings, Lineage};
use rules::{Relation, Rules, Standing};
use serde_json::json;
use shape::Hidden;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub struct Guard {
    rules: Arc<Rules>,
    relations: Recent<Name, Option<Arc<Known>>>,
}

/// A relation, and what the rules make of it.
pub struct Known {
    relation: Relation,
    standing: Standing,
    /// For each column.
    concealments: Vec<Concealment>,
    /// What its definition names.
    uses: BTreeSet<Name>,
}

/// The relations that a statement names, and all beneath them.
type World = HashMap<Name, Arc<Known>>;

impl Guard {
    pub fn new(connection: &Connection) -> Self {
        Self { rules: Arc::new(Rules::of(connection)), relations: Recent::default() }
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
    }

    /// Reclassifies the statement as the rules require, and says what to mask in its result.
    pub async fn apply(
        &self,
        engine: &dyn Engine,
        mut statement: Statement,
        tags: &[Recalled],
        freshness: Freshness,
    ) -> Result<Statement, Fault> {
        if self.rules.exist()
            && let Some(why) = statement.unchecked(self.rules.has_scope())
        {
            statement
                .reclassify(Class::Forbidden, format!("{why}, so this connection's scope and masks cannot be checked"));
            return Ok(statement);
        }
        let world = self.world(engine, &statement.names, freshness).await?;
        let masks_anything =
            world.values().flat_map(|known| &known.concealments).any(|hides| *hides != Concealment::None);
        if !self.rules.exist() && !masks_anything && !statement.names_a_credential && tags.is_empty() {
            return Ok(statement);
        }
        let definitions: usize =
            world.values().filter_map(|known| known.relation.definition.as_ref()).map(String::len).sum();
        let (rules, tags, dialect) = (self.rules.clone(), tags.to_vec(), engine.dialect());
        statement::with_stack_for(statement.text.len() + definitions, move || {
            let mut views = HashMap::new();
            let mut lineage = Lineage::new(dialect, &rules, &world, &tags, &mut views);
            let shape = match statement.tree(dialect) {
                Some(tree) => lineage.statement(tree),
                None => {
                    let named = lineage.named(&statement.names);
                    lineage.lose(&named);
                    lineage.found.stored = named.clone().filter(|_| statement.may_move_data);
                    Shape::unknown(named)
                }
            };
            conclude(&mut statement, shape, lineage.found, &tags, dialect).map(|()| statement)
        })
        .await
    }

    /// For each relation, whether it and all that it draws on are in scope.
    pub async fn in_scope(&self, engine: &dyn Engine, names: Vec<Name>) -> Result<Vec<bool>, Fault> {
        let world = self.world(engine, &names.iter().cloned().collect(), Freshness::Recent).await?;
        let (rules, dialect) = (self.rules.clone(), engine.dialect());
        statement::with_stack_for(usize::MAX, move || {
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
    pub async fn masked_columns(&self, engine: &dyn Engine, name: Name) -> Result<Vec<bool>, Fault> {
        let world = self.world(engine, &[name.clone()].into(), Freshness::Recent).await?;
        let (rules, dialect) = (self.rules.clone(), engine.dialect());
        statement::with_stack_for(usize::MAX, move || {
            let shape = Lineage::new(dialect, &rules, &world, &[], &mut HashMap::new()).table(&name);
            Ok(shape.taints().map(Option::is_some).collect())
        })
        .await
    }

    /// Whether any word of this text names a relation that is out of scope.
    pub async fn is_mentioned_out_of_scope(&self, engine: &dyn Engine, text: &str) -> Result<bool, Fault> {
        let world = self.world(engine, &statement::words(text, engine.dialect()), Freshness::Recent).await?;
        Ok(world.values().any(|known| known.standing < Standing::Allowed))
    }

    async fn world(&self, engine: &dyn Engine, names: &BTreeSet<Name>, freshness: Freshness) -> Result<World, Fault> {
        let (mut world, mut seen) = (World::new(), BTreeSet::new());
        let mut wanted: Vec<_> = names.iter().filter(|name| name.kind == NameKind::Relation).cloned().collect();
        while !wanted.is_empty() {
            let (mut found, mut unknown) = (Vec::new(), Vec::new());
            for name in wanted.drain(..).filter(|name| seen.insert(name.clone())) {
                match self.relations.get(&name, freshness) {
                    // Under rules, a table that has just been made must not be refused as missing.
                    Some(known) if known.is_some() || !self.rules.exist() => found.push((name, known)),
                    _ => unknown.push(name),
                }
            }
            if !unknown.is_empty() {
                let answers = self.look_up(engine, &unknown).await?;
                found.extend(
                    unknown
                        .into_iter()
                        .zip(answers)
                        .inspect(|(name, known)| self.relations.put(name.clone(), known.clone())),
                );
            }
            for (name, known) in found.into_iter().filter_map(|(name, known)| Some((name, known?))) {
                wanted.extend(known.uses.iter().cloned());
                world.insert(name, known);
            }
        }
        Ok(world)
    }

    async fn look_up(&self, engine: &dyn Engine, names: &[Name]) -> Result<Vec<Option<Arc<Known>>>, Fault> {
        let asked = json!(names.iter().map(|name| (&name.schema, &name.name)).collect::<Vec<_>>()).to_string();
        let answers: Vec<Option<Relation>> = crate::engine::ask(engine, Question::Relations(asked)).await?;
        if answers.len() != names.len() {
            return Err(Fault::Rejected("the catalogue did not answer for every name".into()));
        }
        let bytes = answers.iter().flatten().filter_map(|relation| relation.definition.as_ref()).map(String::len).sum();
        let (rules, dialect) = (self.rules.clone(), engine.dialect());
        let known = move |relation: Relation| {
            Arc::new(Known {
                standing: rules.standing(&relation),
                concealments: relation.columns.iter().map(|column| rules.concealment(&relation, column)).collect(),
                uses: relation
                    .definition
                    .as_ref()
                    .map(|text| statement::relations_in(text, dialect))
                    .unwrap_or_default(),
                relation,
            })
        };
        statement::with_stack_for(bytes, move || Ok(answers.into_iter().map(|answer| answer.map(&known)).collect()))
            .await
    }
}

fn conclude(
    statement: &mut Statement,
    shape: Shape,
    found: Findings,
    tags: &[Recalled],
    dialect: Dialect,
) -> Result<(), Fault> {
    statement.withhold(&found.constants, dialect);
    if let Some(name) = found.out_of_scope {
        let why = format!(
            "`{name}` does not exist, or is out of scope; sql_list_tables and sql_describe_table show what is here"
        );
        statement.reclassify(Class::Forbidden, why);
        return Ok(());
    } else if let Some(hidden) = found.stored.filter(|hidden| hidden.by_rule) {
        statement.reclassify(
            Class::Forbidden,
            format!("it could move the masked field {} to where no rule covers it", hidden.field),
        );
        return Ok(());
    }
    if markers(&statement.text).count() != found.tags_compared || (found.tags_compared > 0 && !statement.is_query) {
        return Err(Fault::Invalid(
            "a tag can only be compared in a query, as in column = '‹…›' or column IN ('‹…›'), and a field's tag only with that field".into(),
        ));
    }
    let binding =
        |tag: &Recalled| Some(Binding { type_name: found.bindings.get(&tag.marker)?.clone(), tag: tag.clone() });
    statement.bind(tags.iter().filter_map(binding).collect(), dialect)?;
    let shows_masked = found.probe.is_some() || shape.row().is_some();
    statement.discreet = shows_masked || (found.near_masked && statement.class.changes()) || !tags.is_empty();
    // A plan has columns of its own.
    statement.shape = (!statement.explains && (found.near_masked || shows_masked)).then_some(shape);
    if let Some(Hidden { field, .. }) = found.probe.as_deref() {
        if statement.class == Class::Read {
            statement.reclassify(
                Class::Unverified,
                format!("it filters, sorts or computes on the masked field {field}, which could reveal it"),
            );
            statement.probes_masked = true;
        } else if statement.parsed {
            statement.reason = format!("{}, and it depends on the masked field {field}", statement.reason).into();
        }
    }
    Ok(())
}
