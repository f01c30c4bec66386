//! `hashtext`, which people use to draw repeatable samples and to name advisory locks. It is Bob
//! Jenkins's lookup3 hash, seeded so that it gives PostgreSQL's values on a little-endian machine.

use crate::FunctionRegistry;

const SEED: u32 = 0x9e37_79b9 + 3_923_095;
/// The state is three words, and takes in this many bytes at a time.
const BLOCK_BYTES: usize = 12;
const MIX_ROTATIONS: [u32; 6] = [4, 6, 8, 16, 19, 4];
const FINAL_ROTATIONS: [u32; 7] = [14, 11, 25, 16, 4, 14, 24];

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.scalar("hashtext", "text -> int4", kernel!(|text: &str| Ok(lookup3(text.as_bytes()) as i32)));
}

fn lookup3(bytes: &[u8]) -> u32 {
    let mut state = [SEED.wrapping_add(bytes.len() as u32); 3];
    let (blocks, tail) = bytes.as_chunks::<BLOCK_BYTES>();
    for block in blocks {
        absorb(&mut state, block);
        for (round, rotation) in MIX_ROTATIONS.into_iter().enumerate() {
            let [this, next, last] = [round, round + 1, round + 2].map(|word| word % 3);
            state[this] = state[this].wrapping_sub(state[last]) ^ state[last].rotate_left(rotation);
            state[last] = state[last].wrapping_add(state[next]);
        }
    }
    // The tail skips the lowest byte of the third word.
    let mut block = [0; BLOCK_BYTES];
    block[..tail.len()].copy_from_slice(tail);
    block[8..].rotate_right(1);
    absorb(&mut state, &block);
    for (round, rotation) in FINAL_ROTATIONS.into_iter().enumerate() {
        let this = (round + 2) % 3;
        let last = state[(round + 1) % 3];
        state[this] = (state[this] ^ last).wrapping_sub(last.rotate_left(rotation));
    }
    state[2]
}

fn absorb(state: &mut [u32; 3], block: &[u8; BLOCK_BYTES]) {
    for (word, bytes) in state.iter_mut().zip(block.as_chunks::<4>().0) {
        *word = word.wrapping_add(u32::from_le_bytes(*bytes));
    }
}
