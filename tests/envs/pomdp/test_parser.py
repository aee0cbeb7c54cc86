"""Reading `.POMDP` files: equivalent spellings, errors and limits."""

import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pomdp_models import RandomWriter, sample_model, to_dense_arrays, write_model

from hdpbench.core.errors import UserError
from hdpbench.envs.pomdp.loading import INSTANCE_DIRECTORY, MAX_FILE_BYTES, load_model
from hdpbench.envs.pomdp.options import PomdpOptions
from hdpbench.envs.pomdp.parser import parse_model

VALID_TEXT = """\
discount: 0.5
values: reward
states: left right
actions: stay swap
observations: 2
start: 0.25 0.75
T: stay identity
T: swap
0 1
1 0
O: * uniform
R: swap : left : * : 1 -3
"""
STRAY_TOKENS = [
    *":*-+#017٣é\0TOR",
    *["-1", "0.5", "1e999", "nan", "inf", "1_0", "0,5", "9" * 5000],
    *["start", "include", "states", "uniform", "identity", "reset"],
]
random_generators = st.integers(0, 2**32).map(np.random.default_rng)


def load_file(path, **options):
    return load_model(PomdpOptions.parse({"file": path, **options}))


@settings(max_examples=50)
@given(random_generators)
def test_every_spelling_gives_the_same_model(rng):
    expected = sample_model(rng)
    model = parse_model(write_model(rng, expected))
    probability, reward = to_dense_arrays(model)
    assert model.discount == expected.discount
    np.testing.assert_allclose(model.start, expected.start)
    np.testing.assert_allclose(probability, expected.joint)
    np.testing.assert_array_equal(reward, expected.reward * (expected.joint > 0))
    np.testing.assert_allclose(model.expected_reward, expected.expected_reward, atol=1e-12)


@settings(max_examples=120)
@given(random_generators)
def test_a_corrupt_file_gives_its_line_or_a_valid_model(rng):
    writer = RandomWriter(rng, sample_model(rng, max_count=2))
    tokens = writer.list_tokens()
    for _ in range(rng.integers(1, 3)):
        index, removed_count = rng.integers(len(tokens) + 1), writer.select_item([0, 1, 1, 2, len(tokens)])
        tokens[index : index + removed_count] = [writer.select_item(STRAY_TOKENS)] * rng.integers(2)
    text = writer.join_tokens(tokens or [""])
    try:
        model = parse_model(text)
    except UserError as error:
        match = re.fullmatch(r"line (\d+): .{10,250}", str(error))
        assert match and 1 <= int(match[1]) <= text.count("\n") + 1, str(error)
    else:
        probability, reward = to_dense_arrays(model)
        np.testing.assert_allclose([model.start.sum(), *probability.sum(axis=(2, 3)).flat], 1)
        assert probability.min() >= 0 and np.isfinite(reward).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (VALID_TEXT, "# nothing", "line 1: the file is empty"),
        ("0.5", "1.5", "line 1: expected a discount from 0 to 1, found '1.5'"),
        ("0.5", "0,5", "line 1: expected a discount, found '0,5'; separate values with spaces"),
        ("discount:", "discount", "line 1: expected ':' after 'discount', found '0.5'"),
        ("reward", "gain", "line 2: expected 'reward' or 'cost', found 'gain'"),
        ("left right", "left left", "line 3: duplicate state name 'left'"),
        ("left right", "0", "line 3: there must be at least one state"),
        ("left right", "0 1", "line 3: expected a keyword after the state count 0, found '1'"),
        ("actions", "actons", "line 4: unknown keyword 'actons'; did you mean 'actions'?"),
        ("observations: 2", "", "line 7: the header lacks 'observations:'"),
        ("start:", "discount: 1 start:", "line 6: 'discount:' is already given on line 1"),
        ("0.75", "0.5", "line 6: the start probabilities sum to 0.75, not 1"),
        ("start: 0.25 0.75", "start exclude: 0 right", "line 6: 'start exclude:' leaves no start state"),
        ("T: stay", "T: stey", "line 7: unknown action 'stey'; did you mean 'stay'?"),
        ("T: stay identity", "", "line 12: the file ends without probabilities for 'T: stay : left'"),
        ("1 0\n", "0.9 0\n", "line 10: the probabilities of 'T: swap : right' sum to 0.9, not 1"),
        ("1 0\n", "1\n", "line 10: too few values: the T entry on line 8 needs 4, and has 3"),
        ("1 0\n", "1 0 0\n", "line 10: unexpected number '0': too many values"),
        ("0 1\n", "-1 2\n", "line 9: expected a probability from 0 to 1, found '-1'"),
        (": 1 -3", ": 2 -3", "line 12: observation index 2 is outside the range 0 to 1"),
        (": 1 -3", ": 1 : -3", "line 12: too many ':' in this entry"),
        ("-3", "", "line 12: expected a reward, found the end of the file"),
        ("-3", "−3", "line 12: expected a reward, found '−3', which has the non-ASCII character U+2212"),
        ("-3", "1e16", "line 12: '1e16' exceeds the limit"),
        (": left : * : 1", "", "line 12: an R entry needs at least an action and a state"),
    ],
)
def test_an_error_has_its_line_and_cause(old, new, message):
    with pytest.raises(UserError, match=f"^{re.escape(message)}"):
        parse_model(VALID_TEXT.replace(old, new, 1))


