//! Writes the manual pages and shell completions under a package's `/usr/share`, for `scripts/build-deb`.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use clap_complete::Shell;

fn main() -> io::Result<()> {
    let share = PathBuf::from(
        std::env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: manuals SHARE_DIR"))?,
    );
    let folder = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(labguard::cli::command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "labguard"),
        (Shell::Zsh, "zsh/vendor-completions", "_labguard"),
        (Shell::Fish, "fish/vendor_completions.d", "labguard.fish"),
    ] {
        clap_complete::generate(
            shell,
            &mut labguard::cli::command(),
            "labguard",
            &mut File::create(folder(place)?.join(name))?,
        );
    }
    Ok(())
}
