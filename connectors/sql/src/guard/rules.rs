//! A connection's `allow`, `deny` and `mask`, as they bear on one table.

use crate::statement::Name;
use gaterook_config::{Connection, Path};
use gaterook_core::{Concealment, is_sensitive_name};
use serde::Deserialize;
use std::collections::BTreeSet;

/// What the server is doing. These hold no table's contents, and an engineer on call needs them.
const ALWAYS_IN_SCOPE: &str = "dual pg_stat_activity pg_locks pg_settings pg_database pg_roles pg_extension \
    pg_prepared_xacts pg_replication_slots pg_stat_database* pg_stat_replication* pg_stat_subscription* pg_stat_wal* \
    pg_stat_progress_* pg_stat_io pg_stat_archiver pg_stat_bgwriter pg_stat_checkpointer pg_stat_ssl \
    processlist session threads global_status global_variables innodb_trx innodb_metrics innodb_lock* data_lock* \
    metadata_locks replication_* statement_analysis events_statements_summary_by_digest \
    dm_exec_requests dm_exec_sessions dm_tran_locks v_$session v_$lock";

/// Columns of the server's own tables that hold samples of any column's values, or passwords.
const SAMPLES: &str = "most_common_vals most_common_elems histogram_bounds range_bounds_histogram stavalues* stxdmcv \
    stxdexpr histogram column_stats.m*_value sample query_sample_text lock_data range_high_key low_value high_value \
    endpoint_*value* authentication_string global_priv.priv subconninfo umoptions";

pub struct Rules {
    allow: BTreeSet<Path>,
    deny: BTreeSet<Path>,
    mask: BTreeSet<Path>,
}

/// A table or view, as the server's catalogue describes it.
#[derive(Debug, Default, Deserialize)]
pub struct Relation {
    /// Database if there is one, schema, and name.
    pub path: Vec<String>,
    /// It is part of the server's own catalogue.
    pub system: bool,
    pub columns: Vec<Column>,
    /// The paths of the tables that it is a partition of, and of its own partitions. They share rows.
    #[serde(default)]
    pub ancestors: Vec<Vec<String>>,
    #[serde(default)]
    pub descendants: Vec<Vec<String>>,
    #[serde(default)]
    pub cannot_roll_back: bool,
    /// A view's query, or whatever text says where its rows come from. Empty if the server will not tell.
    pub definition: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// Text that holds the expression, if it is computed from other columns.
    pub generated: Option<String>,
    #[serde(default)]
    pub invisible: bool,
}

/// Whether a relation may be used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Standing {
    Denied,
    /// `allow` leaves it out. A view that `allow` names outright may still draw on it.
    Unlisted,
    Allowed,
    Named,
}

impl Relation {
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    pub fn is_called(&self, pattern: &str) -> bool {
        Path::part_matches(pattern, self.name())
    }

    pub fn to_name(&self) -> Name {
        Name::exactly(self.path.iter().nth_back(1).map_or("", String::as_str), self.name())
    }

    pub fn family(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.path].into_iter().chain(&self.ancestors).chain(&self.descendants)
    }
}

impl Rules {
    pub fn of(connection: &Connection) -> Self {
        Self { allow: connection.allow.clone(), deny: connection.deny.clone(), mask: connection.mask.clone() }
    }

    pub fn has_scope(&self) -> bool {
        !self.allow.is_empty() || !self.deny.is_empty()
    }

    /// Whether the operator has written any. Sensitive names are masked even if not.
    pub fn exist(&self) -> bool {
        self.has_scope() || !self.mask.is_empty()
    }

