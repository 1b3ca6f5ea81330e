//! Crosses text eight bytes at a time. A branch for each byte of an id is mispredicted too often.

const ONES: u64 = u64::MAX / 255;
const HIGH: u64 = ONES * 0x80;

#[inline]
pub fn to_digit(text: &[u8], from: usize) -> usize {
    until(text, from, |bytes| between(bytes, b'0', b'9'))
}

#[inline]
pub fn past_digits(text: &[u8], from: usize) -> usize {
    until(text, from, |bytes| !between(bytes, b'0', b'9'))
}

/// Past ASCII letters and digits.
#[inline]
pub fn past_word(text: &[u8], from: usize) -> usize {
    until(text, from, |bytes| !(between(bytes, b'0', b'9') | between(bytes | (ONES * 0x20), b'a', b'z')))
}

/// Whether it needs no escape in a JSON string.
#[inline]
pub fn is_plain_json(text: &[u8]) -> bool {
    let stops = |bytes| between(bytes, 0, 0x1f) | between(bytes, b'"', b'"') | between(bytes, b'\\', b'\\');
    // The last eight overlap the others, which is quicker than taking the rest one by one.
    let (eights, _) = text.as_chunks();
    match text.last_chunk() {
        Some(last) => {
            eights.iter().chain([last]).fold(0, |any, bytes| any | stops(u64::from_le_bytes(*bytes))) & HIGH == 0
        }
        None => until(text, 0, stops) == text.len(),
    }
}

/// Sets the high bit of each byte that is in this ASCII range.
#[inline]
fn between(bytes: u64, least: u8, most: u8) -> u64 {
    let low = bytes & !HIGH;
    (low + ONES * u64::from(0x80 - least)) & !(low + ONES * u64::from(0x7f - most)) & !bytes
}

/// The first byte for which `stops` sets the high bit, or else the text's end.
#[inline]
fn until(text: &[u8], mut at: usize, stops: impl Fn(u64) -> u64) -> usize {
    while let Some(bytes) = text[at..].first_chunk() {
        match stops(u64::from_le_bytes(*bytes)) & HIGH {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
    super::run_end(text, at, |byte| stops(byte.into()) & 0x80 == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_classed_rightly_in_each_place() {
        for (byte, at) in (0..=255).flat_map(|byte| (0..11).map(move |at| (byte, at))) {
            let among = |filler| Vec::from_iter((0..11).map(|i| if i == at { byte } else { filler }));
            assert_eq!(to_digit(&among(0xb9), 0) == at, byte.is_ascii_digit());
            assert_eq!(past_digits(&among(b'9'), 0) == 11, byte.is_ascii_digit());
            assert_eq!(past_word(&among(b'Z'), 0) == 11, byte.is_ascii_alphanumeric());
            assert_eq!(is_plain_json(&among(0xc3)), !matches!(byte, ..0x20 | b'"' | b'\\'));
        }
    }
}
