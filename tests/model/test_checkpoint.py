import pytest
import safetensors.torch
import torch

from pyvox.errors import InputError
from pyvox.model import checkpoint
from pyvox.model.checkpoint import load_checkpoint, load_weights, save_checkpoint


def test_tied_and_strided_tensors_round_trip(tmp_path):
    matrix = torch.arange(6.0).view(2, 3)
    tensors = {"a": matrix, "tied": matrix, "strided": matrix.T}
    save_checkpoint(tmp_path / "file", "thing", tensors, {"name": "é"})
    loaded = load_checkpoint(tmp_path / "file", "thing")
    torch.testing.assert_close(loaded.tensors, tensors)
    assert loaded.metadata == {"name": "é"}


def test_bad_files_are_named(tmp_path, monkeypatch):
    path = tmp_path / "file"
    with pytest.raises(InputError, match="not a file"):
        load_checkpoint(path)
    save_checkpoint(path, "thing", {"weight": torch.ones(9)})
    with pytest.raises(InputError, match="not a 'carrier' one"):
        load_checkpoint(path, "carrier")
    with pytest.raises(InputError, match="do not fit"):
        load_weights(torch.nn.Linear(2, 2), load_checkpoint(path).tensors, path)
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="format version 1"):
        load_checkpoint(path)
    for content in (b"", path.read_bytes()[:-4], safetensors.torch.save({"a": torch.ones(1)})):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a pyvox checkpoint"):
            load_checkpoint(path)
