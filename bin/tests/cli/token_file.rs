//! A token in a file that a variable names, which unlike the variable can change while the program runs.

use std::fs;

use tempfile::TempDir;

use crate::tidewater;

#[test]
fn a_variable_may_name_the_tokens_file_and_its_value_is_never_shown() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("token"), "two words\n").unwrap();
    let check = |variables: &[(&str, &str)]| {
        let flags = ["--cloud-provider=hetzner", "--nodes=0:1:cx33:fsn1:a", "--kubernetes=http://127.0.0.1:1"];
        let mut command = tidewater(&flags);
        command.current_dir(&folder).env("HCLOUD_IMAGE", "ubuntu-24.04").envs(variables.iter().copied());
        crate::error_of(&mut command)
    };
    assert!(check(&[("HCLOUD_TOKEN_FILE", "token")]).contains("the Hetzner token must be one word"));
    // Only the user data is lacking then.
    assert!(!check(&[("HCLOUD_TOKEN_FILE", "token"), ("HCLOUD_TOKEN", "hunter2")]).contains("Hetzner token"));
    let misplaced = check(&[("HCLOUD_TOKEN_FILE", "hunter2")]);
    assert!(
        misplaced.contains("HCLOUD_TOKEN_FILE names: cannot read it") && !misplaced.contains("hunter2"),
        "{misplaced}"
    );
}
