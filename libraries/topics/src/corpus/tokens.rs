//! Cuts text in any script into words.

use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

/// Anything longer is no word, but encoded data or the like.
const WORD_BYTES_MAX: usize = 128;

/// A document in words.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Document {
    /// A text, which is normalised and cut into words.
    Text(String),
    /// Words that are taken exactly as they are.
    Tokens(Vec<String>),
}

impl From<String> for Document {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl Document {
    pub(super) fn for_each_word(&self, take: impl FnMut(&str)) {
        match self {
            Self::Text(text) => for_each_word(text, take),
            Self::Tokens(tokens) => tokens.iter().map(String::as_str).for_each(take),
        }
    }

    /// The memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Tokens(tokens) => tokens.iter().map(|token| size_of::<String>() + token.len()).sum(),
        }
    }
}

/// One form for all ways of writing the same word.
pub fn normalise(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let visible = text.nfkc().filter(|letter| !matches!(letter, '\u{ad}' | '\u{feff}' | '\u{2060}'));
    visible.map(|letter| if letter == '’' { '\'' } else { letter }).collect::<String>().to_lowercase()
}

/// Chinese, hiragana, Thai, Lao, Burmese and Khmer, which Unicode's rules cut into single characters.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{309f}'
        | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

/// Hands over each word of a text. Numbers and lone ASCII letters are none. Where a script has no spaces, each two
/// neighbouring characters count as a word.
fn for_each_word(text: &str, mut take: impl FnMut(&str)) {
    let text = normalise(text);
    let mut segments = text.unicode_word_indices().peekable();
    let mut paired_until = 0;
    while let Some((start, segment)) = segments.next() {
        let end = start + segment.len();
        let mut word = segment;
        if segment.starts_with(is_unspaced) {
            match segments.peek().filter(|(at, next)| *at == end && next.starts_with(is_unspaced)) {
                Some((_, next)) => (word, paired_until) = (&text[start..end + next.len()], end + next.len()),
                None if paired_until == end => continue,
                None => {}
            }
        }
        if (2..=WORD_BYTES_MAX).contains(&word.len()) && word.contains(char::is_alphabetic) {
            take(word);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_script_gives_its_words() {
        for (text, expected) in [
            ("The cat’s 2 HATS, a B52 (3.5%).", "the cat's hats b52"),
            ("Cafe\u{301} CAFÉ ﬁn Silben\u{ad}trennung", "café café fin silbentrennung"),
            ("Привет, МИР! مرحبا بالعالم", "привет мир مرحبا بالعالم"),
            ("हिन्दी भाषा 한국어 문장", "हिन्दी भाषा 한국어 문장"),
            ("机器学习。猫 テレビを見る", "机器 器学 学习 猫 テレビ を見 見る"),
        ] {
            let mut words = Vec::new();
            for_each_word(text, |word| words.push(word.to_owned()));
            assert_eq!(words.join(" "), expected);
        }
    }
}
