//! A best-effort outline of any bash text: its simple commands and their words.
//!
//! Unlike the lexer it accepts everything, so its result may inform a person but never allow a command.

use std::collections::HashMap;

/// Substitutions that are nested deeper than this are read as plain text.
const MAX_NESTING_DEPTH: usize = 16;
/// Once variables have been expanded to this much text in all, further ones count as unknown.
const MAX_EXPANDED_BYTES: usize = 64 * 1024;
/// Each `<<` without a closing line costs a search through the rest of the text.
const MAX_UNCLOSED_HERE_DOCUMENTS: usize = 16;
/// A pipe after a compound command is fed by at most this many of the commands before it.
const MAX_GROUP_COMMANDS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OutlineWord {
    pub text: String,
    /// It has a substitution, an unknown variable or a wildcard, so `text` is only a part of its value.
    pub is_dynamic: bool,
}

#[derive(Debug, Default)]
pub struct OutlineCommand {
    pub words: Vec<OutlineWord>,
    /// The operand of `<`.
    pub stdin_path: Option<OutlineWord>,
    /// The body of a here-document or a here-string.
    pub stdin_text: Option<String>,
    /// The indexes of the commands whose output it gets, through a pipe or a substitution.
    pub source_indexes: Vec<usize>,
}

/// The simple commands of `text`, each after those of its substitutions. `variables` are known at the start.
pub fn outline_script(text: &str, variables: HashMap<String, String>) -> Vec<OutlineCommand> {
    let (commands, here_documents) = Default::default();
    let mut parser =
        Parser { rest: text, variables, commands, here_documents, expanded_bytes: 0, unclosed_count: 0 };
    parser.parse_list(None, 0);
    parser.commands
}

struct Parser<'a> {
    rest: &'a str,
    variables: HashMap<String, String>,
    commands: Vec<OutlineCommand>,
    /// The delimiter of each here-document that starts on the next line, with its command's index.
    here_documents: Vec<(String, usize)>,
    expanded_bytes: usize,
    unclosed_count: usize,
}

