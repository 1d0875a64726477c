"""The GPT-2 example, on a small seeded model in place of the real weights."""

import numpy as np

from examples import gpt2_norm


def test_the_residual_stream_is_a_transformer_s():
    rng, width, tokens = np.random.default_rng(0), 8, [3, 1, 4]
    model = {"wte.weight": rng.normal(size=(5, width)), "wpe.weight": rng.normal(size=(4, width))}
    shapes = {"ln_1": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    shapes |= {"ln_2": (8,), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}
    for block in range(2):
        for name, shape in shapes.items():
            model[f"h.{block}.{name}.weight"] = rng.normal(0, 0.5, shape)
            model[f"h.{block}.{name}.bias"] = rng.normal(0, 0.5, shape[-1])

    def layer(x, name):
        weight, bias = model[f"{name}.weight"], model[f"{name}.bias"]
        if weight.ndim == 2:
            return x @ weight + bias
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * weight + bias

    x = model["wte.weight"][tokens] + model["wpe.weight"][:3]
    for h in ("h.0", "h.1"):
        parts = np.split(layer(layer(x, f"{h}.ln_1"), f"{h}.attn.c_attn"), 6, axis=1)
        heads = []
        for q, k, v in (parts[0::2], parts[1::2]):
            shares = np.tril(np.exp(q @ k.T / 2))
            heads.append(shares / shares.sum(1)[:, None] @ v)
        x = x + layer(np.hstack(heads), f"{h}.attn.c_proj")
        u = layer(layer(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        u = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
        x = x + layer(u, f"{h}.mlp.c_proj")

    narrow = {name: array.astype(np.float32) for name, array in model.items()}
    np.testing.assert_allclose(gpt2_norm.residual_stream(narrow, tokens, 2, 2), x, atol=1e-4)


def test_an_outlier_is_blamed_on_the_squares_and_the_fix_has_no_finding(capsys):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 2, (4, 64))
    x[0, 7] = 2500
    gpt2_norm.diagnose(x, rng.uniform(0.2, 0.5, 64), rng.normal(0, 0.02, 64))
    _, naive, finding, source, *_, fixed, built_in = capsys.readouterr().out.splitlines()
    assert naive.endswith(" 0 new NaN or inf")
    assert finding.split()[0] == "overflow"
    assert source.strip() == "squares = centred * centred"
    for line, name in ((fixed, "fixed_norm:"), (built_in, "layer_norm:")):
        assert line.split()[0] == name
        assert float(line.split()[2]) <= 1
