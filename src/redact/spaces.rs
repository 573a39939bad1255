//! Reads no-break and other Unicode spaces as plain ones. Text pasted from a web page or a mail is full of them.

#[derive(Default)]
pub struct PlainSpaces {
    text: Vec<u8>,
    /// For each space that was replaced, where it ends in `text` and where it ended in the line.
    ends: Vec<(usize, usize)>,
}

impl PlainSpaces {
    /// `line` with plain spaces, and the means to find a place of that text in `line`.
    pub fn of<'a>(&'a mut self, line: &'a [u8]) -> (&'a [u8], impl Fn(usize) -> usize + 'a) {
        self.ends.clear();
        if !line.is_ascii() {
            self.replace(line);
        }
        let ends = &self.ends;
        let place_in_line = move |at: usize| match ends[..ends.partition_point(|(end, _)| *end <= at)] {
            [.., (end, end_in_line)] => end_in_line + (at - end),
            [] => at,
        };
        (if ends.is_empty() { line } else { &self.text }, place_in_line)
    }

    fn replace(&mut self, line: &[u8]) {
        self.text.clear();
        let mut read = 0;
        for chunk in line.utf8_chunks() {
            let mut copied = 0;
            for (at, space) in chunk.valid().match_indices(|c: char| !c.is_ascii() && c.is_whitespace()) {
                self.text.extend_from_slice(&line[read + copied..read + at]);
                self.text.push(b' ');
                copied = at + space.len();
                self.ends.push((self.text.len(), read + copied));
            }
            let end = read + chunk.valid().len() + chunk.invalid().len();
            self.text.extend_from_slice(&line[read + copied..end]);
            read = end;
        }
    }
}
