use crate::context::Context;
use crate::{Done, gaterookd, show, terminal};
use gaterook_api::audit::Verification;
use gaterook_api::routes::{Acknowledge, AuditKey, ListAudit, ShowAudit, VerifyAudit};
use gaterook_api::{Failure, FailureKind};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the latest records, oldest first
    List {
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        limit: u32,
        /// Only records before this number
        #[arg(long, value_name = "NUMBER")]
        before: Option<u64>,
    },
    /// Show one call's whole story
    Show {
        /// A call's id, or a record's number
        id: AuditKey,
    },
    /// Check every record and the signed head. This works with no daemon too
    Verify,
    /// Accept the damage that `verify` found, so that calls run again
    Acknowledge,
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::List { limit, before } => {
                let mut records = context.call(&ListAudit { limit, before })?;
                records.reverse();
                context.print(&records, |records| show::records(records))
            }
            Self::Show { id } => context.print(context.call(&ShowAudit { of: id })?.as_slice(), show::story),
            Self::Verify => match context.call(&VerifyAudit {}) {
                Err(Failure { kind: FailureKind::NotRunning | FailureKind::Locked, .. })
                    if context.home.store().exists() =>
                {
                    report(
                        context,
                        &gaterookd::task(&context.home, &["verify".as_ref()], Some(&context.passphrase()?))?,
                    )
                }
                verification => report(context, &verification?),
            },
            Self::Acknowledge => {
                let verification = context.call(&VerifyAudit {})?;
                if !verification.ok {
                    terminal::remark(show::verification(&verification));
                    context.confirm("Accept this, and let calls run again?")?;
                }
                report(context, &context.call(&Acknowledge { findings: verification.findings })?)
            }
        }
    }
}

fn report(context: &Context, verification: &Verification) -> Done {
    context.print(verification, show::verification)?;
    match verification.ok {
        true => Ok(()),
        false => Err(FailureKind::Failed.because("calls are refused until `gaterook audit acknowledge`")),
    }
}
