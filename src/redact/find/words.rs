//! Word lists that separate credentials from identifiers and messages.

use std::sync::OnceLock;

use foldhash::HashSet;

/// No word of any set is longer.
const MAX_WORD_BYTES: usize = 15;

/// A set of space-separated lower-case words, indexed on first use.
pub struct WordSet {
    words: &'static str,
    index: OnceLock<HashSet<&'static [u8]>>,
}

impl WordSet {
    pub const fn new(words: &'static str) -> Self {
        Self { words, index: OnceLock::new() }
    }

    /// Ignores ASCII case.
    pub fn contains(&self, word: &[u8]) -> bool {
        let mut buffer = [0; MAX_WORD_BYTES];
        let Some(lower_case) = buffer.get_mut(..word.len()) else { return false };
        lower_case.copy_from_slice(word);
        lower_case.make_ascii_lowercase();
        let index = self.index.get_or_init(|| self.words.split(' ').map(str::as_bytes).collect());
        index.contains(&*lower_case)
    }
}

/// Keywords, type names and null values. They are literals only inside quotes.
pub static LANGUAGE_KEYWORDS: WordSet = WordSet::new(
    "null none nil true false yes no undefined undef new await async function func lambda not typeof yield \
     shift self this str string bytes int integer bool boolean char varchar text any optional mixed array \
     object dict list tuple callable void sub do if case",
);

/// Values that describe the state of a credential.
pub static STATUS_WORDS: WordSet = WordSet::new(
    "expired invalid valid missing required optional incorrect wrong correct mismatch revoked rejected accepted \
     denied failed failure error unknown unset empty blank hidden masked redacted omitted disabled enabled \
     changed unchanged updated ok unauthorized forbidden unavailable unsupported malformed pending absent \
     present success successful n/a include omit same-origin bearer basic",
);

/// Words with which a sentence continues after `password:`.
pub static SENTENCE_WORDS: WordSet = WordSet::new(
    "a an the this that these those it its is are was were be been has have had do does did not no can cannot \
     could couldn't can't don't doesn't must may should will would please try enter type use using used see \
     check to of in on at for from with by as if when where which what and or but too only all any some one \
     each you your we our they there here either both unable access permission authentication connection \
     login user users account minimum maximum length contains contain returns return set sets get gets \
     expected got found given specified name value bad such unexpected operation command syntax",
);

/// Words that occur in messages about credentials, and rarely in passphrases.
pub static MESSAGE_WORDS: WordSet = WordSet::new(
    "password passwords token tokens must cannot can't should please enter your again invalid incorrect wrong \
     required missing expired failed failure error denied characters not unable least confirm match field \
     optional specified used using authentication username",
);

/// Parts of the names that programs give to variables that hold a credential.
pub static VARIABLE_WORDS: WordSet = WordSet::new(
    "password passwd pass pwd pw passphrase token tok key auth cookie cookies credential credentials cred creds \
     hash hashed new old raw plain given current input value val var arg args argv kwargs param params option \
     options opt opts config conf cfg settings env environ process os sys request req response res resp body \
     form post get query data json payload headers header session row result self this cls other user username \
     name login db api access refresh csrf confirm stored entered provided submitted default encrypted encoded \
     decoded str text line match next field props state ctx context client buf buffer tmp id md5 sha1 sha256",
);

/// Names of algorithms and encodings. Their digits do not indicate a generated value.
pub static TECHNICAL_TERMS: WordSet = WordSet::new(
    "md4 md5 sha1 sha2 sha224 sha256 sha384 sha512 base32 base64 b64 utf8 utf16 oauth1 oauth2 x509 pkcs1 pkcs5 \
     pkcs7 pkcs8 pkcs11 pkcs12 pbkdf2 argon2 aes128 aes192 aes256 rc4 des3 krb5 ntlmv1 ntlmv2 ipv4 ipv6 int32 \
     int64 uint8 uint32 uint64 ed25519 x86 apache2 win32 asn1 ssh2 smb2 smb3 http2 html5",
);

/// Default passwords, default accounts and frequent words. Masking them wherever they occur would make other
/// text unreadable, and the context would reveal them.
static COMMON_WORDS: WordSet = WordSet::new(
    "passwords secret admin administrator root guest test testing demo anonymous postgres postgresql mysql \
     oracle redis tomcat apache nginx ubuntu debian kali linux windows system server service public private \
     local localhost master shadow backup home index web www ftp ssh http https mail nobody daemon support info \
     database security internal external successfully succeeded authenticated authorization connected \
     disconnected received supplied generated plaintext cleartext requests sessions services software hardware \
     download metadata protocol operator developer production development standard original previous continue \
     complete completed argument parameter variable identifier certificate signature directory filename \
     hostname interface information application configuration management manager wordpress mysqladmin \
     phpmyadmin sysadmin webadmin www-data raspberry metasploit workgroup microsoft x86_64 deleted anything \
     something changeme 12345678 00000000",
);

/// Whether `word` also occurs in text that is unrelated to any credential.
pub fn is_common_word(word: &[u8]) -> bool {
    [
        &COMMON_WORDS,
        &LANGUAGE_KEYWORDS,
        &STATUS_WORDS,
        &SENTENCE_WORDS,
        &MESSAGE_WORDS,
        &VARIABLE_WORDS,
        &TECHNICAL_TERMS,
    ]
    .iter()
    .any(|set| set.contains(word))
}

/// Splits `snake_case`, `kebab-case`, dotted and `camelCase` names. Digits stay with the preceding word.
pub fn split_identifier(identifier: &[u8]) -> impl Iterator<Item = &[u8]> {
    identifier.split(|byte| !byte.is_ascii_alphanumeric()).flat_map(|part| {
        part.chunk_by(|left, right| left.is_ascii_uppercase() || !right.is_ascii_uppercase())
    })
}
