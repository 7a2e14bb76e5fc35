//! Seeded noise for the decoders' tests.

use rand::RngExt;
use rand::rngs::StdRng;

/// How many cases a decoder gets: `FUZZ_ROUNDS`, or a number that takes a moment.
pub(crate) fn rounds() -> usize {
    std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap())
}

/// A sound input with a few changes, which favour the bytes that start long integers.
pub(crate) fn mutate(sound: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..=bytes.len());
        let end = bytes.len().min(at + 1);
        match rng.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => bytes.insert(at, rng.random()),
            3 => drop(bytes.splice(at..end, [253].into_iter().chain(rng.random::<[u8; 8]>()))),
            4 => drop(bytes.splice(at..end, [253, 255, 255, 255, 255, 255, 255, 255, 255])),
            _ => drop(bytes.splice(at..end, [rng.random()])),
        }
    }
    bytes
}
