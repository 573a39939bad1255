//! Turns a ruleset into netlink messages.

use super::numbers::*;
use super::rule::{Comparison, Field, Statement};
use super::ruleset::{Element, Hook, Item, KeyType, Policy, Ruleset, SetKind};
use crate::message::{Body, CREATE, Message, to_octets};

const VERDICT_REGISTER: u32 = libc::NFT_REG_VERDICT as u32;
/// Registers hold four bytes each. A longer value continues in the following ones.
const FIRST_REGISTER: u32 = libc::NFT_REG32_00 as u32;
const REGISTER_BYTES: usize = 4;
/// `nft` packs the types of a key's parts into one number, with this many bits for each.
const TYPE_BITS: u32 = 6;
/// An attribute holds at most 64 KiB, so a long list of elements is sent in parts.
const ELEMENTS_PER_MESSAGE: usize = 512;

pub fn build_message(operation: i32, flags: u16, body: Body) -> Message {
    Message { kind: (libc::NFNL_SUBSYS_NFTABLES << 8 | operation) as u16, flags, body }
}

pub fn encode_counter(table: Body, name: &str) -> Body {
    table.put_string(obj::NAME, name).put_u32_be(obj::TYPE, NFT_OBJECT_COUNTER)
}

/// `table` returns the start of each message, which names the table.
pub fn encode_ruleset(ruleset: &Ruleset, table: impl Fn() -> Body) -> Vec<Message> {
    let mut messages = Vec::new();
    let lists = |operation, flags, set: &str, elements: &[Element]| {
        let list = |part: &[Element]| {
            let body = table().put_string(set_elem_list::SET, set);
            build_message(
                operation,
                flags,
                body.put_nested(set_elem_list::ELEMENTS, |list| part.iter().fold(list, encode_element)),
            )
        };
        elements.chunks(ELEMENTS_PER_MESSAGE).map(list).collect::<Vec<_>>()
    };
    for (number, item) in (1..).zip(&ruleset.0) {
        match item {
            Item::Counter(name) => {
                messages.push(build_message(
                    libc::NFT_MSG_NEWOBJ,
                    CREATE,
                    encode_counter(table(), name).put_nested(obj::DATA, |data| data),
                ));
            }
            Item::Set { name, key, kind } => {
                let body = table().put_string(set::NAME, name).put_u32_be(set::ID, number);
                messages.push(build_message(libc::NFT_MSG_NEWSET, CREATE, encode_set(body, key, *kind)));
            }
            Item::Add { set, elements } => {
                messages.extend(lists(libc::NFT_MSG_NEWSETELEM, CREATE, set, elements))
            }
            Item::Remove { set, elements } => {
                messages.extend(lists(libc::NFT_MSG_DELSETELEM, 0, set, elements))
            }
            Item::Chain { name, hook, rules } => {
                let body = hook.iter().fold(table().put_string(chain::NAME, name), encode_hook);
                messages.push(build_message(libc::NFT_MSG_NEWCHAIN, CREATE, body));
                messages.extend(rules.iter().map(|statements| {
                    let body = table().put_string(rule::CHAIN, name).put_nested(rule::EXPRESSIONS, |list| {
                        statements.0.iter().fold(list, encode_statement)
                    });
                    build_message(libc::NFT_MSG_NEWRULE, CREATE | libc::NLM_F_APPEND as u16, body)
                }));
            }
        }
    }
    messages
}

fn encode_hook(body: Body, (hook, policy): &(Hook, Policy)) -> Body {
    let (number, priority, link) = match hook {
        Hook::Ingress { link, priority } => (libc::NF_NETDEV_INGRESS as u32, *priority, Some(link)),
        Hook::Egress { link } => (NF_NETDEV_EGRESS, 0, Some(link)),
        Hook::Output => (libc::NF_INET_LOCAL_OUT as u32, 0, None),
    };
    let encode_hook_attributes = |body: Body| {
        let body =
            body.put_u32_be(hook::HOOKNUM, number).put_u32_be(hook::PRIORITY, priority.cast_unsigned());
        link.iter().fold(body, |body, link| body.put_string(hook::DEV, link))
    };
    let policy = match policy {
        Policy::Accept => libc::NF_ACCEPT,
        Policy::Drop => libc::NF_DROP,
    };
    body.put_nested(chain::HOOK, encode_hook_attributes)
        .put_u32_be(chain::POLICY, policy as u32)
        .put_string(chain::TYPE, "filter")
}

