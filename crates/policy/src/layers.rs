//! Merges one profile table over another. `extends`, `[subcommands]` and `[when]` all work this way.

use anyhow::{Context, Result, anyhow};
use toml::{Table, Value};

use super::profile::{Profile, contains_spelling};
use super::{built_in, spelling};

/// The keys under which an option is allowed or refused.
const GRAMMAR_KEYS: [&str; 4] = ["flags", "options", "attached", "refuse"];
/// The lists that a layer appends to. It replaces any other list.
const APPENDED_LISTS: [&str; 4] = ["flags", "require", "prepend", "reads"];

/// Parses a profile's table and merges it over the one that it extends. Only built-in profiles can be extended.
pub(super) fn flatten(text: &str) -> Result<Table> {
    let mut table: Table = text.parse()?;
    let Some(Value::String(name)) = table.remove("extends") else { return Ok(table) };
    let base =
        built_in::find_text(built_in::TOOLS, &name).or_else(|| built_in::find_text(built_in::SHARED, &name));
    let base = base.ok_or_else(|| {
        let names = built_in::TOOLS.iter().chain(built_in::SHARED).map(|(name, _)| *name);
        anyhow!("extends: {name} is not a built-in profile{}", spelling::format_suggestion(&name, names))
    })?;
    let mut full_table = flatten(base)?;
    // The base's examples may be wrong for the merged profile.
    full_table.remove("examples");
    merge_layer(&mut full_table, table);
    Ok(full_table)
}

fn merge_layer(base: &mut Table, layer: Table) {
    for key in GRAMMAR_KEYS {
        let named: Vec<_> = get_groups(&layer, key).flat_map(str::split_ascii_whitespace).collect();
        // An option may have both a separate and an attached value, so one does not override the other.
        let coexist = |other: &str| other != key && (key == "attached" || other == "attached");
        for other in
            GRAMMAR_KEYS.into_iter().filter(|other| !coexist(other) || [key, other].contains(&"refuse"))
        {
            remove_spellings(base.get_mut(other), &named);
        }
    }
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Array(old)), Value::Array(additions)) if APPENDED_LISTS.contains(&key.as_str()) => {
                old.extend(additions)
            }
            (Some(Value::Table(old)), Value::Table(additions))
                if ["subcommands", "when"].contains(&key.as_str()) =>
            {
                for (name, value) in additions {
                    match (old.get_mut(&name), value) {
                        (Some(Value::Table(old)), Value::Table(additions)) => merge_layer(old, additions),
                        (_, value) => drop(old.insert(name, value)),
                    }
                }
            }
            (Some(Value::Table(old)), Value::Table(additions)) => old.extend(additions),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// The groups of spellings under one of the grammar's keys.
fn get_groups<'t>(table: &'t Table, key: &str) -> impl Iterator<Item = &'t str> {
    let listed = table.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    listed
        .chain(table.get(key).and_then(Value::as_table).into_iter().flat_map(Table::keys).map(String::as_str))
}

/// Removes the `named` spellings from a list or table of groups, since the overriding layer redefines them.
fn remove_spellings(groups: Option<&mut Value>, named: &[&str]) {
    let rest = |group: &str| {
        let kept: Vec<_> =
            group.split_ascii_whitespace().filter(|spelling| !named.contains(spelling)).collect();
        Some(kept.join(" ")).filter(|rest| !rest.is_empty())
    };
    match groups.filter(|_| !named.is_empty()) {
        Some(Value::Array(list)) => {
            *list = list.iter().filter_map(|group| rest(group.as_str()?)).map(Value::String).collect();
        }
        Some(Value::Table(table)) => {
            let old = std::mem::take(table).into_iter();
            *table = old.filter_map(|(group, value)| Some((rest(&group)?, value))).collect();
        }
        _ => {}
    }
}

impl Profile {
    pub(super) fn from_table(mut table: Table, sha256: String) -> Result<Self> {
        // The layers are parsed only when a command needs them.
        let has_layers = table.contains_key("subcommands") || table.contains_key("when");
        let full_table = if has_layers { table.clone() } else { Table::new() };
        table.retain(|key, _| !["subcommands", "when"].contains(&key));
        let mut profile = Self { sha256, table: full_table, ..table.try_into()? };
        profile.resolve_types()?;
        profile.validate().map(|()| profile)
    }

    /// The keys of `[subcommands]` or of `[when]`.
    pub(super) fn get_layer_keys(&self, kind: &str) -> impl Iterator<Item = &str> {
        get_groups(&self.table, kind)
    }

    pub(super) fn get_subcommand_names(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            self.get_layer_keys("subcommands").flat_map(str::split_ascii_whitespace).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub(super) fn for_subcommand(&self, name: &str) -> Result<Self> {
        self.with_layers("subcommands", &|key| contains_spelling(key, name))
    }

    /// This profile merged with each layer of `kind` for which `applies` is true, in key order.
    pub(super) fn with_layers(&self, kind: &str, applies: &dyn Fn(&str) -> bool) -> Result<Self> {
        Self::from_table(with_layers(&self.table, kind, applies), self.sha256.clone())
            .context(kind.to_owned())
    }
}

pub(super) fn with_layers(table: &Table, kind: &str, applies: &dyn Fn(&str) -> bool) -> Table {
    let mut table = table.clone();
    let Some(Value::Table(layers)) = table.remove(kind) else { return table };
    for (key, layer) in layers {
        let Value::Table(mut layer) = layer else { continue };
        if applies(&key) {
            // A subcommand's `prepend` words directly follow its name, ahead of the profile's.
            let own = if kind == "subcommands" { layer.remove("prepend") } else { None };
            if let Some(Value::Array(mut words)) = own {
                words.extend(table.get("prepend").and_then(Value::as_array).into_iter().flatten().cloned());
                table.insert("prepend".into(), words.into());
            }
            merge_layer(&mut table, layer);
        }
    }
    table
}
