//! Runs the program as a user does, with no cluster.

mod demo;
mod flags;
mod fuzz;
mod kubeconfig;
mod manual;
mod plan;
mod settings_file;
mod simulate;
mod token_file;

use std::process::Command;

/// The program with these arguments. Its environment names no cluster and no token, and only clouds on loopback.
fn tidewater(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidewater"));
    command.args(arguments).env_clear().envs([
        ("HCLOUD_ENDPOINT", "http://127.0.0.1:1/v1"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("AWS_REGION", "eu-central-1"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    command
}

/// Standard output of a command that must succeed.
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Standard error of a command that must fail, and not by a panic.
fn error_of(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    let error = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?} ended with {}: {error}", output.status);
    error
}
