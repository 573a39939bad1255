//! The kinds of text that are taken out, and what stands in their place.

/// Where two matches overlap, the earlier rule in this list names the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    PrivateKey,
    Jwt,
    VcsToken,
    ApiKey,
    PasswordHash,
    UrlPassword,
    Header,
    Secret,
    /// One of the operator's patterns, by position.
    Custom(u16),
    /// A value that another rule has found elsewhere.
    Known,
    Email,
    Ip,
    Mac,
    User,
}

impl Rule {
    /// The other rules find identifiers.
    pub fn is_secret(self) -> bool {
        self < Self::Email
    }

    /// A secret that a model may use by name. What the operator's patterns match is masked for good.
    pub fn is_built_in_secret(self) -> bool {
        self.is_secret() && !matches!(self, Self::Custom(_))
    }

    /// The name under which hits are counted.
    pub fn name(self) -> &'static str {
        self.wording().0
    }

    pub fn mask(self) -> &'static str {
        self.wording().1
    }

    fn wording(self) -> (&'static str, &'static str) {
        match self {
            Self::PrivateKey => ("private_key", "[REDACTED_PRIVATE_KEY]"),
            Self::Jwt => ("jwt", "[REDACTED_JWT]"),
            Self::VcsToken => ("vcs_token", "[REDACTED_VCS_TOKEN]"),
            Self::ApiKey => ("api_key", "[REDACTED_API_KEY]"),
            Self::PasswordHash => ("password_hash", "[REDACTED_HASH]"),
            Self::UrlPassword => ("url_password", "[REDACTED]"),
            Self::Header => ("header", "[REDACTED]"),
            Self::Secret | Self::Known => ("secret", "[REDACTED]"),
            Self::Custom(_) => ("custom", "[REDACTED]"),
            Self::Email => ("email", "[REDACTED_EMAIL]"),
            Self::Ip => ("ip", "[REDACTED_IP]"),
            Self::Mac => ("mac", "[REDACTED_MAC]"),
            Self::User => ("user", "[REDACTED_USER]"),
        }
    }
}
