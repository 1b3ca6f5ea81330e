//! The pages that a person sees. They load nothing, take no input, and run only the one script here.

use super::POLL;
use super::consent::Asker;
use crate::public::nonce;
use crate::public::web::Refusal;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use gaterook_api::CallId;
use gaterook_api::show::one_line;
use gaterook_config::Name;

const STYLE: &str = include_str!("page.css");

/// Others' words as text, with invisible and reordering characters spelt out.
fn text(words: &str) -> String {
    let escape = |c: char| if "<>&\"'".contains(c) { format!("&#{};", u32::from(c)) } else { c.into() };
    one_line(words, 400).chars().map(escape).collect()
}

pub(super) fn consent(id: CallId, code: &str, ask: &Asker, endpoint: &Name) -> Response {
    let (app, returns_to, (first, second)) = (text(&ask.app), text(&ask.returns_to), code.split_at(4));
    let source =
        ask.publisher.as_ref().map_or("Its own words, unverified".into(), |host| format!("As {} says", text(host)));
    let body = format!(
        r#"<h1>An app asks to use <b>{endpoint}</b></h1>
<dl>
<dt>App</dt><dd><bdi id="app">{app}</bdi><small>{source}</small></dd>
<dt>Access goes to</dt><dd id="destination">{returns_to}</dd>
<dt>Sign-in</dt><dd><code id="id">{id}</code></dd>
</dl>
<p>To let it in, find this sign-in in Gaterook’s approval queue and enter:</p>
<p id="code">{first}-{second}</p>
<p class="waiting" role="status">Waiting for you. This page goes on by itself.</p>
<footer>If someone sent you this link, close it. Whoever began the sign-in gets the access.</footer>
<noscript><meta http-equiv="refresh" content="5"></noscript>"#
    );
    // A proxy's 5xx or a lost link is waited out. Any other change is for the page itself to tell.
    let script = format!(
        "const poll = async () => {{
  const status = await fetch('{POLL}' + location.search).then((answer) => answer.status, () => 500);
  status === 204 || status >= 500 ? setTimeout(poll, 1000) : location.reload();
}};
poll();"
    );
    page(StatusCode::OK, &body, &script)
}

pub fn refused(Refusal { status, why, .. }: Refusal) -> Response {
    let body = format!(
        r#"<h1>This sign-in cannot go on</h1><p id="why">{}.</p><footer>Close this page, and start again from the app.</footer>"#,
        text(&why)
    );
    page(status, &body, "")
}

fn page(status: StatusCode, body: &str, script: &str) -> Response {
    let nonce = nonce();
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let html = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sign in · Gaterook</title>
<style nonce="{nonce}">{STYLE}</style>
<main>
<header><svg viewBox="0 0 16 16" aria-hidden="true"><path d="M2 1h3v2h1.5V1h3v2H11V1h3v4l-2 2v5l2 1v2h-4v-4a2 2 0 0 0-4 0v4H2v-2l2-1V7L2 5z"/></svg>Gaterook</header>
{body}
</main>
<script nonce="{nonce}">{script}</script>
</html>"#
    );
    (status, [(header::CONTENT_SECURITY_POLICY, policy)], Html(html)).into_response()
}
