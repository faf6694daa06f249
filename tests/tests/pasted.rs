//! What people paste from terminals, spreadsheets and data sheets.

use std::io::{Read, Write};

use edge_tests::command::workspace;
use edge_tests::device::{T0, connect, frame_with, frames, send};
use edge_tests::{Agent, Outcome, Value, cli, json};

fn decode_hex(format: &str, text: &str) -> Outcome {
    cli(&["decode", "--hex", "--format", format], text.as_bytes())
}

/// A line for each 16 bytes. With `squeeze`, a `*` stands for repeated lines and the size comes last.
fn dump(
    bytes: &[u8],
    squeeze: bool,
    line: impl Fn(usize, Vec<String>, String) -> String,
) -> String {
    let (rows, mut lines) = (Vec::from_iter(bytes.chunks(16)), Vec::<String>::new());
    for (number, row) in rows.iter().enumerate() {
        let text = row
            .iter()
            .map(|&byte| {
                if byte.is_ascii_graphic() {
                    byte as char
                } else {
                    '.'
                }
            })
            .collect();
        let is_repeat = squeeze && number > 0 && rows[number - 1] == *row;
        let pairs = row.iter().map(|byte| format!("{byte:02x}")).collect();
        lines.push(if is_repeat {
            "*".into()
        } else {
            line(number * 16, pairs, text)
        });
    }
    lines.dedup();
    lines.extend(squeeze.then(|| format!("{:08x}", bytes.len())));
    lines.join("\r\n")
}

#[test]
fn dumps_with_squeezed_lines_and_a_text_column_that_looks_like_hex_decode_as_their_bytes_do() {
    let values = [[f32::from_be_bytes(*b"cafe"); 6].to_vec(), vec![0.0; 30]].concat();
    let bytes = [
        frame_with((1, T0), &values),
        frame_with((2, T0), &values[..3]),
    ]
    .concat();
    let expected = cli(&["decode", "--format", "native"], &bytes)
        .ok()
        .json_lines();
    assert_eq!(expected.len(), 2);
    let words =
        |pairs: Vec<String>| Vec::from_iter(pairs.chunks(2).map(<[String]>::concat)).join(" ");
    let xxd = dump(&bytes, false, |at, pairs, text| {
        format!("{at:08x}: {:39}  {text}", words(pairs))
    });
    let hexdump = dump(&bytes, true, |at, pairs, text| {
        format!(
            "{at:08x}  {:48}  |{text}|",
            Vec::from_iter(pairs.chunks(8).map(|half| half.join(" "))).join("  ")
        )
    });
    let wireshark = dump(&bytes, false, |at, pairs, text| {
        format!("{at:04x}   {:47}   {text}", pairs.join(" "))
    });
    assert!(hexdump.contains('*'));
    for text in [&xxd, &hexdump, &wireshark] {
        assert_eq!(
            decode_hex("native", text).ok().json_lines(),
            expected,
            "{text}"
        );
    }
    let gap: Vec<_> = xxd
        .lines()
        .filter(|line| !line.starts_with("00000020"))
        .collect();
    assert!(
        decode_hex("native", &gap.join("\n"))
            .exits(1)
            .says("line 3")
            .stdout
            .is_empty()
    );
}

/// Frames of five bytes: a sync, three of data and a checksum.
fn gauge(checksum: &str, fields: &str) -> String {
    format!(
        "[frame]\nsync = 'C3'\nlength = {{ at = 0, type = 'u8', scale = 0, add = 5 }}\n\
         checksum = {{ algorithm = '{checksum}', from = 1 }}\n[[messages]]\nname = 'level'\n{fields}\n"
    )
}

#[test]
fn the_right_checksum_is_suggested_although_two_frames_pass_the_wrong_one() {
    let agent = Agent::with_file_upstream();
    let format = agent.write(
        "gauge.toml",
        gauge("xor8", "fields.raw = { at = 1, type = 'u24' }"),
    );
    // Sum and exclusive or agree where no two bytes share a bit.
    let text = "c301020407 c310200838 c303030107 c311130529 c3070f1f35 c321230145 c3330b0543";
    let outcome = decode_hex(format.to_str().unwrap(), text).says("algorithm = \"sum8\", from = 1");
    assert_eq!(outcome.json_lines().len(), 2);
}

