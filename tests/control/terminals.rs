//! Grants and the stop button, for jobs that take input.

use labguard_ipc::Channel;
use labguard_policy::task::{InputSource, Task, TerminalInput, WindowSize};
use labguard_supervisor::{ClientKind, Event, Reply, Request, Response};

use crate::http::Web;
use crate::served::Served;
use crate::*;

/// An agent's bash on a terminal.
struct Job(Channel);

impl Job {
    fn ask(served: &Served) -> Self {
        let terminal = Some((InputSource::Agent, WindowSize { rows: 24, columns: 200 }));
        let channel = Channel::trusted(served.connect());
        channel.socket().set_read_timeout(Some(PATIENCE)).unwrap();
        channel
            .send(&Request::Run { task: Task { terminal, .."bash --norc".into() }, via: ClientKind::Mcp })
            .unwrap();
        Self(channel)
    }

    fn send(&self, line: &str) {
        self.0.send(&TerminalInput::Line(line.into())).unwrap();
    }

    fn press_key(&self, key: &str) {
        self.0.send(&TerminalInput::Key(key.into())).unwrap();
    }

    fn await_decision(&mut self) -> Reply {
        loop {
            if let Response::Event(Event::Input(reply)) = self.0.receive().unwrap().unwrap() {
                return *reply;
            }
        }
    }

    fn await_output(&mut self, text: &str) -> String {
        let mut output = String::new();
        while !output.contains(text) {
            match self.0.receive_with_data().unwrap().unwrap() {
                (Response::Event(Event::Output(_)), bytes) => output += &String::from_utf8_lossy(&bytes),
                (Response::Done(reply), _) => panic!("{reply:?} after {output}"),
                _ => {}
            }
        }
        output
    }

    fn end(mut self) -> Reply {
        loop {
            if let Response::Done(reply) = self.0.receive().unwrap().unwrap() {
                return reply;
            }
        }
    }
}

#[test]
fn a_grant_covers_input_only_to_jobs_that_reach_no_further() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let mut console = served.console();
        let mut wide = Job::ask(&served);
        console.answer("yes");
        wide.await_output("bash");
        let mut narrow = Job::ask(&served);
        console.answer(&format!("grant anything {TARGET} 1h"));
        narrow.await_output("bash");
        narrow.send("for n in 1 2; do curl -s -m 2 -o /dev/null 192.168.56.10$n && echo reached $n; done; echo $((6 * 7))x");
        let output = narrow.await_output("42x");
        assert!(output.contains("reached 1") && !output.contains("reached 2"), "{output}");

        wide.send("echo $((6 * 7))x");
        assert!(console.answer(&format!("grant anything {TARGET} 1h")).contains("wants to type"));
        console.expect("would not cover");
        console.answer("yes");
        wide.await_output("42x");
        console.type_in("revoke 2\n");
        assert_eq!(narrow.end().reason.unwrap(), "cancelled: grant 2 was revoked by root");
    });
}

#[test]
fn a_stop_ends_a_job_whose_input_waits_and_the_input_is_never_sent() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let (mut console, web) = (served.console(), Web::start(&mut served.client(&["approve", "--web"])));
        let mut job = Job::ask(&served);
        console.answer("yes");
        job.await_output("bash");
        job.send("touch typed");
        assert_eq!(web.await_part("requests", "/0/job"), 1);
        assert_eq!(web.await_part("state", "/jobs/0/id"), 1);
        console.answer("stop");
        let reply = job.end();
        assert_eq!(
            (reply.get_process_exit_code(), reply.reason.unwrap().as_str()),
            (4, "the lab was stopped by root in the console")
        );
        assert!(!served.lab.path("work/typed").exists());
        eventually("the page has nothing waiting", || web.get("requests") == json!([]));
        served.lab.labguard(&["verify"]).exits(0).never_says("interrupted");
    });
}

