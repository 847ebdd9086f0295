"""The models, the texts, and stock llama.cpp's part. Its results are kept in the peers' cache."""

from __future__ import annotations

import json
import re
import resource
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from pydoc_data.topics import topics
from zlib import crc32

from models import PEERS, ROOT, TOOLS, model, run_quietly

CACHE = PEERS / "quality"
FAMILIES = ("SmolLM2-135M", "GPT-2")
TEXTS = ("held-out", "unseen")
CONTEXT = 512
CALIBRATION_CHUNKS = 32


@dataclass(frozen=True)
class Result:
    size: int
    divergence: float
    uncertainty: float  # the standard error of that mean
    seconds: float  # of CPU, to quantize


@dataclass(frozen=True)
class Exam:
    """A text that files are judged on: one of TEXTS, or a path."""

    name: str
    chunks: int

    @property
    def path(self) -> Path:
        return text(self.name) if self.name in TEXTS else Path(self.name)

    def __str__(self) -> str:
        return f"{self.chunks}-{crc32(self.path.read_bytes()):x}"


def once(name: str, make: Callable[[Path], object]) -> Path:
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_name(f"partial-{name}")
        make(partial)
        partial.rename(path)
    return path


def prose_of(pages: Iterable[str]) -> list[str]:
    blocks = (block for page in pages for block in page.split("\n\n"))
    return list(dict.fromkeys(" ".join(b.split()) for b in blocks if re.match(r"\w.{50}", b)))


def text(part: str) -> Path:
    """The parts "calibration" and "held-out" are different paragraphs of the Python Language
    Reference, by the Python Software Foundation, as pydoc carries it. "unseen" is the prose of
    llama.cpp's manual, by its authors. Tune nothing on that."""
    reference = prose_of(topics[name] for name in sorted(topics))
    pages = sorted((PEERS / "llama.cpp/docs").glob("*.md"))
    manual = prose_of(page.read_text("utf-8") for page in pages)
    cut = len(reference) * 2 // 3
    chosen = {"calibration": reference[:cut], "held-out": reference[cut:], "unseen": manual}[part]
    return once(f"{part}.txt", lambda path: path.write_text("\n".join(chosen), "utf-8"))


def convert_gpt2(path: Path) -> None:
    """Saving it again drops the attention masks, which llama.cpp's converter refuses."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        for kind in (AutoModelForCausalLM, AutoTokenizer):
            kind.from_pretrained("openai-community/gpt2").save_pretrained(folder)
        config = Path(folder, "config.json")
        config.write_text(json.dumps({"n_ctx": 1024, **json.loads(config.read_text())}))
        converter = PEERS / "llama.cpp/convert_hf_to_gguf.py"
        run_quietly(sys.executable, converter, folder, "--outtype", "f16", "--outfile", path)


def original(family: str) -> Path:
    return once("GPT-2-F16.gguf", convert_gpt2) if family == "GPT-2" else model(family, "F16")


def read(tool: str, path: Path, words: Path, chunks: int, *options: str | Path) -> str:
    """Runs a tool on a text. One thread wastes no time on a machine that is in use."""
    sizes = f"-c {CONTEXT} -b {CONTEXT} --chunks {chunks} -t 1".split()
    return run_quietly(TOOLS / tool, "-m", path, "-f", words, *sizes, *options)


def imatrix(family: str) -> Path:
    def collect(path: Path) -> None:
        read("llama-imatrix", original(family), text("calibration"), CALIBRATION_CHUNKS, "-o", path)

    return once(f"{family}-imatrix.gguf", collect)


def statistics(family: str) -> Path:
    """qloom's, of the same tokens as the imatrix."""

    def collect(path: Path) -> None:
        options: list[str | Path] = ["--text", text("calibration"), "-o", path]
        tokens = str(CALIBRATION_CHUNKS * CONTEXT)
        run_quietly(ROOT / "build/qloom-calibrate", original(family), "--tokens", tokens, *options)

    return once(f"{family}-statistics.safetensors", collect)


def cpu_seconds(*command: str | Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_quietly(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def diverge(family: str, path: Path, exam: Exam) -> tuple[float, float]:
    def perplexity(of: Path, logits: Path, *options: str) -> str:
        base = ("--kl-divergence-base", logits)
        return read("llama-perplexity", of, exam.path, exam.chunks, *base, *options)

    logits = once(f"{family}-{exam}.logits", lambda logits: perplexity(original(family), logits))
    report = perplexity(path, logits, "--kl-divergence")
    ((mean, error),) = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", report)
    return float(mean), float(error)


def judge(
    family: str,
    exams: list[Exam],
    command: Callable[[Path], list[str | Path]],
    warms_up: bool = False,
) -> list[Result]:
    """Measures the file that a command writes. Warming up leaves compiling out of its time."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        if warms_up:
            cpu_seconds(*command(path))
            path.unlink()
        seconds = cpu_seconds(*command(path))
        return [Result(path.stat().st_size, *diverge(family, path, e), seconds) for e in exams]


def peer(family: str, mix: str, calibrated: bool, exams: list[Exam]) -> list[Result]:
    def command(path: Path) -> list[str | Path]:
        options: list[str | Path] = ["--imatrix", imatrix(family)] if calibrated else []
        return [TOOLS / "llama-quantize", *options, original(family), path, mix, "1"]

    def kept(exam: Exam) -> Path:
        return CACHE / f"{family}-{mix}-{'imatrix' if calibrated else 'plain'}-{exam}.json"

    if missing := [exam for exam in exams if not kept(exam).exists()]:
        for exam, result in zip(missing, judge(family, missing, command), strict=True):
            kept(exam).write_text(json.dumps(asdict(result)))
    return [Result(**json.loads(kept(exam).read_text())) for exam in exams]
