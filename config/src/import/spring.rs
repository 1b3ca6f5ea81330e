//! Spring's profiles and placeholders.

use super::discover::words;
use super::{MAX_VALUE_BYTES, Setting, TOO_LONG, UNSET, Variables, placeholder};
use crate::Invalid;
use std::collections::{BTreeSet, HashMap};

const MAX_PROFILES: usize = 50;

/// The settings in force, later ones overriding earlier, and notes of what was left out.
pub fn settings(
    documents: Vec<Vec<Setting>>,
    asked: &[String],
    variables: &Variables,
    of_profile: impl Fn(&str) -> Result<Vec<Vec<Setting>>, Invalid>,
) -> Result<(Vec<Setting>, Vec<String>), Invalid> {
    let base: Vec<_> =
        documents.iter().filter(|document| conditions(document).next().is_none()).flatten().cloned().collect();
    let scope = Scope::of(&base, variables);
    let listed = |key: &str| {
        let is_named = |setting: &&Setting| relaxed(setting.key.split('[').next().unwrap_or_default()) == relaxed(key);
        let lists =
            base.iter().filter(is_named).map(|setting| scope.fill(&setting.text).map_err(|why| setting.error(why)));
        Ok::<Vec<_>, Invalid>(lists.collect::<Result<Vec<_>, _>>()?.iter().flat_map(|list| names(list)).collect())
    };
    let chosen = if asked.is_empty() { listed("spring.profiles.active")? } else { asked.to_vec() };
    let mut waiting = [listed("spring.profiles.include")?, chosen].concat();
    if waiting.is_empty() {
        waiting.push("default".into());
    }
    // A group's members follow it, and so override it.
    let mut active = Vec::new();
    while !waiting.is_empty() {
        let profile = waiting.remove(0);
        if !is_a_name(&profile) || active.len() == MAX_PROFILES {
            return Err(Invalid(format!(
                "a profile's name is letters, digits, - and _, and {MAX_PROFILES} can be active"
            )));
        } else if !active.contains(&profile) {
            waiting.splice(..0, listed(&format!("spring.profiles.group.{profile}"))?);
            active.push(profile);
        }
    }

    let (mut all, mut seen, mut left_out) = (documents, BTreeSet::new(), BTreeSet::new());
    for profile in &active {
        let own = of_profile(profile)?;
        seen.extend(own.iter().flatten().next().map(|_| profile.clone()));
        all.extend(own);
    }
    let mut settings = Vec::new();
    for document in all {
        let mut wanted = Vec::new();
        for condition in conditions(&document) {
            if !names(&condition.text).all(|name| is_a_name(name.trim_start_matches('!'))) {
                return Err(condition.error("a profile expression with & or brackets is not worked out"));
            }
            wanted.extend(names(&condition.text));
        }
        let holds = |name: &String| {
            name.strip_prefix('!').map_or(active.contains(name), |name| active.iter().all(|it| it != name))
        };
        if wanted.is_empty() || wanted.iter().any(holds) {
            settings.extend(document)
        } else {
            left_out.extend(wanted.clone())
        }
        seen.extend(wanted);
    }
    if let Some(missing) = asked.iter().find(|name| !seen.contains(*name)) {
        return Err(Invalid(format!("it has no profile `{missing}`, in a document or in a file beside it")));
    }

    let scope = Scope::of(&settings, variables);
    let filled = |setting: &Setting| match scope.fill(&setting.text) {
        _ if setting.doubt.is_some() => setting.clone(),
        Ok(text) if text.starts_with("ENC(") || text.starts_with("{cipher}") => {
            Setting { doubt: Some("its value is encrypted".into()), ..setting.clone() }
        }
        Ok(text) if text.starts_with('@') && text.ends_with('@') && text.contains('.') => {
            Setting { doubt: Some("its value is one that Maven fills in".into()), ..setting.clone() }
        }
        Ok(text) => Setting { text, ..setting.clone() },
        Err(why) => Setting { doubt: Some(why), ..setting.clone() },
    };
    let note = left_out
        .into_iter()
        .reduce(|one, other| format!("{one}, {other}"))
        .map(|names| format!("profiles that were not read: {names}"));
    let imports = settings.iter().filter(|setting| relaxed(&setting.key) == "springconfigimport");
    let imports =
        imports.map(|setting| format!("{}: what it imports is not read, and may override this file", setting.place));
    Ok((settings.iter().map(filled).collect(), imports.chain(note).collect()))
}

fn conditions(document: &[Setting]) -> impl Iterator<Item = &Setting> {
    document
        .iter()
        .filter(|setting| ["springconfigactivateonprofile", "springprofiles"].contains(&relaxed(&setting.key).as_str()))
}

fn names(list: &str) -> impl Iterator<Item = String> + use<> {
    list.split([',', '|'])
        .map(|name| name.trim().to_owned())
        .filter(|name| !name.is_empty())
        .collect::<Vec<_>>()
        .into_iter()
}

fn is_a_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn relaxed(key: &str) -> String {
    words(key).concat()
}

struct Scope<'a> {
    settings: HashMap<String, &'a Setting>,
    variables: &'a Variables,
}

impl<'a> Scope<'a> {
    fn of(settings: &'a [Setting], variables: &'a Variables) -> Self {
        Self { settings: settings.iter().map(|setting| (relaxed(&setting.key), setting)).collect(), variables }
    }

    fn fill(&self, text: &str) -> Result<String, String> {
        self.fill_within(text, &mut 50)
    }

    /// As in Spring, a variable comes before the file's own setting.
    fn fill_within(&self, mut text: &str, steps: &mut u8) -> Result<String, String> {
        let mut value = String::new();
        while let Some((at, (name, default, rest))) =
            text.find("${").and_then(|at| Some((at, placeholder(&text[at..])?)))
        {
            *steps = steps.checked_sub(1).filter(|_| value.len() <= MAX_VALUE_BYTES).ok_or(TOO_LONG)?;
            let variable =
                self.variables.get(name).or(self.variables.get(&name.to_uppercase().replace(['.', '-'], "_")));
            let piece = match (variable, self.settings.get(&relaxed(name)), default) {
                (Some(variable), ..) => variable.clone(),
                (_, Some(setting), _) => {
                    self.fill_within(setting.value().map_err(|e| format!("it uses {e}"))?, steps)?
                }
                // Not a default, but another store, as in ${sm://name}.
                (.., Some(default)) if !default.starts_with("//") => self.fill_within(default, steps)?,
                _ => return Err(UNSET.into()),
            };
            (value, text) = (value + &text[..at] + &piece, rest);
        }
        Ok(value + text)
    }
}
