//! What must hold of each decoder, whatever its input. The seeded tests and `fuzz/` share these.
//!
//! No input may cause a panic or an internal error, and what is accepted must survive being written
//! and read again.

pub mod catalog;
pub mod copy;
pub mod index;
mod sandbox;
pub mod values;

use sandbox::Sandbox;
use seine_types::{Error, SqlState};
use tempfile::TempDir;

pub trait Target {
    /// Valid inputs, for mutation to start from.
    fn samples(&mut self) -> Vec<Vec<u8>>;
    /// Tells whether the input was accepted. Panics if a property fails.
    fn check(&mut self, input: &[u8]) -> bool;
}

/// A session on a new data folder, which lasts as long as the `TempDir`.
fn sandbox(setup: &str) -> (Sandbox, TempDir) {
    let folder = TempDir::new().unwrap();
    let mut sandbox = Sandbox::open(folder.path()).unwrap();
    sandbox.run(setup, &[]).unwrap();
    (sandbox, folder)
}

/// The user's input is at fault, so the error must not blame the server or its files.
fn refused(error: &Error) -> bool {
    assert!(![SqlState::INTERNAL_ERROR, SqlState::DATA_CORRUPTED].contains(&error.state()), "{error}");
    false
}