fn encode_set(body: Body, key: &[KeyType], kind: SetKind) -> Body {
    let length: usize = match key {
        [only] => only.length(),
        _ => key.iter().map(|part| part.length().next_multiple_of(REGISTER_BYTES)).sum(),
    };
    let types = key.iter().fold(0, |types, part| types << TYPE_BITS | *part as u32);
    let body = body.put_u32_be(set::KEY_TYPE, types).put_u32_be(set::KEY_LEN, length as u32);
    let (body, flags) = match kind {
        SetKind::Ranges => (body, libc::NFT_SET_INTERVAL),
        SetKind::ByteMap => (
            body.put_u32_be(set::DATA_TYPE, types).put_u32_be(set::DATA_LEN, length as u32),
            libc::NFT_SET_MAP,
        ),
        SetKind::Growing { size, timeout } => {
            let body = body.put_nested(set::DESC, |description| description.put_u32_be(set_desc::SIZE, size));
            match timeout.map(|timeout| timeout.as_millis() as u64) {
                Some(ms) => (
                    body.put_bytes(set::TIMEOUT, &ms.to_be_bytes()),
                    libc::NFT_SET_EVAL | libc::NFT_SET_TIMEOUT,
                ),
                None => (body, libc::NFT_SET_EVAL),
            }
        }
    };
    body.put_u32_be(set::FLAGS, flags as u32)
}

fn encode_value(bytes: &[u8]) -> impl FnOnce(Body) -> Body {
    |body| body.put_bytes(data::VALUE, bytes)
}

fn encode_element(list: Body, element: &Element) -> Body {
    let keyed = |item: Body, key: &[u8]| item.put_nested(set_elem::KEY, encode_value(key));
    match element {
        Element::Key(key) => list.put_nested(LIST_ELEM, |item| keyed(item, key)),
        Element::Mapping(from, to) => list.put_nested(LIST_ELEM, |item| {
            keyed(item, &[*from]).put_nested(set_elem::DATA, encode_value(&[*to]))
        }),
        Element::Range(first, last) => {
            // The kernel expects an exclusive end. A range that includes the maximum value has no end
            // element.
            increment_big_endian(last).iter().fold(
                list.put_nested(LIST_ELEM, |item| keyed(item, first)),
                |list, end| {
                    list.put_nested(LIST_ELEM, |item| {
                        keyed(item, end).put_u32_be(set_elem::FLAGS, libc::NFT_SET_ELEM_INTERVAL_END as u32)
                    })
                },
            )
        }
    }
}

fn increment_big_endian(number: &[u8]) -> Option<Vec<u8>> {
    let mut next = number.to_vec();
    let fits = next.iter_mut().rev().any(|byte| {
        *byte = byte.wrapping_add(1);
        *byte != 0
    });
    fits.then_some(next)
}

fn encode_expression(list: Body, name: &str, data: impl FnOnce(Body) -> Body) -> Body {
    list.put_nested(LIST_ELEM, |item| item.put_string(expr::NAME, name).put_nested(expr::DATA, data))
}

fn load_immediate(list: Body, register: u32, bytes: &[u8]) -> Body {
    encode_expression(list, "immediate", |data| {
        data.put_u32_be(immediate::DREG, register).put_nested(immediate::DATA, encode_value(bytes))
    })
}

fn encode_payload_range(data: Body, header: i32, offset: u32, length: u32) -> Body {
    data.put_u32_be(payload::BASE, header as u32)
        .put_u32_be(payload::OFFSET, offset)
        .put_u32_be(payload::LEN, length)
}