def test_rounded_rows_are_normalised():
    model = parse_model(VALID_TEXT.replace("0 1\n", "0.33333 0.66666\n"))
    np.testing.assert_allclose(to_dense_arrays(model)[0][1, 0].sum(axis=1), [1 / 3, 2 / 3], rtol=1e-14)


@pytest.mark.parametrize(
    ("counts", "entries", "message"),
    [
        ((10**30, 1, 1), "", "line 1: the state count exceeds the limit of 50,000"),
        ((50_000, 1000, 1), "", "line 1: states × actions × observations exceeds"),
        ((50_000, 10, 2), "T: * uniform", "the T entries exceed the limit of 4,000,000"),
        ((200, 1, 200), "T: * uniform O: * uniform", "8,000,000 combinations"),
    ],
)
def test_a_huge_model_is_refused_before_it_is_allocated(counts, entries, message):
    header = "discount: 0.9 values: cost states: {} actions: {} observations: {} ".format(*counts)
    tracemalloc.start()
    with pytest.raises(UserError, match=message):
        parse_model(header + entries)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6


def test_wildcard_rewards_need_no_dense_table():
    header = "discount: 0.9 values: cost states: 20000 actions: 2 observations: 3\n"
    model = parse_model(header + "T: * identity O: * uniform R: * : * : * : * 1 R: 1 : * : 7 : 2 4")
    assert model.expected_reward.sum() == pytest.approx(-40_001)
    assert model.expected_reward[1, 7] == pytest.approx(-2)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"# Größe\n{text}".encode("cp1252"),
        lambda text: text.upper().replace(" ", "\xa0").rstrip().encode(),
    ],
    ids=["bom", "crlf", "cr", "cp1252-comment", "upper-case"],
)
def test_files_load_as_editors_save_them(tmp_path, encode):
    original, variant = INSTANCE_DIRECTORY / "machine-repair.POMDP", tmp_path / "variant.pomdp"
    variant.write_bytes(encode(original.read_text()))
    np.testing.assert_array_equal(to_dense_arrays(load_file(variant)), to_dense_arrays(load_file(original)))


def test_unreadable_files_are_named(tmp_path):
    path = tmp_path / "model.POMDP"
    with pytest.raises(UserError, match=r"there is no file .*model\.POMDP"):
        load_file(path)
    path.write_text(VALID_TEXT, encoding="utf-16")
    with pytest.raises(UserError, match=r"model\.POMDP: line 1: .* must be UTF-8"):
        load_file(path)
    with path.open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="exceeds the limit of 32 MiB"):
        load_file(path)


def test_the_public_files_load(shared):
    rows = re.findall(
        r"^\| ([\w, -]+) \| [GWLZ] \| ([\d, ;]+) \|", (shared / "pomdp/SOURCES.md").read_text(), re.M
    )
    expected = {
        name: [int(count) for count in counts.split(",")]
        for names, sizes in rows
        for name, counts in zip(names.split(", "), sizes.split(";"), strict=True)
    }
    models = {path.stem: load_file(path) for path in shared.glob("pomdp/*.POMDP")}
    actual = {
        name: [len(m.start), m.action_count, m.outcomes.observation_count] for name, m in models.items()
    }
    assert actual == expected and len(actual) == 13
