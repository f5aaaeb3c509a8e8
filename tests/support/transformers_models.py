"""Real transformers architectures, made tiny and given random weights, and a hub to serve them."""

import hashlib
import json
import string
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

CONTEXT = 8
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 6,
    "num_attention_heads": 2,
}
VISION = SIZES | {"image_size": 16, "patch_size": 8}
WORDS = ["<pad>", "<unk>", "<s>", "round", "shape", "dark", *string.ascii_lowercase, "</s>"]
TEXT = SIZES | {
    "num_hidden_layers": 1,
    "vocab_size": len(WORDS),
    "max_position_embeddings": CONTEXT,
    "pad_token_id": 0,
    "bos_token_id": 2,
    "eos_token_id": len(WORDS) - 1,
}
SQUASH = {"size": {"height": 16, "width": 16}}
CROP = {"size": {"shortest_edge": 19}, "crop_size": {"height": 16, "width": 16}}
TOWERS = {"vision_config": VISION, "text_config": TEXT}
BERT_TOWERS = {
    "vision_config": VISION | {"model_type": "clip_vision_model"},
    "text_config": TEXT | {"model_type": "bert"},
    "projection_dim": 8,
}
CNN = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]}
# The model's class and configuration, and its processor's.
KINDS = {
    "clip": ("CLIPModel", TOWERS | {"projection_dim": 8}, "CLIP", CROP | {"size": 16}),
    "siglip": ("SiglipModel", TOWERS, "Siglip", SQUASH),
    "bert": ("VisionTextDualEncoderModel", BERT_TOWERS, "CLIP", CROP),
    "dinov2": ("Dinov2Model", VISION, "Bit", CROP),
    "registers": ("Dinov2WithRegistersModel", VISION | {"num_register_tokens": 2}, "Bit", CROP),
    "vit": ("ViTForImageClassification", VISION, "ViT", SQUASH),
    "resnet": ("ResNetModel", CNN, "ConvNext", {"size": {"shortest_edge": 16}}),
    "mae": ("ViTMAEModel", VISION, "ViT", SQUASH),
}


def save_tiny_checkpoint(folder, kind, *, seed=0, shard_size="1GB"):
    name, config, processor, steps = KINDS[kind]
    torch.manual_seed(seed)
    architecture = getattr(transformers, name)
    model = architecture(architecture.config_class(**json.loads(json.dumps(config))))
    for weight in model.requires_grad_(False).parameters():
        weight += 0.2 * torch.randn_like(weight)  # biases start at zero, which would hide faults
    model.save_pretrained(folder, max_shard_size=shard_size)
    getattr(transformers, f"{processor}ImageProcessorPil")(**steps).save_pretrained(folder)
    if "text_config" in config:
        _tokenizer().save_pretrained(folder)
    return f"transformers:{folder}"


def _tokenizer():
    """It knows no capitals, and states no length."""
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    marks = [(mark, WORDS.index(mark)) for mark in ("<s>", "</s>")]
    words.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=marks)
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special)


class Hub(ThreadingHTTPServer):
    """One repository on loopback. Each commit is a folder, and `main` is the last."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def commit(self, folder):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits[commit] = folder
        return commit


class _HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        commits, parts = self.server.commits, unquote(urlsplit(self.path).path).split("/")
        commit = next((part for part in parts if part in commits), list(commits)[-1])
        headers, status = {"X-Repo-Commit": commit}, 200
        if "tiny" not in parts:
            body, status, headers["X-Error-Code"] = b"", 404, "RepoNotFound"
        elif "tree" in parts:
            files = [
                {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": commit}
                for file in commits[commit].iterdir()
            ]
            body = json.dumps(files).encode()
        elif "resolve" not in parts:
            body = json.dumps({"id": "org/tiny", "sha": commit}).encode()
        elif (file := commits[commit] / parts[-1]).exists():
            body = file.read_bytes()
        else:
            body, status, headers["X-Error-Code"] = b"", 404, "EntryNotFound"
        self.send_response(status)
        headers |= {"ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
