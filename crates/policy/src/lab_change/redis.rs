//! The Redis commands that only read.

use super::is_listed;

const READ_COMMANDS: &str = "ping echo info time auth hello select quit role dbsize lastsave command monitor lolwut \
    keys scan randomkey exists type ttl pttl expiretime pexpiretime dump object sort_ro \
    get mget getrange substr strlen lcs getbit bitcount bitpos bitfield_ro \
    hget hmget hgetall hkeys hvals hlen hexists hstrlen hscan hrandfield lrange lindex llen lpos \
    smembers sismember smismember scard sscan srandmember sdiff sinter sintercard sunion \
    zrange zrangebyscore zrangebylex zrevrange zrevrangebyscore zrevrangebylex zrank zrevrank zscore zmscore \
    zcard zcount zlexcount zscan zrandmember zdiff zinter zunion xrange xrevrange xread xlen xinfo xpending \
    geopos geodist geohash geosearch pubsub subscribe psubscribe";

/// Commands of which only these subcommands are read-only.
const READ_SUBCOMMANDS: [(&str, &str); 10] = [
    ("config", "get help"),
    ("client", "list info getname id help"),
    ("acl", "whoami list users getuser cat help"),
    ("module", "list help"),
    ("function", "list stats dump help"),
    ("script", "exists help"),
    ("slowlog", "get len help"),
    ("memory", "usage stats doctor help"),
    ("latency", "latest history doctor help"),
    ("cluster", "info nodes slots shards myid help"),
];

/// `words` are one command and its arguments.
pub(super) fn is_read_only(words: &[&str]) -> bool {
    let [command, arguments @ ..] = words else { return true };
    is_listed(READ_COMMANDS, command)
        || READ_SUBCOMMANDS.iter().any(|(name, subcommands)| {
            name.eq_ignore_ascii_case(command)
                && arguments.first().is_some_and(|it| is_listed(subcommands, it))
        })
}
