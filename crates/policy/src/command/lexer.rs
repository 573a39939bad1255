//! Splits command text into words and operators, as bash would. Ambiguous or unsupported syntax is rejected.

use super::words::{Cursor, Piece, SyntaxError, Word, reject_shell_symbol};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Token {
    Word(Vec<Piece>),
    /// `|`, `&&`, `||` or `;`.
    Joiner(&'static str),
    LineEnd,
    Write {
        stderr: bool,
        append: bool,
    },
    /// `&>`
    WriteBoth,
    StderrToStdout,
    Read,
    /// `<<<`
    HereString,
    HereDocument(String),
}

/// A here-document whose text starts on the next line.
struct PendingHereDocument {
    token: usize,
    delimiter: Vec<Piece>,
    strips_tabs: bool,
}

/// Without `pipelines`, the text is one command on one line, and has no comment.
pub(super) fn tokenize(text: &str, pipelines: bool) -> Result<Vec<Token>, SyntaxError> {
    let mut text = Cursor::new(text.trim_start_matches(['\r', '\n']));
    let (mut tokens, mut pending) = (Vec::new(), Vec::new());
    loop {
        while text.take(" ") || text.take("\t") || pipelines && text.take_continuation() {}
        if text.is_at_end() {
            return if pending.is_empty() { Ok(tokens) } else { Err(unclosed_here_document_error()) };
        }
        if !pipelines
            && let Some(symbol) =
                ["||", "&&", "#", ";", "&", "<", "\n", "\r\n"].into_iter().find(|symbol| text.take(symbol))
        {
            return reject_shell_symbol(symbol.trim_start_matches('\r'));
        }
        if text.take("#") {
            text.take_to_line_end();
        } else if text.take_line_end() {
            tokens.push(Token::LineEnd);
            for document in pending.drain(..) {
                let PendingHereDocument { token, .. } = document;
                tokens[token] = Token::HereDocument(read_here_document(&mut text, &document)?);
            }
        } else if !text.rest.starts_with("<<<") && text.take("<<") {
            let strips_tabs = text.take("-");
            while text.take(" ") || text.take("\t") {}
            pending.push(PendingHereDocument {
                token: tokens.len(),
                delimiter: text.read_word(true)?,
                strips_tabs,
            });
            tokens.push(Token::HereDocument(String::new()));
        } else {
            let operator = read_operator(&mut text)?;
            tokens.push(operator.map_or_else(|| text.read_word(pipelines).map(Token::Word), Ok)?);
        }
    }
}

fn read_operator(text: &mut Cursor) -> Result<Option<Token>, SyntaxError> {
    let unknown = ["|&", ";;", ";&", "&>>", "<&", "<>", "<(", ">&", ">|", ">("];
    if let Some(symbol) = unknown.into_iter().find(|symbol| text.take(symbol)) {
        return reject_shell_symbol(symbol);
    }
    if let Some(joiner) = ["||", "&&", "|", ";"].into_iter().find(|joiner| text.take(joiner)) {
        return Ok(Some(Token::Joiner(joiner)));
    }
    Ok(Some(if text.take("2>&1") {
        if !text.is_at_word_end() {
            return reject_shell_symbol(">&");
        }
        Token::StderrToStdout
    } else if text.take("&>") {
        Token::WriteBoth
    } else if text.take("&") {
        return reject_shell_symbol('&');
    } else if text.take("<<<") {
        Token::HereString
    } else if text.take("<") {
        Token::Read
    } else if let Some(redirect_operator) =
        ["2>", "1>", ">"].into_iter().find(|redirect_operator| text.take(redirect_operator))
    {
        Token::Write { stderr: redirect_operator == "2>", append: text.take(">") }
    } else {
        return Ok(None);
    }))
}

fn unclosed_here_document_error() -> SyntaxError {
    SyntaxError::Unsupported("a here-document has no closing line".into())
}

fn read_here_document(text: &mut Cursor, document: &PendingHereDocument) -> Result<String, SyntaxError> {
    let delimiter = Word::from_pieces(&document.delimiter).text;
    let is_literal = document.delimiter.iter().any(|piece| !matches!(piece, Piece::Bare(_)));
    let mut body = String::new();
    while !text.rest.is_empty() && !delimiter.is_empty() {
        let line = text.take_to_line_end();
        text.take("\n");
        let line = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
        if line.strip_suffix('\r').unwrap_or(line) == delimiter {
            return Ok(body);
        }
        // Unless its delimiter is quoted, bash substitutes in a here-document.
        if let Some(symbol) = line.chars().find(|c| *c == '\0' || !is_literal && "$`\\".contains(*c)) {
            return reject_shell_symbol(symbol);
        }
        body.extend([line, "\n"]);
    }
    Err(unclosed_here_document_error())
}
