//! The app's part: trade a code or a refresh token for tokens, or give them up.

use crate::public::site::Site;
use crate::public::web::{Form, Refusal};
use crate::setup::remote::{Declined, TOKEN_LIFE, Tokens, Voucher};
use axum::Json;
use axum::response::{IntoResponse, Response};
use data_encoding::BASE64URL_NOPAD;
use ring::digest::{SHA256, digest};
use serde_json::json;

/// RFC 7636.
fn challenge_of(verifier: &str) -> Result<String, Refusal> {
    let is_unreserved = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
    match (43..=128).contains(&verifier.len()) && verifier.chars().all(is_unreserved) {
        true => Ok(BASE64URL_NOPAD.encode(digest(&SHA256, verifier.as_bytes()).as_ref())),
        false => Err(Refusal::bad("invalid_request", "a code_verifier is 43 to 128 letters, digits and any of -._~")),
    }
}

impl Site {
    pub(in crate::public) async fn token(&self, form: &Form) -> Result<Response, Refusal> {
        self.check_resource(form)?;
        let challenge;
        let voucher = match form.need("grant_type")? {
            "authorization_code" => {
                challenge = challenge_of(form.need("code_verifier")?)?;
                Voucher::Code {
                    code: form.need("code")?,
                    challenge: &challenge,
                    redirect_uri: form.get("redirect_uri"),
                }
            }
            "refresh_token" => Voucher::Refresh(form.need("refresh_token")?),
            _ => return Err(Refusal::bad("unsupported_grant_type", "use authorization_code or refresh_token")),
        };
        let redeemed = self.daemon.setup.redeem(&self.resource, form.need("client_id")?, voucher).await;
        let Tokens { access, refresh } = redeemed.map_err(|declined| match declined {
            Declined::Unknown => Refusal::bad(
                "invalid_grant",
                "it is unknown, expired or revoked, or does not go with this client_id, redirect_uri or code_verifier",
            ),
            Declined::Replayed => Refusal::bad("invalid_grant", "it was spent before, so its sign-in is now revoked"),
            Declined::Underway => Refusal::busy("another request is spending this refresh token; use its answer"),
            Declined::TooOften => Refusal::busy("this sign-in has too many tokens that are still good"),
            Declined::Failed(failure) => Refusal::failed(failure),
        })?;
        let life = TOKEN_LIFE.as_secs();
        let tokens =
            json!({"access_token": access, "token_type": "Bearer", "expires_in": life, "refresh_token": refresh});
        Ok(Json(tokens).into_response())
    }

    /// RFC 7009, by which an unknown token is no error.
    pub(in crate::public) async fn revoke(&self, form: &Form) -> Result<Response, Refusal> {
        if !self.daemon.setup.sign_out(&self.resource, form.need("token")?).await.map_err(Refusal::failed)? {
            self.failures.spend()?;
        }
        Ok(().into_response())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_challenge_is_that_of_the_example_in_rfc_7636() {
        let challenge = super::challenge_of("dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk").ok();
        assert_eq!(challenge.as_deref(), Some("E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"));
    }
}
