//! A running web console, and a plain HTTP client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::common::*;

pub struct Web {
    pub child: Child,
    pub url: String,
    pub host: String,
    pub secret: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Web {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url = line.trim().to_owned();
        let (host, secret) = url.strip_prefix("http://").and_then(|rest| rest.split_once("/#")).expect(&line);
        Self { child, host: host.into(), secret: secret.into(), url }
    }

    /// `headers` end with CRLF each.
    pub fn send(&self, method_and_path: &str, headers: &str, body: &str) -> Response {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let length = body.len();
        let request = format!(
            "{method_and_path} HTTP/1.1\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut text = String::new();
        // A server that turns a request down unread may reset the connection after its response.
        let _ = stream.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Response { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn headers(&self) -> String {
        format!("Host: {}\r\nAuthorization: Bearer {}\r\n", self.host, self.secret)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let response = self.send(&format!("GET /api/{path}"), &self.headers(), "");
        assert_eq!(response.status, 200, "{response:?}");
        serde_json::from_str(&response.body).unwrap()
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send(&format!("POST /api/{path}"), &self.headers(), &body.to_string())
    }

    /// Waits until the answer at `path` has something at a JSON pointer, and returns that.
    #[track_caller]
    pub fn await_part(&self, path: &str, pointer: &str) -> Value {
        let mut part = None;
        eventually(pointer, || {
            part = self.get(path).pointer(pointer).filter(|part| !part.is_null()).cloned();
            part.is_some()
        });
        part.unwrap()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
