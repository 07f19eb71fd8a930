"""Language models on the devices that ship, which were timed only on other networks."""

import latpred
from tests.loading.test_decoders import LLAMA

WIDE = LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "max_position_embeddings": 4096}
WEIGHTS = 2 * 2048 * (3 * 8192 + 3 * 2048)


def test_a_token_is_bound_by_memory_and_a_prompt_by_arithmetic():
    wide, narrow = (
        latpred.predict(WIDE, "pi4", prompt_tokens=2048, precision=x) for x in ("float32", "int4")
    )
    # A Pi 4 reads about 4 GB a second, and its four cores do at most 24 billion multiply-adds.
    assert 2e9 < 4 * WEIGHTS * wide.tokens_per_s < 5e9
    assert 3e9 < 2048 * WEIGHTS / (wide.time_to_first_token_ms / 1000) < 24e9
    assert narrow.tokens_per_s > 2 * wide.tokens_per_s
    assert narrow.latency_ms > 0.9 * wide.latency_ms
    assert wide.interval_ms[1] < 4 * wide.latency_ms
    assert "rough estimate" in wide.warnings[0] and wide.memory_fit.fits is None


def test_devices_are_ranked_by_their_tokens():
    ranked = latpred.predict_many([WIDE], "all", provider="gpu")
    rates = [x.tokens_per_s for x in ranked]
    assert len(rates) > 3 and rates == sorted(rates, reverse=True)
