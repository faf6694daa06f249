//! What holds under every kind of framing and every built-in format. Each seed is one case.

use std::sync::Arc;

use edge_codec::{BUILTIN_FORMATS, Format};
use fastrand::Rng;

use crate::capture::*;
use crate::catalogue::wire::*;
use crate::properties::decode_in_random_reads;
use crate::shapes::framed;

const SEEDS: u64 = 60;

/// Puts content into a frame that passes its checks.
type Wrap = fn(&[u8]) -> Vec<u8>;

struct Specimen {
    name: &'static str,
    format: Arc<Format>,
    /// Of a frame that gives a reading.
    content: Vec<u8>,
    wrap: Wrap,
}

impl Specimen {
    fn login(&self) -> Vec<u8> {
        match self.name {
            "teltonika" => TELTONIKA_LOGIN.into(),
            "gt06" => gt06_frame(&bytes("01 0123456789012345 0001")),
            _ => Vec::new(),
        }
    }

    /// Only the end of a frame shows where the next begins, so damage may take that one with it.
    fn lacks_a_start_mark(&self) -> bool {
        let name = self.name;
        ["sbe45", "json", "chirpstack", "things-stack"].contains(&name)
            || name.starts_with("frame = { stop")
            || name.contains("frame.end")
    }

    fn mutant(&self, rng: &mut Rng) -> Vec<u8> {
        let mut content = self.content.clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..content.len());
            match rng.u8(..5) {
                0 if content.len() > 2 => drop(content.remove(at)),
                1 => content.insert(at, self.content[rng.usize(..self.content.len())]),
                2 => content[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF]).unwrap(),
                _ => content[at] = rng.u8(..),
            }
        }
        (self.wrap)(&content)
    }

    /// Noise with the format's own marks in it, a cut-off frame, or one with a flipped bit.
    fn damage(&self, rng: &mut Rng) -> Vec<u8> {
        let mut frame = (self.wrap)(&self.content);
        let at = rng.usize(1..frame.len());
        match rng.u8(..4) {
            0 => frame.truncate(at),
            1 => drop(frame.drain(..at)),
            2 => frame[at] ^= 1 << rng.u8(..8),
            _ => {
                frame = (0..rng.usize(1..40))
                    .map(|_| {
                        if rng.bool() {
                            rng.u8(..)
                        } else {
                            frame[rng.usize(..frame.len())]
                        }
                    })
                    .collect()
            }
        }
        frame
    }
}

fn cobs(content: &[u8]) -> Vec<u8> {
    let run = |run: &[u8]| [&[run.len() as u8 + 1], run].concat();
    content
        .split(|byte| *byte == 0)
        .flat_map(run)
        .chain([0])
        .collect()
}

fn summed(content: &[u8]) -> Vec<u8> {
    [content, &[sum(content)]].concat()
}

fn hdlc(content: &[u8]) -> Vec<u8> {
    escaped(content, 0x7D, &[(0x7E, 0x5E), (0x7D, 0x5D)])
}

