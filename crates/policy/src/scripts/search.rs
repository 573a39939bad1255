//! Which words of a command name a script. This is a heuristic, and errs towards naming too many.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::{Finder, LOOKUP_STEPS};
use crate::command::{ControlOperator, OutlineCommand, OutlineWord, Redirect, outline_script};
use crate::directories::LAB_HOME;
use crate::list_element::ValidationLevel;
use crate::verdict::AllowedCommand;

const MAX_NESTING_DEPTH: usize = 4;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];
/// Each with the letters of its options whose value is code. Version suffixes are left out.
const INTERPRETERS: [(&str, &str); 17] = [
    ("python", "c"),
    ("pypy", "c"),
    ("perl", "eE"),
    ("ruby", "e"),
    ("php", "r"),
    ("node", "ep"),
    ("nodejs", "ep"),
    ("deno", ""),
    ("bun", "e"),
    ("lua", "e"),
    ("luajit", "e"),
    ("tclsh", ""),
    ("expect", "c"),
    ("pwsh", "c"),
    ("fish", "c"),
    ("java", ""),
    ("Rscript", "e"),
];
/// Each with its option whose value is a file of code or commands.
const SCRIPT_OPTIONS: [(&str, &str); 11] = [
    ("awk", "-f"),
    ("gawk", "-f"),
    ("mawk", "-f"),
    ("sed", "-f"),
    ("jq", "-f"),
    ("make", "-f"),
    ("psql", "-f"),
    ("gdb", "-x"),
    ("sftp", "-b"),
    ("msfconsole", "-r"),
    ("nmap", "--script"),
];
const SCRIPT_EXTENSIONS: [&str; 13] =
    ["sh", "bash", "py", "pl", "rb", "php", "js", "lua", "nse", "ps1", "tcl", "exp", "awk"];
/// Words after which another command begins.
const COMMAND_PREFIXES: [&str; 29] = [
    "!",
    "{",
    "if",
    "then",
    "elif",
    "else",
    "while",
    "until",
    "do",
    "time",
    "exec",
    "command",
    "builtin",
    "sudo",
    "env",
    "nice",
    "ionice",
    "nohup",
    "setsid",
    "stdbuf",
    "timeout",
    "xargs",
    "watch",
    "rlwrap",
    "strace",
    "ltrace",
    "proxychains",
    "proxychains4",
    "busybox",
];
/// Programs whose operands are shell text.
const EVALUATORS: [&str; 9] =
    ["eval", "trap", "watch", "tmux", "screen", "script", "su", "flock", "parallel"];
/// Programs that never run an operand.
const DATA_PROGRAMS: [&str; 30] = [
    "cat",
    "ls",
    "wc",
    "grep",
    "head",
    "tail",
    "less",
    "file",
    "stat",
    "diff",
    "chmod",
    "rm",
    "cp",
    "mv",
    "ln",
    "tee",
    "touch",
    "echo",
    "printf",
    "test",
    "[",
    "[[",
    "which",
    "tar",
    "zip",
    "curl",
    "wget",
    "scp",
    "md5sum",
    "sha256sum",
];

/// `python3` for `/usr/bin/python3`.
fn get_program_name(word: &OutlineWord) -> &str {
    word.text.rsplit('/').next().unwrap_or_default()
}

