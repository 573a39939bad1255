//! The operator's console: shows waiting requests one at a time, and takes answers from the terminal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use labguard_display as display;
use labguard_ipc::{is_readable, poll_readable};
use labguard_supervisor::{
    ApprovalRequest, ConsoleMessage, GrantLimit, GrantScope, Instruction, Notice, PROMPT, PromptInput,
    Terminal, find_covered_requests,
};

use super::{Services, grant};

const LOOK_FOR_SERVICES: Duration = Duration::from_millis(200);
/// After a request is withdrawn from under the operator's eyes, a yes meant for it must not land on the next.
const PAUSE_AFTER_WITHDRAWAL: Duration = Duration::from_secs(3);
const HELP: &str = "\
  yes                           run the request shown
  no [NOTE]                     refuse it; the note goes back to the agent
  grant checked ADDRESS... 1h   run it, and any checked command on those hosts
  grant anything ADDRESS... 1h  the same, and scripts and input to jobs
  grant 10m                     run it, and requests like it
  grant 20                      any grant may count runs instead of time
  jobs, grants                  list them
  cancel N                      end job N
  revoke N                      end grant N, and the runs under it
  stop, resume                  end everything and block more; allow work again
  quit                          leave; waiting requests stay waiting";

const MAX_READS_PER_TURN: usize = 1024;
const MAX_LISTED_REQUESTS: usize = 5;

struct Waiting {
    service: PathBuf,
    id: u64,
    question: ApprovalRequest,
}

pub struct Console {
    services: Services,
    terminal: Terminal,
    queue: VecDeque<Waiting>,
    /// Whether the first in the queue is on the screen, so that what is typed answers it.
    is_asking: bool,
    paused_until: Instant,
    /// The request for which a grant has been typed, until the service has taken or rejected that.
    granting: Option<u64>,
}

impl Console {
    pub fn new(services: Services, terminal: Terminal) -> Self {
        Self {
            services,
            terminal,
            queue: VecDeque::new(),
            is_asking: false,
            // The requests that are waiting already arrive in several pieces.
            paused_until: Instant::now() + LOOK_FOR_SERVICES,
            granting: None,
        }
    }

    /// Until the operator leaves.
    pub fn attend(mut self) -> Result<()> {
        self.say("Waiting for requests. Type help for the commands.")?;
        if self.services.place.client().is_none() {
            self.say("Those of `labguard mcp` come here. For those of `labguard serve`, give --socket.")?;
        }
        let mut ready = Vec::new();
        loop {
            // News first: an answer to a request that has just been withdrawn must find it gone.
            let services: Vec<_> = self.services.channels.keys().cloned().collect();
            for (service, _) in services.iter().zip(ready.iter().skip(1)).filter(|(_, ready)| **ready) {
                self.read_from(service)?;
            }
            if ready.first() == Some(&true) {
                match self.terminal.read() {
                    PromptInput::Line(line) if matches!(line.as_str(), "quit" | "exit") => return Ok(()),
                    PromptInput::Line(line) => self.obey(&line)?,
                    PromptInput::Partial => {}
                    PromptInput::Eof => return Ok(()),
                }
            }
            self.services.look_for_more();
            self.take_notices()?;
            self.ask_next()?;
            let channels = self.services.channels.values().map(AsFd::as_fd);
            ready = poll_readable(
                &[self.terminal.as_fd()].into_iter().chain(channels).collect::<Vec<_>>(),
                LOOK_FOR_SERVICES,
            )?;
        }
    }

    fn read_from(&mut self, service: &Path) -> Result<()> {
        // All that has arrived is read first, so that a request is drawn with the others that wait.
        let is_open = self.services.channels.get_mut(service).is_some_and(|channel| {
            (0..MAX_READS_PER_TURN)
                .all(|_| !is_readable(channel.as_fd()) || channel.fill_buffer().unwrap_or(false))
        });
        self.take_notices()?;
        if !is_open {
            self.services.channels.remove(service);
            ensure!(self.services.place.client().is_none(), "the service has stopped");
            self.withdraw(|waiting| waiting.service == service, "the requester went away")?;
        }
        Ok(())
    }

