//! The gate on results that are given as JSON, sound or damaged.

use pmcount_bench::gate::{Check, Limits, Results};

const GOOD: &str = r#"{"format": 1, "exit_code": 0, "functions": [{"name": "f", "counts": {"instructions": 900}}],
"counts": [{"event": "instructions", "value": 1000, "source": "simulated", "status": "counted", "mode": "user"}],
"regions": [{"name": "r", "children": [{"name": "", "counts": []}],
"counts": [{"event": "instructions", "value": 10.25, "source": "simulated", "status": "counted", "mode": "user"}]}]}"#;

#[test]
fn damaged_baselines_never_panic() {
    let (good, name) = (Results::parse(GOOD.as_bytes(), "good").unwrap(), "main".parse().unwrap());
    let mut random = fastrand::Rng::with_seed(6);
    let mut checked = 0;
    for _ in 0..5000 {
        let mut bytes = GOOD.as_bytes().to_vec();
        let at = random.usize(..bytes.len());
        let patch =
            random.choice(["", "0", "-", "e300", "null", "\"", "[", "}", "\u{0}", "99999999999999999999"]).unwrap();
        bytes.splice(at..(at + random.usize(..4)).min(bytes.len()), patch.bytes());
        let Ok(damaged) = Results::parse(&bytes, "damaged") else { continue };
        for check in [(&good, &damaged), (&damaged, &good)].map(|(a, b)| Check::new(&name, a, b, &Limits::default())) {
            let Ok(check) = check else { continue };
            assert_eq!(check.passed, check.markdown().starts_with("### Passed"), "{check}");
            checked += 1;
        }
    }
    assert!(checked > 500, "{checked}");
}

#[test]
fn the_commands_functions_explain_a_region() {
    let worse = GOOD.replace("10.25", "12.25").replace("900", "902").replace("1000", "1002");
    let [baseline, current] = [GOOD, &worse].map(|json| Results::parse(json.as_bytes(), "test").unwrap());
    let check = Check::new(&"main".parse().unwrap(), &baseline, &current, &Limits::default()).unwrap();
    assert!(!check.changes[0].fails() && check.changes[1].fails());
    assert!(check.markdown().contains("| +2 | 900 | 902 | f |"), "{check}");
}
