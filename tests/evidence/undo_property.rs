//! Random histories of commands, undos and full disks across the three writable directories.
//!
//! Each write adds a unique marker. The oracle finds markers in the files themselves, archives included, and
//! uses nothing that labguard recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::*;
use crate::small_disk::SmallDisk;

const PATHS: [&str; 7] = ["a", "b", "d/c", "/tmp/a", "/tmp/d/c", "~/a", "~/b"];
/// `1` and `2` stand for two paths.
const TEMPLATES: [&str; 12] = [
    "write > 1",
    "write > 1",
    "write >> 1",
    "mv 1 2",
    "mv 1 2",
    "ln -f 1 2",
    "tar cf 2 1 && rm 1",
    "[ -f 1 ] && gzip < 1 > 2 && rm 1",
    "[ -f 1 ] && gzip < 1 > 2 && write > 1",
    "cat 1 >> 2 && rm 1",
    "rm 1",
    "tar cf 1 d /tmp/d && rm -r d /tmp/d",
];

#[derive(Clone, Debug)]
enum Event {
    /// Commands, each with the number of lines that its write has.
    Run(Vec<(String, u32)>),
    /// Undoes an earlier action or, without an index, the latest. The disk is full meanwhile if a free size is given.
    Undo(Option<Index>, Option<u64>),
    /// Leaves this many bytes free until the next undo has ended.
    FillDisk(u64),
}

fn generate_event() -> impl Strategy<Value = Event> {
    let paths = (select(&PATHS[..]), select(&PATHS[..]))
        .prop_filter("distinct paths", |(first, second)| first != second);
    let command = (select(&TEMPLATES[..]), paths)
        .prop_map(|(template, (first, second))| template.replace('1', first).replace('2', second));
    let commands = prop::collection::vec((command, select(&[0, 50, 12_000][..])), 1..4);
    let free_bytes = || select(&[0, 4096, 40_000][..]);
    prop_oneof![
        6 => commands.prop_map(Event::Run),
        5 => (any::<Option<Index>>(), prop::option::of(free_bytes())).prop_map(|(index, free)| Event::Undo(index, free)),
        1 => free_bytes().prop_map(Event::FillDisk),
    ]
}

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn read_files(path: &Path) -> Files {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| read_files(&entry.unwrap().path())).collect(),
        Err(_) => Files::from([(path.to_owned(), std::fs::read(path).unwrap())]),
    }
}

fn find_markers(content: &[u8]) -> BTreeSet<Vec<u8>> {
    let starts = memchr::memmem::find_iter(content, b"<marker ");
    let mut markers: BTreeSet<_> =
        starts.filter_map(|start| Some(content.get(start..start + 12)?.to_vec())).collect();
    for start in memchr::memmem::find_iter(content, b"\x1f\x8b\x08") {
        let mut decompressed = Vec::new();
        // A full disk truncates a stream, whose beginning still counts.
        let _ = flate2::read::GzDecoder::new(&content[start..]).read_to_end(&mut decompressed);
        markers.extend(find_markers(&decompressed));
    }
    markers
}

struct Observation {
    files: Files,
    markers: BTreeSet<Vec<u8>>,
}

fn observe(disk: &SmallDisk) -> Observation {
    let files: Files =
        ["disk/work", "disk/scratch"].iter().flat_map(|root| read_files(&disk.lab.path(root))).collect();
    Observation { markers: files.values().flat_map(|content| find_markers(content)).collect(), files }
}

/// How often each outcome occurred, so that the test cannot pass without meeting them.
#[derive(Debug, Default)]
struct Coverage {
    complete_undos: u32,
    full_disk_failures: u32,
    protected_files: u32,
}

