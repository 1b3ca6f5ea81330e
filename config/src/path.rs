use crate::{Invalid, serde_as_text};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// Names joined by dots, such as `customers.birth_date`. Case does not count, and `*` matches any part of a name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Arc<[String]>);

impl Path {
    pub fn parts(&self) -> &[String] {
        &self.0
    }

    /// What is left of the path, if it starts with these names.
    pub fn after(&self, names: &[&str]) -> Option<&[String]> {
        let (start, rest) = self.0.split_at_checked(names.len())?;
        start.iter().zip(names).all(|(part, name)| Self::part_matches(part, name)).then_some(rest)
    }

    pub fn part_matches(part: &str, name: &str) -> bool {
        Self::matches_in_case(part, &name.to_lowercase())
    }

    pub fn matches_in_case(part: &str, name: &str) -> bool {
        let mut pieces = part.split('*');
        let Some(rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
        let Some(last) = pieces.next_back() else { return rest.is_empty() };
        pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)).is_some_and(|rest| rest.ends_with(last))
    }
}

impl FromStr for Path {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // A rule that silently matched nothing would protect nothing.
        if text.contains(['"', '`', '[', '\'', '%', ',']) || text.contains(char::is_control) {
            return Err(Invalid::new(
                "write one dotted name with no quotes, such as customers.birth_date; * matches any part",
            ));
        }
        let parts: Arc<[_]> = text.split('.').map(|part| part.trim().to_lowercase()).collect();
        match text.len() > 512 || parts.iter().any(String::is_empty) {
            true => Err(Invalid::new("a dotted name has no empty part, and at most 512 bytes")),
            false => Ok(Self(parts)),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.join("."))
    }
}

serde_as_text!(Path);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_matches_a_whole_name_in_any_case() {
        let matches = |path: &str, name| path.parse::<Path>().unwrap().after(&[name]).is_some();
        assert!(
            matches("Payroll", "PAYROLL") && matches("pay*", "pay") && matches("*_x*y", "a_x_y") && matches("*", "")
        );
        assert!(!matches("payroll", "payroll_dates") && !matches("a*a", "a") && !matches("*x*y", "yx"));
    }
}
