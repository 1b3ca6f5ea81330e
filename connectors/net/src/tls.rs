use crate::Stream;
use gaterook_config::{Invalid, words};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::io;
use std::sync::{Arc, LazyLock};
use tokio_rustls::TlsConnector;

words! {
    /// As libpq names them, weakest first.
    TlsMode {
        Disable = "disable",
        /// Encrypt if the server can, and believe any certificate.
        Prefer = "prefer",
        /// Encrypt, and believe any certificate.
        Require = "require",
        /// The certificate must come from the given CA.
        VerifyCa = "verify-ca",
        /// It must also name the host.
        VerifyFull = "verify-full",
    }
}

pub struct Tls {
    pub mode: TlsMode,
    connector: TlsConnector,
}

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

impl Tls {
    /// With `ca`, only its certificates are trusted; without, the system's.
    pub fn new(mode: TlsMode, ca: Option<&str>) -> Result<Self, Invalid> {
        let mode = match (mode, ca) {
            // Someone who supplies a CA wants it checked. libpq does the same for `require`.
            (TlsMode::Prefer | TlsMode::Require, Some(_)) => TlsMode::VerifyCa,
            (TlsMode::VerifyCa, None) => {
                let why = "verify-ca needs your own CA, as anyone can get a certificate from a public one";
                return Err(Invalid(format!("{why}; add sslrootcert=FILE, or use verify-full")));
            }
            _ => mode,
        };
        let provider = aws_lc_rs::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { mode, own_roots: ca.map(roots).transpose()?, algorithms };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|cause| Invalid(cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Self { mode, connector: Arc::new(config).into() })
    }

    pub async fn handshake(&self, host: &str, stream: Stream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, stream).await?))
    }
}

fn roots(pem: &str) -> Result<RootCertStore, Invalid> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    // The text is stored in the clear and exported, so a key must not ride along.
    if roots.is_empty() || pem.contains("PRIVATE KEY") {
        return Err(Invalid::new("the CA must be PEM text with at least one certificate and no private key"));
    }
    Ok(roots)
}

/// rustls's own checks, as many of them as the mode asks for.
#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    own_roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= TlsMode::VerifyCa {
            let certificate = ParsedCertificate::try_from(certificate)?;
            let roots = self.own_roots.as_ref().unwrap_or_else(|| &SYSTEM_ROOTS);
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.mode == TlsMode::VerifyFull {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
