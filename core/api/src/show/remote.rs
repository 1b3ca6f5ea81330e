//! Tunnels and sign-ins.

use super::{env, list, one_line, until};
use crate::ClientView;
use crate::remote::{SignInView, TunnelView};

pub const CAUTION: &str = "Anyone who knows the address can ask. Enter only a code from a sign-in that you began.";

/// An app's name for itself, marked off as its own words.
pub fn app(name: &str) -> String {
    format!("“{}”", one_line(name, 60).replace(['“', '”'], "\""))
}

/// It holds only names that the operator chose.
pub fn headline(asking: &SignInView) -> String {
    format!("Gaterook: an app asks to sign in to {} ({})", asking.endpoint, env(asking.env))
}

pub fn action(asking: &SignInView) -> String {
    format!("sign in to {} for {}", asking.endpoint, asking.returns_to)
}

pub fn facts(asking: &SignInView) -> Vec<(&'static str, String)> {
    let SignInView { endpoint, connections, publisher, returns_to, client, .. } = asking;
    let source = publisher.as_ref().map_or("its own words, unverified".into(), |host| format!("as {host} says"));
    vec![
        ("App", format!("{} ({source})", app(&asking.app))),
        ("Goes to", returns_to.clone()),
        ("Reaches", format!("endpoint {endpoint} ({}): {}", env(asking.env), list(connections))),
        ("Client", client.to_string()),
    ]
}

pub fn sign_in(asking: &SignInView) -> String {
    let facts: String = facts(asking).iter().map(|(name, fact)| format!("  {name:<9}{fact}\n")).collect();
    format!("Sign-in {} (pending, expires {})\n{facts}{CAUTION}", asking.id, until(asking.expires_at))
}

pub fn admitted(ClientView { name, .. }: &ClientView) -> String {
    format!("It is let in as client `{name}`, and its page goes on by itself.")
}

pub fn tunnel(tunnel: &TunnelView) -> String {
    let TunnelView { endpoint, carrier, listener, url, problem, clients, signed_out, .. } = tunnel;
    let mut lines = vec![format!("The tunnel to {endpoint} is {}", if url.is_some() { "up" } else { "DOWN" })];
    lines.extend(url.iter().map(|url| format!("  URL      {url}")));
    lines.push(format!("  Through  {carrier}, to {listener}"));
    lines.push(format!("  Clients  {}", list(clients)));
    if !signed_out.is_empty() {
        lines.push(format!("  Revoked  {}, as the address changed", list(signed_out)));
    }
    lines.extend(problem.iter().map(|problem| format!("  Problem  {problem}")));
    lines.join("\n")
}