/// Whether the program is a shell, and the letters of its options whose value is code.
fn get_interpreter(word: &OutlineWord) -> Option<(bool, &'static str)> {
    let name = get_program_name(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let interpreter =
        INTERPRETERS.iter().find(|(known, _)| *known == name).map(|(_, letters)| (false, *letters));
    interpreter.or(SHELLS.contains(&name).then_some((true, "c")))
}

/// Whether a command word can follow this word.
fn is_command_prefix(word: &OutlineWord) -> bool {
    COMMAND_PREFIXES.contains(&get_program_name(word))
        || word.text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && !word.text.contains('/')
        || word.text.split_once('=').is_some_and(|(name, _)| !name.contains('/'))
}

fn make_literal(text: &str) -> OutlineWord {
    OutlineWord { text: text.to_owned(), is_dynamic: false }
}

impl Finder<'_> {
    pub(super) fn search_text(&mut self, text: &str, depth: usize) {
        if !self.spend_steps(text.len() + LOOKUP_STEPS) {
            return;
        }
        let variables = [("HOME", LAB_HOME), ("PWD", "."), ("TMPDIR", "/tmp")];
        let commands =
            outline_script(text, HashMap::from(variables.map(|(name, value)| (name.into(), value.into()))));
        for (index, command) in commands.iter().enumerate() {
            if self.spend_steps(
                command.words.iter().map(|word| word.text.len()).sum::<usize>() + self.search_path.len(),
            ) {
                self.search_command(&commands, index, depth);
            }
        }
    }

    pub(super) fn search_clauses(&mut self, allowed: &AllowedCommand) {
        let may_run_script = |trust, word: &String| {
            trust != ValidationLevel::Checked || get_interpreter(&make_literal(word)).is_some()
        };
        if !allowed.elements().iter().any(|clause| may_run_script(clause.trust, &clause.argv[0])) {
            return;
        }
        let mut commands = Vec::new();
        for clause in allowed.elements() {
            let stdin_path = clause.redirects.iter().rev().find_map(|redirect| match redirect {
                Redirect::FromFile(path) => Some(make_literal(path)),
                _ => None,
            });
            let previous_index =
                commands.len().checked_sub(1).filter(|_| clause.joiner == ControlOperator::Pipe);
            commands.push(OutlineCommand {
                words: clause.argv.iter().map(|word| make_literal(word)).collect(),
                stdin_path,
                stdin_text: None,
                source_indexes: Vec::from_iter(previous_index),
            });
            if may_run_script(clause.trust, &clause.argv[0]) {
                self.search_command(&commands, commands.len() - 1, 0);
            }
        }
    }

    fn search_command(&mut self, commands: &[OutlineCommand], index: usize, depth: usize) {
        let words = &commands[index].words[..];
        for list in words.iter().filter_map(|word| word.text.strip_prefix("PATH=")) {
            self.add_search_path(list);
        }
        let mut start = words.iter().position(|word| word.text == "{").unwrap_or(0);
        // After an option, as in `sudo -u root ./a` and `sudo -n ./a`, a word may be its value or the program.
        loop {
            start += words[start..].iter().take_while(|word| is_command_prefix(word)).count();
            let (Some(word), operands) = (words.get(start), words.get(start + 1..).unwrap_or_default())
            else {
                break;
            };
            let option = start
                .checked_sub(1)
                .map(|previous| words[previous].text.as_str())
                .filter(|it| it.starts_with('-'));
            let program = get_program_name(word);
            match operands.first() {
                _ if option == Some("-C") => self.change_directory(Some(word)),
                _ if ["cd", "pushd"].contains(&program) => {
                    return self.change_directory(operands.iter().find(|word| !word.text.starts_with('-')));
                }
                Some(operand) if word.text == "." || word.text == "source" => {
                    match operand.is_dynamic || operand.text.starts_with("/dev/") {
                        true => self.search_input(commands, index),
                        false => self.require_file(operand),
                    }
                }
                _ if word.text.contains('/') => self.require_file(word),
                _ if word.is_dynamic && word.text.is_empty() => self.search_input(commands, index),
                _ => self.add_program(&word.text),
            }
            if DATA_PROGRAMS.contains(&program) {
                return;
            }
            if option.is_none() || get_interpreter(word).is_some() {
                break;
            }
            start += 1;
        }
        if words.iter().take(start + 1).any(|word| EVALUATORS.contains(&get_program_name(word))) {
            words.iter().skip(start).for_each(|word| self.search_code(word, commands, index, depth));
        }
        if let Some((position, interpreter)) =
            words.iter().enumerate().find_map(|(position, word)| Some((position, get_interpreter(word)?)))
        {
            self.search_interpreter(&words[position + 1..], interpreter, (commands, index, depth));
        }
        let script_option = words.iter().take(start + 1).find_map(|word| {
            SCRIPT_OPTIONS.iter().find(|(name, _)| *name == get_program_name(word)).map(|(_, option)| *option)
        });
        for (position, word) in words.iter().enumerate().filter(|(_, word)| !word.is_dynamic) {
            let previous = position.checked_sub(1).map_or("", |previous| &words[previous].text);
            let value = word.text.rsplit_once('=').map_or(&*word.text, |(_, value)| value);
            let extension = Path::new(value).extension().unwrap_or_default();
            if let Some(attached) = script_option.and_then(|option| word.text.strip_prefix(option)) {
                self.add_file(attached.trim_start_matches('='));
            } else if Some(previous) == script_option
                || ["-exec", "-execdir"].contains(&previous)
                || SCRIPT_EXTENSIONS.iter().any(|known| extension == *known)
            {
                self.add_file(value);
            }
        }
    }

    fn search_interpreter(
        &mut self,
        arguments: &[OutlineWord],
        (is_shell, code_letters): (bool, &str),
        (commands, index, depth): (&[OutlineCommand], usize, usize),
    ) {
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let letters = argument.text.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
            match letters {
                Some("") => break,
                Some("s") if is_shell => break,
                Some(letters) if code_letters == "c" && !is_shell && letters.starts_with('m') => {
                    let attached = Some(&letters[1..]).filter(|name| !name.is_empty());
                    let module = attached.or_else(|| arguments.next().map(|word| word.text.as_str()));
                    let module = module.unwrap_or_default().replace('.', "/");
                    self.add_file(&format!("{module}.py"));
                    self.add_file(&format!("{module}/__main__.py"));
                    return;
                }
                // perl's `-Mautodie` and `-Ilib` have a value attached.
                Some(letters)
                    if letters.ends_with(|it| code_letters.contains(it))
                        && !letters.starts_with(['M', 'I', 'W', 'X']) =>
                {
                    match arguments.next() {
                        Some(code) if is_shell || code.is_dynamic && code.text.is_empty() => {
                            self.search_code(code, commands, index, depth)
                        }
                        _ => {}
                    }
                    return;
                }
                _ if argument.text.starts_with('-') => {}
                _ if argument.is_dynamic || argument.text.starts_with("/dev/") => {
                    return self.search_input(commands, index);
                }
                _ if self.add_file(&argument.text)
                    || self.add_file(&format!("{}/__main__.py", argument.text)) =>
                {
                    return;
                }
                _ if argument.text.contains(['.', '/']) => return self.require_file(argument),
                // The value of an option, or a subcommand.
                _ => {}
            }
        }
        match &commands[index].stdin_text {
            Some(text) if is_shell => self.search_code(&make_literal(text), commands, index, depth),
            Some(_) => {}
            None if commands[index].stdin_path.is_none() && commands[index].source_indexes.is_empty() => {}
            None => self.search_input(commands, index),
        }
    }

    /// `code` is shell text that the command at `index` runs.
    fn search_code(&mut self, code: &OutlineWord, commands: &[OutlineCommand], index: usize, depth: usize) {
        if code.is_dynamic && code.text.is_empty() {
            self.search_input(commands, index);
        } else if depth < MAX_NESTING_DEPTH {
            self.search_text(&code.text, depth + 1);
        }
    }

    /// The command at `index` runs code that a redirection, other commands or a variable give it.
    fn search_input(&mut self, commands: &[OutlineCommand], index: usize) {
        let (mut pending, mut visited, mut has_found) = (vec![index], BTreeSet::new(), false);
        while let Some(source) = pending.pop().filter(|_| self.spend_steps(LOOKUP_STEPS)) {
            let command = &commands[source];
            let operands = command.words.iter().skip(1).filter(|_| source != index);
            for word in operands.chain(&command.stdin_path).filter(|word| !word.is_dynamic) {
                has_found |= self.add_file(&word.text);
            }
            pending.extend(command.source_indexes.iter().filter(|source| visited.insert(**source)));
        }
        if !has_found {
            self.note_unknown_code();
        }
    }
}
