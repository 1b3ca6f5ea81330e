//! What the names in an expression mean. Where a name could mean several things, it is taken to mean them all.

use super::json;
use super::lineage::{Lineage, Scope, take_query};
use super::shape::{Column, Hidden, Shape, Taint, derived};
use gaterook_core::{Concealment, Recalled, is_sensitive_name};
use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, InTarget,
    ObjectName, Query, TableFactor, TypedString, Value, VisitMut, VisitorMut, visit_expressions,
};
use std::convert::Infallible;
use std::mem::replace;
use std::ops::ControlFlow;

/// PostgreSQL's, which say where a row is and nothing of what it holds.
const SYSTEM_COLUMNS: [&str; 6] = ["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"];
/// Other names for a table's integer key.
const ROW_IDS: [&str; 4] = ["rowid", "oid", "_rowid_", "_rowid"];

impl Scope<'_> {
    fn all(&self) -> impl Iterator<Item = &(Option<String>, Shape)> + Clone {
        std::iter::successors(Some(self), |scope| scope.outer).flat_map(|scope| &scope.sources)
    }

    fn named<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s Shape> + Clone {
        self.all().filter(move |(alias, _)| alias.as_deref() == Some(name)).map(|(_, shape)| shape)
    }

    fn everything(&self) -> Taint {
        derived(self.all().flat_map(|(_, shape)| shape.taints()))
    }
}

impl<'a> Lineage<'a> {
    /// An item of a select list. Only a bare name passes a field on as it is.
    pub(super) fn value(&mut self, mut expr: Expr, scope: &Scope<'_>) -> Column {
        self.column(&expr, scope).unwrap_or_else(|| Column { taint: self.uses(&mut expr, scope), ..Column::default() })
    }

    /// Every masked field in this part of the tree is a probe. Returns what its value then holds.
    pub(super) fn uses(&mut self, node: &mut impl VisitMut, scope: &Scope<'_>) -> Taint {
        let mut uses = Uses { lineage: self, scope, taint: None };
        let ControlFlow::Continue(()) = node.visit(&mut uses);
        let taint = uses.taint;
        self.probe(&taint);
        taint
    }

