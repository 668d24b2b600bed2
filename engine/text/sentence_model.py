"""Runs a sentence-embedding model on ONNX Runtime."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime

from engine.arrays import Floats
from schemas.errors import StreamrecError

GRAPH, TOKENIZER, POOLING = "text-model.onnx", "text-tokenizer.json", "text-pooling.json"
# Each file's name in a bundle, and the places where published models keep it.
FILES = {
    GRAPH: ("onnx/model.onnx", "model.onnx"),
    TOKENIZER: ("tokenizer.json",),
    POOLING: ("1_Pooling/config.json",),
}
_MEAN_POOLING = b"{}"
_MOST_TOKENS = 128
_TEXTS_AT_ONCE = 32


class SentenceModel:
    """A bundle holds its files, so that a worker downloads nothing and all workers agree."""

    def __init__(self, files: Mapping[str, bytes], threads: int = 1) -> None:
        self.files, self._threads = files, threads

    @classmethod
    def fetch(cls, name: str, threads: int) -> SentenceModel:
        """Takes a folder, or a model's name on the Hugging Face Hub."""
        files = {own: _first_found(name, places) for own, places in FILES.items()}
        for needed in (GRAPH, TOKENIZER):
            if not files[needed]:
                raise StreamrecError(
                    f"text.model: {name!r} is neither a folder nor a model on the hub "
                    f"from which {' or '.join(FILES[needed])} can be read"
                )
        model = cls(files | {POOLING: files[POOLING] or _MEAN_POOLING}, threads)
        try:
            model.vectors(["a trial"])
        except Exception as error:  # neither library has a base class for its errors
            raise StreamrecError(f"text.model: {name!r} cannot be run: {error}") from None
        return model

    def vectors(self, texts: Sequence[str]) -> Floats:
        """Takes at least one text. Those of like length run together, which saves padding."""
        order = np.argsort(list(map(len, texts)), kind="stable")
        parts = np.array_split(order, -(-len(texts) // _TEXTS_AT_ONCE))
        vectors = np.concatenate([self._run([texts[row] for row in part]) for part in parts])
        return vectors[np.argsort(order)]

    def _run(self, texts: list[str]) -> Floats:
        encodings = self._tokenizer.encode_batch(texts)
        mask = np.array([each.attention_mask for each in encodings], np.int64)
        ids = np.array([each.ids for each in encodings], np.int64)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        inputs = {each.name: given[each.name] for each in self._session.get_inputs()}
        outputs = self._session.run(None, inputs)
        vectors: Floats
        if pooled := [each for each in outputs if each.ndim == 2 and self._has_own_pooling]:
            vectors = pooled[-1]
        elif msgspec.json.decode(self.files[POOLING]).get("pooling_mode_cls_token"):
            vectors = outputs[0][:, 0]
        else:
            vectors = (outputs[0] * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
        return vectors.astype(np.float32)

    @cached_property
    def _has_own_pooling(self) -> bool:
        return "sentence_embedding" in (each.name for each in self._session.get_outputs())

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        return onnxruntime.InferenceSession(self.files[GRAPH], options, ["CPUExecutionProvider"])

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Padding, Tokenizer, Truncation

        tokenizer = Tokenizer.from_str(self.files[TOKENIZER].decode())
        tokenizer.padding = Padding(pad_id=tokenizer.padding.pad_id if tokenizer.padding else 0)
        tokenizer.truncation = Truncation(max_length=_MOST_TOKENS)
        return tokenizer.compile()


def _first_found(name: str, places: Sequence[str]) -> bytes:
    """Returns no bytes if the model has none of these files."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        paths = [folder / place for place in places if (folder / place).is_file()]
        return paths[0].read_bytes() if paths else b""

    from huggingface_hub import errors, hf_hub_download

    for place in places:
        try:
            return Path(hf_hub_download(name, place)).read_bytes()
        except errors.EntryNotFoundError:
            continue
        except (errors.HfHubHTTPError, errors.HFValidationError) as error:
            cause = str(error).strip().splitlines()[0]
            raise StreamrecError(f"text.model: {name!r} is no folder, and: {cause}") from None
    return b""
