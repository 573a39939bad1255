//! A tool cannot fill the host's disk.

use crate::common::*;
use crate::small_disk::SmallDisk;

/// Sleeps between files, so that the result does not depend on how init is scheduled.
const PACED_WRITER: &str =
    "for n in {1..2000}; do head -c 100K /dev/zero > $directory/f$n; sleep 0.005; done";

#[test]
fn many_files_in_any_writable_directory_end_the_run_at_the_reserve() {
    in_lab(|| {
        for directory in [".", "/tmp", "~"] {
            let disk = SmallDisk::new("size=64m", json!({}));
            disk.fill(8 << 20);
            let script = format!("directory={directory}; {PACED_WRITER}");
            disk.lab.run(&script).exits(4).says("stopped at the disk reserve of 6.4 MiB");
            assert_eq!(disk.lab.last_line()["outcome"]["result"], "limit");
            assert!(disk.measure_free_space().0 > 0, "{directory}");

            // Inside the reserve, cleaning up works and further growth does not.
            disk.lab.run("echo note > note; wc note").exits(0);
            disk.lab.run(&script.replace("/f$n", "/g$n")).exits(4).says("disk reserve");
            disk.lab.run(&format!("rm {directory}/[fg]*")).exits(0);
        }
    });
}

#[test]
fn empty_files_end_the_run_at_the_inode_reserve() {
    in_lab(|| {
        let disk = SmallDisk::new("size=64m,nr_inodes=2000", json!({}));
        disk.lab.run("for n in {1..3000}; do : > f$n; done").exits(4).says("disk reserve of 200 inodes");
    });
}

#[test]
fn a_write_that_ends_between_two_checks_is_reported() {
    in_lab(|| {
        let disk = SmallDisk::new("size=8m", json!({}));
        disk.lab.run("head -c 6M /dev/zero > fits").exits(0);
        disk.lab.run("head -c 9M /dev/zero > excess").exits(4).says("disk reserve");
        disk.lab.run("cat fits | wc -c").exits(0);
    });
}

#[test]
fn an_idle_job_survives_another_programs_writes() {
    in_lab(|| {
        let disk = SmallDisk::new("size=64m", json!({}));
        let job = spawn(&mut disk.lab.command(&["run", "mkfifo gate; read line < gate; echo $line"]));
        eventually("the job waits", || disk.lab.path("disk/work/gate").exists());
        // Init has to see the job idle both before and after the disk fills.
        let init = processes_with("read line < gate")
            .into_iter()
            .find(|pid| read_status(*pid, "NSpid").ends_with("\t1"));
        let wait_for_checks = || {
            let count_wakeups =
                || read_status(init.unwrap(), "voluntary_ctxt_switches").parse::<u64>().unwrap();
            let (start_count, start) = (count_wakeups(), std::time::Instant::now());
            eventually("init has checked again", || {
                count_wakeups() > start_count + 5 && start.elapsed().as_secs() >= 1
            });
        };
        wait_for_checks();
        disk.fill(1 << 20);
        wait_for_checks();
        disk.run_unconfined("echo survived > gate");
        Ran::wait(job).exits(0).says("survived");
    });
}

fn read_status(pid: i32, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().to_owned()
}
