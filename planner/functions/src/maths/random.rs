//! Random numbers and uuids.

use rand::Rng;
use seine_types::{SeededRandom, bail};

use crate::{Effect, FunctionRegistry, State};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry
        .scalar("random", "-> float8", |call| {
            // Without a seed each thread has its own generator, so that parallel scans do not queue.
            if let Some(seeded) = call.context.host.seeded_random().lock().as_mut() {
                return call.map(|()| Ok(seeded.draw()));
            }
            let mut generator = rand::rng();
            call.map(|()| Ok(generator.random::<f64>()))
        })
        .volatile()
        .effect(Effect::Draws);
    registry
        .scalar(
            "setseed",
            "float8 -> void",
            kernel!(call, |seed: f64| {
                if !(-1.0..=1.0).contains(&seed) {
                    bail!(INVALID_PARAMETER_VALUE, "setseed parameter {seed} is out of allowed range [-1,1]");
                }
                *call.context.host.seeded_random().lock() = Some(SeededRandom::new(seed));
                Ok("")
            }),
        )
        .volatile()
        .effect(Effect::Changes(State::Seed));
    registry
        .scalar(
            "gen_random_uuid",
            "-> uuid",
            kernel!(|| {
                let mut bytes: [u8; 16] = rand::random();
                // Version 4, of the standard variant.
                (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
                Ok(bytes.to_vec())
            }),
        )
        .volatile();
}
