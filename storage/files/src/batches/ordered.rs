//! An order-preserving parallel map.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::mpsc::sync_channel;

use seine_types::{Result, err};

/// Applies `work` in parallel to each input from `next`, and passes the results to `take` in order. `next`
/// and `take` run on the calling thread. At most `threads + 1` inputs are in flight, which bounds the memory.
pub(crate) fn in_order<Input: Send, Output: Send>(
    threads: usize,
    mut next: impl FnMut() -> Result<Option<Input>>,
    work: impl Fn(Input) -> Output + Sync,
    mut take: impl FnMut(Output) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let Some(first) = next()? else { return Ok(()) };
    // Waking another thread costs more than a small file takes to parse.
    let Some(second) = next()? else { return take(work(first)).map(drop) };
    let mut read_ahead = [first, second].into_iter();
    let mut next = || read_ahead.next().map_or_else(&mut next, |input| Ok(Some(input)));

    let charge = seine_types::meter::Charge::current();
    let work = &|input| charge.run(|| work(input));
    rayon::in_place_scope(|scope| {
        let mut results = VecDeque::new();
        let mut ended = false;
        loop {
            while !ended && results.len() <= threads {
                let Some(input) = next()? else {
                    ended = true;
                    break;
                };
                let (sender, receiver) = sync_channel(1);
                scope.spawn(move |_| _ = sender.send(work(input)));
                results.push_back(receiver);
            }
            let Some(result) = results.pop_front() else { return Ok(()) };
            if take(result.recv().map_err(|_| err!(INTERNAL_ERROR, "a COPY task failed"))?)?.is_break() {
                return Ok(());
            }
        }
    })
}
