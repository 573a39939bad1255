//! The attribute numbers of <linux/netfilter/nf_tables.h>. `set::FLAGS` is its `NFTA_SET_FLAGS`, and so on.

/// Every object's first attribute is the name of its table.
pub const TABLE_NAME: u16 = 1;
pub const LIST_ELEM: u16 = 1;

pub mod table {
    pub const FLAGS: u16 = 2;
    pub const OWNER: u16 = 7;
}

pub mod chain {
    pub const NAME: u16 = 3;
    pub const HOOK: u16 = 4;
    pub const POLICY: u16 = 5;
    pub const TYPE: u16 = 7;
}

pub mod hook {
    pub const HOOKNUM: u16 = 1;
    pub const PRIORITY: u16 = 2;
    pub const DEV: u16 = 3;
}

pub mod rule {
    pub const CHAIN: u16 = 2;
    pub const EXPRESSIONS: u16 = 4;
}

pub mod set {
    pub const NAME: u16 = 2;
    pub const FLAGS: u16 = 3;
    pub const KEY_TYPE: u16 = 4;
    pub const KEY_LEN: u16 = 5;
    pub const DATA_TYPE: u16 = 6;
    pub const DATA_LEN: u16 = 7;
    pub const DESC: u16 = 9;
    pub const ID: u16 = 10;
    pub const TIMEOUT: u16 = 11;
}

pub mod set_desc {
    pub const SIZE: u16 = 1;
}

pub mod set_elem_list {
    pub const SET: u16 = 2;
    pub const ELEMENTS: u16 = 3;
}

pub mod set_elem {
    pub const KEY: u16 = 1;
    pub const DATA: u16 = 2;
    pub const FLAGS: u16 = 3;
}

pub mod obj {
    pub const NAME: u16 = 2;
    pub const TYPE: u16 = 3;
    pub const DATA: u16 = 4;
}

pub mod counter {
    pub const PACKETS: u16 = 2;
}

pub mod data {
    pub const VALUE: u16 = 1;
    pub const VERDICT: u16 = 2;
}

pub mod verdict {
    pub const CODE: u16 = 1;
    pub const CHAIN: u16 = 2;
}

pub mod expr {
    pub const NAME: u16 = 1;
    pub const DATA: u16 = 2;
}

pub mod immediate {
    pub const DREG: u16 = 1;
    pub const DATA: u16 = 2;
}

pub mod payload {
    pub const DREG: u16 = 1;
    pub const BASE: u16 = 2;
    pub const OFFSET: u16 = 3;
    pub const LEN: u16 = 4;
    pub const SREG: u16 = 5;
    pub const CSUM_TYPE: u16 = 6;
    pub const CSUM_OFFSET: u16 = 7;
}

pub mod meta {
    pub const DREG: u16 = 1;
    pub const KEY: u16 = 2;
    pub const SREG: u16 = 3;
}

pub mod cmp {
    pub const SREG: u16 = 1;
    pub const OP: u16 = 2;
    pub const DATA: u16 = 3;
}

pub mod bitwise {
    pub const SREG: u16 = 1;
    pub const DREG: u16 = 2;
    pub const LEN: u16 = 3;
    pub const MASK: u16 = 4;
    pub const XOR: u16 = 5;
}

pub mod lookup {
    pub const SET: u16 = 1;
    pub const SREG: u16 = 2;
    pub const DREG: u16 = 3;
    pub const FLAGS: u16 = 5;
}

pub mod dynset {
    pub const SET_NAME: u16 = 1;
    pub const OP: u16 = 3;
    pub const SREG_KEY: u16 = 4;
}

pub mod objref {
    pub const IMM_TYPE: u16 = 1;
    pub const IMM_NAME: u16 = 2;
}

pub mod fwd {
    pub const SREG_DEV: u16 = 1;
    pub const SREG_ADDR: u16 = 2;
    pub const NFPROTO: u16 = 3;
}

pub mod dup {
    pub const SREG_DEV: u16 = 2;
}

pub mod reject {
    pub const TYPE: u16 = 1;
}

// The libc crate lacks these values.
pub const NFT_TABLE_F_OWNER: u32 = 2;
pub const NFT_OBJECT_COUNTER: u32 = 1;
pub const NFT_DYNSET_OP_DELETE: u32 = 2;
pub const NF_NETDEV_EGRESS: u32 = 1;
