//! From a runbook and its parameters to a command line in which each value is one argument.

use gaterook_config::ssh::{Parameter, Runbook};
use gaterook_config::{Invalid, Name};
use regex::{Captures, Regex};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::sync::LazyLock;

const MAX_VALUE_BYTES: usize = 4096;
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([a-z][a-z0-9_-]*)\}").expect("a fixed pattern"));

pub struct Checked {
    pub runbook: Runbook,
    patterns: BTreeMap<Name, Regex>,
}

impl Checked {
    pub fn new(runbook: &Runbook) -> Result<Self, Invalid> {
        let Runbook { command, params, .. } = runbook;
        let mut unused: Vec<_> = params.keys().map(Name::as_str).collect();
        if command.first().is_none_or(|program| program.contains(char::is_whitespace))
            || command.iter().any(|word| word.contains('\0'))
        {
            return Err(Invalid::new("`command` is a list: the program, and then each argument"));
        }
        for (i, word) in command.iter().enumerate() {
            for (whole, [name]) in PLACEHOLDER.captures_iter(word).map(|found| found.extract()) {
                match params.get(name) {
                    // Such as curl's %{http_code}.
                    None => {}
                    Some(parameter)
                        if i == 0
                            || matches!(parameter, Parameter::String { .. }) && is_script(&command[..i], word) =>
                    {
                        let how = r#"["sh", "-c", "tail -n \"$1\" f | sort", "sh", "{lines}"]"#;
                        return Err(Invalid(format!(
                            "{whole} must not be the program or part of a script; pass it as in {how}"
                        )));
                    }
                    Some(Parameter::Boolean { flag: Some(_) }) if whole != word => {
                        return Err(Invalid(format!("{whole} has a flag, so it must be an argument by itself")));
                    }
                    Some(_) => unused.retain(|other| *other != name),
                }
            }
        }
        if let Some(name) = unused.first() {
            return Err(Invalid(format!("its command has no {{{name}}}")));
        }
        let mut checked = Self { runbook: runbook.clone(), patterns: BTreeMap::new() };
        for (name, parameter) in params {
            if let Parameter::String { pattern, .. } = parameter {
                // By itself first, so that a stray bracket cannot undo the anchors.
                let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
                checked
                    .patterns
                    .insert(name.clone(), whole.map_err(|cause| Invalid(format!("params.{name}: {cause}")))?);
            }
            if let Some(default) = serde_json::json!(parameter).get("default") {
                checked.value(name, parameter, Some(default)).map_err(|why| Invalid(why).at("its default"))?;
            }
        }
        Ok(checked)
    }

    pub fn command_line(&self, given: &Map<String, Value>) -> Result<String, String> {
        let params = &self.runbook.params;
        if let Some(name) = given.keys().find(|name| !params.contains_key(name.as_str())) {
            return Err(format!("it has no parameter `{name}`; it takes {}", gaterook_api::show::list(params.keys())));
        }
        let value = |(name, parameter)| {
            Ok((Name::as_str(name), self.value(name, parameter, given.get(name.as_str()).filter(|it| !it.is_null()))?))
        };
        let (values, mut words) = (params.iter().map(value).collect::<Result<BTreeMap<_, _>, String>>()?, Vec::new());
        for template in &self.runbook.command {
            let word = PLACEHOLDER.replace_all(template, |found: &Captures<'_>| {
                values.get(&found[1]).map_or(&found[0], String::as_str).to_owned()
            });
            let first = PLACEHOLDER
                .captures(template)
                .filter(|found| found.get_match().start() == 0)
                .map(|found| found[1].to_owned());
            match first.as_ref().and_then(|name| Some((name, params.get(name.as_str())?))) {
                Some((_, Parameter::Boolean { flag: Some(_) })) if word.is_empty() => continue,
                // The operator wrote these values.
                Some((_, Parameter::Boolean { .. } | Parameter::Enum { .. }))
                    if PLACEHOLDER.find_iter(template).count() == 1 => {}
                Some((name, _)) if word.starts_with(['-', '+']) => {
                    return Err(format!("`{name}` cannot start with - or +, as it would be an option"));
                }
                _ => {}
            }
            words.push(quoted(&word));
        }
        Ok(words.join(" "))
    }

    fn value(&self, name: &Name, parameter: &Parameter, given: Option<&Value>) -> Result<String, String> {
        let missing = || format!("the parameter `{name}` is missing");
        let text = |default: &Option<String>| {
            given.map_or_else(|| default.clone().map(Some).ok_or_else(missing), |it| Ok(it.as_str().map(String::from)))
        };
        match parameter {
            Parameter::Enum { values, default } => text(default)?
                .filter(|it| values.contains(it))
                .ok_or_else(|| format!("`{name}` must be one of {}", values.join(", "))),
            Parameter::Integer { min, max, default } => {
                let number = given.map_or_else(
                    || default.map(Some).ok_or_else(missing),
                    |it| Ok(it.as_i64().or_else(|| it.as_str()?.parse().ok())),
                )?;
                number
                    .filter(|it| (min..=max).contains(&it))
                    .map(|it| it.to_string())
                    .ok_or_else(|| format!("`{name}` must be an integer from {min} to {max}"))
            }
            Parameter::String { pattern, default } => match text(default)? {
                Some(text) if text.len() > MAX_VALUE_BYTES || text.contains(char::is_control) => {
                    Err(format!("`{name}` must be one line of up to 4 KiB, with no control character"))
                }
                Some(text) if self.patterns[name].is_match(&text) => Ok(text),
                _ => Err(format!("`{name}` must be a string that matches {pattern}")),
            },
            Parameter::Boolean { flag } => {
                let is_on = given
                    .map_or(Some(false), Value::as_bool)
                    .ok_or_else(|| format!("`{name}` must be true or false"))?;
                Ok(flag.as_ref().map_or(is_on.to_string(), |flag| if is_on { flag.clone() } else { String::new() }))
            }
        }
    }
}