    /// What `name.*` stands for.
    pub(super) fn source(&mut self, name: &ObjectName, scope: &Scope<'_>) -> Shape {
        let alias = name.0.last().and_then(|part| part.as_ident()).map(|alias| self.fold(alias)).unwrap_or_default();
        match scope.named(&alias).collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            [] => Shape::unknown(scope.everything()),
            ref several => Shape::unknown(derived(several.iter().flat_map(|shape| shape.taints()))),
        }
    }

    /// None unless the expression is just a name, or a path into one.
    pub(super) fn column(&self, expr: &Expr, scope: &Scope<'_>) -> Option<Column> {
        let parts: Vec<_> = match expr {
            Expr::Nested(inner) => return self.column(inner, scope).map(|column| Column { name: None, ..column }),
            Expr::Identifier(name) => vec![self.fold(name)],
            Expr::CompoundIdentifier(parts) => parts.iter().map(|part| self.fold(part)).collect(),
            _ => {
                let (document, keys) = json::access(expr)?;
                let taint = keys.into_iter().try_fold(self.column(document, scope)?.taint, json::descend)?;
                return Some(Column { taint, ..Column::default() });
            }
        };
        let (name, qualifiers) = parts.split_last()?;
        let table = qualifiers.last().filter(|table| scope.named(table).next().is_some());
        let shapes: Vec<_> = match table {
            Some(table) => scope.named(table).collect(),
            None if qualifiers.is_empty() => scope.all().map(|(_, shape)| shape).collect(),
            None => {
                return Some(Column {
                    taint: derived([&scope.everything(), &self.unlisted(name, &[], false)]),
                    ..Column::default()
                });
            }
        };
        let columns = || shapes.iter().flat_map(|shape| &shape.columns);
        let exact: Vec<_> = columns().filter(|column| column.name.as_ref() == Some(name)).collect();
        let unnamed = columns().filter(|column| column.name.is_none()).map(|column| &column.taint);
        let mut doubt = derived(unnamed.chain(shapes.iter().flat_map(|shape| &shape.rest)));
        // A table's name stands for its whole row, unless it has a column of that name too.
        if table.is_none() {
            let rows = scope.named(name).filter(|shape| shape.columns.iter().all(|c| c.name.as_ref() != Some(name)));
            doubt = derived(rows.flat_map(Shape::taints).chain([&doubt]));
        }
        Some(match exact.first() {
            Some(&first) if doubt.is_none() && exact.iter().all(|other| other.taint == first.taint) => first.clone(),
            Some(_) => Column {
                name: Some(name.clone()),
                taint: derived(exact.iter().map(|c| &c.taint).chain([&doubt])),
                ..Column::default()
            },
            None => {
                Column { taint: derived([&doubt, &self.unlisted(name, &shapes, table.is_some())]), ..Column::default() }
            }
        })
    }

    /// A name that is no column's: a keyword, a typo, or one of the ways to say a column without naming it.
    fn unlisted(&self, name: &str, shapes: &[&Shape], qualified: bool) -> Taint {
        let columns = shapes.iter().flat_map(|shape| &shape.columns);
        let is_odd = |name: &str| !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if SYSTEM_COLUMNS.contains(&name) || name.starts_with("@@") && columns.clone().all(|c| c.name.is_some()) {
            None
        } else if is_sensitive_name(name) && !self.rules.might_mask(name) {
            Some(Hidden::credential(name))
        } else if ROW_IDS.contains(&name) {
            let keys = columns.filter(|column| column.type_name.as_ref().is_some_and(|name| name.contains("int")));
            derived(keys.map(|column| &column.taint))
        } else if qualified || is_odd(name) || columns.clone().any(|column| column.name.as_deref().is_some_and(is_odd))
        {
            // PostgreSQL takes `t.f` for `f(t)`, and other engines make up names or fold accents.
            derived(columns.map(|column| &column.taint))
        } else {
            let hidden = || Hidden { field: name.into(), concealment: Concealment::Derived, by_rule: true }.into();
            (self.rules.might_mask(name) && shapes.iter().all(|shape| shape.rest.is_none())).then(hidden)
        }
    }

    /// Notes the constants in what a masked field is compared with or set to, which the audit must not keep.
    pub(super) fn withhold(&mut self, expr: &Expr) {
        let _: ControlFlow<()> = visit_expressions(expr, |expr| {
            let constant = match expr {
                Expr::Value(value) | Expr::TypedString(TypedString { value, .. }) if self.tag(expr).is_none() => {
                    Some(&value.value)
                }
                _ => None,
            };
            self.found.constants.extend(constant.filter(|value| **value != Value::Null).map(Value::to_string));
            ControlFlow::Continue(())
        });
    }

    fn tag(&self, expr: &Expr) -> Option<&'a Recalled> {
        let Expr::Value(value) = expr else { return None };
        self.tags.iter().find(|tag| matches!(&value.value, Value::SingleQuotedString(text) if *text == tag.marker))
    }

    /// Takes a comparison with tags. True if that is all there is to the operand.
    ///
    /// A field's tag goes only with that field: against anything else, a match would show its value.
    fn compare(&mut self, operand: &Expr, tags: &[&Recalled], scope: &Scope<'_>) -> bool {
        let column = self.column(operand, scope).unwrap_or_default();
        let rule = match column.taint.as_deref() {
            Some(Hidden { concealment: Concealment::Field(rule), .. }) => Some(rule),
            _ => None,
        };
        for tag in tags.iter().filter(|tag| tag.rule.is_none() || tag.rule.as_ref() == rule) {
            self.found.tags_compared += 1;
            self.found.bindings.entry(tag.marker.clone()).or_insert_with(|| column.type_name.clone());
        }
        rule.is_some() && tags.iter().all(|tag| tag.rule.as_ref() == rule)
    }
}

struct Uses<'l, 'a, 's> {
    lineage: &'l mut Lineage<'a>,
    scope: &'s Scope<'s>,
    taint: Taint,
}

