//! Turns an allowed command into the specs and launch parameters of its sandboxes.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use labguard_audit::{Requester, StageRecord};
use labguard_policy::command::ControlOperator;
use labguard_policy::reach::{AddressSet, NetworkAccess, Ports};
use labguard_policy::task::{InputSource, Task};
use labguard_policy::{AllowedCommand, ListElement, Policy, Protocol, ValidationLevel};
use labguard_sandbox::{Cgroup, DnsConfig, GENERATED_DIRECTORY, LabInterface, Launch, Limits, Spec};

use super::lab_context::LabContext;
use super::programs;
use super::scripts::Scripts;
use super::trusted_files::TrustedFileRecord;

const FILE_TOOL_TIMEOUT_SECONDS: u32 = 120;
const NETWORK_TOOL_TIMEOUT_SECONDS: u32 = 600;
const TERMINAL_TIMEOUT_SECONDS: u32 = 8 * 3600;
const MAX_PROCESSES: u32 = 512;
const DEFAULT_MEMORY_MB: u32 = 2048;
const DEFAULT_FILE_MB: u32 = 4096;
const DEFAULT_OUTPUT_MB: u32 = 4096;

/// One stage's sandbox and what runs in it.
pub struct Plan {
    pub spec: Spec,
    /// The lab's network link as discovered, from which `spec.link` was derived.
    pub base_link: Option<LabInterface>,
    pub launch: Launch,
    pub output_mb: u32,
    /// Whether its time limit is that of its own `timeout`, which ends this stage alone.
    pub has_own_timeout: bool,
    /// A note about the plan for the operator.
    pub note: Option<String>,
    /// Its index among the command's stages.
    pub stage_index: usize,
    /// Shared by all of the command's stages.
    pub scripts: Rc<Scripts>,
    /// Present for a person's terminal job that has the persistent home directory.
    pub trusted_files: Option<TrustedFileRecord>,
}

impl Plan {
    /// Fails if a tool or the lab is missing. `find_link` is called only if a step needs the network.
    pub fn for_command(
        lab: &LabContext,
        allowed: &AllowedCommand,
        (task, requester): (&Task, &Requester),
        scripts: &Rc<Scripts>,
        find_link: impl FnOnce() -> Result<LabInterface>,
    ) -> Result<Vec<Self>> {
        let steps = allowed.elements();
        let programs =
            steps.iter().map(|step| resolve_program(&lab.policy, step)).collect::<Result<Vec<_>>>()?;
        let with_network = || steps.iter().filter(|step| step.profile.network != NetworkAccess::None);
        // An unchecked command that names no lab host probably works on files, so it can run without the lab.
        let is_network_optional = |step: &ListElement| {
            step.trust != ValidationLevel::Checked && step.targets.is_empty() && step.listen_ports.is_empty()
        };
        let (link, note) = match with_network().next().map(|_| find_link()).transpose() {
            Err(error) if with_network().all(is_network_optional) => {
                (None, Some(format!("it has no network: {error:#}")))
            }
            link => (link?, None),
        };
        let plan = |(stage_index, (step, program)): (usize, (&ListElement, PathBuf))| {
            let (limits, has_own_timeout) = build_limits(&lab.policy, step, task);
            let mut spec = build_spec(lab, step, task, &program, link.as_ref())?;
            let trusted_files = (matches!(task.terminal, Some((InputSource::Person, _)))
                && spec.scratch_directory.is_some())
            .then(|| TrustedFileRecord::new(&lab.state, requester.uid));
            (spec.pins_scripts, spec.protects_startup_files) = (!scripts.is_empty(), trusted_files.is_some());
            let (program, argv) = match &task.tracer {
                Some(tracer) => {
                    let tracer_argv =
                        ["labguard", "lab", "trace", "--", &program.to_string_lossy()].map(str::to_owned);
                    (tracer.clone(), [&tracer_argv, &step.argv[1..]].concat())
                }
                None => (program, step.argv.clone()),
            };
            let launch = Launch {
                program,
                argv,
                env: build_environment(&lab.policy, step, &spec),
                redirects: step.redirects.clone(),
                start_in_empty_directory: step.profile.start_in_empty_folder,
                limits,
            };
            let output_mb = step.profile.output_mb.unwrap_or(DEFAULT_OUTPUT_MB);
            let base_link = link.clone().filter(|_| spec.link.is_some());
            let (note, scripts) = (note.clone(), Rc::clone(scripts));
            Ok(Self {
                spec,
                base_link,
                launch,
                output_mb,
                has_own_timeout,
                note,
                stage_index,
                scripts,
                trusted_files,
            })
        };
        steps.iter().zip(programs).enumerate().map(plan).collect()
    }

