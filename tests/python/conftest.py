import os
import subprocess
import sys

import numpy as np
import pytest


@pytest.fixture
def weights():
    return np.random.default_rng(1).standard_normal((6, 64), dtype=np.float32)


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new process with an empty kernel cache, and returns what it prints."""

    def run(script, **variables):
        environment = os.environ | {"QLOOM_CACHE": str(tmp_path / "cache")} | variables
        environment.pop("QLOOM_ISA", None)
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def gpt2():
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 2, "vocab_size": 50}
    config = transformers.GPT2Config(**sizes, initializer_range=0.1, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    for name, tensor in model.named_parameters():
        if name.endswith("bias"):
            tensor.normal_(std=0.1)
    return model


@pytest.fixture
def tiny():
    """Makes a causal language model of one of transformers' kinds."""
    import torch
    import transformers

    def make(kind, dtype=torch.float32, **more):
        torch.manual_seed(0)
        more |= {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 50}
        more |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
        more |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
        config = transformers.AutoConfig.for_model(kind, **more)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()

    return make


@pytest.fixture
def tokenizer():
    """Of the words w0 to w49."""
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(50)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words)
