//! The tools that a model can call, and their arguments.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::model::Tool;

/// Clients add these to every call for their own use. Any other unknown argument is refused, since
/// the model may be relying on it.
const ADDED_BY_CLIENTS: [&str; 8] = [
    "wait_for_previous",
    "description",
    "explanation",
    "reason",
    "random_string",
    "task_progress",
    "toolAction",
    "toolSummary",
];

pub const RUN_COMMAND: Tool = Tool {
    name: "run_command",
    description: "Run a command on the practice lab, once a person approves it. If it takes long, listens \
        or is interactive, the result is a job number.",
    parameters: schema::<Run>,
};
pub const SEND_INPUT: Tool = Tool {
    name: "send_input",
    description: "Type a line or a key into an interactive job, and get what it prints next.",
    parameters: schema::<Input>,
};
pub const WRITE_FILE: Tool = Tool {
    name: "write_file",
    description: "Make or replace a text file in the work folder, once a person approves it.",
    parameters: schema::<WriteFile>,
};
pub const GET_JOB: Tool = Tool {
    name: "get_job",
    description: "Wait for a job's result or an interactive job's new output, or fetch another page of a result.",
    parameters: schema::<JobPage>,
};
pub const CANCEL_JOB: Tool = Tool {
    name: "cancel_job",
    description: "Stop a job that is waiting or running.",
    parameters: schema::<JobNumber>,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The command, such as: nmap -sV -p 22,80 192.168.56.101
    pub command: String,
    /// Keep it open on a terminal, to type into with send_input: for a login, a console or nc -l
    pub interactive: Option<bool>,
    /// Ports on which lab hosts may connect in while it runs. nc -l needs none
    pub listen: Option<Vec<u16>>,
    /// Stop it after this long
    pub timeout_seconds: Option<std::num::NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The number that run_command gave
    pub job: u64,
    /// A line, sent with Enter
    pub text: Option<String>,
    /// Instead of text, one key: a character, or a name such as ctrl-c, ctrl-d, enter, space, tab or up
    pub key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// Such as notes/users.txt. Missing folders are made
    pub path: String,
    /// The whole text of the file
    pub content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobPage {
    /// The number that run_command gave
    pub job: u64,
    /// Which page of the output; the first is 1
    pub page: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobNumber {
    /// The number that run_command gave
    pub job: u64,
}

/// A JSON schema that every client takes: one type for each property, and no more than a description.
pub fn schema<Arguments: JsonSchema>() -> Value {
    fn plain(property: &Value) -> Value {
        let kept = property.as_object().into_iter().flatten().filter_map(|(key, value)| {
            let value = match key.as_str() {
                "type" => value.get(0).unwrap_or(value).clone(),
                "items" => plain(value),
                "description" => value.clone(),
                _ => return None,
            };
            Some((key.clone(), value))
        });
        kept.collect::<Map<_, _>>().into()
    }
    let whole = schemars::schema_for!(Arguments).to_value();
    let properties = whole["properties"].as_object().into_iter().flatten();
    let properties: Map<_, _> = properties.map(|(name, property)| (name.clone(), plain(property))).collect();
    let mut schema = serde_json::json!({ "type": "object", "properties": properties });
    if let Some(required) = whole.get("required") {
        schema["required"] = required.clone();
    }
    schema
}

/// Reads a call's arguments. Models and clients write `1` as `"1"` or `1.0`, and a list of one as its item.
pub fn parse<Arguments: DeserializeOwned + JsonSchema>(
    mut arguments: Map<String, Value>,
) -> Result<Arguments> {
    arguments.retain(|name, value| !value.is_null() && !ADDED_BY_CLIENTS.contains(&name.as_str()));
    let arguments = Value::from(arguments);
    let lenient = |_| {
        let (schema, mut arguments) = (schema::<Arguments>(), arguments.clone());
        for (name, value) in arguments.as_object_mut().into_iter().flatten() {
            *value = as_meant(value.take(), &schema["properties"][name]);
        }
        serde_json::from_value(arguments)
    };
    Arguments::deserialize(&arguments).or_else(lenient).context("wrong arguments")
}

fn as_meant(value: Value, property: &Value) -> Value {
    match (property["type"].as_str(), value) {
        (Some("string"), Value::Number(number)) => number.to_string().into(),
        (Some("integer" | "boolean" | "array"), Value::String(text)) => {
            match serde_json::from_str(&text.to_ascii_lowercase()) {
                Ok(Value::String(_)) | Err(_) => text.into(),
                Ok(inner) => as_meant(inner, property),
            }
        }
        (Some("integer"), Value::Number(number)) => {
            let whole = number.as_f64().filter(|float| number.is_f64() && (*float as u64) as f64 == *float);
            whole.map_or(number.into(), |float| (float as u64).into())
        }
        (Some("array"), Value::Array(items)) => {
            items.into_iter().map(|item| as_meant(item, &property["items"])).collect()
        }
        (Some("array"), item) => vec![as_meant(item, &property["items"])].into(),
        (_, value) => value,
    }
}
