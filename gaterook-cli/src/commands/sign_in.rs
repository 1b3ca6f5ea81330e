//! The approval queue's other kind of entry: an app that asks to sign in through a tunnel.

use super::approval::deny;
use crate::context::Context;
use crate::{Done, terminal};
use gaterook_api::remote::SignInView;
use gaterook_api::routes::{Consent, ListSignIns};
use gaterook_api::show::{self, remote};
use gaterook_api::{CallId, Failure, FailureKind};
use gaterook_config::Name;

pub fn look_up(context: &Context, id: CallId) -> Result<Option<SignInView>, Failure> {
    Ok(context.call(&ListSignIns {})?.into_iter().find(|asking| asking.id == id))
}

pub fn row(asking: &SignInView) -> [String; 6] {
    let state = format!("pending, expires {}", show::until(asking.expires_at));
    [asking.id.to_string(), state, asking.client.to_string(), "-".into(), "sign-in".into(), remote::action(asking)]
}

/// `--yes` is no answer here: the code is what shows that the operator is at that page.
pub fn approve(context: &Context, asking: &SignInView, code: Option<String>, name: Option<Name>) -> Done {
    terminal::remark(remote::sign_in(asking));
    let code = code.map_or_else(|| terminal::ask("The code on its page: "), |code| Ok(Some(code)))?;
    let code = code.ok_or_else(|| FailureKind::Usage.because("there is no terminal to ask on; pass --code"))?;
    consent(context, Consent { id: asking.id, code, name })
}

fn consent(context: &Context, consent: Consent) -> Done {
    context.print(&context.call(&consent)?, remote::admitted)
}

/// For `approval watch`. False if the question was put off because `is_interrupted`.
pub fn review(context: &Context, asking: &SignInView, is_interrupted: impl Fn() -> bool) -> Result<bool, Failure> {
    let id = asking.id;
    gaterook_tui::alert(&remote::headline(asking));
    context.print(asking, |asking| format!("\n{}", remote::sign_in(asking)))?;
    if context.options.json {
        return Ok(true);
    }
    loop {
        let moot = || match look_up(context, id) {
            Ok(None) => Some(("That sign-in no longer waits.", true)),
            _ => is_interrupted().then_some(("A request has come, and goes first.", false)),
        };
        let answer = match terminal::ask_unless("The code on its page, or [d]eny, [s]kip: ", moot)? {
            Ok(answer) => answer.unwrap_or_else(|| "s".into()),
            Err((why, is_done)) => {
                terminal::remark(why);
                return Ok(is_done);
            }
        };
        let done = match answer.to_lowercase().as_str() {
            "" => continue,
            "s" | "skip" => Ok(()),
            "d" | "deny" | "n" | "no" => deny(context, id, None),
            _ => consent(context, Consent { id, code: answer, name: None }),
        };
        // A code that was mistyped is asked for again.
        if !done.inspect_err(|failure| terminal::remark(failure)).is_err_and(|it| it.kind == FailureKind::Refused) {
            return Ok(true);
        }
    }
}
