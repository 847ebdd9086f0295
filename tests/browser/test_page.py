"""examples/browser, against the command's interpreter on the same files."""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save, save_file
from selenium.webdriver.support.ui import Select

PICTURE = Path(__file__).resolve().parents[2] / "build/browser/page.png"
Q4_0 = "ggml.q4_0"

# Every float type holds these exactly. Rows differ in scale, so that a wrong order shows.
random = np.random.default_rng(1)
WEIGHTS = (
    random.normal(0, 30, (512, 768)).round() * 2.0 ** random.integers(-9, -6, (512, 1))
).astype("f4")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(array, name="w.npy"):
    np.save(name, array)
    return Path(name).resolve()


def written(contents, name="file"):
    Path(name).write_bytes(contents)
    return Path(name).resolve()


def expected(weights, scheme):
    save_file({"w": weights}, "w.safetensors")
    for command in [
        f"quantize w.safetensors -q --tensor w={scheme} -s {scheme} -o q.safetensors",
        "dequantize q.safetensors -q -o back.safetensors",
    ]:
        subprocess.run(
            ["qloom", *command.split()], env=os.environ | {"QLOOM_ISA": "interpreter"}, check=True
        )
    stored = Path("q.safetensors").read_bytes()
    noise = load_file("back.safetensors")["w"].astype("f8") - weights
    return {
        "bytes": len(stored) - 8 - int.from_bytes(stored[:8], "little"),
        "error": pytest.approx(np.linalg.norm(noise) / np.linalg.norm(weights.astype("f8")), 1e-9),
    }


def size_and_error(figures):
    return {name: figures[name] for name in ("bytes", "error")}


@pytest.mark.parametrize("isa", ["wasm-relaxed", "wasm-simd128"])
def test_every_scheme_gives_the_commands_figures(page, isa):
    if isa == "wasm-simd128":  # as in a browser that refuses the better module
        page.open({"/wasm-relaxed.wasm": "/style.css"})
    assert page.text("#isa") == isa
    page.drop(saved(WEIGHTS))
    results = page.results()
    assert list(results) == page.schemes() and len(results) == 8
    for scheme, figures in results.items():
        assert size_and_error(figures) == expected(WEIGHTS, scheme), scheme
        assert 0.7 < figures["product_error"] / figures["error"] < 1.5, scheme
        assert 0 < figures["one_token"] < np.inf and 0 < figures["many_tokens"] < np.inf


def with_npy_version(major):
    with open("w.npy", "wb") as file:
        np.lib.format.write_array(file, WEIGHTS, version=(major, 0))
    return Path("w.npy").resolve()


FORMS = {
    "float64": lambda: saved(WEIGHTS.astype("f8")),
    "float16": lambda: saved(WEIGHTS.astype("f2")),
    "big-endian": lambda: saved(WEIGHTS.astype(">f4")),
    "transposed": lambda: saved(WEIGHTS.T.copy().T),
    "experts in Fortran's order": lambda: saved(np.asfortranarray(WEIGHTS.reshape(4, 128, 768))),
    "convolution": lambda: saved(WEIGHTS.reshape(512, 48, 4, 4)),
    "vector": lambda: saved(WEIGHTS.ravel()),
    "version 2": lambda: with_npy_version(2),
    "version 3": lambda: with_npy_version(3),
    "bfloat16": lambda: written(save({"w": WEIGHTS.astype(ml_dtypes.bfloat16)}), "é (1).download"),
}


@pytest.mark.parametrize("form", FORMS)
def test_as_people_save_them(page, form):
    page.pick_only(Q4_0)
    page.drop(FORMS[form]())
    assert size_and_error(page.results()[Q4_0]) == expected(WEIGHTS, Q4_0)


