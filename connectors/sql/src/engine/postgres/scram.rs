//! A password as the server stores it (RFC 5802), so that the password itself is in none of the server's logs.

use data_encoding::BASE64;
use ring::{digest, hmac, pbkdf2};
use std::num::NonZero;

const ROUNDS: NonZero<u32> = NonZero::new(4096).expect("it is not zero");

/// For ASCII, which needs no preparation.
pub fn verifier(password: &str) -> String {
    let (salt, mut salted) = (gaterook_core::random::<16>(), [0; 32]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, &salt, password.as_bytes(), &mut salted);
    let key = |label: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), label.as_bytes());
    let (stored, server) = (digest::digest(&digest::SHA256, key("Client Key").as_ref()), key("Server Key"));
    let [salt, stored, server] = [&salt[..], stored.as_ref(), server.as_ref()].map(|bytes| BASE64.encode(bytes));
    format!("SCRAM-SHA-256${ROUNDS}:{salt}${stored}:{server}")
}
