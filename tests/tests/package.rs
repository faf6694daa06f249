//! The Debian package, built from the binary under test and unpacked without root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use edge_tests::command::{Outcome, binary, cli, run, tool, workspace};
use edge_tests::manual::pages_in;

fn build(out_dir: &Path, args: &[&str]) -> Outcome {
    let mut command = Command::new(workspace().join("configs/debian/build"));
    run(
        command
            .args(args)
            .env("EDGE_AGENT", binary())
            .env("OUT_DIR", out_dir)
            .env("REVISION", "7"),
        b"",
    )
}

fn dpkg_deb(args: &[&str]) -> String {
    run(Command::new(tool("dpkg-deb")).args(args), b"")
        .ok()
        .stdout
}

/// A user may have nothing but this copy.
#[track_caller]
fn assert_holds_the_whole_manual(folder: &Path) {
    let [shipped, written] = [folder, workspace()].map(pages_in);
    assert_eq!(
        Vec::from_iter(shipped.iter().map(|page| &page.name)),
        Vec::from_iter(written.iter().map(|page| &page.name))
    );
    for page in &shipped {
        for link in page.links() {
            assert!(page.resolves(&link), "{}: {link}", page.name);
        }
    }
    let guide = fs::read_to_string(folder.join("docs/guides/own-firmware.md")).unwrap();
    assert!(guide.contains("](../../examples/c/edge_agent.h)"));
}

#[test]
fn the_package_holds_a_working_agent_with_its_unit_config_and_manuals() {
    let folder = tempfile::tempdir().unwrap();
    let (built, tree) = (
        build(folder.path(), &[]).ok().stdout,
        folder.path().join("tree"),
    );
    let package = built.trim();
    dpkg_deb(&["--raw-extract", package, tree.to_str().unwrap()]);

    let mut check = Command::new(tree.join("usr/bin/edge-agent"));
    run(
        check
            .args(["check", "--config", "etc/edge-agent/config.toml"])
            .current_dir(&tree),
        b"",
    )
    .ok()
    .says("is valid");
    run(
        Command::new("md5sum")
            .args(["--check", "DEBIAN/md5sums"])
            .current_dir(&tree),
        b"",
    )
    .ok();

    for (path, text) in [
        (
            "lib/systemd/system/edge-agent.service",
            "ExecStart=/usr/bin/edge-agent run",
        ),
        (
            "usr/share/bash-completion/completions/edge-agent",
            "savepoint",
        ),
        ("usr/share/zsh/vendor-completions/_edge-agent", "savepoint"),
        (
            "usr/share/fish/vendor_completions.d/edge-agent.fish",
            "savepoint",
        ),
        ("usr/share/doc/edge-agent/copyright", "MIT License"),
        ("usr/share/doc/edge-agent/examples/plant.toml", "[sources."),
        (
            "usr/share/edge-agent/config.schema.json",
            "edge-agent config",
        ),
        (
            "usr/share/edge-agent/format.schema.json",
            "edge-agent format",
        ),
        // This is what makes an upgrade keep the config.
        ("DEBIAN/conffiles", "/etc/edge-agent/config.toml\n"),
    ] {
        assert!(
            fs::read_to_string(tree.join(path)).unwrap().contains(text),
            "{path} lacks {text:?}"
        );
    }
    assert_holds_the_whole_manual(&tree.join("usr/share/doc/edge-agent"));
    for page in ["edge-agent", "edge-agent-stop"] {
        run(
            Command::new("zcat").arg(tree.join(format!("usr/share/man/man1/{page}.1.gz"))),
            b"",
        )
        .ok()
        .says(".SH NAME");
    }
    for script in ["postinst", "prerm", "postrm"].map(|name| tree.join("DEBIAN").join(name)) {
        assert_eq!(
            script.metadata().unwrap().permissions().mode() & 0o777,
            0o755
        );
        run(Command::new("sh").arg("-n").arg(script), b"").ok();
    }

    let version = cli(&["--version"], b"")
        .ok()
        .stdout
        .replace("edge-agent ", "");
    assert_eq!(
        dpkg_deb(&["--field", package, "Version"]).trim(),
        format!("{}-7", version.trim())
    );
    assert!(dpkg_deb(&["--field", package, "Depends"]).starts_with("libc6 (>= 2."));
    for entry in dpkg_deb(&["--contents", package]).lines() {
        assert!(entry.contains(" root/root "), "{entry}");
        assert!(
            !entry.contains(" ./var/"),
            "dpkg must not own the data: {entry}"
        );
    }
}

#[test]
fn the_tarball_holds_a_working_agent_in_one_folder() {
    let folder = tempfile::tempdir().unwrap();
    let built = build(folder.path(), &[]).ok().stdout;
    let stem = built.trim().strip_suffix(".deb").unwrap();
    let mut tar = Command::new("tar");
    tar.args(["-xvzf", &format!("{stem}.tar.gz")]);
    let listing = run(tar.current_dir(&folder), b"").ok().stdout;
    let tree = Path::new(stem);
    for entry in listing.lines() {
        assert!(folder.path().join(entry).starts_with(tree), "{entry}");
    }
    for file in [
        "config.schema.json",
        "edge-agent.service",
        "LICENSE-MIT",
        "doc/docs/guides/install.md",
        "man/man1/edge-agent.1.gz",
    ] {
        assert!(tree.join(file).is_file(), "{file} is missing");
    }
    assert_holds_the_whole_manual(&tree.join("doc"));
    let mut check = Command::new(tree.join("edge-agent"));
    check.args(["check", "--config", "config.toml"]);
    run(check.current_dir(tree), b"").ok().says("is valid");
}

#[test]
fn a_wrong_or_unknown_architecture_makes_no_package() {
    let folder = tempfile::tempdir().unwrap();
    let foreign = if cfg!(target_arch = "aarch64") {
        "amd64"
    } else {
        "arm64"
    };
    build(folder.path(), &[foreign])
        .exits(1)
        .says("is not built for");
    build(folder.path(), &["armhf"])
        .exits(1)
        .says("is not built for");
    build(folder.path(), &["amd64", "arm64"])
        .exits(2)
        .says("one architecture");
    build(folder.path(), &["vax"]).exits(2).says("usage");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
