//! The scopes that were in force, as the report shows them.

use labguard_audit::StateDirectory;
use labguard_display as display;
use serde_json::Value;

use crate::redact::SecretMasker;

/// What a client wants to know of a scope, as (key, label).
const SHOWN: [(&str, &str); 10] = [
    ("lab_networks", "Networks"),
    ("exclude", "Excluded"),
    ("ports", "Ports"),
    ("hosts", "Names"),
    ("valid_from", "Valid from"),
    ("valid_until", "Valid until"),
    ("listen_ports", "Inbound ports"),
    ("tools", "Checked tools"),
    ("unchecked_tools", "Unchecked tools"),
    ("shell", "Scripts"),
];

pub struct UsedScope {
    pub sha256: String,
    pub first_action: u64,
    pub text: String,
    pub facts: Vec<(&'static str, String)>,
    /// The file's own folders may be gone or be another machine's, so it is read as plain JSON.
    pub json: Value,
}

impl UsedScope {
    pub fn read(state: &StateDirectory, sha256: &str, first_action: u64, masker: &mut SecretMasker) -> Self {
        let text = state.read_stored_policy(sha256);
        let json: Value = text.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let facts = SHOWN
            .into_iter()
            .map(|(key, label)| (label, display::escape_line(&masker.mask(words(&json[key]))).into_owned()));
        let facts = facts.filter(|(_, text)| !text.is_empty()).collect();
        let text = text.map_or("Its text is missing from the state folder.".into(), |text| masker.mask(text));
        Self { sha256: sha256.to_owned(), first_action, text: display::escape_block(&text), facts, json }
    }
}

fn words(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(false) => String::new(),
        Value::Bool(true) => "allowed".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key} {}", words(value))).collect::<Vec<_>>().join(", ")
        }
    }
}
