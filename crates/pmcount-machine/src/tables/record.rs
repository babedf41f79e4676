//! One event as Intel, the kernel or Arm writes it, and its translation to perf's terms.

use std::borrow::Cow;
use std::fmt::Write;

use pmcount::event::parse_number;
use serde::Deserialize;

/// An event of a vendor's table.
#[derive(Clone, Debug, PartialEq)]
pub struct VendorEvent {
    /// In lower case.
    pub name: String,
    /// The vendor's short description.
    pub description: String,
    /// The PMU that counts it, without its number. `cpu` stands for the cores' own.
    pub pmu: String,
    /// Its encoding, such as `event=0xc5,umask=0x1`. Empty if the table refers to the architecture's definition.
    pub terms: String,
    /// What one count is worth, and in which unit.
    pub scale: Option<(f64, String)>,
}

/// The union of the three formats. Intel and the kernel write numbers as text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Record<'a> {
    #[serde(alias = "name")]
    event_name: Option<&'a str>,
    arch_std_event: Option<&'a str>,
    #[serde(borrow, alias = "description")]
    brief_description: Cow<'a, str>,
    #[serde(rename = "code")]
    arm_code: Option<u64>,
    config_code: Option<&'a str>,
    event_code: Option<&'a str>,
    ext_sel: Option<&'a str>,
    u_mask: Option<&'a str>,
    u_mask_ext: Option<&'a str>,
    counter_mask: Option<&'a str>,
    invert: Option<&'a str>,
    any_thread: Option<&'a str>,
    edge_detect: Option<&'a str>,
    equal: Option<&'a str>,
    #[serde(rename = "MSRIndex")]
    msr_index: Option<&'a str>,
    #[serde(rename = "MSRValue")]
    msr_value: Option<&'a str>,
    unit: Option<&'a str>,
    counter: Option<&'a str>,
    counter_type: Option<&'a str>,
    port_mask: Option<&'a str>,
    #[serde(rename = "FCMask")]
    fc_mask: Option<&'a str>,
    filter: Option<&'a str>,
    #[serde(rename = "FILTER_VALUE")]
    filter_value: Option<&'a str>,
    rd_wr_mask: Option<&'a str>,
    en_all_cores: Option<&'a str>,
    en_all_slices: Option<&'a str>,
    slice_id: Option<&'a str>,
    thread_mask: Option<&'a str>,
    scale_unit: Option<&'a str>,
}

/// The events of one JSON file. Those without a unit belong to `core_pmu`.
pub fn parse(text: &str, core_pmu: &str) -> Result<Vec<VendorEvent>, String> {
    #[derive(Deserialize)]
    struct WithHeader<'a> {
        #[serde(borrow, alias = "Events")]
        events: Vec<Record<'a>>,
    }
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let records = match text.starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::from_str(text).map(|table: WithHeader<'_>| table.events),
    };
    let records = records.map_err(|error| error.to_string())?;
    records.iter().filter_map(|record| record.event(core_pmu).transpose()).collect()
}

/// A field's number, or 0 if it is left out. Of two, either would do: the kernel picks the free register.
fn number(field: Option<&str>) -> Result<u64, String> {
    let text = field.and_then(|text| text.split(',').next()).unwrap_or_default().trim();
    if text.is_empty() { Ok(0) } else { parse_number(text).ok_or_else(|| format!("'{text}' is not a number")) }
}

impl Record<'_> {
    /// `None` for metrics and other records that are no events.
    fn event(&self, core_pmu: &str) -> Result<Option<VendorEvent>, String> {
        let Some(name) = self.event_name.or(self.arch_std_event).map(typeable) else { return Ok(None) };
        let unit = self.unit.map_or_else(|| core_pmu.into(), pmu_of_unit);
        let (pmu, terms) = match self.arm_code {
            Some(code) => (unit, format!("config={code:#x}")),
            None if self.arch_std_event.is_some() => (unit, String::new()),
            None if self.counter_type == Some("FREERUN") => match free_running(&name, &unit) {
                Some(found) => found,
                None => return Ok(None),
            },
            None if self.unit.is_some() && self.counter.is_some_and(|counter| counter == "FIXED") => {
                (unit, "event=0xff".into())
            }
            None => (unit, self.terms(&name).map_err(|problem| format!("in {name}, {problem}"))?),
        };
        let scale = self.scale_unit.and_then(|text| {
            (1..=text.len()).rev().find_map(|end| Some((text.get(..end)?.parse().ok()?, text[end..].to_owned())))
        });
        Ok(Some(VendorEvent { name, description: self.brief_description.trim().into(), pmu, terms, scale }))
    }

    fn terms(&self, name: &str) -> Result<String, String> {
        let (ports, flow_classes) = (number(self.port_mask)?, number(self.fc_mask)?);
        // Where an event has those masks, Intel repeats them in the extension.
        let extension = if ports | flow_classes == 0 { number(self.u_mask_ext)? } else { 0 };
        let (event, umask) = match name {
            // The tables give these by their fixed counter, and the kernel wants their architectural code.
            "inst_retired.any" => (0xc0, 0),
            "cpu_clk_unhalted.thread" | "cpu_clk_unhalted.core" | "cpu_clk_unhalted.thread_any" => (0x3c, 0),
            "cpu_clk_unhalted.ref" => (0, 3),
            _ => (number(self.event_code)? | number(self.ext_sel)? << 8, number(self.u_mask)? | extension << 8),
        };
        let extra_register = match number(self.msr_index)? {
            0x3f6 => "ldlat",
            0x3f7 => "frontend",
            0x1a6 | 0x1a7 => "offcore_rsp",
            _ => "config1",
        };
        let fields = [
            ("umask", umask),
            ("cmask", number(self.counter_mask)?),
            ("inv", number(self.invert)?),
            ("any", number(self.any_thread)?),
            ("edge", number(self.edge_detect)?),
            ("eq", number(self.equal)?),
            (extra_register, number(self.msr_value)?),
            ("ch_mask", ports),
            ("fc_mask", flow_classes),
            ("config1", if self.filter == Some("Filter1") { number(self.filter_value)? << 32 } else { 0 }),
            ("rdwrmask", number(self.rd_wr_mask)?),
            ("enallcores", number(self.en_all_cores)?),
            ("enallslices", number(self.en_all_slices)?),
            ("sliceid", number(self.slice_id)?),
            ("threadmask", number(self.thread_mask)?),
        ];
        let mut terms = match self.config_code {
            Some(_) => format!("config={:#x}", number(self.config_code)?),
            None => format!("event={event:#x}"),
        };
        // Writing to a string cannot fail.
        for (term, value) in fields.into_iter().filter(|&(_, value)| value != 0) {
            let _ = write!(terms, ",{term}={value:#x}");
        }
        // The kernel's filters are terms. Intel's only name a register that the user may set.
        if let Some(filter) = self.filter.filter(|filter| filter.contains('=')) {
            let _ = write!(terms, ",{filter}");
        }
        Ok(terms)
    }
}

