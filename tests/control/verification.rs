//! `verify`, `report`, `log --csv` and the console agree on whether the evidence is intact.

use crate::http::Web;
use crate::web::{MEMBERS, as_member, with_groups};
use crate::*;

#[test]
fn an_altered_file_beside_the_log_is_broken_everywhere() {
    in_lab(|| {
        let served = with_groups(json!({ "auto_approve": ["wc"] }));
        let ([asker, approver, _], lab) = (MEMBERS, &served.lab);
        let run = |command| Ran::of(&mut as_member(&served, asker, &["run", command])).exits(0);
        run("wc a.txt");
        let archive =
            lab.labguard(&["log", "new", "--json"]).exits(0).json()["archive"].as_str().unwrap().to_owned();
        run("wc a.txt");
        run("wc a.txt > a.txt");
        let web = Web::start(&mut as_member(&served, approver, &["approve", "--web"]));
        let commands = [&["verify"][..], &["report"], &["log", "--csv"]];
        let approval = &lab.log()[1];
        for name in [
            "state/outputs/1.stdout".to_owned(),
            format!("state/policy/{}", approval["scope_sha256"].as_str().unwrap()),
            format!("state/policy/{}", approval["stages"][0]["profile_sha256"].as_str().unwrap()),
            format!("{archive}/actions.jsonl"),
            "state/versions/contents".to_owned(),
        ] {
            eventually("the console says intact", || web.get("state")["chain"]["is_intact"] == true);
            commands.iter().for_each(|command| drop(lab.labguard(command).exits(0)));
            let original = std::fs::read(lab.path(&name)).unwrap();
            let mut altered = original.clone();
            *altered.iter_mut().nth_back(1).unwrap() ^= 1;
            lab.write(&name, altered);
            let file_name = name.rsplit('/').next().unwrap();
            for command in commands {
                lab.labguard(command)
                    .exits(1)
                    .says("Evidence broken")
                    .says(file_name)
                    .never_says("Chain intact");
            }
            assert!(
                lab.read("report.html").contains("Evidence broken")
                    && !lab.read("report.html").contains("Chain intact")
            );
            eventually("the console says broken", || {
                web.get("state")["chain"]["headline"] == "Evidence broken"
            });
            lab.labguard(&["verify", "--chain-only"]).exits(0);
            lab.write(&name, original);
        }
        std::fs::remove_dir_all(archive).unwrap();
        lab.labguard(&["verify"]).exits(0).says("Stored and since deleted: archive/");
    });
}
