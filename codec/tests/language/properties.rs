//! What holds for any stream of frames with a sync and a length. Each seed is one case. `sweeps` has all other kinds.

use std::sync::Arc;

use edge_codec::Format;
use fastrand::Rng;

use crate::capture::*;

const SEEDS: u64 = 200;

fn random_bytes(rng: &mut Rng, most: usize) -> Vec<u8> {
    // Small numbers make dates that exist, and sync bytes make false starts.
    let byte = |rng: &mut Rng| match rng.u8(..8) {
        0 => rng
            .choice([0xED, 0x6E, 0xB5, 0x62, 0x42, 0x4D, 0x78, 0xAA, 0])
            .unwrap(),
        1 => rng.u8(..),
        _ => rng.u8(1..13),
    };
    (0..rng.usize(..=most)).map(|_| byte(rng)).collect()
}

/// A frame that passes its checksum, with any content.
fn random_frame(name: &str, rng: &mut Rng) -> Vec<u8> {
    let mut body = random_bytes(rng, 120);
    match name {
        "native" => native_frame(
            rng.u8(1..4),
            rng.u64(..),
            rng.i64(..) >> rng.u8(..40),
            &body,
        ),
        "gt06" => gt06_frame(
            &[
                &[rng.choice([0x01, 0x12, 0x13, 0x16, 0x99]).unwrap()],
                &body[..],
            ]
            .concat(),
        ),
        "ubx" => {
            body.iter_mut()
                .skip(5)
                .take(1)
                .for_each(|century| *century = 7);
            ubx_frame(&[&[1, 7, body.len() as u8, 0], &body[..]].concat())
        }
        "plantower" => plantower_frame(
            &(0..rng.usize(12..15))
                .map(|_| rng.u16(..))
                .collect::<Vec<_>>(),
        ),
        _ => panic!("no frame builder for the built-in format {name}"),
    }
}

/// A stream, and the frames in it that were left intact.
fn damaged_stream(name: &str, rng: &mut Rng) -> (Vec<u8>, Vec<Vec<u8>>) {
    let (mut stream, mut intact) = (Vec::new(), Vec::new());
    for _ in 0..30 {
        let mut frame = random_frame(name, rng);
        let at = rng.usize(..frame.len());
        match rng.u8(..8) {
            0 => frame[at] ^= 1 << rng.u8(..8),
            1 => frame[rng.usize(2..6)] ^= 1 << rng.u8(..8),
            // With fewer bytes missing, the next ones could complete it by chance.
            2 => frame.truncate(at.saturating_sub(3)),
            3 => frame = random_bytes(rng, 40),
            _ => intact.push(frame.clone()),
        }
        stream.extend(frame);
    }
    (stream, intact)
}

pub fn decode_in_random_reads(format: &Arc<Format>, mut stream: &[u8], rng: &mut Rng) -> Decoded {
    let most = 1 << rng.u8(..9);
    decode_reads(
        format,
        std::iter::from_fn(|| stream.split_off(..rng.usize(1..=most).min(stream.len().max(1)))),
    )
}

fn for_each_case(check: impl Fn(&Arc<Format>, &mut Rng, String)) {
    for format in ["native", "ubx", "plantower", "gt06"].map(builtin) {
        (0..SEEDS).for_each(|seed| {
            check(
                &format,
                &mut Rng::with_seed(seed),
                format!("{format:?}, seed {seed}"),
            )
        });
    }
}

#[track_caller]
fn check_splits(format: &Arc<Format>, stream: &[u8], rng: &mut Rng, case: &str) {
    let (whole, split) = (
        decode(format, stream),
        decode_in_random_reads(format, stream, rng),
    );
    assert_eq!(
        (&whole.frames, &whole.readings),
        (&split.frames, &split.readings),
        "{case}"
    );
    assert!(whole.echo == stream && split.echo == stream, "{case}");
    assert!(split.most_held < 2 * format.max_frame_bytes(), "{case}");
}

#[test]
fn any_split_gives_the_same_frames_and_every_byte_once() {
    for_each_case(|format, rng, case| {
        check_splits(format, &damaged_stream(format.name(), rng).0, rng, &case)
    });
}

#[test]
fn no_intact_frame_is_lost_behind_damage() {
    for_each_case(|format, rng, case| {
        let (stream, intact) = damaged_stream(format.name(), rng);
        assert_eq!(
            decode_in_random_reads(format, &stream, rng).frames,
            intact,
            "{case}"
        );
    });
}

#[test]
fn dense_false_syncs_are_cut_as_a_plain_search_cuts_them_in_a_bounded_buffer() {
    let format = format(
        "frame = { sync = '0202', length = { at = 2, type = 'u8', add = 4 }, max_size = 7, checksum.algorithm = 'xor8' }
        [[messages]]
        name = 'm'",
    );
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let stream: Vec<u8> = (0..1000)
            .map(|_| rng.choice([0, 1, 2, 2, 2, 3, 4]).unwrap())
            .collect();
        let (mut rest, mut expected) = (&stream[..], Vec::new());
        while rest.len() >= 3 {
            let passes = |frame: &&[u8]| {
                frame.len() <= 7 && frame.iter().fold(0, |sum, byte| sum ^ byte) == 0
            };
            let frame = rest
                .get(..usize::from(rest[2]) + 4)
                .filter(|frame| frame.starts_with(&[2, 2]))
                .filter(passes);
            expected.extend(frame);
            rest = &rest[frame.map_or(1, <[u8]>::len)..];
        }
        assert_eq!(decode(&format, &stream).frames, expected, "seed {seed}");
        check_splits(&format, &stream, rng, &format!("seed {seed}"));
    }
}

#[test]
fn a_stream_without_syncs_splits_alike_too() {
    let format = format(
        "frame = { length = { at = 0, type = 'u8', add = 1 }, max_size = 200, checksum.algorithm = 'CRC-3/GSM' }
        [[messages]]
        name = 'm'",
    );
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        check_splits(
            &format,
            &random_bytes(rng, 500),
            rng,
            &format!("seed {seed}"),
        );
    }
}

#[test]
fn any_bytes_under_a_built_in_format_give_valid_json_and_an_explanation() {
    for_each_case(|format, rng, case| {
        let frames: Vec<_> = (0..100).map(|_| random_frame(format.name(), rng)).collect();
        let noise = random_bytes(rng, 300);
        let decoded = decode(format, &[&noise[..], &frames.concat()].concat());
        assert!(!decoded.readings.is_empty(), "{case}");
        assert!(decoded.all_fields_are_objects(), "{case}");
        for bytes in [
            &frames[0][..],
            &frames[1][..rng.usize(1..frames[1].len())],
            &noise,
        ] {
            assert!(
                bytes.is_empty() || format.explain(bytes).starts_with("     0  "),
                "{case}"
            );
        }
    });
}
