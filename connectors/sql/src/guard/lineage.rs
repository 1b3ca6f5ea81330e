//! Follows masked fields through a query, and checks each table that it reaches against the scope.
//!
//! A masked field may be passed along as it is. Any other use, in any clause, is a probe: the rows that come back,
//! their order or an error could tell of its value. The tree is taken apart as it is read, and whatever is left of a
//! node counts as a filter, so a clause that this file has never heard of still does.

use super::rules::{Rules, Standing};
use super::shape::{Column, Hidden, Shape, Taint, derived};
use super::{Known, World};
use crate::statement::{self, Dialect, Name};
use gaterook_core::{Concealment, Recalled};
use sqlparser::ast::{
    self, Distinct, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator, ObjectName, OrderByKind, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier, TableAlias, TableFactor,
    TableWithJoins, With,
};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{replace, take};
use std::sync::Arc;

const MAX_VIEW_DEPTH: usize = 32;

pub struct Lineage<'a> {
    pub(super) dialect: Dialect,
    pub(super) rules: &'a Rules,
    world: &'a World,
    pub(super) tags: &'a [Recalled],
    /// Innermost last. A query that is still being read has no shape yet.
    common_tables: Vec<(String, Option<Shape>)>,
    views: &'a mut HashMap<(Name, Standing), Shape>,
    /// The least standing that a relation needs here.
    needed: Standing,
    depth: usize,
    home: Option<String>,
    pub found: Findings,
}

#[derive(Default)]
pub struct Findings {
    pub out_of_scope: Option<String>,
    /// That one is the server's own.
    pub is_catalogue: bool,
    /// A masked field that the result depends on.
    pub probe: Taint,
    /// One that would be written somewhere.
    pub stored: Taint,
    /// One that was lost track of, so that it may be in any column.
    pub lost: Taint,
    /// Whether any table with a masked field is involved.
    pub near_masked: bool,
    /// Each tag that is compared with something, and that thing's type.
    pub bindings: BTreeMap<String, Option<String>>,
    pub tags_compared: usize,
    /// Those that stand for values of a masked field, as they are spelt.
    pub constants: BTreeSet<String>,
    recursed: bool,
    with_clauses: usize,
}

/// The tables that names in an expression can mean.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub sources: Vec<(Option<String>, Shape)>,
    pub outer: Option<&'a Scope<'a>>,
}

/// A FROM clause as it is read. SQLite lets its conditions name tables that come later, so they wait.
#[derive(Default)]
pub(super) struct Pending {
    joins: Vec<JoinOperator>,
    functions: Vec<TableFactor>,
}

impl<'a> Lineage<'a> {
    pub fn new(
        dialect: Dialect,
        rules: &'a Rules,
        world: &'a World,
        tags: &'a [Recalled],
        views: &'a mut HashMap<(Name, Standing), Shape>,
    ) -> Self {
        let (common_tables, found) = Default::default();
        Self {
            dialect,
            rules,
            world,
            tags,
            common_tables,
            views,
            needed: Standing::Allowed,
            depth: 0,
            home: None,
            found,
        }
    }

    pub fn statement(&mut self, statement: ast::Statement) -> Shape {
        let shape = self.any_statement(statement, &Scope::default());
        match &self.found.lost {
            Some(_) => Shape::unknown(self.found.lost.clone()),
            None => shape,
        }
    }

    pub(super) fn probe(&mut self, taint: &Taint) {
        self.found.probe = derived([&self.found.probe, taint]);
    }

    pub(super) fn lose(&mut self, taint: &Taint) {
        self.probe(taint);
        self.found.lost = derived([&self.found.lost, taint]);
    }

    pub(super) fn fold(&self, ident: &Ident) -> String {
        self.dialect.fold_column(ident)
    }

    pub(super) fn query(&mut self, query: Query, outer: &Scope<'_>) -> Shape {
        self.query_with_sources(query, outer).0
    }

