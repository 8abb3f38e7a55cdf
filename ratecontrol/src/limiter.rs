//! The arithmetic of the ixgbe rate limiter, which takes the link's speed divided by the rate.

const FRACTION_BITS: u32 = 14;
const ONE: u32 = 1 << FRACTION_BITS;
/// The whole part has ten bits. Beyond them the register wraps to a far higher rate.
const LARGEST: u32 = (1 << (10 + FRACTION_BITS)) - 1;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "The NIC's limiter cannot do {:.3} Mbit/s: give {:.3} to {:.0} Mbit/s on layer 2, or use \
     software rate control.", .asked / 1e6, .lowest / 1e6, .highest / 1e6
)]
pub struct LimiterError {
    asked: f64,
    lowest: f64,
    highest: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateFactor(u32);

impl RateFactor {
    /// The nearest that the register can hold. The rate is on layer 2, with the FCS.
    pub fn new(link_bps: u64, rate_bps: f64) -> Result<RateFactor, LimiterError> {
        let factor = (link_bps as f64 * f64::from(ONE) / rate_bps).round();
        if !(f64::from(ONE)..=f64::from(LARGEST)).contains(&factor) {
            let (lowest, highest) = (RateFactor(LARGEST).rate_bps(link_bps), link_bps as f64);
            return Err(LimiterError { asked: rate_bps, lowest, highest });
        }
        Ok(RateFactor(factor as u32))
    }

    pub fn bits(self) -> u32 {
        self.0
    }

    pub fn rate_bps(self, link_bps: u64) -> f64 {
        link_bps as f64 * f64::from(ONE) / f64::from(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINK: u64 = 10_000_000_000;

    #[test]
    fn it_gives_the_values_that_dpdk_writes() {
        let bits = [1e9, 3e9, 10e6].map(|bps| RateFactor::new(LINK, bps).unwrap().bits());
        assert_eq!(bits, [0x02_8000, 0x00_D555, 0xFA_0000]);
    }

    #[test]
    fn rates_that_would_wrap_are_refused() {
        for bps in [9e6, 0.0, 11e9, f64::NAN] {
            assert!(RateFactor::new(LINK, bps).is_err());
        }
    }
}
