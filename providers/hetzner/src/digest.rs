//! The digest of a server's user data, which it bears as a label: `v1-<cluster's salt>-<server's salt>-<digest>`.
//!
//! User data holds join tokens, and whoever can read the labels could test guesses against a plain hash. So it is first
//! stretched under a salt of the cluster's, which makes each guess slow and of no use for another cluster. A salt of
//! the server's then hides which servers have the same. The API token is no key to it, since it must be free to change.
//!
//! Servers outlive releases, so **what `v1` means must never change**. Another method needs another version, and has
//! to go on checking this one.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use secrecy::{ExposeSecret, SecretString};
use tidewater_provider::Drift;
use tokio::sync::Mutex;

const VERSION: &str = "v1";
/// Paid once a pool by each process.
const ROUNDS: NonZeroU32 = NonZeroU32::new(50_000).expect("it is not zero");
const BYTES_A_PART: usize = 8;

/// Makes and checks the labels. A pool's user data is fixed for as long as this lives.
#[derive(Default)]
pub struct Digests {
    /// The stretched user data, by pool and cluster's salt.
    keys: Mutex<BTreeMap<(String, String), hmac::Key>>,
}

impl Digests {
    /// The label's value for a new server. A repeated order gets the same.
    pub async fn label(&self, pool: &str, user_data: &str, cluster: &str, server: &str) -> Option<String> {
        let [cluster_salt, server_salt] =
            [cluster, server].map(|name| part(digest::digest(&digest::SHA256, name.as_bytes()).as_ref()));
        let digest = self.digest(pool, user_data, &cluster_salt, &server_salt).await?;
        Some(format!("{VERSION}-{cluster_salt}-{server_salt}-{digest}"))
    }

    /// Whether a label was made of this user data. It holds its own salts, so a server may have been renamed since.
    pub async fn compare(&self, pool: &str, user_data: &str, label: &str) -> Drift {
        let parts: Vec<_> = label.split('-').collect();
        let is_part = |text: &&str| text.len() == 2 * BYTES_A_PART && text.bytes().all(|it| it.is_ascii_hexdigit());
        if let [VERSION, cluster_salt, server_salt, stored] = parts[..]
            && parts[1..].iter().all(is_part)
            && let Some(digest) = self.digest(pool, user_data, cluster_salt, server_salt).await
        {
            return Drift::unless(digest == stored, || "its user data is not its pool's".to_owned());
        }
        Drift::Unknown
    }

    /// `None` only while the runtime shuts down.
    async fn digest(&self, pool: &str, user_data: &str, cluster_salt: &str, server_salt: &str) -> Option<String> {
        let (mut keys, place) = (self.keys.lock().await, (pool.to_owned(), cluster_salt.to_owned()));
        if !keys.contains_key(&place) {
            let (user_data, salt) = (SecretString::from(user_data), cluster_salt.to_owned());
            keys.insert(place.clone(), tokio::task::spawn_blocking(move || stretch(&user_data, &salt)).await.ok()?);
        }
        Some(part(hmac::sign(keys.get(&place)?, server_salt.as_bytes()).as_ref()))
    }
}

fn stretch(user_data: &SecretString, salt: &str) -> hmac::Key {
    let mut key = [0; digest::SHA256_OUTPUT_LEN];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt.as_bytes(), user_data.expose_secret().as_bytes(), &mut key);
    hmac::Key::new(hmac::HMAC_SHA256, &key)
}

fn part(hash: &[u8]) -> String {
    hash.iter().take(BYTES_A_PART).map(|byte| format!("{byte:02x}")).collect()
}
