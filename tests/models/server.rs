//! A scripted model server on loopback. Use it inside `in_lab` only.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::common::{Fixture, Ran, Value, json};
use crate::strict;

pub const PROVIDERS: [&str; 3] = ["ollama", "anthropic", "openai"];
pub const KEY: &str = "made-up-key-for-tests";

#[derive(Clone)]
pub enum Answer {
    Text(String),
    /// Each call's name and arguments.
    Calls(Vec<(&'static str, Value)>),
    /// The same, but out of tokens.
    CutOff(Box<Answer>),
    Refusal,
    /// A status, a header line or none, and the body.
    Raw(u16, String, String),
    Silence,
}

pub fn text(text: impl ToString) -> Answer {
    Answer::Text(text.to_string())
}

pub fn raw(status: u16, header: &str, body: impl ToString) -> Answer {
    Answer::Raw(status, header.into(), body.to_string())
}

#[derive(Clone)]
pub struct Received {
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// The text of the newest message.
    pub fn last_text(&self) -> String {
        let body = self.json();
        let content = &body["messages"].as_array().unwrap().last().unwrap()["content"];
        content.as_str().or(content[0]["content"].as_str()).unwrap().into()
    }
}

pub struct Server {
    pub url: String,
    provider: &'static str,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    /// Gives these answers in turn, and then the last one for ever.
    pub fn script(provider: &'static str, answers: &[Answer]) -> Self {
        let answers = answers.to_vec();
        Self::start(provider, move |turn, _| answers[turn.min(answers.len() - 1)].clone())
    }

    pub fn start(
        provider: &'static str,
        answer: impl Fn(usize, &Received) -> Answer + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let received = Arc::<Mutex<Vec<Received>>>::default();
        let log = received.clone();
        std::thread::spawn(move || {
            for (turn, stream) in listener.incoming().enumerate().take(200) {
                let mut stream = stream.unwrap();
                let request = receive(&stream);
                log.lock().unwrap().push(request.clone());
                let (status, header, body) =
                    match strict::check(provider, &request).map(|()| answer(turn, &request)) {
                        Err(fault) => (
                            400,
                            String::new(),
                            json!({ "error": format!("strict server: {fault}") }).to_string(),
                        ),
                        Ok(Answer::Raw(status, header, body)) => (status, header, body),
                        Ok(Answer::Silence) => {
                            let _ = stream.read(&mut [0]);
                            continue;
                        }
                        Ok(answer) => (200, String::new(), render(provider, &answer, false).to_string()),
                    };
                let header = if header.is_empty() { header } else { header + "\r\n" };
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{header}connection: close\r\ncontent-length: {}",
                    body.len()
                );
                let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
            }
        });
        Self { url, provider, received }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    /// labguard, set to talk to this server.
    pub fn command(&self, lab: &Fixture, args: &[&str]) -> Command {
        let url = format!("{}{}", self.url, if self.provider == "openai" { "/v1" } else { "" });
        let mut command = lab.command(args);
        command.args(["--provider", self.provider, "--model", "scripted", "--url", &url]);
        command.env("ANTHROPIC_API_KEY", KEY).env("OPENAI_API_KEY", KEY);
        command
    }

    pub fn labguard(&self, lab: &Fixture, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(lab, args))
    }

    #[track_caller]
    pub fn never_got(&self, secrets: &[&str]) {
        for (request, secret) in
            self.received().iter().flat_map(|request| secrets.iter().map(move |it| (request, it)))
        {
            assert!(!request.body.contains(secret), "{secret} left in {}", request.body);
        }
    }
}

fn receive(stream: &TcpStream) -> Received {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).unwrap() > 0 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    Received { body: std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap(), head }
}

fn render(provider: &str, answer: &Answer, is_cut_off: bool) -> Value {
    let (said, calls) = match answer {
        Answer::CutOff(inner) => return render(provider, inner, true),
        Answer::Text(said) => (&**said, &[][..]),
        Answer::Calls(calls) => ("", &calls[..]),
        _ => ("", &[][..]),
    };
    let ending = |[done, calling, cut_off, refused]: [&'static str; 4]| match answer {
        _ if is_cut_off => cut_off,
        Answer::Calls(_) => calling,
        Answer::Refusal => refused,
        _ => done,
    };
    let each = |call: fn(String, &str, &Value) -> Value| -> Vec<Value> {
        calls
            .iter()
            .enumerate()
            .map(|(index, (name, input))| call(format!("call_{index}"), name, input))
            .collect()
    };
    match provider {
        "ollama" => json!({
            "message": {
                "role": "assistant",
                "content": said,
                "tool_calls": each(|_, name, input| json!({ "function": { "name": name, "arguments": input } })),
            },
            "done": true,
            "done_reason": ending(["stop", "stop", "length", "stop"]),
        }),
        "anthropic" => {
            let mut content = vec![strict::thinking_block()];
            content.extend((!said.is_empty()).then(|| json!({ "type": "text", "text": said })));
            content.extend(each(
                |id, name, input| json!({ "type": "tool_use", "id": id, "name": name, "input": input }),
            ));
            json!({ "content": content, "stop_reason": ending(["end_turn", "tool_use", "max_tokens", "refusal"]) })
        }
        _ => {
            // A string stands for arguments that are not JSON at all.
            let calls = each(|id, name, input| {
                let arguments = input.as_str().map_or_else(|| input.to_string(), Into::into);
                json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
            });
            json!({ "choices": [{
                "message": { "role": "assistant", "content": said, "tool_calls": calls },
                "finish_reason": ending(["stop", "tool_calls", "length", "content_filter"]),
            }] })
        }
    }
}
