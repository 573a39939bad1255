//! The three clients, when a server or its surroundings misbehave.

use crate::common::*;
use crate::saved::folder_with;
use crate::server::{Answer, KEY, PROVIDERS, Server, raw, text};

const TRIAGE: [&str; 2] = ["triage", "a.log"];

fn quiet_log() -> Fixture {
    folder_with(&[("a.log", "service started and all is well\n".repeat(2).as_bytes())])
}

fn clean() -> Answer {
    text(json!({ "file": "a.log", "verdict": "clean", "anomalies": [], "recommended_action": "None." }))
}

#[test]
fn passing_errors_are_retried_a_bounded_number_of_times() {
    in_lab(|| {
        let busy = |status| raw(status, "retry-after-ms: 1\r\nretry-after: 3600", "busy");
        for provider in PROVIDERS {
            for (script, requests, code) in [
                (vec![busy(429), busy(529), busy(429), busy(503), clean()], 5, 0),
                (vec![busy(429)], 9, 5),
                (vec![raw(400, "x-should-retry: true\r\nretry-after-ms: 1", ""), clean()], 2, 0),
                (vec![raw(429, "x-should-retry: false", ""), clean()], 1, 5),
                (vec![busy(408), busy(409), busy(500), clean()], 3, 5),
                (vec![raw(429, "retry-after: 3600", "later"), clean()], 1, 5),
                (vec![busy(400), clean()], 1, 5),
            ] {
                let server = Server::script(provider, &script);
                server.labguard(&quiet_log(), &TRIAGE).exits(code);
                assert_eq!(server.received().len(), requests);
            }
        }
    });
}

#[test]
fn only_a_whole_reply_is_an_answer() {
    in_lab(|| {
        for provider in PROVIDERS {
            for (answer, reason) in [
                (Answer::CutOff(clean().into()), "cut off"),
                (Answer::Refusal, if provider == "ollama" { "empty" } else { "refused" }),
                (text(""), "empty"),
                (raw(200, "", ""), "cannot understand"),
                (raw(200, "", "{}"), "cannot understand"),
                (raw(200, "", " ".repeat(5 << 20)), "larger than"),
            ] {
                Server::script(provider, &[answer])
                    .labguard(&quiet_log(), &TRIAGE)
                    .exits(5)
                    .says(reason)
                    .never_says("clean");
            }
        }
    });
}

#[test]
fn a_silent_server_is_given_up_on() {
    in_lab(|| {
        let server = Server::script("ollama", &[Answer::Silence]);
        server
            .labguard(&quiet_log(), &["triage", "a.log", "--timeout", "1"])
            .exits(5)
            .says("raise --timeout");
    });
}

#[test]
fn a_proxy_never_gets_a_request_for_this_machine() {
    in_lab(|| {
        let (proxy, lab) = (Server::script("ollama", &[clean()]), quiet_log());
        for provider in PROVIDERS {
            let server = Server::script(provider, &[clean()]);
            let names = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
            let mut command = server.command(&lab, &TRIAGE);
            Ran::of(
                command
                    .envs(names.map(|name| (name, &proxy.url)))
                    .env_remove("NO_PROXY")
                    .env_remove("no_proxy"),
            )
            .exits(0);
            assert_eq!((server.received().len(), proxy.received().len()), (1, 0));
        }
    });
}

#[test]
fn the_key_follows_no_redirect_and_shows_in_no_error() {
    in_lab(|| {
        let elsewhere = Server::script("anthropic", &[clean()]);
        let redirect = raw(307, &format!("location: {}/v1/messages", elsewhere.url), "");
        Server::script("anthropic", &[redirect])
            .labguard(&quiet_log(), &TRIAGE)
            .exits(5)
            .says("not followed");
        assert!(elsewhere.received().is_empty());
        let echo = raw(401, "", json!({ "error": { "message": format!("\x1b[2J{KEY} is wrong") } }));
        let ran = Server::script("openai", &[echo]).labguard(&quiet_log(), &TRIAGE);
        ran.exits(5).says("check OPENAI_API_KEY").never_says(KEY).never_says("\x1b");
    });
}

#[test]
fn what_is_missing_is_named() {
    in_lab(|| {
        let lab = quiet_log();
        let run = |args: &[&str], variables: &[(&str, &str)]| {
            let mut command = std::process::Command::new(LABGUARD);
            command.args(TRIAGE).args(args).current_dir(lab.root()).env_clear();
            Ran::of(command.envs(variables.iter().copied())).exits(5)
        };
        run(&[], &[]).says("ollama serve");
        run(&["--provider", "anthropic"], &[]).says("set ANTHROPIC_API_KEY");
        run(&["--provider", "openai"], &[]).says("--model");
        run(&["--provider", "anthropic", "--url", TARGET], &[("ANTHROPIC_API_KEY", KEY)]).says("unencrypted");
        run(&["--provider", "anthropic"], &[("ANTHROPIC_API_KEY", "a\r\nx: y")])
            .says("characters that no key has");
        let server = Server::script("ollama", &[raw(404, "", json!({ "error": "model not found" }))]);
        run(&[], &[("OLLAMA_HOST", &server.url["http://".len()..])]).says("ollama pull qwen3:4b");
    });
}

