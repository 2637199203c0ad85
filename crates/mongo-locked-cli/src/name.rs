//! The names under which a command may take a lock.
//!
//! Names are compared byte for byte. A script that reads one from a file easily gets a name that only looks like the
//! one that everybody else uses, and would then run beside the holder. To repair it in silence would do the same
//! to a library that really uses the odd name, so it is refused.

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

use crate::exit::{self, Exit, Outcome};
use crate::show::shortened;

const BYTE_ORDER_MARK: char = '\u{feff}';
/// Unicode counts this as a symbol, though it has no dots.
const BRAILLE_BLANK: char = '\u{2800}';
/// How many code points a message spells out.
const MAX_SPELLED: usize = 6;

pub fn check(name: &str) -> Outcome<()> {
    let refuse =
        |problem: &str| Err(Exit::new(exit::USAGE, format_args!("the name {:?} {problem}", shortened(name))));
    // Node puts this in the place of bytes that it cannot read.
    if name.contains(char::REPLACEMENT_CHARACTER) {
        return refuse("has U+FFFD, which stands for bytes that are not UTF-8. Convert its source to UTF-8");
    }
    let Some(flaw) = flaw(name) else { return Ok(()) };
    match shortened(&as_it_looks(name)).as_str() {
        "" => refuse(&format!("{flaw}. Give a name that can be seen")),
        plain => refuse(&format!("{flaw}, which makes it a different lock. Write \"{plain}\"")),
    }
}

fn flaw(name: &str) -> Option<String> {
    if let Some(hidden) = name.chars().find(|c| is_invisible(*c) || (c.is_whitespace() && *c != ' ')) {
        let source = match hidden {
            '\r' => " (as from a file with Windows line endings)",
            BYTE_ORDER_MARK => " (as from a file with a byte order mark)",
            _ => "",
        };
        return Some(format!("has the invisible character {}{source}", code_points(&[hidden])));
    }
    if name.starts_with(' ') {
        return Some("starts with a space".to_owned());
    }
    if name.ends_with(' ') {
        return Some("ends with a space".to_owned());
    }
    let composed = composed(name);
    (composed != name).then(|| {
        let (given, usual) = differing_parts(name, &composed);
        format!("has {} where Unicode's usual form, NFC, has {}", code_points(&given), code_points(&usual))
    })
}

fn is_invisible(c: char) -> bool {
    c.is_control() || c == BRAILLE_BLANK || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
}

/// The name that someone who saw this one would type.
fn as_it_looks(name: &str) -> String {
    let spaced = name.chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    composed(spaced.filter(|c| !is_invisible(*c)).collect::<String>().trim())
}

fn composed(text: &str) -> String {
    ComposingNormalizerBorrowed::new_nfc().normalize(text).into_owned()
}

/// Both texts without the start and the end that they have in common.
fn differing_parts(one: &str, other: &str) -> (Vec<char>, Vec<char>) {
    let start = one.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let [mut one, mut other] = [one, other].map(|text| text.chars().skip(start).collect::<Vec<_>>());
    while one.pop_if(|last| other.last() == Some(last)).is_some() {
        other.pop();
    }
    (one, other)
}

fn code_points(characters: &[char]) -> String {
    let spelled = characters.iter().take(MAX_SPELLED).map(|c| format!("U+{:04X}", u32::from(*c)));
    let more = (characters.len() > MAX_SPELLED).then(|| "...".to_owned());
    spelled.chain(more).collect::<Vec<_>>().join(" ")
}
