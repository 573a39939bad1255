//! Where in a command a name stands, as bash would read the text around it.
//!
//! This follows quotes, comments, `$(...)` and here-documents. From any syntax that it does not follow,
//! every later place is [`Place::Unclear`].

use std::ops::Range;

/// They read every argument as code.
const READS_ALL_AS_CODE: [&str; 12] =
    ["eval", "ssh", "watch", "trap", "alias", "let", "awk", "gawk", "mawk", "sed", "xargs", "parallel"];
/// They read a here-document, or what follows an option such as `-c` or `-e`, as code. A version is left off.
const INTERPRETERS: &str = "sh bash dash zsh ksh su script expect python perl ruby php node nodejs lua pwsh \
    smbclient rpcclient mysql mariadb psql sqlite redis-cli ftp sftp lftp nc ncat msfconsole";
/// They take a word such as `ssh` or `mysql` for the name of a protocol, and run only what follows `-x`.
const LOGIN_TESTERS: [&str; 7] = ["hydra", "medusa", "ncrack", "patator", "nxc", "netexec", "crackmapexec"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Bare,
    SingleQuotes,
    DoubleQuotes,
    /// Inside `$'...'`.
    EscapeQuotes,
    /// A line of a here-document. With `expands`, bash substitutes in it.
    Document {
        expands: bool,
    },
    Comment,
    /// Right after a backslash, or within a variable's name.
    Syntax,
    /// In an argument that another program will read as code.
    Code,
    Unclear,
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub place: Place,
    /// What the word holds so far, if that is no more than dashes: how many.
    pub dashes_before: Option<usize>,
}

/// One simple command, as far as it has been read.
#[derive(Default)]
struct Simple {
    words: Vec<String>,
    word: String,
    has_word: bool,
    /// The quotes that are open.
    quotes: Option<Place>,
}

impl Simple {
    fn push(&mut self, text: &str) {
        self.word += text;
        self.has_word = true;
    }

    fn end_word(&mut self) {
        if std::mem::take(&mut self.has_word) {
            self.words.push(std::mem::take(&mut self.word));
        }
    }

