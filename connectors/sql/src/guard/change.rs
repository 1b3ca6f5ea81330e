//! The lineage of statements that change rows.

use super::lineage::{Lineage, Scope};
use super::shape::{Shape, Taint, derived};
use sqlparser::ast::{FromTable, SelectItem, Statement, TableFactor, TableObject, TableWithJoins, UpdateTableFromKind};
use std::mem::take;

impl Lineage<'_> {
    /// The shape of what the statement returns.
    pub(super) fn any_statement(&mut self, mut statement: Statement, outer: &Scope<'_>) -> Shape {
        match statement {
            Statement::Query(query) => self.query(*query, outer),
            Statement::Insert(ref mut insert) if let TableObject::TableName(name) = &insert.table => {
                let target = self.without_common_tables(|lineage| lineage.relation(name));
                let alias = insert
                    .table_alias
                    .as_ref()
                    .map(|alias| &alias.alias)
                    .or(name.0.last().and_then(|part| part.as_ident()));
                let sources = vec![
                    (alias.map(|alias| self.fold(alias)), target.clone()),
                    (Some("excluded".into()), Shape::unknown(None)),
                ];
                let mut scope = Scope { sources, outer: Some(outer) };
                let (source, its_tables) =
                    insert.source.take().map(|source| self.query_with_sources(*source, outer)).unwrap_or_default();
                let returned = self.returning(insert.returning.take(), &target, &mut scope);
                // MySQL's ON DUPLICATE KEY can name the source's tables.
                scope.sources.extend(its_tables);
                let rest = self.uses(insert, &scope);
                self.store(&derived([&source.row(), &rest]));
                returned
            }
            Statement::Update(mut update) => {
                let (UpdateTableFromKind::BeforeSet(others) | UpdateTableFromKind::AfterSet(others)) =
                    update.from.unwrap_or(UpdateTableFromKind::AfterSet(Vec::new()));
                let (mut scope, star) = self.targets(vec![update.table], others, outer);
                let assigned = self.uses(&mut update.assignments, &scope);
                self.store(&assigned);
                self.uses(&mut update.selection, &scope);
                self.uses(&mut update.order_by, &scope);
                self.uses(&mut update.limit, &scope);
                self.returning(update.returning, &star, &mut scope)
            }
            Statement::Delete(mut delete) => {
                let (FromTable::WithFromKeyword(targets) | FromTable::WithoutKeyword(targets)) = &mut delete.from;
                let (mut scope, star) = self.targets(take(targets), delete.using.take().unwrap_or_default(), outer);
                let returned = self.returning(delete.returning.take(), &star, &mut scope);
                self.uses(&mut delete, &scope);
                returned
            }
            Statement::Merge(mut merge) => {
                let [target, source] =
                    [merge.table, merge.source].map(|relation| vec![TableWithJoins { relation, joins: Vec::new() }]);
                let (scope, star) = self.targets(target, source, outer);
                self.uses(&mut merge.on, &scope);
                let assigned = self.uses(&mut merge.clauses, &scope);
                self.store(&assigned);
                Shape::unknown(derived([&self.uses(&mut merge.output, &scope), &star.row()]))
            }
            _ => {
                let used = self.uses(&mut statement, outer);
                self.store(&used);
                Shape::unknown(used)
            }
        }
    }

    fn store(&mut self, taint: &Taint) {
        self.found.stored = derived([&self.found.stored, taint]);
    }

    fn targets<'s>(
        &mut self,
        mut targets: Vec<TableWithJoins>,
        others: Vec<TableWithJoins>,
        outer: &'s Scope<'s>,
    ) -> (Scope<'s>, Shape) {
        // The first is a real table even if a WITH query has its name. If so, nothing here can tell them apart.
        if let Some(TableFactor::Table { name, .. }) = targets.first().map(|target| &target.relation)
            && self.is_common_table(name)
        {
            let real = self.without_common_tables(|lineage| lineage.relation(name)).row();
            self.lose(&real);
            self.store(&real);
        }
        targets.extend(others);
        self.from(targets, outer)
    }

    fn returning(&mut self, items: Option<Vec<SelectItem>>, star: &Shape, scope: &mut Scope<'_>) -> Shape {
        let target = scope.sources.first().map(|(_, shape)| shape.clone()).unwrap_or_default();
        // In SQLite, `*` is the target's columns alone.
        let star = if self.dialect == crate::statement::Dialect::Sqlite { &target } else { star };
        scope.sources.extend(["old", "new"].map(|alias| (Some(alias.into()), target.clone())));
        self.projection(items.unwrap_or_default(), star, scope)
    }
}
