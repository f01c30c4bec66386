//! The demo's data, the same on every run: visits that ads brought to a shop, and points in a sea.

use std::array;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub(super) const ADS_COLUMNS: &str =
    "day date, campaign text, landing_page text, clicks int, spend numeric(8,2)";
pub(super) const FISH_COLUMNS: &str = "id int, x float8, y float8, z float8, species text";
pub(super) const WATER_COLUMNS: &str = "id int, x float8, y float8, z float8, celsius float8";

/// Each is about twice as common as the next.
const CAMPAIGNS: [&str; 8] =
    ["search", "social", "display", "email", "video", "affiliate", "podcast", "print"];
const SPECIES: [&str; 4] = ["herring", "mackerel", "cod", "haddock"];
const ADS_PER_PAGE: u64 = 100;
/// In metres: east, north and down.
const SEA: [f64; 3] = [100_000.0, 100_000.0, 2_000.0];
const CLUMPS: usize = 40;
/// The share of points that are in no clump.
const STRAY_SHARE: f64 = 0.05;

pub(super) struct Sizes {
    pub(super) past_ads: u64,
    pub(super) recent_ads: u64,
    pub(super) fish: u64,
    pub(super) water: u64,
}

impl Sizes {
    pub(super) fn at(scale: f64) -> Self {
        let rows = |full: f64| (full * scale).ceil() as u64;
        Self { past_ads: rows(5e6), recent_ads: rows(5e5), fish: rows(1e5), water: rows(4e6) }
    }
}

fn write_number(number: impl itoa::Integer, line: &mut Vec<u8>) {
    line.extend(itoa::Buffer::new().format(number).bytes());
}

fn write_two_digits(number: u64, line: &mut Vec<u8>) {
    line.extend([b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]);
}

/// A comma, and the number to two places.
fn write_field(number: f64, line: &mut Vec<u8>) {
    let hundredths = (number.abs() * 100.0) as u64;
    line.extend(if number < 0.0 { ",-" } else { "," }.bytes());
    write_number(hundredths / 100, line);
    line.push(b'.');
    write_two_digits(hundredths % 100, line);
}

/// A year of ads, in no order, so that no block's bounds rule it out.
pub(super) fn ads(year: u64, sizes: &Sizes) -> impl FnMut(u64, &mut Vec<u8>) {
    let mut random = SmallRng::seed_from_u64(year);
    let pages = sizes.past_ads.div_ceil(ADS_PER_PAGE);
    move |_, line| {
        write_number(year, line);
        for last in [12, 28] {
            line.push(b'-');
            write_two_digits(random.random_range(1..=last), line);
        }
        line.push(b',');
        line.extend(CAMPAIGNS[random.random::<u32>().trailing_zeros() as usize % CAMPAIGNS.len()].bytes());
        line.extend(b",https://shop.example/item/");
        write_number(random.random_range(1..=pages), line);
        let clicks = (random.random::<f64>().powi(4) * 200.0) as u32;
        line.push(b',');
        write_number(clicks, line);
        write_field(f64::from(clicks) * random.random_range(0.1..0.9), line);
        line.push(b'\n');
    }
}

/// Points in clumps of very different sizes. `write_rest` adds the last field, given the depth.
fn points(seed: u64, write_rest: fn(f64, &mut SmallRng, &mut Vec<u8>)) -> impl FnMut(u64, &mut Vec<u8>) {
    let mut random = SmallRng::seed_from_u64(seed);
    let clumps: [([f64; 3], f64); CLUMPS] = array::from_fn(|_| {
        (array::from_fn(|_| random.random_range(0.1..0.9)), random.random_range(0.005..0.05))
    });
    move |row, line| {
        let (center, spread) = clumps[(random.random::<f64>().powi(2) * CLUMPS as f64) as usize];
        let is_stray = random.random_bool(STRAY_SHARE);
        let at: [f64; 3] = array::from_fn(|axis| {
            let (a, b): (f64, f64) = random.random();
            SEA[axis] * if is_stray { a } else { center[axis] + (a - b) * spread }
        });
        write_number(row + 1, line);
        at.into_iter().for_each(|coordinate| write_field(coordinate, line));
        write_rest(at[2], &mut random, line);
        line.push(b'\n');
    }
}

pub(super) fn fish() -> impl FnMut(u64, &mut Vec<u8>) {
    points(1, |depth, _, line| {
        line.push(b',');
        line.extend(SPECIES[(depth / SEA[2] * SPECIES.len() as f64) as usize % SPECIES.len()].bytes());
    })
}

pub(super) fn water() -> impl FnMut(u64, &mut Vec<u8>) {
    points(2, |depth, random, line| write_field(14.0 - 11.0 * depth / SEA[2] + random.random::<f64>(), line))
}
