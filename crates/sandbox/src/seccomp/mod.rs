//! The seccomp allowlist: which calls have conditions, and the action for each call.

mod bpf;
mod syscalls;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use anyhow::Result;
use labguard_policy::reach::NetworkAccess;
use labguard_sys::seccomp_notify::install_filter;
use libc::c_int;
use seccompiler::{BpfProgram, SeccompCmpOp as Comparison};

use bpf::{Assembler, Condition};
use syscalls::{
    ARCHITECTURE_SYSCALLS, COMMON_SYSCALLS, HELPER_SYSCALLS, MODE_SETTING_SYSCALLS, MONITOR_SYSCALLS,
};

/// dig probes for path sockets and libpcap for Bluetooth and netfilter. Both continue silently only on
/// EAFNOSUPPORT.
const UNSUPPORTED_SOCKETS: [&[Condition]; 3] = [
    &[argument_equals(0, libc::AF_UNIX)],
    &[argument_equals(0, libc::AF_BLUETOOTH)],
    &[argument_equals(0, libc::AF_NETLINK), argument_equals(2, libc::NETLINK_NETFILTER)],
];

const fn argument_equals(argument: u8, value: c_int) -> Condition {
    (argument, Comparison::Eq, value as u64)
}

const fn return_errno(errno: c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

pub struct ToolFilter(BpfProgram);

impl ToolFilter {
    pub fn new(network: NetworkAccess, has_unix_sockets: bool, may_trace: bool) -> Result<Self> {
        build_program(network, has_unix_sockets, may_trace).map(Self)
    }

    pub fn apply(&self) -> Result<()> {
        Ok(seccompiler::apply_filter(&self.0)?)
    }
}

/// Confines init or the cleanup process to waiting, reading, and I/O on the sockets that it already has.
pub fn restrict_helper() -> Result<()> {
    allow_only(HELPER_SYSCALLS)
}

/// The same for an init that also runs the monitor.
pub fn restrict_monitoring_helper() -> Result<()> {
    allow_only(&[HELPER_SYSCALLS, MONITOR_SYSCALLS].concat())
}

/// Suspends `calls` until the holder of the returned descriptor answers. Each comes with the index
/// of its open(2) flags, if it has any, and then passes when it cannot open a regular file's content.
pub fn suspend_calls(calls: &[(i64, Option<u8>)]) -> Result<OwnedFd> {
    let mut code = Assembler::default();
    let [allow, suspend] =
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(|action| code.emit_return(action));
    let mut labels = Vec::new();
    for &(call, flags_index) in calls {
        let mask = (libc::O_DIRECTORY | libc::O_PATH) as u64;
        let conditions = Vec::from_iter(flags_index.map(|index| (index, Comparison::MaskedEq(mask), 0)));
        labels.push((call, code.emit_any_of(&[conditions], suspend, allow)?));
    }
    Ok(install_filter(&code.finish_with_dispatch(&labels, allow)?)?)
}

fn allow_only(calls: &[i64]) -> Result<()> {
    let mut code = Assembler::default();
    let [allow, unknown] =
        [libc::SECCOMP_RET_ALLOW, return_errno(libc::ENOSYS)].map(|action| code.emit_return(action));
    let calls: Vec<_> = calls.iter().map(|call| (*call, allow)).collect();
    Ok(seccompiler::apply_filter(&code.finish_with_dispatch(&calls, unknown)?)?)
}

/// Each call with conditions, and the alternatives under which it is allowed. Otherwise it fails with EPERM.
fn build_conditions(network: NetworkAccess, has_unix_sockets: bool) -> BTreeMap<i64, Vec<Vec<Condition>>> {
    const NAMESPACES: c_int = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWCGROUP;
    const CREATES: c_int = libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY;
    const SET_ID: c_int = (libc::S_ISUID | libc::S_ISGID) as c_int;
    let lacks = |argument, bits: c_int| (argument, Comparison::MaskedEq(bits as u64), 0);
    let group = |group: u64| (1, Comparison::MaskedEq(0xff00), group << 8);
    let is_not = |request| (1, Comparison::Ne, request);
    let kind = |value: c_int| (1, Comparison::MaskedEq(0xf), value as u64);

    let mut calls = BTreeMap::from([
        (libc::SYS_clone, vec![vec![lacks(0, NAMESPACES)]]),
        // Terminal and socket requests only, except the two that inject terminal input. File system requests
        // (flags, encryption, verity, preallocation) would persist after the run.
        (
            libc::SYS_ioctl,
            vec![vec![group(0x54), is_not(libc::TIOCSTI), is_not(libc::TIOCLINUX)], vec![group(0x89)]],
        ),
        // A datagram pair could be redirected to any path socket in the work directory.
        (
            libc::SYS_socketpair,
            [libc::SOCK_STREAM, libc::SOCK_SEQPACKET]
                .into_iter()
                .chain(has_unix_sockets.then_some(libc::SOCK_DGRAM))
                .map(|value| vec![argument_equals(0, libc::AF_UNIX), kind(value)])
                .collect(),
        ),
        // Named pipes only, and without setuid bits. Landlock decides who may make one.
        (libc::SYS_mknodat, vec![vec![(2, Comparison::MaskedEq(!0o777 & 0xffff), libc::S_IFIFO.into())]]),
        // Init may have the tool's uid, and then its limits would be the tool's to lower.
        (libc::SYS_prlimit64, vec![vec![argument_equals(0, 0)]]),
    ]);
    // A setuid file in the work directory would work for whoever runs it outside.
    for &(call, mode, flags) in MODE_SETTING_SYSCALLS {
        calls.insert(
            call,
            [lacks(mode, SET_ID)]
                .into_iter()
                .chain(flags.map(|flags| lacks(flags, CREATES)))
                .map(|c| vec![c])
                .collect(),
        );
    }
    // Later packet options let a frame change after the rules have passed it: a transmit ring
    // shares its memory, and a virtio header has the card write a checksum at any offset.
    let safe_options = [
        (1, Comparison::Ne, libc::SOL_PACKET as u64),
        (2, Comparison::Lt, libc::PACKET_TX_RING as u64),
        argument_equals(2, libc::PACKET_TIMESTAMP),
    ];
    let options =
        if network == NetworkAccess::Raw { safe_options.map(|c| vec![c]).into() } else { vec![vec![]] };
    calls.insert(libc::SYS_setsockopt, options);
    let mut sockets =
        vec![vec![argument_equals(0, libc::AF_NETLINK), argument_equals(2, libc::NETLINK_ROUTE)]];
    for (family, icmp) in [(libc::AF_INET, libc::IPPROTO_ICMP), (libc::AF_INET6, libc::IPPROTO_ICMPV6)] {
        // Other protocols would load kernel modules, and could not leave anyway. Raw sockets need a capability.
        sockets.extend(
            [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, icmp]
                .map(|protocol| vec![argument_equals(0, family), argument_equals(2, protocol)]),
        );
        sockets.extend(
            (network == NetworkAccess::Raw).then(|| vec![argument_equals(0, family), kind(libc::SOCK_RAW)]),
        );
    }
    sockets.extend((network == NetworkAccess::Raw).then(|| vec![argument_equals(0, libc::AF_PACKET)]));
    if network == NetworkAccess::None {
        sockets.clear();
    }
    sockets.extend(has_unix_sockets.then(|| vec![argument_equals(0, libc::AF_UNIX)]));
    calls.insert(libc::SYS_socket, sockets);
    calls
}

fn build_program(network: NetworkAccess, has_unix_sockets: bool, may_trace: bool) -> Result<BpfProgram> {
    let mut code = Assembler::default();
    let [allow, denied, unknown, absent] = [
        libc::SECCOMP_RET_ALLOW,
        return_errno(libc::EPERM),
        return_errno(libc::ENOSYS),
        return_errno(libc::EAFNOSUPPORT),
    ]
    .map(|action| code.emit_return(action));
    let mut calls: Vec<_> =
        COMMON_SYSCALLS.iter().chain(ARCHITECTURE_SYSCALLS).map(|call| (*call, allow)).collect();
    // Landlock keeps a tracer from init, and the kernel applies this filter to whatever a tracer has a process call.
    calls.extend(may_trace.then_some((libc::SYS_ptrace, allow)));
    for (call, alternatives) in build_conditions(network, has_unix_sockets) {
        let refused = if call == libc::SYS_socket {
            code.emit_any_of(&UNSUPPORTED_SOCKETS, absent, denied)?
        } else {
            denied
        };
        calls.push((call, code.emit_any_of(&alternatives, allow, refused)?));
    }
    code.finish_with_dispatch(&calls, unknown)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use seccompiler::{
        SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
    };

    use super::*;

    const TOOLS: [(NetworkAccess, bool); 5] = [
        (NetworkAccess::None, false),
        (NetworkAccess::Lab, false),
        (NetworkAccess::Raw, false),
        (NetworkAccess::None, true),
        (NetworkAccess::Raw, true),
    ];

    /// Runs a program as the kernel would.
    fn evaluate_program(program: &BpfProgram, architecture: u32, number: u32, arguments: [u64; 4]) -> u32 {
        let halves = arguments.into_iter().flat_map(|argument| [argument as u32, (argument >> 32) as u32]);
        let data: Vec<_> = [number, architecture, 0, 0].into_iter().chain(halves).collect();
        let (mut program_counter, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[program_counter];
            let jump = |taken: bool| usize::from(if taken { jt } else { jf });
            program_counter += 1;
            match code {
                0x20 => value = data[k as usize / 4],
                0x54 => value &= k,
                0x05 => program_counter += k as usize,
                0x15 => program_counter += jump(value == k),
                0x25 => program_counter += jump(value > k),
                0x35 => program_counter += jump(value >= k),
                0x45 => program_counter += jump(value & k != 0),
                0x06 => return k,
                other => panic!("unexpected instruction {other:#x}"),
            }
        }
    }

    /// The same conditions, compiled by seccompiler.
    fn compile_reference(network: NetworkAccess, unix: bool) -> BpfProgram {
        let condition = |(argument, comparison, value)| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)
        };
        let rule =
            |all: Vec<Condition>| SeccompRule::new(all.into_iter().map(|c| condition(c).unwrap()).collect());
        // To seccompiler, a call with no rules is always allowed, and one that is left out never.
        let calls =
            build_conditions(network, unix).into_iter().filter(|(_, alternatives)| !alternatives.is_empty());
        let rules = calls.map(|(call, any)| {
            (call, any.into_iter().filter(|all| !all.is_empty()).map(|all| rule(all).unwrap()).collect())
        });
        let (denied, architecture) =
            (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into());
        let filter = SeccompFilter::new(rules.collect(), denied, SeccompAction::Allow, architecture.unwrap());
        filter.unwrap().try_into().unwrap()
    }

    #[test]
    fn the_compiled_filter_agrees_with_the_table() {
        for (network, unix) in TOOLS {
            let (program, native) =
                (build_program(network, unix, false).unwrap(), compile_reference(network, unix)[1].k);
            for number in (0..1024).chain([0x4000_0000, 0x4000_0001, u32::MAX]) {
                let actual = evaluate_program(&program, native, number, [0; 4]);
                let call = i64::from(number);
                if build_conditions(network, unix).contains_key(&call) {
                    assert!([libc::SECCOMP_RET_ALLOW, return_errno(libc::EPERM)].contains(&actual));
                } else if COMMON_SYSCALLS.contains(&call) || ARCHITECTURE_SYSCALLS.contains(&call) {
                    assert_eq!(actual, libc::SECCOMP_RET_ALLOW, "call {number}");
                } else {
                    assert_eq!(actual, return_errno(libc::ENOSYS), "call {number}");
                }
                assert_eq!(
                    evaluate_program(&program, !native, number, [0; 4]),
                    libc::SECCOMP_RET_KILL_PROCESS
                );
            }
        }
    }

    /// Values that the conditions name and their neighbours, single bits, and anything at all; with any upper half.
    fn argument_strategy() -> impl Strategy<Value = u64> {
        let all = build_conditions(NetworkAccess::Raw, true).into_values().flatten().flatten();
        let named: Vec<_> = all.map(|(.., value)| value as u32).chain([12, 31]).collect();
        let near =
            (prop::sample::select(named), 0..4u32).prop_map(|(value, step)| value.wrapping_add(step / 3));
        let low = prop_oneof![6 => near, 2 => (0..32).prop_map(|bit| 1u32 << bit), 1 => any::<u32>()];
        (low, any::<u32>()).prop_map(|(low, high)| u64::from(high) << 32 | u64::from(low))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn conditions_match_the_seccompiler_reference(
            lists in prop::collection::vec(prop::array::uniform4(argument_strategy()), 500),
        ) {
            for (network, unix) in TOOLS {
                let (program, reference) = (build_program(network, unix, false).unwrap(), compile_reference(network, unix));
                let native = reference[1].k;
                for call in build_conditions(network, unix).into_keys() {
                    for arguments in &lists {
                        let [family, _, protocol, _] = arguments.map(|argument| argument as c_int);
                        let is_absent = matches!(
                            (family, protocol),
                            (libc::AF_UNIX | libc::AF_BLUETOOTH, _) | (libc::AF_NETLINK, libc::NETLINK_NETFILTER)
                        );
                        let expected = match call {
                            libc::SYS_socket if is_absent && !(unix && family == libc::AF_UNIX) => return_errno(libc::EAFNOSUPPORT),
                            _ => evaluate_program(&reference, native, call as u32, *arguments),
                        };
                        prop_assert_eq!(evaluate_program(&program, native, call as u32, *arguments), expected);
                    }
                }
            }
        }
    }
}
