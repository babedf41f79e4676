//! C programs, built against the library and run.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone, Copy)]
enum Link {
    Static,
    Shared,
    Not,
}

/// `cargo test` builds no library that Rust cannot link.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let profile = folder.file_name().unwrap().to_str().unwrap().replace("debug", "dev");
    let build = ["build", "--quiet", "--offline", "--package=pmcount-c", "--profile", &profile, "--target-dir"];
    succeed(Command::new(env!("CARGO")).current_dir(HERE).args(build).arg(folder.parent().unwrap()));
    folder
});

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
}

fn compile(folder: &TempDir, source: &str, output: &str, link: Link, flags: &[&str]) -> PathBuf {
    let (mut command, output) = (Command::new("cc"), folder.path().join(output));
    command.current_dir(HERE).args(["-std=c99", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Iinclude"]);
    command.args(flags).arg(Path::new("tests/programs").join(source)).arg("-o").arg(&output);
    match link {
        Link::Static => command.arg(BUILT.join("libpmcount.a")).arg("-Wl,--gc-sections,--strip-debug"),
        Link::Shared => command.arg(BUILT.join("libpmcount.so")).arg(format!("-Wl,-rpath,{}", BUILT.display())),
        Link::Not => &mut command,
    };
    succeed(command.args(["-lpthread", "-ldl", "-lm"]));
    output
}

fn run_cases(source: &str, link: Link) {
    let folder = TempDir::new().unwrap();
    let program = compile(&folder, source, "program", link, &[]);
    let text = std::fs::read_to_string(Path::new(HERE).join("tests/programs").join(source)).unwrap();
    let cases: Vec<_> = text.lines().filter_map(|line| line.trim().strip_prefix("CASE(")?.strip_suffix(");")).collect();
    assert!(!cases.is_empty());
    for case in cases {
        succeed(Command::new(&program).arg(case).current_dir(folder.path()));
    }
}

#[test]
fn the_whole_interface_works_through_the_static_library() {
    run_cases("portable.c", Link::Static);
}

#[test]
fn threads_forks_and_signals_work_through_the_shared_library() {
    run_cases("posix.c", Link::Shared);
}

#[test]
fn totals_outlive_plugins_and_never_pass_from_one_to_the_next() {
    let folder = TempDir::new().unwrap();
    let plugin = |name: &str, link| {
        compile(&folder, "plugin.c", &format!("{name}.so"), link, &["-shared", "-fPIC", &format!("-DNAME=\"{name}\"")])
    };
    let (host, report) = (compile(&folder, "host.c", "host", Link::Not, &[]), folder.path().join("report.json"));
    let calls = |plugins: &[&PathBuf]| {
        succeed(Command::new(&host).args(plugins).env("PMCOUNT_OUTPUT", &report));
        let summary: pmcount::report::Summary = serde_json::from_slice(&std::fs::read(&report).unwrap()).unwrap();
        summary.regions.into_iter().map(|region| format!("{}:{}", region.name, region.calls)).collect::<Vec<_>>()
    };
    let [one, two] = ["one", "two"].map(|name| plugin(name, Link::Shared));
    assert_eq!(calls(&[&one, &two, &one]), ["one:2", "two:1"]);
    let own = plugin("own", Link::Static);
    assert_eq!(calls(&[&own, &own]), ["own:2"]);
}

fn examples() -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(Path::new(HERE).join("examples")).unwrap().map(|file| file.unwrap().path())
}

/// `.ci/checks/c` runs the one that needs a C++ compiler.
#[test]
fn each_example_in_c_runs() {
    let folder = TempDir::new().unwrap();
    for example in examples().filter(|example| example.extension().is_some_and(|end| end == "c")) {
        let link = if example.ends_with("disabled.c") { Link::Not } else { Link::Shared };
        let program = compile(&folder, example.to_str().unwrap(), "example", link, &[]);
        succeed(Command::new(program).current_dir(folder.path()));
    }
}

#[test]
fn each_function_and_macro_is_in_an_example() {
    let called = |text: &str| -> Vec<String> {
        let last_word = |head: &str| head.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().map(str::to_owned);
        let is_public = |name: &String| name.to_lowercase().starts_with("pmcount_") && !name.ends_with('_');
        text.split('(').filter_map(last_word).filter(is_public).collect()
    };
    let shown: Vec<_> = examples().flat_map(|example| called(&std::fs::read_to_string(example).unwrap())).collect();
    let mut missing = called(include_str!("../include/pmcount.h"));
    assert!(missing.len() > 60);
    missing.retain(|name| !shown.contains(name));
    assert_eq!(missing, [""; 0]);
}

#[test]
fn the_header_declares_just_what_the_library_defines() {
    let names = |text: &str, marker: &str| -> Vec<String> {
        let name = |rest: &str| Some(rest[rest[..rest.find('(')?].rfind("pmcount_")?..rest.find('(')?].to_owned());
        text.split(marker).skip(1).filter_map(name).collect()
    };
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap();
    let mut declared = names(&read(Path::new(HERE).join("include/pmcount.h")), "\nPMCOUNT_API ");
    let sources = std::fs::read_dir(Path::new(HERE).join("src")).unwrap().map(|file| read(file.unwrap().path()));
    let mut defined: Vec<String> = sources.flat_map(|source| names(&source, "extern \"C\" fn ")).collect();
    declared.sort();
    defined.sort();
    assert_eq!(declared, defined);
}
