"""The embedding model: where it comes from, and how it turns a text into a vector."""

import logging
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from backup_tool.engine.context import Context
from backup_tool.errors import NoModel

Vectors = NDArray[np.float32]

# With 8-bit weights this model is a quarter of the size and twice as fast, and its vectors barely differ.
_NAME, _REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MOST_TOKENS = 256
_FOLDER_HINT = (
    f"`chatbak config set search.model FOLDER` names a folder with a sentence model's {_TOKENIZER} and "
    "model.onnx, and `chatbak config unset search.model` goes back to the default."
)


class Model:
    """Gives each text a vector of length 1. The dot product of two says how alike the texts are."""

    def __init__(self, context: Context) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is on by default, and this is read at the import
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        folder = context.config.model or _default_model(context)
        weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
        if weights is None or not (folder / _TOKENIZER).is_file():
            raise NoModel(f"{folder} does not hold an embedding model.", _FOLDER_HINT)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # texts are short, so it is quicker to give each one a thread
        options.log_severity_level = 4  # errors are raised too
        self._truncation = Truncation(_MOST_TOKENS)
        try:
            self._tokenizer = Tokenizer.from_file(folder / _TOKENIZER).compile()
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            self.size = len(self.embed("A text to try it on."))
            digest = xxh3_64()
            with weights.open("rb") as file:
                while block := file.read(1 << 16):
                    digest.update(block)
            self.id = digest.intdigest() >> 1
        except Exception as error:  # neither library has a base class for its errors
            hint = _FOLDER_HINT if context.config.model else f"Delete {folder.parents[1]} and try again."
            raise NoModel(f"The model in {folder} does not work: {error}", hint) from error

    def embed(self, text: str) -> Vectors:
        """Return the mean of the vectors of the text's tokens. Threads may call this at the same time."""
        valid = text.encode("utf-8", "replace").decode()
        tokens = self._tokenizer.encode(valid, padding=None, truncation=self._truncation)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {each.name: np.array([given[each.name]], np.int64) for each in self._session.get_inputs()}
        (output,) = self._session.run(None, inputs)[0]
        return normalised(np.atleast_2d(output).mean(axis=0))  # some models have taken the mean already


def normalised(vectors: Vectors) -> Vectors:
    """Scale a vector, or each row of a matrix, to length 1."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return np.asarray(vectors / np.maximum(lengths, 1e-9), np.float32)


def _default_model(context: Context) -> Path:
    """Return the model's folder in the Hugging Face cache. A request is made only for a missing file."""
    from huggingface_hub.constants import HF_HUB_CACHE  # the rest of the client is slow to import

    folder = Path(HF_HUB_CACHE, f"models--{_NAME.replace('/', '--')}", "snapshots", _REVISION)
    for name in (_WEIGHTS[0], _TOKENIZER):
        if not (folder / name).is_file():
            _download(context, name)
    return folder


def _download(context: Context, name: str) -> None:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.utils.tqdm import disable_progress_bars

    constants.HF_HUB_DISABLE_TELEMETRY = True
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    disable_progress_bars()
    context.progress.notice(
        f"Downloading the model {_NAME} (24 MB) from Hugging Face into {constants.HF_HUB_CACHE}. "
        "This is needed once. It runs on this computer, and no chat is sent anywhere."
    )
    try:
        with context.progress.stage("Downloading the model"):
            # With no network this fails at once, where the download would retry for half a minute.
            get_hf_file_metadata(hf_hub_url(_NAME, name, revision=_REVISION), token=False)
            hf_hub_download(_NAME, name, revision=_REVISION, token=False)
    except Exception as error:  # the client lets through the errors of several libraries
        raise NoModel(
            f"The model {_NAME} could not be downloaded: {error}",
            "Check the network and try again. Or copy the model from another computer, and run "
            "`chatbak config set search.model FOLDER`.",
        ) from error
