//! Runs the decoders' property checks under libFuzzer.

#[path = "../../../server/tests/decoders/targets/mod.rs"]
pub mod targets;

use std::cell::RefCell;
use std::path::PathBuf;
use std::{env, fs};

use targets::Target;

thread_local! {
    /// libFuzzer calls from one thread.
    static TARGET: RefCell<Option<Box<dyn Target>>> = const { RefCell::new(None) };
}

/// Sets the target up, and puts its valid samples in the corpus, which libFuzzer reads next.
pub fn start(mut target: impl Target + 'static) {
    if let Some(corpus) = env::args_os().skip(1).map(PathBuf::from).find(|path| path.is_dir()) {
        for (number, sample) in target.samples().iter().enumerate() {
            fs::write(corpus.join(format!("sample-{number}")), sample).expect("the corpus is writable");
        }
    }
    TARGET.set(Some(Box::new(target)));
}

pub fn check(input: &[u8]) {
    TARGET.with_borrow_mut(|target| target.as_mut().expect("the target was started").check(input));
}

#[macro_export]
macro_rules! fuzz {
    ($target:expr) => {
        libfuzzer_sys::fuzz_target!(init: $crate::start($target), |input: &[u8]| $crate::check(input));
    };
}