/// Loads fields into consecutive registers, which is how a set's key is concatenated.
fn load_fields(list: Body, fields: &[Field]) -> Body {
    let next = |(list, register): (Body, u32), field: &Field| {
        let header = |list, header, offset, length| {
            let read = |data: Body| {
                encode_payload_range(data.put_u32_be(payload::DREG, register), header, offset, length)
            };
            (encode_expression(list, "payload", read), length as usize)
        };
        let load_meta = |list, key: i32| {
            let read = |data: Body| data.put_u32_be(meta::DREG, register).put_u32_be(meta::KEY, key as u32);
            (encode_expression(list, "meta", read), REGISTER_BYTES)
        };
        let (list, length) = match *field {
            Field::Link(offset, length) => header(list, libc::NFT_PAYLOAD_LL_HEADER, offset, length),
            Field::Network(offset, length) => header(list, libc::NFT_PAYLOAD_NETWORK_HEADER, offset, length),
            Field::Transport(offset, length) => {
                header(list, libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, length)
            }
            Field::EtherType => load_meta(list, libc::NFT_META_PROTOCOL),
            Field::IpVersion => load_meta(list, libc::NFT_META_NFPROTO),
            Field::Protocol => load_meta(list, libc::NFT_META_L4PROTO),
            Field::OutLink => load_meta(list, libc::NFT_META_OIF),
            Field::Mark => load_meta(list, libc::NFT_META_MARK),
            Field::SocketOwner => load_meta(list, libc::NFT_META_SKUID),
            Field::Fixed(bytes) => (load_immediate(list, register, bytes), bytes.len()),
        };
        (list, register + length.div_ceil(REGISTER_BYTES) as u32)
    };
    fields.iter().fold((list, FIRST_REGISTER), next).0
}

fn encode_comparison(list: Body, operator: i32, bytes: &[u8]) -> Body {
    encode_expression(list, "cmp", |data| {
        data.put_u32_be(cmp::SREG, FIRST_REGISTER)
            .put_u32_be(cmp::OP, operator as u32)
            .put_nested(cmp::DATA, encode_value(bytes))
    })
}

fn apply_mask(list: Body, mask: &[u8]) -> Body {
    encode_expression(list, "bitwise", |data| {
        data.put_u32_be(bitwise::SREG, FIRST_REGISTER)
            .put_u32_be(bitwise::DREG, FIRST_REGISTER)
            .put_u32_be(bitwise::LEN, mask.len() as u32)
            .put_nested(bitwise::MASK, encode_value(mask))
            .put_nested(bitwise::XOR, encode_value(&vec![0; mask.len()]))
    })
}

fn encode_lookup(list: Body, key: &[Field], set: &str, add_attributes: impl FnOnce(Body) -> Body) -> Body {
    encode_expression(load_fields(list, key), "lookup", |data| {
        add_attributes(data.put_string(lookup::SET, set).put_u32_be(lookup::SREG, FIRST_REGISTER))
    })
}

fn encode_dynset(list: Body, key: &[Field], set: &str, operation: u32) -> Body {
    encode_expression(load_fields(list, key), "dynset", |data| {
        data.put_string(dynset::SET_NAME, set)
            .put_u32_be(dynset::OP, operation)
            .put_u32_be(dynset::SREG_KEY, FIRST_REGISTER)
    })
}

fn set_meta(list: Body, key: i32, bytes: &[u8]) -> Body {
    encode_expression(load_immediate(list, FIRST_REGISTER, bytes), "meta", |data| {
        data.put_u32_be(meta::KEY, key as u32).put_u32_be(meta::SREG, FIRST_REGISTER)
    })
}

fn encode_verdict(list: Body, code: i32, chain: Option<&str>) -> Body {
    let verdict = |body: Body| {
        let body = body.put_u32_be(verdict::CODE, code.cast_unsigned());
        chain.iter().fold(body, |body, chain| body.put_string(verdict::CHAIN, chain))
    };
    encode_expression(list, "immediate", |body| {
        body.put_u32_be(immediate::DREG, VERDICT_REGISTER)
            .put_nested(immediate::DATA, |body| body.put_nested(data::VERDICT, verdict))
    })
}

