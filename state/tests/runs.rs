//! Frames that follow one another take a quicker path than single ones. Both must store and give the same.

use std::sync::Arc;

use edge_codec::{Definition, Format, Naming, Reading};
use edge_state::{
    Admission, DedupAlso, Folder, Intake, Lane, Origin, Reader, Settings, Source, Store, Upstream,
};

const ARRIVAL_NS: i64 = 1_800_000_000_000_000_000;
/// The kind has bits that no message looks at, the ids may be negative, and the times may be out of range.
const FORMAT: &str = r#"
    frame.length = { at = 0, type = "u8" }
    [[messages]]
    name = "plain"
    match = { at = KIND, type = "u8", mask = 7, equals = 0 }
    device = { at = 2, type = "i8" }
    time = { epoch = "2000-01-01T00:00:00Z", parts = { at = 3, type = "i64", unit = "s" } }
    fields.rest = { at = 12, type = "u8", count = "rest" }
    [[messages]]
    name = "lenient"
    match = { at = KIND, type = "u8", mask = 7, equals = 1 }
    device = { at = 2, type = "u8" }
    time = { if_invalid = "untimed", parts = { at = 3, type = "i64", unit = "ms" } }
    fields.last = { at = 13, type = "u8" }
    [[messages]]
    name = "counted"
    match = { at = KIND, type = "u8", mask = 7, equals = 2 }
    device = { at = 2, type = "u8" }
    time.parts = { at = 3, type = "i64", unit = "s" }
    fields.items = { at = 13, type = "u8", count = { at = 12, type = "u8" } }
    [[messages]]
    name = "distinguished"
    match = { at = KIND, type = "u8", mask = 7, equals = 3 }
    device = { at = 2, type = "u8" }
    time.parts = { at = 3, type = "i64", unit = "s" }
    fields.code = { at = 12, type = "u8" }
    dedup_also = ["code"]
    [[messages]]
    name = "answered"
    match = { at = KIND, type = "u8", mask = 7, equals = 4 }
    device = { at = 2, type = "u8" }
    time.parts = { at = 3, type = "i64", unit = "s" }
    reply = ["06"]
"#;

fn frames(seed: u64) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut frames = Vec::new();
    while frames.len() < 12_000 {
        let (size, kind) = (random.u8(13..17), random.u8(..6));
        // Some runs are longer than a chunk, and have nothing that ends the quick path.
        let is_long = random.u8(..40) == 0;
        for _ in 0..if is_long { 5000 } else { random.usize(1..20) } {
            let kind = kind | u8::from(!is_long && random.u8(..8) == 0) << 7;
            let time = match random.u8(..30) {
                0 if !is_long => i64::MAX / 1000,
                1 => 4_000_000_000,
                // In February 2262 for the first message.
                2 if !is_long => 8_271_000_000,
                _ => random.i64(0..300),
            };
            let device = random.i8(-i8::from(!is_long)..20) as u8;
            let mut frame = [&[size, kind, device][..], &time.to_be_bytes(), &[kind]].concat();
            frame.resize_with(size.into(), || random.u8(..3));
            frames.push(frame);
        }
    }
    frames
}

fn text(reading: &Reading, naming: Naming) -> String {
    let mut fields = Vec::new();
    reading.write_fields(&mut fields);
    let (device, fields) = (naming.device(reading), String::from_utf8(fields).unwrap());
    let (message, time) = (reading.message(), reading.time());
    format!("{device} {message} {time:?} {fields}")
}

/// The faults, the counts of repeats and of replies, and the readings that an upstream gets.
fn outcome(source: &Arc<Source>, runs: &[Vec<u8>]) -> (Vec<String>, (u64, usize), Vec<String>) {
    let mut settings = Settings::default();
    settings.upstreams.push(Upstream::new("cloud"));
    let path = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut store = Store::open(&Folder::unlocked(path.path()), settings, 1).unwrap();
    let mut intake = Intake::new(Origin::new(source.clone(), "a", "a".into(), 1), 0, None);
    for run in runs {
        intake.frames(run.clone().into(), ARRIVAL_NS);
    }
    let (mut faults, mut repeats, mut replies, mut readings) = (Vec::new(), 0, 0, Vec::new());
    for chunk in intake.take() {
        assert!(chunk.weight() < 193 << 10);
        faults.extend(chunk.faults().map(|fault| fault.to_string()));
        let Admission::Taken { duplicates, .. } = store.admit(&chunk).unwrap() else {
            panic!("no room")
        };
        (repeats, replies) = (repeats + duplicates, replies + chunk.replies.len());
        store.commit().unwrap();
    }
    let mut reader = Reader::new(store.delivery_state().clone(), "cloud", Lane::Readings).unwrap();
    let read = reader.read(|stored| {
        assert_eq!(stored.seq, readings.len() as u64 + 1);
        readings.push(text(&stored.reading, stored.naming()));
        true
    });
    read.unwrap();
    (faults, (repeats, replies), readings)
}

#[test]
fn a_run_of_frames_gives_what_each_frame_gives_alone() {
    // At 11 the kind lies beyond the bytes at which the quick path looks.
    for (seed, kind_at, prefix, also) in [
        (1, "1", "", None),
        (2, "1", "", None),
        (1, "1", "a-", None),
        (4, "11", "", None),
        (5, "1", "", Some(DedupAlso::Content)),
    ] {
        let format = Format::parse("test.toml", &FORMAT.replace("KIND", kind_at)).unwrap();
        let mut source = Source::new("plant", Arc::new(format));
        (source.device_prefix, source.dedup_also) = (prefix.into(), Vec::from_iter(also));
        let (source, frames) = (Arc::new(source), frames(seed));
        let together = outcome(&source, &[frames.concat()]);
        assert!(
            together == outcome(&source, &frames),
            "{seed} {kind_at} {prefix}"
        );

        let (faults, (repeats, replies), readings) = together;
        assert!(!faults.is_empty() && repeats > 0 && replies > 0 && readings.len() > 2000);
        let (definition, fallback) = (Definition::Format(source.format.clone()), "a");
        let mut each_alone = frames
            .iter()
            .flat_map(|frame| definition.readings(frame))
            .map(|reading| text(&reading, Naming { prefix, fallback }));
        for reading in readings {
            assert!(each_alone.any(|sent| sent == reading), "{reading}");
        }
    }
}

#[test]
fn a_time_far_ahead_within_a_run_is_still_known_as_such_after_a_restart() {
    let format = Format::parse("test.toml", &FORMAT.replace("KIND", "1")).unwrap();
    let source = Arc::new(Source::new("plant", Arc::new(format)));
    let frame = |ms: i64| [&[14, 1, 7][..], &ms.to_be_bytes(), &[0; 3]].concat();
    let mut intake = Intake::new(Origin::new(source, "a", "a".into(), 1), 0, None);
    intake.frames(
        [frame(5), frame(4_000_000_000_000)].concat().into(),
        ARRIVAL_NS,
    );
    let path = tempfile::tempdir_in("/dev/shm").unwrap();
    let open = || Store::open(&Folder::unlocked(path.path()), Settings::default(), 1).unwrap();
    let mut store = open();
    store.admit(&intake.take()[0]).unwrap();
    store.commit().unwrap();
    drop(store);
    let device = open().devices().rows().next().unwrap();
    assert_eq!(device.newest_plausible_ns, Some(5_000_000));
}
