//! Every core event of the public tables, against `perf stat -vv`.

use std::collections::{BTreeMap, HashSet};
use std::process::Command;

use pmcount::event::parse_number;
use serde_json::Value;

use crate::tree::{AMD_CORE, INTEL_CORE, Tree, encoded, public_tables};

fn perf(tree: &Tree, cpu: &str, arguments: &[&str]) -> String {
    let output =
        Command::new("perf").args(arguments).env("SYSFS_PATH", tree.path("sys")).env("PERF_CPUID", cpu).output();
    let output = output.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// `config` and `config1` of each event. No PMU has the fixture's type, so perf prints each once and goes on.
fn encoded_by_perf(tree: &Tree, cpu: &str, names: &[&str]) -> Vec<(u64, u64)> {
    let log = perf(tree, cpu, &["stat", "-vv", "-e", &names.join(","), "true"]);
    let words = log.split("perf_event_attr:").skip(1).map(|attributes| {
        let field = |name: &str| {
            let line = attributes.lines().take_while(|line| !line.starts_with("---")).find(|line| line.contains(name));
            line.map_or(0, |line| line.split_whitespace().find_map(parse_number).unwrap())
        };
        (field("  config  "), field("config1 }"))
    });
    let words: Vec<_> = words.collect();
    assert_eq!(words.len(), names.len(), "{}", &log[..log.len().min(2000)]);
    words
}

/// The config words that a record of the vendor's spells out, by the layout of the event-select register.
fn spelled_out(record: &Value) -> (u64, u64) {
    let field =
        |name: &str| record[name].as_str().map_or(0, |text| parse_number(text.split(',').next().unwrap()).unwrap());
    let flags = field("EdgeDetect") << 18 | field("AnyThread") << 21 | field("Invert") << 23;
    let event = field("EventCode") & 0xff | field("EventCode") >> 8 << 32;
    (event | field("UMask") << 8 | flags | field("CounterMask") << 24 | field("UMaskExt") << 40, field("MSRValue"))
}

fn records(cpu: &str) -> BTreeMap<String, Value> {
    let tables = public_tables(cpu);
    let core = tables.paths().unwrap()[0];
    let files = core.read_dir().map_or(vec![core.into()], |files| files.map(|file| file.unwrap().path()).collect());
    let of_file = |file: std::path::PathBuf| {
        let table: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        table.get("Events").unwrap_or(&table).as_array().unwrap().clone()
    };
    let of_cores = files.into_iter().flat_map(of_file).filter(|record| record["Unit"].is_null());
    let as_perf_spells = |name: &str| name.to_lowercase().replace(":request=", ".").replace(":response=", ".");
    of_cores.filter_map(|record| Some((as_perf_spells(record["EventName"].as_str()?), record))).collect()
}

/// perf 6.1 has older tables. Where the two differ, ours must be what today's table says, and that must be rare.
#[test]
#[ignore = "needs perf and the public tables"]
fn core_events_encode_as_perf_encodes_them() {
    let intel =
        ["3C-3", "5E-3", "55-4", "55-7", "7E-5", "6A-6", "8C-1", "8F-8"].map(|model| format!("GenuineIntel-6-{model}"));
    let amd = ["23-1-1", "23-31-0", "25-21-0"].map(|model| format!("AuthenticAMD-{model}"));
    for cpu in intel.iter().chain(&amd) {
        let tree = Tree::new();
        tree.pmu("cpu", 4242, if cpu.starts_with("Genuine") { INTEL_CORE } else { AMD_CORE }, "");
        tree.write("sys/devices/system/cpu/online", "0");
        let (resolver, records) = (tree.resolver_with(public_tables(cpu)), records(cpu));
        let known = perf(&tree, cpu, &["list", "--deprecated", "--raw-dump", "pmu"]);
        let known: HashSet<&str> = known.split_whitespace().collect();
        let names: Vec<&str> = records.keys().map(String::as_str).filter(|name| known.contains(name)).collect();
        let mut revised = Vec::new();
        for names in names.chunks(500) {
            for (name, by_perf) in names.iter().zip(encoded_by_perf(&tree, cpu, names)) {
                let (_, config, config1) = encoded(&resolver, name).remove(0);
                if (config, config1) != by_perf {
                    assert_eq!((config, config1), spelled_out(&records[*name]), "{cpu} {name}: perf has {by_perf:x?}");
                    revised.push(format!("{name} {:x?}, was {by_perf:x?}", (config, config1)));
                }
            }
        }
        eprintln!("{cpu}: {} of {} known to perf, {} revised {revised:#?}", names.len(), records.len(), revised.len());
        assert!(names.len() > 100 && revised.len() * 100 < names.len());
    }
}
