//! The generator behind `random()`, once `setseed` has fixed its sequence.

const FRACTION_BITS: u32 = 52;

/// The sequence that follows `setseed`. It is xoroshiro128**, seeded through SplitMix64, as in PostgreSQL.
#[derive(Debug)]
pub struct SeededRandom([u64; 2]);

impl SeededRandom {
    pub fn new(seed: f64) -> Self {
        let start = (((1u64 << FRACTION_BITS) - 1) as f64 * seed) as i64 as u64;
        Self([1, 2].map(|step: u64| {
            let mut bits = start.wrapping_add(step.wrapping_mul(0x9E37_79B9_7F4A_7C15));
            bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
            bits ^ bits >> 31
        }))
    }

    pub fn draw(&mut self) -> f64 {
        let first = self.0[0];
        let mixed = self.0[0] ^ self.0[1];
        self.0 = [first.rotate_left(24) ^ mixed ^ mixed << 16, mixed.rotate_left(37)];
        let bits = first.wrapping_mul(5).rotate_left(7).wrapping_mul(9);
        (bits >> (u64::BITS - FRACTION_BITS)) as f64 / (1u64 << FRACTION_BITS) as f64
    }
}
