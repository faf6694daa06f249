//! The `modbus` source and `poll` against libmodbus, with `mbpoll` as a second opinion.

use std::fs;

use edge_tests::command::workspace;
use edge_tests::libmodbus::Table::{Coil, Discrete, Holding, Input};
use edge_tests::libmodbus::{Libmodbus, Medium};
use edge_tests::{Agent, Outcome, Value, cli, json, until};

/// 230.5 as an `f32`.
const VOLTAGE: [u16; 2] = [0x4366, 0x8000];

fn polling(device: &Libmodbus, registers: Value) -> Agent {
    let mut agent = Agent::with_file_upstream();
    *agent.source() = device.source();
    agent.source()["registers"] = registers;
    agent
}

#[track_caller]
fn poll(agent: &Agent) -> Outcome {
    agent.write_config();
    agent.cli(&["poll", "plant"])
}

#[track_caller]
fn fields(agent: &Agent) -> Value {
    poll(agent).ok().json()["fields"].take()
}

#[test]
fn every_table_and_type_is_read_over_every_medium() {
    #[rustfmt::skip]
    let cases: [(&[u16], Value, Value); 19] = [
        (&[0xFFFE], json!({"type": "u16"}), json!(65_534)),
        (&[0xFFFE], json!({"type": "INT16"}), json!(-2)),
        (&[0x12FE], json!({"type": "u8"}), json!(254)),
        (&[0x1234], json!({"type": "u16", "byte_order": "little"}), json!(0x3412)),
        (&[1, 2], json!({"type": "u32"}), json!(65_538)),
        (&[0xE240, 1], json!({"type": "u32", "word_order": "little", "scale": 0.01}), json!(1234.56)),
        (&[0xFFFF, 0xFFFD], json!({"type": "i32"}), json!(-3)),
        (&[0xFFFF; 4], json!({"type": "u64"}), json!(u64::MAX)),
        (&[0, 0, 0, 0x8000], json!({"type": "i64", "word_order": "little"}), json!(i64::MIN)),
        (&VOLTAGE, json!({"type": "float"}), json!(230.5)),
        (&[0x0080, 0x6643], json!({"type": "f32", "word_order": "little", "byte_order": "little"}), json!(230.5)),
        (&[0x7FC0, 0], json!({"type": "f32"}), Value::Null),
        (&[0xC004, 0, 0, 0], json!({"type": "f64"}), json!(-2.5)),
        (&[0x5344, 0x4D37, 0x3200], json!({"type": "text", "size": 6}), json!("SDM72")),
        (&[0x0012, 0x3456], json!({"type": "bcd", "size": 4}), json!("00123456")),
        (&[0x0100], json!({"bit": 8}), json!(true)),
        (&[0xFEFF], json!({"bit": 8}), json!(false)),
        (&[2], json!({"type": "u16", "names": {"2": "running"}}), json!("running")),
        (&[1, 0x8000, 3], json!({"type": "i16", "count": 3, "null": 0x8000}), json!([1, null, 3])),
    ];
    let mut registers = json!({"coils": {"coil": 7, "count": 3}, "door": {"discrete": 8}});
    let mut expected = json!({"coils": [true, false, true], "door": true});
    let mut contents = vec![(Coil, 7, &[1, 0, 1][..]), (Discrete, 8, &[1])];
    for (table, key, mut at) in [(Holding, "holding", 0), (Input, "input", 1000)] {
        for (words, keys, value) in &cases {
            let name = format!("{key}_{at}");
            registers[&name] = keys.clone();
            registers[&name][key] = at.into();
            expected[&name] = value.clone();
            contents.push((table, at, words));
            at += words.len() as u16;
        }
    }
    for medium in [Medium::Tcp, Medium::Serial, Medium::SerialServer] {
        let device = Libmodbus::start(medium, &contents);
        let agent = polling(&device, registers.clone());
        assert_eq!(fields(&agent), expected, "{medium:?}");
    }
}

