//! A daemon whose disk and clock a test controls. A real disk cannot turn read-only under open files on demand.

use super::{Rook, in_tree};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

pub struct Faults {
    file: File,
    variables: [String; 2],
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// The error number with which each write fails.
    Write,
    ClockSeconds,
    #[allow(dead_code, reason = "only the benchmark uses it")]
    SyncMicros,
}

impl Faults {
    pub fn restart(rook: &mut Rook) -> Self {
        let (library, settings) = (rook.write("faults.so", ""), rook.write("faults", [0; 24]));
        let mut compile = Command::new("cc");
        compile.args([
            "-Wall",
            "-Wextra",
            "-Werror",
            "-shared",
            "-fPIC",
            "-o",
            &library,
            &in_tree("tests/servers/faults.c"),
            "-ldl",
        ]);
        assert!(compile.status().unwrap().success());
        let faults =
            Self { file: File::options().write(true).open(&settings).unwrap(), variables: [library, settings] };
        rook.stop();
        faults.start(rook);
        faults
    }

    pub fn start(&self, rook: &mut Rook) {
        rook.start_as(self.load_into(rook.daemon_command().args(["--passphrase-file", "passphrase"])));
    }

    pub fn load_into<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.envs(["LD_PRELOAD", "FAULTS"].into_iter().zip(&self.variables))
    }

    pub fn set(&self, fault: Fault, value: i64) {
        self.file.write_all_at(&value.to_ne_bytes(), 8 * fault as u64).unwrap();
    }
}
