"""Backbones of each kind, small and with random weights, saved as users' own would be."""

import json
import string

import torch
import transformers
from tokenizers import Tokenizer, models

SIDE = 32
_LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = _LAYERS | {"image_size": SIDE, "patch_size": 8}
_TEXT = _LAYERS | {"vocab_size": 128, "max_position_embeddings": 32, "pad_token_id": 0, "bos_token_id": 1}


def write_siglip(folder, seed=0, layers=1):
    depth = {"num_hidden_layers": layers}
    config = transformers.SiglipConfig(text_config=_TEXT | {"eos_token_id": 2} | depth, vision_config=VISION | depth)
    return _write(folder, config, seed)


def write_clip(folder):
    text = _TEXT | {"eos_token_id": 0}
    return _write(folder, transformers.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=24))


def write_dinov2(folder):
    return _write(folder, transformers.Dinov2Config(**VISION))


def write_resnet(folder):
    return _write(folder, transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]))


def _write(folder, config, seed=0):
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    settings = {"size": {"height": SIDE, "width": SIDE}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    letters = {letter: number for number, letter in enumerate(["<pad>", "<unk>", *string.printable])}
    tokenizer = Tokenizer(models.BPE(letters, [], unk_token="<unk>"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)
    return folder