#[test]
fn values_are_those_that_mbpoll_reads() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut some = |limit: u16| Vec::from_iter((0..120).map(|_| random.u16(..=limit)));
    let (coils, inputs, words) = (some(1), some(1), some(u16::MAX));
    // In either order these are floats of a size that mbpoll prints with six digits.
    let floats = Vec::from_iter(some(0x2FF).iter().map(|word| 0x4100 + word));
    let contents = [
        (Coil, 5, &coils[..]),
        (Discrete, 5, &inputs),
        (Holding, 5, &words),
        (Input, 5, &floats),
    ];
    for medium in [Medium::Tcp, Medium::Serial] {
        let device = Libmodbus::start(medium, &contents);
        for (options, table, kind, word_order, count) in [
            ("-t 0", "coil", "bool", "big", 120),
            ("-t 1", "discrete", "bool", "big", 120),
            ("-t 4", "holding", "u16", "big", 120),
            ("-t 4:int -B", "holding", "i32", "big", 60),
            ("-t 4:int", "holding", "i32", "little", 60),
            ("-t 3:float -B", "input", "f32", "big", 60),
            ("-t 3:float", "input", "f32", "little", 60),
        ] {
            let theirs = device.mbpoll(&format!("{options} -c {count}"), 5);
            let all = json!({"all": {table: 5, "type": kind, "count": count}});
            let mut agent = polling(&device, all);
            agent.source()["word_order"] = word_order.into();
            let ours = fields(&agent)["all"].as_array().unwrap().clone();
            assert_eq!([ours.len(), theirs.len()], [count; 2], "{options}");
            for (ours, theirs) in ours.iter().zip(theirs) {
                let ours = ours.as_f64().or(ours.as_bool().map(f64::from)).unwrap();
                let tolerance = if kind == "f32" { theirs * 1e-5 } else { 0.0 };
                assert!(
                    (ours - theirs).abs() <= tolerance,
                    "{medium:?} {options}: {ours} is not {theirs}"
                );
            }
        }
    }
}

#[test]
fn a_map_larger_than_a_request_is_read_whole() {
    let words = Vec::from_iter(1..=401);
    let contents = [(Holding, 0, &words[..]), (Coil, 1999, &[1, 1])];
    let mut registers = json!({"a": {"coil": 0, "count": 2000}, "b": {"coil": 2000}});
    let mut expected = json!({"a": Vec::from_iter((0..2000).map(|at| at == 1999)), "b": true});
    // Values of two registers, so that 125 would end within one.
    for at in (0..400).step_by(2) {
        registers[format!("r{at}")] = json!({"holding": at, "type": "u32"});
        expected[format!("r{at}")] = json!((at + 1) * 65_536 + at + 2);
    }
    for medium in [Medium::Tcp, Medium::Serial] {
        let device = Libmodbus::start(medium, &contents);
        assert_eq!(fields(&polling(&device, registers.clone())), expected);
    }
}

#[test]
fn a_running_agent_delivers_a_reading_for_each_poll_at_multiples_of_the_interval() {
    for medium in [Medium::Tcp, Medium::Serial, Medium::SerialServer] {
        let device = Libmodbus::start(medium, &[(Input, 0, &VOLTAGE)]);
        let mut agent = polling(&device, json!({"voltage_v": {"input": 0, "type": "f32"}}));
        agent.source()["interval"] = "200ms".into();
        agent.source()["device_prefix"] = "north-".into();
        agent.config["spool"] = json!({"commit_interval": "20ms"});
        agent.start();
        until("three readings", || agent.received().len() >= 3);
        if medium != Medium::Tcp {
            poll(&agent).exits(1).says("only one master");
        }
        agent.stop();
        let mut last = 0;
        for reading in agent.received().readings {
            assert_eq!(reading["device"], "north-meter");
            assert_eq!(reading["message"], "registers");
            assert_eq!(reading["fields"], json!({"voltage_v": 230.5}));
            let time: jiff::Timestamp = reading["time"].as_str().unwrap().parse().unwrap();
            let ns = time.as_nanosecond();
            assert!(ns % 200_000_000 == 0 && ns > last, "{reading}");
            last = ns;
        }
    }
}

