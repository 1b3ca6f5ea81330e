//! The lineage of statements that change rows.

use super::json;
use super::lineage::{Lineage, Scope};
use super::shape::{Shape, Taint, derived};
use crate::statement::Dialect;
use gaterook_core::Concealment;
use sqlparser::ast::{
    Assignment, AssignmentTarget, Expr, FromTable, Insert, ObjectName, OutputClause, SelectItem, SetExpr, Statement,
    TableFactor, TableObject, TableWithJoins, UpdateTableFromKind,
};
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
                self.withhold_inserted(insert, &target);
                let (source, its_tables) =
                    insert.source.take().map(|source| self.query_with_sources(*source, outer)).unwrap_or_default();
                let returned = self.returning(insert.returning.take(), insert.output.take(), &target, &mut scope);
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
                update.assignments.into_iter().for_each(|assignment| self.assign(assignment, &scope));
                self.uses(&mut update.selection, &scope);
                self.uses(&mut update.order_by, &scope);
                self.uses(&mut update.limit, &scope);
                self.returning(update.returning, update.output, &star, &mut scope)
            }
            Statement::Delete(mut delete) => {
                let (FromTable::WithFromKeyword(targets) | FromTable::WithoutKeyword(targets)) = &mut delete.from;
                let (mut scope, star) = self.targets(take(targets), delete.using.take().unwrap_or_default(), outer);
                let returned = self.returning(delete.returning.take(), delete.output.take(), &star, &mut scope);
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

    /// A masked field may be made from its own old value. Written anywhere else, it would be out of its rule's reach.
    fn assign(&mut self, Assignment { target, mut value }: Assignment, scope: &Scope<'_>) {
        let target = match target {
            AssignmentTarget::ColumnName(name) => name.0.iter().map(|part| part.as_ident().cloned()).collect(),
            AssignmentTarget::Tuple(_) => None,
        };
        let field = target.and_then(|name| self.column(&Expr::CompoundIdentifier(name), scope)?.taint);
        let is_own = |expr| self.column(expr, scope).is_some_and(|column| column.taint == field);
        let is_edit = json::edit(&value).is_some_and(|(document, rest)| {
            is_own(document) && rest.into_iter().all(|argument| matches!(argument, Expr::Value(_)))
        });
        if field.is_some() {
            self.withhold(&value);
        }
        let used = self.uses(&mut value, scope);
        if !field.is_some_and(|field| is_edit || matches!(field.concealment, Concealment::Field(_))) {
            self.store(&used);
        }
    }

    fn withhold_inserted(&mut self, insert: &Insert, target: &Shape) {
        let Some(SetExpr::Values(values)) = insert.source.as_ref().map(|source| &*source.body) else { return };
        for (position, value) in values.rows.iter().flat_map(|row| row.iter().enumerate()) {
            let name =
                insert.columns.get(position).and_then(|name| name.0.last()?.as_ident()).map(|name| self.fold(name));
            let named = name.map(|name| target.columns.iter().find(|column| column.name.as_ref() == Some(&name)));
            if named.unwrap_or(target.columns.get(position)).is_some_and(|column| column.taint.is_some()) {
                self.withhold(value);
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
        // SQL Server's target can be the alias of a table in FROM.
        let is_alias = |name: &ObjectName| {
            let mut factors =
                others.iter().flat_map(|table| table.joins.iter().map(|join| &join.relation).chain([&table.relation]));
            factors.any(|factor| matches!(factor, TableFactor::Table { alias: Some(alias), .. } if alias.name.to_string() == name.to_string()))
        };
        if self.dialect == Dialect::SqlServer {
            targets.retain(|target| !matches!(&target.relation, TableFactor::Table { name, .. } if is_alias(name)));
        }
        targets.extend(others);
        let (scope, star, pending) = self.from(targets, outer);
        self.conditions(pending, &scope);
        (scope, star)
    }

    fn returning(
        &mut self,
        items: Option<Vec<SelectItem>>,
        output: Option<OutputClause>,
        star: &Shape,
        scope: &mut Scope<'_>,
    ) -> Shape {
        // SQL Server's OUTPUT can draw on any of the tables, and write to another.
        if let Some(output) = output {
            if let OutputClause::Output { into_table: Some(_), .. } = output {
                self.store(&star.row());
            }
            self.probe(&star.row());
            return Shape::unknown(star.row());
        }
        let target = scope.sources.first().map(|(_, shape)| shape.clone()).unwrap_or_default();
        // In SQLite, `*` is the target's columns alone.
        let star = &if self.dialect == Dialect::Sqlite { &target } else { star }.clone().visible();
        scope.sources.extend(["old", "new"].map(|alias| (Some(alias.into()), target.clone())));
        self.projection(items.unwrap_or_default(), star, scope)
    }
}
