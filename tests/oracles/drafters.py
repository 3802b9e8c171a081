"""Writes tests/data/drafters: random drafters for the small Gemma 4 and Qwen3.5, and their top logits.

Gemma's assistant is transformers' own class. transformers does not run Qwen's MTP layer, so that is its
decoder layer and norms, composed as vLLM composes them.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import (
    AutoModelForCausalLM,
    Gemma4AssistantConfig,
    Gemma4AssistantForCausalLM,
    GenerationConfig,
    PreTrainedModel,
)
from transformers.generation.candidate_generator import SinglePositionMultiTokenCandidateGenerator
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5DecoderLayer, Qwen3_5RMSNorm

DATA = Path(__file__).parents[1] / "data"
LENGTHS = [2, 7, 70]  # of the texts, with the pending token. The last is past the sliding window.
PATHS = [[], [5], [6], [5, 7], [6, 7], [5, 7, 8]]  # the draft tokens before each node of a tree
TOP = 16
ASSISTANT_VOCABULARY = 736  # clusters need whole panels, so the tests pad the small Gemma's to this


def open_target(name: str) -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(DATA / "models" / name, dtype=torch.float32)


def randomize(module: nn.Module, norm_offset: float) -> None:
    for name, weight in module.state_dict().items():
        if name.endswith("token_ordering"):
            weight.copy_(torch.randperm(len(weight)))
        elif "norm" in name or name.endswith("layer_scalar"):
            weight.uniform_(0.5, 1.5).sub_(norm_offset)
        else:
            weight.normal_(0, 0.15)
    module.bfloat16().float()


def write_assistant(name: str, target: PreTrainedModel, **options: object) -> PreTrainedModel:
    text_config = {
        "vocab_size": ASSISTANT_VOCABULARY,
        "hidden_size": 20,
        "intermediate_size": 28,
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 12,
        "global_head_dim": 22,
        "sliding_window": target.config.sliding_window,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
    }
    config = Gemma4AssistantConfig(
        text_config=text_config, backbone_hidden_size=target.config.hidden_size, **options
    )
    model = Gemma4AssistantForCausalLM(config)
    randomize(model, norm_offset=0)
    model.bfloat16().save_pretrained(DATA / "drafters" / name)
    (DATA / "drafters" / name / "generation_config.json").unlink()
    return Gemma4AssistantForCausalLM.from_pretrained(DATA / "drafters" / name, dtype=torch.float32)


def assistant_logits(
    target: PreTrainedModel, assistant: PreTrainedModel, text: Tensor, path: list[int]
) -> Tensor:
    # The target's last pass is one decoding step, after which a sliding layer holds just its window.
    past = target(text[None, :-2]).past_key_values if len(text) > 2 else None
    outputs = target(text[None, -2:-1], cache=past, output_hidden_states=True, return_shared_kv_states=True)
    embed = target.get_input_embeddings()
    state = outputs.hidden_states[-1]
    steps = []
    for token in [text[-1], *path]:
        step = assistant(
            inputs_embeds=torch.cat([embed(torch.tensor([[token]])), state], dim=-1),
            position_ids=torch.tensor([[len(text) - 1]]),
            shared_kv_states=outputs.shared_kv_states,
        )
        state = step.last_hidden_state
        steps.append(step.logits[0, 0])

    # transformers' own drafting loop takes only the greedy path, so it can check only the root.
    assistant.generation_config.num_assistant_tokens = 1
    loop = SinglePositionMultiTokenCandidateGenerator(assistant, embed, GenerationConfig(max_length=1000))
    _, own = loop.get_candidates(text[None], {}, outputs, is_first_iteration=False, n_last_matches=0)
    assert torch.equal(own[0, 0], steps[0])
    return steps[-1]


class Mtp(nn.Module):
    def __init__(self, target: PreTrainedModel) -> None:
        super().__init__()
        config = target.config
        self.fc = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        self.layers = nn.ModuleList([Qwen3_5DecoderLayer(config, config.layer_types.index("full_attention"))])
        self.norm, self.pre_fc_norm_hidden, self.pre_fc_norm_embedding = (
            Qwen3_5RMSNorm(config.hidden_size, config.rms_norm_eps) for _ in range(3)
        )


def write_mtp(target: PreTrainedModel) -> Mtp:
    mtp = Mtp(target)
    randomize(mtp, norm_offset=1)
    (DATA / "drafters/mtp").mkdir()
    tensors = {f"mtp.{name}": weight.bfloat16() for name, weight in mtp.state_dict().items()}
    save_file(tensors, DATA / "drafters/mtp/model.safetensors")
    return mtp


def mtp_logits(target: PreTrainedModel, mtp: Mtp, text: Tensor, path: list[int]) -> Tensor:
    """Position i pairs the hidden state at i with token i + 1. A draft token's state is the layer's own."""
    tokens = torch.cat([text[1:], torch.tensor(path, dtype=torch.long)])
    states = target.model(text[None, :-1]).last_hidden_state
    while True:
        count = states.shape[1]
        embeddings = mtp.pre_fc_norm_embedding(target.get_input_embeddings()(tokens[None, :count]))
        inputs = mtp.fc(torch.cat([embeddings, mtp.pre_fc_norm_hidden(states)], dim=-1))
        angles = target.model.rotary_emb(inputs, torch.arange(count).expand(3, 1, count))
        causal = torch.full((1, 1, count, count), -torch.inf).triu(1)
        last = mtp.norm(mtp.layers[0](inputs, position_embeddings=angles, attention_mask=causal))[:, -1:]
        if count == len(tokens):
            return target.lm_head(last)[0, 0]
        states = torch.cat([states, last], dim=1)


def main() -> None:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    shutil.rmtree(DATA / "drafters", ignore_errors=True)
    gemma, qwen = open_target("gemma4"), open_target("qwen3_5")
    clustered = write_assistant(
        "assistant", gemma, use_ordered_embeddings=True, num_centroids=23, centroid_intermediate_top_k=3
    )
    dense = write_assistant("dense_assistant", gemma, tie_word_embeddings=False)
    drafters: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
        "assistant": partial(assistant_logits, gemma, clustered),
        "dense_assistant": partial(assistant_logits, gemma, dense),
        "mtp": partial(mtp_logits, qwen, write_mtp(qwen)),
    }
    text = load_file(DATA / "models/logits/model.safetensors")["tokens"].long()[: max(LENGTHS)]
    golden = {"text": text.float()}
    for name, logits in drafters.items():
        top = torch.stack([logits(text[:length], path) for length in LENGTHS for path in PATHS]).topk(TOP)
        golden |= {f"{name}.tokens": top.indices.float(), f"{name}.logits": top.values}
    (DATA / "drafters/logits").mkdir()
    save_file(golden, DATA / "drafters/logits/model.safetensors")


if __name__ == "__main__":
    main()