#[test]
fn explain_shows_the_request_the_words_the_other_orders_and_exceptions_by_name() {
    let device = Libmodbus::start(Medium::Tcp, &[(Holding, 2998, &[0x8000, 0x4366])]);
    let registers = json!({
        "voltage_v": {"holding": 2998, "type": "f32"},
        "absent": {"holding": 3000, "type": "u16"},
    });
    polling(&device, registers)
        .cli(&["poll", "plant", "--explain"])
        .ok()
        .says("meter (unit 1): holding 2998 to 2999, asked as 01 03 0b b6 00 02")
        .says("8000 4366")
        .says(r#"or 230.5 with word_order = "little", byte_order = "big""#)
        .says(r#""absent":null"#)
        .says("refuses absent: exception 0x02, illegal data address");
}

#[test]
fn a_map_is_read_as_spreadsheets_save_it() {
    let device = Libmodbus::start(Medium::Tcp, &[(Input, 0, &VOLTAGE), (Holding, 40, &[150])]);
    let agent = polling(&device, "map.csv".into());
    for text in [
        "name,table,address,type,scale\nu,input,0,f32,\ne,holding,40,u16,0.01\n",
        "name,table,address,type,scale\nu,input,0,f32\ne,holding,0x28,u16,\"0,01\"",
        "\u{feff}Meter;;\r\n\r\nName;Table;Address;Type;Scale;Unit\r\nu;Input Register;0;FLOAT;;V\r\n;;;;;\r\ne;HOLDING;40;UInt16;0,01;kWh\r\n",
        "address\tname\ttype\ttable\tscale\n 0 \tu\tf32\tinput\n40\te\tu16\tholding\t1E-02\n",
    ] {
        agent.write("map.csv", text);
        let outcome = poll(&agent).ok();
        assert_eq!(outcome.json()["fields"], json!({"u": 230.5, "e": 1.5}));
        assert_eq!(outcome.stderr, "", "{text}");
    }
}

#[test]
fn mistakes_in_a_map_are_named_with_their_line() {
    let mut agent = Agent::with_file_upstream();
    *agent.source() = json!({"type": "modbus", "path": "tty", "baud": 9600, "devices": {"meter": 1}, "registers": "map.csv"});
    for (row, code, advice) in [
        ("b,holding,40001,u16,", 0, "write holding = 0"),
        ("b,holding,0x9C41,u16,", 0, "write holding = 0"),
        ("b,input,300011,u16,", 78, "write input = 10"),
        ("a,input,1,u16,", 78, "another row has this name"),
        ("b,inptu,1,u16,", 78, "input"),
        ("b,input,65535,u32,", 78, "past the last address"),
        ("b,input,1,u16,\"1,000\"", 78, "decimal comma"),
    ] {
        agent.write(
            "map.csv",
            format!("name,table,address,type,scale\na,input,0,u16,\n{row}\n"),
        );
        let outcome = agent.cli(&["check"]).exits(code);
        outcome.says("map.csv:3").says(advice);
    }
    agent.write(
        "map.csv",
        "name,table,address,type\n\"1,000\",input,0,u16\n",
    );
    agent.cli(&["check"]).ok();
}

#[test]
fn the_meters_example_reads_the_addresses_of_the_manual() {
    // The manual's own numbers, which count from 30001.
    let manual = [
        ("voltage_l1_v", 30_001),
        ("voltage_l2_v", 30_003),
        ("voltage_l3_v", 30_005),
        ("current_l1_a", 30_007),
        ("current_l2_a", 30_009),
        ("current_l3_a", 30_011),
        ("power_l1_w", 30_013),
        ("power_l2_w", 30_015),
        ("power_l3_w", 30_017),
        ("power_w", 30_053),
        ("import_kwh", 30_073),
        ("export_kwh", 30_075),
        ("total_kwh", 30_343),
    ];
    // Each value is its own number.
    let floats = (30_001..30_400_u16).step_by(2).map(f32::from);
    let words = floats.flat_map(|value| [(value.to_bits() >> 16) as u16, value.to_bits() as u16]);
    let device = Libmodbus::start(Medium::Serial, &[(Input, 0, &Vec::from_iter(words))]);
    let (config, data) = (
        workspace().join("configs/examples/meters.toml"),
        tempfile::tempdir().unwrap(),
    );
    let keys = [
        format!("--config={}", config.display()),
        format!("--set=data_dir={}", data.path().display()),
        format!("--set=sources.meters.path={}", device.source()["path"]),
        "--set=sources.meters.devices={mains=1}".into(),
        "--set=sources.meters.timeout=10s".into(),
    ];
    let keys = keys.each_ref().map(String::as_str);
    let reading = cli(&[&["poll", "meters"], &keys[..]].concat(), b"").ok();
    let expected = manual.map(|(name, number)| (name, f64::from(number)));
    assert_eq!(reading.json()["fields"], Value::from_iter(expected));
    assert_eq!(fs::read_dir(data.path()).unwrap().count(), 0);
}

#[test]
fn a_makers_list_may_have_multipliers_of_one_and_orders_in_letters() {
    let words = [0x4365, 0x999A, 0xE240, 0x0001, 0x9A99, 0x6543];
    let device = Libmodbus::start(Medium::Serial, &[(Input, 0, &words)]);
    let mut agent = Agent::with_file_upstream();
    agent.write(
        "map.csv",
        "Name;Table;Address;Data Type;Multiplier;Word Order\nvoltage_v;input;0;FLOAT32;1;ABCD\n\
         energy_kwh;input;2;UINT32;0,01;CDAB\nmirrored_v;input;4;FLOAT32;1,0;dcba\n",
    );
    *agent.source() = device.source();
    agent.source()["registers"] = "map.csv".into();
    assert_eq!(
        poll(&agent).ok().json()["fields"],
        json!({"voltage_v": 229.6, "energy_kwh": 1234.56, "mirrored_v": 229.6})
    );
}

#[test]
fn a_makers_scale_and_order_leave_text_and_coils_alone() {
    let words = [0x4142, 0x4344, 0x4546, 0x0123];
    let device = Libmodbus::start(Medium::Serial, &[(Input, 0, &words), (Coil, 0, &[1])]);
    let agent = polling(&device, "map.csv".into());
    agent.write(
        "map.csv",
        "name,table,address,type,size,scale,word_order\nserial,input,0,string,6,1,CDAB\n\
         mirrored,input,0,string,6,1.0,DCBA\nhours,input,3,bcd,2,1,CDAB\ncount,input,3,u16,,1.0,CDAB\n\
         running,coil,0,,,1,CDAB\nmodel,input,0,string,4,1,little\nwide,input,2,u32,,1,little\non,coil,0,,,1,big\n",
    );
    assert_eq!(
        fields(&agent),
        json!({"serial": "ABCDEF", "mirrored": "BADCFE", "hours": 123, "count": 291, "running": true,
            "model": "ABCD", "wide": 0x0123_4546, "on": true})
    );
}

#[test]
fn what_is_unclear_in_a_makers_list_is_named() {
    let device = Libmodbus::start(Medium::Serial, &[(Input, 0, &[2301, 0])]);
    let agent = polling(&device, "map.csv".into());
    agent.write(
        "map.csv",
        "name,table,address,type,Factor\nv,input,0,u16,10\n",
    );
    assert_eq!(fields(&agent), json!({"v": 2301}));
    agent.cli(&["check"]).ok().says("\"factor\" is left out");
    agent.write(
        "map.csv",
        "name,table,address,type,word_order,byte_order\nv,input,0,f32,DCBA,big\n",
    );
    agent
        .cli(&["check"])
        .exits(78)
        .says("leave the other cell empty");
}

#[test]
fn a_scale_written_as_a_float_makes_a_float_of_an_integer_register() {
    let device = Libmodbus::start(Medium::Serial, &[(Input, 0, &[7])]);
    let scaled = |scale: Value| json!({"input": 0, "type": "u16", "scale": scale});
    let registers = json!({"whole": scaled(1.into()), "real": scaled(1.0.into())});
    assert_eq!(
        fields(&polling(&device, registers)),
        json!({"whole": 7, "real": 7.0})
    );
}

#[test]
fn a_sign_outside_its_entry_is_refused() {
    let mut agent = Agent::with_file_upstream();
    let sign = json!({"at": 2, "type": "u16", "equals": 1});
    let registers = json!({"t": {"holding": 0, "type": "u16", "negative_if": sign}});
    *agent.source() = json!({"type": "modbus", "path": "tty", "baud": 9600, "devices": {"meter": 1}, "registers": registers});
    agent.cli(&["check"]).exits(78).says("the sign must lie");
}
