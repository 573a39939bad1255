//! One word of a command, read with bash's quoting and none of its substitutions.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    pub text: String,
    /// The word as a glob pattern, if it has a wildcard outside quotes.
    pub pattern: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SyntaxError {
    /// Syntax that only a shell can execute.
    ShellSymbol(String),
    /// A pipe or redirection, in a scope that disables `pipelines`.
    PipelinesOff,
    /// The executor cannot parse it, though a shell might.
    Unsupported(String),
    /// Nothing could run it.
    Malformed(String),
}

pub(super) fn reject_shell_symbol<T>(symbol: impl ToString) -> Result<T, SyntaxError> {
    Err(SyntaxError::ShellSymbol(symbol.to_string()))
}

/// A word's characters, before quote removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Bare(char),
    Quoted(char),
    /// An opening quote, which matters even if the quoted string is empty.
    Quote,
}

impl Word {
    pub(super) fn from_pieces(pieces: &[Piece]) -> Self {
        let (mut text, mut pattern, mut has_wildcard) = (String::new(), String::new(), false);
        for piece in pieces {
            let (Piece::Bare(c) | Piece::Quoted(c)) = *piece else { continue };
            text.push(c);
            match piece {
                Piece::Quoted('*' | '?' | '[' | ']') => pattern.extend(['[', c, ']']),
                // A shell reads `**` as `*`.
                Piece::Bare('*') if pattern.ends_with('*') => {}
                _ => pattern.push(c),
            }
            has_wildcard |= matches!(piece, Piece::Bare('*' | '?' | '['));
        }
        Self { text, pattern: has_wildcard.then_some(pattern) }
    }
}

/// The text that is still to be read.
pub(super) struct Cursor<'a> {
    pub rest: &'a str,
    /// The length in bytes of the text's trailing white space.
    trailing_space: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, trailing_space: text.len() - text.trim_ascii_end().len() }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.len() <= self.trailing_space
    }

    pub fn take(&mut self, expected: &str) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    pub fn take_line_end(&mut self) -> bool {
        self.take("\n") || self.take("\r\n")
    }

    /// Consumes a backslash line continuation.
    pub fn take_continuation(&mut self) -> bool {
        self.take("\\\n") || self.take("\\\r\n")
    }

    /// Consumes the rest of the line, excluding its newline.
    pub fn take_to_line_end(&mut self) -> &'a str {
        let line;
        (line, self.rest) = self.rest.split_at(self.rest.find('\n').unwrap_or(self.rest.len()));
        line
    }

    pub fn is_at_word_end(&self) -> bool {
        self.is_at_end()
            || self.rest.starts_with([' ', '\t', '\n', '|', '&', ';', '<', '>'])
            || self.rest.starts_with("\r\n")
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Reads up to the next blank or operator. With `joins_lines`, a trailing backslash continues the line.
    pub fn read_word(&mut self, joins_lines: bool) -> Result<Vec<Piece>, SyntaxError> {
        let mut pieces = Vec::new();
        while !self.is_at_word_end() {
            if joins_lines && self.take_continuation() {
                continue;
            }
            match self.next() {
                Some(quote @ ('\'' | '"')) => self.read_quoted(quote, &mut pieces)?,
                Some('$') if self.take("'") => self.read_ansi_c_quoted(&mut pieces)?,
                Some('\\') => match self.next() {
                    None | Some('\n') => return reject_shell_symbol('\\'),
                    Some(c) => pieces.push(Piece::Quoted(c)),
                },
                Some(c @ ('(' | ')' | '$' | '`')) => return reject_shell_symbol(c),
                c => pieces.extend(c.map(Piece::Bare)),
            }
        }
        // To a shell, `3>x` redirects descriptor 3, and `{x}>y` one that it allocates.
        let is_number = pieces.iter().all(|piece| matches!(piece, Piece::Bare('0'..='9')));
        match self.rest.chars().next() {
            Some(redirect_operator @ ('<' | '>'))
                if is_number || pieces.last() == Some(&Piece::Bare('}')) =>
            {
                reject_shell_symbol(format!("{}{redirect_operator}", Word::from_pieces(&pieces).text))
            }
            _ if pieces.iter().any(|piece| matches!(piece, Piece::Bare('\0') | Piece::Quoted('\0'))) => {
                Err(SyntaxError::Malformed("an argument cannot hold a NUL character".into()))
            }
            _ => Ok(pieces),
        }
    }

    /// The next character inside quotes, or None at the closing one.
    fn read_quoted_character(&mut self, quote: char) -> Result<Option<char>, SyntaxError> {
        let c =
            self.next().ok_or_else(|| SyntaxError::Malformed(format!("a {quote} quote is not closed")))?;
        Ok((c != quote).then_some(c))
    }

    fn read_quoted(&mut self, quote: char, pieces: &mut Vec<Piece>) -> Result<(), SyntaxError> {
        let starts_expansion = |rest: &str| {
            rest.starts_with(|c: char| c.is_ascii_alphanumeric() || "_{([@*#?-$!".contains(c))
                || rest.starts_with("\\\n")
        };
        pieces.push(Piece::Quote);
        while let Some(c) = self.read_quoted_character(quote)? {
            match c {
                _ if quote == '\'' => pieces.push(Piece::Quoted(c)),
                '\\' if self.take("\n") => {}
                '\\' if self.rest.starts_with(['$', '`', '"', '\\']) => {
                    pieces.extend(self.next().map(Piece::Quoted))
                }
                '$' if starts_expansion(self.rest) => return reject_shell_symbol(c),
                '`' => return reject_shell_symbol(c),
                _ => pieces.push(Piece::Quoted(c)),
            }
        }
        Ok(())
    }

    /// Reads the body of `$'...'`, which is how the prompt displays invisible characters.
    fn read_ansi_c_quoted(&mut self, pieces: &mut Vec<Piece>) -> Result<(), SyntaxError> {
        pieces.push(Piece::Quote);
        while let Some(c) = self.read_quoted_character('\'')? {
            let c = if c == '\\' { self.read_escape() } else { Some(c) };
            let unknown = || SyntaxError::Unsupported("an escape in $'...' is not understood".into());
            pieces.push(Piece::Quoted(c.ok_or_else(unknown)?));
        }
        Ok(())
    }

    fn read_escape(&mut self) -> Option<char> {
        match self.next()? {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'e' => Some('\x1b'),
            'x' => self.read_hex_escape(2).filter(char::is_ascii),
            'u' => self.read_hex_escape(4),
            'U' => self.read_hex_escape(8),
            c @ ('\\' | '\'' | '"') => Some(c),
            _ => None,
        }
    }

    fn read_hex_escape(&mut self, digits: usize) -> Option<char> {
        char::from_u32((0..digits).try_fold(0, |code, _| Some(code << 4 | self.next()?.to_digit(16)?))?)
    }
}
