//! Geohashes: the world is halved by longitude and latitude in turn, and five halvings make a letter.

use crate::error::bail;
use crate::{Bounds, Result};

const LETTERS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
const WORLD: Bounds = Bounds { min: [-180.0, -90.0], max: [180.0, 90.0] };
/// What a point gets, unless a length is asked for.
const POINT_LETTERS: usize = 20;
const MAX_LETTERS: usize = 1000;

/// The cell of a box's middle. Without a length, the least cell that the box lies strictly inside.
pub fn write(bounds: Bounds, length: Option<usize>) -> Result<String> {
    if !WORLD.contains(&bounds) {
        bail!(Argument, "a geohash needs degrees of longitude and latitude");
    } else if length.is_some_and(|length| length > MAX_LETTERS) {
        bail!(Limit, "a geohash may have at most {MAX_LETTERS} letters");
    }
    let length = length.or((bounds.min == bounds.max).then_some(POINT_LETTERS));
    let mut cell = WORLD;
    let mut hash = String::new();
    let mut letter = 0;
    for bit in 0..5 * length.unwrap_or(MAX_LETTERS) {
        let axis = bit % 2;
        let low = bounds.min[axis];
        let high = bounds.max[axis];
        let half = cell.min[axis].midpoint(cell.max[axis]);
        if length.is_none() && (low..=high).contains(&half) {
            break;
        }
        let is_upper = low + (high - low) / 2.0 >= half;
        *(if is_upper { &mut cell.min[axis] } else { &mut cell.max[axis] }) = half;
        letter = ((letter << 1) & 31) | usize::from(is_upper);
        hash.extend((bit % 5 == 4).then(|| char::from(LETTERS[letter])));
    }
    Ok(hash)
}
