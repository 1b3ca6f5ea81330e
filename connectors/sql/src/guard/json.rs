//! Reaching into a JSON column by a constant path, which takes only what is at that path.

use super::shape::{Hidden, Taint};
use gaterook_config::Path;
use gaterook_core::{Concealment, is_sensitive_name};
use sqlparser::ast::{BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value};
use std::sync::Arc;

const EXTRACTORS: [&str; 5] =
    ["json_extract", "json_value", "json_query", "json_extract_path_text", "jsonb_extract_path_text"];
const EDITORS: [&str; 6] = ["jsonb_set", "json_set", "json_replace", "json_insert", "json_remove", "json_modify"];

/// For `x -> 'a' -> 'b'`, `json_extract(x, '$.a[0].b')` and their like: `x`, and the keys.
pub fn access(expr: &Expr) -> Option<(&Expr, Vec<&str>)> {
    const MAX_STEPS: usize = 16;
    let steps: Vec<_> = std::iter::successors(step(expr), |(document, _)| step(document)).take(MAX_STEPS).collect();
    let document = steps.last().filter(|_| steps.len() < MAX_STEPS)?.0;
    Some((document, steps.into_iter().rev().flat_map(|(_, keys)| keys).collect()))
}

fn step(expr: &Expr) -> Option<(&Expr, Vec<&str>)> {
    use BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow};
    let (document, path) = match expr {
        Expr::BinaryOp { left, op: Arrow | LongArrow | HashArrow | HashLongArrow, right } => (&**left, &**right),
        _ => match call(expr, &EXTRACTORS)?[..] {
            [document, path] => (document, path),
            _ => return None,
        },
    };
    let Expr::Value(path) = path else { return None };
    let keys: Vec<_> = match &path.value {
        Value::Number(index, _) => vec![index.as_str()],
        Value::SingleQuotedString(path) if path.starts_with(['$', '{']) => {
            path[1..].split(['.', '[', ']', ',', '}']).filter(|key| !key.is_empty()).collect()
        }
        Value::SingleQuotedString(key) => vec![key.as_str()],
        _ => return None,
    };
    let is_plain = |key: &&str| key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    keys.iter().all(is_plain).then_some((document, keys))
}

/// For `jsonb_set(x, …)` and its like, which move nothing within `x`: `x`, and the other arguments.
pub fn edit(expr: &Expr) -> Option<(&Expr, Vec<&Expr>)> {
    call(expr, &EDITORS)?.split_first().map(|(document, rest)| (*document, rest.into()))
}

fn call<'e>(expr: &'e Expr, names: &[&str]) -> Option<Vec<&'e Expr>> {
    let Expr::Function(function) = expr else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    let plain = |argument: &'e FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    };
    let is_bare = list.clauses.is_empty() && function.filter.is_none() && function.over.is_none();
    (is_bare && names.contains(&function.name.to_string().to_lowercase().as_str())).then_some(())?;
    list.args.iter().map(plain).collect()
}

/// What is masked at this key of a document. None if that cannot be said exactly.
pub fn descend(document: Taint, key: &str) -> Option<Taint> {
    let Some(hidden) = document else { return Some(is_sensitive_name(key).then(|| Hidden::credential(key))) };
    let Concealment::Within(rules) = &hidden.concealment else { return None };
    let leads_on = |(_, path): &&(Path, Vec<String>)| Path::part_matches(&path[0], key);
    let rules: Vec<_> = rules.iter().filter(leads_on).map(|(rule, path)| (rule.clone(), path[1..].to_vec())).collect();
    // Rules look through arrays, so an index is no step along their paths.
    if key.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) {
        return rules.is_empty().then_some(Some(hidden));
    }
    let concealment = match rules.iter().find(|(_, rest)| rest.is_empty()) {
        Some((rule, _)) => Concealment::Field(rule.clone()),
        None if rules.is_empty() => return descend(None, key),
        None => Concealment::Within(rules),
    };
    Some(Some(Arc::new(Hidden { field: format!("{}.{key}", hidden.field), concealment, by_rule: true })))
}
