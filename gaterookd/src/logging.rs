//! Logs go to stderr, masked like everything else that leaves the daemon.

use gaterook_core::Masker;
use parking_lot::RwLock;
use std::io::{self, IsTerminal, Write};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

static MASKER: RwLock<Option<Masker>> = RwLock::new(None);

pub fn start() {
    let wanted = EnvFilter::builder().with_default_directive(tracing::Level::INFO.into());
    // Libraries log whole messages, results included, in forms that masking might not know. No setting lets them.
    let own = filter_fn(|event| event.target().starts_with("gaterook"));
    let format = tracing_subscriber::fmt::layer().with_target(false).with_ansi(io::stderr().is_terminal());
    let layer = format.with_writer(|| MaskedStderr);
    tracing_subscriber::registry()
        .with(wanted.with_env_var("GATEROOK_LOG").from_env_lossy())
        .with(own)
        .with(layer)
        .init();
}

pub fn mask_with(masker: Masker) {
    *MASKER.write() = Some(masker);
}

/// Each write is one whole event, so nothing is split across two.
struct MaskedStderr;

impl Write for MaskedStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let masked = MASKER.read().as_ref().map(|masker| masker.text(&text).into_owned());
        // A closed stderr is no reason to stop serving.
        let _ = io::stderr().write_all(masked.as_deref().unwrap_or(&text).as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
