//! Where a worker keeps its tasks' output. Ballista makes a folder in it for each job.

use std::io;
use std::path::{Path, PathBuf};

pub(super) struct ShuffleFolder(PathBuf);

impl ShuffleFolder {
    pub(super) fn inside(scratch: &Path) -> Self {
        Self(scratch.join("shuffle"))
    }

    pub(super) fn jobs(&self) -> String {
        self.0.to_string_lossy().into_owned()
    }

    pub(super) async fn forget(&self, job: &str) {
        remove(&self.0.join(job)).await;
    }

    pub(super) async fn clear(&self) {
        remove(&self.0).await;
    }
}

async fn remove(folder: &Path) {
    match tokio::fs::remove_dir_all(folder).await {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("could not remove {}: {cause}", folder.display());
        }
        _ => {}
    }
}