    /// ORDER BY can name the body's tables, even from outside its brackets.
    pub(super) fn query_with_sources(
        &mut self,
        mut query: Query,
        outer: &Scope<'_>,
    ) -> (Shape, Vec<(Option<String>, Shape)>) {
        let visible = self.common_tables.len();
        query.with.take().into_iter().for_each(|with| self.with(with, outer));
        let (shape, mut sources) = self.body(*query.body, outer);
        sources.push((None, shape.clone()));
        let scope = Scope { sources, outer: Some(outer) };
        match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => keys.iter().for_each(|key| self.positions(&key.expr, &shape)),
            Some(OrderByKind::All(_)) => self.probe(&shape.row()),
            None => {}
        }
        self.uses(&mut query.order_by, &scope);
        self.uses(&mut query.limit_clause, &scope);
        self.uses(&mut query.fetch, &scope);
        if !query.pipe_operators.is_empty() {
            self.lose(&derived(scope.sources.iter().flat_map(|(_, shape)| shape.taints())));
        }
        self.common_tables.truncate(visible);
        // FOR JSON and FOR XML make one value of all the rows.
        (if query.for_clause.is_some() { Shape::unknown(shape.row()) } else { shape }, scope.sources)
    }

    fn with(&mut self, with: With, outer: &Scope<'_>) {
        self.found.with_clauses += 1;
        let (sees_itself, sees_later) = self.dialect.common_table_sight(with.recursive);
        let (first, recursed_before) = (self.common_tables.len(), take(&mut self.found.recursed));
        let names: Vec<_> = with.cte_tables.iter().map(|table| self.dialect.fold_table(&table.alias.name)).collect();
        if sees_later {
            self.common_tables.extend(names.iter().map(|name| (name.clone(), None)));
        }
        for (table, name) in with.cte_tables.into_iter().zip(names) {
            self.common_tables.extend(sees_itself.then(|| (name.clone(), None)));
            let shape = self.query(*table.query, outer);
            self.common_tables.push((name, Some(self.aliased(shape, Some(&table.alias)))));
        }
        // Rows that go round again can move a value to any column.
        if self.found.recursed {
            let shapes = self.common_tables[first..].iter().filter_map(|(_, shape)| shape.as_ref());
            self.lose(&derived(shapes.flat_map(Shape::taints)));
        }
        self.found.recursed |= recursed_before;
    }

    fn body(&mut self, body: SetExpr, outer: &Scope<'_>) -> (Shape, Vec<(Option<String>, Shape)>) {
        let shape = match body {
            SetExpr::Select(select) => return self.select(*select, outer),
            SetExpr::Query(query) => return self.query_with_sources(*query, outer),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let ((left, mut sources), (right, more)) = (self.body(*left, outer), self.body(*right, outer));
                let shape = left.or(&right);
                if op != SetOperator::Union || set_quantifier != SetQuantifier::All {
                    self.probe(&shape.row());
                }
                sources.extend(more);
                return (shape, sources);
            }
            SetExpr::Values(mut values) => Shape::unknown(self.uses(&mut values, outer)),
            SetExpr::Table(table) => self
                .relation(&ObjectName::from(table.schema_name.into_iter().chain(table.table_name).collect::<Vec<_>>()))
                .visible(),
            SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) | SetExpr::Merge(write) => {
                self.any_statement(write, outer)
            }
        };
        (shape, Vec::new())
    }

    fn select(&mut self, mut select: Select, outer: &Scope<'_>) -> (Shape, Vec<(Option<String>, Shape)>) {
        let (mut scope, star, pending) = self.from(take(&mut select.from), outer);
        let shape = self.projection(take(&mut select.projection), &star, &mut scope);
        self.conditions(pending, &scope);
        match &select.distinct {
            Some(Distinct::On(keys)) => keys.iter().for_each(|key| self.positions(key, &shape)),
            Some(Distinct::Distinct) => self.probe(&shape.row()),
            Some(Distinct::All) | None => {}
        }
        match &select.group_by {
            GroupByExpr::Expressions(keys, _) => keys.iter().for_each(|key| self.positions(key, &shape)),
            GroupByExpr::All(_) => self.probe(&shape.row()),
        }
        if select.into.take().is_some() {
            self.found.stored = derived([&self.found.stored, &shape.row()]);
        }
        // A window's definition shapes the values of the columns that use it.
        let windows = self.uses(&mut take(&mut select.named_window), &scope);
        self.lose(&windows);
        scope.sources.push((None, shape.clone()));
        self.uses(&mut select, &scope);
        (shape, scope.sources)
    }

    pub(super) fn projection(&mut self, items: Vec<SelectItem>, star: &Shape, scope: &mut Scope<'_>) -> Shape {
        // An item can name one that comes later.
        for item in &items {
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && let Some(column) = self.column(expr, scope)
            {
                self.reveal_alias(&Column { name: Some(self.fold(alias)), ..column }, scope);
            }
        }
        let mut shape = Shape::default();
        for item in items {
            let one = |column| Shape { columns: vec![Column { invisible: false, ..column }], rest: None };
            shape.append(match item {
                SelectItem::UnnamedExpr(expr) => one(self.value(expr, scope)),
                SelectItem::ExprWithAlias { expr, alias } => {
                    // The parser takes `BINARY x`, or any prefix that it does not know, for a column with an alias.
                    let is_unknown = matches!(expr, Expr::Identifier(_))
                        && self.column(&expr, scope).is_some_and(|c| c.name.is_none());
                    let (name, mut column) = (Some(self.fold(&alias)), self.value(expr, scope));
                    if is_unknown && let misread @ Some(_) = self.value(Expr::Identifier(alias), scope).taint {
                        column.taint = derived([&column.taint, &misread]);
                    }
                    column.name = name;
                    self.reveal_alias(&column, scope);
                    one(column)
                }
                SelectItem::Wildcard(options) if options.to_string().is_empty() => star.clone(),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
                    if options.to_string().is_empty() =>
                {
                    self.source(&name, scope).visible()
                }
                mut other => {
                    self.lose(&star.row());
                    Shape::unknown(self.uses(&mut other, scope))
                }
            });
        }
        shape
    }

    /// Except on PostgreSQL, a subquery, a window or a join's condition can name an alias of its own select list.
    fn reveal_alias(&self, column: &Column, scope: &mut Scope<'_>) {
        if column.taint.is_some() && self.dialect != Dialect::Postgres {
            scope.sources.push((None, Shape { columns: vec![column.clone()], rest: None }));
        }
    }

    /// Also returns what `*` stands for.
    pub(super) fn from<'s>(
        &mut self,
        tables: Vec<TableWithJoins>,
        outer: &'s Scope<'s>,
    ) -> (Scope<'s>, Shape, Pending) {
        let (mut scope, mut star, mut pending) =
            (Scope { sources: Vec::new(), outer: Some(outer) }, Shape::default(), Pending::default());
        for table in tables {
            // In SQLite a comma is a join like any other, so USING reaches back past it.
            let left = if self.dialect == Dialect::Sqlite { take(&mut star) } else { Shape::default() };
            let joined = self.joins(left, table, &mut scope, &mut pending);
            star.append(joined);
        }
        (scope, star, pending)
    }

    pub(super) fn conditions(&mut self, mut pending: Pending, scope: &Scope<'_>) {
        self.uses(&mut pending.joins, scope);
        let arguments = self.uses(&mut pending.functions, scope);
        self.lose(&arguments);
    }

    fn joins(&mut self, mut left: Shape, table: TableWithJoins, scope: &mut Scope<'_>, pending: &mut Pending) -> Shape {
        left.append(self.factor(table.relation, scope, pending));
        for join in table.joins {
            let mut right = self.factor(join.relation, scope, pending);
            let merges = !matches!(constraint(&join.join_operator), JoinConstraint::On(_) | JoinConstraint::None);
            // MySQL turns such a join round, columns and all.
            if merges
                && self.dialect == Dialect::MySql
                && matches!(join.join_operator, JoinOperator::Right(_) | JoinOperator::RightOuter(_))
            {
                std::mem::swap(&mut left, &mut right);
            }
            left = match constraint(&join.join_operator) {
                JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                    let names = names.iter().filter_map(|name| name.0.last()?.as_ident()).map(|name| self.fold(name));
                    self.merge(left, right, names.collect())
                }
                JoinConstraint::Natural => {
                    let names = |shape: &Shape| {
                        shape.columns.iter().filter_map(|column| column.name.clone()).collect::<Vec<_>>()
                    };
                    let (mut shared, of_right) = (names(&left), names(&right));
                    shared.retain(|name| of_right.contains(name));
                    self.merge(left, right, shared)
                }
                JoinConstraint::On(_) | JoinConstraint::None => {
                    left.append(right);
                    left
                }
            };
            pending.joins.push(join.join_operator);
        }
        left
    }

    /// A join on columns of the same name, which then appear once.
    fn merge(&mut self, left: Shape, mut right: Shape, names: Vec<String>) -> Shape {
        let is_shared = |column: &Column| column.name.as_ref().is_some_and(|name| names.contains(name));
        let both = || left.columns.iter().chain(&right.columns);
        let in_doubt = left.rest.is_some() || right.rest.is_some() || both().any(|column| column.name.is_none());
        if in_doubt || both().any(|column| is_shared(column) && column.taint.is_some()) {
            let all = derived(left.taints().chain(right.taints()));
            self.lose(&all);
            return Shape::unknown(all);
        }
        right.columns.retain(|column| !is_shared(column));
        let mut merged = left;
        match self.dialect {
            Dialect::Sqlite => {}
            // The shared columns come first, in the order of their table.
            Dialect::MySql => merged.columns.sort_by_key(|column| !is_shared(column)),
            _ => merged.columns.sort_by_key(|column| {
                names.iter().position(|name| column.name.as_ref() == Some(name)).unwrap_or(usize::MAX)
            }),
        }
        merged.append(right);
        merged
    }

    fn factor(&mut self, mut factor: TableFactor, scope: &mut Scope<'_>, pending: &mut Pending) -> Shape {
        let (shape, alias, own_name) = match factor {
            TableFactor::Table { name, alias, args: None, mut sample, mut with_hints, mut version, .. } => {
                let shape = self.relation(&name);
                self.uses(&mut sample, scope);
                self.uses(&mut with_hints, scope);
                self.uses(&mut version, scope);
                (shape, alias, name.0.last().and_then(|part| part.as_ident()).map(|name| self.fold(name)))
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                // APPLY is lateral without saying so.
                let lateral = lateral || matches!(self.dialect, Dialect::SqlServer | Dialect::Oracle);
                (self.query(*subquery, scope.outer.filter(|_| !lateral).unwrap_or(scope)), alias, None)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let shape = self.joins(Shape::default(), *table_with_joins, scope, pending);
                if alias.is_none() {
                    return shape;
                }
                (shape, alias, None)
            }
            TableFactor::Table { ref mut alias, .. }
            | TableFactor::Function { ref mut alias, .. }
            | TableFactor::TableFunction { ref mut alias, .. }
            | TableFactor::UNNEST { ref mut alias, .. }
            | TableFactor::JsonTable { ref mut alias, .. }
            | TableFactor::XmlTable { ref mut alias, .. } => {
                let alias = alias.take();
                pending.functions.push(factor);
                (Shape::unknown(None), alias, None)
            }
            _ => {
                pending.functions.push(factor);
                (Shape::unknown(None), None, None)
            }
        };
        let shape = self.aliased(shape, alias.as_ref());
        scope.sources.push((alias.map(|alias| self.fold(&alias.name)).or(own_name), shape.clone()));
        shape.visible()
    }

    fn aliased(&self, shape: Shape, alias: Option<&TableAlias>) -> Shape {
        shape.renamed(alias.into_iter().flat_map(|alias| &alias.columns).map(|column| self.fold(&column.name)))
    }

    pub(super) fn relation(&mut self, object: &ObjectName) -> Shape {
        let Some(name) = Name::relation(object, self.dialect) else { return self.unresolved(object) };
        // From inside another WITH, MariaDB can see past a WITH query to the table of the same name.
        let is_ambiguous = self.dialect == Dialect::MySql
            && self.found.with_clauses > 1
            && self.world.contains_key(&name.clone().within(self.home.as_deref()));
        match self
            .common_tables
            .iter()
            .rfind(|(common, _)| name.schema.is_none() && *common == name.name && !is_ambiguous)
        {
            Some((_, Some(shape))) => shape.clone(),
            Some((_, None)) => {
                self.found.recursed = true;
                Shape::unknown(None)
            }
            None => {
                let is_like = |(common, _): &&(String, _)| {
                    name.schema.is_none() && self.dialect.might_confuse(common, &name.name)
                };
                let alike: Vec<_> = self.common_tables.iter().filter(is_like).map(|(_, shape)| shape.clone()).collect();
                let name = name.within(self.home.as_deref());
                self.found.recursed |= alike.iter().any(Option::is_none);
                if alike.is_empty() {
                    return self.table(&name);
                }
                let all = derived(alike.iter().flatten().flat_map(Shape::taints).chain([&self.named([&name])]));
                self.lose(&all);
                Shape::unknown(all)
            }
        }
    }

    /// In SQLite, a virtual table can be called like a function.
    pub(super) fn table_function(&mut self, object: &ObjectName) -> Taint {
        let name = Name::relation(object, self.dialect)
            .filter(|name| self.dialect == Dialect::Sqlite && !name.name.starts_with("json"));
        self.table(&name?).row()
    }

    pub(super) fn is_common_table(&self, object: &ObjectName) -> bool {
        let name = Name::relation(object, self.dialect).filter(|name| name.schema.is_none());
        name.is_some_and(|name| self.common_tables.iter().any(|(common, _)| *common == name.name))
    }

    /// The target of a write is a real table, even if a WITH query has its name.
    pub(super) fn without_common_tables<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let hidden = take(&mut self.common_tables);
        let result = read(self);
        self.common_tables = hidden;
        result
    }

    pub fn table(&mut self, name: &Name) -> Shape {
        let Some(known) = self.world.get(name) else { return self.unresolved(&name.name) };
        if known.standing < self.needed {
            self.found.is_catalogue |= known.relation.system && self.found.out_of_scope.is_none();
            self.found.out_of_scope.get_or_insert_with(|| name.name.clone());
        }
        let needed = if known.standing == Standing::Named { Standing::Unlisted } else { self.needed };
        let beneath = known.relation.definition.as_deref().map(|text| self.view(name, known, text, needed));
        let column = |(i, (column, own)): (usize, (&super::rules::Column, &Concealment))| {
            let by_rule = matches!(own, Concealment::Field(_) | Concealment::Within(_))
                || (*own == Concealment::Derived && self.rules.exist());
            let field = format!("{}.{}", known.relation.name(), column.name);
            let own =
                (*own != Concealment::None).then(|| Arc::new(Hidden { field, concealment: own.clone(), by_rule }));
            let taint = match (beneath.as_ref().and_then(|shape| shape.at(i)), own) {
                (Some(beneath), own @ Some(_)) if matches!(beneath.concealment, Concealment::Within(_)) => {
                    derived([&own])
                }
                (beneath, own) => beneath.or(own),
            };
            let name = self.dialect.fold_column(&Ident::with_quote('"', &column.name));
            Column { name: Some(name), taint, type_name: Some(column.type_name.clone()), invisible: column.invisible }
        };
        let shape = Shape {
            columns: known.relation.columns.iter().zip(&known.concealments).enumerate().map(column).collect(),
            rest: None,
        };
        self.found.near_masked |= shape.row().is_some();
        shape
    }

    /// Whoever wrote a view chose its filters, so they are no probe. What it computes from a masked field is masked.
    fn view(&mut self, name: &Name, known: &Known, text: &str, needed: Standing) -> Shape {
        let key = (name.clone(), needed);
        if let Some(shape) = self.views.get(&key) {
            return shape.clone();
        } else if self.depth == MAX_VIEW_DEPTH || text.is_empty() {
            return self.unresolved(&name.name);
        }
        // A view that reaches itself adds nothing by doing so.
        self.views.insert(key.clone(), Shape::unknown(None));
        let mut inner = Lineage {
            needed,
            depth: self.depth + 1,
            home: known.home.clone(),
            ..Lineage::new(self.dialect, self.rules, self.world, &[], self.views)
        };
        let mut shape = match statement::parse_definition(text, self.dialect) {
            Some(tree) => inner.statement(tree),
            None => Shape::unknown(inner.named(&known.uses)),
        };
        if shape.rest.is_none() && shape.columns.len() != known.relation.columns.len() {
            shape = Shape::unknown(shape.row());
        }
        let found = inner.found;
        self.found.near_masked |= found.near_masked;
        // The agent is told the name that it used, and not what lies behind it.
        if found.out_of_scope.is_some() {
            self.found.out_of_scope.get_or_insert_with(|| name.name.clone());
        }
        self.views.insert(key, shape.clone());
        shape
    }

    /// For text that cannot be parsed: what is masked in any table that one of its words could mean.
    pub fn named<'n>(&mut self, names: impl IntoIterator<Item = &'n Name>) -> Taint {
        let world = self.world;
        let rows: Vec<_> =
            names.into_iter().filter(|name| world.contains_key(name)).map(|name| self.table(name).row()).collect();
        derived(&rows)
    }

    /// Usually a typo, which the server will report. Under rules, what cannot be looked into is refused.
    fn unresolved(&mut self, name: &dyn std::fmt::Display) -> Shape {
        // MySQL's way to say that there is no table.
        let is_nothing = self.dialect == Dialect::MySql && name.to_string().eq_ignore_ascii_case("dual");
        if self.rules.exist() && !is_nothing {
            self.found.out_of_scope.get_or_insert_with(|| name.to_string());
        }
        Shape::unknown(None)
    }

    /// `ORDER BY 2` and the like.
    fn positions(&mut self, key: &Expr, shape: &Shape) {
        match key {
            Expr::Value(value) if let ast::Value::Number(number, _) = &value.value => {
                self.probe(
                    &number
                        .parse::<usize>()
                        .map_or_else(|_| shape.row(), |position| shape.at(position.saturating_sub(1))),
                );
            }
            Expr::Value(value) if matches!(value.value, ast::Value::HexStringLiteral(_)) => self.probe(&shape.row()),
            Expr::Nested(expr) | Expr::UnaryOp { expr, .. } | Expr::Collate { expr, .. } => self.positions(expr, shape),
            Expr::Tuple(keys) => keys.iter().for_each(|key| self.positions(key, shape)),
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                sets.iter().flatten().for_each(|key| self.positions(key, shape));
            }
            // SQLite looks through these.
            Expr::Function(function) if function.name.to_string().to_lowercase().contains("likel") => {
                self.probe(&shape.row())
            }
            _ => {}
        }
    }
}

/// Takes a query out of a tree, and leaves one that names nothing.
pub(super) fn take_query(query: &mut Query) -> Query {
    let nothing = SetExpr::Values(ast::Values { explicit_row: false, value_keyword: false, rows: Vec::new() });
    let (with, order_by, limit_clause, fetch, locks, for_clause, settings, format_clause, pipe_operators) =
        Default::default();
    replace(
        query,
        Query {
            with,
            body: nothing.into(),
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        },
    )
}

fn constraint(operator: &JoinOperator) -> &JoinConstraint {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)
        | CrossJoin(on) => on,
        Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) | StraightJoin(on) => on,
        AsOf { constraint, .. } => constraint,
        CrossApply | OuterApply | ArrayJoin | LeftArrayJoin | InnerArrayJoin => &JoinConstraint::None,
    }
}
