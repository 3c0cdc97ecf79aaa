//! Mutual TLS, with the certificates that Go accepts as far as that is safe.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tonic::transport::{ClientTlsConfig, Endpoint, Identity};

use crate::SettingsError;
use crate::client::root_cause;

/// rustls passes these two refusals on only by their names.
const AUTHORITY_AS_SERVER: &str = "CaUsedAsEndEntity";
const VERSION_1: &str = "UnsupportedCertVersion";

pub(crate) fn secure(endpoint: Endpoint, cert: &Path, key: &Path, cacert: &Path) -> Result<Endpoint, SettingsError> {
    let verifier = Verifier::new(&read_pem("cacert", cacert, "CERTIFICATE")?)
        .map_err(|problem| SettingsError(format!("cacert {}: {problem}", cacert.display())))?;
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let identity = Identity::from_pem(read_pem("cert", cert, "CERTIFICATE")?, read_pem("key", key, "PRIVATE KEY")?);
    endpoint
        .tls_config_with_verifier(ClientTlsConfig::new().domain_name(host).identity(identity), Arc::new(verifier))
        .map_err(|error| SettingsError(format!("cert and key: {}", with_fix(root_cause(&error).to_string()))))
}

/// Adds what to do, if the problem is a certificate that Go would accept.
pub(crate) fn with_fix(problem: String) -> String {
    if problem.contains(VERSION_1) {
        format!(
            "{problem}: the certificate is of X.509 version 1; issue it again with an extension, as by giving \
             `openssl x509 -req` an -extfile with `basicConstraints=CA:FALSE`"
        )
    } else if problem.contains(AUTHORITY_AS_SERVER) {
        format!("{problem}: the server's certificate is an authority's; put that very certificate in cacert")
    } else {
        problem
    }
}

fn read_pem(setting: &str, path: &Path, kind: &str) -> Result<String, SettingsError> {
    let invalid = |problem| SettingsError(format!("{setting} {}: {problem}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| invalid(error.to_string()))?;
    if !text.contains(&format!("{kind}-----")) {
        return Err(invalid(format!("it holds no {kind} in PEM form")));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The usual checks, except that a server may present one of the trusted authorities' certificates as its own.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn new(pem: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let trusted = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let cryptography = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        Ok(Self { usual: WebPkiServerVerifier::builder_with_provider(roots.into(), cryptography).build()?, trusted })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, intermediates, name, ocsp, now) {
            // This refusal comes after the check of the dates, and before that of the name.
            Err(error) if error.to_string().contains(AUTHORITY_AS_SERVER) && self.trusted.contains(own) => {
                verify_server_name(&ParsedCertificate::try_from(own)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