fn check_history(max_stored_mb: u32, events: &[Event], coverage: &mut Coverage) {
    let disk = SmallDisk::new("size=8m", json!({ "max_stored_mb": max_stored_mb }));
    let mut marker_count = 0;
    // The marker comes last, so that a truncated copy does not count as the content.
    let mut define_write = |line_count: u32| {
        marker_count += 1;
        format!(
            "write() {{ seq -f 'line {marker_count} %g' {line_count} && echo '<marker {marker_count:03}>'; }}"
        )
    };
    disk.run_unconfined("mkdir d ../scratch/tmp/d");
    for (path, line_count) in PATHS.into_iter().zip([0, 50, 12_000].into_iter().cycle()) {
        let host_path = path.replace("/tmp", "../scratch/tmp").replace('~', "../scratch/home");
        disk.run_unconfined(&format!("{}; write > {host_path}", define_write(line_count)));
    }
    // The state before each action, and then the current one. Every run and every undo is an action.
    let mut history = vec![observe(&disk)];
    for event in events {
        let action_count = history.len() - 1;
        match event {
            Event::FillDisk(free_bytes) => disk.fill(*free_bytes),
            Event::Run(commands) => {
                let script: Vec<_> = commands
                    .iter()
                    .map(|(command, line_count)| format!("{}; {command}", define_write(*line_count)))
                    .collect();
                let run = disk.lab.run(&format!("mkdir -p d /tmp/d; {}", script.join("; ")));
                assert!([0, 3, 4].contains(&run.code), "{run:?}");
                history.push(observe(&disk));
            }
            Event::Undo(..) if action_count == 0 => {}
            Event::Undo(index, free_bytes) => {
                let action_index = index.map_or(action_count - 1, |index| index.index(action_count));
                free_bytes.iter().for_each(|free_bytes| disk.fill(*free_bytes));
                let undo = disk.lab.labguard(&["undo", &(action_index + 1).to_string()]);
                disk.remove_filler();
                history.push(observe(&disk));
                check_undo(&disk, &undo, &history[action_index..=action_index + 1], &history[action_count..]);
                coverage.complete_undos += u32::from(undo.code == 0 && undo.stdout.contains("Put back"));
                coverage.full_disk_failures += u32::from(undo.stdout.contains("No space left"));
                coverage.protected_files += u32::from(undo.stdout.contains("it may hold"));
            }
        }
    }
}

/// `around_action` and `around_undo` each have the state before and the state after.
fn check_undo(disk: &SmallDisk, undo: &Ran, around_action: &[Observation], around_undo: &[Observation]) {
    let ([original, changed], [found, left]) = (around_action, around_undo) else {
        panic!("expected two pairs")
    };
    assert!([0, 3].contains(&undo.code), "{undo:#?}");
    let removed = &found.markers - &left.markers;
    let lost = &removed - &(&changed.markers - &original.markers);
    assert!(
        lost.is_empty(),
        "lost {:?}: {undo:#?}",
        Vec::from_iter(lost.iter().map(|marker| marker.escape_ascii().to_string()))
    );

    let paths: BTreeSet<_> =
        [original, changed, found, left].iter().flat_map(|state| state.files.keys()).collect();
    for path in paths {
        let [original, changed, found, left] =
            [original, changed, found, left].map(|state| state.files.get(path));
        let name = path.strip_prefix(disk.lab.path("disk")).unwrap().to_str().unwrap();
        let name =
            name.replace("work/", "").replace("scratch/tmp", "/tmp").replace("scratch/home", "/home/lab");
        if original == changed || found != changed {
            assert!(left == found, "{name} is unrelated or later work, and was modified: {undo:#?}");
        }
        if original != changed && left != original {
            let is_named = undo.code == 3 && undo.stdout.contains(&format!("Left {name}: "));
            assert!(is_named, "{name} is neither restored nor named: {undo:#?}");
        }
    }
}

#[test]
fn no_undo_loses_content_and_every_unrestored_file_is_named() {
    in_lab(|| {
        let read_setting =
            |name: &str, default: u32| std::env::var(name).map_or(default, |text| text.parse().unwrap());
        let mut runner = TestRunner::new(Config {
            cases: read_setting("PROPTEST_CASES", 32),
            rng_seed: RngSeed::Fixed(read_setting("PROPTEST_RNG_SEED", 1).into()),
            max_shrink_iters: 100,
            failure_persistence: None,
            ..Config::default()
        });
        let coverage = std::cell::RefCell::new(Coverage::default());
        let histories = (select(&[1, 4096][..]), prop::collection::vec(generate_event(), 4..14));
        let result = runner.run(&histories, |(max_stored_mb, events)| {
            check_history(max_stored_mb, &events, &mut coverage.borrow_mut());
            Ok(())
        });
        assert!(result.is_ok(), "{}", result.unwrap_err());
        let coverage = coverage.into_inner();
        assert!(
            coverage.complete_undos.min(coverage.full_disk_failures).min(coverage.protected_files) >= 3,
            "{coverage:?}"
        );
    });
}
