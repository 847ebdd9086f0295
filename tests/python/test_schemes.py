"""Scheme objects, presets and catalogs."""

import pickle

import pytest

import qloom
from qloom import Scheme


def test_spelling_does_not_matter():
    scheme = Scheme("bits=4,block=32,signed=false")
    for same in (
        Scheme(" SIGNED=false, block=32, bits=4"),
        Scheme("bits=8", bits=4, block=32, signed=False),
        Scheme(scheme.text),
        pickle.loads(pickle.dumps(scheme)),
    ):
        assert (same, hash(same), same.bits) == (scheme, hash(scheme), 4)
    assert Scheme(scheme, block=16) != scheme


def test_presets_round_trip_through_text_that_does_not_name_them():
    assert "ggml.q4_0" in qloom.presets()
    for name in qloom.presets():
        text = str(Scheme(name))
        assert Scheme(text) == Scheme(name)
        assert not text.startswith(name)


@pytest.mark.parametrize(
    ("text", "values", "codes"),
    [
        ("bits=2", [-1, 0, 1], [-1, 0, 1]),
        ("bits=2,signed=false,range=full", [-2, -1, 0, 1], [0, 1, 2, 3]),
        ("bits=1", [-1, 1], [0, 1]),
        ("element=table(2:-1:0.5:0)", [-1, 0, 0.5, 2], [1, 3, 2, 0]),
    ],
)
def test_levels(text, values, codes):
    levels = Scheme(text).levels
    assert (levels.values.tolist(), levels.codes.tolist()) == (values, codes)


def test_levels_leave_out_nan():
    values = Scheme("element=e4m3").levels.values
    assert (values.size, values[0], values[-1]) == (254, -448, 448)


def test_a_catalog_defines_presets_and_may_be_read_again(tmp_path):
    path = tmp_path / "mine.catalog"
    for bits in (4, 8):
        path.write_text(f"# Mine\nmine.small = bits={bits},block=8\nmine.small,block={{16,32}}\n")
        schemes = qloom.load_catalog(path)
        assert list(schemes.values()) == [Scheme(bits=bits, block=n) for n in (8, 16, 32)]
        assert qloom.quantize([1.0], "mine.small,block=32").scheme == Scheme(bits=bits, block=32)
    assert qloom.presets().count("mine.small") == 1


def test_a_bad_catalog_is_refused_with_its_line(tmp_path):
    path = tmp_path / "bad.catalog"
    with pytest.raises(ValueError, match=r"bad\.catalog"):
        qloom.load_catalog(path)
    path.write_text("bits=4\nbits=99\n")
    with pytest.raises(ValueError, match=r"bad\.catalog:2"):
        qloom.load_catalog(path)