def test_choosing_among_a_models_tensors_and_the_schemes(page):
    small = WEIGHTS[:8, :96].copy()
    tensors = {"<b>a</b>": small, "large": WEIGHTS.astype("f2"), "steps": np.arange(9)}
    page.pick_only(Q4_0)
    page.drop(written(save(tensors, {"format": "pt"})))
    assert list(page.results()) == [Q4_0]
    assert page.text("#shape") == "512 × 768, F16, 786 kB"  # noqa: RUF001
    assert page.text("#left-out").startswith("Not listed: 1 ")

    Select(page.all("#tensor")[0]).select_by_visible_text("<b>a</b>")
    assert size_and_error(page.results()[Q4_0]) == expected(small, Q4_0)
    page.toggle(Q4_0, "ggml.q8_0", "ggml.q4_k")
    results = page.results()
    assert list(results) == ["ggml.q8_0", "ggml.q4_k"]
    for scheme, figures in results.items():
        assert size_and_error(figures) == expected(small, scheme)


def test_values_at_the_extremes(page):
    page.pick_only(Q4_0)
    page.drop(saved(WEIGHTS * 1e20))
    assert "too large for this scheme" in page.results()[Q4_0]
    page.drop(saved(WEIGHTS * 0, "zeros.npy"))
    page.wait_for("tr.measured")
    assert page.results()[Q4_0]["error"] == 0


def spoiled(value):
    weights = WEIGHTS.astype("f8")
    weights[3, 5] = value
    return saved(weights)


def zipped():
    np.savez("w.npz", w=WEIGHTS)
    return Path("w.npz").resolve()


def huge():
    np.lib.format.open_memmap("w.npy", "w+", "f2", (8193, 8192))
    return Path("w.npy").resolve()


WHOLE = save({"w": WEIGHTS})
REFUSALS = [
    ("neither a .npy nor", lambda: written(b"1.0,2.0\n3.0,4.0\n", "w.npy")),
    ("is empty", lambda: written(b"")),
    ("a folder", Path.cwd),
    ("zip archive", zipped),
    ("GGUF", lambda: written(b"GGUF\3\0\0\0" + bytes(64))),
    ("LFS pointer", lambda: written(b"version https://git-lfs.github.com/spec/v1\n")),
    ("cut short: it needs", lambda: written(WHOLE[:-1])),
    ("cut short: it needs", lambda: written(saved(WEIGHTS).read_bytes()[:-1])),
    ("within its header", lambda: written(WHOLE[:30])),
    ("damaged", lambda: written(WHOLE.replace(b'"shape"', b'"shape!', 1))),
    ("damaged", lambda: written(WHOLE.replace(b"[512,", b"[511,", 1))),
    ("i4, not floats", lambda: saved(WEIGHTS.astype("i4"))),
    ("records, not floats", lambda: saved(np.zeros(4, [("a", "f4")]))),
    ("bfloat16", lambda: saved(WEIGHTS.astype(ml_dtypes.bfloat16))),
    ("no tensor with more than one", lambda: saved(WEIGHTS[:0])),
    ("no tensor with more than one", lambda: written(save({}))),
    ("Row 3, column 5 is NaN", lambda: spoiled(np.nan)),
    ("Row 3, column 5 is 1e+300", lambda: spoiled(1e300)),
    ("too large for this page", huge),
]


@pytest.mark.parametrize(("reason", "make"), REFUSALS, ids=[reason for reason, _ in REFUSALS])
def test_anything_else_is_refused(page, reason, make):
    page.drop(make())
    assert reason in page.problem()


def test_it_recovers_and_takes_a_chosen_file(page):
    page.pick_only(Q4_0)
    page.drop(saved(WEIGHTS), saved(WEIGHTS, "second.npy"))
    assert "Drop one" in page.problem()
    page.all("#file")[0].send_keys(str(saved(WEIGHTS)))
    page.wait_for("tr.measured")
    assert size_and_error(page.results()[Q4_0]) == expected(WEIGHTS, Q4_0)


def test_without_its_modules_it_says_to_build_them(page):
    page.open({"/wasm-relaxed.wasm": "/missing"})
    assert "Run make" in page.problem()


def test_the_sample(page):
    page.all("#sample")[0].click()
    assert page.results()[Q4_0]["bytes"] == 2048 * 2048 * 18 / 32
    page.browser.save_screenshot(PICTURE)
