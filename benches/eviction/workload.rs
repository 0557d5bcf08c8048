//! Synthetic, seeded sequences of calls.

pub(crate) const BOUND: usize = 2 << 20;
const CALLS: u32 = 75_000;
const KEYS: u32 = 12_500;
/// The exponent of Zipf's law.
const SKEW: f64 = 0.9;
/// The lengths of answers where they vary. Otherwise all have the middle one.
pub(crate) const LENGTHS: [usize; 7] = [250, 500, 1000, 2000, 4000, 8000, 16_000];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pattern {
    /// Popularity follows Zipf's law, and never changes.
    Zipf,
    /// The last 2,500 of every 12,500 calls are for keys that are never seen again.
    Scans,
    /// Every 18,750 calls, all the keys are replaced.
    Shifts,
}

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub pattern: Pattern,
    pub sizes_vary: bool,
    /// From 1 to 1,000, evenly on a logarithmic scale, whatever the size and popularity.
    pub costs_vary: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub key: u32,
    pub length: usize,
    pub cost: f64,
}

/// The `n`th number of a seeded stream, from 0 to 1, by `SplitMix64`.
fn random(seed: u64, n: u32) -> f64 {
    let mut bits = (seed << 32 | u64::from(n)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    f64::from((bits >> 32) as u32) / 2_f64.powi(32)
}

impl Workload {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let kinds = [(true, true), (true, false), (false, true), (false, false)];
        kinds.into_iter().flat_map(|(costs_vary, sizes_vary)| {
            [Pattern::Zipf, Pattern::Scans, Pattern::Shifts].map(|pattern| Self {
                pattern,
                sizes_vary,
                costs_vary,
            })
        })
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "small and positive"
    )]
    pub(crate) fn calls(self, seed: u64) -> Vec<Call> {
        let mut total = 0.0;
        let cumulative: Vec<f64> = (1..=KEYS)
            .map(|rank| {
                total += f64::from(rank).powf(-SKEW);
                total
            })
            .collect();
        let call = |n: u32| {
            let draw = random(3 * seed, n) * total;
            let rank = cumulative.partition_point(|sum| *sum < draw) as u32;
            let key = match self.pattern {
                Pattern::Scans if n % 12_500 >= 10_000 => KEYS + n,
                Pattern::Shifts => rank + n / 18_750 * KEYS,
                _ => rank,
            };
            let size = if self.sizes_vary { random(3 * seed + 1, key) } else { 0.5 };
            let cost = if self.costs_vary { random(3 * seed + 2, key) } else { 0.0 };
            Call { key, length: LENGTHS[(size * 7.0) as usize], cost: 1000_f64.powf(cost) }
        };
        (0..CALLS).map(call).collect()
    }
}
