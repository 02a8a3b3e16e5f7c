import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import rnn
from torch.testing import assert_close

import ragged
import strategies
from ragged import RaggedTensor
from strategies import build

pytestmark = pytest.mark.filterwarnings("ignore:.*(prototype stage|beta state)")

nested = pytest.mark.real_gpu("nested tensors cannot be pretended")


def shares(first, second):
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


@given(strategies.rows, st.integers(1, 4), st.booleans(), st.sampled_from(["left", "right"]))
def test_padding_and_back(device, rows, multiple_of, batch_first, side):
    tensor, size = build(rows, 2, device), math.ceil(max(map(len, rows), default=0) / multiple_of) * multiple_of
    padded, mask = tensor.to_padded(9, multiple_of, batch_first, side), tensor.to_mask(multiple_of, batch_first, side)
    expected = [row + [9] * (size - len(row)) if side == "right" else [9] * (size - len(row)) + row for row in rows]
    assert (padded if batch_first else padded.t()).tolist() == expected
    assert torch.equal(mask, padded != 9)
    for option in ({"lengths": list(map(len, rows))}, {"mask": mask.long()}, {"padding_mask": ~mask}):
        assert ragged.from_padded(padded, **option, batch_first=batch_first, side=side).tolist() == rows


@given(strategies.rows, st.booleans())
def test_k2s_padding(device, rows, pad_left):
    tensor, size = build(rows, 2, device), max(map(len, rows), default=0)
    for mode in ("constant", "replicate"):
        fills = [[row[0 if pad_left else -1] if row and mode == "replicate" else 9] * (size - len(row)) for row in rows]
        expected = [fill + row if pad_left else row + fill for row, fill in zip(rows, fills)]
        assert tensor.pad(mode, 9, pad_left).tolist() == expected


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("multiple_of", [4, (1, 4, 4)])
def test_images_are_padded_in_height_and_width(device, side, multiple_of):
    images = [torch.rand(3, *size, device=device) for size in ((5, 2), (1, 3), (2, 4))]
    tensor = ragged.from_tensors(images)
    amounts = [(4 - image.shape[2], 0, 8 - image.shape[1], 0) for image in images]
    amounts = amounts if side == "left" else [(0, width, 0, height) for width, _, height, _ in amounts]
    padded = tensor.to_padded(-1, multiple_of, side=side)
    assert_close(padded, torch.stack([torch.nn.functional.pad(*pair, value=-1) for pair in zip(images, amounts)]))
    assert_close(ragged.from_padded(padded, [image.shape for image in images], side=side).unbind(), images)
    assert_close(ragged.from_padded(padded, mask=tensor.to_mask(multiple_of, side=side)[:, :1]).unbind(), images)


def test_layouts_that_need_no_copy_make_none(device):
    dense = torch.rand(3, 2, 4, device=device)
    tensor = ragged.from_padded(dense, [2, 2, 2])
    assert shares(tensor.values, dense)
    assert shares(tensor.to_padded(), dense)
    assert shares(ragged.from_nested(tensor.to_nested()).values, dense)
    assert shares(
        ragged.from_sparse_csr(tensor.to_sparse_csr(torch.tensor([0, 1] * 3, device=device)))[0].values, dense
    )


@given(strategies.rows)
def test_packing_is_torchs_and_like_restores_empty_rows(device, rows):
    tensor, nonempty = build(rows, 2, device), [row for row in rows if row]
    packed = tensor.to_packed()
    assert ragged.from_packed(packed, like=tensor).tolist() == rows
    assert ragged.from_packed(packed).tolist() == nonempty
    if nonempty:
        assert [row.tolist() for row in rnn.unpack_sequence(packed)] == nonempty
        theirs = rnn.pack_sequence([torch.tensor(row, device=device) for row in nonempty], enforce_sorted=False)
        assert ragged.from_packed(theirs, like=tensor).tolist() == rows


@nested
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@given(strategies.rows)
def test_nested_tensors(device, layout, rows):
    nested = build(rows, 2, device, torch.float32).to_nested(layout)
    assert not rows or [row.tolist() for row in nested.unbind()] == rows
    assert ragged.from_nested(nested).tolist() == rows


