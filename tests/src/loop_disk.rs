//! A small private filesystem whose power can be cut. It needs root.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::until;

const BALLAST_BYTES: usize = 8 << 20;

pub struct LoopDisk {
    image: PathBuf,
    mount_point: PathBuf,
    _folder: TempDir,
}

fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().into()
}

impl LoopDisk {
    /// With ext4.
    pub fn new(bytes: u64) -> LoopDisk {
        LoopDisk::made_by("mkfs.ext4", &["-q", "-F", "-m", "0", "-b", "4096"], bytes)
    }

    /// Of the least size that XFS allows.
    pub fn xfs() -> LoopDisk {
        LoopDisk::made_by("mkfs.xfs", &["-q"], 300 << 20)
    }

    fn made_by(program: &str, arguments: &[&str], bytes: u64) -> LoopDisk {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let disk = LoopDisk {
            image: root.join("image"),
            mount_point: root.join("mounted"),
            _folder: folder,
        };
        fs::create_dir(&disk.mount_point).unwrap();
        File::create(&disk.image).unwrap().set_len(bytes).unwrap();
        run(Command::new(program).args(arguments).arg(&disk.image));
        disk.mount();
        disk
    }

    pub fn path(&self) -> &Path {
        &self.mount_point
    }

    fn mount(&self) {
        run(Command::new("mount")
            .args(["-o", "loop"])
            .arg(&self.image)
            .arg(&self.mount_point));
    }

    /// A shutdown or a fill hits whichever filesystem holds the path, so both begin with this.
    fn assert_is_ours(&self) {
        let device = run(Command::new("findmnt")
            .args(["-n", "-o", "SOURCE", "--mountpoint"])
            .arg(&self.mount_point));
        assert!(
            device.starts_with("/dev/loop"),
            "{} is on {device}",
            self.mount_point.display()
        );
        let image = run(Command::new("losetup").args(["-n", "-O", "BACK-FILE", &device]));
        assert_eq!(Path::new(&image), self.image, "{device} is someone else's");
    }

    /// Kills the process and discards all that was not fsynced. Every access fails until [`LoopDisk::power_on`].
    pub fn cut_power(&self, process: u32) {
        self.assert_is_ours();
        let mut xfs_io = Command::new("xfs_io");
        xfs_io
            .arg("-x")
            .arg(&self.mount_point)
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        let mut xfs_io = xfs_io.spawn().expect("xfs_io, of xfsprogs");
        // Writeback makes fsyncs slow, so that the cut is likely to fall within one.
        let mut ballast = File::create(self.mount_point.join("ballast")).unwrap();
        ballast.write_all(&vec![0; BALLAST_BYTES]).unwrap();
        fadvise(&ballast, 0, None, Advice::DontNeed).unwrap();
        sleep(Duration::from_millis(3));
        // An fsync that overlaps the shutdown can report success for lost data, so nobody may live to see it.
        kill_process(Pid::from_raw(process as i32).unwrap(), Signal::KILL).unwrap();
        xfs_io
            .stdin
            .take()
            .unwrap()
            .write_all(b"shutdown\n")
            .unwrap();
        assert!(xfs_io.wait().unwrap().success());
        assert!(
            File::create(self.mount_point.join("probe")).is_err(),
            "the filesystem is still running"
        );
    }

    /// Mounts the image again, which replays its journal. The killed process must have been waited for.
    pub fn power_on(&self) {
        // A program that another test is starting holds this one's open files for a moment.
        until("the disk to be unmounted", || {
            let status = Command::new("umount").arg(&self.mount_point).status();
            status.unwrap().success()
        });
        self.mount();
    }

    /// Takes every free block, as another program's runaway log would. It may be called again to take what was freed.
    pub fn fill(&self) {
        self.assert_is_ours();
        let mut filler = File::options()
            .create(true)
            .append(true)
            .open(self.mount_point.join("filler"))
            .unwrap();
        for size in [1 << 20, 4096] {
            let block = vec![1; size];
            let error = std::iter::repeat_with(|| filler.write_all(&block))
                .find_map(Result::err)
                .unwrap();
            assert_eq!(error.kind(), ErrorKind::StorageFull);
            // Writing out gives back the blocks that ext4 had only set aside.
            filler.sync_all().unwrap();
        }
    }

    /// Gives back what [`LoopDisk::fill`] took.
    pub fn free(&self) {
        fs::remove_file(self.mount_point.join("filler")).unwrap();
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(&self.mount_point)
            .status();
    }
}
