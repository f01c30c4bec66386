//! Random numbers and uuids.

use rand::Rng;
use seine_storage::bail;

use crate::functions::{Effect, State, Table};

const FRACTION_BITS: u32 = 52;

/// The sequence that follows `setseed`. It is xoroshiro128**, seeded through SplitMix64, as in PostgreSQL.
#[derive(Debug)]
pub(crate) struct SeededRandom([u64; 2]);

impl SeededRandom {
    fn new(seed: f64) -> Self {
        let start = (((1u64 << FRACTION_BITS) - 1) as f64 * seed) as i64 as u64;
        Self([1, 2].map(|step: u64| {
            let mut bits = start.wrapping_add(step.wrapping_mul(0x9E37_79B9_7F4A_7C15));
            bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
            bits ^ bits >> 31
        }))
    }

    fn draw(&mut self) -> f64 {
        let (first, mixed) = (self.0[0], self.0[0] ^ self.0[1]);
        self.0 = [first.rotate_left(24) ^ mixed ^ mixed << 16, mixed.rotate_left(37)];
        let bits = first.wrapping_mul(5).rotate_left(7).wrapping_mul(9);
        (bits >> (u64::BITS - FRACTION_BITS)) as f64 / (1u64 << FRACTION_BITS) as f64
    }
}

pub(super) fn declare(table: &mut Table) {
    table
        .scalar("random", "-> float8", |call| {
            // Without a seed each thread has its own generator, so that parallel scans do not queue.
            if let Some(seeded) = call.env.backend.seeded.lock().as_mut() {
                return call.map_rows(|_| Ok(seeded.draw()));
            }
            let mut generator = rand::rng();
            call.map_rows(|_| Ok(generator.random::<f64>()))
        })
        .volatile()
        .effect(Effect::Draws);
    table
        .scalar("setseed", "float8 -> void", |call| {
            call.map1(|seed: f64| {
                if !(-1.0..=1.0).contains(&seed) {
                    bail!(INVALID_PARAMETER_VALUE, "setseed parameter {seed} is out of allowed range [-1,1]");
                }
                *call.env.backend.seeded.lock() = Some(SeededRandom::new(seed));
                Ok("")
            })
        })
        .volatile()
        .effect(Effect::Changes(State::Seed));
    table
        .scalar("gen_random_uuid", "-> uuid", |call| {
            call.map_rows(|_| {
                let mut bytes: [u8; 16] = rand::random();
                // Version 4, of the standard variant.
                (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
                Ok(bytes.to_vec())
            })
        })
        .volatile();
}