@nested
def test_nested_tensors_with_gaps_or_varying_in_another_dimension(device):
    dense = torch.rand(2, 4, 3, device=device)
    starts, lengths = (torch.tensor(each, device=device) for each in ([1, 0], [2, 3]))
    nested = torch.nested.narrow(dense, 1, starts, lengths, layout=torch.jagged)
    assert_close(ragged.from_nested(nested).unbind(), [dense[0, 1:3], dense[1, :3]])
    turned = ragged.from_nested(nested.contiguous().transpose(1, 2))
    assert_close(list(turned.to_nested().unbind()), [dense[0, 1:3].t(), dense[1, :3].t()])


@given(st.lists(st.dictionaries(st.integers(0, 5), st.integers(1, 9), max_size=4), max_size=4))
def test_sparse_matrices(device, rows):
    values, columns = (build([list(part(row)) for row in rows], 2, device) for part in (dict.values, dict.keys))
    matrix = values.to_sparse_csr(columns, num_columns=6)
    assert matrix.to_dense().tolist() == [[row.get(column, 0) for column in range(6)] for row in rows]
    values, columns = ragged.from_sparse_csr(matrix)
    assert [dict(zip(*pair)) for pair in zip(columns.tolist(), values.tolist())] == rows


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda t: ragged.from_padded(
            t.to_padded(math.nan, 4, False, "left") * 2, t.row_lengths(), batch_first=False, side="left"
        ),
        lambda t: t.with_values(t.pad("replicate", 0).flatten(0, 1)[:5]),
        lambda t: ragged.from_packed(t.to_packed(), like=t),
        pytest.param(lambda t: ragged.from_nested(t.to_nested() * 2), marks=nested),
        pytest.param(lambda t: ragged.from_nested(t.to_nested(torch.strided) * 2), marks=nested),
        lambda t: ragged.from_sparse_csr(
            t[..., 0].to_sparse_csr(t.row_ids() * 0 + t.row_ids().new_tensor([1, 0, 0, 2, 1]))
        )[0],
    ],
)
def test_gradcheck(device, round_trip):
    values = torch.rand(5, 2, dtype=torch.float64, device=device, requires_grad=True)
    function = lambda x: round_trip(ragged.from_row_lengths(x, [2, 0, 3])).values  # noqa: E731
    assert torch.autograd.gradcheck(function, values, nondet_tol=1e-12, check_undefined_grad=False)


@pytest.fixture(params=["arrow", "awkward"], scope="module")
def columnar(request):
    """A library's constructor, and our conversions to and from it."""
    library = pytest.importorskip("pyarrow" if request.param == "arrow" else "awkward")
    create = library.array if request.param == "arrow" else library.Array
    return create, getattr(RaggedTensor, f"to_{request.param}"), getattr(ragged, f"from_{request.param}")


