//! All that the log says of one action, in words.

use labguard_audit::versions::Change;
use labguard_audit::{Entry, Outcome};
use labguard_display as display;

use super::Action;

#[derive(Default)]
struct Facts(Vec<(&'static str, String)>);

impl Facts {
    /// Adds a fact for each text that is not empty.
    fn add<T: ToString>(&mut self, label: &'static str, texts: impl IntoIterator<Item = T>) {
        self.0.extend(
            texts.into_iter().map(|text| (label, text.to_string())).filter(|(_, text)| !text.is_empty()),
        );
    }

    fn add_effects(&mut self, ended: &Entry, outcome: &Outcome) {
        self.add("Took", ended.output_sha256.as_ref().map(|_| format!("{} ms", outcome.milliseconds)));
        self.add("Exit code", ended.exit_code);
        self.add("Contacted", &ended.contacted);
        self.add("Callers", [ended.callers.join(", ")]);
        self.add("Denied", [ended.denied.join(", ")]);
        let capture = outcome.capture.as_ref();
        self.add(
            "Capture",
            capture.map(|it| format!("{} packets, {} dropped, {}", it.packets, it.dropped, it.sha256)),
        );
        self.add("File", ended.changed.iter().map(describe));
        let unlisted = outcome
            .files
            .iter()
            .filter(|(_, hash)| ended.changed.iter().all(|it| it.file_hash() != Some(hash)));
        self.add("Wrote", unlisted.map(|(name, hash)| format!("{name}, {hash}")));
        self.add(
            "Left",
            outcome.conflicts.iter().map(|conflict| format!("{}: {}", conflict.path, conflict.reason)),
        );
        self.add("Note", ended.get_caveats());
        self.add(
            "Stdout",
            ended.output_sha256.as_ref().map(|hash| format!("{} bytes, {hash}", outcome.stdout.bytes)),
        );
        self.add(
            "Layers",
            ended.landlock_abi.map(|abi| format!("{} (Landlock ABI {abi})", ended.layers.join(", "))),
        );
    }
}

fn describe(change: &Change) -> String {
    let hash = change.after.as_ref().or(change.before.as_ref()).and_then(|version| version.sha256.as_ref());
    format!("{} {}{}", change.verb(), change.path, hash.map_or_else(String::new, |hash| format!(", {hash}")))
}

impl Action {
    /// Each is (label, text). The text is not yet safe to show.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (entry, command, mut facts) = (&self.entry, self.command(), Facts::default());
        facts.add("Command", [&command]);
        facts.add(
            "Asked as",
            Some(&entry.command)
                .filter(|asked| display::escape_line(asked) != command && entry.input.is_none()),
        );
        facts.add(
            "Content",
            entry.stages.last().filter(|_| self.is_write_file()).and_then(|stage| stage.redirects.last()),
        );
        facts.add("Script", entry.scripts.iter().map(|script| format!("{}, {}", script.path, script.sha256)));
        facts.add("Status", [self.status]);
        facts.add("Reason", self.reason());
        facts.add("Unchecked", &entry.unchecked_because);
        facts.add(
            "Terminal",
            entry.terminal.then_some("it ran on one, and each input is an action of its own"),
        );
        facts.add(
            "Input",
            entry.input.as_ref().map(|it| {
                format!("{} bytes, after {} bytes of job {}'s output", it.bytes, it.offset, it.job)
            }),
        );
        facts.add("Time", [&entry.time]);
        facts.add(
            "Asked by",
            entry.asker.as_ref().map(|asker| format!("{} (uid {}), by {}", asker.user, asker.uid, asker.via)),
        );
        facts.add("Answer by", &entry.decided_by);
        facts.add("Targets", [entry.targets.join(", ")]);
        if let Some((ended, outcome)) = self.ended.as_ref().zip(self.outcome()) {
            facts.add_effects(ended, outcome);
        }
        facts.add("Scope", &entry.scope_sha256);
        facts.add(
            "Program",
            entry.stages.iter().map(|stage| format!("{}, {}", stage.program, stage.program_sha256)),
        );
        facts.0
    }
}