    fn calls(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let mut names = self.words.iter().filter_map(|word| word.rsplit('/').next());
        names.any(|name| is_wanted(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')))
    }

    fn reads_input_as_code(&self) -> bool {
        self.calls(|name| name == "ssh" || INTERPRETERS.split_whitespace().any(|listed| listed == name))
    }

    fn is_in_code(&self) -> bool {
        if self
            .words
            .iter()
            .find(|word| *word != "sudo")
            .is_some_and(|tool| LOGIN_TESTERS.contains(&tool.as_str()))
        {
            return self.words.last().is_some_and(|word| word.eq_ignore_ascii_case("-x"));
        }
        let takes_code = |word: &str| match word.strip_prefix("--") {
            Some(long) => ["command", "execute", "eval"].contains(&long.split('=').next().unwrap_or(long)),
            None => word == "<<<" || word.starts_with('-') && word.ends_with(['c', 'e', 'r', 'x']),
        };
        let follows_option = self.words.last().is_some_and(|word| takes_code(word))
            || self.word.starts_with("--") && takes_code(&self.word);
        self.calls(|name| READS_ALL_AS_CODE.contains(&name)) || follows_option && self.reads_input_as_code()
    }
}

struct Document {
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
    is_code: bool,
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    names: &'a [Range<usize>],
    sites: Vec<Site>,
    command: Simple,
    /// The commands around an open `(` or `$(`.
    outer: Vec<Simple>,
    documents: Vec<Document>,
}

/// One site for each of `names`, which are in order.
pub fn sites(text: &str, names: &[Range<usize>]) -> Vec<Site> {
    let (sites, command, outer, documents) = Default::default();
    let mut reader = Reader { text, at: 0, names, sites, command, outer, documents };
    while reader.sites.len() < names.len() && reader.step().is_some() {}
    reader.note_up_to(usize::MAX, Place::Unclear);
    reader.sites
}

/// Whether a name that follows `before` is escaped, or is part of a variable's name.
fn is_syntax(before: &str) -> bool {
    let is_escaped = |text: &str| (text.len() - text.trim_end_matches('\\').len()) % 2 == 1;
    let stem = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    is_escaped(before) || stem.strip_suffix("${").or(stem.strip_suffix('$')).is_some_and(|it| !is_escaped(it))
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take(&mut self, expected: &str) -> bool {
        let is_next = self.rest().starts_with(expected);
        self.at += if is_next { expected.len() } else { 0 };
        is_next
    }

    fn take_line(&mut self) -> &'a str {
        let line = self.rest().split('\n').next().unwrap_or_default();
        self.at += line.len();
        line
    }

    /// Gives this place to the names that start before `end` and have none yet.
    fn note_up_to(&mut self, end: usize, place: Place) {
        for name in self.names[self.sites.len()..].iter().take_while(|name| name.start < end) {
            let before = &self.text[..name.start];
            let is_literal = matches!(place, Place::Comment | Place::Document { expands: false });
            let word = before.rsplit([' ', '\t', '\n', '"', '\'', '(', '`']).next().unwrap_or_default();
            let may_start_word = place == Place::Unclear || place == Place::Code;
            self.sites.push(Site {
                place: if !is_literal && is_syntax(before) { Place::Syntax } else { place },
                dashes_before: dashes(word).filter(|_| may_start_word),
            });
        }
    }

    /// Reads one piece. None at the end, and at syntax that is not followed.
    fn step(&mut self) -> Option<()> {
        self.note_up_to(self.at, Place::Syntax);
        let name = self.names.get(self.sites.len())?;
        if name.start == self.at {
            self.read_name(name.end);
            return Some(());
        }
        let c = self.rest().chars().next()?;
        self.at += c.len_utf8();
        match (self.command.quotes, c) {
            (Some(Place::SingleQuotes | Place::EscapeQuotes), '\'') | (Some(Place::DoubleQuotes), '"') => {
                self.command.quotes = None
            }
            (Some(Place::SingleQuotes), _) => self.command.push(c.encode_utf8(&mut [0; 4])),
            (_, '\\') if self.take("\n") => {}
            (_, '\\') => {
                let escaped = self.rest().chars().next()?;
                self.at += escaped.len_utf8();
                self.command.push(escaped.encode_utf8(&mut [0; 4]));
            }
            (None | Some(Place::DoubleQuotes), '`') => return None,
            (None | Some(Place::DoubleQuotes), '$') => self.read_expansion()?,
            (None, _) => self.read_bare(c)?,
            _ => self.command.push(c.encode_utf8(&mut [0; 4])),
        }
        Some(())
    }

    fn read_name(&mut self, end: usize) {
        if self.command.is_in_code() || self.outer.iter().any(Simple::is_in_code) {
            self.note_up_to(end, Place::Code);
        } else {
            let place = self.command.quotes.unwrap_or(Place::Bare);
            self.sites.push(Site { place, dashes_before: dashes(&self.command.word) });
        }
        self.command.push(&self.text[self.at..end]);
        self.at = end;
    }

    fn open_quotes(&mut self, quotes: Place) {
        self.command.push("");
        self.command.quotes = Some(quotes);
    }

    fn open_parenthesis(&mut self) -> Option<()> {
        // Two of them start arithmetic, which evaluates even quoted text.
        (!self.rest().starts_with('(')).then(|| self.outer.push(std::mem::take(&mut self.command)))
    }

    /// What follows a `$`.
    fn read_expansion(&mut self) -> Option<()> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        // An expansion may be empty, so it leaves the word as it was.
        self.command.push("");
        if self.take("(") {
            self.open_parenthesis()?;
        } else if self.command.quotes.is_none() && self.take("'") {
            self.open_quotes(Place::EscapeQuotes);
        } else if self.rest().starts_with('[') {
            return None;
        } else if !self.take("$") {
            let is_braced = self.take("{");
            self.at = self.text.len() - self.rest().trim_start_matches(is_name).len();
            (!is_braced || self.take("}")).then_some(())?;
        }
        Some(())
    }