@given(strategies.deep)
def test_arrow_and_awkward(device, columnar, example):
    (create, export, restore), (lists, depth) = columnar, example
    array = export(build(lists, depth, device))
    assert array.tolist() == lists
    assert restore(array[1:]).tolist() == lists[1:]
    assert not lists or restore(create(lists)).tolist() == lists


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.int32])
def test_arrow_and_awkward_keep_dense_dimensions_and_memory(columnar, dtype):
    create, export, restore = columnar
    tensor = ragged.from_row_lengths(torch.arange(18).view(3, 2, 3).to(dtype), [0, 3])
    twin = restore(export(tensor))
    assert_close(twin.values, tensor.values)
    assert dtype is torch.bool or twin.values.data_ptr() == tensor.values.data_ptr()  # Arrow packs bools into bits.
    with pytest.raises(ValueError, match=r"entry 2 of axis 1 is (null|None)"):
        restore(create([[1], [2, None]]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda t: ragged.from_padded(t.to_padded(), [2, 3, 1]), r"lengths\[1\] is 3"),
        (lambda t: ragged.from_padded(t.to_padded(), t.to_mask()), "mask="),
        (lambda t: ragged.from_padded(t.to_padded()), "exactly one"),
        (lambda t: ragged.from_padded(t.to_padded(), mask=t.to_mask().t()), "does not fit"),
        (lambda t: ragged.from_padded(t.to_padded(), mask=t.to_padded()), "only 0 and 1"),
        (lambda t: t.to_padded(0.5), "0.5 cannot be stored"),
        (lambda t: t.to_padded(multiple_of=0), "multiple_of"),
        (lambda t: t.to_padded(side="top"), "side"),
        (
            lambda t: ragged.from_packed(t.to_packed(), like=t[::-1]),
            "size 1 on axis 1, but the packed sequence has size 2",
        ),
        (lambda t: t.to_sparse_csr(t * 0), r"col_indices\[1\] is 0, which row 0 has already"),
        (lambda t: t.to_sparse_csr(t, num_columns=3), r"col_indices\[2\] is 3"),
    ],
)
def test_bad_input_names_its_cause(device, call, cause):
    with pytest.raises((ValueError, IndexError, TypeError), match=cause):
        call(RaggedTensor([[1, 2], [], [3]], device=device))


@given(st.lists(st.lists(st.lists(strategies.numbers, min_size=1, max_size=3), max_size=3), max_size=3))
def test_a_mask_restores_three_axes(device, lists):
    tensor = build(lists, 3, device)
    assert ragged.from_padded(tensor.to_padded(side="left"), mask=tensor.to_mask(side="left")).tolist() == lists


def test_a_tuple_of_multiples_pads_images_alike_whichever_dimensions_vary(device):
    for sizes in ([(3, 5, 5)], [(3, 5, 5), (3, 6, 5)], [(3, 5, 5), (3, 6, 4)]):
        images = ragged.collate([torch.ones(size, device=device) for size in sizes])
        assert images.to_padded(0, (1, 8, 8)).shape == images.to_mask((1, 8, 8)).shape == (len(sizes), 3, 8, 8)
        images = ragged.collate([torch.ones(size, device=device) for size in sizes], ragged_dims=3).map(torch.neg)
        assert images[:, :, :4].to_padded(multiple_of=8).shape == (len(sizes), 3, 8, 8)


@nested
def test_nested_tensors_of_one_shape_combine_even_in_inference_mode(device):
    tensor = ragged.from_row_lengths(torch.ones(3, 2, device=device), [2, 0, 1])
    assert ragged.from_nested(tensor.to_nested() + (2 * tensor).to_nested()) == 3 * tensor
    with torch.inference_mode():
        assert ragged.from_nested(tensor.to_nested()) == ragged.from_nested(tensor.clone().to_nested()) == tensor


def test_dictionary_encoded_arrow_values_are_decoded():
    arrow = pytest.importorskip("pyarrow")
    array = arrow.ListArray.from_arrays([0, 2, 3], arrow.array([10, 20, 10], arrow.int32()).dictionary_encode())
    assert ragged.from_arrow(array).tolist() == [[10, 20], [10]]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_padding_to_a_fixed_length_never_cuts_a_row(device, requires_grad):
    rows = ragged.RaggedTensor([[1.0, 2.0], [], [3.0]], device=device).requires_grad_(requires_grad)
    assert rows.to_padded(9, length=3).tolist() == [[1, 2, 9], [9, 9, 9], [3, 9, 9]]
    assert rows.to_mask(side="left", length=3).int().tolist() == [[0, 1, 1], [0, 0, 0], [0, 0, 1]]
    deep = ragged.from_row_lengths(rows, [1, 2])
    assert [deep.to_padded(length=each).shape for each in (4, (None, 5), (3, 2))] == [(2, 4, 2), (2, 2, 5), (2, 3, 2)]
    with pytest.raises(ValueError, match=r"row 0 has size 2 on axis 1; to cut the rows, pad x\[:, :1\]"):
        rows.to_padded(length=1)
    with pytest.raises(ValueError, match="a multiple of 2"):
        rows.to_padded(multiple_of=2, length=3)
