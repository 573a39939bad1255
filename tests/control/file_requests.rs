//! `write_file` is a request of its own kind.

use labguard_ipc::Channel;
use labguard_policy::task::Task;
use labguard_supervisor::{ClientKind, Reply, Request, Response};

use crate::http::Web;
use crate::served::Served;
use crate::*;

fn request_write(served: &Served, path: &str, content: &str) -> Channel {
    let channel = Channel::trusted(served.connect());
    let task = Task { content: Some(content.into()), ..path.into() };
    channel.send(&Request::Run { task, via: ClientKind::Mcp }).unwrap();
    channel
}

fn receive_reply(mut channel: Channel) -> Reply {
    loop {
        if let Response::Done(reply) = channel.receive().unwrap().unwrap() {
            return reply;
        }
    }
}

#[test]
fn a_new_file_is_shown_whole_and_a_replaced_one_as_a_diff() {
    in_lab(|| {
        let served = Served::start(lab(json!({ "scratch_dir": "scratch" })), &[]);
        let (mut console, web) = (served.console(), Web::start(&mut served.client(&["approve", "--web"])));
        let created = request_write(&served, "~/.ssh/config", "Host *\n  User ann\n");
        let prompt = console.answer("yes").replace('\r', "");
        assert!(
            prompt.contains("New file /home/lab/.ssh/config (18 bytes):\n  + Host *\n  +   User ann\n"),
            "{prompt}"
        );
        assert!(!prompt.contains("cat"), "{prompt}");
        assert_eq!(receive_reply(created).command.unwrap(), "write_file ~/.ssh/config");
        served
            .lab
            .labguard(&["log", "--tool", "write_file"])
            .says("succeeded         write_file ~/.ssh/config");

        let replaced = request_write(&served, "a.txt", "two\n");
        let request = web.await_part("requests", "/0");
        assert_eq!(
            (&request["kind"], &request["command"]),
            (&json!("write_file"), &json!("write_file a.txt"))
        );
        assert_eq!(request["files"][0]["lines"], json!([["removed", "one"], ["added", "two"]]));
        console.expect(Terminal::PROMPT);
        served.lab.write("work/a.txt", "one\nadded meanwhile\n");
        console.type_in("yes\n");
        assert!(console.answer("no").contains("  - added meanwhile"));
        assert_eq!(receive_reply(replaced).get_process_exit_code(), 1);
        assert_eq!(served.lab.read("work/a.txt"), "one\nadded meanwhile\n");
    });
}