    fn take_notices(&mut self) -> Result<()> {
        let mut notices = Vec::new();
        for (service, channel) in &mut self.services.channels {
            while let Some(notice) = channel.take_message()? {
                notices.push((service.clone(), notice));
            }
        }
        for (service, notice) in notices {
            match notice {
                Notice::Waiting(question) => {
                    // A request whose grant was rejected comes again, and keeps its turn unless another is on the screen.
                    let is_again = self.granting.take_if(|id| *id == question.action).is_some();
                    let turn = if is_again { usize::from(self.is_asking) } else { self.queue.len() };
                    self.queue.insert(turn, Waiting { service, id: question.action, question: *question });
                    self.announce_if_covered(turn)?
                }
                Notice::Closed(id, how) if self.granting == Some(id) => {
                    self.granting = None;
                    self.say(&format!("Request {id}: {}", display::escape_line(&how)))?
                }
                Notice::Closed(id, how) => {
                    self.withdraw(|waiting| waiting.service == service && waiting.id == id, &how)?
                }
                Notice::Said(text) | Notice::Failed(text) => self.say(&display::escape_line(&text))?,
                Notice::Listing(listing) => self.say(&listing.to_string())?,
            }
        }
        Ok(())
    }

    fn withdraw(&mut self, is_gone: impl Fn(&Waiting) -> bool, how: &str) -> Result<()> {
        if let Some(shown) = self.queue.front().filter(|first| self.is_asking && is_gone(first)) {
            self.terminal.write_text(&format!(
                "\nRequest {} is no longer waiting: {}\n",
                shown.id,
                display::escape_line(how)
            ))?;
            self.is_asking = false;
            self.paused_until = Instant::now() + PAUSE_AFTER_WITHDRAWAL;
        }
        self.queue.retain(|waiting| !is_gone(waiting));
        Ok(())
    }

    /// Prints a message. A request that it interrupts is shown again, so the prompt always follows what it asks about.
    fn say(&mut self, text: &str) -> Result<()> {
        match self.queue.front().filter(|_| self.is_asking) {
            Some(shown) => self.terminal.write_text(&format!("\n{text}\n{}", self.describe(shown)))?,
            None => self.terminal.write_text(&format!("{text}\n"))?,
        }
        Ok(())
    }

