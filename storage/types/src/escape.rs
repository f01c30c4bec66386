//! The backslash escapes that `E'...'` strings and COPY's text format share.

/// Decodes the escape that follows a backslash. Returns its byte, and the number of input bytes that it used.
pub fn escaped_byte(escape: &[u8]) -> (u8, usize) {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        let (value, length) =
            digits.fold((0, 0), |(value, length), digit| (value * radix + digit, length + 1));
        (value as u8, length)
    };
    match escape {
        [b'0'..=b'7', ..] => number(escape, 8, 3),
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            let (byte, length) = number(&escape[1..], 16, 2);
            (byte, length + 1)
        }
        [b'b', ..] => (0x08, 1),
        [b'f', ..] => (0x0c, 1),
        [b'n', ..] => (b'\n', 1),
        [b'r', ..] => (b'\r', 1),
        [b't', ..] => (b'\t', 1),
        [byte, ..] => (*byte, 1),
        [] => (b'\\', 0),
    }
}
