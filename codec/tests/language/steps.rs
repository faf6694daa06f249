//! The steps of a `read` list that find their way through a frame.

use edge_codec::Fault;
use serde_json::json;

use crate::capture::{bytes, decode_datagram, format, read, steps_format};

#[test]
fn a_field_follows_a_variable_one_and_a_name_with_an_underscore_is_no_field() {
    let steps = "{ name = '_size', type = 'u8' }, { name = 'a', type = 'text', size = '_size' },
        { name = 'b', type = 'text', until = ';' }, { name = 'c', type = 'i16' }";
    read(steps, b"\x02hiyou;\xFF\xFE").has_fields(json!([{"a": "hi", "b": "you", "c": -2}]));
    read(steps, b"\x09hi").is_refused(Fault::Short, "`a` lies beyond the end");
}

#[test]
fn at_and_skip_move_and_an_optional_value_may_be_missing() {
    let steps = "{ name = 'last', at = -1, type = 'u8' }, { at = 1 }, { skip = 1 }, { name = 'third', type = 'u8' },
        { name = 'left', value = 'remaining' }, { name = 'more', type = 'u16', optional = true }";
    read(steps, [1, 2, 3, 4]).has_fields(json!([{"last": 4, "third": 3, "left": 1}]));
    read("{ skip = 2 }", [1]).is_refused(Fault::Short, "`skip`");
    read("{ skip = -1 }", [1]).is_refused(Fault::Short, "negative");
}

#[test]
fn a_part_has_its_own_offsets_and_what_it_leaves_is_skipped() {
    let steps = "{ at = 1, size = 3, read = [{ name = 'a', at = 1, type = 'u8' }] }, { name = 'b', type = 'u8' }";
    read(steps, [1, 2, 3, 4, 5]).has_fields(json!([{"a": 3, "b": 5}]));
    read(
        "{ size = 1, read = [{ name = 'a', type = 'u16' }] }",
        [1, 2],
    )
    .is_refused(Fault::Short, "`a`");
}

#[test]
fn a_flag_switches_parts_on() {
    let steps = "{ name = '_flags', type = 'u8' }, { if = '_flags & 1', name = 'a', type = 'u8' },
        { if = '_flags & 2', read = [{ name = 'b', type = 'u8' }, { name = 'c', type = 'u8' }] }";
    read(steps, [3, 7, 8, 9]).has_fields(json!([{"a": 7, "b": 8, "c": 9}]));
    read(steps, [2, 7, 8]).has_fields(json!([{"b": 7, "c": 8}]));
}

#[test]
fn groups_repeat_by_a_count_or_to_the_end_and_arrays_too() {
    let steps = "{ name = '_n', type = 'u8' }, { repeat = '_n', index = '_i', read = [{ name = 'v{_i}', type = 'u8' }] },
        { name = 'pair', type = 'i8', count = 2 }, { name = 'rest', type = 'u16', count = 'rest' }";
    read(steps, bytes("02 0708 FF01 0001 0002 09"))
        .has_fields(json!([{"v0": 7, "v1": 8, "pair": [-1, 1], "rest": [1, 2]}]));
    read(steps, bytes("03 0708")).is_refused(Fault::Short, "beyond the end");
    read(
        "{ repeat = 'rest', size = 2, index = '_i', read = [{ name = 'v{_i}', type = 'u8' }] }",
        [1, 2, 3, 4, 5],
    )
    .has_fields(json!([{"v0": 1, "v1": 3}]));
}

#[test]
fn unknown_tags_are_skipped_or_named_by_their_id_and_the_last_of_a_name_wins() {
    let tlv = |otherwise| {
        format!("{{ repeat = 'rest', read = [{{ name = '_tag', type = 'u8' }}, {{ name = '_size', type = 'u8' }},
        {{ size = '_size', read = [{{ switch = '_tag', cases = {{ '1, 0x02' = [{{ name = 'level', type = 'uint' }}] }}{otherwise} }}] }}] }}")
    };
    let items = bytes("010105 0902ABCD 02020100");
    read(&tlv(", otherwise = []"), &items).has_fields(json!([{"level": 256}]));
    let named = read(
        &tlv(", otherwise = [{ name = 'tag_{_tag}', type = 'hex' }]"),
        &items,
    );
    named.has_fields(json!([{"level": 256, "tag_9": "abcd"}]));
    assert_eq!(named.readings[0].matches("level").count(), 1);
    read(&tlv(""), &items).is_refused(
        Fault::Value,
        "`_tag` is 9 (0x09), for which there is no case",
    );
}

#[test]
fn a_group_is_written_out_where_it_is_used_and_takes_a_name() {
    let format = steps_format(
        "{ use = 'tenths', name = 'a' }, { use = 'tenths', name = 'b' }",
        "[groups]\ntenths = [{ type = 'u8', scale = 0.1 }]",
    );
    decode_datagram(&format, &[3, 25]).has_fields(json!([{"a": 0.3, "b": 2.5}]));
    assert!(format.has_field("b") && !format.has_field("c"));
}

#[test]
fn samples_vary_in_size_and_inherit_from_the_frame_but_not_from_one_another() {
    let steps = "{ name = 'unit', type = 'u8' }, { device = 'unit' }, { samples = 'rest', read = [
        { name = '_kind', type = 'u8' }, { if = '_kind', name = 'a', type = 'u8' }, { name = 'copy', value = 'a' },
        { if = '_kind == 2', device = 'a' }] }";
    let decoded = read(steps, bytes("07 0209 00 0105"));
    decoded.has_fields(json!([{"unit": 7, "a": 9, "copy": 9}, {"unit": 7, "copy": null}, {"unit": 7, "a": 5, "copy": 5}]));
    assert_eq!(decoded.column("/device"), json!(["9", "7", "7"]));
    read(steps, bytes("07")).has_fields(json!([]));
    read(steps, bytes("07 0105 01")).is_refused(Fault::Short, "`a`");
    read(
        "{ samples = 1, read = [{ skip = 1 }] }, { name = 'late', type = 'u8' }",
        [1, 2],
    )
    .is_refused(Fault::Value, "comes after the samples");
}