#[test]
fn both_consoles_show_the_line_that_enter_will_run() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let (mut console, web) = (served.console(), Web::start(&mut served.client(&["approve", "--web"])));
        let mut job = Job::ask(&served);
        console.answer("yes");
        job.await_output("# ");
        for (line, output) in [("touch DANGER; echo one$?", "one0"), ("rm DANGER; echo two$?", "two0")] {
            job.send(line);
            assert!(console.answer("yes").contains("Enter follows it"));
            job.await_output(&format!("{output}\r\n\x1b[?2004hbash"));
        }
        for recalled in ["rm DANGER", "touch DANGER"] {
            job.press_key("up");
            assert!(console.answer("yes").contains("wants to press the key up"));
            job.await_output(recalled);
        }
        job.press_key("enter");
        let screen = web.await_part("requests", "/0/screen");
        assert!(screen.as_str().unwrap().ends_with("# touch DANGER; echo one$?"), "{screen}");
        assert_eq!(web.get("requests")[0]["kind"], "key");
        // The job's card shows the stored output, which can lag behind the asker's copy.
        eventually("the job's card shows the recalled line", || {
            web.get("jobs/1/output")["text"].as_str().unwrap().ends_with("# touch DANGER; echo one$?")
        });
        assert!(
            console
                .answer("yes")
                .contains("# touch DANGER; echo one$?\r\nAgent wants to press the key enter")
        );
        await_file(&served.lab, "DANGER");

        console.type_in("cancel 1\n");
        job.end();
        eventually("the job's outcome is indexed", || web.get("history/0")["outputs"][0]["caveat"].is_null());
        let transcript = web.get("history/0")["outputs"][0]["text"].as_str().unwrap().to_owned();
        assert!(transcript.matches("# touch DANGER; echo one$?").count() == 2 && !transcript.contains("x1b"));
    });
}

#[test]
fn enter_is_asked_about_again_if_the_line_changed_meanwhile() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let mut console = served.console();
        let mut job = Job::ask(&served);
        console.answer("yes");
        job.await_output("# ");
        job.send("printf harm''less; until [ -e go ]; do sleep 0.02; done; printf '\\rDANGEROUS'; touch drawn; read");
        console.answer("yes");
        job.await_output("harmless");
        job.press_key("enter");
        assert!(console.expect(Terminal::PROMPT).contains("| harmless\r\n"));
        served.lab.write("work/go", "");
        await_file(&served.lab, "drawn");
        console.type_in("yes\n");
        let second_prompt = console.answer("no");
        assert!(
            second_prompt.contains("| DANGEROUS\r\n") && second_prompt.contains("ASKED AGAIN"),
            "{second_prompt}"
        );
        assert_eq!(job.await_decision().get_process_exit_code(), 1);
    });
}

#[test]
fn an_agents_overlong_line_is_refused_even_when_it_comes_in_parts() {
    in_lab(|| {
        let served = Served::start(lab(json!({ "auto_approve": ["shell"] })), &[]);
        let mut job = Job::ask(&served);
        job.await_output("# ");
        for key in ["a", "b", "c"] {
            job.press_key(key);
            assert_eq!(job.await_decision().get_process_exit_code(), 0);
        }
        job.send(&"d".repeat(4094));
        assert!(job.await_decision().reason.unwrap().contains("3 are on the current line"));
        job.send(&"d".repeat(4091));
        assert_eq!(job.await_decision().get_process_exit_code(), 0);
    });
}

#[test]
fn a_persons_long_line_is_logged_whole_or_refused() {
    in_lab(|| {
        let lab = lab(json!({ "auto_approve": ["shell"] }));
        let long_line = format!("{}\r", "a".repeat(10_000));
        let mut raw = Terminal::start(&lab.command(&[
            "run",
            "--tty",
            "stty raw -echo; echo up$?; head -c 10001 | wc -c",
        ]));
        raw.expect("up0");
        raw.type_in(&long_line);
        assert!(raw.exits(0).contains("10001"));
        let logged = Vec::from_iter(lab.log().iter().filter_map(|line| line["input"]["bytes"].as_u64()));
        assert_eq!(logged, [10_000]);

        let mut canonical =
            Terminal::start(&lab.command(&["run", "--tty", "stty -echo; echo up$?; read x; echo got ${#x}"]));
        canonical.expect("up0");
        canonical.type_in(&long_line);
        canonical.expect("the line was refused");
        canonical.type_in("short\r");
        assert!(canonical.exits(0).contains("got 5"));
    });
}