/// In lower case, and with dots where Intel has `:request=` and `:response=`, as perf spells them.
fn typeable(name: &str) -> String {
    let name = name.to_lowercase();
    if name.contains(':') { name.replace(":request=", ".").replace(":response=", ".") } else { name }
}

/// Linux's name for the PMU of a table's `Unit`.
fn pmu_of_unit(unit: &str) -> String {
    let unit = unit.to_lowercase();
    let name = match unit.as_str() {
        "cpu" | "cpu_core" | "cpu_atom" | "cpu_lowpower" => return unit,
        "l3pmc" => return "amd_l3".into(),
        "dfpmc" => return "amd_df".into(),
        "umcpmc" => return "amd_umc".into(),
        "cbo" => "cbox",
        "hac_cbo" => "hac_cbox",
        "sbo" => "sbox",
        "imph-u" => "arb",
        "ncu" | "santa" => "clock",
        other => other.trim_end_matches(" ll"),
    };
    format!("uncore_{name}")
}

/// Intel gives no code for a counter that cannot be programmed. Linux gives it one on a PMU of its own.
fn free_running(name: &str, unit: &str) -> Option<(String, String)> {
    let digit_after = |word: &str| name.split_once(word)?.1.chars().next()?.to_digit(10);
    let kinds = [
        ("total_reqcount", 0x10),
        ("clockticks", 0x10),
        ("rdcas", 0x20),
        ("bandwidth_in", 0x20),
        ("wrcas", 0x30),
        ("bandwidth_out", 0x30),
    ];
    let (_, kind) = kinds.into_iter().find(|(word, _)| name.contains(word))?;
    let controller = digit_after("_mc").map_or(String::new(), |number| format!("_{number}"));
    let umask = kind + digit_after(".part").unwrap_or(0);
    Some((format!("{unit}_free_running{controller}"), format!("event=0xff,umask={umask:#x}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(fields: &str) -> String {
        let event = parse(&format!("[{{{fields}}}]"), "cpu").unwrap().remove(0);
        format!("{}/{}/", event.pmu, event.terms)
    }

    #[test]
    fn every_config_word_is_carried() {
        let offcore =
            r#""EventName":"A","EventCode":"0xB7, 0xBB","UMask":"0x01","MSRIndex":"0x1a6,0x1a7","MSRValue":"0x3FC0""#;
        assert_eq!(resolved(offcore), "cpu/event=0xb7,umask=0x1,offcore_rsp=0x3fc0/");
        let filtered = r#""EventName":"B","Unit":"CHA","EventCode":"0x35","Filter":"Filter1","FILTER_VALUE":"0x433""#;
        assert_eq!(resolved(filtered), "uncore_cha/event=0x35,config1=0x43300000000/");
        let wide = r#""EventName":"C","Unit":"UPI LL","EventCode":"2","UMask":"0x01","UMaskExt":"0xC8""#;
        assert_eq!(resolved(wide), "uncore_upi/event=0x2,umask=0xc801/");
    }

    #[test]
    fn fixed_and_free_running_counters_get_the_kernels_codes() {
        assert_eq!(resolved(r#""EventName":"INST_RETIRED.ANY","UMask":"0x01""#), "cpu/event=0xc0/");
        let free = r#""EventName":"UNC_MC1_WRCAS_COUNT_FREERUN","Unit":"iMC","CounterType":"FREERUN""#;
        assert_eq!(resolved(free), "uncore_imc_free_running_1/event=0xff,umask=0x30/");
    }

    #[test]
    fn a_scale_is_told_from_its_unit() {
        let events = parse(r#"[{"EventName":"A","ScaleUnit":"7.11E-06Bytes"},{"MetricName":"m"}]"#, "cpu").unwrap();
        assert_eq!((events.len(), &events[0].scale), (1, &Some((7.11e-6, "Bytes".into()))));
    }

    #[test]
    fn a_bad_number_is_an_error_and_not_zero() {
        assert!(parse(r#"[{"EventName":"A","UMask":"0xZZ"}]"#, "cpu").unwrap_err().contains("in a, '0xZZ'"));
    }
}