#[test]
fn match_passes_a_frame_on_and_require_rejects_it() {
    let format = format(
        "frame.end = 'message'
        [[messages]]
        name = 'a'
        read = [{ name = 'x', type = 'u8' }, { match = 'x < 5' }, { require = 'x != 0' }]
        [[messages]]
        name = 'b'
        read = [{ name = 'y', type = 'u8' }, { match = 'y < 9' }]",
    );
    decode_datagram(&format, &[1]).has_fields(json!([{"x": 1}]));
    decode_datagram(&format, &[5]).has_fields(json!([{"y": 5}]));
    assert_eq!(
        decode_datagram(&format, &[9]).has_fields(json!([])).ignored,
        1
    );
    decode_datagram(&format, &[0]).is_refused(Fault::Value, "requires x != 0");
}

#[test]
fn expressions_bind_as_they_seem_to_and_give_null_for_what_cannot_be() {
    #[rustfmt::skip]
    let cases = [
        ("1 + _a * 2", json!(13)), ("(1 + _a) * -2", json!(-14)), ("_a - 2 - 1", json!(3)), ("_a / 4", json!(1.5)),
        ("_a % 4", json!(2)), ("_a & 4 == 4", json!(true)), ("1 << _a >> 2 | 0x01 ^ 3", json!(18)),
        ("_a >= 6 && _a <= 6 && !(_a > 6)", json!(true)), ("0 || _a", json!(6)), ("_a < 6 ? 1 : _a ? 2 : 3", json!(2)),
        ("'n' + _a", json!("n6")), ("'a' < 'b'", json!(true)), ("null == null", json!(true)), ("_a != null", json!(true)),
        ("_a / 0", json!(null)), ("_a % 0", json!(null)), ("null + 1", json!(null)), ("_a << 126", json!(null)),
    ];
    for (expression, expected) in cases {
        read(
            &format!("{{ name = '_a', type = 'u8' }}, {{ name = 'v', value = \"{expression}\" }}"),
            [6],
        )
        .has_fields(json!([{"v": expected}]));
    }
    read("{ name = 'v', value = 3, scale = 0.1, add = 1 }", [0]).has_fields(json!([{"v": 1.3}]));
}

#[test]
fn pad_to_puts_back_the_zeros_that_a_sender_leaves_out() {
    let steps = "{ name = '_size', type = 'u8' },
        { size = '_size', pad_to = 6, read = [{ name = 'a', type = 'u32', byte_order = 'little' }, { name = 'b', type = 'i16' }] },
        { name = 'after', type = 'u8' }";
    read(steps, [2, 1, 2, 9]).has_fields(json!([{"a": 513, "b": 0, "after": 9}]));
    read(steps, [7, 1, 0, 0, 0, 0, 5, 8, 9]).has_fields(json!([{"a": 1, "b": 5, "after": 9}]));
}

#[test]
fn several_numbers_and_a_loggers_words_mean_no_value() {
    let binary = "{ name = 'a', type = 'u16', count = 3, null = [0, 32767] }";
    read(binary, bytes("0000 7FFF 0001")).has_fields(json!([{"a": [null, null, 1]}]));
    let cells =
        "{ split = ',', read = [{ name = 'a', type = 'decimal', count = 2, null = [-7999, 7999] },
        { name = 'b', type = 'integer' }, { name = 'c', type = 'bool' }] }";
    read(cells, b"-7999.0,7999,NAN,-1")
        .has_fields(json!([{"a": [null, null], "b": null, "c": true}]));
    read(cells, b"1,2,3,maybe").is_refused(Fault::Value, "none of 1, -1, true");
}

#[test]
fn a_day_ends_at_24_00_00_and_no_later() {
    let steps = "{ name = '_time', type = 'text' }, { time = { text = '_time' } }";
    assert!(read(steps, b"2026-02-28 24:00:00").readings[0].contains("2026-03-01T00:00:00Z"));
    read(steps, b"2026-02-28 24:00:01").is_refused(Fault::Time, "24:00:01");
}

#[test]
fn pairs_of_id_and_value_give_the_same_on_the_short_way_as_on_the_long() {
    let steps = |condition: &str| {
        format!(
            "{{ name = '_width', type = 'u8' }}, {{ name = '_n', type = 'u8' }},
            {{ repeat = '_n', read = [{{ {condition} name = '_id', type = 'uint', size = '_width' }},
                {{ name = 'io_{{_id}}', type = 'u16' }}] }},
            {{ name = 'last', value = '_id' }}, {{ name = 'left', value = 'remaining' }}"
        )
    };
    let (short, long) = (steps(""), steps("if = 'true',"));
    read(&short, bytes("01 03 07 0001 08 0102 07 0003 FF"))
        .has_fields(json!([{"io_8": 258, "io_7": 3, "last": 7, "left": 1}]));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut frame = vec![random.u8(..10), random.u8(..6)];
        frame.extend((0..random.usize(..40)).map(|_| random.u8(..3)));
        let [short, long] = [&short, &long].map(|steps| read(steps, &frame));
        assert_eq!(
            (short.readings, short.details),
            (long.readings, long.details),
            "{frame:?}"
        );
    }
}
