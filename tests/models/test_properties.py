"""What must hold for every model, on seeded random masks and values."""

import pytest
import torch

from cmlib import PRESETS


@pytest.fixture(params=[(name, seed) for name in PRESETS for seed in range(2)], ids=str)
def case(request, small, untrained):
    name, seed = request.param
    draws = torch.rand(4, 40, 5, generator=torch.Generator().manual_seed(seed))
    c = draws[0].round() if seed else draws[0]
    c = c.masked_fill(draws[1] < 0.1, torch.nan)
    return (
        untrained[name],
        untrained[name].encode(small.test.x[:40]),
        c,
        draws[2] < 0.5,
        draws[3] < 0.5,
    )


def test_the_laws_of_intervening(case):
    model, b, c, one, other = case

    def after(*masks):
        state = b
        for mask in masks:
            state = model.intervene(state, c, mask)
        return state

    def same(u, v):
        return torch.equal(model.predict(u), model.predict(v)) and torch.equal(u.probs, v.probs)

    assert same(after(one & False), b), "an empty mask changes nothing"
    assert same(after(one, one), after(one)), "twice equals once"
    assert same(after(one, other), after(other, one)), "order does not matter"
    assert same(after(one, other), after(one | other))
    everything = after(None)
    assert not torch.equal(everything.probs, b.probs) and not b.intervened.any()
    assert torch.equal(everything.intervened, ~c.isnan()), "a missing label is never written"
    for field in ("residual", "embeddings"):
        if getattr(b, field) is not None:
            assert torch.equal(getattr(everything, field), getattr(b, field))
