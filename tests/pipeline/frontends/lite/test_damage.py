"""Files that are cut, corrupt, or of a kind that cannot be run."""

import random
import struct

import flatbuffers
import numpy as np
import pytest

from tensortap import Profiler, UserError
from tensortap.pipeline.frontends.lite.file import read_nb
from tensortap.pipeline.ir.sources import read_whole
from tests.pipeline.frontends.lite.network import FEEDS
from tests.support.mutations import mutations

HEADER = struct.Struct("<H16sQ")


@pytest.fixture
def content(optimised):
    return (optimised / "arm_fp16.nb").read_bytes()


def saved(folder, content):
    (folder / "model.nb").write_bytes(content)
    return folder / "model.nb"


def table(builder, offsets, numbers=None):
    builder.StartObject(5)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in (numbers or {}).items():
        builder.PrependInt32Slot(slot, number, 0)
    return builder.EndObject()


def vector(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def root_of(builder, tables):
    builder.Finish(table(builder, {0: vector(builder, tables)}))
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"conv2d/def/4/5/1", b"conv2d/def/4/2/1", "computes in int8"),
        (b"conv2d/def/4/5/1", b"conv2d/def/9/1/1", "ARM, OpenCL and x86"),
        (b"conv2d/def/4/5/1", b"conv2d/def/4/5_1", "has no kernel"),
        (b"fp32_to_fp16", b"fp32_to_int8", "its kernel is 'fp32_to_int8'"),
        (b"leaky_relu\0", b"other_relu\0", "act_type is 'other_relu'"),
        (b"concat\0", b"cancan\0", "'cancan', first in layer"),
    ],
)
def test_what_cannot_be_run_is_named(cli, tmp_path, content, old, new, words):
    cli("profile", saved(tmp_path, content.replace(old, new))).assert_refused("model.nb", words)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"", "truncated"),
        (bytes(64), "before release 2.7"),
        (b"Notebook[{Cell[CellGroupData[{", "not a Paddle-Lite model"),
        (HEADER.pack(2, b"", 1 << 62), "over the limit"),
    ],
)
def test_other_files_are_refused(cli, tmp_path, start, words):
    cli("profile", saved(tmp_path, start)).assert_refused("model.nb", words)


def test_a_file_that_is_cut_anywhere_or_too_long_is_refused(tmp_path, content):
    for end in (*random.Random(0).sample(range(len(content)), 40), len(content) - 1):
        with pytest.raises(UserError, match="truncated"):
            Profiler(saved(tmp_path, content[:end]))
    with pytest.raises(UserError, match="damaged"):
        Profiler(saved(tmp_path, content + b"\0"))


def test_tables_that_share_their_data_cannot_unfold_without_end(tmp_path):
    builder, many = flatbuffers.Builder(), 1000
    port = table(builder, {1: vector(builder, [builder.CreateString("x")] * many)})
    op = table(builder, {1: vector(builder, [port] * many)})
    program = root_of(builder, [table(builder, {3: vector(builder, [op] * many)})])
    with pytest.raises(UserError, match="damaged"):
        Profiler(saved(tmp_path, HEADER.pack(2, b"", len(program)) + program))


def test_format_1_has_all_its_weights_in_one_flatbuffer(tmp_path, content):
    _, weights = read_nb(saved(tmp_path, content))
    expected = Profiler(tmp_path).run(FEEDS).tensor("elementwise_add_48/precision_trans")
    builder, records = flatbuffers.Builder(), []
    for name, source in weights.items():
        dims = builder.CreateNumpyVector(np.array(source.type.shape, np.int64))
        data = builder.CreateByteVector(read_whole(source).tobytes())
        tensor = table(builder, {2: dims, 4: data}, {3: 5})
        records.append(table(builder, {1: builder.CreateString(name), 3: tensor}))
    program = content[2 : HEADER.size + HEADER.unpack_from(content)[2]]
    run = Profiler(saved(tmp_path, b"\1\0" + program + root_of(builder, records))).run(FEEDS)
    np.testing.assert_array_equal(run.tensor("elementwise_add_48/precision_trans"), expected)


def flipped(content, count):
    """Unlike most mutations, these leave every offset where it was."""
    draw = random.Random(0)
    for _ in range(count):
        damaged = bytearray(content)
        for _ in range(draw.randint(1, 3)):
            damaged[draw.randrange(len(damaged))] = draw.choice([0, 1, 2, 4, 127, 255])
        yield damaged


@pytest.mark.parametrize(
    ("name", "damage"), [("arm_fp16", mutations), ("arm_int16", flipped), ("opencl", flipped)]
)
def test_damaged_files_give_a_result_or_a_message(optimised, tmp_path, name, damage):
    refused = 0
    for damaged in damage((optimised / f"{name}.nb").read_bytes(), 60):
        try:
            Profiler(saved(tmp_path, damaged)).run(FEEDS)
        except UserError:
            refused += 1
    assert 0 < refused < 60