#[test]
fn a_server_that_drops_part_of_the_prompt_is_caught() {
    in_lab(|| {
        let lab = folder_with(&[("a.log", "word ".repeat(2000).as_bytes())]);
        let choice = json!({ "message": { "content": "{}" }, "finish_reason": "stop" });
        let reply = raw(200, "", json!({ "choices": [choice], "usage": { "prompt_tokens": 1024 } }));
        Server::script("openai", &[reply]).labguard(&lab, &TRIAGE).exits(5).says("so it dropped text");
    });
}

fn said(content: &str) -> Answer {
    raw(
        200,
        "",
        json!({ "choices": [{ "message": { "content": content, "reasoning_content": "hm" }, "finish_reason": null }] }),
    )
}

#[test]
fn what_a_server_does_not_take_is_left_out_or_renamed() {
    in_lab(|| {
        let refusal = |message: &str| raw(400, "", json!({ "error": { "message": message } }));
        let finding =
            json!({ "file": "a.log", "verdict": "clean", "anomalies": [], "recommended_action": "None." });
        for no_tools in [
            "Function tools with reasoning_effort are not supported",
            "\"auto\" tool choice requires a parser",
        ] {
            let script = [
                refusal("Use 'max_completion_tokens' instead."),
                refusal(no_tools),
                said("Hm."),
                said(&finding.to_string()),
            ];
            let server = Server::script("openai", &script);
            server.labguard(&quiet_log(), &TRIAGE).exits(0);
            let [third, last] = [2, 3].map(|turn| server.received()[turn].json());
            assert!(
                third["tools"].is_null()
                    && third["max_tokens"].is_null()
                    && third["max_completion_tokens"].is_u64()
            );
            assert_eq!(last["messages"][2]["reasoning_content"], "hm");
        }
    });
}

#[test]
fn what_a_server_says_besides_its_answer_is_heeded() {
    in_lab(|| {
        let lab = folder_with(&[("a.log", "word ".repeat(2000).as_bytes())]);
        let details = json!({ "type": "refusal", "category": "cyber", "explanation": "Not this." });
        let message = json!({ "content": "{}" });
        for (provider, body, told) in [
            ("openai", json!({ "error": { "message": "out of credit" } }), "out of credit"),
            (
                "anthropic",
                json!({ "content": [], "stop_reason": "refusal", "stop_details": details }),
                "cyber: Not this.",
            ),
            ("ollama", json!({ "message": message, "prompt_eval_count": 50 }), "so it dropped text"),
            (
                "ollama",
                json!({ "message": message, "remote_host": "https://cloud.example" }),
                "leaves this machine",
            ),
        ] {
            Server::script(provider, &[raw(200, "", body)]).labguard(&lab, &TRIAGE).exits(5).says(told);
        }
    });
}

#[test]
fn an_answer_that_quotes_a_thinking_tag_stays_whole() {
    in_lab(|| {
        for answer in
            ["The page holds </think> and `<think>` tags.", "It reads:\n```\n</think>\n```\nThat is all."]
        {
            for thought in ["", "<think>\nHm.\n</think>\n"] {
                let server = Server::script("ollama", &[text(format!("{thought}{answer}"))]);
                assert_eq!(
                    server.labguard(&quiet_log(), &["agent", "Look", "--json"]).exits(0).json()["answer"],
                    answer
                );
            }
        }
    });
}

#[test]
fn a_socks_proxy_is_used() {
    in_lab(|| {
        let (listener, lab) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), quiet_log());
        let mut command = lab.command(&["triage", "a.log", "--url", TARGET, "--timeout", "1"]);
        command.env("ALL_PROXY", format!("socks5://{}", listener.local_addr().unwrap()));
        Ran::of(command.env_remove("NO_PROXY").env_remove("no_proxy")).exits(5);
        listener.set_nonblocking(true).unwrap();
        let mut version = [0];
        std::io::Read::read_exact(&mut listener.accept().unwrap().0, &mut version).unwrap();
        assert_eq!(version, [5]);
    });
}

