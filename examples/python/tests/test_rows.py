"""Copies by index."""

import numpy as np
import pytest
from tensors import BF16, DeviceMemory, assert_same, pattern

import cuferry

PICKED = [7, 0, 19, 3]
INDICES = {
    "list": lambda: PICKED,
    **{name: lambda name=name: np.array(PICKED, name) for name in ("i4", "u4", "i8", "u8")},
    "device": lambda: DeviceMemory(np.array(PICKED)).tensor(),
}


@pytest.mark.parametrize("indices", INDICES.values(), ids=INDICES)
def test_rows_are_gathered_and_scattered(src_memory, dst_memory, indices):
    table, batch = src_memory(pattern((20, 3, 5), BF16, 1)), dst_memory(pattern((4, 3, 5), BF16, 2))
    cuferry.copy(cuferry.rows(table.tensor(), indices()), batch.tensor())
    assert_same(batch.read(), table.initial[PICKED])

    expected = table.initial.copy()
    expected[PICKED] = table.initial[PICKED[1:] + PICKED[:1]]
    cuferry.copy(
        cuferry.rows(batch.tensor(), (1, 2, 3, 0)), cuferry.rows(table.tensor(), indices())
    )
    assert_same(table.read(), expected)


def test_padded_rows_keep_their_padding(src_memory, dst_memory):
    src, dst = src_memory(pattern((4, 9), seed=1)), dst_memory(pattern((20, 8), seed=2))
    cuferry.copy(
        src.tensor(lambda a: a[:, :5]), cuferry.rows(dst.tensor(lambda a: a[:, 3:]), PICKED)
    )
    expected = dst.initial.copy()
    expected[PICKED, 3:] = src.initial[:, :5]
    assert_same(dst.read(), expected)


def test_rows_may_move_within_one_table(dst_memory):
    table = dst_memory(pattern((6,)))
    cuferry.copy(cuferry.rows(table.tensor(), [0, 0]), cuferry.rows(table.tensor(), range(4, 6)))
    assert_same(table.read(), table.initial[[0, 1, 2, 3, 0, 0]])


def test_a_batch_mixes_rows_and_whole_tensors(stream):
    table, dst = pattern((20, 6)), DeviceMemory(pattern((5, 6), seed=1))
    pairs = [
        (cuferry.rows(table, PICKED), dst.array(stream, lambda a: a[:4])),
        (cuferry.rows(table, []), dst.array(stream, lambda a: a[:0])),
        (table[9], dst.array(stream, lambda a: a[4])),
    ]
    cuferry.copy_batch_async(pairs).wait()
    assert_same(dst.read(), table[[*PICKED, 9]])


TABLE = pattern((20, 6))


@pytest.mark.parametrize(
    ("table", "indices", "error", "message"),
    [
        (TABLE, [0, 20], IndexError, "source 1 hold 20 at position 1, but the table has 20 rows"),
        (TABLE, np.array([-1, 0], "i4"), IndexError, "source 1 hold -1 at position 0"),
        (TABLE[:0], [0, 0], IndexError, "the table has 0 rows"),
        (TABLE, [0.0, 1.0], TypeError, "the indices of source 1 have dtype float64"),
        (TABLE, [True, False], TypeError, "have dtype bool"),
        (TABLE, [[0, 1]], ValueError, "must have one axis"),
        (TABLE, np.arange(4)[::2], ValueError, "be contiguous"),
        (TABLE, [0, 1, 2], ValueError, r"source 1 has shape \(3, 6\)"),
        (TABLE[:, ::-1], [0, 1], ValueError, "needs rows that are contiguous"),
        (TABLE[::-1], [0, 1], ValueError, "in ascending order"),
        (TABLE[0, 0, ...], [0, 1], ValueError, "has no axis"),
    ],
)
def test_bad_rows_are_named_before_anything_is_written(dst_memory, table, indices, error, message):
    first, second = dst_memory(pattern((6,), seed=1)), dst_memory(pattern((2, 6), seed=2))
    with pytest.raises(error, match=message):
        cuferry.copy_batch(
            [(TABLE[0], first.tensor()), (cuferry.rows(table, indices), second.tensor())]
        )
    assert_same(first.read(), first.initial)
    assert_same(second.read(), second.initial)


def test_a_destination_may_not_hold_the_indices():
    indices = np.array([1, 0])
    with pytest.raises(ValueError, match="overlap in memory"):
        cuferry.copy(cuferry.rows(np.arange(2), indices), indices)
