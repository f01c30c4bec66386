//! A build without the `distributed` feature says how to get it.

#![cfg(not(feature = "distributed"))]

use std::process::Command;

#[test]
fn each_use_of_distributed_mode_names_the_feature() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [&["worker"][..], &["scheduler"], &["serve", "--listen", "127.0.0.1:0"]] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_seine"));
        command.env_clear().env("SEINE_SCHEDULER", "127.0.0.1:1").current_dir(folder.path());
        let output = command.args(arguments).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{complaint}");
        assert!(complaint.contains("--features distributed"), "{complaint}");
    }
}