fn encode_statement(list: Body, statement: &Statement) -> Body {
    let with_link = |list, link: &u32| load_immediate(list, FIRST_REGISTER, &link.to_ne_bytes());
    match statement {
        Statement::Compare { field, mask, comparison, value } => {
            let list = mask.as_deref().into_iter().fold(load_fields(list, &[*field]), apply_mask);
            let operator = match comparison {
                Comparison::Equal => libc::NFT_CMP_EQ,
                Comparison::Unequal => libc::NFT_CMP_NEQ,
            };
            encode_comparison(list, operator, value)
        }
        Statement::Between { field, first, last } => encode_comparison(
            encode_comparison(load_fields(list, &[*field]), libc::NFT_CMP_GTE, first),
            libc::NFT_CMP_LTE,
            last,
        ),
        Statement::MatchSet { key, set, is_member } => {
            let flags = if *is_member { 0 } else { libc::NFT_LOOKUP_F_INV as u32 };
            encode_lookup(list, key, set, |data| data.put_u32_be(lookup::FLAGS, flags))
        }
        Statement::UpdateSet { key, set } => encode_dynset(list, key, set, libc::NFT_DYNSET_OP_UPDATE as u32),
        Statement::DeleteFromSet { key, set } => encode_dynset(list, key, set, NFT_DYNSET_OP_DELETE),
        Statement::Translate { offset, map, checksum_offset } => {
            let list = encode_lookup(list, &[Field::Network(*offset, 1)], map, |data| {
                data.put_u32_be(lookup::DREG, FIRST_REGISTER)
            });
            encode_expression(list, "payload", |data| {
                let data = encode_payload_range(
                    data.put_u32_be(payload::SREG, FIRST_REGISTER),
                    libc::NFT_PAYLOAD_NETWORK_HEADER,
                    *offset,
                    1,
                );
                checksum_offset.iter().fold(data, |data, checksum_offset| {
                    data.put_u32_be(payload::CSUM_TYPE, libc::NFT_PAYLOAD_CSUM_INET as u32)
                        .put_u32_be(payload::CSUM_OFFSET, *checksum_offset)
                })
            })
        }
        Statement::SetMark(mark) => set_meta(list, libc::NFT_META_MARK, &mark.to_ne_bytes()),
        Statement::TreatAsBroadcast => set_meta(list, libc::NFT_META_PKTTYPE, &[libc::PACKET_BROADCAST]),
        Statement::Count(counter) => encode_expression(list, "objref", |data| {
            data.put_u32_be(objref::IMM_TYPE, NFT_OBJECT_COUNTER).put_string(objref::IMM_NAME, counter)
        }),
        Statement::Forward(link) => encode_expression(with_link(list, link), "fwd", |data| {
            data.put_u32_be(fwd::SREG_DEV, FIRST_REGISTER)
        }),
        Statement::Copy(link) => encode_expression(with_link(list, link), "dup", |data| {
            data.put_u32_be(dup::SREG_DEV, FIRST_REGISTER)
        }),
        Statement::ForwardPacket { link, next_hop } => {
            const ADDRESS_REGISTER: u32 = libc::NFT_REG32_04 as u32;
            let version = if next_hop.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 };
            encode_expression(
                load_immediate(with_link(list, link), ADDRESS_REGISTER, &to_octets(*next_hop)),
                "fwd",
                |data| {
                    data.put_u32_be(fwd::SREG_DEV, FIRST_REGISTER)
                        .put_u32_be(fwd::SREG_ADDR, ADDRESS_REGISTER)
                        .put_u32_be(fwd::NFPROTO, version as u32)
                },
            )
        }
        Statement::Reset => encode_expression(list, "reject", |data| {
            data.put_u32_be(reject::TYPE, libc::NFT_REJECT_TCP_RST as u32)
        }),
        Statement::Accept => encode_verdict(list, libc::NF_ACCEPT, None),
        Statement::Drop => encode_verdict(list, libc::NF_DROP, None),
        Statement::Goto(chain) => encode_verdict(list, libc::NFT_GOTO, Some(chain)),
    }
}