#[rustfmt::skip]
fn builtins() -> Vec<(&'static str, Vec<u8>, Wrap)> {
    let zeros = |count| "00".repeat(count);
    vec![
        ("native", bytes("41AC0000"), |c| native_frame(1, 7, 1000, c)),
        ("ubx", bytes(&format!("00000000 EA07 0301 {}", zeros(84))), |c| ubx_frame(&[&[1, 7, c.len() as u8, 0], c].concat())),
        ("plantower", vec![7; 13], |c| plantower_frame(&Vec::from_iter(c.iter().map(|&byte| byte.into())))),
        ("gt06", bytes("94 00 04D2 0002"), gt06_long),
        ("cayenne-lpp", bytes("0167 00FA 0288 FAD2B8 F53B1C FFFC18"), <[u8]>::to_vec),
        ("chirpstack", br#"{"deviceInfo":{"devEui":"0a"},"time":"2026-03-01T08:00:00Z","object":{"a":[1,{"b":2}]}}"#.into(), |c| [c, b"\n"].concat()),
        ("dsmr-p1", b"0-0:1.0.0(261025023000S)\r\n0-0:96.1.1(4B)\r\n0-1:24.2.1(1)(7.25*m3)".into(), dsmr),
        ("enocean", bytes("A5 55550008 00AB00CD 82"), |c| enocean(1, c, &[1, 2, 3, 4, 5, 6, 7])),
        ("jbd-bms", bytes(&format!("{} 02 0A47 DD77", zeros(22))), |c| jbd(3, 0, c)),
        ("json", br#"{"a":{"b":"}\u00fc"},"c":[1.5e3,{"d":null}]}"#.into(), |c| [c, b"\n"].concat()),
        ("jt808", bytes(&format!("0200 001F 001234567890 7D7E {} 260301040000 310105", zeros(22))), jt808),
        ("ld2410", bytes("01 AA 03 2C01 32 5000 64 5802 01 00 0A0B 14 C8 01 5500"), ld2410),
        ("mhz19", bytes("86 13FF 47000000"), mhz19),
        ("milesight-tlv", bytes("0175 64 0367 9CFF FF09 0140"), <[u8]>::to_vec),
        ("nmea0183", b"GPRMC,080000.5,A,0030.00,S,17945.0,W,8,,010326,3.5,W".into(), nmea),
        ("queclink", b"GTFRI,1A0102,012,,0,0,1,1,4.5,270,3,-70.5,-33.25,20260301080000,,,,,,87,,00A1".into(), |c| [b"+RESP:", c, b"$"].concat()),
        ("ruptela", bytes(&format!("01 00 01 69A3F200 {} 010501 00 00 00", zeros(19))), ruptela),
        ("sbe45", b" -1.8750,  2.70001,  34.5000, 1440.125".into(), |c| [c, b"\r\n"].concat()),
        ("sds011", bytes("AA01 0F27 00AB"), |c| sds011(0xC0, c)),
        ("sps30", bytes("427E7D11").repeat(10), |c| sps30(0, c)),
        ("teltonika", bytes(&format!("8E 01 {} 0001 000F07 0000 0000 0000 0001 0181 0001 FF 01", zeros(28))), teltonika),
        ("things-stack", br#"{"end_device_ids":{"dev_eui":"0A"},"uplink_message":{"decoded_payload":{"a":1}}}"#.into(), |c| [c, b"\n"].concat()),
        ("tsip", bytes("8FAB 00001003 0800 0012 10 00000000000000"), tsip),
        ("victron-vedirect", b"PID\t0xA053\r\nV\t12800\r\nSER#\tHQ01".into(), victron),
        ("xsens", bytes("0811 04 FAFF0000 1010 0C 1DCD6500 07EA 03 01 08 00 00 07"), xsens),
    ]
}

#[rustfmt::skip]
fn framings() -> Vec<(&'static str, Vec<u8>, Wrap)> {
    let marks = || bytes("01 7E 7D C0 DB 00 10 03 AA");
    let text = || Vec::from("1A,2B");
    vec![
        ("frame = { sync = 'AA', size = 11, checksum.algorithm = 'sum8' }", marks(), |c| summed(&[&[0xAA], c].concat())),
        ("frame = { size = 10, checksum.algorithm = 'sum8' }", marks(), summed),
        ("frame = { sync = 'AA', length = { at = 1, type = 'u8', sizes = { 1 = 11, 2 = 4 } }, checksum.algorithm = 'sum8' }", marks(), |c| summed(&[&[0xAA], c].concat())),
        ("filler = ['55', '50 49']\nframe = { sync = 'AA', size = 11, checksum.algorithm = 'sum8' }", marks(), |c| [summed(&[&[0xAA], c].concat()), bytes("55 5049")].concat()),
        ("frame.end = 'line'", text(), |c| [c, b"\r\n"].concat()),
        ("frame.end = 'message'", marks(), <[u8]>::to_vec),
        ("frame = { stop = '3B3B', max_size = 12 }", text(), |c| [c, b";;"].concat()),
        ("frame = { sync = '24', end = 'line', restart = true }", text(), |c| [b"$", c, b"\n"].concat()),
        ("frame = { sync = '02', stop = '03', characters = '0-9A-F,' }", text(), |c| [&[2], c, &[3]].concat()),
        ("frame = { sync = '02', stop = '03', after_stop = 1, checksum.algorithm = 'sum8' }", text(), |c| summed(&[&[2], c, &[3]].concat())),
        ("frame = { sync = '7E', stop = '7E', stuffing = 'hdlc', checksum = { algorithm = 'sum8', from = 1 } }", marks(), |c| [&[0x7E], &hdlc(&summed(c))[..], &[0x7E]].concat()),
        ("frame = { sync = '7E', length = { at = 1, type = 'u8', add = 3 }, stuffing = 'hdlc', checksum = { algorithm = 'sum8', from = 2 } }", marks(), |c| [&[0x7E, c.len() as u8], &hdlc(&summed(c))[..]].concat()),
        ("frame = { stop = 'C0', stuffing = 'slip' }", marks(), |c| [escaped(c, 0xDB, &[(0xC0, 0xDC), (0xDB, 0xDD)]), vec![0xC0]].concat()),
        ("frame = { stop = '00', stuffing = 'cobs' }", marks(), cobs),
        ("frame = { sync = '1002', stop = '1003', stuffing = 'dle' }", marks(), |c| [&[0x10, 2], &tsip(c)[1..]].concat()),
        ("frame = [{ first = true, characters = '0-9A-Z' }, { sync = '02', stop = '03', restart = true }]", text(), |c| [&[2], c, &[3]].concat()),
    ]
}

fn specimens() -> Vec<Specimen> {
    let specimen = |load: fn(&str) -> Arc<Format>| {
        move |(name, content, wrap)| Specimen {
            name,
            format: load(name),
            content,
            wrap,
        }
    };
    builtins()
        .into_iter()
        .map(specimen(builtin))
        .chain(framings().into_iter().map(specimen(framed)))
        .collect()
}

fn for_each_case(wanted: fn(&Specimen) -> bool, check: impl Fn(&Specimen, &mut Rng, String)) {
    for specimen in specimens().into_iter().filter(wanted) {
        for seed in 0..SEEDS {
            check(
                &specimen,
                &mut Rng::with_seed(seed),
                format!("{}, seed {seed}", specimen.name),
            );
        }
    }
}

#[test]
fn every_built_in_format_has_a_specimen_and_each_specimen_gives_a_reading() {
    assert_eq!(
        Vec::from_iter(builtins().iter().map(|(name, ..)| *name)),
        BUILTIN_FORMATS.map(|known| known.name)
    );
    for specimen in specimens() {
        let decoded = decode_datagram(
            &specimen.format,
            &[specimen.login(), (specimen.wrap)(&specimen.content)].concat(),
        );
        assert_eq!(
            (decoded.readings.len(), decoded.rejected),
            (1, vec![]),
            "{}",
            specimen.name
        );
    }
}

#[test]
fn any_split_gives_the_same_frames_and_every_byte_once() {
    for_each_case(
        |_| true,
        |specimen, rng, case| {
            let mut stream = specimen.login();
            for _ in 0..12 {
                stream.extend(match rng.u8(..3) {
                    0 => specimen.damage(rng),
                    1 => specimen.mutant(rng),
                    _ => (specimen.wrap)(&specimen.content),
                });
            }
            let whole = decode(&specimen.format, &stream);
            let split = decode_in_random_reads(&specimen.format, &stream, rng);
            assert!(whole.echo == stream && split.echo == stream, "{case}");
            assert_eq!(
                whole.offsets,
                split.offsets,
                "{case}: {}",
                hex::encode(&stream)
            );
            assert_eq!(
                (whole.frames, whole.readings, whole.replies),
                (split.frames, split.readings, split.replies),
                "{case}"
            );
        },
    );
}

#[test]
fn an_intact_frame_behind_damage_is_lost_only_to_bytes_that_pass_for_a_frame() {
    for_each_case(
        |specimen| !specimen.format.needs_messages(),
        |specimen, rng, case| {
            let frame = (specimen.wrap)(&specimen.content);
            let alone = decode(&specimen.format, &frame).frames.remove(0);
            let before = [&frame[..], &specimen.damage(rng)].concat();
            let stream = [before.clone(), frame.repeat(3)].concat();
            let decoded = decode_in_random_reads(&specimen.format, &stream, rng);
            let found = || decoded.offsets.iter().copied().zip(&decoded.frames);
            for index in usize::from(specimen.lacks_a_start_mark())..3 {
                let start = before.len() + index * frame.len();
                let is_found = found().any(|(at, bytes)| at == start && *bytes == alone);
                let is_taken = found().any(|(at, bytes)| at < start && at + bytes.len() > start);
                assert!(
                    is_found || is_taken,
                    "{case}: frame {index} in {}",
                    hex::encode(&stream)
                );
            }
        },
    );
}

#[test]
fn mutated_frames_give_valid_json_and_an_explanation_and_the_same_as_rows() {
    for_each_case(
        |_| true,
        |specimen, rng, case| {
            for _ in 0..4 {
                let stream = [specimen.login(), specimen.mutant(rng)].concat();
                let options = Options {
                    is_message: true,
                    explains: true,
                    as_rows: true,
                    arrival_ns: 0,
                };
                let decoded = decode_with(&specimen.format, [&stream[..]], options);
                assert_eq!(decoded.echo, stream, "{case}");
                assert!(decoded.all_fields_are_objects(), "{case}");
                assert!(
                    decoded
                        .explanations
                        .iter()
                        .all(|text| text.contains("     0  ")),
                    "{case}"
                );
                assert!(!specimen.format.explain(&stream).is_empty(), "{case}");
                if specimen.format.keeps_frames() {
                    let kept = decode_datagram(&specimen.format, &stream);
                    assert_eq!(
                        (kept.readings, kept.distinctions, kept.replies),
                        (decoded.readings, decoded.distinctions, decoded.replies),
                        "{case}"
                    );
                }
            }
        },
    );
}