    /// The other waiting requests that each grant proposed for `shown` would run at once: the plain one, then the wider.
    fn find_covered_by_proposals<'a>(&'a self, shown: &Waiting) -> [Vec<&'a ApprovalRequest>; 2] {
        [Some(GrantScope::Like), grant::propose_breadth(&shown.question)].map(|breadth| {
            let same_service = self.queue.iter().filter(|waiting| waiting.service == shown.service);
            let waiting = same_service.map(|waiting| &waiting.question);
            let find = |breadth| {
                find_covered_requests(
                    &shown.question,
                    (&breadth, GrantLimit::Minutes(60)),
                    &BTreeMap::new(),
                    waiting,
                )
                .ok()
            };
            breadth.and_then(find).unwrap_or_default()
        })
    }

    /// The request on the screen was drawn before the one at `index` came, and so does not list it.
    fn announce_if_covered(&self, index: usize) -> Result<()> {
        let Some(shown) = self.queue.front().filter(|_| self.is_asking) else { return Ok(()) };
        let added = &self.queue[index].question;
        let covered = self.find_covered_by_proposals(shown).concat();
        let numbers = BTreeSet::from_iter(covered.iter().map(|question| question.action));
        if numbers.contains(&added.action) {
            self.terminal.write_text(&format!(
                "\nA grant would now also run request {} ({} waiting in all): {}\nYour answer is still for request {}: ",
                added.action,
                numbers.len(),
                added.summarize(),
                shown.id
            ))?;
        }
        Ok(())
    }

    fn describe(&self, shown @ Waiting { id, question, .. }: &Waiting) -> String {
        let asker = &question.asker;
        let more = if self.queue.len() > 1 {
            format!("; {} more waiting", self.queue.len() - 1)
        } else {
            String::new()
        };
        let who = format!("{} (uid {}, pid {}), by {}", asker.user, asker.uid, asker.pid, asker.via);
        let (breadth, addresses) = grant::propose(question);
        let proposal = ["grant", breadth, addresses.as_deref().unwrap_or("ADDRESS"), "1h"]
            .into_iter()
            .filter(|word| !word.is_empty());
        let is_cut_off = question.demand.needs_network && addresses.as_deref() == Some("");
        let warning = if is_cut_off {
            "That gives no network. If it needs the lab, put its addresses before 1h.\n"
        } else {
            ""
        };
        let [plain_covered, wide_covered] = self.find_covered_by_proposals(shown).map(|it| list_covered(&it));
        let grants = format!(
            "A grant would cover: {}\n{plain_covered}For more than that, type: {}\n{wide_covered}{warning}",
            question.demand.pattern,
            Vec::from_iter(proposal).join(" ")
        );
        let prompt = question.format_prompt(&grants, self.terminal.get_column_count());
        format!("\nRequest {id} from {}{more}\n{prompt}{PROMPT}", display::escape_line(&who))
    }

    fn ask_next(&mut self) -> Result<()> {
        if let Some(next) =
            self.queue.front().filter(|_| !self.is_asking && Instant::now() >= self.paused_until)
        {
            self.terminal.prompt(&self.describe(next))?;
            self.is_asking = true;
        }
        Ok(())
    }

    fn obey(&mut self, line: &str) -> Result<()> {
        let (word, rest) = line.split_once(' ').map_or((line, ""), |(word, rest)| (word, rest.trim()));
        match (word, rest.parse().ok()) {
            ("help" | "?", _) => self.say(&format!("  {HELP}")),
            ("jobs" | "grants", _) if self.services.channels.is_empty() => {
                self.say(&self.services.own_listing().to_string())
            }
            ("jobs" | "grants", _) => self.tell_all(&Instruction::List),
            ("cancel", Some(id)) => self.tell_all(&Instruction::Cancel(id)),
            ("revoke", Some(id)) => self.tell_all(&Instruction::Revoke(id)),
            ("stop" | "resume", _) => self.switch(word == "stop"),
            ("cancel" | "revoke", None) => self.say(&format!("Give a number, as in: {word} 3")),
            _ if !self.is_asking && line.is_empty() => Ok(()),
            _ if !self.is_asking => self.say("No request is on the screen, so nothing was run."),
            ("yes", _) if rest.is_empty() => self.answer(Instruction::Yes),
            ("grant", _) => match grant::parse(rest) {
                Ok((breadth, term)) => self.answer(|id| Instruction::Grant(id, breadth, term)),
                Err(error) => self.say(&error.to_string()),
            },
            _ => self.answer(|id| {
                Instruction::No(
                    id,
                    Some(rest.to_owned()).filter(|note| word.starts_with("no") && !note.is_empty()),
                )
            }),
        }
    }

    fn switch(&mut self, is_stop: bool) -> Result<()> {
        const HOW: &str = "in the console";
        let place = &self.services.place;
        let done = match (place.client(), is_stop) {
            // A console that was started under sudo could not connect a second time.
            (Some(_), true) => return self.tell_all(&Instruction::Stop),
            (Some(_), false) => return self.tell_all(&Instruction::Resume),
            (None, true) => place.stop(HOW).map(|()| "Stopped."),
            (None, false) => place.resume(HOW).map(|()| "Resumed."),
        };
        self.say(
            &done
                .map_or_else(|error| display::escape_line(&format!("{error:#}")).into_owned(), str::to_owned),
        )
    }

    fn tell_all(&self, instruction: &Instruction) -> Result<()> {
        // A service that has gone shows as such at the next read.
        self.services
            .channels
            .values()
            .for_each(|channel| drop(channel.send(&ConsoleMessage::new(instruction.clone()))));
        Ok(())
    }

    fn answer(&mut self, instruction: impl FnOnce(u64) -> Instruction) -> Result<()> {
        self.is_asking = false;
        let Some(shown) = self.queue.pop_front() else { return Ok(()) };
        let instruction = instruction(shown.id);
        let _ = self
            .services
            .channels
            .get(&shown.service)
            .map(|channel| channel.send(&ConsoleMessage::new(instruction.clone())));
        if matches!(instruction, Instruction::Grant(..)) {
            // The grant may settle others in the queue, which should not flash by.
            (self.paused_until, self.granting) = (Instant::now() + LOOK_FOR_SERVICES, Some(shown.id));
            return Ok(());
        }
        self.say(if matches!(instruction, Instruction::No(..)) { "Refused." } else { "Approved." })
    }
}

/// The lines that follow a proposed grant, if it would run waiting requests too.
fn list_covered(covered: &[&ApprovalRequest]) -> String {
    if covered.is_empty() {
        return String::new();
    }
    let numbers = Vec::from_iter(covered.iter().map(|question| question.action.to_string())).join(", ");
    let listed = covered.iter().take(MAX_LISTED_REQUESTS);
    let lines: String =
        listed.map(|question| format!("    {}: {}\n", question.action, question.summarize())).collect();
    format!("  That would also run {} waiting request(s) at once: {numbers}\n{lines}", covered.len())
}