    /// Makes the kernel restrict this stage to `addresses`. If that is empty, the stage gets no network link.
    pub fn narrow_to(&mut self, addresses: &AddressSet) {
        self.spec.link =
            self.spec.link.take().filter(|_| !addresses.is_empty()).map(|link| link.narrowed_to(addresses));
        if self.spec.link.is_none() {
            (self.spec.network, self.base_link) = (NetworkAccess::None, None);
        }
    }

    pub fn can_write(&self) -> bool {
        !self.spec.read_only_paths.contains(&self.spec.work_directory)
    }

    /// The log record of this stage. The profile's text is stored beside the log.
    pub fn to_record(&self, lab: &LabContext, step: &ListElement, is_first: bool) -> Result<StageRecord> {
        if let Some(source) =
            lab.policy.source(step.tool()).filter(|source| source.sha256() == step.profile.sha256)
        {
            lab.state.store_policy(&step.profile.sha256, source.text.as_bytes())?;
        }
        Ok(StageRecord {
            joiner: Some(step.joiner).filter(|joiner| !is_first && *joiner != ControlOperator::Pipe),
            timeout: step.timeout,
            argv: step.argv.clone(),
            redirects: step.redirects.iter().map(ToString::to_string).collect(),
            program: self.launch.program.to_string_lossy().into_owned(),
            program_sha256: programs::hash_program(&lab.state, &self.launch.program)?,
            profile_sha256: step.profile.sha256.clone(),
        })
    }
}

fn build_spec(
    lab: &LabContext,
    step: &ListElement,
    task: &Task,
    program: &Path,
    link: Option<&LabInterface>,
) -> Result<Spec> {
    let (policy, profile) = (&lab.policy, &step.profile);
    let (scope, work) = (&policy.scope, &policy.work_directory);
    let is_unchecked = step.trust != ValidationLevel::Checked;
    let mut read_only_mounts: Vec<_> =
        policy.get_policy_paths().filter(|path| path.starts_with(work.path())).map(Path::to_owned).collect();
    ensure!(
        !read_only_mounts.iter().any(|path| path == work.path()),
        "profiles_dir cannot be the work folder itself"
    );
    if profile.writes_only_named && !is_unchecked && step.written_paths.is_empty() {
        read_only_mounts = vec![work.path().to_owned()];
    }
    let masked_directories: Vec<_> =
        policy.private_directories().iter().filter(|directory| directory.exists()).cloned().collect();
    let mut programs = if is_unchecked { programs::list_directories(policy) } else { profile.reads.clone() };
    if !programs.iter().any(|directory| program.starts_with(directory)) {
        programs.push(program.to_owned());
    }
    programs.extend(task.tracer.clone());
    programs.retain(|path| !path.starts_with("/usr"));
    // The persistent directories are mounted for a checked command only if it names them, so that no file
    // left there can alter its behaviour.
    let scratch = policy.scratch.as_ref().filter(|_| profile.keeps_home || step.uses_scratch);
    let mounted = read_only_mounts.iter().chain(&masked_directories).chain(&programs).chain(&scope.read_only);
    let identities =
        mounted.filter_map(|path| path.metadata().ok()).map(|metadata| (metadata.dev(), metadata.ino()));
    let identities = identities.chain(
        scratch.iter().flat_map(|scratch| scratch.mounts()).map(|(_, directory)| directory.identity()),
    );
    let link = link
        .filter(|_| profile.network != NetworkAccess::None)
        .map(|link| add_listen_ports(link, step))
        .transpose()?;
    let link = link.map(|link| if scope.capture { link.with_capture() } else { link });
    let memory_mb = profile.memory_mb.unwrap_or(DEFAULT_MEMORY_MB);
    Ok(Spec {
        network: if link.is_some() { profile.network } else { NetworkAccess::None },
        link,
        names: DnsConfig { hosts: scope.hosts.clone(), server: scope.dns_server },
        is_unchecked,
        has_terminal: task.terminal.is_some(),
        may_trace: task.tracer.is_some(),
        pins_scripts: false,
        protects_startup_files: false,
        work_directory: work.path().to_owned(),
        owner: work.owner(),
        inner_uid: match work.owner().uid.as_raw() {
            0 if profile.not_as_root => 1000,
            uid => uid,
        },
        owner_name: work.owner().name(),
        etc_snapshot: lab.get_etc_snapshot(&Vec::from_iter(programs.iter().chain(&scope.read_only)))?,
        scratch_directory: scratch.and_then(|scratch| scratch.tmp.path().parent()).map(Path::to_owned),
        keeps_home: profile.keeps_home,
        work_identity: work.identity(),
        identities: identities.collect(),
        cgroup: lab.cgroups.clone().map(|parent| Cgroup { parent, memory_mb, processes: MAX_PROCESSES }),
        readable_directories: scope.read_only.clone(),
        programs,
        read_only_paths: read_only_mounts,
        masked_paths: masked_directories,
    })
}

