use crate::Stream;
use gaterook_config::{Invalid, words};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};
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
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
}

/// A client's certificate and its key, in PEM.
pub struct Identity<'a> {
    pub certificate: &'a str,
    pub key: &'a str,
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
        let given: Vec<_> = CertificateDer::pem_slice_iter(ca.unwrap_or_default().as_bytes()).flatten().collect();
        let verifier = Verifier { mode, own_roots: ca.map(|pem| roots(pem, &given)).transpose()?, given, algorithms };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|cause| Invalid(cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Self { mode, builder })
    }

    pub fn config(&self, identity: Option<Identity<'_>>) -> io::Result<ClientConfig> {
        Ok(match identity {
            None => self.builder.clone().with_no_client_auth(),
            Some(identity) => self.builder.clone().with_client_cert_resolver(Arc::new(identity.load()?)),
        })
    }
}

pub async fn handshake(config: ClientConfig, host: &str, stream: Stream) -> io::Result<Stream> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(
        TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await
            .map_err(|error| in_plain_words(&error).map_or(error, io::Error::other))?,
    ))
}

impl Identity<'_> {
    fn load(&self) -> io::Result<SingleCertAndKey> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok();
        let key = key.and_then(|key| aws_lc_rs::sign::any_supported_type(&key).ok()).filter(|_| !chain.is_empty());
        let key = key.ok_or_else(|| {
            io::Error::other("the client's certificate and key must be PEM, and the key not encrypted")
        })?;
        Ok(CertifiedKey::new(chain, key).into())
    }
}

/// What went wrong, and what the operator can do about it.
pub(crate) fn in_plain_words(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    use CertificateError::*;
    if let Some(wrapper) = error.downcast_ref::<io::Error>() {
        return in_plain_words(wrapper.get_ref()?);
    }
    let Some(rustls::Error::InvalidCertificate(fault)) = error.downcast_ref() else { return None };
    let why = match fault {
        UnknownIssuer | BadSignature => {
            "is not from a CA that is trusted here; give its CA with sslrootcert=FILE".into()
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "does not have this host among its alternative names; use a name that it has, or sslmode=verify-ca".into()
        }
        Expired | ExpiredContext { .. } => "has expired".into(),
        other => {
            format!("cannot be checked ({other}); to trust just this one, pass sslrootcert=FILE and sslmode=verify-ca")
        }
    };
    Some(format!("the server's certificate {why}"))
}

/// Read as a root's would be, since many databases still have X.509 version 1 certificates.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(webpki::spki_for_anchor(&anchor))
}

fn roots(pem: &str, certificates: &[CertificateDer<'static>]) -> Result<RootCertStore, Invalid> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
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
    given: Vec<CertificateDer<'static>>,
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
        let parsed = || ParsedCertificate::try_from(certificate);
        // A self-signed certificate is its own CA, which the check of a chain would not allow.
        if self.mode >= TlsMode::VerifyCa && !self.given.contains(certificate) {
            let roots = self.own_roots.as_ref().unwrap_or_else(|| &SYSTEM_ROOTS);
            verify_server_cert_signed_by_trust_anchor(&parsed()?, roots, intermediates, now, self.algorithms.all)?;
        }
        if self.mode == TlsMode::VerifyFull {
            verify_server_name(&parsed()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let offered = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = offered.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
