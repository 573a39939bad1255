//! Groups words and operators into stages: one tool each, with the control operator that precedes it.

use std::fmt;

use labguard_display as display;
use serde::{Deserialize, Serialize};

use super::braces;
use super::lexer::{Token, tokenize};
use super::words::{Piece, SyntaxError, Word};

pub const MAX_COMMAND_BYTES: usize = 64 * 1024;
const MAX_PIPELINE_STAGES: usize = 16;
const MAX_STAGES: usize = 128;
/// The maximum number of characters that brace expansion may produce for one command.
const MAX_BRACE_EXPANSION_CHARS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControlOperator {
    /// The first stage has this one too.
    #[default]
    #[serde(rename = ";")]
    Sequence,
    #[serde(rename = "|")]
    Pipe,
    #[serde(rename = "&&")]
    And,
    #[serde(rename = "||")]
    Or,
}

impl ControlOperator {
    /// Formats `stages` as one line.
    pub fn join(stages: impl IntoIterator<Item = (Self, String)>) -> String {
        let mut stages = stages.into_iter();
        let first = stages.next().unwrap_or_default().1;
        stages.fold(first, |text, (joiner, stage)| {
            text + ["; ", " | ", " && ", " || "][joiner as usize] + &stage
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SimpleCommand {
    pub joiner: ControlOperator,
    pub words: Vec<Word>,
    /// The indices of the words that have a `~` which a shell may expand.
    pub tildes: Vec<usize>,
    /// In the order written, which matters: `> f 2>&1` is not `2>&1 > f`.
    pub redirects: Vec<Redirect>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Redirect {
    File {
        stderr: bool,
        append: bool,
        path: String,
    },
    StderrToStdout,
    FromFile(String),
    /// Standard input is this text.
    FromText(String),
}

impl fmt::Display for Redirect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::StderrToStdout => f.write_str("2>&1"),
            Self::File { stderr, append, path } => {
                let descriptor = if *stderr { "2" } else { "" };
                write!(f, "{descriptor}{} {}", if *append { ">>" } else { ">" }, display::quote_word(path))
            }
            Self::FromFile(path) => write!(f, "< {}", display::quote_word(path)),
            Self::FromText(text) => match text.strip_suffix('\n') {
                Some(lines) => write!(f, "<<< {}", display::quote_word(lines)),
                None if text.is_empty() => f.write_str("< /dev/null"),
                None => write!(f, "< <(printf %s {})", display::quote_word(text)),
            },
        }
    }
}

/// Parses a command into at least one stage. Only an empty command yields a stage without words.
pub fn parse(text: &str, pipelines: bool) -> Result<Vec<SimpleCommand>, SyntaxError> {
    if text.len() > MAX_COMMAND_BYTES {
        return Err(SyntaxError::Malformed(format!(
            "the command is longer than the limit of {MAX_COMMAND_BYTES} bytes"
        )));
    }
    let unsupported = |what: String| Err(SyntaxError::Unsupported(what));
    let (mut stages, mut stage, mut remaining_chars) =
        (Vec::new(), SimpleCommand::default(), MAX_BRACE_EXPANSION_CHARS);
    let mut tokens = tokenize(text, pipelines)?.into_iter();
    while let Some(token) = tokens.next() {
        match token {
            Token::Word(pieces) if pipelines => {
                braces::expand(pieces, &mut remaining_chars)?.iter().for_each(|word| stage.push_word(word))
            }
            Token::Word(pieces) => stage.push_word(&pieces),
            _ if !pipelines => return Err(SyntaxError::PipelinesOff),
            // A line that is blank, or that ends in a control operator, continues on the next line.
            Token::LineEnd if stage.words.is_empty() && stage.redirects.is_empty() => {}
            Token::LineEnd | Token::Joiner(_) => {
                let symbol = if let Token::Joiner(symbol) = token { symbol } else { ";" };
                if stage.words.is_empty() {
                    return unsupported(format!("{symbol} needs a command on each side"));
                }
                let joiners =
                    [("|", ControlOperator::Pipe), ("&&", ControlOperator::And), ("||", ControlOperator::Or)];
                let joiner =
                    joiners.into_iter().find(|(written, _)| *written == symbol).unwrap_or_default().1;
                stages.push(std::mem::replace(
                    &mut stage,
                    SimpleCommand { joiner, ..SimpleCommand::default() },
                ));
            }
            Token::StderrToStdout => stage.redirects.push(Redirect::StderrToStdout),
            Token::HereDocument(text) => stage.redirects.push(Redirect::FromText(text)),
            Token::HereString => {
                stage.redirects.push(Redirect::FromText(parse_redirect_operand("<<<", tokens.next())? + "\n"))
            }
            Token::Read => {
                stage.redirects.push(Redirect::FromFile(parse_redirect_operand("<", tokens.next())?))
            }
            Token::Write { stderr, append } => {
                stage.redirects.push(Redirect::File {
                    stderr,
                    append,
                    path: parse_redirect_operand(">", tokens.next())?,
                });
            }
            Token::WriteBoth => {
                let file = Redirect::File {
                    stderr: false,
                    append: false,
                    path: parse_redirect_operand("&>", tokens.next())?,
                };
                stage.redirects.extend([file, Redirect::StderrToStdout]);
            }
        }
    }
    if !stage.words.is_empty() || stages.is_empty() {
        stages.push(stage);
    } else if stage != SimpleCommand::default() {
        return unsupported("a joiner needs a command on each side".into());
    }
    if stages
        .chunk_by(|_, next| next.joiner == ControlOperator::Pipe)
        .any(|pipeline| pipeline.len() > MAX_PIPELINE_STAGES)
    {
        return unsupported(format!("the pipeline has more than the limit of {MAX_PIPELINE_STAGES} stages"));
    }
    if stages.len() > MAX_STAGES {
        return unsupported(format!("the command has more than the limit of {MAX_STAGES} stages"));
    }
    Ok(stages)
}

impl SimpleCommand {
    /// The words that start with a literal `~`.
    pub fn quoted_tildes(&self) -> Vec<String> {
        let words = self.words.iter().enumerate().filter(|(_, word)| word.text.starts_with('~'));
        let quoted = words.filter(|(index, _)| self.tildes.binary_search(index).is_err());
        quoted.map(|(_, word)| word.text.clone()).collect()
    }

    fn push_word(&mut self, pieces: &[Piece]) {
        // Bash also expands a `~` after the `=` of a word that looks like an assignment.
        let is_name = |piece: &&Piece| matches!(piece, Piece::Bare(c) if c.is_ascii_alphanumeric() || "_+".contains(*c));
        let is_assignment = pieces.iter().find(|piece| !is_name(piece)) == Some(&Piece::Bare('='));
        if starts_with_bare_tilde(pieces) || is_assignment && pieces.contains(&Piece::Bare('~')) {
            self.tildes.push(self.words.len());
        }
        self.words.push(Word::from_pieces(pieces));
    }
}

/// A shell does not expand a leading `~` if anything before the first slash is quoted.
fn starts_with_bare_tilde(pieces: &[Piece]) -> bool {
    let mut prefix = pieces.iter().take_while(|piece| **piece != Piece::Bare('/'));
    prefix.next() == Some(&Piece::Bare('~')) && prefix.all(|piece| matches!(piece, Piece::Bare(_)))
}

/// Parses the single word after a redirection operator.
fn parse_redirect_operand(redirect_operator: &str, token: Option<Token>) -> Result<String, SyntaxError> {
    let refusal = || {
        SyntaxError::Unsupported(format!(
            "{redirect_operator} needs one file name after it, without wildcards"
        ))
    };
    let Some(Token::Word(pieces)) = token else { return Err(refusal()) };
    let word = Word::from_pieces(&pieces);
    let is_quoted_tilde =
        redirect_operator != "<<<" && word.text.starts_with('~') && !starts_with_bare_tilde(&pieces);
    let is_plain = match redirect_operator {
        "<<<" => !pieces.contains(&Piece::Bare('~')),
        _ => {
            word.pattern.is_none()
                && braces::expand(pieces.clone(), &mut { MAX_BRACE_EXPANSION_CHARS })? == [pieces]
        }
    };
    let start = if is_quoted_tilde { "./" } else { "" };
    if is_plain { Ok(format!("{start}{}", word.text)) } else { Err(refusal()) }
}
