//! The SQL that only reads. Text that dialects tokenise differently is never accepted.

use super::is_listed;

const READ_STATEMENTS: &str = "select show describe desc explain with table values";
/// None may stand anywhere in a query: they nest in `WITH` and `EXPLAIN`, and T-SQL needs no `;` before them.
const WRITE_KEYWORDS: &str = "insert update delete merge upsert into drop create alter truncate rename grant revoke \
    deny exec execute call do copy load set lock kill shutdown backup restore dbcc reconfigure attach pragma \
    declare begin disable enable writetext updatetext";
/// The words that may precede `(`. Any other could be a function with side effects.
const PURE_FUNCTIONS: &str = "select from join where on using and or not in exists any all some as union except \
    intersect values over filter by having when then else case like between distinct top limit explain \
    count sum avg min max abs round floor ceil mod coalesce nullif ifnull isnull if greatest least cast convert \
    char varchar nvarchar decimal numeric length len char_length lower upper trim ltrim rtrim left right mid \
    substr substring substring_index split_part position instr locate replace reverse repeat lpad rpad format \
    concat concat_ws group_concat string_agg array_agg array_to_string unnest json_agg to_json row_to_json \
    json_extract row_number rank ascii chr hex unhex encode decode to_base64 from_base64 md5 sha1 sha2 \
    now date year month day extract to_char date_format from_unixtime sleep pg_sleep generate_series \
    version sqlite_version user current_user session_user system_user database schema current_database \
    current_schema current_setting db_name user_name suser_name is_srvrolemember inet_server_addr inet_server_port \
    has_table_privilege has_database_privilege pg_size_pretty pg_database_size load_file pg_read_file pg_ls_dir";

#[derive(PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Quoted,
    Symbol(char),
}

/// None if `sql` holds a comment, a backslash, a dollar quote or an unterminated quote.
fn tokenize(sql: &str) -> Option<Vec<Token<'_>>> {
    let is_word_character = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let (mut tokens, mut rest) = (Vec::new(), sql.trim_start());
    while let Some(first) = rest.chars().next() {
        let (token, length) = match first {
            '\'' | '"' | '`' => {
                let (content, _) = rest[1..].split_once(first)?;
                // sqlmap splits at every `;`, a backtick quotes only in MySQL,
                // and `q'[...]'` has delimiters of its own in Oracle.
                let is_ambiguous = content.contains(['\\', ';'])
                    || first == '`' && content.contains(['\'', '"', '(', '/'])
                    || matches!(tokens.last(), Some(Token::Word(prefix)) if is_listed("q nq", prefix));
                ((!is_ambiguous).then_some(Token::Quoted)?, content.len() + 2)
            }
            // mysql's client ends a statement there.
            '\\' if rest.starts_with("\\G") => (Token::Symbol(';'), 2),
            '\\' | '#' | '$' | '[' | '{' => return None,
            _ if rest.starts_with("--") || rest.starts_with("/*") || !first.is_ascii() => return None,
            // A number ends before a letter: `1into` is two tokens.
            _ if first.is_ascii_digit() => {
                let length = rest.find(|character| !is_word_character(character)).unwrap_or(rest.len());
                let digits = rest[..length].strip_prefix("0x").map_or_else(
                    || rest[..length].bytes().all(|byte| byte.is_ascii_digit()),
                    |hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
                );
                (digits.then_some(Token::Word(&rest[..length]))?, length)
            }
            _ if is_word_character(first) => {
                let length = rest.find(|next| !is_word_character(next) && next != '$').unwrap_or(rest.len());
                (Token::Word(&rest[..length]), length)
            }
            _ => (Token::Symbol(first), 1),
        };
        tokens.push(token);
        rest = rest[length..].trim_ascii_start();
    }
    Some(tokens)
}

fn is_read_statement(tokens: &[Token]) -> bool {
    let Some(first) = tokens.iter().find(|token| **token != Token::Symbol('(')) else { return true };
    let Token::Word(verb) = first else { return false };
    // mysql's client ends these at a line break, after which another statement could follow.
    if is_listed("use status", verb) {
        return tokens.len() == 1 + usize::from(is_listed("use", verb));
    }
    let is_write = |token: &Token| match token {
        // SHOW CREATE TABLE prints a definition.
        Token::Word(word) if is_listed("show", verb) && is_listed("create", word) => false,
        Token::Word(word) => is_listed(WRITE_KEYWORDS, word),
        _ => false,
    };
    let is_unknown_call = |pair: &[Token]| match pair {
        [Token::Word(name), Token::Symbol('(')] => !is_listed(PURE_FUNCTIONS, name),
        [Token::Quoted, Token::Symbol('(')] => true,
        _ => false,
    };
    is_listed(READ_STATEMENTS, verb)
        && !tokens.iter().any(is_write)
        && !tokens.windows(2).any(is_unknown_call)
}

pub(super) fn is_read_only(sql: &str) -> bool {
    tokenize(sql)
        .is_some_and(|tokens| tokens.split(|token| *token == Token::Symbol(';')).all(is_read_statement))
}

/// A fragment may open or close a quote or a comment, so all of its text is taken for code.
pub(super) fn is_read_only_fragment(fragment: &str) -> bool {
    let find_words = |text| str::split(text, |it: char| !it.is_ascii_alphanumeric() && it != '_');
    let is_write =
        |word: &str| is_listed(WRITE_KEYWORDS, word.trim_start_matches(|it: char| it.is_ascii_digit()));
    let mut before_parentheses = fragment.split('(').rev().skip(1);
    // A percent-encoded byte could be any of these once the server has decoded it.
    let is_encoded = fragment
        .split('%')
        .skip(1)
        .any(|rest| rest.get(..2).is_some_and(|it| u8::from_str_radix(it, 16).is_ok()));
    !fragment.contains(';')
        && !fragment.contains("*/")
        && !is_encoded
        && !find_words(fragment).any(is_write)
        && before_parentheses.all(|text| {
            find_words(text.trim_end())
                .next_back()
                .is_none_or(|name| name.is_empty() || is_listed(PURE_FUNCTIONS, name))
        })
}