fn add_listen_ports(link: &LabInterface, step: &ListElement) -> Result<LabInterface> {
    let ports = |requested: Protocol| {
        let ports = step
            .listen_ports
            .iter()
            .filter(|(protocol, _)| *protocol == requested)
            .map(|(_, port)| port.to_string());
        Ports::try_from(ports.collect::<Vec<_>>().join(",")).map_err(anyhow::Error::msg)
    };
    Ok(link.clone().with_listen_ports(ports(Protocol::Tcp)?, ports(Protocol::Udp)?))
}

/// The limits, and whether the time limit is that of the stage's own `timeout`.
fn build_limits(policy: &Policy, step: &ListElement, task: &Task) -> (Limits, bool) {
    let profile = &step.profile;
    let default_timeout = if profile.network == NetworkAccess::None {
        FILE_TOOL_TIMEOUT_SECONDS
    } else {
        NETWORK_TOOL_TIMEOUT_SECONDS
    };
    let profile_timeout = if task.terminal.is_some() {
        TERMINAL_TIMEOUT_SECONDS
    } else {
        profile.timeout_seconds.unwrap_or(default_timeout)
    };
    let seconds =
        policy.scope.timeout_seconds.unwrap_or(profile_timeout).min(task.timeout_seconds.unwrap_or(u32::MAX));
    let stage_timeout = step.timeout.filter(|stage_timeout| *stage_timeout < seconds);
    let limits = Limits {
        seconds: stage_timeout.unwrap_or(seconds),
        processes: MAX_PROCESSES,
        memory_mb: profile.memory_mb.unwrap_or(DEFAULT_MEMORY_MB),
        file_mb: profile.file_mb.unwrap_or(DEFAULT_FILE_MB),
    };
    (limits, stage_timeout.is_some())
}

fn build_environment(policy: &Policy, step: &ListElement, spec: &Spec) -> BTreeMap<String, String> {
    let mut variables = step.profile.env.clone();
    if spec.is_unchecked {
        let directories =
            [Path::new(GENERATED_DIRECTORY).join("bin")].into_iter().chain(policy.get_program_search_path());
        let path = directories
            .map(|directory| directory.to_string_lossy().into_owned())
            .collect::<Vec<_>>()
            .join(":");
        let (name, terminal) =
            (spec.owner_name.as_str(), if spec.has_terminal { "xterm-256color" } else { "dumb" });
        let standard_variables = [
            ("PATH", &*path),
            ("TMPDIR", "/tmp"),
            ("SHELL", "/bin/bash"),
            ("USER", name),
            ("LOGNAME", name),
            ("TERM", terminal),
        ];
        // nmap uses raw packets only if it is root or is told that it may.
        variables
            .extend((spec.network == NetworkAccess::Raw).then(|| ("NMAP_PRIVILEGED".into(), "1".into())));
        variables.extend(standard_variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    variables
}

/// The stage's program. Symlinks are resolved for a checked one.
fn resolve_program(policy: &Policy, step: &ListElement) -> Result<PathBuf> {
    let tool = step.tool();
    let listed = step.profile.find_installed_program().with_context(|| {
        let candidates: Vec<_> = step.profile.program.iter().map(|path| path.to_string_lossy()).collect();
        let hint = if step.trust == ValidationLevel::UncheckedTool {
            "; the scope's program_dirs adds folders"
        } else {
            ""
        };
        format!("{tool} is not installed: there is no {}{hint}", candidates.join(" or "))
    })?;
    let program = listed.canonicalize().with_context(|| listed.display().to_string())?;
    let required_paths =
        || [listed, &program].into_iter().chain(step.profile.reads.iter().map(PathBuf::as_path));
    ensure!(
        !required_paths().any(|path| programs::can_be_replaced(policy, path)),
        "the profile of {tool} names a program or file in the work folder, where any tool could replace it"
    );
    // Python finds its virtual environment by the path that it was started under.
    let is_in_program_directory =
        policy.scope.program_dirs.iter().any(|directory| listed.starts_with(directory));
    Ok(if step.trust == ValidationLevel::UncheckedTool && is_in_program_directory {
        listed.to_owned()
    } else {
        program
    })
}