/// Whether a word looks like code, or stands where a well-known program would run it as code.
fn is_script(earlier: &[String], word: &str) -> bool {
    const INTERPRETERS: &str = "sh bash dash ash zsh ksh csh tcsh fish pwsh perl python ruby node php lua awk gawk sed";
    /// These run the rest of their arguments.
    const RUNNERS: &str = "eval watch ssh su parallel";
    let is_among = |names: &str, word: &String| {
        let program =
            word.rsplit('/').next().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        names.split(' ').any(|name| name == program)
    };
    // An interpreter's first operand is its code, and so is what follows its option for code.
    let is_first = earlier.iter().rfind(|word| !word.starts_with('-')).is_some_and(|word| is_among(INTERPRETERS, word));
    let follows_option = earlier.last().is_some_and(|word| word.starts_with('-') && word.ends_with(['c', 'e']));
    word.contains(|c: char| c.is_whitespace() || "$;|&`<>()".contains(c))
        || is_first
        || earlier.iter().any(|word| is_among(RUNNERS, word) || follows_option && is_among(INTERPRETERS, word))
}

/// The login's shell may be fish or csh, in whose single quotes a backslash or a `!` still means something.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,".contains(c) || c == '=' && word.starts_with('-');
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    let inside: String = word.chars().map(|c| if "'\\!".contains(c) { format!(r"'\{c}'") } else { c.into() }).collect();
    format!("'{inside}'")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    /// Harmless even if the quoting fails: no letter but x, and no redirection.
    const VALUE: &str = r#"([x1é '"\\!$`;&|*?~#=(){}+-]|\{a\}|\{b\}){0,8}"#;

    proptest! {
        #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_real_shell_gets_each_value_as_one_argument_that_is_no_option(a in VALUE, b in VALUE) {
            let any = json!({"type": "string", "pattern": ".*"});
            let command = ["printf", r"%s\n", "{a}", "--name={b}", "{a}{b}"];
            let runbook = json!({"effect": "read", "command": command, "params": {"a": any, "b": any}});
            let given = Map::from_iter([("a".into(), json!(a)), ("b".into(), json!(b))]);
            let line = Checked::new(&serde_json::from_value(runbook)?)?.command_line(&given);
            prop_assert_eq!(line.is_err(), format!("{a}{b}").starts_with(['-', '+']), "{:?}", line);
            if let Ok(line) = line {
                let printed = std::process::Command::new("sh").args(["-c", &line]).output()?.stdout;
                prop_assert_eq!(String::from_utf8(printed)?, format!("{a}\n--name={b}\n{a}{b}\n"));
            }
        }
    }
}
