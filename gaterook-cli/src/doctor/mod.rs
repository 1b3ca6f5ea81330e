//! Looks for what would make the protection hollow. No finding holds a secret.

mod bypassing;
mod connections;
mod copies;
mod permissions;

use crate::context::Context;
use crate::{Done, terminal};
use gaterook_api::routes::{ExamineExport, ExamineLogins, ShowSetup, Status};
use gaterook_api::{Failure, FailureKind, show};
use gaterook_config::{Config, words};
use serde::Serialize;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Doctor {
    /// Also search this folder for copies of the vault's secrets, and read its apps' project settings
    #[arg(long, value_name = "DIR")]
    scan: Vec<PathBuf>,
}

words! {
    Check {
        Audit = "audit",
        Export = "export",
        Unreachable = "unreachable",
        Superuser = "superuser",
        CanWrite = "can-write",
        SameAsProd = "same-as-prod",
        ProdPerUser = "prod-per-user",
        Tls = "unverified-tls",
        Permissions = "permissions",
        DirectAccess = "direct-access",
        CopiedSecret = "copied-secret",
    }
}

#[derive(Default, Serialize)]
struct Report {
    findings: Vec<Finding>,
    /// What could not be looked at, and why.
    unchecked: Vec<String>,
}

#[derive(Serialize)]
struct Finding {
    check: Check,
    problem: String,
    fix: String,
}

impl Report {
    fn found(&mut self, check: Check, problem: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding { check, problem: problem.into(), fix: fix.into() });
    }

    fn describe(&self, is_whole: bool) -> String {
        let line = |text| show::one_line(text, 1000);
        let findings =
            self.findings.iter().map(|it| format!("[{}] {}\n  Fix: {}", it.check, line(&it.problem), line(&it.fix)));
        let lines: Vec<_> =
            findings.chain(self.unchecked.iter().map(|what| format!("Not checked: {}", line(what)))).collect();
        if self.findings.is_empty() && is_whole {
            [lines, vec!["Nothing was found.".into()]].concat().join("\n")
        } else {
            lines.join("\n\n")
        }
    }
}

impl Doctor {
    pub fn run(self, context: &Context) -> Done {
        if let Some(missing) = self.scan.iter().find(|folder| !folder.exists()) {
            return Err(FailureKind::NotFound.because(format!("there is no {}", missing.display())));
        }
        let mut report = Report::default();
        let config = self.ask_daemon(context, &mut report);
        if config.is_err() {
            report.unchecked.push("the connections and the secrets, which only the daemon knows".into());
        }
        let known = config.clone().unwrap_or_default();
        let settings = bypassing::check(&mut report, &known, &self.scan);
        permissions::check(&mut report, context, &known, &settings);
        context.print(&json!({"ok": report.findings.is_empty() && config.is_ok(), "findings": report.findings, "unchecked": report.unchecked}), |_| report.describe(config.is_ok()))?;
        config?;
        if self.scan.is_empty() && !context.options.json {
            terminal::remark("To search a folder for copies of the vault's secrets, pass --scan DIR.");
        }
        match report.findings.len() {
            0 => Ok(()),
            found => Err(FailureKind::Failed.because(format!("found {}", show::count(found, "problem")))),
        }
    }

    fn ask_daemon(&self, context: &Context, report: &mut Report) -> Result<Config, Failure> {
        let (status, config) = (context.call(&Status {})?, context.call(&ShowSetup {})?.config);
        if let Some(problem) = status.activity.and_then(|activity| activity.audit_problem) {
            report.found(Check::Audit, format!("Calls are refused: {problem}."), "run `gaterook audit verify`");
        }
        for problem in context.call(&ExamineExport {})? {
            let fix =
                "mend the other end, or `[audit.export]` or `[metrics]`; the daemon keeps trying, and drops no record";
            report.found(Check::Export, format!("{problem}."), fix);
        }
        connections::check(report, &config, &context.call(&ExamineLogins {})?, status.is_shared);
        self.scan.iter().try_for_each(|folder| copies::check(report, context, folder))?;
        Ok(config)
    }
}