impl Uses<'_, '_, '_> {
    fn add(&mut self, taint: &Taint) {
        self.taint = derived([&self.taint, taint]);
    }

    fn is_masked(&self, expr: &Expr) -> bool {
        self.lineage.column(expr, self.scope).and_then(|column| column.taint).is_some_and(|hidden| hidden.is_whole())
    }

    /// A field's NULLs are shown, so asking about them tells nothing more.
    fn shows_its_nulls(&self, expr: &Expr) -> bool {
        let column = self.lineage.column(expr, self.scope);
        column.is_some_and(|column| column.taint.is_none_or(|hidden| hidden.concealment != Concealment::Derived))
    }

    fn arguments(&mut self, is_count: bool, arguments: &mut [FunctionArg]) {
        for argument in arguments {
            let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) =
                argument;
            match arg {
                FunctionArgExpr::Expr(expr) if is_count && self.shows_its_nulls(expr) => *expr = nothing(),
                FunctionArgExpr::Expr(_) => {}
                FunctionArgExpr::Wildcard if is_count => {}
                FunctionArgExpr::QualifiedWildcard(name) => {
                    let row = self.lineage.source(name, self.scope).row();
                    self.add(&row);
                }
                _ => self.add(&self.scope.everything()),
            }
        }
    }

    /// True if nothing in the expression is left to look at.
    fn settle(&mut self, expr: &mut Expr) -> bool {
        if let Some(column) = self.lineage.column(expr, self.scope) {
            self.add(&column.taint);
            return true;
        }
        if let Expr::BinaryOp { left: operand, .. }
        | Expr::In { expr: operand, .. }
        | Expr::Between { expr: operand, .. }
        | Expr::Like { expr: operand, .. }
        | Expr::ILike { expr: operand, .. } = &*expr
            && self.is_masked(operand)
        {
            self.lineage.withhold(expr);
        }
        match expr {
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => return self.shows_its_nulls(operand),
            // Only whether it has rows is used.
            Expr::Exists { subquery, .. } => _ = self.lineage.query(take_query(subquery), self.scope),
            Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right } => {
                return match (self.lineage.tag(left), self.lineage.tag(right)) {
                    (Some(tag), None) => self.lineage.compare(right, &[tag], self.scope),
                    (None, Some(tag)) => self.lineage.compare(left, &[tag], self.scope),
                    _ => false,
                };
            }
            Expr::In { target: InTarget::Table { name, .. }, .. } => {
                let row = self.lineage.relation(name).row();
                self.add(&row);
            }
            Expr::In { expr, target: InTarget::List(list), .. } => {
                let tags: Vec<_> = list.iter().filter_map(|item| self.lineage.tag(item)).collect();
                return !tags.is_empty() && self.lineage.compare(expr, &tags, self.scope) && tags.len() == list.len();
            }
            Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => {
                let is_count = name.to_string().eq_ignore_ascii_case("count")
                    && list.duplicate_treatment.is_none()
                    && list.args.len() == 1;
                self.arguments(is_count, &mut list.args);
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                // `t.tags[1]` starts with a column, and not with a whole row.
                if let (Expr::Identifier(table), Some(AccessExpr::Dot(Expr::Identifier(column)))) =
                    (&**root, access_chain.first())
                {
                    **root = Expr::CompoundIdentifier(vec![table.clone(), column.clone()]);
                }
                // SQLite takes a string for a name in `'t'.column`.
                let is_string = |expr: &Expr| matches!(expr, Expr::Value(_));
                if is_string(root)
                    || access_chain.iter().any(|access| matches!(access, AccessExpr::Dot(name) if is_string(name)))
                {
                    self.add(&self.scope.everything());
                }
                access_chain.retain(|access| !matches!(access, AccessExpr::Dot(Expr::Identifier(_))));
            }
            Expr::MatchAgainst { columns, .. } => {
                for name in
                    columns.iter().map(|name| name.0.iter().filter_map(|part| part.as_ident().cloned()).collect())
                {
                    self.add(
                        &self
                            .lineage
                            .column(&Expr::CompoundIdentifier(name), self.scope)
                            .and_then(|column| column.taint),
                    );
                }
            }
            Expr::Wildcard(_) | Expr::QualifiedWildcard(..) => self.add(&self.scope.everything()),
            // With ANSI_QUOTES, MySQL takes this for a column.
            Expr::Value(value) if let Value::DoubleQuotedString(text) = &value.value => {
                let name = Expr::Identifier(Ident::with_quote('"', text));
                self.add(
                    &self
                        .lineage
                        .column(&name, self.scope)
                        .filter(|column| column.name.is_some())
                        .and_then(|column| column.taint),
                );
            }
            _ => {}
        }
        false
    }
}

impl VisitorMut for Uses<'_, '_, '_> {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if self.settle(expr) {
            drop(replace(expr, nothing()));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let row = self.lineage.query(take_query(query), self.scope).row();
        self.add(&row);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        match factor {
            TableFactor::Table { name, args: None, .. } => {
                let row = self.lineage.relation(name).row();
                self.add(&row);
            }
            TableFactor::Table { name, args: Some(arguments), .. } => {
                let row = self.lineage.table_function(name);
                self.add(&row);
                self.arguments(false, &mut arguments.args);
            }
            TableFactor::Function { args, .. } => self.arguments(false, args),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn nothing() -> Expr {
    Expr::value(Value::Null)
}
