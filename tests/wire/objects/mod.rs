//! Object storage, against a mock of S3.

mod answers;
mod backups;
mod credentials;
mod ownership;
mod requests;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{MockS3, Seine, binary};

/// Enough rows for a segment with a file of its own.
const ROWS: &str = "SELECT i, i % 10 AS tens FROM generate_series(1, 20000) i";
const SUM: &str = "200010000";

/// A store, and a place for data folders that keep their segments in it.
struct Site {
    s3: MockS3,
    root: TempDir,
}

impl Site {
    fn new() -> Self {
        Self { s3: MockS3::start(), root: tempfile::tempdir().unwrap() }
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn variables(&self) -> Vec<(&str, &str)> {
        let own = [("SEINE_SEGMENT_STORE", "s3://test/seine"), ("SEINE_S3_TIMEOUT_SECONDS", "2")];
        [self.s3.variables(), own.to_vec()].concat()
    }

    fn start(&self, name: &str) -> Seine {
        fs::create_dir_all(self.folder(name)).unwrap();
        Seine::start_on(&self.folder(name), &self.variables())
    }

    fn refusal(&self, name: &str) -> String {
        refusal(&self.folder(name), &self.variables())
    }

    fn segments(&self) -> Vec<String> {
        self.s3.keys("/segments/")
    }
}

/// What a server prints as it refuses to start. `timeout` ends one that starts after all.
fn refusal(data: &Path, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new("timeout");
    command.arg("60").arg(binary()).args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data);
    let output = command.env_clear().envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{printed}");
    printed
}
