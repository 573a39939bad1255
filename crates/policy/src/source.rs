//! The source of a profile's text: the operator's directory, or the built-in set.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use labguard_files::{sha256, text};
use serde::Serialize;

use super::profile::{Profile, contains_spelling};
use super::{built_in, layers, spelling};

const MAX_PROFILE_BYTES: u64 = 256 * 1024;

/// A profile's text, and where it came from.
#[derive(Clone, Serialize)]
pub struct ProfileSource {
    pub tool: String,
    pub text: Cow<'static, str>,
    /// The operator's file; none for a built-in profile.
    pub path: Option<PathBuf>,
}

/// The files in the operator's directory that look like profiles. One listing serves any number of tools.
fn list_profile_files(directory: Option<&Path>) -> Result<Vec<PathBuf>> {
    let Some(directory) = directory else { return Ok(Vec::new()) };
    let mut files = Vec::new();
    for entry in Path::new(".").join(directory).read_dir().with_context(|| directory.display().to_string())? {
        let path = directory.join(entry?.file_name());
        if path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("toml")) {
            files.push(path);
        }
    }
    Ok(files)
}

impl ProfileSource {
    /// The operator's profile for a tool, or else the built-in one.
    pub fn find(tool: &str, profile_directory: Option<&Path>) -> Result<Self> {
        Self::find_in_files(tool, &list_profile_files(profile_directory)?)
    }

    pub fn find_each(tools: &[String], profile_directory: Option<&Path>) -> Result<Vec<Self>> {
        let own = list_profile_files(profile_directory)?;
        tools.iter().map(|tool| Self::find_in_files(tool, &own)).collect()
    }

    /// Every available profile, sorted by name.
    pub fn list_all(profile_directory: Option<&Path>) -> Result<Vec<Self>> {
        let own = list_profile_files(profile_directory)?;
        let own_tools = own.iter().filter_map(|path| path.file_stem()?.to_str());
        let mut tools: Vec<_> = own_tools
            .filter(|tool| !tool.starts_with('.'))
            .chain(built_in::TOOLS.iter().map(|(name, _)| *name))
            .collect();
        tools.sort_unstable();
        tools.dedup();
        tools.iter().map(|tool| Self::find_in_files(tool, &own)).collect()
    }

    /// The profile in a file named `TOOL.toml`.
    pub fn read(path: &Path) -> Result<Self> {
        let tool = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        ensure!(
            path.extension().is_some_and(|suffix| suffix == "toml"),
            "{}: a profile's name must end in .toml, in lower case; rename it to {tool}.toml",
            path.display()
        );
        spelling::check_tool_name(&tool)?;
        let text = text::decode(&text::read_limited(path, MAX_PROFILE_BYTES)?);
        let text = text.with_context(|| path.display().to_string())?;
        Ok(Self { tool, text: text.into(), path: Some(path.canonicalize()?) })
    }

    fn find_in_files(tool: &str, own: &[PathBuf]) -> Result<Self> {
        spelling::check_tool_name(tool)?;
        // Lower case sorts last, so `wc.toml` takes precedence over `wc.TOML`.
        if let Some(path) = own.iter().filter(|path| path.file_stem().is_some_and(|stem| stem == tool)).max()
        {
            return Self::read(path);
        }
        match built_in::find_text(built_in::TOOLS, tool) {
            Some(text) => Ok(Self { tool: tool.to_owned(), text: Cow::Borrowed(text), path: None }),
            None => bail!(
                "{tool} has no profile: `labguard profile list` shows them, and profiles_dir takes your own{}",
                spelling::format_suggestion(tool, built_in::TOOLS.iter().map(|(name, _)| *name))
            ),
        }
    }

    pub fn sha256(&self) -> String {
        sha256(self.text.as_bytes())
    }

    pub(super) fn origin(&self) -> String {
        self.path.as_ref().map_or_else(|| format!("profile {}", self.tool), |p| p.display().to_string())
    }

    pub fn parse(&self) -> Result<Profile> {
        self.parse_table()
            .and_then(|table| Profile::from_table(table, self.sha256()))
            .with_context(|| self.origin())
    }

    /// The profile's keys with all that it inherits, once for each subcommand or else once with no name.
    pub fn get_tables(&self) -> Result<Vec<(Option<String>, toml::Table)>> {
        let (table, profile) = (self.parse_table()?, self.parse()?);
        let names = profile.get_subcommand_names();
        if names.is_empty() {
            return Ok(vec![(None, table)]);
        }
        let subcommand_table =
            |name: &str| layers::with_layers(&table, "subcommands", &|key| contains_spelling(key, name));
        Ok(names.into_iter().map(|name| (Some(name.to_owned()), subcommand_table(name))).collect())
    }

    fn parse_table(&self) -> Result<toml::Table> {
        ensure!(!self.text.trim().is_empty(), "the file is empty; fill it or remove it");
        // A table has no line numbers, so the operator's text is first parsed on its own.
        if self.path.is_some() {
            toml::from_str::<Profile>(&self.text).map_err(|error| {
                let before = &self.text[..error.span().map_or(0, |span| span.start)];
                let line = before.matches('\n').count();
                let key = self.text.lines().nth(line).and_then(|text| text.split_once('='));
                let key = key.map_or_else(String::new, |(key, _)| format!("{}: ", key.trim()));
                anyhow!("line {}: {key}{}", line + 1, spelling::add_suggestion(error.message()))
            })?;
        }
        let mut table = layers::flatten(&self.text)?;
        table.entry("usage").or_insert_with(|| format!("{} ARGUMENT...", self.tool).into());
        Ok(table)
    }

    /// One of the base profiles that built-in profiles extend.
    pub fn find_shared(name: &str) -> Option<Self> {
        let text = Cow::Borrowed(built_in::find_text(built_in::SHARED, name)?);
        Some(Self { tool: name.to_owned(), text, path: None })
    }
}
