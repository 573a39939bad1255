//! Builds a sandbox's two tables as plain values. The files in `snapshots` show them whole.

mod forwarding;
pub mod headers;
mod inbound;
pub mod inner;
mod outbound;
pub mod outer;
pub mod permits;
pub mod records;

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::network::interface_config::SandboxInterfaceConfig;
    use crate::network::lab::LabInterface;
    use labguard_netlink::route::{Neighbour, VethEnd};
    use labguard_policy::reach::Ports;

    /// Run with `UPDATE_SNAPSHOTS=1` to rewrite the file, and then read the difference.
    fn assert_snapshot(name: &str, interface_config: &SandboxInterfaceConfig) {
        let veth = VethEnd { index: 9, name: "veth", mac: None, mtu: 1500, arp: true };
        let listing = format!(
            "# Outside the sandbox\n{}\n# Inside\n{}",
            outer::build_ruleset(interface_config, &veth),
            inner::build_ruleset(interface_config)
        );
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/network/rules/snapshots").join(name);
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(&path, &listing).unwrap();
        }
        assert_eq!(listing, std::fs::read_to_string(path).unwrap());
    }

    #[test]
    fn a_raw_tool_on_ethernet() {
        let gateway =
            Neighbour { address: [10, 1, 0, 254].into(), mac: [2, 0, 0, 0, 0, 0xfe], is_permanent: false };
        let lab = LabInterface::example(Some([2, 0, 0, 0, 0, 1]));
        assert_snapshot(
            "raw-on-ethernet.txt",
            &SandboxInterfaceConfig { lab, raw: true, block: 61_056..=61_183, neighbours: vec![gateway] },
        );
    }

    #[test]
    fn an_ordinary_tool_that_listens_on_a_tunnel() {
        let lab =
            LabInterface::example(None).with_listen_ports(Ports::from_iter([4444]), Ports::from_iter([69]));
        assert_snapshot(
            "listener-on-tunnel.txt",
            &SandboxInterfaceConfig { lab, raw: false, block: 61_056..=61_183, neighbours: Vec::new() },
        );
    }
}
