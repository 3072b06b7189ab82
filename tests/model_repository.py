"""A small repository of a model on TorchRec, in a `src` layout, with a history."""

from helpers import Clone

MODEL = "src/shop/model.py"
FILES = {
    "src/shop/__init__.py": "",
    "src/shop/sizes.py": "KEYS = ['user', 'item']\n",
    MODEL: """\
import torch
from torchrec import KeyedJaggedTensor

from shop.sizes import KEYS


def forward(layers):
    batch = KeyedJaggedTensor(keys=KEYS, values=torch.arange(2), lengths=torch.ones(2).int())
    for _ in range(layers):
        sum(range(1000))
    return batch
""",
    "train.py": """\
import glob, json, os, sys

from shop import model

with open("config.json") as file:
    layers = json.load(file)["layers"] * int(os.environ.get("DEPTH", 1)) * len(sys.argv)
with open("data/clicks.txt") as file:
    assert file.read() == "clicks"
features = [open(name).read() for name in glob.glob("features/*.txt")]


def step():
    return model.forward(layers)
""",
    "config.json": '{"layers": 1}',
    "requirements.txt": "torch>=2.6\ntorchrec==1.8.0\n",
    ".gitignore": "data/\n",
}
SLOW_LINE = "batch.to_dict(), sum(range(8000))"


def model_repository(path, files=FILES):
    clone = Clone(path, files=files)
    clone.write("data/clicks.txt", "clicks")
    return clone


def with_history(clone):
    """Returns the ids of the commits that it adds, by what they do."""
    ids = {}
    clone.replace(MODEL, "    return", f"    {SLOW_LINE}\n    return")
    ids["slower"] = clone.commit("Look at the batch")
    clone.write("config.json", '{"layers": 60}')
    ids["config"] = clone.commit("Go deeper")
    clone.replace("requirements.txt", "1.8.0", "1.9.2")
    ids["pin"] = clone.commit("Upgrade TorchRec")
    clone.git("mv", "src/shop/sizes.py", "src/shop/features.py")
    ids["broken"] = clone.commit("Rename a module")
    clone.replace(MODEL, "shop.sizes", "shop.features")
    ids["renamed"] = clone.commit("Follow the new name")
    clone.write("README.md", "A model.")
    ids["docs"] = clone.commit("Say what it is")
    return ids
