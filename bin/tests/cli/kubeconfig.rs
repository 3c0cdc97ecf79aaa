//! Kubeconfigs that kubectl takes. A listener on loopback stands for the API server or the proxy.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

use std::io::Read;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::tidewater;

const TLS_HANDSHAKE: &[u8] = &[0x16, 3];
const SOCKS5: &[u8] = &[5];
/// Only a proxy is ever told this name.
const BEHIND_A_PROXY: &str = "https://cluster.invalid";

/// What `check` first sends to the listener, whose address `setup` is given. `setup` returns the cluster and the user.
fn first_bytes(setup: impl FnOnce(&str, &mut Command) -> (Value, Value)) -> Vec<u8> {
    let (listener, file) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut command = tidewater(&["check", "--kubeconfig", file.path().to_str().unwrap()]);
    let (mut cluster, user) = setup(&listener.local_addr().unwrap().to_string(), &mut command);
    cluster["insecure-skip-tls-verify"] = json!(true);
    let config = json!({
        "current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}], "users": [{"name": "a", "user": user}],
    });
    std::fs::write(&file, config.to_string()).unwrap();

    let (mut program, began) = (command.stdout(Stdio::null()).spawn().unwrap(), Instant::now());
    listener.set_nonblocking(true).unwrap();
    let mut bytes = vec![0; 64];
    let length = loop {
        match listener.accept() {
            Ok((mut stream, _)) => break stream.set_nonblocking(false).and_then(|()| stream.read(&mut bytes)).unwrap(),
            Err(_) if program.try_wait().unwrap().is_some() || began.elapsed() > Duration::from_secs(60) => break 0,
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    program.kill().and_then(|()| program.wait()).unwrap();
    bytes[..length].to_vec()
}

#[test]
fn a_proxy_is_used_from_the_kubeconfig_or_the_environment() {
    for (scheme, greeting) in [("http", &b"CONNECT cluster.invalid:443"[..]), ("socks5", SOCKS5)] {
        let cluster = |address: &str| json!({"server": BEHIND_A_PROXY, "proxy-url": format!("{scheme}://{address}")});
        assert!(first_bytes(|address, _| (cluster(address), json!({}))).starts_with(greeting), "{scheme}");
    }
    let sent = first_bytes(|address, command| {
        command.env("HTTPS_PROXY", address);
        (json!({"server": BEHIND_A_PROXY}), json!({}))
    });
    assert!(sent.starts_with(b"CONNECT"));
}

#[test]
fn a_server_without_a_scheme_is_reached_and_on_loopback_past_the_environments_proxy() {
    let sent = first_bytes(|address, command| {
        command.env("HTTPS_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "elsewhere.invalid");
        (json!({"server": address}), json!({}))
    });
    assert!(sent.starts_with(TLS_HANDSHAKE));
}

#[test]
fn a_client_certificate_may_be_of_version_1() {
    let pem = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures/client-v1.pem");
    let user = json!({"client-certificate": pem, "client-key": pem});
    assert!(
        first_bytes(|address, _| (json!({"server": format!("https://{address}")}), user)).starts_with(TLS_HANDSHAKE)
    );
}
