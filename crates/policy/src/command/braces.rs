//! Brace expansion, such as `scans/{nmap,web}` and `10.0.0.{1..5}`.
//!
//! Only flat, balanced braces are expanded. Bash has irregular rules for the rest, so those require a shell.

use super::words::{Piece, SyntaxError, Word, reject_shell_symbol};

/// Expands one word. `remaining_chars` is the command's remaining limit on expanded characters.
pub fn expand(pieces: Vec<Piece>, remaining_chars: &mut usize) -> Result<Vec<Vec<Piece>>, SyntaxError> {
    let has_range = |pieces: &[Piece]| pieces.windows(2).any(|pair| pair == [Piece::Bare('.'); 2]);
    let is_list = |pieces: &[Piece]| pieces.contains(&Piece::Bare(','));
    let may_expand = |start| is_list(&pieces[start..]) || has_range(&pieces[start..]);
    if !pieces.iter().position(|piece| *piece == Piece::Bare('{')).is_some_and(may_expand) {
        return Ok(vec![pieces]);
    }
    let mut words = vec![Vec::new()];
    let mut is_inside = false;
    for part in pieces.split_inclusive(|piece| matches!(piece, Piece::Bare('{' | '}'))) {
        let choices = match (is_inside, part) {
            (false, [before @ .., Piece::Bare('{')]) => vec![before.to_vec()],
            (true, [inside @ .., Piece::Bare('}')]) if is_list(inside) => {
                inside.split(|piece| *piece == Piece::Bare(',')).map(<[_]>::to_vec).collect()
            }
            (true, [inside @ .., Piece::Bare('}')]) if has_range(inside) => expand_range(inside)?,
            (true, [_, .., Piece::Bare('}')]) => vec![[&[Piece::Bare('{')], part].concat()],
            (true, _) | (false, [.., Piece::Bare('}')]) => return reject_shell_symbol('{'),
            (false, after) => vec![after.to_vec()],
        };
        is_inside = part.last() == Some(&Piece::Bare('{'));
        let size = |all: &[Vec<Piece>]| all.iter().map(|one| one.len() + 1).sum::<usize>();
        let needed = size(&words)
            .saturating_mul(choices.len())
            .saturating_add(size(&choices).saturating_mul(words.len()));
        *remaining_chars = remaining_chars
            .checked_sub(needed)
            .ok_or_else(|| SyntaxError::Unsupported("the brace lists make too many words".into()))?;
        words = words
            .iter()
            .flat_map(|word| choices.iter().map(move |choice| [&word[..], choice].concat()))
            .collect();
    }
    if is_inside {
        return reject_shell_symbol('{');
    }
    // Bash drops a word that is empty and was never quoted.
    words.retain(|word| !word.is_empty());
    Ok(words)
}

/// The numbers from `1..5`, or `5..1`.
fn expand_range(inside: &[Piece]) -> Result<Vec<Vec<Piece>>, SyntaxError> {
    let text = Word::from_pieces(inside).text;
    let number = |digits: &str| digits.parse::<u16>().ok().filter(|number| number.to_string() == digits);
    let ends = text.split_once("..").and_then(|(first, last)| number(first).zip(number(last)));
    let Some((first, last)) = ends.filter(|_| inside.iter().all(|piece| matches!(piece, Piece::Bare(_))))
    else {
        return reject_shell_symbol('{');
    };
    let numbers = (first.min(last)..=first.max(last))
        .map(|step| if first <= last { step } else { first - (step - last) });
    Ok(numbers.map(|number| number.to_string().chars().map(Piece::Bare).collect()).collect())
}