impl Parser<'_> {
    fn take_prefix(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_char(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn take_until(&mut self, is_end: impl Fn(char) -> bool) -> &str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        taken
    }

    /// Parses commands up to the end of the text, or up to and including `terminator`.
    fn parse_list(&mut self, terminator: Option<char>, depth: usize) {
        let (mut command, mut delimiters, mut open_parentheses) = (OutlineCommand::default(), Vec::new(), 0);
        loop {
            while self.take_prefix(" ") || self.take_prefix("\t") || self.take_prefix("\\\n") {}
            let next = self.rest.chars().next();
            let is_end = next.is_none() || next == terminator && (next != Some(')') || open_parentheses == 0);
            if is_end
                || self.rest.starts_with(['\n', ';', '&', '|', '(', ')']) && !self.rest.starts_with("&>")
            {
                let is_pipe = !self.take_prefix("||") && self.take_char() == Some('|');
                let index = self.commands.len();
                self.here_documents.extend(delimiters.drain(..).map(|delimiter| (delimiter, index)));
                let ends_group = command
                    .words
                    .first()
                    .is_none_or(|word| ["}", "done", "fi", "esac"].contains(&word.text.as_str()));
                if !command.words.is_empty() || command.stdin_path.is_some() {
                    self.note_assignments(&command);
                    self.commands.push(std::mem::take(&mut command));
                }
                if is_pipe {
                    let first_index =
                        if ends_group { index.saturating_sub(MAX_GROUP_COMMANDS) } else { index };
                    command.source_indexes.extend(first_index..self.commands.len());
                }
                match next {
                    _ if is_end => return,
                    Some('\n') => self.parse_here_documents(),
                    Some('(') => open_parentheses += 1,
                    Some(')') => open_parentheses -= i32::from(open_parentheses > 0),
                    _ => {}
                }
            } else if next == Some('#') {
                self.take_until(|character| character == '\n');
            } else if let Some(operator) = self.take_redirection_operator() {
                let operand = self.parse_word(&mut command, terminator, depth);
                match operator {
                    "<<<" => command.stdin_text = Some(operand.text),
                    "<<-" | "<<" => delimiters.push(operand.text),
                    "<" => command.stdin_path = Some(operand),
                    _ => {}
                }
            } else {
                let word = self.parse_word(&mut command, terminator, depth);
                command.words.push(word);
            }
        }
    }

    fn take_redirection_operator(&mut self) -> Option<&'static str> {
        let rest = self.rest.trim_start_matches(|character: char| character.is_ascii_digit());
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"];
        let operator = operators.into_iter().find(|operator| rest.starts_with(operator))?;
        let operand = &rest[operator.len()..];
        if operator.len() == 1 && operand.starts_with('(') {
            return None;
        }
        self.rest = operand.trim_start_matches([' ', '\t']);
        Some(operator)
    }

    fn parse_here_documents(&mut self) {
        for (delimiter, index) in std::mem::take(&mut self.here_documents) {
            let is_delimiter = |line: &&str| line.trim_start_matches('\t').trim_end() == delimiter;
            let lines = self.rest.split_inclusive('\n');
            // Without its closing line, the `<<` was most likely a shift.
            if self.unclosed_count >= MAX_UNCLOSED_HERE_DOCUMENTS
                || !lines.clone().any(|line| is_delimiter(&line))
            {
                self.unclosed_count += 1;
                continue;
            }
            let body: String = lines.take_while(|line| !is_delimiter(line)).collect();
            self.rest = &self.rest[body.len()..];
            self.take_until(|character| character == '\n');
            self.take_prefix("\n");
            if let Some(command) = self.commands.get_mut(index) {
                command.stdin_text = Some(body);
            }
        }
    }

    fn parse_word(
        &mut self,
        command: &mut OutlineCommand,
        terminator: Option<char>,
        depth: usize,
    ) -> OutlineWord {
        let (mut word, mut is_quoted) = (OutlineWord::default(), false);
        while let Some(next) = self.rest.chars().next() {
            let openers = ["$(", "`", "<(", ">("].into_iter().take(if is_quoted { 2 } else { 4 });
            let opener = openers.into_iter().find(|opener| self.rest.starts_with(opener));
            if let Some(opener) = opener.filter(|_| Some(next) != terminator) {
                self.take_prefix(opener);
                let first_index = self.commands.len();
                if depth < MAX_NESTING_DEPTH {
                    self.parse_list(Some(if next == '`' { '`' } else { ')' }), depth + 1);
                }
                command.source_indexes.extend(first_index..self.commands.len());
                word.is_dynamic = true;
                continue;
            }
            if !is_quoted && (" \t\n;&|()<>".contains(next) || Some(next) == terminator) {
                break;
            }
            self.take_char();
            match next {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    word.text += self.take_until(|character| character == '\'');
                    self.take_char();
                }
                '\\' => word.text.extend(self.take_char().filter(|escaped| *escaped != '\n')),
                '$' if !is_quoted && self.take_prefix("'") => self.parse_escaped_string(&mut word),
                '$' => self.expand_variable(&mut word),
                _ => {
                    word.is_dynamic |= !is_quoted && "*?[{".contains(next);
                    word.text.push(next);
                }
            }
        }
        word
    }

    /// The inside of `$'...'`.
    fn parse_escaped_string(&mut self, word: &mut OutlineWord) {
        while let Some(character) = self.take_char().filter(|character| *character != '\'') {
            word.is_dynamic |= character == '\\';
            word.text.extend(if character == '\\' { self.take_char() } else { Some(character) });
        }
    }

    fn expand_variable(&mut self, word: &mut OutlineWord) {
        let has_braces = self.take_prefix("{");
        let is_end = |character: char| match has_braces {
            true => character == '}',
            false => !character.is_ascii_alphanumeric() && character != '_',
        };
        let name = self.take_until(is_end).to_owned();
        if has_braces {
            self.take_char();
        }
        match self
            .variables
            .get(&name)
            .filter(|value| self.expanded_bytes + value.len() <= MAX_EXPANDED_BYTES)
        {
            Some(value) => {
                self.expanded_bytes += value.len();
                word.text += value;
            }
            None => word.is_dynamic = true,
        }
    }

    fn note_assignments(&mut self, command: &OutlineCommand) {
        let words = command.words.iter().skip_while(|word| ["export", "local"].contains(&word.text.as_str()));
        for (word, (name, value)) in words.map_while(|word| Some((word, word.text.split_once('=')?))) {
            match word.is_dynamic {
                true => self.variables.remove(name),
                false => self.variables.insert(name.to_owned(), value.to_owned()),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn get_word_lists(text: &str) -> Vec<String> {
        let format_word =
            |word: &OutlineWord| format!("{}{}", word.text, if word.is_dynamic { "?" } else { "" });
        let commands = outline_script(text, HashMap::new());
        commands
            .iter()
            .map(|command| Vec::from_iter(command.words.iter().map(format_word)).join(","))
            .collect()
    }

    #[test]
    fn quotes_comments_and_here_documents_hide_no_later_command() {
        for (text, expected) in [
            ("bash 'my s.sh' 2>&1 >log # it's\n./b", &["bash,my s.sh", "./b"][..]),
            ("cat > a <<E\nit's (\nE\nsh a", &["cat", "sh,a"]),
            ("x=\"$(sh a)\"; echo `sh b` $((1<<2))\nsh c", &["sh,a", "x=?", "sh,b", "echo,?,?", "sh,c"]),
            ("d=tools; (sh $d/a ${d}/b $e *.sh)", &["d=tools", "sh,tools/a,tools/b,?,*.sh?"]),
        ] {
            assert_eq!(get_word_lists(text), expected, "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_text_has_an_outline(text in r#"[a1 é\n;&|()<>$`"'\\{}#=-]{0,60}"#) {
            prop_assert!(get_word_lists(&text).len() <= text.len());
        }
    }
}
