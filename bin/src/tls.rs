//! The process's TLS provider.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, KeyProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

/// Installs aws-lc, made to take X.509 v1 client certificates, unless the process has a provider already.
///
/// `openssl x509 -req` makes those, and Go's clients and the API server take them. rustls parses our own certificate
/// only to compare it with the key, and knows only v3. It skips that for a key that does not show its public half, and
/// a mismatch then shows in the handshake. Servers' certificates are verified as ever.
pub fn install() {
    let _ = CryptoProvider { key_provider: &Keys, ..aws_lc_rs::default_provider() }.install_default();
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(PrivateHalf(aws_lc_rs::default_provider().key_provider.load_private_key(key)?)))
    }
}

#[derive(Debug)]
struct PrivateHalf(Arc<dyn SigningKey>);

impl SigningKey for PrivateHalf {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
