//! Products that do not fit in 64 bits.

/// Returns `left * right / divisor` and its remainder. The quotient saturates.
pub(super) fn mul_div(left: u64, right: u64, divisor: u64) -> (u64, u64) {
    if let Some(product) = left.checked_mul(right) {
        return (product / divisor, product % divisor);
    }
    let product = u128::from(left) * u128::from(right);
    let divisor = u128::from(divisor);
    (saturate(product / divisor), saturate(product % divisor))
}

pub(super) fn saturate(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}