    fn read_bare(&mut self, c: char) -> Option<()> {
        if " \t\n;&|<>()".contains(c) {
            // In `case`, a `)` closes no parenthesis. `[[` can evaluate quoted text.
            let word = self.command.word.as_str();
            (word != "[[" && (word != "case" || self.outer.is_empty())).then_some(())?;
            self.command.end_word();
        }
        match c {
            ' ' | '\t' => {}
            '\'' => self.open_quotes(Place::SingleQuotes),
            '"' => self.open_quotes(Place::DoubleQuotes),
            '#' if !self.command.has_word => {
                self.take_line();
                self.note_up_to(self.at, Place::Comment);
            }
            '<' if self.take("<<") => self.command.words.push("<<<".into()),
            '<' if self.take("<") => self.read_delimiter()?,
            '<' | '>' => _ = self.take("&"),
            '&' if self.take(">") => {}
            '(' => self.open_parenthesis()?,
            ')' => self.command = self.outer.pop().unwrap_or_default(),
            '\n' | ';' | '&' | '|' => {
                let is_code = std::mem::take(&mut self.command).reads_input_as_code();
                for document in &mut self.documents {
                    document.is_code |= is_code;
                }
                if c == '\n' {
                    std::mem::take(&mut self.documents).iter().try_for_each(|it| self.read_document(it))?;
                }
            }
            // A subscript is arithmetic too.
            '[' if self.rest().split(['\n', ';']).next()?.contains("]=") => return None,
            _ => self.command.push(c.encode_utf8(&mut [0; 4])),
        }
        Some(())
    }

    fn read_delimiter(&mut self) -> Option<()> {
        let strips_tabs = self.take("-");
        while self.take(" ") || self.take("\t") {}
        let written = self.rest().split([' ', '\t', '\n', ';', '&', '|', '<', '>', ')']).next()?;
        let mut unquoted =
            ['\'', '"'].into_iter().filter_map(|it| written.strip_prefix(it)?.strip_suffix(it));
        let delimiter = unquoted.next().or(written.strip_prefix('\\')).unwrap_or(written);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        (!delimiter.is_empty() && delimiter.chars().all(is_plain) && self.outer.is_empty()).then_some(())?;
        self.at += written.len();
        let expands = delimiter == written;
        self.documents.push(Document { delimiter: delimiter.into(), strips_tabs, expands, is_code: false });
        Some(())
    }

    fn read_document(&mut self, document: &Document) -> Option<()> {
        let Document { strips_tabs, expands, is_code, .. } = *document;
        loop {
            let line = self.take_line();
            if document.delimiter == if strips_tabs { line.trim_start_matches('\t') } else { line } {
                self.take("\n");
                return Some(());
            }
            let has_code = ["$(", "${", "$[", "`"].iter().any(|opening| line.contains(opening));
            (!expands || !has_code && !line.ends_with('\\')).then_some(())?;
            self.note_up_to(self.at, if is_code { Place::Code } else { Place::Document { expands } });
            self.take("\n").then_some(())?;
        }
    }
}

fn dashes(word: &str) -> Option<usize> {
    word.bytes().all(|byte| byte == b'-').then_some(word.len())
}

/// The delimiters of the text's here-documents, or words that may be.
pub fn delimiters(text: &str) -> impl Iterator<Item = &str> {
    text.split("<<").skip(1).filter_map(|rest| {
        let rest = rest.strip_prefix('-').unwrap_or(rest).trim_start_matches([' ', '\t', '\'', '"', '\\']);
        rest.split([' ', '\t', '\n', ';', '&', '|', '<', '>', ')', '\'', '"']).next()
    })
}
