"""Small PyTorch models with planted faults, and the real ones. Import it through `Library`."""

import copy
import functools

import torch
from torch import nn

T5, GPT2 = "google/flan-t5-small", "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCE = (
    "translate English to German: The house is wonderful, and the weather has been warm all week."
)


class Of(nn.Module):
    """A function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(*functions, dtype=torch.half, width=32):
    """Each function between two linear layers, so function `i` is the module `2 * i + 1`."""
    torch.manual_seed(0)
    layers = [layer for f in functions for layer in (nn.Linear(width, width), Of(f))]
    model = nn.Sequential(*layers, nn.Linear(width, 8)).to(dtype).eval()
    return model, torch.randn(16, width).to(dtype)


def error_of(output, model, *inputs, **keywords):
    """The oracle: the normwise distance from the first output of a float64 copy."""
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    with torch.no_grad():
        truth = copy.deepcopy(model).double()(*wide, **keywords)
    output, truth = (x if isinstance(x, torch.Tensor) else x[0] for x in (output, truth))
    return float((output.detach().double() - truth).norm() / truth.norm())


class Cached(nn.Module):
    """Has tied weights, and writes through views to a buffer, an attribute and a list."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("keys", torch.zeros(10, 8))
        self.register_buffer("length", torch.tensor(0))
        self.calls, self.seen = 0, []

    def forward(self, tokens):
        self.calls += 1
        self.seen.append(tokens)
        start = int(self.length)
        self.length += len(tokens)
        view = self.keys[start : start + len(tokens)].t()
        view.copy_(self.embed(tokens).t())
        view.add_(512)  # fault
        self.keys[: start + len(tokens)] -= 512
        return self.head(self.keys * self.calls)


@functools.cache
def _pretrained(name):
    import transformers

    kind = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    inputs = dict(transformers.AutoTokenizer.from_pretrained(name)(SENTENCE, return_tensors="pt"))
    if name == T5:
        inputs["decoder_input_ids"] = torch.tensor([[0, 644, 4598, 229]])
    return kind, inputs


def pretrained(name, dtype=torch.half):
    kind, inputs = _pretrained(name)
    return kind.from_pretrained(name, dtype=torch.float32).to(dtype), inputs


def tiny(family, attention, dtype):
    """One of transformers' models with random weights."""
    import transformers as t

    common = {"vocab_size": 99, "attn_implementation": attention}
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    if family == "llama":
        config = t.LlamaConfig(**sizes, intermediate_size=80, num_key_value_heads=2, **common)
        model = t.LlamaForCausalLM(config)
    elif family == "gpt2":
        model = t.GPT2LMHeadModel(t.GPT2Config(**sizes, bos_token_id=1, eos_token_id=2, **common))
    elif family == "bert":
        model = t.BertModel(t.BertConfig(**sizes, intermediate_size=80, **common))
    else:
        sizes = {"d_model": 48, "d_kv": 12, "d_ff": 80, "num_layers": 2, "num_heads": 4}
        config = t.T5Config(**sizes, feed_forward_proj="gated-gelu", **common)
        config.decoder_start_token_id = 0
        model = t.T5ForConditionalGeneration(config)
    return model.to(dtype).eval()


def padded_encoder(dtype):
    """With its arguments. On its fused path it gives zeros for the padding."""
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
    padding = torch.arange(9) >= torch.tensor([[9], [4]])
    return model.to(dtype).eval(), torch.randn(2, 9, 16).to(dtype), padding


def experts(dtype):
    import transformers as t

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return t.MixtralForCausalLM(t.MixtralConfig(**sizes, **heads)).to(dtype).eval()


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.25)
        return super().forward(x)
