//! What the lines of a file of counts are made of.

/// Whether it is neither blank nor a comment.
pub fn is_data(line: &[u8]) -> bool {
    !matches!(line.trim_ascii_start().first(), None | Some(b'#' | b'%' | 0x1a))
}

pub fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

/// A whole number that is not negative, also if it is written as `3.0` or `3e0`. The error says what `name` lacks.
#[inline]
pub fn whole(field: &[u8], name: &str) -> Result<u64, String> {
    if (1..=18).contains(&field.len()) && field.iter().all(u8::is_ascii_digit) {
        return Ok(field.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')));
    }
    let problem = match String::from_utf8_lossy(field).parse::<f64>() {
        Ok(number) if number < 0.0 => "is negative",
        Ok(number) if number >= 1e18 => "is too large",
        Ok(number) if number.fract() == 0.0 => return Ok(number as u64),
        Ok(number) if number.is_finite() => "is not a whole number, and topic models need raw counts",
        _ => "is not a number",
    };
    Err(format!("the {name} `{}` {problem}", excerpt(field)))
}

/// The start of a user's text, fit for a message.
pub fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(text)
        .chars()
        .take(40)
        .map(|letter| if letter.is_control() { ' ' } else { letter })
        .collect()
}
