//! The operator's controls: grants by reach, the stop button, the scope's hours and the web console.

#[path = "../common/mod.rs"]
mod common;
#[path = "../guard/served.rs"]
#[allow(dead_code, reason = "this suite uses a part of it")]
mod served;

mod browser;
mod file_requests;
mod grants;
mod hours;
mod http;
mod pinning;
mod startup_files;
mod stop;
mod terminals;
mod verification;
mod web;

use common::*;

const NEIGHBOUR: &str = "192.168.56.102";

/// A lab with scripts, `curl`, `wc` and `python3`, and `more` laid over its scope.
fn lab(more: Value) -> Fixture {
    let mut scope = json!({ "tools": ["curl", "wc", "python3"], "pipelines": true, "shell": true, "hosts": { "web.lab": TARGET } });
    scope.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let lab = Fixture::new(scope);
    lab.write("work/a.txt", "one\n");
    lab
}

/// A command that makes the file `name`, and then runs until it is killed.
fn stubborn(name: &str) -> String {
    Fixture::python_command(&format!(
        "import signal, time; signal.signal(2, signal.SIG_IGN); print('up', flush=True); open('{name}', 'w'); time.sleep(100)"
    ))
}

fn await_file(lab: &Fixture, name: &str) {
    eventually(name, || lab.path("work").join(name).exists());
}

fn notes(lab: &Fixture) -> Vec<String> {
    let notes = lab.log().into_iter().filter(|line| line["decision"] == "note");
    notes.map(|line| line["reason"].as_str().unwrap().to_owned()).collect()
}