#[test]
fn a_decimal_scale_and_offset_give_the_data_sheets_digits() {
    let agent = Agent::with_file_upstream();
    let fields = "fields.a = { at = 1, type = 'u8', scale = 0.07 }\n\
                  fields.b = { at = 2, type = 'u8', scale = 0.1, add = -273.15 }\n\
                  fields.c = { at = 3, type = 'i8', scale = 0.0035 }";
    let format = agent.write("gauge.toml", gauge("sum8", fields));
    decode_hex(format.to_str().unwrap(), "c3 03 07 f7 01")
        .ok()
        .says(r#"{"a":0.21,"b":-272.45,"c":-0.0315}"#);
}

/// CRC-16/X-25 or, with `reflected` false, CRC-16/CCITT-FALSE, worked out bit by bit.
fn crc16(bytes: &[u8], reflected: bool) -> [u8; 2] {
    let shift = |crc: u16, _| {
        if crc & 0x8000 == 0 {
            crc << 1
        } else {
            crc << 1 ^ 0x1021
        }
    };
    let bytes = bytes.iter().map(|byte| {
        if reflected {
            byte.reverse_bits()
        } else {
            *byte
        }
    });
    let crc = bytes.fold(0xFFFF, |crc, byte| {
        (0..8).fold(crc ^ u16::from(byte) << 8, shift)
    });
    if reflected { !crc.reverse_bits() } else { crc }.to_be_bytes()
}

#[test]
fn each_sos_of_a_tracker_without_a_date_is_answered_and_delivered() {
    let packet = |protocol: u8, content: &[u8], serial: u8| {
        let body = [&[content.len() as u8 + 5, protocol], content, &[0, serial]].concat();
        [b"\x78\x78", &body[..], &crc16(&body, true), b"\r\n"].concat()
    };
    let mut agent = Agent::with_file_upstream();
    agent.source()["format"] = "gt06".into();
    agent.source()["ack"] = false.into();
    agent.start();
    let sos = |date: [u8; 6]| [&date[..], &[0; 21], &[0x20, 5, 3, 1, 2]].concat();
    let login = hex::decode("0358899051234567").unwrap();
    let mut tracker = connect(agent.port);
    let said = [
        (0x01, login),
        (0x16, sos([0; 6])),
        (0x16, sos([0; 6])),
        (0x16, sos([0xFF; 6])),
    ];
    for (serial, (protocol, content)) in (1..).zip(said) {
        let mut reply = [0; 10];
        tracker
            .write_all(&packet(protocol, &content, serial))
            .and_then(|()| tracker.read_exact(&mut reply))
            .unwrap();
        assert_eq!(reply[..], packet(protocol, &[], serial));
    }
    for reading in agent.expect_count(3).readings {
        assert_eq!(
            (&reading["timed"], &reading["fields"]["alarm"]),
            (&json!(false), &json!(1))
        );
    }
}

#[test]
fn the_manuals_command_for_a_phasor_unit_is_a_valid_frame_and_its_format_reads_stat() {
    let page =
        std::fs::read_to_string(workspace().join("docs/reference/configuration.md")).unwrap();
    let line = page
        .lines()
        .find_map(|line| line.strip_prefix("on_connect = "))
        .unwrap();
    let command = hex::decode(line.replace(['"', ' '], "")).unwrap();
    assert_eq!(
        (command.len(), &command[..4], &command[14..16]),
        (18, &[0xAA, 0x41, 0, 18][..], &[0, 2][..])
    );
    assert_eq!(command[16..], crc16(&command[..16], false));
    let head = [
        0xAA, 0x01, 0, 46, 0, 7, 0x69, 0xA3, 0xF2, 0, 0, 0, 0, 0, 0x20, 0,
    ];
    let data = [&head[..], &230.5f32.to_be_bytes(), &[0; 24]].concat();
    let format = workspace().join("configs/formats/c37118-example.toml");
    let reading = decode_hex(
        format.to_str().unwrap(),
        &hex::encode([&data[..], &crc16(&data, false)].concat()),
    )
    .ok();
    reading.says(r#""stat":8192,"va_v":230.5,"#);
}

fn with_table(text: &str) -> Agent {
    let mut agent = Agent::with_file_upstream();
    agent.config["lookups"]["registry"] =
        json!({"type": "csv", "path": agent.write("devices.csv", text)});
    agent
}

#[test]
fn ids_with_grouped_thousands_and_decimal_commas_give_the_right_tags() {
    for table in [
        "device,depth\n\"1,207\",\"2,5\"\n\"12,345,678\",\"0,75\"\n\"3,400\",9\n3400,4\n\"1,20\",9\n",
        "Device;Depth\n1.207;2,5\n12 345 678;0,75\n3400;4\n3.400;9\n1,20;9\n",
    ] {
        let mut agent = with_table(table);
        agent.start();
        send(
            agent.port,
            &frames(&[1207, 12_345_678, 3400, 120, 1].map(|device| (device, T0))),
        );
        let depths = Value::from_iter(
            agent
                .expect_count(5)
                .readings
                .iter()
                .map(|each| each["tags"]["depth"].clone()),
        );
        assert_eq!(depths, json!(["2,5", "0,75", "4", null, null]), "{table}");
    }
}

#[test]
fn a_comma_in_a_number_without_quotes_is_named_as_the_cause() {
    for (table, code) in [
        ("device,site\n5,east\n1,207,north\n", 78),
        ("device,depth\n5,1\n6,2,5\n", 78),
        ("device,depth,note\n5,1,\n6,2,5,\n", 0),
    ] {
        with_table(table)
            .cli(&["check"])
            .exits(code)
            .says("line 3")
            .says("number without quotes");
    }
}