    /// Each rule with its key, and as if it were the only one.
    pub fn each(&self) -> Vec<(&'static str, Path, Self)> {
        let alone = |key: &'static str, rule: &Path| {
            let only = |wanted| BTreeSet::from_iter((key == wanted).then(|| rule.clone()));
            (key, rule.clone(), Self { allow: only("allow"), deny: only("deny"), mask: only("mask") })
        };
        let lists = [("allow", &self.allow), ("deny", &self.deny), ("mask", &self.mask)];
        lists.into_iter().flat_map(|(key, rules)| rules.iter().map(move |rule| alone(key, rule))).collect()
    }

    pub fn masks_any_of(&self, relation: &Relation) -> bool {
        relation
            .columns
            .iter()
            .any(|column| matches!(self.by_name(relation, column), Concealment::Field(_) | Concealment::Within(_)))
    }

    pub fn standing(&self, relation: &Relation) -> Standing {
        // A denial may name the database, the schema or the table. An allowance must end at the table.
        let denies = |rule: &Path, path: &[String]| {
            endings(path).any(|names| rule.after(&names[..rule.parts().len().min(names.len())]) == Some(&[]))
        };
        let allows = |rule: &&Path| {
            let mut paths = [&relation.path].into_iter().chain(&relation.ancestors).flat_map(|path| endings(path));
            paths
                .any(|names| rule.after(&names) == Some(&[]) && (!relation.system || names_outright(rule, names.len())))
        };
        if self.deny.iter().any(|rule| relation.family().any(|path| denies(rule, path))) {
            Standing::Denied
        } else if self.allow.iter().filter(allows).any(|rule| !rule.to_string().contains('*')) {
            Standing::Named
        } else if !self.has_scope()
            || self.allow.iter().any(|rule| allows(&rule))
            || (relation.system && ALWAYS_IN_SCOPE.split_whitespace().any(|name| relation.is_called(name)))
            || (!relation.system && self.allow.is_empty())
        {
            Standing::Allowed
        } else {
            Standing::Unlisted
        }
    }

    /// For each of its columns. One that is computed from a masked one, at any remove, is masked too.
    pub fn concealments(&self, relation: &Relation) -> Vec<Concealment> {
        let columns = &relation.columns;
        let mut all: Vec<_> = columns.iter().map(|column| self.by_name(relation, column)).collect();
        let mut hidden: Vec<_> = (0..all.len()).filter(|i| all[*i] != Concealment::None).collect();
        while let Some(name) = hidden.pop().map(|i| columns[i].name.to_lowercase()) {
            for (i, column) in columns.iter().enumerate() {
                let draws_on_it = column.generated.as_ref().is_some_and(|text| text.to_lowercase().contains(&name));
                if draws_on_it && all[i] == Concealment::None {
                    all[i] = Concealment::Derived;
                    hidden.push(i);
                }
            }
        }
        all
    }

    fn by_name(&self, relation: &Relation, column: &Column) -> Concealment {
        let mut within = Vec::new();
        for rule in &self.mask {
            for mut names in relation.family().flat_map(|path| endings(path)).chain([Vec::new()]) {
                names.push(&column.name);
                match rule.after(&names) {
                    Some([]) => return Concealment::Field(rule.clone()),
                    Some(inside) => within.push((rule.clone(), inside.to_vec())),
                    None => {}
                }
            }
        }
        within.dedup();
        let is_sample = |pattern: &str| {
            let (table, name) = pattern.split_once('.').unwrap_or(("*", pattern));
            relation.is_called(table) && Path::part_matches(name, &column.name)
        };
        if relation.system && SAMPLES.split_whitespace().any(is_sample) {
            Concealment::Derived
        } else if is_sensitive_name(&column.name)
            && !["boolean", "bool", "tinyint(1)", "bit"].contains(&column.type_name.as_str())
        {
            Concealment::Credential
        } else if within.is_empty() {
            Concealment::None
        } else {
            Concealment::Within(within)
        }
    }

    /// Whether a column that the catalogue did not list, such as a very new one, could be a masked one.
    pub fn might_mask(&self, column: &str) -> bool {
        self.mask.iter().any(|rule| rule.parts().last().is_some_and(|part| Path::part_matches(part, column)))
    }
}

/// `a.b.c`, `b.c` and `c`.
fn endings(path: &[String]) -> impl Iterator<Item = Vec<&str>> {
    (0..path.len()).map(|start| path[start..].iter().map(String::as_str).collect())
}

/// The catalogue tells of tables that are out of scope, so no wildcard brings it in unless its schema is named.
fn names_outright(rule: &Path, length: usize) -> bool {
    !rule.parts()[length.saturating_sub(2)].contains('*')
}