#[test]
fn a_private_authority_is_trusted_once_it_is_named() {
    const SERVER: &str = "
import http.server, ssl, subprocess
subprocess.run('openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=lab \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE'.split(), check=True)
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.BaseHTTPRequestHandler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('cert.pem', 'key.pem')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()";
    in_lab(|| {
        let (lab, mut python, mut port) = (quiet_log(), std::process::Command::new("python3"), String::new());
        python.args(["-c", SERVER]).current_dir(lab.root()).stdout(std::process::Stdio::piped());
        let mut server = python.spawn().unwrap();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(server.stdout.take().unwrap()), &mut port)
            .unwrap();
        let mut command =
            lab.command(&["triage", "a.log", "--url", &format!("https://127.0.0.1:{}", port.trim())]);
        let unnamed = Ran::of(&mut command);
        let named = Ran::of(command.env("SSL_CERT_FILE", lab.path("cert.pem")));
        server.kill().and_then(|()| server.wait()).unwrap();
        unnamed.exits(5).says("UnknownIssuer");
        // This server knows no POST, so getting past the handshake is all that can be seen.
        named.exits(5).never_says("certificate").never_says("cannot reach");
    });
}

#[test]
fn a_delay_that_is_too_long_to_wait_for_is_named() {
    in_lab(|| {
        let server = Server::script("anthropic", &[raw(429, "retry-after: 3600", "later")]);
        server.labguard(&quiet_log(), &TRIAGE).exits(5).says("a retry is due in 3600 s");
    });
}

#[test]
fn chunked_content_object_arguments_and_reasoning_are_read_and_sent_back() {
    in_lab(|| {
        let reply = |message: Value| {
            raw(200, "", json!({ "choices": [{ "message": message, "finish_reason": "stop" }] }))
        };
        let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "Hm." }] });
        let call = json!({ "function": { "name": "read_log", "arguments": { "filename": "a.log" } } });
        let chunks = [
            r#"{"file": "a.log", "verdict": "clean", "#,
            r#""anomalies": [], "recommended_action": "None."}"#,
        ];
        let [start, end] = chunks.map(|text| json!({ "type": "text", "text": text }));
        let script = [
            reply(json!({ "content": [thinking], "reasoning": "Let me read.", "tool_calls": [call] })),
            reply(json!({ "content": [thinking, start, end] })),
        ];
        let server = Server::script("openai", &script);
        server.labguard(&quiet_log(), &TRIAGE).exits(0);
        assert!(server.received()[1].last_text().contains("all is well"));
        let echo = &server.received()[1].json()["messages"][2];
        assert_eq!((&echo["content"], &echo["reasoning"]), (&json!([thinking]), &json!("Let me read.")));
        assert_eq!(echo["tool_calls"][0]["function"]["arguments"], r#"{"filename":"a.log"}"#);
    });
}

#[test]
fn a_full_context_window_drops_older_results_or_gets_advice_that_helps() {
    in_lab(|| {
        let error = |message: &str| raw(400, "", json!({ "error": { "message": message } }));
        let ending = |reason: &str| {
            let choice = json!({ "message": { "content": "{" }, "finish_reason": reason });
            raw(200, "", json!({ "choices": [choice], "usage": { "completion_tokens": 3 } }))
        };
        let read =
            |line: u64| Answer::Calls(vec![("read_log", json!({ "filename": "a.log", "start_line": line }))]);
        for (provider, full, advice) in [
            ("anthropic", error("prompt is too long: 9 tokens > 8 maximum"), "lower --context-tokens"),
            (
                "anthropic",
                raw(200, "", json!({ "stop_reason": "model_context_window_exceeded" })),
                "lower --context",
            ),
            (
                "openai",
                error("'max_completion_tokens' is too large; the maximum context length is 8"),
                "lower --context",
            ),
            ("openai", ending("model_length"), "lower --context-tokens"),
            ("openai", ending("length"), "lower --context-tokens"),
            ("ollama", error("the input length exceeds the context length"), "raise --context-tokens"),
        ] {
            let server = Server::script(provider, std::slice::from_ref(&full));
            server
                .labguard(&quiet_log(), &TRIAGE)
                .exits(5)
                .says("window is full")
                .says(advice)
                .never_says("--reply");
            assert_eq!(server.received().len(), 1);

            let server = Server::script(provider, &[read(1), read(2), full, clean()]);
            server.labguard(&quiet_log(), &TRIAGE).exits(0).says("1 oldest result");
            let last = &server.received()[3];
            assert!(last.body.contains("result was removed") && last.last_text().contains("all is well"));
        }
    });
}

#[test]
fn prompt_caching_is_requested_where_it_exists() {
    in_lab(|| {
        let rejection =
            raw(400, "", json!({ "error": { "message": "cache_control: extra inputs are not permitted" } }));
        let server = Server::script("anthropic", &[rejection, clean()]);
        server.labguard(&quiet_log(), &TRIAGE).exits(0);
        let sent = [0, 1].map(|turn| server.received()[turn].json()["cache_control"].clone());
        assert_eq!(sent, [json!({ "type": "ephemeral" }), Value::Null]);
        for (url, expected) in [("https://api.openai.com/v1", true), ("http://127.0.0.1:8000/v1", false)] {
            let args =
                ["triage", "a.log", "--show-outbound", "--provider", "openai", "--model", "m", "--url", url];
            assert_eq!(quiet_log().labguard(&args).exits(0).json()["prompt_cache_key"].is_string(), expected);
        }
    });
}
